"""The result of a database query. Nothing here lets the address's password into a message."""

import ipaddress
import re
from urllib.parse import parse_qs, unquote, urlsplit

import polars as pl

from kinhash.data.readers.table import option
from kinhash.errors import KinhashError

_ADDRESS = re.compile(r"([A-Za-z][\w+.:-]+)://(?:(.*)@)?([^?;]*)(.*)", re.DOTALL)
_LOGIN = re.compile(r"(?i)\b(password|pwd)=|:[^/\\]+@[^/]+/")


def is_address(source: object) -> bool:
    """Whether a source is written as `scheme://...`, or is a mistyped address with a password."""
    return isinstance(source, str) and bool(_ADDRESS.match(source.strip()) or _LOGIN.search(source))


def public_name(address: str) -> str:
    """Only the kind of database: a password with a stray "/" or "@" can land in any other part."""
    found = _ADDRESS.match(address.strip())
    return f"the {found[1]} database" if found else "the database"


def with_tls(address: str) -> str:
    """A PostgreSQL address that needs TLS, unless it is on this machine or has its own `sslmode`.

    Without `sslmode`, ConnectorX may send the password and the rows in plain text.
    """
    parts = urlsplit(address)
    given = parse_qs(parts.query)
    listed = parts.netloc.rpartition("@")[2].split(",")
    hosts = [urlsplit(f"//{host}").hostname or "" for host in listed]
    hosts += [*given.get("host", []), *given.get("hostaddr", [])]
    postgres = parts.scheme.startswith(("postgres", "redshift"))
    if not postgres or "sslmode" in given or all(map(_is_local, hosts)):
        return address
    return (
        f"{address.partition('#')[0].removesuffix('?')}{'&' if parts.query else '?'}sslmode=require"
    )


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("", "localhost") or unquote(host).startswith("/")  # a socket's folder


def run_query(address: object, query: str | None) -> pl.DataFrame:
    """Run a query through ConnectorX."""
    if not isinstance(address, str) or not _ADDRESS.match(address.strip()):
        raise KinhashError("a database's address is written as postgresql://user@host/name")
    if not query:
        raise KinhashError(
            f"an address is read as a database, and needs {option('query')}; "
            "download a file before reading it"
        )
    try:
        import connectorx
    except ImportError as error:
        raise KinhashError('databases need an extra: pip install "kinhash[database]"') from error
    try:
        return pl.DataFrame(
            connectorx.read_sql(with_tls(address.strip()), query, return_type="arrow")
        )
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A Rust panic is not an Exception.
        reason = _without_secrets(str(error), address)
    if reason.startswith("timed out waiting for connection"):
        reason += "; check the address's host, port, user, password and database name"
    if "TLS" in reason:
        reason += "; to allow plain text, end the address with ?sslmode=disable"
    # Raised out here, so that the original error is not chained to it.
    raise KinhashError(f"cannot query {public_name(address)}: {reason}")


def _without_secrets(message: str, address: str) -> str:
    found = _ADDRESS.match(address.strip())
    password = (found[2] or "").partition(":")[2] if found else ""
    secrets = [password, *re.findall(r"(?i)(?:password|pwd|token|secret)=([^&;]*)", address)]
    secrets += [piece for secret in secrets for piece in re.split(r"[/@?#:]", secret)]
    spellings = {spelling for secret in secrets for spelling in (secret, unquote(secret))}
    for secret in sorted(spellings - {""}, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message

"""Who may call what: the server's token, and the routes that need none."""

import hmac
import re
import secrets
from pathlib import Path

from starlette.types import Scope

from kinhash.data.files import write_private
from kinhash.data.sqlite import locked
from kinhash.errors import KinhashError

_WITHOUT_DATA = frozenset({"/healthz", "/docs", "/openapi.json"})
_READS = frozenset({"/v1/recommend", "/v1/predict", "/metrics"})


class Access:
    """Any path that is not listed here needs the token, so a new route is closed by default."""

    def __init__(self, token: str, open_reads: bool = False) -> None:
        self._token = token.strip().encode()
        if not self._token:
            raise KinhashError(
                "the token is blank; set KINHASH_TOKEN to a long secret, or unset it"
            )
        self._open = _WITHOUT_DATA | _READS if open_reads else _WITHOUT_DATA

    def allows(self, scope: Scope) -> bool:
        """Whether a request may go on to its route."""
        if scope["path"] in self._open:
            return True
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return bool(scheme.lower() == b"bearer") and self.is_token(token)

    def is_token(self, text: bytes) -> bool:
        return hmac.compare_digest(text.strip(), self._token)


def kept_token(path: Path) -> str:
    """The token in a file that only its owner can read, which is made if there is none."""
    try:
        with locked(path.parent):  # Servers that start together share one token.
            if not path.exists():
                write_private(path, f"{secrets.token_hex(32)}\n".encode())
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
        token = path.read_bytes().strip()
    except (OSError, KinhashError) as error:
        raise KinhashError(f"cannot keep a token in {path} ({error}); set KINHASH_TOKEN") from error
    if not re.fullmatch(rb"[!-~]{32,}", token):
        raise KinhashError(f"{path} holds no token of 32 characters; delete it to get a new one")
    return token.decode()

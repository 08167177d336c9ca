"""Who may call what: the server's token, and the routes that need none."""

import hmac
import re
import secrets
from pathlib import Path

from starlette.types import Scope

from kinhash.data.files import write_private
from kinhash.data.sqlite import locked
from kinhash.errors import KinhashError
from kinhash.node.web import log

_WITHOUT_DATA = frozenset({"/healthz", "/docs", "/openapi.json"})
_CONSOLE = frozenset({"/", "/user", "/item", "/sign-in", "/sign-out"})  # It asks for itself.
_READS = frozenset({"/v1/recommend", "/v1/similar", "/v1/probes", "/v1/predict", "/metrics"})


class Access:
    """Any path that is not listed here needs the token, so a new route is closed by default."""

    def __init__(self, token: str, open_reads: bool = False) -> None:
        self._token = token.strip().encode()
        if not self._token:
            raise KinhashError("KINHASH_TOKEN is blank; set it to a long secret, or unset it")
        self._open = _WITHOUT_DATA | _CONSOLE | (_READS if open_reads else frozenset())

    def allows(self, scope: Scope) -> bool:
        """Whether a request may go on to its route."""
        return scope["path"] in self._open or self.has_token(scope)

    def has_token(self, scope: Scope) -> bool:
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return bool(scheme.lower() == b"bearer") and self.is_token(token)

    def is_token(self, text: bytes) -> bool:
        return hmac.compare_digest(text.strip(), self._token)


def kept_token(source: Path) -> str:
    """The token that only its owner can read beside a model or in a node. It is made if missing."""
    path = source / "serve.token" if source.is_dir() else Path(f"{source}.token")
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
    log("token", file=str(path))
    return token.decode()

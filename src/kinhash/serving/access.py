"""Who may call what: the server's token, and the routes that need none."""

import hmac
import re
import secrets
import time
from pathlib import Path

from starlette.types import Scope

from kinhash.data.files import write_private
from kinhash.data.sqlite import locked
from kinhash.errors import KinhashError

_WITHOUT_DATA = frozenset({"/healthz", "/docs", "/openapi.json"})
_CONSOLE = frozenset({"/", "/user", "/item", "/sign-in", "/sign-out"})  # It asks for itself.
_READS = frozenset({"/v1/recommend", "/v1/similar", "/v1/probes", "/v1/predict", "/metrics"})
SESSION_SECONDS = 12 * 3600


class Access:
    """Any path that is not listed here needs the token, so a new route is closed by default."""

    def __init__(self, token: str, open_reads: bool = False) -> None:
        self._token = token.strip().encode()
        if not self._token:
            raise KinhashError(
                "the token is blank; set KINHASH_TOKEN to a long secret, or unset it"
            )
        self._open = _WITHOUT_DATA | _CONSOLE | (_READS if open_reads else frozenset())

    def allows(self, scope: Scope) -> bool:
        """Whether a request may go on to its route."""
        return scope["path"] in self._open or self.has_token(scope)

    def has_token(self, scope: Scope) -> bool:
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return bool(scheme.lower() == b"bearer") and self.is_token(token)

    def is_token(self, text: bytes) -> bool:
        return hmac.compare_digest(text.strip(), self._token)

    def new_session(self) -> str:
        """A cookie's value. It opens the console alone, for a while, and is not the token."""
        return self._session(int(time.time()) + SESSION_SECONDS)

    def is_session(self, text: str) -> bool:
        found = re.fullmatch(r"([0-9]{1,12})\.[0-9a-f]+", text)
        if not found or int(found[1]) < time.time():
            return False
        return hmac.compare_digest(text, self._session(int(found[1])))

    def _session(self, end: int) -> str:
        return f"{end}.{hmac.new(self._token, b'console until %d' % end, 'sha256').hexdigest()}"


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

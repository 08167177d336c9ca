"""What every request to the serving API passes: the token check, the metrics and the log."""

import hmac
import logging
import time
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinhash.node.addresses import is_loopback
from kinhash.node.web import log

_WRITES = ("/v1/events", "/v1/forget")
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


@lru_cache(maxsize=64)
def _names_loopback(header: bytes) -> bool:
    host = header.decode("latin-1")
    return is_loopback(host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0])


class Gate:
    """ASGI middleware. It sees no body, and logs no path but the routes' own."""

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        loopback: bool,
        routes: Collection[str],
        registry: CollectorRegistry,
    ) -> None:
        self._app, self._loopback, self._routes = app, loopback, routes
        self._token = token.encode() if token else None
        seconds = Histogram(
            "kinhash_request_seconds",
            "Time to answer a request",
            ["route", "status"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._seconds: Any = lru_cache(maxsize=None)(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(scope) or self._app)(scope, receive, noting)
        except Exception as error:  # The application has answered 500 by now.
            log("request failed", logging.ERROR, error=error)
        route = scope["path"] if scope["path"] in self._routes else "other"
        seconds = time.perf_counter() - start
        self._seconds(route, status).observe(seconds)
        return log("request", route=route, status=status, ms=round(seconds * 1e3, 2))

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        path, headers = scope["path"], dict(scope["headers"])
        # A proxy, or a web page whose name was pointed at 127.0.0.1, gives another host.
        local = self._loopback and _names_loopback(headers.get(b"host", b""))
        proxied = b"x-forwarded-for" in headers or b"forwarded" in headers
        # The router also takes a path with a line break after it.
        if path == "/healthz" or (local and not proxied and not path.startswith(_WRITES)):
            return None
        if self._token is None:
            detail = "this needs a token, and the server has none; start it with KINHASH_TOKEN set"
            return JSONResponse({"detail": detail}, 403)
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token):
            return None
        detail = 'send the server\'s KINHASH_TOKEN as "Authorization: Bearer TOKEN"'
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})

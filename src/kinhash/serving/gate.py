"""What every request to the serving API passes: the token check, the metrics and the log."""

import logging
import time
from collections.abc import Collection

from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinhash.node.web import log
from kinhash.serving.access import Access
from kinhash.serving.metrics import Metrics


class Gate:
    """ASGI middleware. It sees no body, and logs no path but the routes' own."""

    def __init__(
        self, app: ASGIApp, access: Access, routes: Collection[str], metrics: Metrics
    ) -> None:
        self._app, self._access, self._routes, self._metrics = app, access, routes, metrics
        detail = 'send the server\'s token as "Authorization: Bearer TOKEN"; its log says where'
        self._refusal = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            app = self._app if self._access.allows(scope) else self._refusal
            await app(scope, receive, noting)
        except Exception as error:  # The application has answered 500 by now.
            log("request failed", logging.ERROR, error=error)
        route = scope["path"] if scope["path"] in self._routes else "other"
        seconds = time.perf_counter() - start
        self._metrics.count_request(route, status, seconds)
        return log("request", route=route, status=status, ms=round(seconds * 1e3, 2))

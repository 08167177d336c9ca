"""What every request to the serving API passes: the token check, the metrics and the log."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.serving.access import Access
from kinhash.serving.metrics import Metrics

Endpoint = Callable[[Request], Awaitable[Response]]

_NO_TOKEN = 'send the server\'s token as "Authorization: Bearer TOKEN"; its log says where'


class Gate:
    """ASGI middleware, which logs no path but the routes' own.

    It calls the endpoints of `posts` itself, since the framework's layers cost more than a list.
    """

    def __init__(
        self, app: FastAPI, posts: Mapping[str, Endpoint], access: Access, metrics: Metrics
    ) -> None:
        self._app, self._posts, self._access, self._metrics = app, posts, access, metrics
        self._routes = {getattr(route, "path", "") for route in app.routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        def noting(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            answer = await self._answer(Request(scope, receive))
            await answer(scope, receive, noting)
        except Exception as error:
            web.log("request failed", logging.ERROR, error=error)
            if not status:
                await JSONResponse({"detail": "see the server's log"}, 500)(scope, receive, noting)
        route = scope["path"] if scope["path"] in self._routes else "other"
        seconds = time.perf_counter() - start
        self._metrics.count_request(route, status, seconds)
        return web.log("request", route=route, status=status, ms=round(seconds * 1e3, 2))

    async def _answer(self, request: Request) -> ASGIApp:
        try:
            if not self._access.allows(request.scope):
                raise HTTPException(401, _NO_TOKEN, {"WWW-Authenticate": "Bearer"})
            endpoint = request.method == "POST" and self._posts.get(request.scope["path"])
            return await endpoint(request) if endpoint else self._app
        except (KinhashError, HTTPException) as error:
            return web.refusal(request, error)

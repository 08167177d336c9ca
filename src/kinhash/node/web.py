"""What the serving API and the relay have in common: bodies, errors, logs and listening."""

import asyncio
import gc
import json
import logging
import socket
import ssl
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from kinhash.data.sqlite import StorageError
from kinhash.errors import KinhashError
from kinhash.node.http_limits import STALL_SECONDS, LimitedProtocol
from kinhash.version import VERSION

# A request lets go of Python's lock many times, and each time waits this long for a busy thread.
_TURN_SECONDS = 0.0002

Route = Callable[[Request], Awaitable[Response]]


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


def log(event: str, level: int = logging.INFO, **fields: Any) -> None:
    """Write one line of JSON to standard error."""
    if isinstance(error := fields.get("error"), Exception) and not isinstance(error, KinhashError):
        # An unforeseen error's text may quote a request, so it is known by its type and place.
        frames = traceback.extract_tb(error.__traceback__)
        fields["error"] = type(error).__name__
        fields["where"] = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    elif error is not None:
        fields["error"] = str(error)
    line = {"time": round(time.time(), 3), "level": logging.getLevelName(level), "event": event}
    sys.stderr.write(json.dumps(line | fields) + "\n")


def new_app(title: str, **options: Any) -> FastAPI:
    """An application that answers kinhash's errors with their cause."""
    app = FastAPI(title=title, version=VERSION, redoc_url=None, **options)
    app.add_exception_handler(KinhashError, _refuse)
    return app


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if not isinstance(error, StorageError):
        return JSONResponse({"detail": str(error)}, 422)
    log("storage failed", logging.ERROR, error=error)
    return JSONResponse({"detail": "the server cannot use its disk; see its log"}, 507)


def with_shortcuts(app: FastAPI, routes: Mapping[str, Route]) -> ASGIApp:
    """The application, with posts to some paths spared its layers, which cost more than a list."""

    async def direct(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            response = await routes[scope["path"]](request)
        except (KinhashError, HTTPException) as error:
            response = await _refuse(request, error)
        await response(scope, receive, send)

    guarded = ServerErrorMiddleware(direct)

    def choose(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        short = scope.get("path") in routes and scope["method"] == "POST"
        return (guarded if short else app)(scope, receive, send)

    return choose


def document_bearer(app: FastAPI) -> None:
    """Name the `token` scheme in the OpenAPI document, once all routes are there."""
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    app.openapi()["components"]["securitySchemes"] = schemes


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The refusals that a route documents."""
    return {status: {"model": Problem} for status in statuses}


async def read_body(request: Request, limit: int) -> bytes:
    """A request's body. One that is too long is refused before it is read."""
    chunks, size = [], 0
    declared = int(request.headers.get("content-length", 0))
    try:
        while max(declared, size) <= limit:
            async with asyncio.timeout(STALL_SECONDS):
                message = await request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunks.append(message["body"])
            size += len(message["body"])
            if size <= limit and not message.get("more_body"):
                return b"".join(chunks)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body stopped arriving") from None
    raise HTTPException(413, f"the body is over the limit of {limit:,} bytes")


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise KinhashError(
            f"cannot listen on {host}, port {port}: {error}; choose another --host or --port"
        ) from error


def run(
    app: ASGIApp, listener: socket.socket, certificate: Path | None = None, key: Path | None = None
) -> None:
    """Serve until a signal comes, over HTTPS if there is a certificate."""
    config = uvicorn.Config(
        app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        access_log=False,
        log_level="error",
        proxy_headers=False,
        server_header=False,
        http=LimitedProtocol,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise KinhashError(
            f"cannot use the certificate {certificate} with the key {key}: {error}; "
            "give two PEM files that belong together"
        ) from error
    host, port = listener.getsockname()[:2]
    host = f"[{host}]" if ":" in host else host
    log("listening", url=f"{'https' if certificate else 'http'}://{host}:{port}")
    gc.freeze()  # Otherwise each full collection stalls all requests to walk the imported code.
    sys.setswitchinterval(_TURN_SECONDS)
    uvicorn.Server(config).run([listener])

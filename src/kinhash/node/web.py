"""What the serving API and the relay have in common: bodies, errors, logs and listening."""

import asyncio
import gc
import json
import logging
import socket
import sys
import time
import traceback
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.types import ASGIApp

from kinhash.data.sqlite import StorageError
from kinhash.errors import KinhashError
from kinhash.node.http_limits import LimitedProtocol
from kinhash.version import VERSION

# A request lets go of Python's lock many times, and each time waits this long for a busy thread.
_TURN_SECONDS = 0.0002
_TOKEN = HTTPBearer(scheme_name="token", auto_error=False)  # It only documents.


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


def log_warnings() -> None:
    """From now on a warning is a line of the log."""
    warnings.showwarning = lambda text, *_, **__: log("warning", logging.WARNING, text=str(text))


def new_app(title: str, every: float = 1, *chores: Callable[[], Awaitable[None]]) -> FastAPI:
    """An application that answers errors with their cause, and does chores `every` few seconds."""

    async def repeat(chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(every)
            try:
                await chore()
            except Exception as error:
                log("chore failed", logging.ERROR, error=error)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(repeat(chore)) for chore in chores]
        yield
        for task in tasks:
            task.cancel()

    app = FastAPI(title=title, version=VERSION, redoc_url=None, lifespan=lifespan)
    app.exception_handler(KinhashError)(refusal)
    return app


def refusal(request: Request, error: KinhashError | HTTPException) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if not isinstance(error, StorageError):
        return JSONResponse({"detail": str(error)}, 422)
    log("storage failed", logging.ERROR, error=error)
    return JSONResponse({"detail": "the server cannot use its disk; see its log"}, 507)


def refusing(*statuses: int) -> dict[str, Any]:
    """The options that document a route's refusals, and with 401 its need of a token."""
    return {
        "responses": {status: {"model": Problem} for status in statuses},
        "dependencies": [Depends(_TOKEN)] if 401 in statuses else [],
    }


async def read_body(request: Request, limit: int) -> bytes:
    """A request's body. One that is too long is refused before it is read."""
    chunks, size = [], 0
    declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
    while max(declared, size) <= limit:
        if (message := await request.receive())["type"] == "http.disconnect":
            raise HTTPException(408, "the body stopped arriving")
        chunks.append(message["body"])
        size += len(message["body"])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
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
    except OSError as error:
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

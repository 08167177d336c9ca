"""The console's routes: signing in, and pages that run no script and load nothing else."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import parse_qs

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.serving.access import SESSION_SECONDS, Access
from kinhash.serving.console import lookups
from kinhash.serving.live import LiveModel, Serving
from kinhash.serving.metrics import RECENT, Metrics
from kinhash.serving.worker import Worker

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_FORM_BYTES = 8192
_MEASURED_FOR = 600  # seconds for which a comparison is shown before it is made again


class Console:
    """Every page passes `_signed_in`, since the gate leaves that check to it."""

    def __init__(self, app: FastAPI, live: LiveModel, access: Access, metrics: Metrics) -> None:
        self._live, self._access, self._metrics = live, access, metrics
        self._worker = Worker(live.source)  # Its own, so that no erasure waits behind it.
        self._measuring: asyncio.Task[None] | None = None
        self._measured: dict[str, Any] = {}
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__ or ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {"shown": _shown, "ago": _ago, "date": _date}
        for path, page in (("/", self._overview), ("/user", self._user), ("/item", self._item)):
            app.add_route(path, partial(self._signed_in, page), include_in_schema=False)
        app.add_route("/sign-in", self._sign_in, ["POST"], include_in_schema=False)
        app.add_route("/sign-out", self._sign_out, ["POST"], include_in_schema=False)

    def _page(self, name: str, status: int = 200, /, **shown: Any) -> Response:
        text = self._templates.get_template(f"{name}.html").render(
            {"page": name, "error": ""} | shown
        )
        return HTMLResponse(text, status, _HEADERS)

    async def _signed_in(
        self, page: Callable[[Serving, Request], Awaitable[Response]], request: Request
    ) -> Response:
        session = request.cookies.get(_cookie(request), "")
        if not (self._access.is_session(session) or self._access.has_token(request.scope)):
            return self._page("sign-in", 401)
        if (serving := self._live.serving) is None:
            return self._page("page", 503, error="No model is left to show; see the server's log.")
        try:
            return await page(serving, request)
        except KinhashError as error:  # as from a damaged ledger
            return self._page("page", 507, error=str(error))

    async def _sign_in(self, request: Request) -> Response:
        form = parse_qs((await web.read_body(request, _FORM_BYTES)).decode(errors="replace"))
        if not self._access.is_token(form.get("token", [""])[0].encode()):
            return self._page("sign-in", 401, error="That is not this server's token.")
        response = RedirectResponse("./", 303)
        secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            _cookie(request),
            self._access.new_session(),
            max_age=SESSION_SECONDS,
            secure=secure,
            httponly=True,
            samesite="strict",
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        response = RedirectResponse("./", 303)
        response.delete_cookie(_cookie(request))
        return response

    async def _overview(self, serving: Serving, request: Request) -> Response:
        stale = time.time() > self._measured.get("at", -math.inf) + _MEASURED_FOR
        if stale and (self._measuring is None or self._measuring.done()):
            self._measuring = asyncio.create_task(self._measure())
        return self._page(
            "overview",
            name=self._live.source.resolve().name,
            serving=serving,
            refits=self._live.refits,
            metrics=self._metrics,
            recent=RECENT,
            measured=self._measured,
            **await asyncio.to_thread(lookups.overview, self._live.origin, serving),
        )

    async def _measure(self) -> None:
        try:
            found = await self._worker.run("measure")
        except KinhashError as error:
            found = {"rules": {"reason": str(error)}}
        self._measured = found | {"at": time.time()}
        self._worker.stop()

    async def _user(self, serving: Serving, request: Request) -> Response:
        return await self._looked_up("user", lookups.user, serving, request)

    async def _item(self, serving: Serving, request: Request) -> Response:
        return await self._looked_up("item", lookups.item, serving, request)

    async def _looked_up(
        self, name: str, lookup: Callable[..., object], serving: Serving, request: Request
    ) -> Response:
        form = lookups.Form(*(request.query_params.get(one, "") for one in lookups.Form._fields))
        shown = {"form": form, "attributes": list(serving.model.catalogue.columns)}
        try:
            found = await asyncio.to_thread(lookup, serving, form, self._live.is_erased)
        except KinhashError as error:
            return self._page(name, 422, error=str(error), found=None, **shown)
        return self._page(name, found=found, **shown)


def _cookie(request: Request) -> str:
    """A browser keeps one host's cookies together, whatever the port."""
    return f"kinhash-{request.scope['server'][1]}"


def _shown(value: object) -> str:
    if value is None or value != value:
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def _ago(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def _date(moment: float | None) -> str:
    try:
        return f"{datetime.fromtimestamp(moment or math.nan, UTC):%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError, OSError):  # undated, or a time in another unit
        return _shown(moment)

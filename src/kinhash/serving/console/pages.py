"""The console's routes: signing in, and pages that run no script and load nothing else."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import parse_qs

import jinja2
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.serving.access import Access
from kinhash.serving.console import lookups
from kinhash.serving.live import LiveModel
from kinhash.serving.metrics import Metrics
from kinhash.serving.worker import Worker

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_FORM_BYTES = 8192
_SESSION_SECONDS = 12 * 3600
_MEASURED_FOR = 600  # seconds for which a comparison is shown before it is made again


class Console:
    """It checks the session or token itself, since the gate leaves that to it."""

    def __init__(self, app: FastAPI, live: LiveModel, access: Access, metrics: Metrics) -> None:
        self._live, self._access, self._metrics = live, access, metrics
        self._worker = Worker(live.source)  # Its own, so that no erasure waits behind it.
        self._sessions: dict[str, float] = {}  # A cookie opens the console alone, until this time.
        self._measured: dict[str, Any] = {"at": -math.inf}
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__ or ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {
            "shown": _shown,
            "date": _date,
            "duration": _duration,
            "ago": lambda moment: f"{_duration(time.time() - moment)} ago",
            "rows": lookups.rows_of,
            "local": lambda item: live.current.fitted.item_map.outward([item])[0],
            "attributes": lambda item: lookups.attributes_of(live.current, item),
        }
        pages = {"/": lookups.overview, "/user": lookups.user, "/item": lookups.item}
        for path, lookup in pages.items():
            app.add_route(path, partial(self._show, lookup), include_in_schema=False)
        app.add_route("/sign-in", self._sign_in, ["POST"], include_in_schema=False)
        app.add_route("/sign-out", self._sign_out, ["POST"], include_in_schema=False)

    def _page(self, name: str, status: int, error: str = "", **shown: Any) -> Response:
        shown |= {"live": self._live, "metrics": self._metrics, "measured": self._measured}
        text = self._templates.get_template(f"{name}.html").render(shown, page=name, error=error)
        return HTMLResponse(text, status, _HEADERS)

    async def _show(self, lookup: Callable[..., dict[str, Any]], request: Request) -> Response:
        end = self._sessions.get(request.cookies.get(_cookie(request), ""), 0)
        if end < time.time() and not self._access.has_token(request.scope):
            return self._page("sign-in", 401)
        if self._live.is_gone:
            return self._page("page", 503, "No model is left to show; see the server's log.")
        if lookup is lookups.overview and time.time() > self._measured["at"] + _MEASURED_FOR:
            self._measured["at"] = time.time()
            self._measuring = asyncio.create_task(self._measure())
        form = lookups.Form(*(request.query_params.get(one, "") for one in lookups.Form._fields))
        try:
            found = await asyncio.to_thread(lookup, self._live, form)
        except KinhashError as error:  # a filter that cannot be met, or a damaged ledger
            return self._page(lookup.__name__, 422, str(error), form=form, found={})
        return self._page(lookup.__name__, 200, form=form, found=found)

    async def _measure(self) -> None:
        for job in ("rules", "benefit"):
            try:
                self._measured[job] = await self._worker.run(job)
            except KinhashError as error:
                self._measured[job] = {"reason": str(error)}
        self._worker.stop()

    async def _sign_in(self, request: Request) -> Response:
        form = parse_qs((await web.read_body(request, _FORM_BYTES)).decode(errors="replace"))
        if not self._access.is_token(form.get("token", [""])[0].encode()):
            return self._page("sign-in", 401, "That is not this server's token.")
        self._sessions[session := secrets.token_hex(32)] = time.time() + _SESSION_SECONDS
        secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        response = RedirectResponse("./", 303)
        response.set_cookie(
            _cookie(request),
            session,
            _SESSION_SECONDS,
            secure=secure,
            httponly=True,
            samesite="strict",
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        self._sessions.pop(request.cookies.get(_cookie(request), ""), None)
        return RedirectResponse("./", 303)


def _cookie(request: Request) -> str:
    """A browser keeps one host's cookies together, whatever the port."""
    return f"kinhash-{request.scope['server'][1]}"


def _shown(value: object) -> str:
    if value is None or value != value:
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _date(moment: float | None) -> str:
    try:
        return f"{datetime.fromtimestamp(moment or math.nan, UTC):%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError, OSError):  # undated, or a time in another unit
        return _shown(moment if moment != -math.inf else None)

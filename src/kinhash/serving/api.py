"""The HTTP API of one model."""

import asyncio
import logging
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from kinhash.data.ids import Id, Ids, as_id
from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.node.store import Imported
from kinhash.serving import answers, bodies, events
from kinhash.serving.access import Access, kept_token
from kinhash.serving.console.pages import Console
from kinhash.serving.gate import Gate
from kinhash.serving.live import REFIT_AFTER, LiveModel, Serving
from kinhash.serving.metrics import Metrics

B = TypeVar("B", bound=bodies.Body)

# A small request takes less time than handing it to a thread. Others would hold up every request.
_SMALL_BODY, _FEW_ITEMS = 2048, 20_000
_REFUSALS = web.problems(401, 408, 413, 422, 503, 507)


def serve(
    source: Path,
    host: str,
    port: int,
    token: str | None,
    certificate: Path | None = None,
    key: Path | None = None,
    open_reads: bool = False,
    refit_after: float = REFIT_AFTER,
) -> None:
    """Answer requests for a model file or a node's folder, until a signal comes."""
    warnings.showwarning = lambda text, *_, **__: web.log(
        "warning", logging.WARNING, text=str(text)
    )
    with web.bind(host, port) as listener:
        live = LiveModel(source, refit_after)
        if not token:
            path = source / "serve.token" if source.is_dir() else Path(f"{source}.token")
            token = kept_token(path)
            web.log("token", file=str(path))
        web.run(Api(live, Access(token, open_reads)).gated(), listener, certificate, key)


class Api:
    """The routes. Each reads its own body, which spares it the framework's layers."""

    def __init__(self, live: LiveModel, access: Access) -> None:
        self._live, self._access, self._metrics = live, access, Metrics(live)
        self.app = web.new_app("kinhash", lifespan=self._following)
        self._posts: dict[str, web.Route] = {}
        for route, body, answer in (
            (self.recommend, bodies.Recommend, bodies.RankedItems),
            (self.similar, bodies.Similar, bodies.RankedItems),
            (self.probes, bodies.Probes, bodies.RankedItems),
            (self.predict, bodies.Predict, bodies.Predictions),
            (self.events, bodies.Events, bodies.Stored),
            (self.items, bodies.Items, bodies.Changed),
            (self.forget, bodies.Forget, bodies.Forgotten),
        ):
            self._posts[path := f"/v1/{route.__name__}"] = route
            described: Any = bodies.documented(body) | {"security": [{"token": []}]}
            self.app.post(
                path, response_model=answer, responses=_REFUSALS, openapi_extra=described
            )(route)
        self.app.get("/healthz", responses=web.problems(503))(self.health)
        self.app.get("/metrics", response_class=Response, responses=web.problems(401))(self.metrics)
        Console(self.app, live, access, self._metrics)
        web.document_bearer(self.app)

    def gated(self) -> Gate:
        """The application behind its token."""
        routes = {getattr(route, "path", "") for route in self.app.routes}
        return Gate(web.with_shortcuts(self.app, self._posts), self._access, routes, self._metrics)

    @asynccontextmanager
    async def _following(self, app: FastAPI) -> AsyncIterator[None]:
        following = asyncio.create_task(self._live.follow())
        yield
        following.cancel()
        await asyncio.wait([following])

    def _serving(self) -> Serving:
        if self._live.serving is None:
            raise HTTPException(503, "the model cannot be loaded; see the server's log")
        return self._live.serving

    def _writable(self) -> Serving:
        if not len((serving := self._serving()).data):
            raise KinhashError("this model refers to partitions; change those, and fit again")
        return serving

    async def _answer(
        self, request: Request, shape: type[B], work: Callable[[Serving, B], dict[str, Any]]
    ) -> dict[str, Any]:
        body = await web.read_body(request, bodies.BODY_BYTES)
        query, serving = bodies.parse(shape, body), self._serving()
        if self._live.hides_anyone:
            for field in query.model_fields_set & {"user", "users"}:
                setattr(query, field, self._unless_erased(getattr(query, field)))
        small = len(body) < _SMALL_BODY and len(serving.data.items) < _FEW_ITEMS
        if small and len(serving.data) and serving.model.name == "factors":
            return work(serving, query)
        return await asyncio.to_thread(work, serving, query)

    def _unless_erased(self, users: Any) -> Any:
        if isinstance(users, list):
            return list(map(self._unless_erased, users))
        return answers.NOBODY if users is not None and self._live.is_erased(as_id(users)) else users

    async def recommend(self, request: Request) -> Response:
        """The best items for a user, a visitor's history or a basket, or else the popular ones."""
        ranking = await self._answer(request, bodies.Recommend, answers.recommend)
        self._metrics.count_list(ranking["fallback"])
        return _json(ranking)

    async def similar(self, request: Request) -> Response:
        """The items most like one."""
        return _json(await self._answer(request, bodies.Similar, answers.similar))

    async def probes(self, request: Request) -> Response:
        """The services that a site should measure next."""
        return _json(await self._answer(request, bodies.Probes, answers.probes))

    async def predict(self, request: Request) -> Response:
        """Predicted values for pairs of a user and an item."""
        return _json(await self._answer(request, bodies.Predict, answers.predict))

    async def events(self, request: Request) -> Response:
        """Store events, all or none. They shape their users' next answers."""
        body = await web.read_body(request, bodies.BODY_BYTES)
        schema = self._writable().model.schema

        def read() -> events.Rows:
            return events.checked(bodies.parse(bodies.Events, body).rows, schema)

        rows = read() if len(body) < _SMALL_BODY else await asyncio.to_thread(read)
        counts = await self._live.record(rows) if len(rows) else Imported()
        self._metrics.events.inc(counts.added)
        return _json({"stored": counts.added, "erased": counts.erased})

    async def items(self, request: Request) -> Response:
        """Change items' attributes, all or none. The next answers follow them."""
        given = bodies.parse(bodies.Items, await web.read_body(request, bodies.BODY_BYTES))
        serving, rows = self._writable(), [row.model_dump() for row in given.rows]
        before = serving.model.catalogue
        if refusal := await self._live.change_items(rows):
            raise refusal
        # A mistyped id or name makes a new product or attribute, so the answer names those.
        shared = serving.fitted.item_map.changes(rows)
        names = {name for row in rows for name in row} - {"item", "available", *before.columns}
        new = {
            "new_items": [row["item"] for row in shared if row["item"] not in before.items],
            "new_attributes": sorted(names),
        }
        return _json({"stored": len(rows)} | {key: found for key, found in new.items() if found})

    async def forget(self, request: Request) -> Response:
        """Erase users from the answers and from the disk."""
        users = bodies.parse(bodies.Forget, await web.read_body(request, bodies.BODY_BYTES)).users
        self._writable()
        listed: list[Id] = users if isinstance(users, list) else [users]
        return _json({"events": await self._live.forget(Ids.of(listed))})

    async def health(self) -> dict[str, str]:
        """Whether there is a model to answer with."""
        self._serving()
        return {"status": "ok"}

    def metrics(self) -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)


def _json(content: dict[str, Any]) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), media_type="application/json")

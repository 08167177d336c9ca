"""The HTTP API of one model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    generate_latest,
)
from pydantic_core import to_json

from kinhash.data.ids import Id, Ids
from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.node.origin import Origin
from kinhash.serving import bodies
from kinhash.serving.access import Access, kept_token
from kinhash.serving.gate import Gate
from kinhash.serving.live import LiveModel, Serving

# A small query takes less time than handing it to a thread. Others would hold up every request.
_SMALL_BODY, _FEW_ITEMS, _FEW_EVENTS = 2048, 20_000, 5_000_000
_REFUSALS = web.problems(401, 408, 413, 422, 503, 507)


def serve(
    source: Path,
    host: str,
    port: int,
    token: str | None,
    certificate: Path | None = None,
    key: Path | None = None,
    open_reads: bool = False,
) -> None:
    """Answer requests for a model file or a node's folder, until a signal comes."""
    with web.bind(host, port) as listener:
        api = Api(_origin(source))
        if not token:
            path = source / "serve.token" if source.is_dir() else Path(f"{source}.token")
            token = kept_token(path)
            web.log("token", file=str(path))
        web.run(api.gated(Access(token, open_reads)), listener, certificate, key)


def _origin(source: Path) -> Origin:
    if not source.is_dir():
        return Origin(source)
    from kinhash.node.folder import Node

    node = Node.open(source)
    node.refit()  # A command that was killed may have left the model behind the store.
    if not node.model_path.exists():
        raise KinhashError(f"{source} has no events yet; add some with `kinhash node import`")
    return node


class Api:
    """The routes. Each reads its own body, so that a repeated question is not even parsed."""

    def __init__(self, origin: Origin) -> None:
        self._live = LiveModel(origin)
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        answers = Counter("kinhash_lists", "Lists given", ["source"], registry=registry)
        self._cached, self._personal, self._fallback = map(
            answers.labels, ("cache", "personal", "fallback")
        )
        self._events = Counter("kinhash_events", "Events stored", registry=registry)
        swaps = Gauge("kinhash_model_swaps", "Models loaded since the first", registry=registry)
        swaps.set_function(lambda: self._live.swaps)

        self.app = web.new_app("kinhash", lifespan=self._following)
        for route, body, answer in (
            (self.recommend, bodies.Recommend, bodies.Ranking),
            (self.predict, bodies.Predict, bodies.Predictions),
            (self.events, bodies.Events, bodies.Stored),
            (self.forget, bodies.Forget, bodies.Forgotten),
        ):
            self.app.post(
                f"/v1/{route.__name__}",
                response_model=answer,
                responses=_REFUSALS,
                openapi_extra=bodies.documented(body) | {"security": [{"token": []}]},
            )(route)
        self.app.get("/healthz", responses=web.problems(503))(self.health)
        self.app.get("/metrics", response_class=Response, responses=web.problems(401))(self.metrics)
        web.document_bearer(self.app)

    def gated(self, access: Access) -> Gate:
        """The application behind its token rules."""
        routes = {getattr(route, "path", "") for route in self.app.routes}
        app = web.with_shortcut(self.app, "/v1/recommend", self.recommend)
        return Gate(app, access, routes, self._registry)

    @asynccontextmanager
    async def _following(self, app: FastAPI) -> AsyncIterator[None]:
        following = asyncio.create_task(self._live.follow())
        yield
        following.cancel()

    async def _serving(self, users: list[str]) -> Serving:
        if self._live.is_behind(users):
            await self._live.catch_up(users)
        if self._live.serving is None:
            raise HTTPException(503, "the model cannot be loaded; see the server's log")
        return self._live.serving

    async def recommend(self, request: Request) -> Response:
        """The best items for a user, a visitor's history, or both."""
        body = await web.read_body(request, bodies.BODY_BYTES)
        known = self._live.serving and self._live.serving.answers.entries.get(body)
        if known and not self._live.is_behind(known[0]):
            self._cached.inc()
            return _json(known[1])
        query = bodies.parse(bodies.Recommend, body)
        users = [] if query.user is None else [str(query.user)]
        serving = await self._serving(users)
        ranking = await _computed(_recommend, serving, query, len(body))
        (self._fallback if ranking["fallback"] else self._personal).inc()
        serving.answers.put(body, users, answer := to_json(ranking))
        return _json(answer)

    async def predict(self, request: Request) -> Response:
        """Predicted values for pairs of a user and an item."""
        body = await web.read_body(request, bodies.BODY_BYTES)
        query = bodies.parse(bodies.Predict, body)
        serving = await self._serving(list(map(str, _listed(query.users))))
        return _json(to_json(await _computed(_predict, serving, query, len(body))))

    async def events(self, request: Request) -> bodies.Stored:
        """Store events, all or none. They shape their users' next answers."""
        given = bodies.parse(bodies.Events, await web.read_body(request, bodies.BODY_BYTES))
        if not len(data := (await self._serving([])).model.data):
            raise KinhashError("this model refers to partitions; add events to those, and refit")
        counts = await self._live.record(await asyncio.to_thread(given.read, data.schema))
        self._events.inc(counts.added)
        return bodies.Stored(stored=counts.added, erased=counts.erased)

    async def forget(self, request: Request) -> bodies.Forgotten:
        """Erase users from the disk and from the model."""
        users = bodies.parse(bodies.Forget, await web.read_body(request, bodies.BODY_BYTES)).users
        return bodies.Forgotten(events=await self._live.forget(Ids.of(_listed(users))))

    async def health(self) -> dict[str, str]:
        """Whether there is a model to answer with."""
        await self._serving([])
        return {"status": "ok"}

    async def metrics(self) -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


def _listed(ids: Id | list[Id]) -> list[Id]:
    return ids if isinstance(ids, list) else [ids]


async def _computed(
    work: Callable[[Serving, Any], dict[str, Any]], serving: Serving, query: Any, size: int
) -> dict[str, Any]:
    data = serving.model.data
    small = size < _SMALL_BODY and len(data.items) < _FEW_ITEMS and 0 < len(data) < _FEW_EVENTS
    if small and serving.model.name == "factors":
        return work(serving, query)
    return await asyncio.to_thread(work, serving, query)


def _recommend(serving: Serving, query: bodies.Recommend) -> dict[str, Any]:
    names, arguments = serving.item_map, vars(query).copy()
    if not names.local:
        return serving.model.recommend(**arguments).as_dict()
    for field in ("history", "candidates", "exclude"):
        if isinstance(given := arguments[field], dict):
            arguments[field] = {names.inward(item): value for item, value in given.items()}
        elif given is not None:
            arguments[field] = list(map(names.inward, given))
    ranking, asked = serving.model.recommend(**arguments), query.candidates or ()
    ranking = replace(
        ranking,
        ids=names.outward(ranking.ids, asked),
        unknown=names.outward(ranking.unknown, query.history or ()),
    )
    if (miss := ranking.nearest_miss) is not None:
        (own,) = names.outward([miss], asked)
        note = ranking.note.replace(f"miss is {miss},", f"miss is {own},")
        ranking = replace(ranking, nearest_miss=own, note=note)
    return ranking.as_dict()


def _predict(serving: Serving, query: bodies.Predict) -> dict[str, Any]:
    inward, items = serving.item_map.inward, query.items
    values, fallback = serving.model.estimate(
        query.users,
        list(map(inward, items)) if isinstance(items, list) else inward(items),
        value=query.value,
        quantile=query.quantile,
    )
    if isinstance(query.users, list) or isinstance(items, list):
        return {"values": values.tolist(), "fallback": fallback.tolist()}
    return {"values": values.item(), "fallback": fallback.item()}

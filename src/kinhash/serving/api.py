"""The HTTP API of one model."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from pydantic_core import to_json

from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.node import web
from kinhash.node.origin import Current
from kinhash.serving import answers, bodies
from kinhash.serving.access import Access, kept_token
from kinhash.serving.console.pages import Console
from kinhash.serving.gate import Endpoint, Gate
from kinhash.serving.live import LiveModel, is_quick
from kinhash.serving.metrics import Metrics

Answer = dict[str, Any]

_POLL_SECONDS = 1.0
# A small request takes less time than handing it to a thread. Others would hold up every request.
_SMALL_BODY, _SHORT_LIST = 2048, 200


def serve(
    source: Path,
    host: str,
    port: int,
    token: str | None,
    certificate: Path | None = None,
    key: Path | None = None,
    open_reads: bool = False,
    refit_after: float = 600,
) -> None:
    """Answer requests for a model file or a node's folder, until a signal comes."""
    web.log_warnings()
    with web.bind(host, port) as listener:
        live = LiveModel(source, refit_after)
        access = Access(token or kept_token(source), open_reads)
        web.run(Api(live, access).gated(), listener, certificate, key)


class Api:
    """The routes."""

    def __init__(self, live: LiveModel, access: Access) -> None:
        self._live, self._access, self._metrics = live, access, Metrics(live)
        self.app = web.new_app("kinhash", _POLL_SECONDS, live.follow, live.refit_if_due)
        self._posts: dict[str, Endpoint] = {}
        self._post(bodies.Recommend, self._recommend, bodies.RankedItems)
        self._post(bodies.Similar, partial(self._ask, answers.ranking), bodies.RankedItems)
        self._post(bodies.Probes, partial(self._ask, answers.ranking), bodies.RankedItems)
        self._post(bodies.Predict, partial(self._ask, answers.predictions), bodies.Predictions)
        self._post(bodies.Events, self._events, bodies.Stored)
        self._post(bodies.Items, self._items, bodies.Changed)
        self._post(bodies.Forget, self._forget, bodies.Forgotten)
        self.app.get("/healthz", **web.refusing(503))(self.health)
        self.app.get("/metrics", response_class=Response, **web.refusing(401))(self.metrics)
        Console(self.app, live, access, self._metrics)

    def gated(self) -> Gate:
        """The application behind its token."""
        return Gate(self.app, self._posts, self._access, self._metrics)

    def _post(
        self,
        body: type[bodies.Body],
        work: Callable[[Any, bool], Awaitable[Answer]],
        answer: type[BaseModel],
    ) -> None:
        """Add the route that is named after its body. `work` is told whether the body is small."""

        async def endpoint(request: Request) -> Response:
            raw = await web.read_body(request, bodies.BODY_BYTES)
            found = await work(body.parse(raw), len(raw) < _SMALL_BODY)
            return Response(to_json(found, inf_nan_mode="null"), media_type="application/json")

        name = body.__name__.lower()
        self._posts[f"/v1/{name}"] = endpoint
        options = web.refusing(401, 408, 413, 422, 503, 507)
        options |= {"name": name, "response_model": answer, "openapi_extra": body.documented()}
        self.app.post(f"/v1/{name}", **options)(endpoint)

    def _current(self, writing: bool = False) -> Current:
        if self._live.is_gone:
            raise HTTPException(503, "the model cannot be loaded; see the server's log")
        if writing and not len(self._live.current.data):
            raise KinhashError("this model refers to partitions; change those, and fit again")
        return self._live.current

    async def _ask(self, answer: Callable[..., Answer], query: bodies.Body, small: bool) -> Answer:
        current = self._current()
        for field in query.model_fields_set & {"user", "users"}:
            vars(query)[field] = self._live.unless_erased(getattr(query, field))
        if small and vars(query).get("n", 0) <= _SHORT_LIST and is_quick(current):
            return answer(current, query)
        return await asyncio.to_thread(answer, current, query)

    async def _recommend(self, query: bodies.Recommend, small: bool) -> Answer:
        ranking = await self._ask(answers.ranking, query, small)
        is_for_someone = any(one is not None for one in (query.user, query.history, query.basket))
        self._metrics.count_list(ranking["fallback"], is_for_someone)
        return ranking

    async def _events(self, given: bodies.Events, small: bool) -> Answer:
        read = partial(given.log, self._current(writing=True).model.schema)
        events = read() if small else await asyncio.to_thread(read)
        stored = await self._live.record(events) if len(events) else 0
        self._metrics.events.inc(stored)
        return {"stored": stored, "erased": len(events) - stored}

    async def _items(self, given: bodies.Items, small: bool) -> Answer:
        self._current(writing=True)
        await self._live.change_items([row.model_dump() for row in given.rows])
        return {"stored": len(given.rows)}

    async def _forget(self, given: bodies.Forget, small: bool) -> Answer:
        self._current(writing=True)
        users = given.users if isinstance(given.users, list) else [given.users]
        return {"events": await self._live.forget(Ids.of(users))}

    async def health(self) -> dict[str, str]:
        """Whether there is a model to answer with."""
        self._current()
        return {"status": "ok"}

    def metrics(self) -> Response:
        """Metrics in Prometheus's text format."""
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

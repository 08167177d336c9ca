"""A model that keeps up with its file and its store while it answers."""

from __future__ import annotations

import asyncio
import logging
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.data.sqlite import BusyError
from kinhash.errors import KinhashError
from kinhash.federation.shareable import in_agreed_order
from kinhash.models.base import Model
from kinhash.node.item_map import ItemMap
from kinhash.node.origin import Origin
from kinhash.node.store import Imported
from kinhash.node.web import log

POLL_SECONDS = 1.0
_WARMING_LISTS = 50
_CACHE_BYTES = 32 << 20
_ENTRY_BYTES = 300  # what Python adds to each cached answer


@dataclass
class Answers:
    """Recent answers by request body, each with the user whom it concerns."""

    entries: dict[bytes, tuple[list[str], bytes]] = field(default_factory=dict)
    size: int = 0

    def put(self, request: bytes, users: list[str], answer: bytes) -> None:
        if self.size > _CACHE_BYTES:
            self.entries, self.size = {}, 0
        self.entries[request] = users, answer
        self.size += len(request) + len(answer) + _ENTRY_BYTES


@dataclass(frozen=True)
class Serving:
    """What a request works with from its start to its end. Each change makes a new one."""

    model: Model[Any]
    item_map: ItemMap
    batch: int  # the last of the store's batches that the model holds
    answers: Answers = field(default_factory=Answers)


class LiveModel:
    """Changes happen one at a time on other threads. Its methods belong to the event loop."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._changing, self._recording = asyncio.Lock(), asyncio.Lock()
        self._unapplied: dict[str, int] = {}  # each user's last batch that the model lacks
        self._stamp = self._current_stamp()
        self.swaps = 0
        self.serving: Serving | None = self._loaded(wait=True)

    def is_behind(self, users: list[str]) -> bool:
        """Whether the model lacks an acknowledged event of one of these users."""
        return bool(self._unapplied) and not self._unapplied.keys().isdisjoint(users)

    async def catch_up(self, users: list[str]) -> None:
        """Return once the model holds these users' acknowledged events."""
        async with self._changing:
            if self.is_behind(users):
                await self._refresh(wait=False)

    async def record(self, events: Interactions) -> Imported:
        """Put events on disk. The model takes them in before it next answers for their users."""
        async with self._recording:
            counts, batch = await asyncio.to_thread(self._origin.store.record, events)
        self._unapplied.update(dict.fromkeys(events.users.texts, batch))
        return counts

    async def forget(self, users: Ids) -> int:
        """Erase users from the disk and from the answers."""
        removed = await asyncio.to_thread(self._origin.forget, users)
        async with self._changing:
            await self._refresh(wait=True)
        return removed

    async def follow(self) -> None:
        """Take in what other processes and other users' requests have changed, for ever."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                async with self._changing:
                    await self._refresh(wait=False)
            except Exception as error:
                log("refresh failed", logging.ERROR, error=error)

    async def _refresh(self, wait: bool) -> None:
        before = dict(self._unapplied)
        self.serving = await asyncio.to_thread(self._refreshed, wait)
        # An event that was recorded meanwhile may have come too late.
        self._unapplied = {u: b for u, b in self._unapplied.items() if before.get(u) != b}

    def _current_stamp(self) -> tuple[int, ...]:
        """Changes when the model has to be loaded anew."""
        return self._origin.store.revision().erasures, *self._origin.file_stamp()

    def _refreshed(self, wait: bool) -> Serving | None:
        if (stamp := self._current_stamp()) != self._stamp:
            try:
                serving = self._loaded(wait)
            except BusyError:
                pass  # A refit is under way, and its model will do.
            except KinhashError as error:
                log("model not swapped", logging.ERROR, error=error)
                if stamp[0] != self._stamp[0]:  # The old model would answer from erased events.
                    return None
                self._stamp = stamp
            else:
                self._stamp, self.swaps = stamp, self.swaps + 1
                log("model swapped", events=len(serving.model.data))
                return serving
        return self.serving and self._updated(self.serving)

    def _loaded(self, wait: bool) -> Serving:
        model, fitted = self._origin.load(wait)
        serving = self._updated(Serving(model, fitted.item_map, fitted.revision.batch))
        # Kernels compile and lookups are built now, and not while a request waits.
        user, item = model.data.users.values[0], model.data.items.values[0]
        import_module("numba")  # Once it is loaded, a model soon takes to its compiled scan.
        for _ in range(_WARMING_LISTS):
            model.recommend(user, 1)
        model.predict(user, item)
        return serving

    def _updated(self, serving: Serving) -> Serving:
        if self._origin.store.revision().batch <= serving.batch:
            return serving
        events, batch = self._origin.store.recorded_after(serving.batch)
        if events is not None:
            names = serving.model.data.schema.names
            if set(names) == set(events.schema.names):  # An agreement may order them otherwise.
                events = in_agreed_order(events, names)
            if events.schema.kind != serving.model.data.schema.kind:
                raise KinhashError(
                    f"{self._origin.store_path} holds {events.schema} events, and the model is of "
                    f"{serving.model.data.schema} data; fit it as before, or on data without the "
                    "erased users under another file name"
                )
            serving.model.update(serving.item_map.events(events))
        return Serving(serving.model, serving.item_map, batch)

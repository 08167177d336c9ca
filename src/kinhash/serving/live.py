"""A model that keeps up with its file and its store while it answers."""

from __future__ import annotations

import asyncio
import ctypes
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kinhash.data.ids import Id, Ids
from kinhash.data.interactions import Interactions
from kinhash.data.sqlite import BusyError
from kinhash.errors import KinhashError
from kinhash.models.base import Model
from kinhash.models.item_changes import merged
from kinhash.node.folder import Node
from kinhash.node.origin import Fitted
from kinhash.node.store import Imported, Revision
from kinhash.node.web import log
from kinhash.serving.events import Rows, log_of_all
from kinhash.serving.grouping import Grouped
from kinhash.serving.worker import Worker, origin_of

W = TypeVar("W")
R = TypeVar("R")

POLL_SECONDS = 1.0
REFIT_AFTER = 600.0  # seconds for which a change waits for a refit
# A refit is due sooner once the new events are this share of the fitted ones, within these bounds.
_NEW_SHARE, _NEW_EVENTS = 0.05, (100, 10_000)
_REST = 4  # times a refit's length before the next, so that refits take at most a fifth of the time


@dataclass
class Serving:
    """One fit, and how much of the store has been laid over it."""

    model: Model[Any]
    fitted: Fitted
    saved: float  # when, in seconds since 1970
    data: Interactions  # the fit's events
    batch: int  # the last of the store's batches that the model holds
    item_changes: int  # the last of its changes to items
    new_events: int = 0
    erasures: int = 0  # the store's count when `erased` was found
    erased: frozenset[str] = frozenset()  # the erased users whom the model still holds


@dataclass
class Refits:
    """How the server's refits have gone."""

    running: bool = False
    outcomes: Counter[str] = field(default_factory=Counter)
    failure: str | None = None  # of the last one
    ended: float | None = None  # in seconds since 1970
    seconds: float = 0.0


class LiveModel:
    """Its methods belong to the event loop. They hand all that takes long to a thread or a process.

    Attributes:
        serving: None once an erasure has left no model.
    """

    def __init__(self, source: Path, refit_after: float = REFIT_AFTER) -> None:
        self.source, self.origin, self._worker = source, origin_of(source), Worker(source)
        self._refit_after, self._changed_at = refit_after, math.inf
        self._changing, self._swapping = asyncio.Lock(), asyncio.Lock()
        self._forgetting: Counter[str] = Counter()
        self._wanted = False  # a refit, as when the newest file is damaged or holds erased users
        self._commits = 0  # since the last refit, which merges their batches
        self.swaps, self.refits = 0, Refits()
        self.record = Grouped(partial(self._commit, self._recorded)).write
        self.change_items = Grouped(partial(self._commit, self._changed_items)).write
        if isinstance(node := self.origin, Node):
            # A command that was killed may have left the model behind. Requests need no refit.
            if node.store.imported_since(node.fitted().revision) or not node.model_path.exists():
                node.refit()
            if not node.model_path.exists():
                raise KinhashError(
                    f"{source} has no events yet; add some with `kinhash node import`"
                )
            self._wanted = node.is_stale()
        self._stamp = self.origin.file_stamp()
        self.serving: Serving | None = self._prepared(*self.origin.load())

    @property
    def hides_anyone(self) -> bool:
        return bool(self._forgetting or (self.serving and self.serving.erased))

    def is_erased(self, user: Id) -> bool:
        """Whether answers must treat a user as unknown, though the model may still hold them."""
        text = str(user)
        return text in self._forgetting or (
            self.serving is not None and text in self.serving.erased
        )

    # Writes.

    async def _commit(self, work: Callable[[list[W]], list[R]], requests: list[W]) -> list[R]:
        async with self._changing:
            return await asyncio.to_thread(work, requests)

    def _recorded(self, requests: list[Rows]) -> list[Imported]:
        """Put events on disk, and then into the model."""
        events = log_of_all(requests)
        kept, batch = self.origin.store.record(events)
        self._commits += 1
        if (serving := self.serving) is not None and kept.any():
            try:
                if batch == serving.batch + 1:
                    self._apply(serving, events if kept.all() else events.take(kept), batch)
                else:
                    self._catch_up(serving)
            except Exception as error:  # They are stored, so the caller must not send them again.
                log("update failed", logging.ERROR, error=error)
        shares = np.split(kept, np.cumsum([len(rows) for rows in requests[:-1]], dtype=int))
        return [Imported(added=int(own.sum()), erased=int((~own).sum())) for own in shares]

    def _changed_items(self, requests: list[list[dict[str, Any]]]) -> list[KinhashError | None]:
        """Put the changes that fit the table on disk, and then into the model. Gives refusals."""
        if (serving := self.serving) is None:
            raise KinhashError("there is no model whose items could change")
        self._catch_up(serving)
        table = before = serving.model.catalogue.table
        accepted, refusals = [], list[KinhashError | None]()
        for rows in requests:
            try:
                table = merged(table, rows)
            except KinhashError as error:
                refusals.append(error)
            else:
                accepted += rows
                refusals.append(None)
        if accepted:
            self.origin.change_items(accepted, before)
            self._catch_up(serving)
        return refusals

    def _apply(self, serving: Serving, events: Interactions | None, batch: int) -> None:
        if events is not None:
            self.origin.apply(events, serving.model, serving.fitted.item_map)
            serving.new_events += len(events)
        serving.batch = batch

    def _catch_up(self, serving: Serving) -> Revision:
        """Take in what other processes have stored and erased."""
        store = self.origin.store
        revision = store.revision()
        if revision.batch > serving.batch:
            self._apply(serving, *store.recorded_after(serving.batch))
        if revision.items > serving.item_changes:
            rows, serving.item_changes = store.items_after(serving.item_changes), revision.items
            serving.model.update(items=serving.fitted.item_map.changes(rows))
        if revision.erasures != serving.erasures:
            serving.erased = frozenset(store.erased_in(serving.model.data).texts)
            serving.erasures = revision.erasures
        return revision

    async def forget(self, users: Ids) -> int:
        """Erase users: from the answers at once, and from the files by the time that it returns."""
        self._forgetting += Counter(users.texts)
        try:
            removed: int = await self._worker.run("forget", users.values.tolist())
        finally:
            await self._refresh(wait=True)  # If this fails, they stay hidden.
            self._forgetting -= Counter(users.texts)
        return removed

    # Following the files.

    async def follow(self) -> None:
        """Take in what other processes change, and refit when it is due, for ever."""
        refitting, swaps = None, 0
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                if swaps != (swaps := self.swaps):  # The old model's last requests have ended.
                    await asyncio.to_thread(_return_memory)
                try:
                    await self._refresh(wait=False)
                    await asyncio.to_thread(self.origin.store.checkpoint)
                except Exception as error:
                    log("refresh failed", logging.ERROR, error=error)
                if self._is_refit_due():
                    self.refits.running, refitting = True, asyncio.create_task(self._refit())
        finally:
            if refitting is not None:
                refitting.cancel()
            self._worker.stop()

    async def _refresh(self, wait: bool) -> None:
        async with self._swapping:
            await self._follow_store()
            if (stamp := self.origin.file_stamp()) != self._stamp or wait:
                await self._swap(stamp, wait)

    async def _follow_store(self) -> None:
        async with self._changing:
            if (serving := self.serving) is not None:
                revision = await asyncio.to_thread(self._catch_up, serving)
                fitted = serving.fitted.revision
                same = replace(revision, erasures=fitted.erasures) == fitted
                self._changed_at = math.inf if same else min(self._changed_at, time.time())

    async def _swap(self, stamp: tuple[int, ...], wait: bool) -> None:
        """Load the newest file beside the old model. Writes wait only while it catches up last."""
        if stamp == self._stamp and not (self.serving and self.serving.erased):
            return
        try:
            new = await asyncio.to_thread(lambda: self._prepared(*self.origin.saved(wait)))
            self._wanted = bool(new.erased)  # It must be refitted without them first.
            if not new.erased:
                async with self._changing:
                    await asyncio.to_thread(self._catch_up, new)
                    self.serving, self._changed_at = new, math.inf
                self.swaps += 1
                log("model swapped", events=len(new.data))
        except BusyError:
            return  # A refit is under way, and its model will do.
        except KinhashError as error:
            log("model not swapped", logging.ERROR, error=error)
            # A refit mends all but a damaged file of the operator's.
            self._wanted = isinstance(self.origin, Node) or bool(self.origin.fitted().base)
            if not self.origin.model_path.exists() and self.serving and self.serving.erased:
                self.serving = None
        self._stamp = stamp

    def _prepared(self, model: Model[Any], fitted: Fitted) -> Serving:
        saved, data = self.origin.saved_at(fitted), model.data
        serving = Serving(model, fitted, saved, data, fitted.revision.batch, fitted.revision.items)
        self._catch_up(serving)
        # Kernels compile and lookups are built now, and not while a request waits.
        model.prepare().recommend(user := data.users.values[0], 1)
        model.predict(user, data.items.values[0])
        return serving

    # Refitting.

    def _is_refit_due(self) -> bool:
        serving, refits, now = self.serving, self.refits, time.time()
        if refits.running or self._forgetting or serving is None:
            return False
        rest = self._refit_after if refits.failure else _REST * refits.seconds
        if refits.ended is not None and now < refits.ended + min(rest, self._refit_after):
            return False
        enough = np.clip(_NEW_SHARE * len(serving.data), *_NEW_EVENTS)
        return bool(
            self._wanted
            or serving.erased
            or max(serving.new_events, self._commits) >= enough
            or now >= self._changed_at + self._refit_after
        )

    async def _refit(self) -> None:
        refits, start = self.refits, time.time()
        self._commits, self._wanted = 0, False
        try:
            await self._worker.run("refit")
            await self._refresh(wait=True)
        except Exception as error:
            refits.failure = str(error) if isinstance(error, KinhashError) else "see the log"
            log("refit failed", logging.ERROR, error=error)
        else:
            refits.failure = None
            log("refitted", seconds=round(time.time() - start, 2))
        refits.outcomes["failed" if refits.failure else "ok"] += 1
        refits.running, refits.ended, refits.seconds = False, time.time(), time.time() - start


def _return_memory() -> None:
    """glibc keeps what each thread has freed, which would come to a whole model for each."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

"""A model that keeps up with its file and its store while it answers."""

from __future__ import annotations

import ctypes
import logging
from asyncio import Lock, to_thread
from collections import Counter
from contextlib import suppress
from copy import copy
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from kinhash.data.files import StorageError
from kinhash.data.ids import GUEST, Ids, id_key
from kinhash.data.interactions import Interactions
from kinhash.data.limits import FEW_ROWS
from kinhash.data.sqlite import BusyError
from kinhash.errors import KinhashError
from kinhash.models.item_changes import merged
from kinhash.node.batches import joined
from kinhash.node.folder import Node
from kinhash.node.origin import Current
from kinhash.node.web import log
from kinhash.serving.grouping import Grouped
from kinhash.serving.refits import Refits
from kinhash.serving.worker import Worker, origin_of

Changes = list[dict[str, Any]]  # a row for each item

NOBODY = GUEST  # Stands for an erased user. No customer has this id, and a guest's is longer.
_FEW_ITEMS = 200_000


class LiveModel:
    """Its coroutines hand all that takes long to a thread or a process.

    Reads take no lock. Writes change the current model under `_changing`. What costs in proportion
    to all the data is done under `_swapping`, to a second model that then takes over.
    """

    def __init__(self, source: Path, refit_after: float = 600) -> None:
        self.source, self.origin, self._worker = source, origin_of(source), Worker(source)
        self.swaps, self.refits, self._replaced = 0, Refits(refit_after), False
        self._changing, self._swapping = Lock(), Lock()
        self._forgetting: Counter[str] = Counter()
        self._events = Grouped(self._changing, self._store_events)
        self._changes: Grouped[Changes, KinhashError | None] = Grouped(
            self._changing, lambda rows: to_thread(self._store_changes, rows)
        )
        self._new_items = Grouped(self._swapping, self._widen)
        if isinstance(node := self.origin, Node):
            # A command that was killed may have left the model behind. Requests need no refit.
            if node.store.imported_since(node.fitted().revision) or not node.model_path.exists():
                node.refit()
            if not node.model_path.exists():
                raise KinhashError(f"{source} has no events yet; run `kinhash node import` first")
            self.refits.wanted = node.is_stale()
        self._stamp = self.origin.file_stamp()
        self.current = _prepared(self.origin.load())

    @property
    def is_gone(self) -> bool:
        """Whether an erasure has left no model."""
        return bool(self.current.erased) and not self.origin.model_path.exists()

    def unless_erased(self, users: Any) -> Any:
        """One user or a list, with `NOBODY` for each erased one, whom the model may still hold."""
        if users is None or not (self._forgetting or self.current.erased):
            return users
        if isinstance(users, list):
            return list(map(self.unless_erased, users))
        key = id_key(users)
        return NOBODY if key in self._forgetting or key in self.current.erased else users

    # Writes.

    async def record(self, events: Interactions) -> int:
        """Put a log on disk, and then into the model. Gives how many events no erasure barred."""
        rows = [{"item": item} for item in events.items]
        return await self._write(self._events, events, rows)

    async def change_items(self, rows: Changes) -> None:
        """Put changes on disk, and then into the model."""
        await self._write(self._changes, rows, rows)

    async def _write(self, group: Grouped[Any, Any], write: Any, items: Changes) -> Any:
        """New items move the others' positions, so they join first, while other writes go on."""
        known = self.current.model.catalogue.items
        items = self.current.fitted.item_map.changes(items)
        if has_new := any(row["item"] not in known for row in items):
            await self._new_items.write(items)
        try:
            if isinstance(result := await group.write(write), KinhashError):
                raise result
        except StorageError:
            if has_new:  # They were not stored after all, so the file must be loaded again.
                self._stamp = ()
            raise
        return result

    async def _widen(self, requests: list[Changes]) -> list[None]:
        # A write that is under way may be taken in twice, and then counts once.
        wider = copy(self.current)
        wider.model = copy(wider.model)
        with suppress(KinhashError):  # Each request's commit will say whether it is at fault.
            await to_thread(wider.model.update, items=list(chain(*requests)))
            await self._take_over(wider)
        return [None] * len(requests)

    async def _store_events(self, requests: list[Interactions]) -> list[int]:
        events, current = joined(requests), self.current
        kept, batch = await to_thread(self.origin.store.record, events)
        self.refits.commits += 1
        try:
            if batch != current.revision.batch + 1 or not kept.all():
                await to_thread(current.catch_up)
            elif len(events) <= FEW_ROWS and is_quick(current):
                current.add(events, batch)
            else:
                await to_thread(current.add, events, batch)
        except Exception as error:  # They are stored, so the caller must not send them again.
            log("update failed", logging.ERROR, error=error)
        starts = np.cumsum([0, *map(len, requests[:-1])])
        return np.add.reduceat(kept, starts, dtype=int).tolist()

    def _store_changes(self, requests: list[Changes]) -> list[KinhashError | None]:
        """Store the requests that fit the table, and give the others' refusals."""
        table = self.current.catch_up().model.catalogue.table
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
            self.origin.change_items(accepted, self.current.table)
            self.current.catch_up()
        return refusals

    async def forget(self, users: Ids) -> int:
        """Erase users: from the answers at once, and from the files by the time that it returns."""
        self._forgetting += (keys := Counter(map(id_key, users)))
        try:
            return await self._worker.run("forget", users.values.tolist())
        finally:
            await self._refresh()  # If this fails, they stay hidden.
            self._forgetting -= keys

    # Following the files.

    async def follow(self) -> None:
        """Take in what other processes have changed."""
        if self._replaced:  # The old model's last requests have ended.
            self._replaced = False
            await to_thread(_return_memory)
        await self._refresh()
        await to_thread(self.origin.store.checkpoint)

    async def refit_if_due(self) -> None:
        if not (self._forgetting or self.is_gone) and self.refits.is_due(self.current):
            await self.refits.run(self._refit())

    async def _refit(self) -> None:
        await self._worker.run("refit")
        await self._refresh()

    async def _refresh(self) -> None:
        async with self._swapping:
            async with self._changing:
                await to_thread(self.current.catch_up)
            if (stamp := self.origin.file_stamp()) == self._stamp:
                return
            try:
                new = await to_thread(self.origin.saved, wait=False)
                self.refits.wanted = bool(new.erased)  # It must be refitted without them first.
                if not new.erased:
                    await self._take_over(new)
                    self.swaps += 1
                    log("model swapped", events=len(new.data))
            except BusyError:
                return  # A refit is under way, and its model will do.
            except KinhashError as error:
                log("model not swapped", logging.ERROR, error=error)
                # A refit mends all but a damaged file of the operator's.
                self.refits.wanted = self.source.is_dir() or bool(self.origin.fitted().base)
            self._stamp = stamp

    async def _take_over(self, new: Current) -> None:
        """Writes wait only while the new model catches up for the last time."""
        await to_thread(_prepared, new)
        async with self._changing:
            self.current = await to_thread(new.catch_up)
        self._replaced = True


def is_quick(current: Current) -> bool:
    """Whether a short list or a few events take less time than handing them to a thread would."""
    data = current.data
    return current.model.name == "factors" and len(data) > 0 and len(data.items) < _FEW_ITEMS


def _prepared(current: Current) -> Current:
    """Kernels compile and lookups are built now, and not while a request waits."""
    user, item = current.data.users.values[0], current.data.items.values[0]
    current.model.prepare().recommend(user, 1)
    current.model.predict(user, item)
    current.model.similar_items(item, 1)
    return current.catch_up()


def _return_memory() -> None:
    """glibc keeps what each thread has freed, which would come to a whole model for each."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

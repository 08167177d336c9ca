"""Where a served model comes from: its file, and the store of what has happened since."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from kinhash.data.attributes import Attributes
from kinhash.data.files import stamp_of
from kinhash.data.ids import Ids, id_key
from kinhash.data.interactions import Interactions
from kinhash.data.sqlite import locked
from kinhash.errors import KinhashError
from kinhash.federation.shareable import in_agreed_order
from kinhash.models.base import Model
from kinhash.models.registry import load
from kinhash.node.item_map import ItemMap
from kinhash.node.store import EventStore, Revision, Tables
from kinhash.schema import stored


@stored("revision", "item_map", "agreement", "syncs", "base")
@dataclass(frozen=True)
class Fitted:
    """What a model file was made from."""

    revision: Revision = field(default_factory=Revision)
    item_map: ItemMap = field(default_factory=ItemMap)
    agreement: str = ""  # its fingerprint
    syncs: int = 0
    base: tuple[int, ...] = ()  # the stamp of the operator's file, for a refit kept beside it


@dataclass
class Current:
    """A saved model, and how much of its store has been laid over it."""

    store: EventStore
    model: Model[Any]
    fitted: Fitted
    saved: float  # when, in seconds since 1970

    def __post_init__(self) -> None:
        self.data, self.table = self.model.data, self.model.catalogue.table  # as they were saved
        self.revision = replace(self.fitted.revision, erasures=0)  # what the model has taken in
        self.new_events = 0
        self.erased: frozenset[str] = frozenset()  # keys of erased users whom the model still holds

    def catch_up(self) -> Self:
        """Take in what has been stored and erased meanwhile, but for imports."""
        now, before = self.store.revision(), self.revision
        if now.erasures != before.erasures:
            self.erased = frozenset(map(id_key, self.store.erased_in(self.model.data)))
        if now.items > before.items:
            rows = self.store.items_after(before.items)
            self.model.update(items=self.fitted.item_map.changes(rows))
        if now.batch > before.batch:
            self.add(*self.store.recorded_after(before.batch))
        self.revision = replace(now, batch=self.revision.batch)
        return self

    def add(self, events: Interactions | None, batch: int) -> None:
        """Take in the store's events up to a batch."""
        if events is not None:
            if events.schema.kind != (schema := self.model.schema).kind:
                raise KinhashError(
                    f"{self.store.path} holds {events.schema} events, and the model is of {schema} "
                    "data; fit it as before, or on data without the erased users under another name"
                )
            if set(schema.names) == set(events.schema.names):  # An agreement may reorder them.
                events = in_agreed_order(events, schema.names)
            self.model.update(self.fitted.item_map.events(events), refit=False)
            self.new_events += len(events)
        self.revision = replace(self.revision, batch=batch)


class Origin:
    """The operator's model file, with its events and its latest refit beside it.

    Only an erasure changes the operator's file. A node is an origin that makes its own.
    """

    def __init__(self, model_path: Path, store_path: Path | None = None) -> None:
        self.model_path, self._is_operators = model_path, store_path is None
        self._refit_path = Path(f"{model_path}.refit")
        self.store_path = store_path or Path(f"{model_path}.events")
        self.store = EventStore(self.store_path)

    def _writing_model(self, wait: bool = True) -> AbstractContextManager[None]:
        return locked(Path(f"{self.model_path}.lock"), wait)

    def fitted(self) -> Fitted:
        """What the newest model was made from. The operator's holds none of the store's events."""
        noted = self.store.note("fitted", Fitted) if self._refit_path.exists() else None
        return noted if noted and noted.base == stamp_of(self.model_path) else Fitted()

    def file_stamp(self) -> tuple[int, ...]:
        """Changes whenever the newest model does."""
        return stamp_of(self.model_path) + stamp_of(self._refit_path)

    def saved(self, wait: bool = True) -> Current:
        """The newest model, caught up with the store. It may hold users who have been erased."""
        # Until something is stored there is nothing to race with, and the folder may be read-only.
        with self._writing_model(wait) if self.store_path.exists() else nullcontext():
            fitted = self.fitted()
            path = self._refit_path if fitted.base else self.model_path
            is_refit = fitted.base or not self._is_operators
            model = load(path) if is_refit else self._operators_model()
            saved = path.stat().st_mtime
        return Current(self.store, model, fitted, saved).catch_up()

    def load(self) -> Current:
        """The same, refitted first if it is damaged or holds an erased user."""
        with suppress(KinhashError):  # The refit names what cannot be mended.
            if not (current := self.saved()).erased:
                return current
        self.refit(force=True)
        return self.saved()

    def current(self) -> Model[Any]:
        """The model with which a server would answer."""
        return self.load().model

    def refit(self, force: bool = False) -> bool:
        """Fit the operator's model anew with all stored events, and say whether any were new."""
        if not self.store_path.exists():
            return False
        with self._writing_model():
            if not force and self.fitted().revision == self.store.revision():
                return False
            self._refit_beside()
        return True

    def _refit_beside(self) -> None:
        base, model = stamp_of(self.model_path), self._operators_model()
        model.forget(self.store.erased_in(model.data))
        revision = Current(self.store, model, Fitted(), 0).catch_up().revision
        self._save(model.refit() if revision.items or revision.batch else model, self._refit_path)
        self.store.keep("fitted", Fitted(revision, base=base))

    def change_items(self, rows: list[dict[str, Any]], table: Attributes | None) -> None:
        """Store changes to items. `table` is the saved model's, which the first ones change."""
        if self._is_operators and not self.store.revision().items:
            self.store.add([], Tables(items=table))
        self.store.change_items(rows)

    def _operators_model(self) -> Model[Any]:
        model = load(self.model_path)
        if self.store.revision().items:  # A new table overrides some of the changes.
            self.store.add([], Tables(items=model.catalogue.table))
        return model

    def forget(self, users: Ids) -> int:
        """Remove users from the store and the model files. Gives the number of their events."""
        with self._writing_model():
            stamp, model = stamp_of(self.model_path), load(self.model_path)
            before = model.data
            if not len(before.without(users)):
                raise KinhashError(
                    f"{self.model_path} would have no events left; delete it instead"
                )
            removed = self.store.erase(users, before)
            self._save(None, self._refit_path)
            while len(known := users.take(model.data.recorded_users.positions(users) >= 0)):
                model.forget(known)
                if stamp_of(self.model_path) == stamp:
                    self._save(model)
                    break
                # The operator has replaced the file meanwhile, and saving would undo that.
                stamp, model = stamp_of(self.model_path), load(self.model_path)
            if self.store.revision().batch:
                self._refit_beside()
        return removed + len(before.log()) - len(before.without(users).log())

    def _save(self, model: Model[Any] | None, path: Path | None = None) -> None:
        path = path or self.model_path
        # A process killed while it saved leaves a copy of the data that no erasure would reach.
        for other in path.parent.iterdir():
            stem, _, suffix = other.name.rpartition(".")
            if stem == f".{path.name}" and len(suffix) == 8:
                other.unlink()
        if model is None:
            path.unlink(missing_ok=True)
        else:
            model.save(path)

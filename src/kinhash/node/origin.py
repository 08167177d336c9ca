"""Where a served model comes from: its file, and the store of what has happened since."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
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


class Origin:
    """The operator's model file, with its events and its latest refit beside it.

    Only an erasure changes the operator's file. A node is an origin that makes its own.
    """

    def __init__(self, model_path: Path, store_path: Path | None = None) -> None:
        self.model_path, self._is_operators = model_path, store_path is None
        self._refit_path = self._beside("refit")
        self.store_path = store_path or self._beside("events")
        self.store = EventStore(self.store_path)

    def _beside(self, suffix: str) -> Path:
        return self.model_path.with_name(f"{self.model_path.name}.{suffix}")

    def _writing_model(self, wait: bool = True) -> AbstractContextManager[None]:
        return locked(self._beside("lock"), wait)

    def fitted(self) -> Fitted:
        """What the newest model was made from. The operator's holds none of the store's events."""
        noted = self.store.note("fitted", Fitted) if self._refit_path.exists() else None
        return noted if noted and noted.base == _stamp(self.model_path) else Fitted()

    def _path_of(self, fitted: Fitted) -> Path:
        return self._refit_path if fitted.base else self.model_path

    def saved_at(self, fitted: Fitted) -> float:
        """When the model that `fitted` describes was written, in seconds since 1970."""
        stamp = _stamp(self._path_of(fitted))
        return stamp[1] / 1e9 if stamp else time.time()

    def file_stamp(self) -> tuple[int, ...]:
        """Changes whenever the newest model does."""
        return _stamp(self.model_path) + _stamp(self._refit_path)

    def saved(self, wait: bool = True) -> tuple[Model[Any], Fitted]:
        """The newest model as it was saved. It may hold users who have been erased since."""
        # Until something is stored there is nothing to race with, and the folder may be read-only.
        with self._writing_model(wait) if self.store_path.exists() else nullcontext():
            fitted = self.fitted()
            if self._is_operators and not fitted.base:
                return self._operators_model(), fitted
            return load(self._path_of(fitted)), fitted

    def load(self) -> tuple[Model[Any], Fitted]:
        """The newest model, refitted first if it is damaged or holds an erased user."""
        with suppress(KinhashError):  # The refit names what cannot be mended.
            model, fitted = self.saved()
            if not len(self.store.erased_in(model.data)):
                return model, fitted
        self.refit(force=True)
        return self.saved()

    def current(self) -> Model[Any]:
        """The newest model with all that has been stored since, as a server would answer."""
        model, fitted = self.load()
        if (revision := self.store.revision()).items > fitted.revision.items:
            model.update(
                items=fitted.item_map.changes(self.store.items_after(fitted.revision.items))
            )
        if revision.batch > fitted.revision.batch:
            self.apply(self.store.recorded_after(fitted.revision.batch)[0], model, fitted.item_map)
        return model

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
        base, model = _stamp(self.model_path), self._operators_model()
        revision = self.store.revision()
        if len(erased := self.store.erased_in(model.data)):
            model.forget(erased)
        if rows := self.store.items_after(0):
            model.update(items=rows)
        self.apply(self.store.recorded_after(0)[0], model, ItemMap())
        if rows or revision.batch:
            model.refit()
        self._save(model, self._refit_path)
        self.store.keep("fitted", Fitted(revision, base=base))

    def apply(self, events: Interactions | None, model: Model[Any], item_map: ItemMap) -> None:
        """Update a model with some of the store's events."""
        if events is None:
            return
        schema = model.schema
        if set(schema.names) == set(events.schema.names):  # An agreement may order them otherwise.
            events = in_agreed_order(events, schema.names)
        if events.schema.kind != schema.kind:
            raise KinhashError(
                f"{self.store_path} holds {events.schema} events, and the model is of {schema} "
                "data; fit it as before, or on data without the erased users under another name"
            )
        model.update(item_map.events(events), refit=False)

    def change_items(self, rows: list[dict[str, Any]], table: Attributes | None) -> None:
        """Store changes to items. `table` is the served model's, which the first ones change."""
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
            stamp, model = _stamp(self.model_path), load(self.model_path)
            before = model.data
            if not len(before.without(users)):
                raise KinhashError(
                    f"{self.model_path} would have no events left; delete it instead"
                )
            removed = self.store.erase(users, before)
            self._save(None, self._refit_path)
            while len(known := users.take(model.data.recorded_users.positions(users) >= 0)):
                model.forget(known)
                if _stamp(self.model_path) == stamp:
                    self._save(model)
                    break
                # The operator has replaced the file meanwhile, and saving would undo that.
                stamp, model = _stamp(self.model_path), load(self.model_path)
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


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        file = path.stat()
    except OSError:
        return ()
    return file.st_ino, file.st_mtime_ns, file.st_size

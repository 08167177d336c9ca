"""Where a served model comes from: its file, and the store of what has happened since."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kinhash.data.ids import Ids
from kinhash.data.sqlite import locked
from kinhash.models.base import Model
from kinhash.models.registry import load
from kinhash.node.item_map import ItemMap
from kinhash.node.store import EventStore, Revision
from kinhash.schema import stored


@stored("revision", "item_map", "agreement", "syncs")
@dataclass(frozen=True)
class Fitted:
    """What a model file was made from."""

    revision: Revision = field(default_factory=Revision)
    item_map: ItemMap = field(default_factory=ItemMap)
    agreement: str = ""  # its fingerprint
    syncs: int = 0


class Origin:
    """A model file with its events beside it. A node is one that can also refit."""

    def __init__(self, model_path: Path, store_path: Path | None = None) -> None:
        self.model_path = model_path
        self.store_path = store_path or model_path.with_name(f"{model_path.name}.events")
        self.store = EventStore(self.store_path)

    def _writing_model(self, wait: bool = True) -> AbstractContextManager[None]:
        return locked(self.model_path.with_name(f"{self.model_path.name}.lock"), wait)

    def fitted(self) -> Fitted:
        """What the model file was made from. A bare one holds none of the store's events."""
        return Fitted()

    def load(self, wait: bool = True) -> tuple[Model[Any], Fitted]:
        """The model, without the users who have been erased since it was saved."""
        # Until something is stored there is nothing to race with, and the folder may be read-only.
        with self._writing_model(wait) if self.store_path.exists() else nullcontext():
            model, fitted = load(self.model_path), self.fitted()
        erased = self.store.erased_in(model.data)
        return model.forget(erased) if len(erased) else model, fitted

    def forget(self, users: Ids) -> int:
        """Remove users from the store and the model file. Gives the number of their events."""
        with self._writing_model():
            while True:
                stamp, model = self.file_stamp(), load(self.model_path)
                before = model.data
                known = users.take(model.data.users.positions(users) >= 0)
                model.forget(known)
                if self.file_stamp() == stamp:  # Otherwise saving would undo the operator's refit.
                    break
            if len(known):
                self._save(model)
            return self.store.erase(users, before) + len(before) - len(model.data)

    def file_stamp(self) -> tuple[int, ...]:
        """Changes whenever the model file does."""
        try:
            file = self.model_path.stat()
        except OSError:
            return ()
        return file.st_ino, file.st_mtime_ns, file.st_size

    def _save(self, model: Model[Any] | None) -> None:
        # A process killed while it saved leaves a copy of the data that no erasure would reach.
        for path in self.model_path.parent.iterdir():
            stem, _, suffix = path.name.rpartition(".")
            if stem == f".{self.model_path.name}" and len(suffix) == 8:
                path.unlink()
        if model is None:
            self.model_path.unlink(missing_ok=True)
        else:
            model.save(self.model_path)

"""How a model is fitted, changed and stored. `base.py` adds the questions that it answers."""

from __future__ import annotations

import os
import threading
import warnings
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import partial
from types import GenericAlias
from typing import Any, ClassVar, Self, TypeVar, get_type_hints

from kinhash.algorithms.neighbours.received import Neighbours
from kinhash.data import outliers
from kinhash.data.attributes import Attributes
from kinhash.data.averages import Averages
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.limits import whole
from kinhash.data.partitions import Partitions, read_partitions
from kinhash.errors import KinhashError, RefitWarning
from kinhash.kernels.threads import serial_blas
from kinhash.models import file, item_changes
from kinhash.models.algorithm import Algorithm
from kinhash.models.arguments import as_events, as_many, as_table
from kinhash.models.catalogue import Catalogue
from kinhash.models.snapshot import Snapshot
from kinhash.models.state import Inputs, State
from kinhash.rounds.releases import Prior

L = TypeVar("L")

# The fit takes in the overlay once that is this share of its events. Each event then pays for
# twenty events' fitting at most, and other users' answers are never far behind.
_OVERLAY_SHARE = 0.05


@dataclass(kw_only=True, eq=False)
class Lifecycle(Algorithm[L]):
    """A model's settings and its present snapshot."""

    name: ClassVar[str]
    Learned: ClassVar[Any]
    # Change this with the layout of `Learned`, and older files are refitted from their events.
    fit_version: ClassVar[str] = "1"

    seed: int = 0

    def __post_init__(self) -> None:
        self.seed = whole("seed", self.seed)
        self._fitted: Snapshot[L] | None = None
        self._changing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A lock cannot be copied, so a copy or an executor's worker gets a new one.
        return partial(type(self), **self._settings()), (), {"_fitted": self._fitted}

    def _settings(self) -> dict[str, Any]:
        """By their keywords, which are public and so also serve as their stored names."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    @property
    def _now(self) -> Snapshot[L]:
        if self._fitted is None:
            raise KinhashError("this model is not fitted yet; call fit(data) first")
        return self._fitted

    @property
    def _state(self) -> State[L]:
        return self._now.state

    @property
    def data(self) -> Interactions:
        """The events that the model holds, with every user and item that it knows.

        A model that refers to partitions holds the ids alone.
        """
        return self._now.inputs.data

    @property
    def schema(self) -> Schema:
        """What the values mean."""
        return self._state.data.schema

    @property
    def catalogue(self) -> Catalogue:
        """The known `items`, and the `table` of their attributes as it stands now."""
        return self._now.catalogue

    @property
    def unfitted(self) -> int:
        """How many events have come since the fit. They shape their own users' answers."""
        return self._now.overlay.added

    def history(self, user: Any) -> Interactions:
        """One user's events. An unknown user has none."""
        now = self._now
        return now.state.events(now.query(user)[0])

    def fit(
        self,
        data: Any,
        *,
        users: Any = None,
        items: Any = None,
        prior: Prior | None = None,
        neighbours: Neighbours | None = None,
        executor: Executor | None = None,
    ) -> Self:
        """Learn from data, in place of anything learned before.

        Args:
            data: What `read` returns, or anything that it takes; or what `read_partitions` returns.
            users: A table of users' attributes, id column first.
            items: The same for items. An `available` column keeps items out of every list.
            prior: Totals that a federation released. `simulate` and nodes pass it.
            neighbours: Other platforms' users, from the papers' protocols.
            executor: Where `data` is the path of Parquet files partitioned by user, this
                executor's workers read them, and the model refers to the files. Events that are
                in memory already are fitted here.
        """
        if executor is not None and isinstance(data, str | os.PathLike):
            data = read_partitions(data, executor)
        shared = as_table(users), as_table(items), prior, neighbours
        if isinstance(data, Partitions):
            inputs, executor = Inputs(data.outline, *shared, data.files), executor or data.executor
        else:
            inputs = Inputs(as_events(data), *shared)
        with self._changing:
            self._fitted = self._fit_anew(inputs, executor)
        return self

    def refit(self) -> Self:
        """Fit anew on all that the model holds, updates included. Queries go on meanwhile."""
        with self._changing:
            self._fitted = self._fit_anew(self._now.inputs)
        return self

    def _fit_anew(self, inputs: Inputs, executor: Executor | None = None) -> Snapshot[L]:
        if not inputs.files and not len(inputs.data.ordered):
            raise KinhashError("no events would be left to learn from; a model needs at least one")
        inputs = inputs.aligned()
        data = Partitions(inputs.files, inputs.data, executor) if inputs.files else inputs.data
        if (schema := outliers.bounded(data)).bounds != inputs.data.schema.bounds:
            data.release()
            inputs = replace(inputs, data=inputs.data.with_schema(schema))
            data = Partitions(inputs.files, inputs.data, executor) if inputs.files else inputs.data
        try:
            averages = Averages.of(data)
            with serial_blas():
                if isinstance(data, Partitions):
                    learned = self._learn_apart(inputs, data, averages)
                else:
                    learned = self._learn(inputs, averages)
        finally:
            data.release()
        return Snapshot.of(State(inputs, averages, learned))

    def update(self, rows: Any = None, *, items: Any = None, refit: bool = True) -> Self:
        """Add events, or change the items' attributes. Queries go on meanwhile.

        Args:
            rows: Events, which may bring new users and items.
            items: New products, stock and prices: a table as for `fit`, or mappings such as
                `{"item": "tent", "available": False}`. Attributes that are left out stay.
            refit: Let the fit take in the new events once enough have gathered. Without it they
                wait for a call to `refit`.
        """
        with self._changing:
            now = self._now
            if items is not None:
                now = self._with_table(now, item_changes.merged(now.catalogue.table, items))
            if rows is not None:
                now.state.inputs.check_held("update")
                now = self._with_events(now, as_events(rows, self.schema).log().trimmed(), refit)
            self._fitted = now
        return self

    def _with_table(self, now: Snapshot[L], table: Attributes) -> Snapshot[L]:
        before, items = now.catalogue, now.catalogue.items
        if before.table is None or table.ids is not before.table.ids:
            items = items.union(table.ids)
        if items is not before.items:
            now.state.inputs.check_held("add items to")
            return self._with_items(now, items, table)
        return replace(now, catalogue=Catalogue.of(items, table, before))

    def _with_items(self, now: Snapshot[L], items: Ids, table: Attributes | None) -> Snapshot[L]:
        """The same fit and overlay, over more items."""
        old = now.state
        inputs = replace(old.inputs, data=old.data.over(items=items).ordered, item_table=table)
        averages = old.averages.widened(items.positions(old.data.items), len(items))
        wider = self._continued(old, inputs, averages, Ids.of([]))
        return replace(wider, overlay=now.overlay.over(items))

    def _with_events(self, now: Snapshot[L], rows: Interactions, refit: bool) -> Snapshot[L]:
        if not len(rows):
            return now
        gathered = now.overlay.added + len(rows) > _OVERLAY_SHARE * len(now.state.data)
        if not self._scores_histories or (refit and gathered):
            return self._folded(now, rows)
        known = now.state.data.items
        if (at := known.positions(list(rows.items))).min() < 0:
            now = self._with_items(now, known.union(rows.items), now.catalogue.table)
            known = now.state.data.items
            at = known.positions(rows.items)
        rows = replace(rows, items=known, item=at[rows.item])
        overlay, new = now.overlay.extended(now.state.data, rows)
        if overlay is now.overlay:
            return now
        state = now.state
        if (learned := self._follow(state, replace(new, schema=self.schema))) is not state.learned:
            state = replace(state, learned=learned)
        return Snapshot(state, now.catalogue, overlay)

    def _folded(self, now: Snapshot[L], rows: Interactions) -> Snapshot[L]:
        """With the overlay and these further rows taken into the fit."""
        data = now.inputs.data.extended(rows).ordered
        if len(data.log()) == len(now.inputs.data.log()):  # All were timed events that it held.
            return now
        if not len(data):
            raise KinhashError("no events would be left to learn from; a model needs at least one")
        changed = now.histories.users.union(rows.users) if now.histories else rows.users
        inputs = replace(now.inputs, data=data)
        return self._continued(now.state, inputs, Averages.of(data), changed)

    def _continued(
        self, old: State[L], inputs: Inputs, averages: Averages, changed: Ids
    ) -> Snapshot[L]:
        users = inputs.data.users.positions(changed)
        with serial_blas():
            learned = self._relearn(old, inputs, averages, users[users >= 0])
        inputs.data.release()
        return Snapshot.of(State(inputs, averages, learned))

    def forget(self, users: Any) -> Self:
        """Become the model that would have been fitted without one user, or several.

        Totals that a federation has released stay. An unknown id is an error, and changes nothing.
        """
        with self._changing:
            inputs, gone = self._now.inputs, Ids.of(as_many(users))
            inputs.check_held("forget users of")
            if unknown := list(gone.without(inputs.data.recorded_users)):
                raise KinhashError(f"cannot forget {unknown[0]!r}: the model has no such user")
            if len(gone):
                self._fitted = self._fit_anew(inputs.without(gone))
        return self

    def prepare(self) -> Self:
        """Do now what makes later lists quicker, as a server would. No answer changes."""
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file. It holds the data, so only its owner can read it."""
        now = self._now
        inputs = replace(now.state.inputs, item_table=now.catalogue.table)
        fit = self._settings(), inputs, now.state.averages, now.state.learned
        file.write(path, self.name, self.fit_version, (*fit, now.histories, now.overlay.added))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file that holds this kind of model. `kinhash.load` opens any kind.

        A model that an earlier release fitted in another way is refitted from the file's events
        and totals, with a warning. The file stays as it is until `save`.
        """
        return cls._from_file(file.read(path))

    @classmethod
    def _from_file(cls, stored: file.ModelFile) -> Self:
        if stored.model != cls.name:
            raise KinhashError(f'{stored.path} holds a "{stored.model}" model, not "{cls.name}"')
        current = stored.fit_version == cls.fit_version
        fit = (Averages, cls.Learned) if current else (None, None)
        since = (
            (Interactions | None, int) if stored.version > 1 else ()
        )  # Version 1 has no overlay.
        shape = GenericAlias(tuple, (get_type_hints(cls), Inputs, *fit, *since))
        settings, inputs, averages, learned, *overlaid = stored.contents(shape)
        inputs = replace(inputs, data=inputs.data.known_ordered())
        model, now = cls(**settings), Snapshot.of(State(inputs, averages, learned))
        if overlaid and overlaid[0] is not None:
            histories = replace(overlaid[0], items=inputs.data.items).known_ordered()
            now = replace(now, overlay=now.overlay.with_histories(histories, overlaid[1]))
        model._fitted = now if current else model._fit_anew(now.inputs)
        if not current:
            warnings.warn(
                f"{stored.path} was fitted by an earlier kinhash, and has been refitted from its "
                "events; to spare that work, run `kinhash fit` or the model's `save` again",
                RefitWarning,
                stacklevel=3,
            )
        return model

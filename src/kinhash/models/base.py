"""The contract of every model. It owns ids, exclusion, fallback and top-k."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, get_type_hints

import numpy as np

from kinhash.algorithms.neighbours.received import Neighbours
from kinhash.data.averages import Averages
from kinhash.data.ids import Ids, as_id
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.data.partitions import Partitions, read_partitions
from kinhash.data.workers import worker_count
from kinhash.errors import KinhashError, RefitWarning
from kinhash.kernels.arrays import Floats, Mask
from kinhash.kernels.threads import each, serial_blas
from kinhash.models import criteria, file, listing
from kinhash.models.algorithm import Algorithm
from kinhash.models.arguments import as_events, as_excluded, as_many, as_query, as_table, is_single
from kinhash.models.lists import Request
from kinhash.models.results import Explanation, Ranking
from kinhash.models.state import Inputs, State
from kinhash.rounds.releases import Prior

if TYPE_CHECKING:
    import polars as pl

L = TypeVar("L")


@dataclass(kw_only=True, eq=False)
class Model(Algorithm[L]):
    """A recommender. Any number of threads may query one, also while it is updated.

    A new model is a dataclass of settings with a `name`, a frozen dataclass `Learned` of arrays,
    and the methods `_learn` and `_score`. `Algorithm` has the other hooks.
    """

    name: ClassVar[str]
    Learned: ClassVar[Any]
    # Change this with the layout of `Learned`, and older files are refitted from their events.
    fit_version: ClassVar[str] = "1"

    seed: int = 0

    def __post_init__(self) -> None:
        self.seed = whole("seed", self.seed)
        self._fitted: State[L] | None = None
        self._changing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A lock cannot be copied, so a copy or an executor's worker gets a new one.
        return partial(type(self), **self._settings()), (), {"_fitted": self._fitted}

    def _settings(self) -> dict[str, Any]:
        """By their keywords, which are public and so also serve as their stored names."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.init}

    @property
    def _state(self) -> State[L]:
        if self._fitted is None:
            raise KinhashError("this model is not fitted yet; call fit(data) first")
        return self._fitted

    @property
    def data(self) -> Interactions:
        """The events that the model holds, with every user and item that it knows.

        A model that refers to partitions holds the ids alone.
        """
        return self._state.data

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
        apart = isinstance(data, Partitions)
        events = data.outline if apart else as_events(data)
        inputs = Inputs(events, as_table(users), as_table(items), prior, neighbours)
        with self._changing:
            if apart:
                self._fit_apart(replace(inputs, files=data.files), executor or data.executor)
            else:
                self._refit(inputs)
        return self

    def _fit_apart(self, inputs: Inputs, executor: Executor | None) -> None:
        inputs = inputs.aligned()
        assert inputs.files is not None
        partitions = Partitions(inputs.files, inputs.data, executor)
        try:
            averages = Averages.of(partitions)
            with serial_blas():
                learned = self._learn_apart(inputs, partitions, averages)
        finally:
            partitions.release()
        self._fitted = State(inputs, averages, learned)

    def _refit(self, inputs: Inputs) -> None:
        if not len(inputs.data):
            raise KinhashError("no events would be left to learn from; a model needs at least one")
        inputs = inputs.aligned()
        averages = Averages.of(inputs.data)
        with serial_blas():
            self._fitted = State(inputs, averages, self._learn(inputs, averages))
        inputs.data.release()

    def update(self, rows: Any) -> Self:
        """Add events, which may bring new users and items. Queries go on meanwhile."""
        with self._changing:
            old = self._state
            old.inputs.check_held("update")
            rows = as_events(rows, old.data.schema).trimmed()
            data = old.data.extended(rows).ordered if len(rows) else old.data
            if len(data) > len(old.data):  # A timed event that is there already changes nothing.
                inputs, averages = replace(old.inputs, data=data), Averages.of(data)
                with serial_blas():
                    learned = self._relearn(old, inputs, averages, data.users.positions(rows.users))
                data.release()
                self._fitted = State(inputs, averages, learned)
        return self

    def forget(self, users: Any) -> Self:
        """Become the model that would have been fitted without one user, or several.

        Totals that a federation has released stay. An unknown id is an error, and changes nothing.
        """
        with self._changing:
            state, gone = self._state, Ids.of(as_many(users))
            state.inputs.check_held("forget users of")
            unknown = list(gone.without(state.data.users))
            if unknown:
                raise KinhashError(f"cannot forget {unknown[0]!r}: the model has no such user")
            if len(gone):
                self._refit(state.inputs.without(gone))
        return self

    def predict(
        self, users: Any, items: Any, *, value: str | None = None, quantile: float | None = None
    ) -> Any:
        """Predict one value a pair, as a float array. Two single ids give one float.

        Args:
            users: One id, or one for each pair.
            items: The same.
            value: Which value, where there are several; by default the first.
            quantile: Give the value that a new one stays under with this probability.
        """
        values = self.estimate(users, items, value=value, quantile=quantile)[0]
        return float(values[0]) if is_single(users) and is_single(items) else values

    def estimate(
        self, users: Any, items: Any, *, value: str | None = None, quantile: float | None = None
    ) -> tuple[Floats, Mask]:
        """`predict`'s array, and a mask of the answers that are fallbacks."""
        state = self._state
        column = criteria.column_of(self._value_names(state.data.schema), value)
        user = state.data.users.positions(as_many(users))
        item = state.data.items.positions(as_many(items))
        if len(user) != len(item) and not (is_single(users) or is_single(items)):
            raise KinhashError(
                f"got {len(user)} users and {len(item)} items; give one of each a pair"
            )
        user, item = (np.array(side) for side in np.broadcast_arrays(user, item))
        values = np.full(len(user), np.nan)
        if (known := (user >= 0) & (item >= 0)).any():
            at = slice(None) if known.all() else known
            values[at] = self._predict(state, user[at], item[at], column)
        if (fallback := np.isnan(values)).any():
            values[fallback] = self._guess(state, user[fallback], item[fallback], column)
        if quantile is not None:
            share = criteria.check_share("quantile", quantile)
            values = self._quantile(state, user, item, column, share)
        return values, fallback

    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        history: Any = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        include_seen: bool | None = None,
        weights: Mapping[str, float] | None = None,
        require: Mapping[str, str] | None = None,
        confidence: float = 0.5,
    ) -> Ranking:
        """The best items for a user, a visitor's history, or both.

        Args:
            user: An id. An unknown one gets a fallback that says so.
            n: The most items to give.
            history: Items, or items with their values, that the model has not stored. It stays
                unchanged.
            candidates: Choose among these items only.
            exclude: Leave these items out.
            include_seen: Allow the user's own items. By default true for QoS data only.
            weights: How much each value counts, by name.
            require: Bounds such as `{"rt": "<=0.2", "success": ">=0.99"}`.
            confidence: The probability with which an item must meet all of the bounds.
        """
        state = self._state
        excluded = as_excluded(state, candidates, exclude)
        request = self._request(state, n, excluded, include_seen, weights, require, confidence)
        query, unknown = as_query(state, user, history)
        notes = [f"{len(unknown)} of the history's items are unknown."] if unknown else []
        if candidates is not None and excluded is not None and excluded.all():
            notes.append("None of the candidates is a known item that may be recommended.")
        return listing.for_one(self, state, query, request, notes, unknown)

    def _request(
        self,
        state: State[L],
        n: int,
        excluded: Mask | None,
        include_seen: bool | None,
        weights: Any,
        require: Any,
        confidence: float,
    ) -> Request:
        schema = state.data.schema
        return Request(
            min(whole("n", n), len(state.data.items)),
            schema.kind != "qos" if include_seen is None else not include_seen,
            None if weights is None else criteria.read_weights(self._value_names(schema), weights),
            excluded,
            criteria.read_bounds(self._value_names(schema), require) if require else (),
            criteria.check_share("confidence", confidence),
        )

    def recommend_all(
        self,
        n: int = 10,
        *,
        users: Iterable[Any] | None = None,
        candidates: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        include_seen: bool | None = None,
        weights: Mapping[str, float] | None = None,
        require: Mapping[str, str] | None = None,
        confidence: float = 0.5,
        executor: Executor | None = None,
    ) -> pl.DataFrame:
        """Every user's list, or those of some known `users`. The options are `recommend`'s.

        With an `executor`, its workers make the lists, each from the partitions that it reads.

        Returns:
            A Polars frame of `user`, `item`, `score`, `rank` (from 1) and `fallback`.
        """
        import polars as pl

        state = self._state
        excluded = as_excluded(state, candidates, exclude)
        request = self._request(state, n, excluded, include_seen, weights, require, confidence)
        chosen = np.arange(len(state.data.users), dtype=np.int32)
        if users is not None:
            chosen = state.data.users.positions(Ids.of(as_many(users)))
            if (chosen < 0).any():
                raise KinhashError(
                    f"{(chosen < 0).sum()} of these users are unknown; use recommend"
                )
        if state.inputs.files:
            found = state.by_part(partial(listing.for_many, self, request, chosen), executor)
        else:
            # The model travels with each task, so each worker gets one.
            shares = np.array_split(chosen, worker_count(executor) if executor else 1)
            found = each(partial(listing.for_many, self, request, None, state), shares, executor)
        columns = map(np.concatenate, zip(*chain(*found), strict=True))
        user, item, score, rank, fallback = columns
        user_ids, item_ids = state.data.users.column(user), state.data.items.column(item)
        lists = pl.DataFrame(
            {"user": user_ids, "item": item_ids, "score": score, "rank": rank, "fallback": fallback}
        )
        return lists[np.argsort(user, kind="stable")] if state.inputs.files else lists

    def similar_users(self, user: Any, n: int = 10) -> Ranking:
        """The users most like this one. An unknown user gets an empty fallback."""
        state = self._state
        whole("n", n)
        at = state.data.users.position(user)
        return self._similar_users(state, at, n) if at >= 0 else _unknown("user")

    def similar_items(self, item: Any, n: int = 10) -> Ranking:
        """The items most like this one. An unknown item gets an empty fallback."""
        state = self._state
        whole("n", n)
        at = state.data.items.position(item)
        return self._similar_items(state, at, n) if at >= 0 else _unknown("item")

    def explain(self, user: Any, item: Any = None) -> Explanation:
        """Why an item gets its score, or without `item`, why the first recommendation does."""
        state = self._state
        if item is None:
            if not (top := self.recommend(user, 1).ids):
                raise KinhashError(f"nothing is left to recommend to {user!r}; name an item")
            item = top[0]
        at = state.data.users.position(user), state.data.items.position(item)
        values, fallback = self.estimate([user], [item])
        summary, reasons = self._explain(state, *at) if at[0] >= 0 else ("", [])
        if fallback[0]:
            unknown = "user" if at[0] < 0 else "item" if at[1] < 0 else ""
            why = f"the {unknown} is unknown" if unknown else "nothing links the user to the item"
            summary = f"Not personal: {why}, so this is an average."
        return Explanation(
            as_id(user), as_id(item), float(values[0]), bool(fallback[0]), summary, reasons
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file. It holds the data, so only its owner can read it."""
        state = self._state
        contents = self._settings(), state.inputs, state.averages, state.learned
        file.write(path, self.name, self.fit_version, contents)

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
        fitted = (Averages, cls.Learned) if current else (None, None)
        shape = GenericAlias(tuple, (get_type_hints(cls), Inputs, *fitted))
        settings, inputs, averages, learned = stored.contents(shape)
        model = cls(**settings)
        if current:
            model._fitted = State(inputs, averages, learned)
            return model
        if inputs.files:
            model._fit_apart(inputs, None)
        else:
            model._refit(inputs)
        warnings.warn(
            f"{stored.path} was fitted by an earlier kinhash, and has been refitted from its "
            "events; save it again to spare that work",
            RefitWarning,
            stacklevel=3,
        )
        return model


def _unknown(what: str) -> Ranking:
    return Ranking([], np.empty(0), fallback=True, note=f"The {what} is unknown.")

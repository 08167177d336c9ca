"""The contract of every model. It owns ids, exclusion, fallback and top-k."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from kinhash.compute import each, in_blocks, serial_blas
from kinhash.data.arrays import Floats, Ints, Mask
from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids, as_id
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.neighbours import Neighbours
from kinhash.data.prior import Prior
from kinhash.errors import KinhashError
from kinhash.models import criteria, file, similarity
from kinhash.models.averages import Averages
from kinhash.models.criteria import Bound
from kinhash.models.history import joined, read_history
from kinhash.models.results import Explanation, Ranking
from kinhash.models.selection import best, best_of_rows
from kinhash.models.state import Inputs, Query, State

if TYPE_CHECKING:
    import polars as pl

L = TypeVar("L")

Weights = dict[int, float] | None  # by value column; None where the caller gave none

# Users are scored in blocks of about this many cells, which stay in the processor's cache.
_CELLS = 1 << 19


@dataclass(kw_only=True, eq=False)
class Model(ABC, Generic[L]):
    """A recommender. Any number of threads may query one, also while it is updated.

    A new model is a dataclass of settings with a `name`, a frozen dataclass `Learned` of arrays,
    and the methods `_learn` and `_score`. The other hooks have defaults.
    """

    name: ClassVar[str]
    Learned: ClassVar[Any]

    seed: int = 0

    def __post_init__(self) -> None:
        criteria.check_count("seed", self.seed)
        self._fitted: State[L] | None = None
        self._changing = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A lock cannot be copied, so a copy or an executor's worker gets a new one.
        settings = {k: v for k, v in vars(self).items() if not k.startswith("_")}
        return partial(type(self), **settings), (), {"_fitted": self._fitted}

    # What a model defines. Users and items are positions here.

    @abstractmethod
    def _learn(self, inputs: Inputs, averages: Averages) -> L:
        """Fit."""

    @abstractmethod
    def _score(self, state: State[L], query: Query, column: int) -> Floats:
        """A new users x items array of one value's predictions, NaN where none is personal."""

    def _relearn(self, old: State[L], inputs: Inputs, averages: Averages, changed: Ints) -> L:
        """Take in the new events of the `changed` users. New ids have shifted the positions."""
        return self._learn(inputs, averages)

    def _predict(self, state: State[L], user: Ints, item: Ints, column: int) -> Floats:
        """`_score` for single pairs of known users and items."""
        order = np.argsort(user, kind="stable")
        users, starts = np.unique(user[order], return_index=True)
        starts, found = np.append(starts, len(user)), np.empty(len(user))

        def fill(first: int, last: int) -> None:
            pairs = order[starts[first] : starts[last]]
            scores = self._score(state, Query(users[first:last]), column)
            found[pairs] = scores[np.searchsorted(users[first:last], user[pairs]), item[pairs]]

        in_blocks(fill, len(users), _block(state))
        return found

    def _guess(self, state: State[L], user: Ints, item: Ints, column: int) -> Floats:
        """Predictions that are not personal. An unknown user or item is -1."""
        if state.data.schema.kind == "implicit":
            return np.where(item >= 0, state.averages.popularity[item] / len(state.data.users), 0)
        return state.averages.guess(item, column)

    def _rank(self, state: State[L], query: Query, weights: Weights) -> Floats:
        """A new users x items array by which lists are sorted, NaN where it is not personal."""
        return _blend(state, weights, lambda column: self._score(state, query, column))

    def _rank_for_anyone(self, state: State[L], weights: Weights) -> Floats:
        """`_rank`'s one row for a user of whom nothing is known."""
        items = np.arange(len(state.data.items), dtype=np.int32)
        nobody = np.full_like(items, -1)
        return _blend(state, weights, lambda column: self._guess(state, nobody, items, column))

    def _quantile(self, state: State[L], user: Ints, item: Ints, column: int, at: float) -> Floats:
        """The value that a pair stays under with this probability. Unknown ids are -1."""
        raise KinhashError(f"{type(self).__name__} has no quantiles; use Recommender")

    def _chance(self, state: State[L], query: Query, bounds: list[Bound]) -> Floats:
        """For one user, each item's probability of meeting all of the bounds."""
        raise KinhashError(f"{type(self).__name__} cannot judge require=; use Recommender")

    def _value_names(self, schema: Schema) -> tuple[str, ...]:
        """The values that this model predicts."""
        return schema.names

    def _similar_users(self, state: State[L], user: int, n: int) -> Ranking:
        return nearest(state.data.users, similarity.like_user(state.data, user), user, n)

    def _similar_items(self, state: State[L], item: int, n: int) -> Ranking:
        scores = similarity.like_item(state.data, item)
        return nearest(state.data.items, _available(state, scores), item, n)

    def _explain(self, state: State[L], user: int, item: int) -> tuple[str, list[dict[str, Any]]]:
        """A sentence, and rows of plain values with the user's own ids. `item` may be -1."""
        return (type(self).__doc__ or "").partition("\n")[0], []

    # What every model offers.

    @property
    def _state(self) -> State[L]:
        if self._fitted is None:
            raise KinhashError("this model is not fitted yet; call fit(data) first")
        return self._fitted

    @property
    def data(self) -> Interactions:
        """The events that the model holds, with every user and item that it knows."""
        return self._state.data

    def fit(
        self,
        data: Any,
        *,
        users: Any = None,
        items: Any = None,
        prior: Prior | None = None,
        neighbours: Neighbours | None = None,
    ) -> Self:
        """Learn from data, in place of anything learned before.

        Args:
            data: What `read` returns, or anything that it takes.
            users: A table of users' attributes, id column first.
            items: The same for items. An `available` column keeps items out of every list.
            prior: Totals that a federation released. `simulate` and nodes pass it.
            neighbours: Other platforms' users, from the papers' protocols.
        """
        inputs = Inputs(_events(data), _table(users), _table(items), prior, neighbours)
        with self._changing:
            self._refit(inputs)
        return self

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
            rows = _events(rows, old.data.schema)
            if len(rows):
                inputs = replace(old.inputs, data=old.data.extended(rows.trimmed()).ordered)
                changed = inputs.data.users.positions(rows.trimmed().users)
                averages = Averages.of(inputs.data)
                with serial_blas():
                    learned = self._relearn(old, inputs, averages, changed)
                inputs.data.release()
                self._fitted = State(inputs, averages, learned)
        return self

    def forget(self, users: Any) -> Self:
        """Become the model that would have been fitted without one user, or several.

        Totals that a federation has released stay. An unknown id is an error, and changes nothing.
        """
        with self._changing:
            state, gone = self._state, Ids.of(_many(users))
            unknown = gone.values[state.data.users.positions(gone) < 0].tolist()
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
        return float(values[0]) if _single(users) and _single(items) else values

    def estimate(
        self, users: Any, items: Any, *, value: str | None = None, quantile: float | None = None
    ) -> tuple[Floats, Mask]:
        """`predict`'s array, and a mask of the answers that are fallbacks."""
        state = self._state
        column = criteria.column_of(self._value_names(state.data.schema), value)
        user = state.data.users.positions(_many(users))
        item = state.data.items.positions(_many(items))
        if len(user) != len(item) and not (_single(users) or _single(items)):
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
        items, names = state.data.items, self._value_names(state.data.schema)
        criteria.check_count("n", n)
        criteria.check_share("confidence", confidence)
        shares = None if weights is None else criteria.read_weights(names, weights)
        query, unknown = _query(state, user, history)
        seen = state.rows(query).item

        barred = np.zeros(len(items) + 1, dtype=bool)  # The last place takes unknown ids.
        if candidates is not None:
            barred[:] = True
            barred[items.positions(_many(candidates))] = False
        if exclude is not None:
            barred[items.positions(_many(exclude))] = True
        if _hides_seen(state, include_seen):
            barred[seen] = True
        barred = barred[:-1] if state.unavailable is None else barred[:-1] | state.unavailable

        notes = [f"{len(unknown)} of the history's items are unknown."] if unknown else []
        miss = None
        if require and not barred.all():
            chance = self._chance(state, query, criteria.read_bounds(names, require))
            closest = int(np.where(barred, -1, chance).argmax())
            barred |= chance < confidence
            if barred.all():
                miss = items.values[[closest]].tolist()[0]
                notes.append(
                    f"Nothing meets the bounds with confidence {confidence:g}. "
                    f"The nearest miss is {miss}, at {chance[closest]:.2g}."
                )

        def choose(scores: Floats) -> tuple[Ints, Floats]:
            scores[barred] = np.nan
            top = best(-scores if _ascending(state, shares) else scores, n)
            return top, scores[top].astype(np.float64)

        fallback = query.users[0] < 0 and not len(seen)
        if not fallback:
            top, scores = choose(self._rank(state, query, shares)[0])
            fallback = not len(top) and n > 0 and not barred.all()
        if fallback:
            top, scores = choose(self._rank_for_anyone(state, shares))
            why = "is unknown" if query.users[0] < 0 else "has too little in common with others"
            notes.append(f"Not personal: the user {why}.")
        ids = items.values[top].tolist()
        return Ranking(ids, scores, bool(fallback), " ".join(notes), unknown, miss)

    def recommend_all(
        self,
        n: int = 10,
        *,
        users: Iterable[Any] | None = None,
        include_seen: bool | None = None,
        weights: Mapping[str, float] | None = None,
        executor: Executor | None = None,
    ) -> pl.DataFrame:
        """Every user's list, or those of some known `users`.

        Returns:
            A Polars frame of `user`, `item`, `score`, `rank` (from 1) and `fallback`.
        """
        import polars as pl

        state = self._state
        criteria.check_count("n", n)
        names = self._value_names(state.data.schema)
        shares = None if weights is None else criteria.read_weights(names, weights)
        chosen = np.arange(len(state.data.users), dtype=np.int32)
        if users is not None:
            chosen = state.data.users.positions(Ids.of(_many(users)))
            if (chosen < 0).any():
                raise KinhashError(
                    f"{(chosen < 0).sum()} of these users are unknown; use recommend"
                )
        size = _block(state)
        blocks = [chosen[at : at + size] for at in range(0, max(len(chosen), 1), size)]
        work = partial(self._lists, state, n, _hides_seen(state, include_seen), shares)
        with serial_blas():
            user, item, score, rank, fallback = map(
                np.concatenate, zip(*each(work, blocks, executor), strict=True)
            )
        user_ids, item_ids = state.data.users.column(user), state.data.items.column(item)
        return pl.DataFrame(
            {"user": user_ids, "item": item_ids, "score": score, "rank": rank, "fallback": fallback}
        )

    def _lists(
        self, state: State[L], n: int, hide_seen: bool, weights: Weights, users: Ints
    ) -> tuple[Ints, Ints, Floats, Ints, Mask]:
        def choose(query: Query, scores: Floats) -> Ints:
            if hide_seen:
                rows = state.rows(query)
                scores[rows.user, rows.item] = np.nan
            _available(state, scores)
            return best_of_rows(-scores if _ascending(state, weights) else scores, n)

        query = Query(users)
        scores = self._rank(state, query, weights) if len(users) else np.empty((0, 0))
        top = choose(query, scores) if len(users) else np.empty((0, 0), dtype=np.int32)
        fallback: Mask = np.asarray((top[:, :1] < 0).any(axis=1))
        if fallback.any():
            general = np.tile(self._rank_for_anyone(state, weights), (int(fallback.sum()), 1))
            top[fallback], scores[fallback] = choose(Query(users[fallback]), general), general
        row, rank = np.nonzero(top >= 0)
        item = top[row, rank]
        return users[row], item, scores[row, item].astype(np.float64), rank + 1, fallback[row]

    def similar_users(self, user: Any, n: int = 10) -> Ranking:
        """The users most like this one. An unknown user gets an empty fallback."""
        state = self._state
        criteria.check_count("n", n)
        at = state.data.users.position(user)
        return self._similar_users(state, at, n) if at >= 0 else _unknown("user")

    def similar_items(self, item: Any, n: int = 10) -> Ranking:
        """The items most like this one. An unknown item gets an empty fallback."""
        state = self._state
        criteria.check_count("n", n)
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
        file.write(path, self.name, (self, state.inputs, state.averages, state.learned))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file that holds this kind of model. `kinhash.load` opens any built-in kind."""
        shape = tuple[cls, Inputs, Averages, cls.Learned]  # type: ignore[valid-type, name-defined]
        model: Self
        model, *parts = file.read(path, cls.name, shape)
        model._fitted = State(*parts)
        return model


def nearest(ids: Ids, scores: Floats, own: int, n: int) -> Ranking:
    """The ids with the highest likeness, other than the one asked about."""
    scores[own] = np.nan
    top = best(scores, n)
    return Ranking(ids.values[top].tolist(), scores[top].astype(np.float64))


def _unknown(what: str) -> Ranking:
    return Ranking([], np.empty(0), fallback=True, note=f"The {what} is unknown.")


def _events(data: Any, like: Schema | None = None) -> Interactions:
    if isinstance(data, Interactions):
        return data
    from kinhash.data.reading import read, read_like

    return read(data) if like is None else read_like(data, like)


def _table(table: Any) -> Attributes | None:
    if table is None or isinstance(table, Attributes):
        return table
    from kinhash.data.tables import read_attributes

    return read_attributes(table)


def _single(ids: Any) -> bool:
    return (
        isinstance(ids, str | bytes)
        or not isinstance(ids, Iterable)
        or getattr(ids, "ndim", 1) == 0
    )


def _many(ids: Any) -> Any:
    return [ids[()] if isinstance(ids, np.ndarray) else ids] if _single(ids) else ids


def _block(state: State[Any]) -> int:
    return max(16, _CELLS // len(state.data.items))


def _query(state: State[Any], user: Any, history: Any) -> tuple[Query, list[Any]]:
    if user is None and history is None:
        raise KinhashError("give a user, a history=, or both")
    users = np.array([-1 if user is None else state.data.users.position(user)], dtype=np.int32)
    if history is None and users[0] >= 0:
        return Query(users), []
    given = () if history is None else history
    events, unknown = read_history(given, state.data.items, state.data.schema)
    if users[0] >= 0:
        events = joined(state.data.of_users(users), events)
    return Query(users, events), unknown


def _hides_seen(state: State[Any], include_seen: bool | None) -> bool:
    return state.data.schema.kind != "qos" if include_seen is None else not include_seen


def _available(state: State[Any], scores: Floats) -> Floats:
    if state.unavailable is not None:
        scores[..., state.unavailable] = np.nan
    return scores


def weights_in_force(schema: Schema, weights: Weights) -> dict[int, float]:
    """The caller's weights, or else equal ones."""
    return weights or dict.fromkeys(range(len(schema.names)), 1 / len(schema.names))


def _ascending(state: State[Any], weights: Weights) -> bool:
    """Lists rise only for a lone value where lower is better, which keeps its own unit."""
    schema = state.data.schema
    columns = list(weights_in_force(schema, weights))
    return len(columns) == 1 and schema.better[columns[0] : columns[0] + 1] == ("lower",)


def _blend(state: State[Any], weights: Weights, predicted: Any) -> Floats:
    """A lone value as it is, or the weighted sum of standard scores with higher being better."""
    schema, averages = state.data.schema, state.averages
    shares = weights_in_force(schema, weights)
    total: Any = 0
    for column, share in shares.items():
        if len(shares) == 1:
            return predicted(column)
        sign = -1 if schema.better[column] == "lower" else 1
        total += (
            sign * share * (predicted(column) - averages.mean[column]) / averages.spread[column]
        )
    return np.asarray(total)

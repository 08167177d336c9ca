"""What a model defines. Users and items are positions here; `base.py` deals with ids."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from kinhash.algorithms.factorization.forecast import Bound
from kinhash.data.averages import Averages
from kinhash.data.ids import Ids
from kinhash.data.interactions import Schema
from kinhash.data.partitions import Partitions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, grouped
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import best
from kinhash.models import similarity
from kinhash.models.lists import Request, Weights, blend, choose
from kinhash.models.results import Ranking
from kinhash.models.state import Inputs, Query, State

L = TypeVar("L")

# Users are scored in blocks of about this many cells, which stay in the processor's cache.
_CELLS = 1 << 19


class Algorithm(ABC, Generic[L]):
    """The hooks of a `Model`. All but `_learn` and `_score` have defaults."""

    @abstractmethod
    def _learn(self, inputs: Inputs, averages: Averages) -> L:
        """Fit."""

    @abstractmethod
    def _score(self, state: State[L], query: Query, column: int) -> Floats:
        """A new users x items array of one value's predictions, NaN where none is personal."""

    def _learn_apart(self, inputs: Inputs, partitions: Partitions, averages: Averages) -> L:
        """Fit by passes over partitions. `inputs.data` holds only their ids."""
        raise KinhashError(
            f"{type(self).__name__} needs all events in one process; "
            "fit it without executor= (--scheduler), or use Recommender"
        )

    def _relearn(self, old: State[L], inputs: Inputs, averages: Averages, changed: Ints) -> L:
        """Take in the new events of the `changed` users. New ids have shifted the positions."""
        return self._learn(inputs, averages)

    def _predict(self, state: State[L], user: Ints, item: Ints, column: int) -> Floats:
        """`_score` for single pairs of known users and items."""
        (users, order, starts), found = grouped(user), np.empty(len(user))

        def fill(first: int, last: int) -> None:
            pairs = order[starts[first] : starts[last]]
            scores = self._scores(state, Query(users[first:last]), column)
            found[pairs] = scores[np.searchsorted(users[first:last], user[pairs]), item[pairs]]

        in_blocks(fill, len(users), self._block(state))
        return found

    def _scores(self, state: State[L], query: Query, column: int) -> Floats:
        """`_score`, checked, since it may be a caller's own."""
        scores = np.asarray(self._score(state, query, column))
        if scores.shape != (shape := (len(query.users), len(state.data.items))):
            raise KinhashError(
                f"{type(self).__name__}._score gave shape {scores.shape}; "
                f"it must be users x items, {shape}"
            )
        return scores

    def _guess(self, state: State[L], user: Ints, item: Ints, column: int) -> Floats:
        """Predictions that are not personal. An unknown user or item is -1."""
        if state.data.schema.kind == "implicit":
            return np.where(item >= 0, state.averages.popularity[item] / len(state.data.users), 0)
        return state.averages.guess(item, column)

    def _rank(self, state: State[L], query: Query, weights: Weights) -> Floats:
        """A new users x items array by which lists are sorted, NaN where it is not personal."""
        return blend(state, weights, lambda column: self._scores(state, query, column))

    def _top(self, state: State[L], query: Query, request: Request) -> tuple[Ints, Floats]:
        """The best of `_rank`, as `lists.choose` gives them. A model may know a shorter way."""
        return choose(state, query, request, self._rank(state, query, request.weights))

    def _remark(self, state: State[L], request: Request) -> str | None:
        """What a caller should know of such lists."""
        return None

    def _block(self, state: State[L], request: Request | None = None) -> int:
        """How many users to score at once, or to make such lists for."""
        return max(16, _CELLS // len(state.data.items))

    def _rank_unknown(self, state: State[L], weights: Weights) -> Floats:
        """`_rank`'s one row for a user of whom nothing is known."""
        items = np.arange(len(state.data.items), dtype=np.int32)
        nobody = np.full_like(items, -1)
        return blend(state, weights, lambda column: self._guess(state, nobody, items, column))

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
        if state.unavailable is not None:
            scores[state.unavailable] = np.nan
        return nearest(state.data.items, scores, item, n)

    def _explain(self, state: State[L], user: int, item: int) -> tuple[str, list[dict[str, Any]]]:
        """A sentence, and rows of plain values with the user's own ids. `item` may be -1."""
        return (type(self).__doc__ or "").partition("\n")[0], []


def nearest(ids: Ids, scores: Floats, own: int, n: int) -> Ranking:
    """The ids with the highest likeness, other than the one asked about."""
    scores[own] = np.nan
    top = best(scores, n)
    return Ranking(ids.values[top].tolist(), scores[top].astype(np.float64))

"""What a model defines. Users and items are positions here; `base.py` deals with ids."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

from kinhash.algorithms.factorization.forecast import Bound
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.partitions import Partitions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Floats, Ints, Mask, grouped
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

    # Whether the model answers from a user's history as well as from its fit. If so, `update`
    # keeps new events in an overlay and calls `_follow`; if not, it calls `_relearn` each time.
    _scores_histories: bool = False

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
        """Take in the new events of the `changed` users. New ids have shifted the positions.

        With no user changed, only items have joined.
        """
        return self._learn(inputs, averages)

    def _follow(self, state: State[L], events: Interactions) -> L:
        """What a few new events change for other users, at a cost that depends on them alone."""
        return state.learned

    def _predict(self, state: State[L], user: Ints, item: Ints, column: int) -> Floats:
        """`_score` for single pairs of known users and items."""
        (users, order, starts), found = grouped(user), np.empty(len(user))
        found[order] = self._predict_rows(state, Query(users), starts, item[order], column)
        return found

    def _predict_rows(
        self, state: State[L], query: Query, starts: Ints, item: Ints, column: int
    ) -> Floats:
        """`_predict` for a query, whose user `u` is asked about the items from `starts[u]` on."""

        def block(first: int, last: int) -> Floats:
            rows = np.repeat(np.arange(last - first), np.diff(starts[first : last + 1]))
            scores = self._scores(state, query.take(np.arange(first, last)), column)
            return scores[rows, item[starts[first] : starts[last]]]

        size = self._block(state) if query.history is None else 1
        return np.concatenate(in_blocks(block, len(query.users), size))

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
        return state.item_averages(item, column)

    def _rank(self, state: State[L], query: Query, weights: Weights) -> Floats:
        """A new users x items array by which lists are sorted, NaN where it is not personal."""
        return blend(state, weights, lambda column: self._scores(state, query, column))

    def _top(self, state: State[L], query: Query, request: Request) -> tuple[Ints, Floats]:
        """The best of `_rank`, as `lists.choose` gives them. A model may know a shorter way."""
        return choose(state, query, request, self._rank(state, query, request.weights))

    def _remark(self, state: State[L], query: Query, request: Request, top: Ints) -> str | None:
        """What a caller should know of a list."""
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

    def _quantiles(self, state: State[L], query: Query, column: int, at: float) -> Floats:
        """`_quantile` of every item, from one user's history."""
        raise KinhashError(f"{type(self).__name__} has no quantiles; use Recommender")

    def _evidence(self, state: State[L], query: Query, items: Ints) -> dict[str, Array]:
        """What stands behind one user's answers for these items, as columns by name."""
        return {}

    def _probes(self, state: State[L], query: Query, excluded: Mask | None) -> Floats:
        """For one user, how much measuring each item would improve their choice."""
        raise KinhashError(
            f"this is a {type(self).__name__} of {state.data.schema.kind} data; "
            "only a Recommender of QoS data suggests probes"
        )

    def _chance(self, state: State[L], query: Query, bounds: list[Bound]) -> Floats:
        """For one user, each item's probability of meeting all of the bounds."""
        raise KinhashError(f"{type(self).__name__} cannot judge require=; use Recommender")

    def _value_names(self, schema: Schema) -> tuple[str, ...]:
        """The values that this model predicts."""
        return schema.names

    def _users_like(self, state: State[L], query: Query, n: int) -> Ranking:
        """The fitted users who are most like a query's one user."""
        users, user = state.data.users, int(query.users[0])
        if user < 0:
            return Ranking([], np.empty(0))
        top, scores = _nearest(similarity.like_user(state.data, user), user, n, users.guests)
        return Ranking(users.values[top].tolist(), scores.astype(np.float64))

    def _similar_items(
        self, state: State[L], item: int, n: int, excluded: Mask | None
    ) -> tuple[Ints, Floats]:
        return _nearest(similarity.like_item(state.data, item), item, n, excluded)

    def _explain(
        self, state: State[L], query: Query, item: int
    ) -> tuple[str, list[dict[str, Any]]]:
        """A sentence, and rows of plain values with the user's own ids. `item` may be -1."""
        return (type(self).__doc__ or "").partition("\n")[0], []


def _nearest(scores: Floats, own: int, n: int, excluded: Mask | None) -> tuple[Ints, Floats]:
    """The positions with the highest similarity, other than the one asked about."""
    scores[own] = np.nan
    if excluded is not None:
        scores[excluded] = np.nan
    top = best(scores, n)
    return top, scores[top]

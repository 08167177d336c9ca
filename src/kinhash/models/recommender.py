"""The default model: a facade over one model of choices and one of values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import proxy

import numpy as np

from kinhash.algorithms.factorization.forecast import Bound
from kinhash.algorithms.ranking import ranker as ranking
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.partitions import Partitions
from kinhash.data.recency import Recency, seconds
from kinhash.kernels.arrays import Floats, Ints, Mask, distinct_numbers
from kinhash.models.base import Model
from kinhash.models.criteria import value_names
from kinhash.models.default import displeased, reasons, values
from kinhash.models.default.lister import LONGEST, Lister
from kinhash.models.default.parameters import (
    Parameters,
    histories,
    item_directions,
    user_directions,
    value_state,
)
from kinhash.models.lists import Request, Weights
from kinhash.models.results import Ranking
from kinhash.models.state import Inputs, Query, State
from kinhash.rounds.context import Context

_SCANNED_AT_ONCE = 256


@dataclass(kw_only=True, eq=False)
class Recommender(Model[Parameters]):
    """The default model for ratings, implicit data and QoS, with nothing to tune.

    Lists of ratings and implicit data are sorted by how likely the user is to choose and like an
    item, or with `weights=` by the predicted ratings. QoS lists are sorted by predicted quality,
    in which failed calls count against a service.

    Args:
        seed: Decides the random start and which pairs `fit` holds out for its checks.
        half_life: An event this much older than the latest counts half: "30d", seconds, or a
            `timedelta`.
    """

    name = "factors"
    Learned = Parameters
    fit_version = f"2.{values.FIT_VERSION}"
    _scores_histories = True

    half_life: str | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.half_life is not None:
            length = seconds(self.half_life)
            self.half_life = self.half_life if isinstance(self.half_life, str) else length

    def _learn(self, inputs: Inputs, averages: Averages) -> Parameters:
        return self._fit(inputs, inputs.data, averages, None, np.arange(0))

    def _learn_apart(
        self, inputs: Inputs, partitions: Partitions, averages: Averages
    ) -> Parameters:
        return self._fit(inputs, partitions, averages, None, np.arange(0))

    def _relearn(
        self, old: State[Parameters], inputs: Inputs, averages: Averages, changed: Ints
    ) -> Parameters:
        # What a fit learned of noise and ranks no longer holds once the data has grown by half.
        if len(inputs.data) > 1.5 * old.learned.fitted_events:
            return self._learn(inputs, averages)
        return self._fit(inputs, inputs.data, averages, old, changed)

    def _fit(
        self,
        inputs: Inputs,
        data: Interactions | Partitions,
        averages: Averages,
        old: State[Parameters] | None,
        changed: Ints,
    ) -> Parameters:
        from kinhash.algorithms.ranking import fit as ranking_fit

        kind = data.schema.kind
        recency = None if self.half_life is None else Recency.of(data, self.half_life)
        context = Context(
            self.seed,
            recency,
            inputs.user_table.features(data.users) if inputs.user_table else [],
            inputs.item_table.features(data.items) if inputs.item_table else [],
            inputs.prior,
        )
        ranker = None
        if old and old.learned.ranker:
            ranker = ranking_fit.update(old.learned.ranker, old.data, inputs.data, changed, context)
        elif kind != "qos":
            ranker = ranking_fit.fit(data, context)
        fitted_values = None
        if kind != "implicit":
            fitted_values = values.fit(
                data, averages, context, value_state(old) if old else None, changed
            )
        fitted = old.learned.fitted_events if old else len(data)
        return Parameters(ranker, fitted_values, recency, fitted)

    def _value_names(self, schema: Schema) -> tuple[str, ...]:
        return value_names(schema)

    def _score(self, state: State[Parameters], query: Query, column: int) -> Floats:
        if not state.learned.values:
            return self._rank(state, query, None)
        return values.of_rows(value_state(state), query).value(column).reshape(len(query.users), -1)

    def _predict(self, state: State[Parameters], user: Ints, item: Ints, column: int) -> Floats:
        if state.learned.values:
            return values.of_pairs(value_state(state), user, item).value(column)
        assert state.learned.ranker is not None
        users, row = distinct_numbers(user)
        return ranking.pair_scores(state.learned.ranker, histories(state, Query(users)), row, item)

    def _guess(self, state: State[Parameters], user: Ints, item: Ints, column: int) -> Floats:
        if state.learned.values:
            return values.of_pairs(value_state(state), user, item).value(column)
        assert state.learned.ranker is not None
        return np.where(item >= 0, state.learned.ranker.for_anyone[item], 0)

    def _quantile(
        self, state: State[Parameters], user: Ints, item: Ints, column: int, at: float
    ) -> Floats:
        return values.of_pairs(value_state(state), user, item).quantile(column, at)

    def _quantiles(self, state: State[Parameters], query: Query, column: int, at: float) -> Floats:
        return values.of_rows(value_state(state), query).quantile(column, at).ravel()

    def _follow(self, state: State[Parameters], events: Interactions) -> Parameters:
        fitted = state.learned.values and values.follow(value_state(state), events)
        return (
            state.learned
            if fitted is state.learned.values
            else replace(state.learned, values=fitted)
        )

    def _chance(self, state: State[Parameters], query: Query, bounds: list[Bound]) -> Floats:
        return values.chance(value_state(state), query, bounds)

    def _rank(self, state: State[Parameters], query: Query, weights: Weights) -> Floats:
        if ranker := state.learned.ranker_for(weights):
            return ranking.scores(ranker, histories(state, query))
        return values.rank(value_state(state), query, weights)

    def _top(self, state: State[Parameters], query: Query, request: Request) -> tuple[Ints, Floats]:
        top, scores = self._likeliest(state, query, request)
        ranker = state.learned.ranker_for(request.weights)
        if ranker and state.learned.values and request.n:
            rows = displeased.among(state, query, ranker.weighing).nonzero()[0]
            if len(rows):
                some = Query(query.users[rows], query.history)
                longer = request._replace(n=min(max(request.n, LONGEST), len(state.data.items)))
                found = displeased.by_liking(
                    state, some, ranker, *self._likeliest(state, some, longer)
                )
                top[rows], scores[rows] = (array[:, : request.n] for array in found)
        return top, scores

    def _likeliest(
        self, state: State[Parameters], query: Query, request: Request
    ) -> tuple[Ints, Floats]:
        found = state.kept(_lister).top(query, request) if _scans(state, request) else None
        if found is None:
            return super()._top(state, query, request)
        top, scores = found
        for row in np.flatnonzero(top[:, 0] < 0) if state.inputs.user_table else ():
            newcomer = Query(query.users[[row]], query.history)
            top[row], scores[row] = super()._top(state, newcomer, request)
        return top, scores

    def _remark(
        self, state: State[Parameters], query: Query, request: Request, top: Ints
    ) -> str | None:
        ranker = state.learned.ranker_for(request.weights)
        if ranker and ranker.blend == ranking.POPULARITY and not query.is_stranger:
            return "Histories did not beat popularity on this data, so they only break its ties."
        return None

    def _block(self, state: State[Parameters], request: Request | None = None) -> int:
        return _SCANNED_AT_ONCE if request and _scans(state, request) else super()._block(state)

    def _rank_unknown(self, state: State[Parameters], weights: Weights) -> Floats:
        if ranker := state.learned.ranker_for(weights):
            return ranker.for_anyone.copy()
        return values.rank_unknown(value_state(state), weights)

    def _similar_users(self, state: State[Parameters], user: int, n: int) -> Ranking:
        found, scores = state.kept(user_directions, self.seed).nearest(
            user, n, state.data.users.guests
        )
        return Ranking(state.data.users.values[found].tolist(), scores.astype(np.float64))

    def _similar_items(
        self, state: State[Parameters], item: int, n: int, excluded: Mask | None
    ) -> tuple[Ints, Floats]:
        return state.kept(item_directions, self.seed).nearest(item, n, excluded)

    def _explain(
        self, state: State[Parameters], query: Query, item: int
    ) -> tuple[str, list[dict[str, Any]]]:
        if item < 0:
            return "", []
        learned = state.learned
        events, choices, effects = state.events(query), None, None
        if learned.ranker:
            choices = ranking.drivers(learned.ranker, histories(state, query), item)
        if learned.values:
            effects = values.effects(value_state(state), query, item)
        return reasons.told(events, item, choices, effects)


def _scans(state: State[Parameters], request: Request) -> bool:
    """Whether such lists come from the ranker's scan, which holds no users x items array."""
    return (
        request.seen == "hide"
        and state.learned.ranker_for(request.weights) is not None
        and 0 < request.n <= LONGEST
    )


def _lister(state: State[Parameters]) -> Lister:
    assert state.learned.ranker is not None
    # The state keeps the lister, so a strong reference back would keep old states in memory.
    asked = partial(histories, proxy(state))
    return Lister(state.learned.ranker, asked, 0 if state.inputs.files else len(state.data.users))

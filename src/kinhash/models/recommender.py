"""The default model: a facade over one model of choices and one of values."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kinhash.algorithms.factorization.forecast import Bound
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.partitions import Partitions
from kinhash.data.recency import Recency, seconds
from kinhash.hashing.nearest import Directions
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.models.base import Model
from kinhash.models.criteria import value_names
from kinhash.models.default import ranking, reasons, values
from kinhash.models.default.parameters import Parameters, value_state
from kinhash.models.lists import Request, Weights
from kinhash.models.results import Ranking
from kinhash.models.state import Inputs, Query, State
from kinhash.rounds.context import Context

_NOBODY = np.arange(0)


@dataclass(kw_only=True, eq=False)
class Recommender(Model[Parameters]):
    """The default model for ratings, implicit data and QoS, with nothing to tune.

    Lists of ratings and implicit data are sorted by how likely the user is to take an item next
    and like it, or with `weights=` by the predicted ratings. QoS lists are sorted by predicted
    quality, in which failed calls count against a service.

    Args:
        seed: Decides the random start and which events `fit` holds out to learn from.
        half_life: An event this much older than the latest counts half: "30d", seconds, or a
            `timedelta`.
    """

    name = "factors"
    Learned = Parameters
    fit_version = f"{ranking.FIT_VERSION}.{values.FIT_VERSION}"
    _scores_histories = True

    half_life: str | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.half_life is not None:
            length = seconds(self.half_life)
            self.half_life = self.half_life if isinstance(self.half_life, str) else length

    def prepare(self) -> Self:
        """Load the compiled loops now, so that each later list is quicker, as it is after `fit`.

        It takes about half a second, and changes no answer. A server calls it after `load`.
        """
        if ranker := self._state.learned.ranker:
            ranker.prepare()
            self.recommend(history=self._state.data.items.values[:1].tolist())
        return self

    def _learn(self, inputs: Inputs, averages: Averages) -> Parameters:
        return self._fit(inputs, inputs.data, averages)

    def _learn_apart(
        self, inputs: Inputs, partitions: Partitions, averages: Averages
    ) -> Parameters:
        return self._fit(inputs, partitions, averages)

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
        old: State[Parameters] | None = None,
        changed: Ints = _NOBODY,
    ) -> Parameters:
        kind = data.schema.kind
        recency = None if self.half_life is None else Recency.of(data, self.half_life)
        context = Context(
            self.seed,
            recency,
            inputs.user_table.features(data.users) if inputs.user_table else [],
            inputs.item_table.features(data.items) if inputs.item_table else [],
            inputs.prior,
        )
        ranker = fitted_values = None
        if kind != "qos" and old and not len(changed):
            ranker = ranking.widened(old, data.items, context)
        elif kind != "qos":
            ranker = ranking.fit(data, averages, context)
        if kind != "implicit":
            before = value_state(old) if old else None
            fitted_values = values.fit(data, averages, context, before, changed)
        fitted = old.learned.fitted_events if old else len(data)
        return Parameters(ranker, fitted_values, fitted)

    def _value_names(self, schema: Schema) -> tuple[str, ...]:
        return value_names(schema)

    def _score(self, state: State[Parameters], query: Query, column: int) -> Floats:
        if not state.learned.values:
            return self._rank(state, query, None)
        return values.of_rows(value_state(state), query).value(column).reshape(len(query.users), -1)

    def _predict(self, state: State[Parameters], user: Ints, item: Ints, column: int) -> Floats:
        if state.learned.values:
            return values.of_pairs(value_state(state), user, item).value(column)
        return super()._predict(state, user, item, column)

    def _predict_rows(
        self, state: State[Parameters], query: Query, starts: Ints, item: Ints, column: int
    ) -> Floats:
        if state.learned.values:
            return super()._predict_rows(state, query, starts, item, column)
        return ranking.scores_at(state, query, starts, item)

    def _guess(self, state: State[Parameters], user: Ints, item: Ints, column: int) -> Floats:
        if state.learned.values:
            return values.of_pairs(value_state(state), user, item).value(column)
        return np.where(item >= 0, ranking.ranker_of(state).popularity[item], 0)

    def _quantile(
        self, state: State[Parameters], user: Ints, item: Ints, column: int, at: float
    ) -> Floats:
        return values.of_pairs(value_state(state), user, item).quantile(column, at)

    def _quantiles(self, state: State[Parameters], query: Query, column: int, at: float) -> Floats:
        return values.of_rows(value_state(state), query).quantile(column, at).ravel()

    def _follow(self, state: State[Parameters], events: Interactions) -> Parameters:
        fitted = state.learned.values and values.follow(value_state(state), events)
        if fitted is state.learned.values:
            return state.learned
        return replace(state.learned, values=fitted)

    def _evidence(self, state: State[Parameters], query: Query, items: Ints) -> dict[str, Array]:
        return values.evidence(value_state(state), query, items) if state.learned.values else {}

    def _probes(self, state: State[Parameters], query: Query, excluded: Mask | None) -> Floats:
        if state.data.schema.kind != "qos":
            return super()._probes(state, query, excluded)
        return values.probes(value_state(state), query, excluded)

    def _remark(
        self, state: State[Parameters], query: Query, request: Request, top: Ints
    ) -> str | None:
        return values.remark(value_state(state), query, top) if state.learned.values else None

    def _chance(self, state: State[Parameters], query: Query, bounds: list[Bound]) -> Floats:
        return values.chance(value_state(state), query, bounds)

    def _rank(self, state: State[Parameters], query: Query, weights: Weights) -> Floats:
        if state.learned.ranker_for(weights):
            return ranking.scores(state, query)
        return values.rank(value_state(state), query, weights)

    def _top(self, state: State[Parameters], query: Query, request: Request) -> tuple[Ints, Floats]:
        if state.learned.ranker_for(request.weights):
            return ranking.top(state, query, request)
        return super()._top(state, query, request)

    def _block(self, state: State[Parameters], request: Request | None = None) -> int:
        if request and state.learned.ranker_for(request.weights):
            return ranking.BLOCK
        return super()._block(state)

    def _rank_unknown(self, state: State[Parameters], weights: Weights) -> Floats:
        if ranker := state.learned.ranker_for(weights):
            return ranker.popularity.copy()
        return values.rank_unknown(value_state(state), weights)

    def _users_like(self, state: State[Parameters], query: Query, n: int) -> Ranking:
        directions, user = state.kept(user_directions, self.seed), int(query.users[0])
        guests = state.data.users.guests
        if query.history is None:
            found, scores = directions.nearest(user, n, guests)
        else:
            if state.learned.ranker:
                vector = ranking.user_vectors(state, query)[0]
            else:
                vector = values.history_vector(value_state(state), query)
            found, scores = directions.nearest_to(vector, len(query.history.pairs), user, n, guests)
        return Ranking(state.data.users.values[found].tolist(), scores.astype(np.float64))

    def _similar_items(
        self, state: State[Parameters], item: int, n: int, excluded: Mask | None
    ) -> tuple[Ints, Floats]:
        return state.kept(item_directions, self.seed).nearest(item, n, excluded)

    def _explain(
        self, state: State[Parameters], query: Query, item: int
    ) -> tuple[str, list[dict[str, Any]]]:
        return reasons.explain(state, query, item) if item >= 0 else ("", [])


def user_directions(state: State[Parameters], seed: int) -> Directions:
    """The vectors by which users are alike."""
    users, lengths, vectors = map(np.concatenate, zip(*state.by_part(_of_users), strict=True))
    if state.inputs.files:
        lengths, vectors = lengths[order := np.argsort(users)], vectors[order]
    if not state.learned.ranker:
        vectors = values.user_vectors(value_state(state).learned)
    return Directions.of(vectors, lengths, seed)


def _of_users(state: State[Parameters], users: Ints) -> tuple[Ints, Ints, Floats]:
    """These users, their numbers of items, and their vectors if there is a ranker."""
    ranker = state.learned.ranker
    vectors = ranking.user_vectors(state, Query(users)) if ranker else np.empty((len(users), 0))
    return users, state.data.pairs.lengths[users], vectors


def item_directions(state: State[Parameters], seed: int) -> Directions:
    """The same for items."""
    if state.learned.ranker:
        vectors = ranking.item_vectors(state, seed)
    else:
        vectors = values.item_vectors(value_state(state).learned)
    return Directions.of(vectors, state.averages.popularity, seed)

"""What the default model has learned, and each method's view of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.algorithms.ranking import ranker as ranking
from kinhash.data.recency import Recency
from kinhash.errors import KinhashError
from kinhash.hashing.nearest import Directions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import row_maxima
from kinhash.models.default import values
from kinhash.models.default.values import ValueFit, ValueState
from kinhash.models.lists import Weights
from kinhash.models.state import Query, State
from kinhash.schema import stored


@stored("ranker", "values", "recency", "fitted_events")
@dataclass(frozen=True, eq=False)
class Parameters:
    """What the default model has learned."""

    ranker: ranking.Ranker | None  # for ratings and implicit data
    values: ValueFit | None  # for ratings and QoS
    recency: Recency | None
    fitted_events: int  # at the last full fit

    def ranker_for(self, weights: Weights) -> ranking.Ranker | None:
        """The ranker, unless lists with these weights are sorted by predicted values."""
        return None if weights and self.values else self.ranker


def value_state(state: State[Parameters]) -> ValueState:
    """The state as the value model sees it."""
    if state.learned.values is None:
        raise KinhashError("implicit data has no values to bound; read it with a value column")
    view: State[Any] = state
    return replace(view, learned=state.learned.values)


def histories(state: State[Parameters], query: Query) -> ranking.Histories:
    """What the ranker scores for a query."""
    rows, recency = state.rows(query), state.learned.recency
    if recency is None:
        return ranking.Histories(rows, query.users)
    fading = recency.of_pairs(state.events(query))
    return ranking.Histories(rows, query.users, fading / row_maxima(rows.starts, fading))


def user_directions(state: State[Parameters], seed: int) -> Directions:
    """The vectors by which users are alike."""
    learned = state.learned
    users, lengths, vectors = map(np.concatenate, zip(*state.by_part(_tastes), strict=True))
    if state.inputs.files:
        lengths, vectors = lengths[order := np.argsort(users)], vectors[order]
    if not learned.ranker:
        vectors = values.user_vectors(value_state(state).learned)
    return Directions.of(vectors, lengths, seed)


def _tastes(state: State[Parameters], users: Ints) -> tuple[Ints, Ints, Floats]:
    """These users, their numbers of items, and their vectors if there is a ranker."""
    ranker, vectors = state.learned.ranker, np.empty((len(users), 0))
    if ranker:
        vectors = ranking.user_vectors(ranker, histories(state, Query(users)))
    return users, state.data.pairs.lengths[users], vectors


def item_directions(state: State[Parameters], seed: int) -> Directions:
    """The same for items."""
    if ranker := state.learned.ranker:
        vectors = ranking.item_vectors(ranker)
    else:
        vectors = values.item_vectors(value_state(state).learned)
    return Directions.of(vectors, state.averages.popularity, seed)

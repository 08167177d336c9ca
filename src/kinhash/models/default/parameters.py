"""What the default model has learned, and the questions that its two halves are asked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from kinhash.algorithms.factorization.forecast import Asked, Forecast, ask_pairs, ask_rows
from kinhash.algorithms.factorization.predict import Valuer, likeness
from kinhash.algorithms.factorization.qos import Jitter
from kinhash.algorithms.ranking import ranker as ranking
from kinhash.data.recency import Recency
from kinhash.hashing.nearest import Directions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import row_maxima
from kinhash.models.lists import Weights
from kinhash.models.state import Query, State
from kinhash.rounds.context import Fading


@dataclass(frozen=True, eq=False)
class Halves:
    """What the default model has learned."""

    ranker: ranking.Ranker | None  # for ratings and implicit data
    valuers: tuple[Valuer, ...]  # for ratings and QoS; the last is `success` if any call failed
    jitters: tuple[Jitter, ...]  # for QoS
    recency: Recency | None
    fitted_events: int  # at the last full fit

    @property
    def fading(self) -> Fading:
        return self.recency.of_events if self.recency else None

    def ranker_for(self, weights: Weights) -> ranking.Ranker | None:
        """The ranker, unless lists with these weights are sorted by predicted values."""
        return None if weights and self.valuers else self.ranker


def histories(state: State[Halves], query: Query) -> ranking.Histories:
    """What the ranker scores for a query."""
    rows, recency = state.rows(query), state.learned.recency
    if recency is None:
        return ranking.Histories(rows, query.users)
    fading = recency.of_pairs(state.events(query))
    return ranking.Histories(rows, query.users, fading / row_maxima(rows.starts, fading))


def _forecast(state: State[Halves], asked: Asked) -> Forecast:
    learned = state.learned
    return Forecast(state.data.schema, state.averages, learned.valuers, learned.jitters, asked)


def of_pairs(state: State[Halves], user: Ints, item: Ints) -> Forecast:
    """Values for single pairs, where -1 stands for an unknown user or item."""
    return _forecast(state, ask_pairs(state.of_users, state.learned.fading, user, item))


def of_rows(state: State[Halves], query: Query) -> Forecast:
    """Every item's values for a query's users."""
    events, width = cache(lambda: state.events(query)), len(state.data.items)
    return _forecast(
        state, ask_rows(query.users, events, state.learned.fading, query.history is None, width)
    )


def user_directions(state: State[Halves], seed: int) -> Directions:
    """The vectors by which users are alike."""
    learned = state.learned
    users, lengths, vectors = map(np.concatenate, zip(*state.by_part(_tastes), strict=True))
    if state.inputs.files:
        lengths, vectors = lengths[order := np.argsort(users)], vectors[order]
    if not learned.ranker:
        vectors = np.hstack([likeness(v.users.mean, v.factors.items.mean) for v in learned.valuers])
    return Directions.of(vectors, lengths, seed)


def _tastes(state: State[Halves], users: Ints) -> tuple[Ints, Ints, Floats]:
    """These users, their numbers of items, and their vectors if there is a ranker."""
    ranker, vectors = state.learned.ranker, np.empty((len(users), 0))
    if ranker:
        vectors = ranking.user_vectors(ranker, histories(state, Query(users)))
    return users, state.data.pairs.lengths[users], vectors


def item_directions(state: State[Halves], seed: int) -> Directions:
    """The same for items."""
    learned = state.learned
    if learned.ranker:
        vectors = ranking.item_vectors(learned.ranker)
    else:
        vectors = np.hstack([likeness(v.factors.items.mean, v.users.mean) for v in learned.valuers])
    return Directions.of(vectors, state.averages.popularity, seed)

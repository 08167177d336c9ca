"""The default model's answers about ratings and measurements."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from kinhash.algorithms.factorization.forecast import Bound, Cells, Forecast, ask_pairs, ask_rows
from kinhash.algorithms.factorization.predict import Predictor, similarity_vectors
from kinhash.algorithms.factorization.qos import Jitter
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions
from kinhash.data.partitions import Partitions
from kinhash.data.recency import Recency
from kinhash.kernels.arrays import Floats, Ints
from kinhash.models.lists import Weights, weights_in_force
from kinhash.models.state import Query, State
from kinhash.rounds.context import Context, Fading
from kinhash.schema import stored


@stored("predictors", "jitters", "recency")
@dataclass(frozen=True, eq=False)
class ValueFit:
    """What the default model has learned of the values."""

    predictors: tuple[Predictor, ...]  # the last is `success` if any call failed
    jitters: tuple[Jitter, ...]  # for QoS
    recency: Recency | None

    @property
    def valuers(self) -> tuple[Predictor, ...]:
        return self.predictors

    @property
    def fading(self) -> Fading:
        return self.recency.of_events if self.recency else None


ValueState: TypeAlias = State[ValueFit]

# Raise this when `ValueFit` changes, and older files are refitted from their events.
FIT_VERSION = 2


def fit(
    data: Interactions | Partitions,
    averages: Averages,
    context: Context,
    old: ValueState | None,
    changed: Ints,
) -> ValueFit:
    """Fit each value, or go on from `old` with the new events of the `changed` users."""
    from kinhash.algorithms.factorization import train
    from kinhash.algorithms.ranking.absorb import embedding

    if context.prior:
        context = replace(context, embedding=partial(embedding, context.prior, data.items))
    predictors = []
    for column in range(train.column_count(data, context.prior)):
        if isinstance(data, Interactions):
            data.release()  # What the fit before this one kept is of no use to it.
        if old and column < len(old.learned.predictors):
            assert isinstance(data, Interactions)
            before = old.learned.predictors[column], old.data
            predictors.append(train.update(*before, data, changed, context, averages))
        else:
            predictors.append(train.fit(data, column, context, averages))
    jitters = tuple(
        Jitter.of(data, predictor) for predictor in predictors if data.schema.kind == "qos"
    )
    return ValueFit(tuple(predictors), jitters, context.recency)


def follow(state: ValueState, events: Interactions) -> ValueFit:
    """Take in a few new events over the fit's items, at a cost that depends on them alone."""
    return state.learned


def _forecast(state: ValueState, cells: Cells) -> Forecast:
    learned = state.learned
    return Forecast(state.data.schema, state.averages, learned.predictors, learned.jitters, cells)


def of_pairs(state: ValueState, user: Ints, item: Ints) -> Forecast:
    """Values for single pairs, where -1 stands for an unknown user or item."""
    return _forecast(state, ask_pairs(state.of_users, state.learned.fading, user, item))


def of_rows(state: ValueState, query: Query) -> Forecast:
    """Every item's values for a query's users."""
    events, width = cache(lambda: state.events(query)), len(state.data.items)
    return _forecast(
        state, ask_rows(query.users, events, state.learned.fading, query.history is None, width)
    )


def chance(state: ValueState, query: Query, bounds: list[Bound]) -> Floats:
    """For one user, each item's probability of meeting all of the bounds."""
    return of_rows(state, query).chance(bounds)


def rank(state: ValueState, query: Query, weights: Weights) -> Floats:
    """The users x items array by which lists are sorted."""
    merit = of_rows(state, query).merit(weights_in_force(state.data.schema, weights))
    return merit.reshape(len(query.users), -1)


def rank_unknown(state: ValueState, weights: Weights) -> Floats:
    """`rank`'s one row for a user of whom nothing is known."""
    items = np.arange(len(state.data.items))
    forecast = of_pairs(state, np.full_like(items, -1), items)
    return forecast.merit(weights_in_force(state.data.schema, weights))


def user_vectors(fit: ValueFit) -> Floats:
    """The vectors by which users are alike."""
    return np.hstack([similarity_vectors(v.users.mean, v.model.items.mean) for v in fit.predictors])


def item_vectors(fit: ValueFit) -> Floats:
    """The vectors by which items are alike."""
    return np.hstack([similarity_vectors(v.model.items.mean, v.users.mean) for v in fit.predictors])


def effects(state: ValueState, query: Query, item: int) -> Floats:
    """How far each of one user's pairs moves the prediction for an item, in the value's unit."""
    predictor, fading, events = (
        state.learned.predictors[0],
        state.learned.fading,
        state.events(query),
    )
    row, moves = predictor.visitor(int(query.users[0]), events, fading and fading(events))
    towards, transform = predictor.model.items.mean[item], predictor.model.transform
    modelled = row.mean @ towards
    moved = transform.natural(modelled) - transform.natural(modelled - moves @ towards)
    if events.schema.kind == "qos":  # Own measurements also enter the answer directly.
        answer = of_rows(state, query).value(0).ravel()[item]
        moved[events.pairs.item == item] += answer - transform.natural(modelled)
    return moved

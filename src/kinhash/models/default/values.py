"""The default model's answers about ratings and measurements."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from kinhash.algorithms.factorization.cells import PairCells, RowCells
from kinhash.algorithms.factorization.forecast import Bound, ValueForecast
from kinhash.algorithms.factorization.predict import Predictor, similarity_vectors
from kinhash.algorithms.factorization.qos import ColumnFit
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions
from kinhash.data.partitions import Partitions
from kinhash.data.recency import Recency
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.models.default import values_evidence
from kinhash.models.default.values_evidence import Tally
from kinhash.models.lists import Weights, weights_in_force
from kinhash.models.state import Query, State
from kinhash.rounds.context import Context, Fading
from kinhash.schema import stored


@stored("columns", "tally", "recency")
@dataclass(frozen=True, eq=False)
class ValueFit:
    """What the default model has learned of the values."""

    columns: tuple[ColumnFit, ...]  # for QoS, the last is `success`
    tally: Tally | None  # for QoS
    recency: Recency | None

    @property
    def predictors(self) -> list[Predictor]:
        return [fit.predictor for fit in self.columns if fit.predictor]

    @property
    def fading(self) -> Fading:
        return self.recency.of_events if self.recency else None


ValueState: TypeAlias = State[ValueFit]

# Raise this when `ValueFit` changes, and older files are refitted from their events.
FIT_VERSION = 5


def fit(
    data: Interactions | Partitions,
    averages: Averages,
    context: Context,
    old: ValueState | None,
    changed: Ints,
) -> ValueFit:
    """Fit each value, or go on from `old`. Where no user has `changed`, only items have joined."""
    from kinhash.algorithms.factorization import train
    from kinhash.algorithms.ranking.absorb import embedding

    moved = (
        [train.moved_to(one, old.data, data, context) for one in old.learned.columns] if old else []
    )
    if old and not len(changed):
        tally = old.learned.tally and old.learned.tally.moved(old.data.items.positions(data.items))
        return ValueFit(tuple(moved), tally, context.recency)
    if context.prior:
        context = replace(context, embedding=partial(embedding, context.prior, data.items))
    is_qos, columns = data.schema.kind == "qos", []
    for column in range(len(data.schema.names) + is_qos):
        if isinstance(data, Interactions):
            data.release()  # What the fit before this one kept is of no use to it.
        training = train.Training(data, column, context, averages)
        columns.append(training.update(moved[column]) if old else training.fit())
    return ValueFit(tuple(columns), Tally.of(data) if is_qos else None, context.recency)


def follow(state: ValueState, events: Interactions) -> ValueFit:
    """Take in a few new events over the fit's items. Calls move their services for every site."""
    from kinhash.algorithms.factorization import tracking

    old = state.learned
    if old.tally is None:
        return old
    columns = [tracking.follow(one, at, state.data, events) for at, one in enumerate(old.columns)]
    return replace(old, columns=tuple(columns), tally=old.tally.joined(Tally.of(events)))


def of_pairs(state: ValueState, user: Ints, item: Ints) -> ValueForecast:
    """Values for single pairs, where -1 stands for an unknown user or item."""
    cells = PairCells(user, item, state.of_users, state.learned.fading)
    return ValueForecast(state.data, state.learned.columns, cells)


def _row_cells(state: ValueState, query: Query) -> RowCells:
    changed, given = query.history is not None, query.given is not None
    events, fading = partial(state.events, query), state.learned.fading
    return RowCells(query.users, state.data.items, events, fading, changed, given)


def of_rows(state: ValueState, query: Query) -> ValueForecast:
    """Every item's values for a query's users."""
    return ValueForecast(state.data, state.learned.columns, _row_cells(state, query))


def chance(state: ValueState, query: Query, bounds: list[Bound]) -> Floats:
    """For one user, each item's probability of meeting all of the bounds."""
    return of_rows(state, query).chance(bounds)


def rank(state: ValueState, query: Query, weights: Weights) -> Floats:
    """The users x items array by which lists are sorted."""
    if query.history is not None and len(query.users) > 1:  # Histories are folded in one by one.
        return np.vstack([rank(state, one, weights) for one in query.each()])
    weighed = weights_in_force(state.data.schema, weights)
    merit = of_rows(state, query).merit(weighed, _measured(state, query))
    return merit.reshape(len(query.users), -1)


def rank_unknown(state: ValueState, weights: Weights) -> Floats:
    """`rank`'s one row for a user of whom nothing is known."""
    items = np.arange(len(state.data.items))
    forecast = of_pairs(state, np.full_like(items, -1), items)
    return forecast.merit(weights_in_force(state.data.schema, weights), _measured(state, None))


def _measured(state: ValueState, query: Query | None) -> Mask | None:
    """For QoS, the services that somebody has called: here, at another member or in the query."""
    if (tally := state.learned.tally) is None:
        return None
    measured: Mask = (tally.calls > 0) | state.learned.predictors[0].measured
    if query and query.given is not None:
        measured |= Tally.of(query.given).calls > 0
    return measured


def remark(state: ValueState, query: Query, top: Ints) -> str | None:
    """What a caller should know of a list."""
    if (measured := _measured(state, query)) is None or measured[top].all():
        return None
    return f"Nobody has measured {np.sum(~measured[top])} of these services; they are guesses."


def evidence(state: ValueState, query: Query, items: Ints) -> dict[str, Array]:
    """For some services, each forecast with its 5% to 95% interval, and the calls behind it."""
    everyone, measured = state.learned.tally, _measured(state, query)
    if everyone is None or measured is None:
        return {}
    forecast, names, found = of_rows(state, query), state.data.schema.names, {}
    for column, name in enumerate(names):
        found[name] = forecast.value(column)
        found[f"{name}_low"] = forecast.quantile(column, 0.05)
        found[f"{name}_high"] = forecast.quantile(column, 0.95)
    found["success"] = forecast.value(len(names))
    clocks = [one.drift.now for one in state.learned.columns if one.drift and one.is_dated]
    now = max(clocks, default=np.fmax.reduce(everyone.latest))
    if query.given is not None:
        everyone = everyone.joined(Tally.of(query.given))
    found |= values_evidence.columns(everyone, Tally.of(state.events(query)), measured, now)
    return {name: column[items] for name, column in found.items()}


def probes(state: ValueState, query: Query, excluded: Mask | None) -> Floats:
    """For one site, how much a call to each service would improve its choice among them."""
    return of_rows(state, query).probe_gains(weights_in_force(state.data.schema, None), excluded)


def user_vectors(fit: ValueFit) -> Floats:
    """The vectors by which users are alike."""
    return np.hstack([similarity_vectors(v.users.mean, v.model.items.mean) for v in fit.predictors])


def history_vector(state: ValueState, query: Query) -> Floats:
    """`user_vectors`' row for one user with a history that the fit has not seen."""
    cells, vectors = _row_cells(state, query), []
    for fit in state.learned.columns:
        if (predictor := fit.predictor) is not None:
            rows = np.vstack([predictor.users.mean, cells.folded_in(fit)[0].mean])
            vectors.append(similarity_vectors(rows, predictor.model.items.mean)[-1])
    return np.hstack(vectors)


def item_vectors(fit: ValueFit) -> Floats:
    """The vectors by which items are alike."""
    return np.hstack([similarity_vectors(v.model.items.mean, v.users.mean) for v in fit.predictors])


def effects(state: ValueState, query: Query, item: int) -> Floats:
    """How far each of one user's pairs moves the prediction for an item, in the value's unit."""
    fit, cells = state.learned.columns[0], _row_cells(state, query)
    (row, moves), predictor, events = cells.folded_in(fit), fit.fitted, cells.events
    towards, transform = predictor.model.items.mean[item], predictor.transform
    modelled = row.mean @ towards
    moved = transform.natural(modelled) - transform.natural(modelled - moves @ towards)
    if events.schema.kind == "qos":  # Own measurements also enter the answer directly.
        answer = of_rows(state, query).value(0).ravel()[item]
        moved[events.pairs.item == item] += answer - transform.natural(modelled)
    return moved

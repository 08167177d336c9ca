"""Predictions for pairs from a model's hooks: from a history, or the fit, or else an average."""

from typing import Any

import numpy as np

from kinhash.kernels.arrays import Floats, Ints, Mask, grouped
from kinhash.models.algorithm import Algorithm
from kinhash.models.state import Query, State


def from_fit(
    model: Algorithm[Any],
    state: State[Any],
    user: Ints,
    item: Ints,
    column: int,
    quantile: float | None = None,
) -> tuple[Floats, Mask]:
    """Each pair's value, and whether it is a fallback. An unknown user or item is -1."""
    values = np.full(len(user), np.nan)
    if (known := (user >= 0) & (item >= 0)).any():
        at = slice(None) if known.all() else known
        values[at] = model._predict(state, user[at], item[at], column)
    if (fallback := np.isnan(values)).any():
        values[fallback] = model._guess(state, user[fallback], item[fallback], column)
    if quantile is not None:
        values = model._quantile(state, user, item, column, quantile)
    return values, fallback


def from_histories(
    model: Algorithm[Any],
    state: State[Any],
    query: Query,
    row: Ints,
    item: Ints,
    column: int,
    quantile: float | None = None,
) -> tuple[Floats, Mask]:
    """The same for the users at `row` of a query with histories. Every item must be known."""
    (rows, order, starts), values = grouped(row), np.empty(len(row))
    asked, wanted = query.take(rows), item[order]
    if quantile is None:
        values[order] = model._predict_histories(state, asked, starts, wanted, column)
    else:
        for one, pairs in zip(asked.each(), np.split(order, starts[1:-1]), strict=True):
            values[pairs] = model._quantiles(state, one, column, quantile)[item[pairs]]
    if (fallback := np.isnan(values)).any():
        values[fallback] = model._guess(state, query.users[row[fallback]], item[fallback], column)
    return values, fallback

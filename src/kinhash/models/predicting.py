"""Predictions for pairs from a model's hooks: from a history, or the fit, or else an average."""

from typing import Any

import numpy as np

from kinhash.kernels.arrays import Floats, Ints, Mask, grouped
from kinhash.models.algorithm import Algorithm
from kinhash.models.state import Query, State


def estimate(
    model: Algorithm[Any],
    state: State[Any],
    user: Ints,
    item: Ints,
    column: int,
    quantile: float | None = None,
    histories: tuple[Query, Ints] | None = None,
) -> tuple[Floats, Mask]:
    """Each pair's value or quantile, and whether it is a fallback. An unknown user or item is -1.

    `histories` has users with events that the fit lacks, and each pair's place among them, or -1.
    """
    values, fitted = np.full(len(user), np.nan), (user >= 0) & (item >= 0)
    quantiles = None if quantile is None else model._quantile(state, user, item, column, quantile)
    if histories and len(pairs := np.flatnonzero((histories[1] >= 0) & (item >= 0))):
        rows, order, starts = grouped(histories[1][pairs])
        query, pairs, fitted[pairs] = histories[0].take(rows), pairs[order], False
        values[pairs] = model._predict_rows(state, query, starts, item[pairs], column)
        if quantile is not None and quantiles is not None:
            for one, own in zip(query.each(), np.split(pairs, starts[1:-1]), strict=True):
                quantiles[own] = model._quantiles(state, one, column, quantile)[item[own]]
    if fitted.any():
        at = slice(None) if fitted.all() else fitted
        values[at] = model._predict(state, user[at], item[at], column)
    if (fallback := np.isnan(values)).any():
        values[fallback] = model._guess(state, user[fallback], item[fallback], column)
    return values if quantiles is None else quantiles, fallback

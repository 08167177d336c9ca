"""How the events of one user and item become that pair's values."""

import numpy as np

from kinhash.kernels.arrays import Floats, Ints

IN_WORDS = {
    "ratings": "the latest rating counts",
    "implicit": "their counts add",
    "qos": "answered calls are averaged, and of dated ones the latest count most",
}


def combined(kind: str, values: Floats, first: Ints) -> Floats:
    """A row for each pair, from events by pair and time. `first` is where each pair's begin."""
    return {"ratings": _latest, "implicit": _sum, "qos": _mean}[kind](values, first)


def _latest(values: Floats, first: Ints) -> Floats:
    """Of each column's values that are not NaN."""
    last = np.maximum.reduceat(~np.isnan(values) * np.arange(len(values))[:, None], first)
    return np.take_along_axis(values, np.maximum(last, first[:, None]), axis=0)


def _sum(values: Floats, first: Ints) -> Floats:
    """A negative weight voids its pair's earlier events."""
    counted = ~np.isnan(values)
    if (negative := values[:, 0] < 0).any():
        at = np.arange(len(values))
        since = np.maximum.reduceat(negative * at, first)
        counted &= (at >= np.repeat(since, np.diff(first, append=len(values))))[:, None]
    return np.add.reduceat(np.where(counted, values, 0), first)


def _mean(values: Floats, first: Ints) -> Floats:
    """NaN where no call was answered."""
    answered = ~np.isnan(values)
    counts = np.add.reduceat(answered, first, dtype=np.int64)
    sums = np.add.reduceat(np.where(answered, values, 0), first)
    return sums / np.where(counts > 0, counts, np.nan)

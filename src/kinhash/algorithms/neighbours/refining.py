"""`refine=True`: centring, and hyperplanes that follow the directions in which users differ.

Both come from a few sums over users. Every term is rounded to a whole number first, so the sums
are exact, and platforms that exchange theirs get the very bits that pooled data would give.
"""

from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from kinhash.algorithms.neighbours.received import Centring
from kinhash.algorithms.neighbours.settings import DAMPING, POPULARITY_EXPONENT, RANK
from kinhash.data.ids import Ids
from kinhash.data.interactions import Kind
from kinhash.hashing.hyperplanes import block_of, hyperplanes, project
from kinhash.kernels.arrays import Floats, Mask
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.subspace import orthonormal
from kinhash.kernels.threads import in_blocks

R = TypeVar("R")

# Yields an array of this platform's, and is sent every platform's, stacked.
Sums: TypeAlias = Generator[Floats, Floats, R]

LARGEST = 1e100  # stands for infinity in what platforms exchange

_BIAS_PASSES, _DIRECTION_PASSES = 2, 3
_UNIT = 2.0**24


def alone(sums: Sums[R]) -> R:
    """The result of some sums for a platform that has no partner."""
    try:
        own = next(sums)
        while True:
            own = sums.send(own[None])
    except StopIteration as stop:
        return stop.value


def to_standard(centring: Centring, values: Floats) -> Floats:
    """Values, or for QoS their logarithms, as spreads from the mean."""
    if centring.kind == "qos":
        values = np.log(np.maximum(values, centring.low))
    return (values - centring.mean) / centring.spread


def from_standard(centring: Centring, standard: Floats) -> Floats:
    """The inverse of `to_standard`."""
    values = standard * centring.spread + centring.mean
    return np.exp(values) if centring.kind == "qos" else values


def residuals(centring: Centring, rows: Pairs) -> tuple[Pairs, Floats]:
    """Standard values less their item's and user's bias, and the users' biases."""
    if centring.kind == "implicit":
        return rows, np.zeros(rows.user_count)
    left = to_standard(centring, rows.values[:, 0]) - centring.item_bias.take(rows.item)
    sums = np.bincount(rows.user, left, rows.user_count)
    user_bias = sums / (rows.lengths + DAMPING[centring.kind])
    left -= np.repeat(user_bias, rows.lengths)
    return replace(rows, values=left[:, None]), user_bias


def fit_centring(rows: Pairs, kind: Kind) -> Sums[Centring]:
    """One value's mean, spread and item biases."""
    centring = Centring(kind, 1.0, 1.0, 0.0, 1.0, np.zeros(rows.item_count))
    if kind == "implicit":
        return centring
    values = rows.values[:, 0]
    ends = (values[values > 0] if kind == "qos" else values), -values
    low, high = (yield np.array([end.min(initial=LARGEST) for end in ends])).min(axis=0) * (1, -1)
    if low > high or (kind == "qos" and low <= 0):  # Nothing was measured, or only zeros.
        low = high = 1.0
    centring = replace(centring, low=float(low), high=float(high))
    low, high = to_standard(centring, np.array([low, high]))
    width = float(high - low) or 1.0
    shares = (to_standard(centring, values) - low) / width
    moments = [len(rows), np.rint(shares * _UNIT).sum(), np.rint(shares**2 * _UNIT).sum()]
    count, *totals = (yield np.array(moments)).sum(axis=0)
    mean, square = np.array(totals) / (_UNIT * max(count, 1))
    spread = width * max(square - mean**2, 1e-8) ** 0.5
    centring = replace(centring, mean=float(low + width * mean), spread=float(spread))

    raters = np.bincount(rows.item, minlength=rows.item_count)
    for _ in range(_BIAS_PASSES):
        left = np.rint(residuals(centring, rows)[0].values[:, 0] * _UNIT)
        own = np.column_stack([raters, np.bincount(rows.item, left, rows.item_count)])
        counts, sums = (yield own).sum(axis=0).T
        bias = (sums / _UNIT + counts * centring.item_bias) / (counts.clip(0) + DAMPING[kind])
        centring = replace(centring, item_bias=bias)
    return centring


def popularity_weights(counts: Floats, used: Mask) -> Floats:
    """1 for items up to the median count of the `used` ones, and less for more popular items."""
    median = np.median(counts[used]) if used.any() else 1
    return (counts / median).clip(1) ** -POPULARITY_EXPONENT


def fit_directions(rows: Pairs, items: Ids, seed: int) -> Sums[Floats]:
    """The leading directions of centred rows, by subspace iteration from random hyperplanes.

    Long rows and popular items are weighted down by the fourth root of their counts.
    """
    raters = (yield np.bincount(rows.item, minlength=len(items)).astype(np.float64)).sum(axis=0)
    item_weight = popularity_weights(raters, raters > 0)[:, None]
    directions = hyperplanes(items, RANK, seed) * item_weight
    rows = replace(rows, values=np.rint(rows.values.clip(-8, 8) * 2**8))
    for _ in range(_DIRECTION_PASSES):
        # A few large blocks, since each has its own totals.
        sums = partial(_weighted_sums, rows, directions)
        own = np.sum(in_blocks(sums, rows.user_count + 1, max(rows.user_count // 4, 4096)), axis=0)
        directions = orthonormal((yield own).sum(axis=0) * item_weight) * item_weight
    return directions


def _weighted_sums(rows: Pairs, directions: Floats, start: int, stop: int) -> Floats:
    """For each item, the sum of some users' values times their projections."""
    rows = block_of(rows, start, stop)
    keys = np.rint(project(rows, directions) * 2**12 / np.sqrt(rows.lengths[:, None] + 1))
    return np.asarray(rows.matrix().T @ keys)

"""The learned prior of one side's rows: `row ~ N(features @ weights, 1 / precision)`.

Features come in groups, such as one attribute's labels. Each group's ridge is learned by MacKay's
evidence rule (1992), so a group that says nothing, or only noise, shrinks away by itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.caching import cached_property
from kinhash.kernels.arrays import WIDTH, Floats, Ints, as_rows
from kinhash.schema import stored

# The columns of a row. Users hold 1 where items hold their bias, and the reverse.
ITEM_BIAS, USER_BIAS, FACTORS = 0, 1, slice(2, None)


def free_columns(fixed: int) -> Floats:
    """A (1, WIDTH) mask of the columns that one side learns."""
    return (np.arange(WIDTH) != fixed).astype(np.float32)[None]


class Features:
    """Groups of columns for the same rows. The dense ones come first; the rest are SciPy arrays."""

    def __init__(self, groups: Sequence[Any]) -> None:
        self.group = np.repeat(np.arange(len(groups)), [group.shape[1] for group in groups])
        self.dense = np.hstack([g for g in groups if isinstance(g, np.ndarray)], dtype=np.float32)
        self.sparse: Any = None
        if rest := [group for group in groups if not isinstance(group, np.ndarray)]:
            from scipy import sparse

            self.sparse = sparse.hstack(rest, format="csr", dtype=np.float32)

    def times(self, weights: Floats) -> Floats:
        """features @ weights."""
        split = self.dense.shape[1]
        product = self.dense @ weights[:split]
        return product if self.sparse is None else product + self.sparse @ weights[split:]

    def sums(self, gaps: Floats, shares: Floats) -> tuple[Floats, Floats]:
        """features' @ gaps, and (features squared)' @ shares."""
        return (
            np.vstack([block.T @ gaps for block, _ in self._blocks]),
            np.vstack([squares.T @ shares for _, squares in self._blocks]),
        )

    @cached_property
    def _blocks(self) -> list[tuple[Any, Any]]:
        return [(block, block * block) for block in (self.dense, self.sparse) if block is not None]


class PriorStatistics(NamedTuple):
    """Sums over rows. A row's `gap` is its distance from the prior's mean, and its `share` is how
    much of it the data decides: 1 - posterior variance / prior variance (MacKay's gamma)."""

    gaps: Floats  # (features, WIDTH)
    shares: Floats  # (features, WIDTH); the first feature is constant, so row 0 is the plain sum
    squares: Floats  # (1, WIDTH), of the gaps

    @staticmethod
    def of(features: Features, gaps: Floats, shares: Floats) -> PriorStatistics:
        return PriorStatistics(*features.sums(gaps, shares), column_sums(gaps * gaps))


@stored("fixed", "group", "weights", "ridge", "precision")
@dataclass(frozen=True, eq=False)
class RegressionPrior:
    """One side's prior."""

    fixed: int  # the column at which this side holds 1
    group: Ints  # (features,)
    weights: Floats  # (features, WIDTH)
    ridge: Floats  # (features, WIDTH), equal within a group
    precision: Floats  # (1, WIDTH)

    @staticmethod
    def start(fixed: int) -> RegressionPrior:
        """A prior without features."""
        empty = np.zeros((0, WIDTH), dtype=np.float32)
        precision = np.full((1, WIDTH), settings.FIRST_PRECISION, dtype=np.float32)
        return RegressionPrior(fixed, np.arange(0), empty, empty, precision)

    def regrouped(self, group: Ints) -> RegressionPrior:
        """For other features. A group that is new, or has another size, starts afresh."""
        weights = np.zeros((len(group), WIDTH), dtype=np.float32)
        ridge = weights + np.float32(settings.FIRST_PRECISION)
        for number in np.unique(group):
            old, new = self.group == number, group == number
            if old.sum() == new.sum():
                weights[new], ridge[new] = self.weights[old], self.ridge[old]
        ridge[0] = 1
        return replace(self, group=group, weights=weights, ridge=ridge)

    @property
    def free(self) -> Floats:
        return free_columns(self.fixed)

    def expected(self, features: Features) -> Floats:
        """Each row's prior mean. Features that are left off the end count as 0."""
        rows = as_rows(features.times(self.weights[: len(features.group)]))
        rows[:, self.fixed] = 1
        return rows

    def shares(self, variance: Floats) -> Floats:
        """How much of each column the data decides, from the rows' posterior variance."""
        return self.free - variance * self.precision

    def tails(self, gaps: Floats, variance: Floats) -> Floats:
        """What multiplies the precision if the items' biases are Student's, with 2 degrees of
        freedom. A few services are far slower than the rest, and must not be shrunk to them."""
        squares = self.precision[0, ITEM_BIAS] * (gaps[:, ITEM_BIAS] ** 2 + variance[:, ITEM_BIAS])
        scales = np.ones_like(gaps)
        scales[:, ITEM_BIAS] = 3 / (2 + squares)
        return scales

    def _gradient(self, statistics: PriorStatistics) -> Floats:
        return statistics.gaps * self.precision - self.ridge * self.weights

    def direction(self, statistics: PriorStatistics) -> Floats:
        """A diagonal Newton step for the weights."""
        return self._gradient(statistics) / (statistics.shares * self.precision + self.ridge)

    def best_length(self, statistics: PriorStatistics, step: Floats, squares: Floats) -> Floats:
        """For each column, the best multiple of a step that shifts the rows by these `squares`."""
        curvature = squares * self.precision + (self.ridge * step * step).sum(axis=0)
        return (self._gradient(statistics) * step).sum(axis=0) / (curvature + np.float32(1e-20))

    def moved(self, step: Floats) -> RegressionPrior:
        return replace(self, weights=(self.weights + step).astype(np.float32))

    def tuned(self, statistics: PriorStatistics) -> RegressionPrior:
        """With the ridges and the precision moved toward the evidence's maximum."""
        reach = statistics.shares * self.precision
        spent = reach / (reach + self.ridge)  # degrees of freedom, by weight
        firsts = np.flatnonzero(np.diff(self.group, prepend=-1))
        sizes = np.add.reduceat(self.weights**2, firsts) + 1 / settings.FIRST_PRECISION
        ridge = ((np.add.reduceat(spent, firsts) + 1) / sizes)[self.group]
        ridge[0] = 1
        decided = statistics.shares[0].clip(0)
        left = np.maximum(decided - spent.sum(axis=0), 0.1 * decided)
        # One imagined row at the first precision keeps tiny data from reaching 0 or infinity.
        old = decided * np.where(np.arange(WIDTH) < FACTORS.start, 1, settings.PATIENCE)
        count = left + 1 + old
        squares = statistics.squares + 1 / settings.FIRST_PRECISION + old / self.precision
        precision = (count / squares).astype(np.float32)
        return replace(self, ridge=ridge.astype(np.float32), precision=precision)


def column_sums(rows: Floats) -> Floats:
    """The (1, WIDTH) sum of rows, which BLAS finds several times faster than `sum`."""
    return np.ones((1, len(rows)), dtype=np.float32) @ rows

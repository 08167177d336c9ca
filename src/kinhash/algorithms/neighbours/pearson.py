"""Pearson correlation between sparse rows, for the papers' models and the baselines.

Rows are `Pairs` with one value column and no NaN. For items, pass `transposed` rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel
from kinhash.kernels.sparse import Pairs


@dataclass(frozen=True, eq=False)
class Overlap:
    """Sums over the items that two rows share, for many pairs of rows."""

    shared: Floats  # how many items
    products: Floats
    own_squares: Floats
    other_squares: Floats

    @property
    def pearson(self) -> Floats:
        """The correlation of centred rows. It is 0 below two shared items, or for a flat row."""
        spread = np.sqrt(self.own_squares * self.other_squares)
        defined = (self.shared >= 2) & (spread > 0)
        return np.divide(self.products, spread, out=np.zeros_like(spread), where=defined)


def centred(rows: Pairs) -> tuple[Pairs, Floats]:
    """Each row less its mean over all of its items, and those means. An empty row's is 0."""
    values = rows.values[:, 0]
    means = np.bincount(rows.user, values, rows.user_count) / rows.lengths.clip(1)
    deviations = values - means[rows.user]
    # The mean of equal values can be off by a rounding, which would correlate perfectly.
    deviations[np.abs(deviations) <= 1e-12 * np.abs(values)] = 0
    return replace(rows, values=deviations[:, None]), means


def transposed(rows: Pairs) -> Pairs:
    """The same entries with a row for each item, which lists its users."""
    order = np.argsort(rows.item, kind="stable")
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows.item, minlength=rows.item_count))])
    return Pairs(starts, rows.user[order], rows.values[order], rows.user_count)


def overlap_with_all(targets: Pairs, raters: Pairs) -> Overlap:
    """Targets x users sums, where `raters` is the users' rows `transposed`. Pass few targets."""
    sums = np.zeros((targets.user_count, raters.item_count, 4))
    _with_all(*csr(targets), *csr(raters), sums)
    return Overlap(*np.moveaxis(sums, 2, 0))


def overlap_with(targets: Pairs, others: Pairs, starts: Ints, chosen: Ints) -> Overlap:
    """Sums for listed pairs: target `t` with the rows `chosen[starts[t] : starts[t + 1]]`."""
    sums = np.zeros((len(chosen), 4))
    _with_chosen(*csr(targets), *csr(others), starts, chosen, others.item_count, sums)
    return Overlap(*sums.T)


def csr(rows: Pairs) -> tuple[Ints, Ints, Floats]:
    """Rows of one value column as a kernel takes them."""
    return rows.starts, rows.item, np.ascontiguousarray(rows.values[:, 0])


@kernel
def _count(sums: Floats, at: int, own: float, other: float) -> None:
    sums[at, 0] += 1
    sums[at, 1] += own * other
    sums[at, 2] += own * own
    sums[at, 3] += other * other


@kernel
def _with_all(
    starts: Ints, item: Ints, values: Floats, first: Ints, rater: Ints, given: Floats, sums: Floats
) -> None:
    for target in range(len(sums)):
        row = sums[target]
        for entry in range(starts[target], starts[target + 1]):
            for other in range(first[item[entry]], first[item[entry] + 1]):
                _count(row, rater[other], values[entry], given[other])


@kernel
def _with_chosen(
    starts: Ints,
    item: Ints,
    values: Floats,
    other_starts: Ints,
    other_item: Ints,
    other_values: Floats,
    lists: Ints,
    chosen: Ints,
    size: int,
    sums: Floats,
) -> None:
    own, has = np.empty(size), np.zeros(size, dtype=np.uint8)
    shared = np.empty(size + 1, dtype=np.uint64)
    for target in range(len(starts) - 1):
        for entry in range(starts[target], starts[target + 1]):
            own[item[entry]], has[item[entry]] = values[entry], 1
        for at in range(lists[target], lists[target + 1]):
            first, last, found = other_starts[chosen[at]], other_starts[chosen[at] + 1], 0
            # The shared entries are listed first, without a branch that could be mispredicted.
            for other in range(np.uint64(first), np.uint64(last)):
                shared[np.uint64(found)] = other
                found += int(has[np.uint32(other_item[other])])
            for other in shared[:found]:
                _count(sums, at, own[other_item[other]], other_values[other])
        for entry in range(starts[target], starts[target + 1]):
            has[item[entry]] = 0

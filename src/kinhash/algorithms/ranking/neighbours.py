"""Each item's strongest neighbours in a product of sparse matrices, which is never held whole."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.sparse import csr
from kinhash.kernels.threads import in_blocks

# Gives two CSR arrays of groups x items, such as users or baskets, for one part of the users.
Groups: TypeAlias = Callable[[Interactions, Fold], tuple[Any, Any]]
Csr: TypeAlias = tuple[Ints, Ints, Floats]

# Partitions send their sums for about this many pairs of items at a time.
_PAIRS_A_PASS = 1 << 24
# Where histories are long, a rare item says little of one, and its neighbours are mostly noise. It
# needs one user for this many events of a typical history.
_LENGTH_A_USER = 64
# Weights are multiples of this, so that sums are exact and their order does not matter.
_GRID = 2.0**-12


def arrays(matrix: Any) -> Csr:
    """A CSR array as kernels take it."""
    starts, item = matrix.indptr.astype(np.int64, copy=False), matrix.indices
    return starts, item.astype(np.int32, copy=False), matrix.data.astype(np.float32, copy=False)


def scaled(matrix: Any, rows: Floats, columns: Floats) -> Any:
    """`diag(rows) matrix diag(columns)`."""
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr)) * columns[matrix.indices]
    return sparse.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def normalised(counts: Any, degrees: Floats) -> Any:
    """Counts of pairs over powers of their items' degrees."""
    return scaled(
        counts, (degrees + 1) ** -settings.SOURCE_POWER, (degrees + 1) ** -settings.TARGET_POWER
    )


def strongest_sums(data: Shards, fold: Fold, groups: Groups, degrees: Floats) -> Any:
    """The cells of `left' right`, summed over all parts, that are largest once `normalised`."""
    merit = (degrees + 1) ** -settings.TARGET_POWER * tie_breaks(degrees)
    sources = degrees >= fold.length / _LENGTH_A_USER
    if isinstance(data, Interactions):
        return strongest(*_factors(data.ordered, fold, groups), merit, sources)
    # No partition can tell which cells are largest overall, so each sends whole rows.
    passes = np.cumsum(sum(data.map(_row_costs, fold, groups))) // _PAIRS_A_PASS
    edges, found = [0, *(np.flatnonzero(np.diff(passes)) + 1).tolist(), len(merit)], []
    for first, last in pairwise(edges):
        total = sum(data.map(_product_rows, fold, groups, first, last))
        found.append(
            strongest(sparse.eye_array(last - first, format="csr"), total, merit, sources, first)
        )
    return sparse.vstack(found, format="csr")


def _factors(part: Interactions, fold: Fold, groups: Groups) -> tuple[Any, Any]:
    left, right = groups(part, fold)
    for matrix in (left, right):
        matrix.data /= _GRID
        np.ceil(matrix.data, out=matrix.data)
        matrix.data *= _GRID
    return left.T.tocsr(), right


def _row_costs(part: Interactions, fold: Fold, groups: Groups) -> Floats:
    left, right = part.kept(_factors, fold, groups)
    return (left > 0) @ np.diff(right.indptr).astype(np.int64)


def _product_rows(part: Interactions, fold: Fold, groups: Groups, first: int, last: int) -> Any:
    left, right = part.kept(_factors, fold, groups)
    return left[first:last].astype(np.float64) @ right


def strongest(
    left: Any, right: Any, merit: Floats, sources: Mask | None = None, first: int = 0, room: int = 0
) -> Any:
    """The largest cells in each row of `left right`, whose rows are the items from `first` on.

    Cells are compared after multiplying each column by `merit`. The diagonal is left out, and so
    are the rows of items that are not among the `sources`.
    """
    (starts, middle, weight), whole = arrays(left), arrays(right)
    merit, sources = merit.astype(np.float32), merit > -np.inf if sources is None else sources

    def block(start: int, stop: int) -> Csr:
        rows = starts[start : stop + 1], middle, weight
        return _strongest(rows, whole, first + start, merit, sources, room or settings.NEIGHBOURS)

    found = in_blocks(block, left.shape[0], max(1024, len(merit) // 32))
    lengths, item, sums = map(np.concatenate, zip(*found, strict=True))
    shape = left.shape[0], len(merit)
    return csr(sums, item, np.append(0, np.cumsum(lengths)), shape)


def tie_breaks(degrees: Floats) -> Floats:
    """A factor near 1 for each item, for `merit`: sparse counts tie often, and ties are left out.

    Items that nobody has taken do not change the others' factors.
    """
    number = np.where(degrees > 0, np.cumsum(degrees > 0), -np.cumsum(degrees <= 0, dtype=np.int64))
    return 1 + 0.01 * (number * (5**0.5 - 1) / 2 % 1)


@vector_kernel
def cut(merits: Floats, room: int) -> np.float32:
    """A bar that at most `room` of these numbers pass, and mostly over 3/4 as many.

    It is 0 where there are no more than that, which every positive number passes.
    """
    if len(merits) <= room:
        return np.float32(0)
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for at in range(len(merits)):
        merit = merits[at]
        high = merit if merit > high else high
        low = merit if merit < low and merit > -np.inf else low
    for _ in range(24 if low <= high else 0):
        trial, above = np.float32(0.618 * low + 0.382 * high), np.int32(0)
        for at in range(len(merits)):
            above += np.int32(merits[at] > trial)
        if above > room:
            low = trial
        else:
            high = trial
            if 4 * above >= 3 * room:
                break
    return high


@vector_kernel
def _strongest(left: Csr, right: Csr, first: int, merit: Floats, sources: Mask, room: int) -> Csr:
    (left_starts, middle, left_weight), (starts, item, weight) = left, right
    rows, held = len(left_starts) - 1, 0
    sums, touched = np.zeros(len(merit)), np.empty(len(merit) + 1, dtype=np.uint32)
    merits, lengths = np.empty(len(merit) + 1, dtype=np.float32), np.zeros(rows, dtype=np.int64)
    kept, kept_sums = np.empty(rows * room + 1, np.int32), np.empty(rows * room + 1, np.float32)
    for row in np.flatnonzero(sources[first : first + rows]):
        count = 0
        for step in range(left_starts[row], left_starts[row + 1]):
            amount, group = np.float64(left_weight[step]), middle[step]
            for entry in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
                other = np.uint32(item[entry])
                touched[np.uint64(count)] = other
                count += sums[other] == 0
                sums[other] += amount * weight[entry]
        sums[first + row] = 0
        for at in range(count):
            merits[at] = np.float32(sums[touched[at]]) * merit[touched[at]]
        bar, before = cut(merits[:count], room), held
        for at in range(count):
            kept[held], kept_sums[held] = touched[at], sums[touched[at]]
            held += merits[at] > bar
            sums[touched[at]] = 0
        lengths[row] = held - before
    return lengths, kept[:held], kept_sums[:held]


def merged(tables: list[Any], weights: Floats, degrees: Floats) -> tuple[Ints, Ints, Floats, Ints]:
    """One table with a strength for each view, from `weights` of tables x views.

    Gives where each item's neighbours begin, those neighbours, their strengths, and the table that
    does most for each.
    """
    ties, mix = tie_breaks(degrees).astype(np.float32), weights.astype(np.float32)
    used = [at for at, row in enumerate(mix) if row.any()] or [0]
    whole = [arrays(tables[at]) for at in used]

    def block(start: int, stop: int) -> tuple[Ints, Ints, Floats, Ints]:
        pieces = [
            (np.diff(s[start : stop + 1]), i[s[start] : s[stop]], w[s[start] : s[stop]])
            for s, i, w in whole
        ]
        lengths, item, weight = map(np.concatenate, zip(*pieces, strict=True))
        stacked = np.append(0, np.cumsum(lengths)), item, weight
        return _merge(stacked, mix[used], ties, settings.BLENDED_NEIGHBOURS)

    found = in_blocks(block, len(degrees), max(1024, len(degrees) // 64))
    starts = np.append(0, np.cumsum(np.concatenate([piece[0] for piece in found])))
    stop = starts[-1]
    item, source = np.empty(stop, dtype=np.int32), np.empty(stop, dtype=np.uint8)
    strengths = np.empty((mix.shape[1], stop), dtype=np.float32)
    while found:  # Each block is freed as it is copied, so the table is never held twice.
        _, some, values, table = found.pop()
        at, stop = slice(stop - len(some), stop), stop - len(some)
        item[at], strengths[:, at], source[at] = some, values, np.take(used, table)
    return starts, item, strengths, source


@vector_kernel
def _merge(tables: Csr, mix: Floats, ties: Floats, room: int) -> tuple[Ints, Ints, Floats, Ints]:
    """`tables` holds the same rows of each table in turn."""
    (starts, item, weight), views, overall = tables, mix.shape[1], mix.sum(axis=1)
    rows, held = (len(starts) - 1) // len(mix), 0
    most = min(rows * room, len(item)) + 1
    lengths, kept = np.zeros(rows, dtype=np.int64), np.empty(most, dtype=np.int32)
    strengths, source = np.empty((views, most), np.float32), np.empty(most, dtype=np.uint8)
    # The items of the present row are numbered from 1, and `cells` has each table's entry for each.
    widest = len(mix) * np.diff(starts).max() + 2
    place, touched = np.zeros(len(ties), dtype=np.uint32), np.empty(widest, np.uint32)
    cells, merits = np.zeros((len(mix), widest), np.float32), np.empty(widest, np.float32)
    for row in range(rows):
        count = np.uint32(0)
        for table in range(len(mix)):
            for entry in range(
                np.uint64(starts[table * rows + row]), np.uint64(starts[table * rows + row + 1])
            ):
                other = np.uint32(item[entry])
                touched[count + np.uint32(1)], new = other, np.uint32(place[other] == 0)
                count = np.uint32(count + new)
                place[other] += new * count
                cells[table, place[other]] = weight[entry]
        for at in range(count):
            merits[at] = place[touched[at + 1]] = 0
        for table in range(len(mix)):
            for at in range(count):
                merits[at] += overall[table] * cells[table, at + 1] * ties[touched[at + 1]]
        bar = cut(merits[:count], room)
        for at in range(count):
            if merits[at] > bar:
                kept[held], largest = touched[at + 1], np.float32(0)
                for view in range(views):
                    total = np.float32(0)
                    for table in range(len(mix)):
                        total += mix[table, view] * cells[table, at + 1]
                    strengths[view, held] = total
                for table in range(len(mix)):
                    if overall[table] * cells[table, at + 1] > largest:
                        largest, source[held] = overall[table] * cells[table, at + 1], table
                held += 1
                lengths[row] += 1
        for table in range(len(mix)):
            for at in range(count):
                cells[table, at + 1] = 0
    return lengths, kept[:held], strengths[:, :held], source[:held]

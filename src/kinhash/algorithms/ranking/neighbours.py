"""Each item's strongest neighbours in a product of sparse matrices, which is never held whole."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.sparse import Csr, csr, csr_arrays
from kinhash.kernels.threads import in_blocks

# Gives two new CSR arrays of groups x items, such as users or baskets, for one part of the users.
Groups: TypeAlias = Callable[[Interactions, Fold], tuple[Any, Any]]

# Partitions send their sums for about this many pairs of items at a time.
_PAIRS_A_PASS = 1 << 24
# Where histories are long, a rare item says little of one, and its neighbours are mostly noise. It
# needs one user for this many events of a typical history.
_LENGTH_A_USER = 64
# Weights are multiples of this, so that sums are exact and their order does not matter.
_GRID = 2.0**-12


def scaled(matrix: Any, rows: Floats, columns: Floats) -> Any:
    """`diag(rows) matrix diag(columns)`."""
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr)) * columns[matrix.indices]
    return sparse.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def normalised(counts: Any, degrees: Floats) -> Any:
    """Counts of pairs over powers of their items' degrees."""
    return scaled(counts, (degrees + 1) ** -0.5, (degrees + 1) ** -settings.DEGREE_POWER)


def strongest_sums(data: Shards, fold: Fold, groups: Groups, degrees: Floats, room: int) -> Any:
    """The cells of `left' right`, summed over all parts, that are largest once `normalised`."""
    merit = (degrees + 1) ** -settings.DEGREE_POWER * tie_breaks(degrees)
    factors = fold, groups, np.packbits(degrees >= fold.length / _LENGTH_A_USER).tobytes()
    if isinstance(data, Interactions):
        return strongest(*_factors(data.ordered, *factors), merit, room=room)
    # No partition can tell which cells are largest overall, so each sends whole rows.
    passes = np.cumsum(sum(data.map(_row_costs, *factors))) // _PAIRS_A_PASS
    edges, found = [0, *(np.flatnonzero(np.diff(passes)) + 1).tolist(), len(merit)], []
    for first, last in pairwise(edges):
        total = sum(data.map(_product_rows, first, last, *factors))
        identity = sparse.eye_array(last - first, format="csr")
        found.append(strongest(identity, total, merit, first, room))
    return sparse.vstack(found, format="csr")


def _factors(part: Interactions, fold: Fold, groups: Groups, common: bytes) -> tuple[Any, Any]:
    """`common` has a bit for each item that takes part, as bytes so that it can be a key."""
    taking_part = np.unpackbits(np.frombuffer(common, dtype=np.uint8))
    left, right = groups(part, fold)
    for matrix in (left,) if left is right else (left, right):  # In place, as they may be huge.
        matrix.data /= _GRID
        np.ceil(matrix.data, out=matrix.data)
        matrix.data *= _GRID
        matrix.data *= taking_part[matrix.indices]
        matrix.eliminate_zeros()
    return left.T.tocsr(), right


def _row_costs(part: Interactions, *factors: Hashable) -> Floats:
    left, right = part.kept(_factors, *factors)
    return (left > 0) @ np.diff(right.indptr).astype(np.int64)


def _product_rows(part: Interactions, first: int, last: int, *factors: Hashable) -> Any:
    left, right = part.kept(_factors, *factors)
    return left[first:last].astype(np.float64) @ right


def strongest(left: Any, right: Any, merit: Floats, first: int = 0, room: int = 0) -> Any:
    """The largest cells in each row of `left right`, whose rows are the items from `first` on.

    Cells are compared after multiplying each column by `merit`. The diagonal is left out.
    """
    (starts, middle, weight), whole = csr_arrays(left), csr_arrays(right)
    merit, room = merit.astype(np.float32), room or settings.NEIGHBOURS

    def block(start: int, stop: int) -> Csr:
        lengths, most = np.zeros(stop - start, dtype=np.int64), (stop - start) * room + 1
        item, sums = np.empty(most, dtype=np.int32), np.empty(most, dtype=np.float32)
        size = len(merit) + 1
        scratch = np.zeros(size), np.empty(size, np.uint32), np.empty((2, size), np.float32)
        rows = starts[start : stop + 1], middle, weight
        held = _strongest(rows, whole, first + start, merit, room, scratch, (lengths, item, sums))
        return lengths, item[:held], sums[:held]

    found = in_blocks(block, left.shape[0], max(512, len(merit) // 16))
    lengths, item, sums = map(np.concatenate, zip(*found, strict=True))
    return csr(sums, item, np.append(0, np.cumsum(lengths)), (left.shape[0], len(merit)))


def tie_breaks(degrees: Floats) -> Floats:
    """A factor near 1 for each item, for `merit`: sparse counts tie often, and ties are left out.

    Items that nobody has taken do not change the others' factors.
    """
    number = np.where(degrees > 0, np.cumsum(degrees > 0), -np.cumsum(degrees <= 0, dtype=np.int64))
    return 1 + 0.01 * (number * (5**0.5 - 1) / 2 % 1)


@vector_kernel
def _strongest(
    left: Csr, right: Csr, first: int, merit: Floats, room: int,
    scratch: tuple[Floats, Ints, Floats], out: Csr,
) -> int:  # fmt: skip
    """Fill `out` with each row's length and the entries, and give their number."""
    (left_starts, middle, left_weight), (starts, item, weight) = left, right
    (sums, touched, cells), (lengths, kept, kept_sums), held = scratch, out, 0
    totals, merits = cells[0], cells[1]
    for row in range(len(lengths)):
        count = 0
        for step in range(left_starts[row], left_starts[row + 1]):
            amount, group = np.float64(left_weight[step]), middle[step]
            for entry in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
                other = np.uint32(item[entry])
                touched[np.uint64(count)] = other
                count += sums[other] == 0
                sums[other] += amount * weight[entry]
        sums[first + row] = 0
        low = high = np.float32(0)
        for at in range(count):
            totals[at], sums[touched[at]] = sums[touched[at]], 0
            merits[at] = totals[at] * merit[touched[at]]
            high = merits[at] if merits[at] > high else high
        # Bisect for a bar that at most `room` cells pass, and mostly over 3/4 as many.
        bar = high if count > room else low
        for _ in range(24 if count > room else 0):
            trial, above = np.float32(0.618 * low + 0.382 * bar), 0
            for at in range(count):
                above += merits[at] > trial
            low, bar = (trial, bar) if above > room else (low, trial)
            if 0.75 * room <= above <= room:
                break
        before = held
        for at in range(count):
            kept[np.uint64(held)], kept_sums[np.uint64(held)] = touched[at], totals[at]
            held += merits[at] > bar
        lengths[row] = held - before
    return held

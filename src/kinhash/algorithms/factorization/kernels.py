"""The loops over entries. Each works on rows `first` to `last` of one side.

`entries` is (starts, other, value, weight, scratch): a CSR matrix of that side, each entry's own
weight, and room for its weight in this pass. `own` and `others` are the two sides' (mean, variance,
trust). An entry's noise has precision weight x trust x trust, and Student's tails.
"""

from typing import Any

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel
from kinhash.kernels.simd import fill, load, prefetch, store, total

_TINY = np.float32(1e-30)


@kernel
def _ahead(other: Ints, entry: int) -> int:
    """The row that is needed soon, which is worth fetching into the cache now."""
    return other[min(int(np.int64(entry)) + 12, len(other) - 1)]


@kernel
def _gather(row: int, entries: Any, own: Any, others: Any, tails: Any) -> Any:
    """One row's likelihood: its gradient, its curvature by place, and its squared error."""
    starts, other, value, weight, scratch = entries
    means, variances, trusts = others
    x, doubt, trust = load(own[0], row), load(own[1], row), own[2][row]
    pull = curvature = blur = fill(0)
    square, misses = x * x + doubt, np.float32(0)
    for entry in range(starts[row], starts[row + 1]):
        j, later = other[entry], _ahead(other, entry)
        prefetch(means, later)
        prefetch(variances, later)
        v, variance = load(means, j), load(variances, j)
        error = value[entry] - total(x * v)
        miss = (error * error + total(square * variance + doubt * v * v)) * trusts[j]
        share = weight[entry] * (np.float32(1) + tails) / (np.float32(1) + tails * trust * miss)
        misses += share * miss
        scratch[entry] = w = share * trust * trusts[j]
        pull = pull + fill(w * error) * v
        curvature = curvature + fill(w) * v * v
        blur = blur + fill(w) * variance
    return pull - blur * x, curvature + blur, blur, misses


@kernel
def _bend(row: int, entries: Any, means: Floats, direction: Any) -> Any:
    """The means' part of the Hessian of the last `_gather`, times a direction."""
    starts, other, _, _, scratch = entries
    bent = fill(0)
    for entry in range(starts[row], starts[row + 1]):
        prefetch(means, _ahead(other, entry))
        v = load(means, other[entry])
        bent = bent + fill(scratch[entry] * total(direction * v)) * v
    return bent


@kernel
def solve(
    first: int,
    last: int,
    entries: Any,
    own: Any,
    others: Any,
    tails: Any,
    expected: Floats,
    precision: Floats,
    free: Floats,
    steps: int,
    misses: Floats,
) -> None:
    """Move each row toward its posterior by steps of preconditioned conjugate gradients."""
    strength, mask = load(precision, 0), load(free, 0)
    for row in range(first, last):
        pull, curvature, blur, misses[row] = _gather(row, entries, own, others, tails)
        x, doubt = load(own[0], row), mask / (curvature + strength)
        rest = pull - strength * (x - load(expected, row))
        direction = doubt * rest
        size = total(direction * rest)
        for _ in range(steps):
            if size < 1e-9:
                break
            bent = _bend(row, entries, others[0], direction) + (blur + strength) * direction
            length = fill(size / (total(direction * bent) + _TINY))
            x, rest, before = x + length * direction, rest - length * bent, size
            size = total(doubt * rest * rest)
            direction = doubt * rest + fill(size / before) * direction
        store(own[0], row, x)
        store(own[1], row, doubt)


@kernel
def gradients(
    first: int,
    last: int,
    entries: Any,
    own: Any,
    others: Any,
    tails: Any,
    pulls: Floats,
    curvatures: Floats,
    blurs: Floats,
    misses: Floats,
) -> None:
    """`_gather` for each row."""
    for row in range(first, last):
        pull, curvature, blur, misses[row] = _gather(row, entries, own, others, tails)
        store(pulls, row, pull)
        store(curvatures, row, curvature)
        store(blurs, row, blur)


@kernel
def bends(
    first: int,
    last: int,
    entries: Any,
    means: Floats,
    blurs: Floats,
    directions: Floats,
    out: Floats,
) -> None:
    """Each row's curvature along its direction, under the weights of the last `gradients`."""
    for row in range(first, last):
        d = load(directions, row)
        out[row] = total(d * (_bend(row, entries, means, d) + load(blurs, row) * d))


@kernel
def add_rows(first: int, last: int, entries: Any, rows: Floats, valued: bool, out: Floats) -> None:
    """For each row, the sum of the other side's rows at its entries, or of their multiples."""
    starts, other, value, weight, _ = entries
    for row in range(first, last):
        summed = fill(0)
        for entry in range(starts[row], starts[row + 1]):
            prefetch(rows, _ahead(other, entry))
            multiple = value[entry] * weight[entry] if valued else np.float32(1)
            summed = summed + fill(multiple) * load(rows, other[entry])
        store(out, row, summed)


@kernel
def transpose(starts: Ints, other: Ints, places: Ints, rows: Ints, order: Ints) -> None:
    """Fill in each transposed entry's row and origin. `places` comes in as the new starts."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            at = places[other[entry]]
            rows[at], order[at] = row, entry
            places[other[entry]] = at + 1


@kernel
def errors(first: int, last: int, entries: Any, own: Floats, others: Floats) -> None:
    """Write each entry's value less its prediction to the scratch array."""
    starts, other, value, _, scratch = entries
    for row in range(first, last):
        x = load(own, row)
        for entry in range(starts[row], starts[row + 1]):
            scratch[entry] = value[entry] - total(x * load(others, other[entry]))

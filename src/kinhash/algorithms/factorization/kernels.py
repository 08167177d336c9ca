"""The loops over entries. Each works on rows `first` to `last` of one side.

`entries` is `WeightedRows.entries`. `own` and `others` are the two sides' posteriors, each as
(mean, variance, noise precision). An entry's noise has the precision weight x own x other, and
Student's tails, which enter as the expected scale of a Gaussian scale mixture.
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
def _gather(row: int, entries: Any, own: Any, others: Any, inverse_dof: Any) -> Any:
    """Of one row's expected log-likelihood: the gradient, the diagonal of the curvature, the part
    of that which the other side's variance adds as a ridge, and the weighted squared error."""
    starts, other, value, weight, scratch = entries
    means, variances, precisions = others
    x, x_variance, precision = load(own[0], row), load(own[1], row), own[2][row]
    gradient = curvature = ridge = fill(0)
    moment, squares, one = x * x + x_variance, np.float32(0), np.float32(1)
    for entry in range(starts[row], starts[row + 1]):
        j, later = other[entry], _ahead(other, entry)
        prefetch(means, later)
        prefetch(variances, later)
        v, variance = load(means, j), load(variances, j)
        error = value[entry] - total(x * v)
        noise_precision = precision * precisions[j]
        w = weight[entry] * noise_precision
        if inverse_dof:
            square = error * error + total(moment * variance + x_variance * v * v)
            w *= (one + inverse_dof) / (one + inverse_dof * noise_precision * square)
        scratch[entry] = w
        squares += w * error * error
        gradient = gradient + fill(w * error) * v
        curvature = curvature + fill(w) * v * v
        ridge = ridge + fill(w) * variance
    squares += total(moment * ridge + x_variance * curvature)
    return gradient - ridge * x, curvature + ridge, ridge, squares / precision


@kernel
def _hessian_times(row: int, entries: Any, means: Floats, direction: Any) -> Any:
    """The Hessian of the last `_gather`, without its ridge, times a direction."""
    starts, other, _, _, scratch = entries
    product = fill(0)
    for entry in range(starts[row], starts[row + 1]):
        prefetch(means, _ahead(other, entry))
        v = load(means, other[entry])
        product = product + fill(scratch[entry] * total(direction * v)) * v
    return product


@kernel
def solve(
    first: int, last: int, entries: Any, own: Any, others: Any, inverse_dof: Any, task: Any
) -> None:
    """Move each row toward its posterior by preconditioned conjugate gradients.

    `task` is the prior's means and precision, the mask of free columns, the number of steps, and
    room for each row's squared error.
    """
    expected, precision, free, steps, squares = task
    prior, mask = load(precision, 0), load(free, 0)
    for row in range(first, last):
        gradient, curvature, ridge, squares[row] = _gather(row, entries, own, others, inverse_dof)
        x, variance = load(own[0], row), mask / (curvature + prior)
        rest = gradient - prior * (x - load(expected, row))
        direction = variance * rest
        size = total(direction * rest)
        for _ in range(steps):
            if size < 1e-9:
                break
            product = _hessian_times(row, entries, others[0], direction)
            product = product + (ridge + prior) * direction
            length = fill(size / (total(direction * product) + _TINY))
            x, rest, before = x + length * direction, rest - length * product, size
            size = total(variance * rest * rest)
            direction = variance * rest + fill(size / before) * direction
        store(own[0], row, x)
        store(own[1], row, variance)


@kernel
def gradients(
    first: int, last: int, entries: Any, own: Any, others: Any, inverse_dof: Any, out: Any
) -> None:
    """`_gather` for each row, into the four arrays of `out`."""
    for row in range(first, last):
        gradient, curvature, ridge, out[3][row] = _gather(row, entries, own, others, inverse_dof)
        store(out[0], row, gradient)
        store(out[1], row, curvature)
        store(out[2], row, ridge)


@kernel
def curvatures_along(
    first: int, last: int, entries: Any, means: Floats, ridges: Floats, moves: Floats, out: Floats
) -> None:
    """Each row's curvature along its move, under the weights of the last `gradients`."""
    for row in range(first, last):
        d = load(moves, row)
        out[row] = total(d * (_hessian_times(row, entries, means, d) + load(ridges, row) * d))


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

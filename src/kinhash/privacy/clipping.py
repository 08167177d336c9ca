"""Bounding what one user adds to a sum.

A user's vector is a row of outer products. Each product is scaled down to its own bound and rounded
toward zero, which cannot lengthen it. Its squared norm is then counted in integers, so the bound
does not rest on floating point. The squares of the products' bounds add up to at most `BOUND**2`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel
from kinhash.privacy.accounting import BOUND as BOUND


@dataclass(frozen=True, eq=False)
class Outer:
    """For each user, the product (sparse row) x (key), of shape `rows` x key width."""

    starts: Ints  # int64 (users + 1,)
    slot: Ints  # int32 (entries,), ascending within a user; -1 leaves an entry out
    row: Floats  # float64 (entries,)
    key: Floats  # float64 (users, width)
    rows: int
    unit: int  # the integer that stands for 1
    bound: int  # on the integer norm; at most 2**30


def clipped_sum(products: Sequence[Outer]) -> Ints:
    """The sum over users of their clipped integer vectors, flat. One not finite counts as zero."""
    norms = [np.empty(len(product.key)) for product in products]
    for product, norm in zip(products, norms, strict=True):
        _measure(product.starts, product.slot, product.row, product.key, norm)
    finite = np.isfinite(norms).all(axis=0)
    totals = []
    for product, norm in zip(products, norms, strict=True):
        # A hair under the bound, so that rounding in `norm` does not trip the integer check.
        with np.errstate(all="ignore"):
            factor = np.minimum(product.unit, product.bound * (1 - 1e-9) / norm)
        factor[~finite | np.isnan(factor)] = 0
        total = np.zeros((product.rows, product.key.shape[1]), dtype=np.int64)
        _add(product.starts, product.slot, product.row, product.key, factor, product.bound, total)
        totals.append(total.ravel())
    return np.concatenate(totals)


@kernel
def _measure(starts: Ints, slot: Ints, row: Floats, key: Floats, norm: Floats) -> None:
    for user in range(len(key)):
        row_square, key_square, last = 0.0, 0.0, -1
        for entry in range(starts[user], starts[user + 1]):
            if slot[entry] >= 0:
                # Two entries in one slot would add up to more than their norms say.
                row_square += row[entry] ** 2 if slot[entry] > last else np.nan
                last = slot[entry]
        for column in range(key.shape[1]):
            key_square += key[user, column] ** 2
        norm[user] = np.sqrt(row_square * key_square)


@kernel
def _add(
    starts: Ints, slot: Ints, row: Floats, key: Floats, factor: Floats, bound: int, total: Ints
) -> None:
    for user in range(len(key)):
        if factor[user] == 0:
            continue
        for sign in (1, -1):  # The second pass takes back a vector that broke its bound.
            square = 0
            for entry in range(starts[user], starts[user + 1]):
                if slot[entry] >= 0:
                    scaled, target = row[entry] * factor[user], total[slot[entry]]
                    for column in range(key.shape[1]):
                        whole = int(scaled * key[user, column])
                        target[column] += sign * whole
                        square += whole * whole
            if square <= bound * bound:
                break

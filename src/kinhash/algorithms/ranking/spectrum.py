"""The leading eigenpairs of `Z' Z + F F'`, by subspace iteration over the users' rows.

Z is the training rows with each item's column scaled by `inward`. F holds the federation's
stand-in users, scaled alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from kinhash.algorithms.ranking.absorb import Borrowed
from kinhash.algorithms.ranking.kernels import add_gram_product, lanes_of
from kinhash.algorithms.ranking.rows import View, training
from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints, aligned_zeros
from kinhash.kernels.threads import in_blocks

# Only this many of the most chosen items are iterated on. The last pass places all the others.
_CORE = 1 << 15
_LEAST_CORE = 512
_CORE_DEGREE = 2.5
_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class Spectrum:
    vectors: Floats  # float32 (items, width)
    values: Floats  # (width,), falling
    own: Floats  # (width,), the part of each value that comes from the platform's own users


def decompose(
    data: Shards,
    view: View,
    borrowed: Borrowed,
    inward: Floats,
    width: int,
    passes: int,
    start: Spectrum | None,
) -> Spectrum:
    """Improve on `start`, or on random vectors, by some passes over the data."""
    # Items are worked on in the order of their degrees, so that the core comes first.
    order = np.argsort(-borrowed.degrees.astype(np.float32), kind="stable")
    slot = np.empty(len(order), dtype=np.int32)
    slot[order] = np.arange(len(order))
    used = max(int(np.count_nonzero(borrowed.degrees)), 1)
    common = int(np.count_nonzero(borrowed.degrees > _CORE_DEGREE * borrowed.unit))
    core, scale = min(max(common, _LEAST_CORE), _CORE, used), inward[order, None]
    lent = slot[borrowed.items]
    stand_ins = np.zeros((max(core, lent.max(initial=0) + 1), borrowed.users.shape[1]), np.float32)
    stand_ins[lent] = borrowed.users * scale[lent]

    def multiplied(basis: Floats, rows: int) -> Floats:
        scaled = np.multiply(basis, scale[:core], out=aligned_zeros(core, width))
        product = reduce(iadd, data.map(_gram_product, view, slot, scaled, rows))
        product *= scale[:rows]
        if stand_ins.size:
            product[: len(stand_ins)] += stand_ins[:rows] @ (stand_ins[:core].T @ basis)
        return product

    basis = _random_signs(view.hashed(data.items.hashes[order[:core]]), width)
    basis /= np.float32(core**0.5)
    if start is not None:
        known = min(width, int(np.count_nonzero(start.values)))
        basis[:, :known] = start.vectors[order[:core], :known]
    shift = 0.0
    for done in range(passes - 1):
        product = multiplied(basis, core) - np.float32(shift) * basis
        values, turn = _principal_axes(product)
        basis = _turned(product, turn, np.arange(core))
        # Centring the unwanted eigenvalues on zero makes them die out about twice as fast. The
        # first pass from random vectors does not yet tell where they lie.
        shift = (values[-1] + shift) / 2 if done or start is not None else 0.0
    product = multiplied(basis, max(used, len(stand_ins)))
    values, turn = _principal_axes(product[:core])
    vectors = _turned(product, turn, order)
    lent_values = ((stand_ins[:core].T @ vectors[order[:core]]) ** 2).sum(axis=0)
    return Spectrum(vectors, values, (values - lent_values).clip(0))


def _random_signs(hashes: Ints, width: int) -> Floats:
    words = mix(hashes[:, None] + np.arange(-(-width // 64), dtype=np.uint64))
    return np.unpackbits(words.view(np.uint8), axis=1)[:, :width].astype(np.float32) * 2 - 1


def _principal_axes(matrix: Floats) -> tuple[Floats, Floats]:
    """The singular values, and what turns the matrix into its left singular vectors."""

    def gram(start: int, stop: int) -> Floats:
        block = matrix[start:stop].astype(np.float64)
        return block.T @ block

    squares, axes = np.linalg.eigh(sum(in_blocks(gram, len(matrix), _BLOCK)))
    values = np.sqrt(squares[::-1].clip(0))
    real = values > 1e-5 * values[0]  # The rest is rounding error.
    return values * real, (axes[:, ::-1] * real / np.where(real, values, 1)).astype(np.float32)


def _turned(matrix: Floats, turn: Floats, places: Ints) -> Floats:
    """`matrix @ turn`, with row r at `places[r]` and zeros at the places left over."""
    turned = aligned_zeros(len(places), turn.shape[1])

    def fill(start: int, stop: int) -> None:
        turned[places[start:stop]] = matrix[start:stop] @ turn

    in_blocks(fill, len(matrix), _BLOCK)
    return turned


def _gram_product(part: Interactions, view: View, slot: Ints, basis: Floats, rows: int) -> Floats:
    starts, item, weight = part.kept(training, view).rows.arrays

    def product(start: int, stop: int) -> Floats:
        out, lanes = aligned_zeros(rows, basis.shape[1]), lanes_of(basis)
        span = len(lanes) // len(basis)
        add_gram_product(starts[start : stop + 1], item, weight, slot, lanes, lanes_of(out), span)
        return out

    # Each block has a sum of its own, which must stay small beside the block's work.
    blocks = 1 if len(item) < 4 * rows else 2 * min(1 + len(item) // (256 * rows), 8)
    users = max(len(starts) - 1, 1)
    return reduce(iadd, in_blocks(product, users, -(-users // blocks)))

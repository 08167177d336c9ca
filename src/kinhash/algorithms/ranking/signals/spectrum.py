"""A low-pass filter on the graph of users and items.

GF-CF (Shen et al. 2021, "How powerful is graph convolution for recommendation?"). Its leading
eigenvectors come from subspace iteration, one pass over the users' rows at a time.

Much of the Gram matrix's diagonal is taken off first. It says only that an item has its own users,
and on sparse data it would spend the leading eigenvectors on single items.
"""

from functools import reduce
from operator import iadd

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.signals.kinds import LowRank
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import WIDTH, Floats, Ints, aligned_zeros, scattered
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.simd import fill, load, prefetch, store
from kinhash.kernels.sparse import Csr, csr_arrays
from kinhash.kernels.subspace import cholesky_qr, principal_axes
from kinhash.kernels.threads import in_blocks

# Only the most chosen items are iterated on. The last pass places all the others.
_LEAST_CORE, _MOST_CORE = 512, 1 << 15
# Passes from random vectors, and from those of a fold.
_COLD_PASSES, _WARM_PASSES = 4, 2
# Rows of a matrix with more numbers than this are asked for some entries ahead of their use.
_CACHED, _AHEAD = 1 << 20, 12


def signal(data: Shards, fold: Fold, degrees: Floats, start: LowRank | None) -> LowRank:
    """Improve on the vectors of `start`, or on random ones."""
    used = max(int(np.count_nonzero(degrees)), 1)
    core = min(max(int(np.count_nonzero(degrees > 2.5)), _LEAST_CORE), _MOST_CORE, used)
    users = active_users(data, fold)
    width = _width(degrees.sum(), users, used, core)
    # Items are worked on in the order of their degrees, so that the core comes first.
    order = np.argsort(-degrees, kind="stable")
    slot = np.argsort(order).astype(np.int32)
    scale = ((degrees[order, None] + 1) ** -settings.DEGREE_POWER).astype(np.float32)
    diagonal = np.asarray(sum(data.map(_squares, fold)))[order[:core], None] * scale[:core] ** 2
    removed = (settings.DIAGONAL_REMOVED * diagonal).astype(np.float32)

    def multiplied(basis: Floats, rows: int) -> Floats:
        scaled = np.multiply(basis, scale[:core], out=aligned_zeros(core, width))
        product: Floats = reduce(iadd, data.map(_gram_product, fold, slot, scaled, rows))
        product *= scale[:rows]
        product[:core] -= removed * basis
        return product

    basis = _random_signs(fold, data.items.hashes[order[:core]], width) / np.float32(core**0.5)
    if start is not None:
        known = min(width, int(np.count_nonzero(start.filters[-1])))
        basis[:, :known] = start.vectors[order[:core], :known]
    for _ in range((_WARM_PASSES if start else _COLD_PASSES) - 1):
        basis = cholesky_qr(multiplied(basis, core))
    product = multiplied(basis, used)
    values, turn = _singular(product[:core])
    vectors = scattered(product @ turn, order[:used], len(order))
    # A rank near the number of users or of items would only echo the rows.
    rank = min(min(users, used) // 2 + 1, width - 1)
    usual = dict.fromkeys(("recent", "intensity"), settings.USUAL_INPUT_WEIGHT)
    return low_pass(vectors, values, rank, degrees, usual | {"all": settings.USUAL_LEADING_WEIGHT})


def low_pass(
    vectors: Floats, values: Floats, rank: int, degrees: Floats, usual: dict[str, float]
) -> LowRank:
    """Filters `max(0, 1 - cut / value)` over some eigenpairs, of ranks that double up to `rank`."""
    # Cuts stay under the top, or a run of equal eigenvalues there would pass nothing at all.
    cuts = np.minimum(values[-(-rank >> np.arange(settings.GROUP_SIZE)[::-1])], 0.9 * values[0])
    filters = ((values - cuts[:, None]).clip(0) / values.clip(1e-30))[:, : vectors.shape[1]]
    normaliser = (degrees + 1) ** -settings.DEGREE_POWER
    return LowRank(vectors, normaliser.astype(np.float32), filters, usual)


def _width(entries: float, users: int, items: int, core: int) -> int:
    """Dense data bears a higher rank. On small data or a large catalogue it gains little."""
    if core > _MOST_CORE // 2 or min(users, items) < 4 * settings.RANK:
        return settings.RANK
    return settings.RANK * (3 if entries > settings.RANK * max(items, users) else 2)


def _random_signs(fold: Fold, hashes: Ints, width: int) -> Floats:
    seeded = mix(hashes ^ np.uint64(fold.seed % 2**64))
    words = mix(seeded[:, None] + np.arange(width // 64, dtype=np.uint64))
    return np.unpackbits(words.view(np.uint8), axis=1).astype(np.float32) * 2 - 1


def _singular(matrix: Floats) -> tuple[Floats, Floats]:
    """The singular values, and what turns the matrix into its left singular vectors."""
    exact = matrix.astype(np.float64)
    squares, axes = principal_axes(exact.T @ exact)
    values = np.sqrt(squares.clip(0))
    real = values > 1e-5 * values[0]  # The rest is rounding error.
    return values * real, (axes * real / np.where(real, values, 1)).astype(np.float32)


def _rows(part: Interactions, fold: Fold) -> Csr:
    histories = part.kept(training, fold)
    sizes = histories.sums(histories.preference).clip(1) ** -settings.DEGREE_POWER
    return csr_arrays(histories.matrix(histories.weight * sizes[histories.user]))


def _squares(part: Interactions, fold: Fold) -> Floats:
    _, item, weight = part.kept(_rows, fold)
    return np.bincount(item, weight * weight, len(part.items))


def active_users(data: Shards, fold: Fold) -> int:
    """How many users have an item that they like."""
    return sum(data.map(_active_users, fold))


def _active_users(part: Interactions, fold: Fold) -> int:
    return int(np.count_nonzero(np.diff(part.kept(_rows, fold)[0])))


def _gram_product(part: Interactions, fold: Fold, slot: Ints, basis: Floats, rows: int) -> Floats:
    starts, item, weight = part.kept(_rows, fold)

    def product(start: int, stop: int) -> Floats:
        out, span = aligned_zeros(rows, basis.shape[1]), basis.shape[1] // WIDTH
        pieces = basis.reshape(-1, WIDTH), out.reshape(-1, WIDTH)
        _add_gram_product(starts[start : stop + 1], item, weight, slot, *pieces, span)
        return out

    # Each block has a sum of its own, which must stay small beside the block's work.
    blocks = 1 if len(item) < 4 * rows else 2 * min(1 + len(item) // (256 * rows), 8)
    users = max(len(starts) - 1, 1)
    return reduce(iadd, in_blocks(product, users, -(-users // blocks)))


@vector_kernel
def _add_gram_product(
    starts: Ints, item: Ints, weight: Floats, slot: Ints, basis: Floats, out: Floats, span: int
) -> None:
    """Add `X' X basis` to `out`. Item i is row `slot[i]` of each, or left out past its end.

    Their rows come cut into an even `span` of SIMD vectors.
    """
    far = out.size > _CACHED
    for user in range(len(starts) - 1):
        for piece in range(0, span, 2):
            left = right = fill(0)
            for entry in range(starts[user], starts[user + 1]):
                if far:
                    later = slot[item[min(entry + _AHEAD, len(item) - 1)]] * span + piece
                    for near in range(later, later + 2 if later < len(out) else later):
                        prefetch(basis, min(near, len(basis) - 1))
                        prefetch(out, near)
                row, amount = slot[np.uint32(item[entry])] * span + piece, fill(weight[entry])
                if row < len(basis):
                    left = left + amount * load(basis, row)
                    right = right + amount * load(basis, row + 1)
            for entry in range(starts[user], starts[user + 1]):
                row, amount = slot[np.uint32(item[entry])] * span + piece, fill(weight[entry])
                if row < len(out):
                    store(out, row, load(out, row) + amount * left)
                    store(out, row + 1, load(out, row + 1) + amount * right)

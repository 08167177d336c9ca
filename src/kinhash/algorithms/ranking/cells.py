"""Signals and logits for many users, each at a few items: the cells of a CSR pattern."""

import numpy as np

from kinhash.algorithms.ranking.histories import Histories
from kinhash.algorithms.ranking.ranker import LatentFactors, Ranker, compress
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.sparse import Csr, find


def logits(ranker: Ranker, users: Histories, starts: Ints, item: Ints) -> Floats:
    views, lists = users.views(ranker.views), ranker.neighbours
    sums = np.zeros((len(views) + 1, len(item)))
    for view, table in zip(*lists.mix.nonzero(), strict=True):
        rows = lists.starts[table], lists.item, lists.strength
        sums[view] += lists.mix[view, table] * follow(users, views[view], rows, starts, item)
    latent = user_vectors(ranker.factors, users.starts, users.item, views)
    sums[-1] = dots(latent, ranker.factors.vectors, starts, item)
    found = ranker.level[item] + ranker.weights @ compress(sums)
    user = np.repeat(np.arange(users.user_count), np.diff(starts))
    pair = find(users.starts, users.item, user, item)
    if (own := pair >= 0).any():
        found[own] = ranker.repeats.carry * found[own] + ranker.repeats.offsets(users)[pair[own]]
    return found


def user_vectors(factors: LatentFactors, starts: Ints, item: Ints, views: Floats) -> Floats:
    """Users x axes, from their pairs: the vectors whose products with items' enter the logits."""
    found = np.zeros((len(starts) - 1, factors.vectors.shape[1]))
    _fold_in(
        starts,
        item,
        views,
        factors.edges,
        factors.vectors,
        factors.normalisers,
        factors.gains,
        found,
    )
    return found


def dots(left: Floats, right: Floats, starts: Ints, item: Ints) -> Floats:
    """`left right'`."""
    found = np.empty(len(item), dtype=np.float32)
    _dots(left.astype(np.float32), right, starts, item, found)
    return found


def follow(users: Histories, view: Floats, table: Csr, starts: Ints, item: Ints) -> Floats:
    """`x W`, for the users' pairs in one view and one table of neighbours."""
    found, sums = np.empty(len(item), np.float32), np.zeros(users.item_count, np.float32)
    _follow((users.starts, users.item, view), table, starts, item, sums, found)
    return found


@vector_kernel
def _fold_in(
    starts: Ints, item: Ints, views: Floats,
    edges: Ints, vectors: Floats, normalisers: Floats, gains: Floats, out: Floats,
) -> None:  # fmt: skip
    for view in range(len(gains)):
        for signal in range(len(normalisers)):
            # Gains fall from axis to axis, so a signal whose first is 0 has no part in this view.
            first, last = np.uint64(edges[signal]), np.uint64(edges[signal + 1])
            for user in range(len(out) if gains[view, first] else 0):
                for pair in range(starts[user], starts[user + 1]):
                    own = item[pair]
                    amount = np.float64(views[view, pair]) * normalisers[signal, own]
                    if amount:
                        for axis in range(first, last):
                            out[user, axis] += amount * gains[view, axis] * vectors[own, axis]


@vector_kernel
def _dots(left: Floats, right: Floats, starts: Ints, item: Ints, out: Floats) -> None:
    for row in range(len(left)):
        for cell in range(starts[row], starts[row + 1]):
            total, other = np.float32(0), item[cell]
            for axis in range(left.shape[1]):
                total += left[row, axis] * right[other, axis]
            out[cell] = total


@vector_kernel
def _follow(rows: Csr, table: Csr, cells: Ints, item: Ints, sums: Floats, out: Floats) -> None:
    (starts, own, view), (lists, neighbour, strength) = rows, table
    for user in range(len(starts) - 1):
        for cell in range(cells[user], cells[user + 1]):
            sums[item[cell]] = 0
        for pair in range(starts[user], starts[user + 1]):
            amount = view[pair]
            if amount:
                for entry in range(np.uint64(lists[own[pair]]), np.uint64(lists[own[pair] + 1])):
                    sums[np.uint32(neighbour[entry])] += amount * strength[entry]
        for cell in range(cells[user], cells[user + 1]):
            out[cell] = sums[item[cell]]

"""Signals and logits for many users, each at a few items: the cells of a CSR pattern."""

from __future__ import annotations

import numpy as np

from kinhash.algorithms.ranking.histories import Histories
from kinhash.algorithms.ranking.ranker import Ranker, compress
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.sparse import find
from kinhash.kernels.threads import in_blocks

_BLOCK = 256


def logits(ranker: Ranker, histories: Histories, starts: Ints, item: Ints) -> Floats:
    views, lists = histories.views(ranker.views), ranker.neighbours
    sums = follow(
        histories, views[:, :-1], (lists.starts, lists.item, lists.strengths), starts, item
    )
    latent = dots(user_vectors(ranker, histories), ranker.vectors, starts, item)
    found = ranker.level[item] + ranker.weights @ compress(np.vstack([sums, latent]))
    user = np.repeat(np.arange(histories.user_count), np.diff(starts))
    pair = find(histories.starts, histories.item, user, item)
    if (own := pair >= 0).any():
        offsets = ranker.repeats.offsets(histories)
        found[own] = ranker.repeats.carry * found[own] + offsets[pair[own]]
    return found


def user_vectors(ranker: Ranker, histories: Histories) -> Floats:
    """Users x axes: the vectors whose products with `Ranker.vectors` enter the logits."""
    views, found = histories.views(ranker.views).T, []
    for part in ranker.factors:
        weights = views * part.normaliser[histories.item]
        sums = (fold_in(histories, weight, part.vectors) for weight in weights)
        found.append(sum(total * gains for total, gains in zip(sums, part.gains, strict=True)))
    return np.hstack(found)


def fold_in(histories: Histories, weight: Floats, vectors: Floats) -> Floats:
    """For each user, the weighted sum of their items' vectors."""
    found = np.zeros((histories.user_count, vectors.shape[1]), dtype=np.float32)
    starts, item, weight = histories.starts, histories.item, weight.astype(np.float32)
    in_blocks(
        lambda a, b: _fold_in(starts[a : b + 1], item, weight, vectors, found[a:b]),
        len(found),
        _BLOCK,
    )
    return found


def dots(left: Floats, right: Floats, starts: Ints, item: Ints) -> Floats:
    """`left right'`."""
    left, found = left.astype(np.float32), np.empty(len(item), dtype=np.float32)
    in_blocks(
        lambda a, b: _dots(left[a:b], right, starts[a : b + 1], item, found), len(left), _BLOCK
    )
    return found


def follow(
    histories: Histories, views: Floats, table: tuple[Ints, Ints, Floats], starts: Ints, item: Ints
) -> Floats:
    """Views x cells: `x_v W_v`. The table has a row of strengths for each view, or one for all."""
    found = np.empty((views.shape[1], len(item)), dtype=np.float32)
    views = np.ascontiguousarray(views)

    def block(start: int, stop: int) -> None:
        rows = histories.starts[start : stop + 1], histories.item, views
        _follow(rows, table, starts[start : stop + 1], item, found)

    in_blocks(block, histories.user_count, _BLOCK)
    return found


@vector_kernel
def _fold_in(starts: Ints, item: Ints, weight: Floats, vectors: Floats, out: Floats) -> None:
    for user in range(len(out)):
        for pair in range(starts[user], starts[user + 1]):
            row, amount = item[pair], weight[pair]
            for axis in range(out.shape[1] if amount else 0):
                out[user, axis] += amount * vectors[row, axis]


@vector_kernel
def _dots(left: Floats, right: Floats, starts: Ints, item: Ints, out: Floats) -> None:
    for row in range(len(left)):
        for cell in range(starts[row], starts[row + 1]):
            total, other = np.float32(0), item[cell]
            for axis in range(left.shape[1]):
                total += left[row, axis] * right[other, axis]
            out[cell] = total


@vector_kernel
def _follow(
    rows: tuple[Ints, Ints, Floats],
    table: tuple[Ints, Ints, Floats],
    cells: Ints,
    item: Ints,
    out: Floats,
) -> None:
    (starts, own, views), (lists, neighbour, strengths) = rows, table
    sums = np.zeros(len(lists) - 1, dtype=np.float32)
    for user in range(len(starts) - 1):
        for view in range(len(out)):
            strength = strengths[min(view, len(strengths) - 1)]
            for cell in range(cells[user], cells[user + 1]):
                sums[item[cell]] = 0
            for pair in range(starts[user], starts[user + 1]):
                amount, first, last = views[pair, view], lists[own[pair]], lists[own[pair] + 1]
                for entry in range(np.uint64(first), np.uint64(last if amount else first)):
                    sums[np.uint32(neighbour[entry])] += amount * strength[entry]
            for cell in range(cells[user], cells[user + 1]):
                out[view, cell] = sums[item[cell]]

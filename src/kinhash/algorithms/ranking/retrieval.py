"""`Scorer`'s lists and logits for many users at once, by compiled loops.

A list is exact without scoring the whole catalogue. The items that a history's neighbour lists
reach are tried first, and then the others by falling level. By Cauchy-Schwarz the latent factors
add at most so much, and the scan stops once no later item can make the list (as in LEMP, Teflioudi
et al. 2015).
"""

from __future__ import annotations

import numpy as np

from kinhash.algorithms.ranking import ranker as scoring
from kinhash.algorithms.ranking.histories import Histories
from kinhash.algorithms.ranking.ranker import Ranker, Seen
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.sparse import find
from kinhash.kernels.threads import in_blocks

# A list is kept sorted as it fills, which costs the square of its length.
LONGEST = 200
_BLOCK = 256

_compress = vector_kernel(scoring.compress)


def top(
    ranker: Ranker, histories: Histories, n: int, excluded: Mask | None, seen: Seen
) -> tuple[Ints, Floats]:
    """Each user's best `n` items and their logits, with -1 after a list's end."""
    users, views, lists = histories.user_count, histories.views(ranker.views), ranker.neighbours
    items, logits = np.full((users, n), -1, np.int32), np.full((users, n), -np.inf, np.float32)
    taste, own = tastes(ranker, histories, views), histories.item
    offsets = np.full(len(own), -np.inf) if seen == "hide" else ranker.repeats.offsets(histories)
    model = (
        (lists.starts, lists.item, lists.strengths),
        (ranker.level, ranker.vectors, ranker.lengths, *ranker.index),
        ranker.weights,
        ranker.repeats.carry,
        np.zeros(len(ranker.level), dtype=bool) if excluded is None else excluded,
        seen == "only",
    )

    def block(start: int, stop: int) -> None:
        rows = histories.starts[start : stop + 1], own, views, offsets
        _top(rows, taste[start:stop], *model, items[start:stop], logits[start:stop])

    in_blocks(block, users, _BLOCK)
    return items, logits


def logits_at(ranker: Ranker, histories: Histories, starts: Ints, item: Ints) -> Floats:
    """The logits at the cells of a CSR pattern of users x items."""
    views, lists = histories.views(ranker.views), ranker.neighbours
    table = lists.starts, lists.item, lists.strengths
    sums = follow(histories, views[:, :-1], table, starts, item)
    latent = dots(tastes(ranker, histories, views), ranker.vectors, starts, item)
    found = ranker.level[item] + ranker.weights @ scoring.compress(np.vstack([sums, latent]))
    user = np.repeat(np.arange(histories.user_count), np.diff(starts))
    pair = find(histories.starts, histories.item, user, item)
    if (own := pair >= 0).any():
        found[own] = (
            ranker.repeats.carry * found[own] + ranker.repeats.offsets(histories)[pair[own]]
        )
    return found


def tastes(ranker: Ranker, histories: Histories, views: Floats) -> Floats:
    """Users x axes: the vectors whose products with `Ranker.vectors` enter the logits."""
    found = []
    for factors in ranker.factors:
        total = np.zeros((histories.user_count, factors.vectors.shape[1]))
        for view, gains in zip(views.T, factors.gains, strict=True):
            if gains.any() and view.any():
                total += (
                    fold_in(histories, view * factors.inward[histories.item], factors.vectors)
                    * gains
                )
        found.append(total)
    return np.hstack(found)


def fold_in(histories: Histories, weight: Floats, vectors: Floats) -> Floats:
    """For each user, the weighted sum of their items' vectors."""
    found = np.zeros((histories.user_count, vectors.shape[1]))

    def block(start: int, stop: int) -> None:
        _fold_in(
            histories.starts[start : stop + 1], histories.item, weight, vectors, found[start:stop]
        )

    in_blocks(block, len(found), _BLOCK)
    return found


def dots(left: Floats, right: Floats, starts: Ints, item: Ints) -> Floats:
    """`left right'` at the cells of a CSR pattern."""
    found = np.empty(len(item), dtype=left.dtype)
    in_blocks(
        lambda a, b: _dots(left[a:b], right, starts[a : b + 1], item, found), len(left), _BLOCK
    )
    return found


def follow(
    histories: Histories, views: Floats, table: tuple[Ints, Ints, Floats], starts: Ints, item: Ints
) -> Floats:
    """Views x cells: `x_v W_v` at a CSR pattern. The table has strengths for each view, or one."""
    found, views = np.zeros((views.shape[1], len(item))), np.ascontiguousarray(views)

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
            for axis in range(out.shape[1]):
                out[user, axis] += amount * vectors[row, axis]


@vector_kernel
def _dots(left: Floats, right: Floats, starts: Ints, item: Ints, out: Floats) -> None:
    for row in range(len(left)):
        for cell in range(starts[row], starts[row + 1]):
            total, other = left.dtype.type(0), item[cell]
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
    place, stride = np.zeros(len(lists) - 1, dtype=np.int64), np.int64(strengths.shape[1] > 1)
    for user in range(len(starts) - 1):
        for cell in range(cells[user], cells[user + 1]):
            place[item[cell]] = cell + 1
        for pair in range(starts[user], starts[user + 1]):
            for entry in range(np.uint64(lists[own[pair]]), np.uint64(lists[own[pair] + 1])):
                cell = place[np.uint32(neighbour[entry])] - 1
                if cell >= cells[user]:
                    for view in range(len(out)):
                        out[view, cell] += views[pair, view] * strengths[entry, view * stride]
        for cell in range(cells[user], cells[user + 1]):  # An item may be asked for twice.
            for view in range(len(out)):
                out[view, cell] = out[view, place[item[cell]] - 1]


@vector_kernel
def _insert(items: Ints, logits: Floats, item: int, logit: np.float32) -> None:
    """Into a sorted list, in which a tie goes to the earlier item."""
    place = len(items)
    while place and (logits[place - 1], item) < (logit, items[place - 1]):
        if place < len(items):
            items[place], logits[place] = items[place - 1], logits[place - 1]
        place -= 1
    if place < len(items):
        items[place], logits[place] = item, logit


@vector_kernel
def _top(
    rows: tuple[Ints, Ints, Floats, Floats],
    tastes: Floats,
    table: tuple[Ints, Ints, Floats],
    catalogue: tuple[Floats, Floats, Floats, Ints, Floats],
    weights: Floats,
    carry: float,
    excluded: Mask,
    only_seen: bool,
    best: Ints,
    logits: Floats,
) -> None:
    (starts, own, views, offsets), (lists, neighbour, strengths) = rows, table
    level, vectors, lengths, order, longest = catalogue
    place, reached = np.full(len(level), -1, dtype=np.int32), np.empty(len(level), dtype=np.int32)
    sums = np.zeros((len(level), strengths.shape[1]))
    for user in range(len(best)):
        first, pairs = starts[user], starts[user + 1] - starts[user]
        if not pairs:
            continue
        count, norm = pairs, np.sqrt(np.sum(tastes[user] ** 2))
        for at in range(pairs):
            place[own[first + at]], reached[at] = at, own[first + at]
        for pair in range(first, first + pairs):
            for entry in range(lists[own[pair]], lists[own[pair] + 1]):
                item = neighbour[entry]
                if place[item] < 0:
                    place[item], reached[count] = count, item
                    count += 1
                for view in range(sums.shape[1]):
                    sums[place[item], view] += views[pair, view] * strengths[entry, view]
        for at in range(pairs if only_seen else count + len(order)):
            item = reached[at] if at < count else order[at - count]
            logit, floor = np.float64(level[item]), logits[user, -1] - scoring.ROUNDING
            if at < count:
                for view in range(sums.shape[1]):
                    logit += weights[view] * _compress(sums[at, view])
            elif logit + weights[-1] * _compress(norm * longest[at - count]) < floor:
                break
            elif place[item] >= 0:
                continue
            if excluded[item] or (at < pairs and offsets[first + at] == -np.inf):
                continue
            if at >= pairs and logit + weights[-1] * _compress(norm * lengths[item]) < floor:
                continue
            latent = 0.0
            for axis in range(vectors.shape[1]):
                latent += tastes[user, axis] * vectors[item, axis]
            logit += weights[-1] * _compress(latent)
            if at < pairs:
                logit = carry * logit + offsets[first + at]
            if logit >= floor:
                _insert(best[user], logits[user], item, np.float32(logit))
        for at in range(count):
            place[reached[at]] = -1
            for view in range(sums.shape[1]):
                sums[at, view] = 0

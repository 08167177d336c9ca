"""`Scorer`'s lists by compiled loops, exactly, without scoring the whole catalogue.

The items that a history's neighbour lists reach are tried first, and then the others in tiles, the
most popular first. By Cauchy-Schwarz the latent factors add at most so much, and a scan stops once
no later item can make the list (as in LEMP, Teflioudi et al. 2015). Items are sifted in float32,
and those that pass are scored in float64.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from kinhash.algorithms.ranking.neighbours import cut
from kinhash.algorithms.ranking.ranker import ROUNDING, Ranker, Seen, UserRows, compress
from kinhash.kernels.arrays import WIDTH, Floats, Ints, Mask, aligned_zeros
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.simd import fill, load, store
from kinhash.kernels.threads import in_blocks

# Users for one thread, and for one scan, which reads each tile once for all of them.
_BLOCK, _GROUP = 256, 32

_NO_FILTER = np.zeros(0, dtype=bool)
_compress = vector_kernel(compress)
_scratch = threading.local()


def top(
    ranker: Ranker, rows: UserRows, n: int, excluded: Mask | None, seen: Seen
) -> tuple[Ints, Floats]:
    """Each user's best `n` items and their logits, with -1 after a list's end."""
    starts, *pairs = rows
    best, logits = (
        np.empty((len(starts) - 1, n), np.int32),
        np.empty((len(starts) - 1, n), np.float32),
    )
    fixed = (
        *pairs,
        *ranker.kept(_arrays),
        _NO_FILTER if excluded is None else excluded,
        seen == "only",
    )

    def block(start: int, stop: int) -> None:
        # The loops leave these sums at zero, so a thread need not clear a catalogue's worth.
        if len(getattr(_scratch, "sums", ())) < len(ranker.level):
            _scratch.sums, _scratch.marks = (
                np.zeros(len(ranker.level)),
                np.zeros(len(ranker.level), np.uint8),
            )
        kernel: Any = _top
        kernel(
            starts[start : stop + 1],
            *fixed,
            _scratch.sums,
            _scratch.marks,
            best[start:stop],
            logits[start:stop],
        )

    in_blocks(block, len(best), _BLOCK) if len(best) > _BLOCK else block(0, len(best))
    return best, logits


def _arrays(ranker: Ranker) -> tuple[Any, ...]:
    """The ranker as `_top` takes it. A tile holds `WIDTH` items' vectors, axis by axis."""
    vectors, lists, (items, rank) = ranker.vectors, ranker.neighbours, ranker.vectors.shape
    order = np.argsort(-ranker.popularity, kind="stable").astype(np.int32)
    order = np.pad(order, (0, -items % WIDTH), mode="edge")
    tiles = aligned_zeros(len(order) // WIDTH * rank, WIDTH)
    _lay_out(vectors, order, tiles)
    slots = np.array([ranker.level[order], np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[order]])
    ceilings = np.maximum.accumulate(slots[:, ::-1], axis=1)[:, ::-1][:, ::WIDTH].copy()
    normaliser = np.array([part.normaliser for part in ranker.factors])
    edges = np.cumsum([0, *(part.vectors.shape[1] for part in ranker.factors)])
    gains = np.hstack([part.gains for part in ranker.factors])
    table = lists.starts, lists.item, lists.strengths
    index = order, slots, ceilings, tiles
    return (
        ranker.level,
        vectors,
        normaliser,
        edges,
        gains,
        *table,
        *index,
        ranker.weights,
        ranker.repeats.carry,
    )


@vector_kernel
def _lay_out(vectors: Floats, order: Ints, tiles: Floats) -> None:
    for slot in range(len(order)):
        for axis in range(vectors.shape[1]):
            tiles[slot // WIDTH * vectors.shape[1] + axis, slot % WIDTH] = vectors[
                order[slot], axis
            ]


@vector_kernel
def _top(
    starts: Ints, own: Ints, views: Floats, offsets: Floats,
    level: Floats, vectors: Floats, normaliser: Floats, edges: Ints, gains: Floats,
    lists: Ints, neighbour: Ints, strengths: Floats,
    order: Ints, slots: Floats, ceilings: Floats, tiles: Floats,
    weights: Floats, carry: float, excluded: Mask, only_own: bool,
    sums: Floats, marks: Ints, best: Ints, logits: Floats,
) -> None:  # fmt: skip
    # Numba is quicker to take many arrays than a few tuples of them.
    best[:], logits[:] = -1, -np.inf
    table, index = (lists, neighbour, strengths), (order, slots, ceilings, tiles)
    for first in range(0, len(best), _GROUP):
        last = min(first + _GROUP, len(best))
        user_vectors = np.zeros((last - first, vectors.shape[1]))
        for user in range(first, last):
            pairs, user_vector = slice(starts[user], starts[user + 1]), user_vectors[user - first]
            _fold_in(own[pairs], views[pairs], vectors, normaliser, edges, gains, user_vector)
            reached, partial = _reach(own[pairs], views[pairs], table, weights, level, sums, marks)
            if only_own:
                reached = reached[: len(own[pairs])]
            repeats, found = (carry, offsets[pairs]), (best[user], logits[user])
            _offer(reached, partial, user_vector, vectors, weights[-1], repeats, excluded, found)
        if not only_own:
            lists_so_far = best[first:last], logits[first:last]
            _scan(
                starts[first : last + 1],
                own,
                user_vectors,
                vectors,
                weights[-1],
                index,
                excluded,
                lists_so_far,
            )


@vector_kernel
def _fold_in(
    own: Ints,
    views: Floats,
    vectors: Floats,
    normaliser: Floats,
    edges: Ints,
    gains: Floats,
    user_vector: Floats,
) -> None:
    for view in range(len(gains)):
        for part in range(len(normaliser)):
            axes = range(np.uint64(edges[part]), np.uint64(edges[part + 1]))
            for pair in range(len(own) if gains[view, edges[part] : edges[part + 1]].any() else 0):
                item, amount = (
                    own[pair],
                    np.float64(views[pair, view]) * normaliser[part, own[pair]],
                )
                if amount:
                    for axis in axes:
                        user_vector[axis] += amount * gains[view, axis] * vectors[item, axis]


@vector_kernel
def _reach(
    own: Ints,
    views: Floats,
    table: tuple[Ints, Ints, Floats],
    weights: Floats,
    level: Floats,
    sums: Floats,
    marks: Ints,
) -> tuple[Ints, Floats]:
    """One user's items and then their neighbours, with logits that lack the latent factors."""
    (lists, neighbour, strengths), count, scored = table, len(own), 0
    room = count + 1
    for item in own:
        room += lists[item + 1] - lists[item]
    room = min(room, len(level) + 1)
    reached, partial, totals = np.empty(room, np.uint32), np.empty(room), np.empty(room)
    for pair in range(count):
        marks[own[pair]], reached[pair] = 1, own[pair]
    for view in range(len(strengths)):
        strength, weight = strengths[view], weights[view]
        for pair in range(len(own) if weight else 0):
            amount, first, last = (
                np.float64(views[pair, view]),
                lists[own[pair]],
                lists[own[pair] + 1],
            )
            for entry in range(np.uint64(first), np.uint64(last if amount else first)):
                other = np.uint32(neighbour[entry])
                reached[np.uint64(count)] = other
                count += marks[other] == 0
                marks[other] = 1
                sums[other] += amount * strength[entry]
        for at in range(np.uint64(scored), np.uint64(count)):
            partial[at] = level[reached[at]]
        scored = count
        for at in range(count if weight else 0):
            totals[at] = sums[reached[at]]
            sums[reached[at]] = 0
        for at in range(count if weight else 0):
            partial[at] += weight * _compress(totals[at])
    for at in range(count):
        marks[reached[at]] = 0
    return reached[:count], partial


@vector_kernel
def _offer(
    reached: Ints,
    partial: Floats,
    user_vector: Floats,
    vectors: Floats,
    weight: float,
    repeats: tuple[float, Floats],
    excluded: Mask,
    found: tuple[Ints, Floats],
) -> None:
    """Put the best of what `_reach` gave into one user's list."""
    (carry, offsets), short = repeats, user_vector.astype(np.float32)
    rough = np.zeros(len(reached), dtype=np.float32)
    for at in range(len(reached)):
        if at >= len(offsets) or offsets[at] > -np.inf:
            total, item = np.float32(0), reached[at]
            for axis in range(len(short)):
                total += short[axis] * vectors[item, axis]
            rough[at] = total
    for at in range(len(reached)):
        rough[at] = partial[at] + weight * _compress(rough[at])
    for at in range(len(offsets)):
        rough[at] = carry * rough[at] + offsets[at]
    for at in range(len(reached) if len(excluded) else 0):
        rough[at] = -np.inf if excluded[reached[at]] else rough[at]
    # The best go in first, so that few of the others need to be scored again.
    bar = cut(rough, len(found[0]))
    for above in (True, False):
        for at in range(len(reached)):
            if rough[at] > found[1][-1] - ROUNDING and (rough[at] > bar) == above:
                logit = partial[at] + weight * _latent(user_vector, vectors[reached[at]])
                logit = carry * logit + offsets[at] if at < len(offsets) else logit
                _insert(found[0], found[1], np.int32(reached[at]), np.float32(logit))


@vector_kernel
def _scan(
    starts: Ints,
    own: Ints,
    user_vectors: Floats,
    vectors: Floats,
    weight: float,
    index: tuple[Ints, Floats, Floats, Floats],
    excluded: Mask,
    found: tuple[Ints, Floats],
) -> None:
    """Offer some users every item without its neighbours, which would add nothing negative.

    So an item that has been offered already cannot take a place that it did not get then.
    """
    (order, slots, ceilings, tiles), (best, logits) = index, found
    rank, per_weight, short = (
        vectors.shape[1],
        np.float32(1 / weight),
        user_vectors.astype(np.float32),
    )
    norms, active = np.sqrt((short * short).sum(axis=1)), np.flatnonzero(starts[1:] > starts[:-1])
    levels, needed = np.empty(WIDTH, np.float32), np.empty(WIDTH, np.float32)
    rough, left = np.empty((1, WIDTH), np.float32), len(active)
    for tile in range(ceilings.shape[1]):
        first, row, staying = np.uint64(tile * WIDTH), tile * rank, 0
        for lane in range(np.uint64(WIDTH)):
            levels[lane] = slots[0, first + lane]
        for lane in range(np.uint64(WIDTH if len(excluded) else 0)):
            levels[lane] = -np.inf if excluded[order[first + lane]] else levels[lane]
        for turn in range(left):
            user = np.uint64(active[turn])
            floor, norm = np.float32(max(logits[user, -1] - ROUNDING, -1e30)), norms[user]
            if norm * ceilings[1, tile] < _expand((floor - ceilings[0, tile]) * per_weight):
                continue
            active[staying], hopeful = user, False
            staying += 1
            for lane in range(np.uint64(WIDTH)):
                needed[lane] = _expand((floor - levels[lane]) * per_weight)
                hopeful |= norm * slots[1, first + lane] > needed[lane]
            if not hopeful:
                continue
            a = b = c = d = fill(0)  # Four sums, so that no addition waits for the last.
            for axis in range(0, rank, 4):
                a = a + fill(short[user, np.uint64(axis)]) * load(tiles, row + axis)
                b = b + fill(short[user, np.uint64(axis + 1)]) * load(tiles, row + axis + 1)
                c = c + fill(short[user, np.uint64(axis + 2)]) * load(tiles, row + axis + 2)
                d = d + fill(short[user, np.uint64(axis + 3)]) * load(tiles, row + axis + 3)
            store(rough, 0, (a + b) + (c + d))
            hopeful = False
            for lane in range(np.uint64(WIDTH)):
                hopeful |= rough[0, lane] > needed[lane]
            for lane in range(np.uint64(WIDTH if hopeful else 0)):
                item = order[first + lane]
                if not rough[0, lane] > needed[lane] or _holds(best[user], item):
                    continue
                if not _holds(own[starts[user] : starts[user + np.uint64(1)]], item):
                    logit = levels[lane] + weight * _latent(user_vectors[user], vectors[item])
                    _insert(best[user], logits[user], item, np.float32(logit))
        left = staying
        if not left:
            break


@vector_kernel
def _expand(compressed: np.float32) -> np.float32:
    """The inverse of `compress`."""
    root = np.float32(1) + np.abs(compressed) * np.float32(0.125)
    root *= root
    root *= root
    return np.copysign(root * root - np.float32(1), compressed)


@vector_kernel
def _latent(user_vector: Floats, vector: Floats) -> float:
    total = 0.0
    for axis in range(len(user_vector)):
        total += user_vector[axis] * vector[axis]
    return _compress(total)


@vector_kernel
def _holds(items: Ints, item: np.int32) -> bool:
    held = False
    for at in range(len(items)):
        held |= items[at] == item
    return held


@vector_kernel
def _insert(best: Ints, logits: Floats, item: np.int32, logit: np.float32) -> None:
    """Into a sorted list, in which a tie goes to the earlier item."""
    place = len(best) - 1
    if (logit, best[place]) <= (logits[place], item):
        return
    while place and (logits[place - 1], item) < (logit, best[place - 1]):
        best[place], logits[place] = best[place - 1], logits[place - 1]
        place -= 1
    best[place], logits[place] = item, logit

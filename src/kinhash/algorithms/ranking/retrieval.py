"""`Scorer`'s lists by compiled loops, exactly, without scoring the whole catalogue.

The items that a history's neighbour lists reach are tried first, and then the others, the most
popular first. By Cauchy-Schwarz the latent factors add at most so much. An item that could not make
the list even then is passed over, mostly with its whole chunk. The others are tested again by their
product over the first axes, and only then scored (as in LEMP, Teflioudi et al. 2015).
"""

import threading
from typing import Any

import numpy as np

from kinhash.algorithms.ranking.cells import user_vectors
from kinhash.algorithms.ranking.ranker import ROUNDING, Ranker, Seen, UserRows, compress
from kinhash.kernels.arrays import WIDTH, Floats, Ints, Mask, as_rows
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.simd import load, lowest_bit, total
from kinhash.kernels.top_k import offer

# The items of a chunk have a bit each in one word.
_CHUNK = 64

_NO_FILTER = np.zeros(0, dtype=bool)
_compress = vector_kernel(compress)


def top(
    ranker: Ranker, rows: UserRows, n: int, excluded: Mask | None, seen: Seen, depth: int = 0
) -> tuple[Ints, Floats]:
    """Each user's best `n` items and their logits, with -1 after a list's end.

    With a `depth` it is not exact: beside the neighbours, only so many popular items are tried.
    """
    latent = user_vectors(ranker.factors, rows.starts, rows.item, rows.views)
    best, logits = np.empty((len(latent), n), np.int32), np.empty((len(latent), n), np.float32)
    index, excluded = ranker.kept(_Index, depth), _NO_FILTER if excluded is None else excluded
    kernel: Any = _top
    kernel(*rows, latent, *index.arrays, *index.scratch(), excluded, seen == "only", best, logits)
    return best, logits


class _Index:
    """A ranker as `_top` takes it. A vector has a head of `WIDTH` axes, and a tail."""

    def __init__(self, ranker: Ranker, depth: int) -> None:
        vectors, lists = ranker.factors.vectors, ranker.neighbours
        norms, tails = (np.sqrt(np.einsum("ij,ij->i", x, x)) for x in (vectors, vectors[:, WIDTH:]))
        order = np.argsort(-ranker.popularity, kind="stable")[: depth or None].astype(np.int32)
        bounds = np.array([ranker.level[order], norms[order]], dtype=np.float64)
        ceilings = np.maximum.reduceat(bounds, np.arange(0, len(order), _CHUNK), axis=1)
        self.arrays = (
            *(ranker.level, lists.starts, lists.item, lists.strength, lists.mix, ranker.weights),
            *(vectors, as_rows(vectors[:, :WIDTH]), norms, tails, ranker.repeats.carry),
            *(order, bounds, ceilings),
        )
        self._size, self._local = len(vectors) + 1, threading.local()

    def scratch(self) -> tuple[Mask, Floats, Ints, Floats]:
        """This thread's own. The loops clear what they set, so no list pays for all the items."""
        if not hasattr(self._local, "arrays"):
            marks, reached = np.zeros(self._size, bool), np.empty(self._size, np.int32)
            self._local.arrays = marks, np.zeros(self._size), reached, np.empty((2, self._size))
        return tuple(self._local.arrays)


@vector_kernel
def _top(
    starts: Ints, own: Ints, views: Floats, offsets: Floats, latent: Floats,
    level: Floats, lists: Ints, neighbour: Ints, strength: Floats, mix: Floats, weights: Floats,
    vectors: Floats, heads: Floats, norms: Floats, tails: Floats, carry: float,
    order: Ints, bounds: Floats, ceilings: Floats,
    marks: Mask, sums: Floats, reached: Ints, partial: Floats,
    excluded: Mask, only_own: bool, best: Ints, logits: Floats,
) -> None:  # fmt: skip
    # Numba is quicker to take many arrays than a few tuples of them.
    for user in range(len(best)):
        for place in range(best.shape[1]):
            best[user, place], logits[user, place] = -1, -np.inf
        first, pairs = starts[user], starts[user + 1] - starts[user]
        for at in range(pairs):
            item = own[first + at]
            marks[item], reached[at], partial[0, at] = True, item, level[item]

        # `reached` has the own items and then their neighbours. The first row of `partial` gets
        # their logits without the latent factors, and the second is room to work in.
        count = pairs
        for view in range(len(mix)):
            before, read = count, False
            for table in range(len(lists)):
                for pair in range(first, first + pairs if mix[view, table] else first):
                    amount = mix[view, table] * views[view, pair]
                    if amount:
                        begin, end = lists[table, own[pair]], lists[table, own[pair] + 1]
                        for entry in range(np.uint64(begin), np.uint64(end)):
                            other = np.uint32(neighbour[entry])
                            reached[np.uint64(count)] = other
                            count += not marks[other]
                            marks[other] = read = True
                            sums[other] += amount * strength[entry]
            if read:
                for at in range(before, count):
                    partial[0, at] = level[reached[at]]
                for at in range(count):
                    other = np.uint32(reached[at])
                    partial[1, at], sums[other] = sums[other], 0
                for at in range(count):
                    partial[0, at] += weights[view] * _compress(partial[1, at])

        for at in range(pairs):
            item, product = reached[at], 0.0
            if offsets[first + at] > -np.inf and not (len(excluded) and excluded[item]):
                for axis in range(vectors.shape[1]):
                    product += latent[user, axis] * vectors[item, axis]
                as_new = partial[0, at] + weights[-1] * _compress(product)
                logit = np.float32(carry * as_new + offsets[first + at])
                if logit >= logits[user, -1]:
                    offer(logits[user], best[user], best.shape[1], logit, item)
        if pairs and not only_own:
            for at in range(pairs, count):
                partial[1, at] = norms[reached[at]]
            scoring = latent[user], vectors, heads, tails, weights[-1], best[user], logits[user]
            _scan(reached[:count], partial, pairs, partial[:0], marks[:0], excluded, scoring)
            _scan(order, bounds, np.int64(0), ceilings, marks, excluded, scoring)
        for at in range(count):
            marks[reached[at]] = False


@vector_kernel
def _scan(
    items: Ints, bounds: Floats, start: Any, ceilings: Floats, tried: Mask, excluded: Mask,
    scoring: tuple[Floats, Floats, Floats, Floats, float, Ints, Floats],
) -> None:  # fmt: skip
    """Put the best of `items[start:]` into one user's list.

    `bounds` has their logits without the latent factors and their vectors' norms, and `ceilings`
    each chunk's greatest of both. `ceilings`, `tried` and `excluded` may be empty.
    """
    user_vector, vectors, heads, tails, weight, best, logits = scoring
    head, needed = np.empty((1, WIDTH), np.float32), np.empty(_CHUNK, np.float32)
    norm = tail = 0.0
    for axis in range(WIDTH):
        head[0, axis] = user_vector[axis]
        norm += user_vector[axis] * user_vector[axis]
    for axis in range(WIDTH, len(user_vector)):
        tail += user_vector[axis] * user_vector[axis]
    norm, tail = np.sqrt(norm + tail), np.sqrt(tail)
    for first in range(start, len(items), _CHUNK):
        floor, at = logits[-1] - ROUNDING, first // _CHUNK
        if len(ceilings) and norm * ceilings[1, at] < _needed(floor - ceilings[0, at], weight):
            continue
        base, hopeful = np.uint64(first), np.uint64(0)
        for slot in range(np.uint64(min(_CHUNK, len(items) - first))):
            needed[slot] = _needed(floor - bounds[0, base + slot], weight)
            hopeful |= np.uint64(norm * bounds[1, base + slot] >= needed[slot]) << slot
        left = hopeful
        while left:  # No branch waits for a head, so the processor fetches several at once.
            slot = lowest_bit(left)
            left ^= np.uint64(1) << slot
            item = np.uint32(items[base + slot])
            fails = (len(excluded) and excluded[item]) or (len(tried) and tried[item])
            if not fails:
                fails = total(load(head, 0) * load(heads, item)) + tail * tails[item] < needed[slot]
            hopeful ^= np.uint64(fails) << slot
        while hopeful:
            slot = lowest_bit(hopeful)
            hopeful ^= np.uint64(1) << slot
            item, product = np.uint32(items[base + slot]), 0.0
            for axis in range(len(user_vector)):
                product += user_vector[axis] * vectors[item, axis]
            if product >= needed[slot]:
                logit = np.float32(bounds[0, base + slot] + weight * _compress(product))
                offer(logits, best, len(best), logit, items[base + slot])


@vector_kernel
def _needed(gap: float, weight: float) -> Any:
    """The product of vectors that adds this much to a logit: the inverse of `compress`."""
    root = 1 + np.abs(gap) / (8 * weight)
    root *= root
    root *= root
    return np.copysign(root * root - 1, gap)

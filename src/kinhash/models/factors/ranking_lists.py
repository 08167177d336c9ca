"""The best few items for each history, exactly, without scoring the whole catalogue.

Items are visited from the longest vector down. By Cauchy-Schwarz none scores more than its length
times the taste's, so the scan stops once that cannot reach the list.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.compute import in_blocks, vector_kernel
from kinhash.data.arrays import Array, Floats, Ints, Mask
from kinhash.models.factors.ranker import Ranker
from kinhash.models.factors.ranking_rows import Rows

_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Shelf:
    """A ranker's items in the order in which they are scanned."""

    ranker: Ranker
    order: Ints
    # (2, items) in that order: the vector's length, and the most crowd score from there on.
    ceilings: Floats
    reach: Floats  # (items,), each vector's length, by item

    @staticmethod
    def of(ranker: Ranker) -> Shelf:
        reach = ranker.lengths * ranker.outward
        order = np.argsort(-reach).astype(np.int32)
        crowd = (ranker.blend.crowd * ranker.for_anyone[order]).clip(0)
        ceilings = np.array([reach[order], np.maximum.accumulate(crowd[::-1])[::-1]])
        return Shelf(ranker, order, ceilings, reach)

    def top(self, rows: Rows, n: int, barred: Mask, hide_seen: bool) -> tuple[Ints, Floats]:
        """Each row's best `n` items and their scores, with -1 after a short list's end."""
        ranker, users = self.ranker, len(rows.starts) - 1
        items, scores = np.full((users, n), -1, np.int32), np.zeros((users, n), np.float32)

        def fill(start: int, stop: int) -> None:
            _top(
                (rows.starts[start : stop + 1], rows.item, rows.weight),
                (ranker.vectors, ranker.gains, ranker.inward, ranker.outward),
                (ranker.links, ranker.strengths, ranker.for_anyone, ranker.blend.crowd),
                (self.order, self.ceilings, self.reach),
                barred,
                hide_seen,
                items[start:stop],
                scores[start:stop],
            )

        in_blocks(fill, users, _BLOCK)
        return items, scores


@vector_kernel
def _top(
    rows: tuple[Array, ...],
    low_rank: tuple[Array, ...],
    others: tuple[Array, Array, Array, float],
    shelf: tuple[Array, ...],
    barred: Mask,
    hide_seen: bool,
    best: Ints,
    scores: Floats,
) -> None:
    starts, own, weight = rows
    vectors, gains, inward, outward = low_rank
    links, strengths, for_anyone, crowd = others
    order, ceilings, reach = shelf
    items, rank, n = len(order), len(gains), best.shape[1]
    taste, rough = np.empty(rank), np.empty(rank, dtype=np.float32)
    linked = np.zeros(items)
    for user in range(len(best)):
        size = 0.0
        for axis in range(rank):
            taste[axis] = 0
        touched = np.empty((starts[user + 1] - starts[user]) * links.shape[1] + 1, dtype=np.uint32)
        count = 0
        for entry in range(starts[user], starts[user + 1]):
            item = own[entry]
            amount = np.float64(weight[entry]) * inward[item]
            size += abs(weight[entry])
            for axis in range(rank):
                taste[axis] += amount * vectors[item, axis]
            for link in range(links.shape[1]):
                other = np.uint32(links[item, link])
                touched[np.uint64(count)] = other
                count += linked[other] == 0
                # The speck marks the item as listed, even where its links add up to nothing.
                linked[other] += amount * strengths[item, link] + 1e-200
        for entry in range(starts[user], starts[user + 1] if hide_seen else 0):
            linked[own[entry]] = np.nan
        length = 0.0
        for axis in range(rank):
            taste[axis] *= gains[axis]
            rough[axis] = taste[axis]
            length += taste[axis] ** 2
        length = np.sqrt(length) * 1.001

        # Steps run down the shelf, and then through the linked items that it did not reach.
        held, floor, step = 0, -np.inf, 0 if size else items + count
        while step < items + count:
            if step < items:
                if length * ceilings[0, step] + size * ceilings[1, step] < floor:
                    step = items
                    continue
                item = order[step]
            else:
                item = touched[step - items]
            step += 1
            extra = linked[item] * outward[item] + crowd * size * for_anyone[item]
            if linked[item] != 0:
                linked[item] = np.nan  # Done, should it come up again.
            if not extra + length * reach[item] >= floor or barred[item]:
                continue
            guess = np.float32(0)
            for axis in range(rank):
                guess += rough[axis] * vectors[item, axis]
            if guess * outward[item] + extra + 1e-4 * length * reach[item] < floor:
                continue
            exact = 0.0
            for axis in range(rank):
                exact += taste[axis] * vectors[item, axis]
            score = np.float32(exact * outward[item] + extra)
            at = held
            while at > 0 and (scores[user, at - 1], item) < (score, best[user, at - 1]):
                if at < n:
                    best[user, at], scores[user, at] = best[user, at - 1], scores[user, at - 1]
                at -= 1
            if at < n:
                best[user, at], scores[user, at] = item, score
            held = min(held + 1, n)
            if held == n:
                floor = scores[user, n - 1] - 1e-6 * abs(scores[user, n - 1])
        for at in range(count):
            linked[touched[at]] = 0
        for entry in range(starts[user], starts[user + 1]):
            linked[own[entry]] = 0

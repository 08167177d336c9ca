"""The best few items for each history, exactly, without scoring the whole catalogue.

Items lie in tiles, longest vectors first. By Cauchy-Schwarz the axes still to come add at most the
item's length along them times the taste's, so a tile is left once no item in it can make the list.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from kinhash.algorithms.ranking.ranker import OUTGROWN, Ranker
from kinhash.algorithms.ranking.rows import Rows
from kinhash.kernels.arrays import WIDTH, Floats, Ints, Mask, aligned_zeros
from kinhash.kernels.compiling import vector_kernel
from kinhash.kernels.simd import fill, load, store
from kinhash.kernels.threads import in_blocks

_BLOCK = 256
# A tile's rows: for each stage of `WIDTH` axes, the items' lengths from there on, then the axes.
_STAGE = WIDTH + 1


@dataclass(frozen=True, eq=False)
class Shelf:
    """A ranker's items, laid out for the scan. A slot is a place in that order."""

    ranker: Ranker
    slots: Ints  # (2, slots): each slot's item or -1, and each item's slot
    links: Ints  # the ranker's, as slots
    tiles: Floats  # (tiles x stages x `_STAGE`, `WIDTH`)
    crowds: Floats  # (slots,), `for_anyone`
    ceilings: Floats  # (2, tiles): the greatest length and `for_anyone` from each tile on

    @staticmethod
    def of(ranker: Ranker) -> Shelf:
        (items, rank), lengths = ranker.vectors.shape, ranker.lengths * ranker.outward
        count, stages = -(-items // WIDTH), rank // WIDTH
        order = np.argsort(-lengths)
        slots, crowds = np.full((2, count * WIDTH), -1, dtype=np.int32), np.zeros(count * WIDTH)
        slots[0, :items], slots[1, order] = order, np.arange(items)
        crowds[:items] = ranker.for_anyone[order]
        tiles = aligned_zeros(count * stages * _STAGE, WIDTH)
        _lay_out(ranker.vectors, ranker.outward, slots[0], tiles)
        crowded = np.maximum.accumulate(crowds[::-1])[::-1][::WIDTH]
        ceilings = np.array([lengths[order[::WIDTH]], crowded])
        return Shelf(ranker, slots, slots[1].take(ranker.links), tiles, crowds, ceilings)

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        ranker = self.ranker
        model = ranker.vectors, ranker.gains, ranker.inward, ranker.outward, ranker.strengths
        shelf = self.links, self.slots, self.tiles, self.crowds, self.ceilings
        return *model, *shelf, float(ranker.blend.crowd), float(ranker.blend.start)

    @cached_property
    def _nothing(self) -> Mask:
        return np.zeros(len(self.links), dtype=bool)

    def top(
        self, rows: Rows, chosen: Ints, n: int, excluded: Mask | None, hide_seen: bool
    ) -> tuple[Ints, Floats]:
        """The best `n` items of the chosen rows and their scores, with -1 after a list's end."""
        items, scores = np.empty((len(chosen), n), np.int32), np.empty((len(chosen), n))
        bars = self._nothing if excluded is None else excluded
        scan = partial(cast(Any, _top), *rows.arrays, *self._arrays, bars, hide_seen)
        if len(chosen) > _BLOCK:
            in_blocks(lambda a, b: scan(chosen[a:b], items[a:b], scores[a:b]), len(chosen), _BLOCK)
        else:
            scan(chosen, items, scores)
        return items, scores


@vector_kernel
def _lay_out(vectors: Floats, outward: Floats, order: Ints, tiles: Floats) -> None:
    stages = vectors.shape[1] // WIDTH
    for slot in range(len(vectors)):
        item, lane, square = order[slot], slot % WIDTH, 0.0
        for stage in range(stages - 1, -1, -1):
            row = (slot // WIDTH * stages + stage) * _STAGE
            for axis in range(WIDTH):
                value = vectors[item, stage * WIDTH + axis] * outward[item]
                tiles[row + 1 + axis, lane] = value
                square += value * value
            tiles[row, lane] = np.sqrt(square)


@vector_kernel
def _top(
    starts: Ints,
    own: Ints,
    weight: Floats,
    vectors: Floats,
    gains: Floats,
    inward: Floats,
    outward: Floats,
    strengths: Floats,
    links: Ints,
    slots: Ints,
    tiles: Floats,
    crowds: Floats,
    ceilings: Floats,
    crowd: float,
    start: float,
    excluded: Mask,
    hide_seen: bool,
    chosen: Ints,
    best: Ints,
    scores: Floats,
) -> None:
    """Tiles are sifted in float32. What passes is summed in float64, as `ranker.scores` does."""
    rank, n, count = len(gains), best.shape[1], ceilings.shape[1]
    stages = rank // WIDTH
    taste, rough = np.empty(rank), np.empty(rank + stages, dtype=np.float32)
    linked, touched = np.empty(count * WIDTH), np.empty(count, dtype=np.uint8)
    sums = np.empty((1, WIDTH), dtype=np.float32)
    for slot in range(count * WIDTH):
        linked[slot] = 0
    for tile in range(count):
        touched[tile] = 0
    for user in range(len(chosen)):
        size = 0.0
        for axis in range(rank):
            taste[axis] = 0
        for place in range(n):
            best[user, place], scores[user, place] = -1, -np.inf
        for entry in range(starts[chosen[user]], starts[chosen[user] + 1]):
            item, amount = np.uint32(own[entry]), np.float64(weight[entry])
            size += abs(amount)
            for link in range(links.shape[1]):
                other = np.uint32(links[item, link])
                linked[other] += amount * strengths[item, link]
                touched[other // np.uint32(WIDTH)] = 1
            if hide_seen:
                linked[slots[1, item]], touched[slots[1, item] // WIDTH] = -np.inf, 1
            amount *= inward[item]
            for axis in range(rank):
                taste[axis] += amount * vectors[item, axis]
        square = 0.0
        for stage in range(stages - 1, -1, -1):
            for axis in range(stage * WIDTH, (stage + 1) * WIDTH):
                taste[axis] *= gains[axis]
                rough[axis] = taste[axis]
                square += taste[axis] ** 2
            rough[rank + stage] = np.sqrt(square)

        popular = crowd * size + start / (1 + (size / OUTGROWN) ** 2)  # `Blend.popularity`
        floor = -np.inf if size else np.inf
        for tile in range(count):
            ceiling = rough[rank] * ceilings[0, tile] + max(popular, 0) * ceilings[1, tile]
            if not touched[tile] and 1.001 * ceiling < floor:
                continue
            # Room for float32's rounding. No list is so bad that -3e38 makes it.
            bar = np.float32(max(floor - 1e-4 * (ceiling + abs(floor)), -3e38) if size else np.inf)
            first = tile * WIDTH
            for lane in range(WIDTH):
                sums[0, lane] = linked[first + lane] + popular * crowds[first + lane]
            even, odd, hopeful = load(sums, 0), fill(0), 0
            for stage in range(stages):
                row = (tile * stages + stage) * _STAGE
                store(sums, 0, even + odd + fill(rough[rank + stage]) * load(tiles, row))
                hopeful = 0
                for lane in range(WIDTH):
                    hopeful |= sums[0, lane] >= bar
                if not hopeful:
                    break
                for axis in range(0, WIDTH, 2):
                    at = np.uint64(stage * WIDTH + axis)
                    even = even + fill(rough[at]) * load(tiles, row + 1 + axis)
                    odd = odd + fill(rough[at + np.uint64(1)]) * load(tiles, row + 2 + axis)
            store(sums, 0, even + odd)
            for lane in range(WIDTH if hopeful else 0):
                item = slots[0, first + lane]
                if sums[0, lane] < bar or item < 0 or excluded[item]:
                    continue
                exact = 0.0
                for axis in range(rank):
                    exact += taste[axis] * vectors[item, axis]
                extra = linked[first + lane] + popular * crowds[first + lane]
                score, place = np.float64(np.float32(exact * outward[item] + extra)), n
                while place and (scores[user, place - 1], item) < (score, best[user, place - 1]):
                    if place < n:
                        best[user, place] = best[user, place - 1]
                        scores[user, place] = scores[user, place - 1]
                    place -= 1
                if place < n:
                    best[user, place], scores[user, place] = item, score
                floor = scores[user, n - 1]
            if touched[tile]:
                touched[tile] = 0
                for lane in range(WIDTH):
                    linked[first + lane] = 0

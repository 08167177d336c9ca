"""Counts of item pairs, in a table whose size does not grow with the catalogue.

The commonest items' pairs have a cell each, and the other pairs are hashed into the rest, as in a
count-min sketch of one row (Cormode and Muthukrishnan 2005). Nearly all of the table is noise, so
collisions cost little. A second round spends its budget on the cells that the first made probable.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, ClassVar

import numpy as np

from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute.weights import damped, preference_of
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Floats, Ints, scattered
from kinhash.rounds.census import CLEAR, Census
from kinhash.rounds.parts import BLURRED_NORM, Part, Task
from kinhash.rounds.releases import Release, Scale

# Weights are whole numbers up to this, so that every machine plans the same ones.
FULL = 255
# About this many pairs are held at a time.
_BLOCK = 1 << 22


@dataclass(frozen=True, eq=False)
class PairCounts(Release):
    """One row of cells, in which `cells_of` finds a pair of items."""

    stored_as = "pairs of {head} and {tail}, salt {salt}, norm {norm}, damping {damping}"
    stored_arrays: ClassVar = {name: name for name in ("ranked", "weights", "categories", "gates")}

    head: int  # items whose pairs have a cell each
    tail: int  # cells for the other pairs
    salt: int  # of their hash, so that syncs have different collisions
    norm: int  # to which a user is clipped. At 1, every user with a pair is scaled to it.
    damping: int  # of common items' weights. At 0, the table keeps its low-rank structure.
    ranked: Ints  # the position in `items` of the item at each place, commonest first
    weights: Array  # uint8, by place; a pair weighs as the product of its items'
    categories: Ints  # int32, by place; see `divisors`
    # In a second count, uint8 (cells,): a further weight. Cells where it is 0 are not in `total`.
    gates: Array


def cells_of(head: int, tail: int, salt: int, one: Ints, other: Ints) -> Ints:
    """The cell of each pair of different items, which are given by their places in the table."""
    low, high = np.minimum(one, other).astype(np.int64), np.maximum(one, other).astype(np.int64)
    cells = high * (high - 1) // 2 + low
    far = high >= head
    hashed = mix(cells[far].view(np.uint64) + np.uint64(salt << 40)) % np.uint64(max(tail, 1))
    cells[far] = pairs_among(head) + hashed.view(np.int64)
    return cells


def divisors(categories: Ints, one: Ints, other: Ints) -> Ints:
    """What each pair's weight is divided by. Items are given by their places in the table."""
    return np.where(categories[one] == categories[other], 1, settings.ACROSS_CATEGORIES)


def count_head(census: Census, share: float, deviation: float) -> Task:
    """For long histories: count all pairs of the items whose rows will stand above the noise.

    `deviation` is that of a cell's noise, in the unit of the census's counts.
    """
    items, counts = _commonest(census, settings.HEAD)
    items = items[counts > settings.HEAD_SNR * deviation * np.sqrt(np.arange(len(items)) + 1)]
    if len(items) > 1:
        yield [_Table.of(census, items).part()], share


def count_pairs(census: Census, share: float) -> Task:
    """Count once under "aggregate". Under "dp", count, and count the probable pairs again."""
    items, counts = _commonest(census, settings.MOST_ITEMS)
    if len(items) < 2:
        return
    table = replace(_Table.of(census, items), ordered=bool(census.terms.ordered))
    if census.exact:
        yield [table.part()], share
        return
    # An item's weight rises until its count stands clear of the noise, and is damped from there.
    clear = CLEAR * math.sqrt(census.counts.variance)
    weights = damped(counts, clear, settings.DAMPING) * (counts / clear).clip(max=1)
    table = replace(table, weights=_whole(weights), damping=settings.DAMPING)
    table = replace(table, categories=_categories(census)[items])
    (first,) = yield [table.part()], share / 2
    totals = first.total[0].astype(np.float64)
    hashed = totals[pairs_among(table.head) :]
    hashed -= math.fsum(hashed) / max(table.tail, 1)  # what collisions add to a cell
    # A cell's weight rises with its first total, until that stands clear of the noise.
    gates = _whole(totals / (CLEAR * math.sqrt(first.variance)))
    if gates.any():
        yield [replace(table, gates=gates).part()], share / 2


def _commonest(census: Census, most: int) -> tuple[Ints, Floats]:
    """Items whose counts pass the noise's standard deviation, in order, and those counts."""
    counts = np.where(census.allowed.any(axis=1), census.counts.total[:, 0], 0)
    size = min(int(np.count_nonzero(counts > math.sqrt(census.counts.variance))), most)
    items = np.argsort(-counts, kind="stable")[:size]
    return items, counts[items]


def _categories(census: Census) -> Ints:
    """The number of each item's category. The items without one are together in category 0."""
    lists, catalogue = census.terms.categories.values(), census.earlier.items
    at = catalogue.positions(list(chain(*lists)))
    numbers = np.repeat(np.arange(len(lists), dtype=np.int32) + 1, list(map(len, lists)))
    return scattered(numbers[at >= 0], at[at >= 0], len(catalogue))


def _whole(weights: Floats) -> Array:
    return np.ceil(weights.clip(0, 1) * FULL).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class _Table:
    """The plan of one count. All of it is public. `PairCounts` describes the fields."""

    items: Ints  # positions in the catalogue, commonest first
    head: int
    tail: int
    salt: int
    weights: Array
    categories: Ints
    gates: Array
    scales: tuple[Scale, ...]
    exact: bool
    damping: int = 0
    ordered: bool = False

    @staticmethod
    def of(census: Census, items: Ints) -> _Table:
        """A first count of all of a user's pairs, with even weights."""
        head, salt = min(settings.HEAD, len(items)), len(census.earlier.releases)
        tail = min(pairs_among(len(items)) - pairs_among(head), settings.TAIL_CELLS)
        even = _whole(np.ones(len(items))), np.zeros(len(items), np.int32), _whole(np.zeros(0))
        return _Table(items, head, tail, salt, *even, census.terms.scales, census.exact)

    def part(self) -> Part:
        name, cells = "pairs", pairs_among(self.head) + self.tail
        if len(self.gates):
            name, cells = "probable pairs", int(np.count_nonzero(self.gates))
        made: dict[str, Any] = {"entries": self._entries, "release": self._release}
        return Part(name, np.sort(self.items), cells, None, kept=True, blurred=True, **made)

    def _release(
        self, items: Ids, total: Floats, variance: float, users: float, sync: int
    ) -> PairCounts:
        ranked = np.sort(self.items).searchsorted(self.items).astype(np.int32)
        norm = BLURRED_NORM if self.exact else 1
        numbers = self.head, self.tail, self.salt, norm, self.damping
        arrays = ranked, self.weights, self.categories, self.gates
        return PairCounts(items, total.astype(np.float32), variance, users, sync, *numbers, *arrays)

    def _entries(self, events: Interactions) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Each user's cells. Under "dp" their norm is at least 1, so clipping scales it to 1."""
        user, place, liked, partners = self._histories(events)
        sent = np.cumsum(self.gates > 0, dtype=np.int32) - 1
        weight = np.ceil(self.weights[place] * liked).astype(np.int64)
        firsts = np.flatnonzero(np.diff(user, prepend=-1))
        blocks = (np.cumsum(partners) - partners + np.arange(len(user)))[firsts] // _BLOCK
        edges = firsts[np.flatnonzero(np.diff(blocks, prepend=-1))]
        for start, stop in pairwise([*edges.tolist(), len(user)]):
            counts = partners[start:stop]
            one = np.repeat(np.arange(start, stop), counts)
            other = one + 1 + np.arange(len(one)) - np.repeat(np.cumsum(counts) - counts, counts)
            different = place[one] != place[other]
            one, other = one[different], other[different]
            cell = cells_of(self.head, self.tail, self.salt, place[one], place[other])
            # Of a user's pairs that share a cell, the heaviest stays: it is sorted last.
            divisor = divisors(self.categories, place[one], place[other])
            product = -(-weight[one] * weight[other] // divisor)
            keys = (user[one] - user[start]) << 40 | cell << 16 | product
            keys.sort()
            keys = keys[np.diff(keys >> 16, append=-1) != 0]
            cell, value = keys >> 16 & 0xFFFFFF, (keys & 0xFFFF).astype(np.float64)
            if len(self.gates):
                value *= self.gates[cell]
                cell = np.where(value > 0, sent[cell], -1)
            starts = keys.searchsorted(np.arange(user[stop - 1] - user[start] + 2) << 40)
            yield starts, cell.astype(np.int32), value / FULL**2 if self.exact else value

    def _histories(self, events: Interactions) -> tuple[Ints, Ints, Floats, Ints]:
        """For each event in turn: its user, its item's place, its weight and its partners.

        Those are the events that follow it directly.
        """
        pairs, places = events.pairs, np.full(len(events.items), -1)
        places[self.items] = np.arange(len(self.items))
        user, item, liked = pairs.user, pairs.item, preference_of(pairs, self.scales)
        # Within a step the order is by lot, which the user's own items decide.
        lots = np.zeros(pairs.user_count, dtype=np.uint64)
        np.add.at(lots, user, mix(item.astype(np.uint64)))
        step = np.zeros(len(user), dtype=np.int32)
        if self.ordered:
            user, item, liked, step = events.user, events.item, events.by_event(liked), events.steps
        used = np.flatnonzero((places[item] >= 0) & (liked > 0))
        moment = user[used].astype(np.int64) << 32 | step[used]
        order = np.lexsort((mix(lots[user[used]] + item[used].astype(np.uint64)), moment))
        used, moment = used[order], moment[order]
        near = moment.searchsorted(moment + settings.REACH, "right") - np.arange(len(used)) - 1
        user = np.cumsum(np.diff(moment >> 32, prepend=-1) > 0)
        return user, places[item[used]], liked[used], near.clip(max=settings.PARTNERS)


def pairs_among(items: int) -> int:
    """How many pairs this many items make."""
    return items * (items - 1) // 2

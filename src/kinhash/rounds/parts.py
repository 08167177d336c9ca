"""A round of sums over users, and the one function that makes a contribution to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.privacy.clipping import BOUND, Outer, clipped_sum
from kinhash.rounds.releases import Total

# Exact sums are fixed-point numbers under a bound that no real history reaches.
_EXACT_UNIT, _EXACT_BOUND = 2**16, 2**30
_SUMMED_UNIT = 2**28

Make: TypeAlias = Callable[[Any], tuple[Floats | None, Floats]]


@dataclass(frozen=True, eq=False)
class Part:
    """One statistic: the sum over users of (row) x (key), each clipped to norm 1 under "dp".

    `make` takes some users' events over the catalogue. It returns a row entry for each of their
    `pairs` and a key for each user. It is a module-level function, or a partial of one over public
    values. It treats each user apart, down to the rounding, so it uses no dense matrix product
    across users. A part with no `items` sums the keys alone, and its row is None.
    """

    name: str  # for the operator's log
    items: Ints | None  # ascending positions in the catalogue; other items' entries are dropped
    width: int
    make: Make | None
    weight: float = 1.0  # its claim on the round's budget, against the other parts'
    release: Callable[..., Total] = Total  # the total's type, with its own fields filled in
    kept: bool = False  # True for a `Release` that outlasts its sync
    # Work that several parts share. It is done once, and `make` takes its result for the events.
    prepare: Callable[[Interactions], Any] | None = None
    # The rest serve "aggregate" alone, which needs no bound on one user.
    summed: Callable[[Interactions], Floats] | None = None  # in place of `make`: the sum itself
    cells: Mask | None = None  # (items, width); nothing is sent for a cell that is False
    members: bool = False  # each member sends 1 where its sum is positive, to count members

    @property
    def rows(self) -> int:
        return 1 if self.items is None else len(self.items)


@dataclass(frozen=True, eq=False)
class Round:
    """Statistics that travel as one integer vector."""

    name: str
    parts: tuple[Part, ...]
    share: float  # of the sync's budget; a sync's rounds add up to at most 1
    exact: bool = False  # "aggregate": no noise follows, so nothing is clipped

    @property
    def size(self) -> int:
        """The vector's length."""
        return sum(part.rows * part.width for part in self.parts)

    @property
    def bound(self) -> int:
        """The most that one user adds to the vector's norm."""
        return _EXACT_BOUND * len(self.parts) if self.exact else BOUND

    def unit(self, part: Part) -> int:
        """The integer that stands for 1 in a part."""
        whole = sum(other.weight for other in self.parts)
        if self.exact:
            return _EXACT_UNIT if part.summed is None else _SUMMED_UNIT
        return math.isqrt(int(BOUND**2 * part.weight / whole))

    def facts(self) -> list[str | bytes]:
        """What members must have planned alike for their vectors to add up."""
        facts: list[str | bytes] = [f"{self.name} {self.size} {self.bound}"]
        for part in self.parts:
            facts.append(f"{part.name} {part.rows} {part.width} {self.unit(part)}")
            if part.items is not None:
                facts.append(part.items.astype("<i8").tobytes())
            if part.cells is not None:
                facts.append(part.cells.tobytes())
        return facts

    def contribution(self, events: Shards, norm: int = BOUND) -> Ints:
        """The sum of these users' clipped vectors, before noise.

        `events` lie over the catalogue, with values clamped, and every user has at least one.
        Users who cannot afford the whole round are scaled down to a smaller `norm`.
        """
        vector = sum(events.map(self._clipped, norm), np.zeros(self.size, dtype=np.int64))
        for part, block in zip(self.parts, self.blocks(vector), strict=True):
            if part.members:
                block[:] = (block > 0) * self.unit(part)
            if part.cells is not None:
                block *= part.cells
        return vector

    def _clipped(self, events: Interactions, norm: int) -> Ints:
        if not len(events):
            return np.zeros(self.size, dtype=np.int64)
        shared = dict.fromkeys(part.prepare for part in self.parts)
        given = {work: work(events) if work else events for work in shared}
        if self.exact:
            return np.concatenate([self._exact(p, events, given[p.prepare]) for p in self.parts])
        return clipped_sum([self._outer(p, events, given[p.prepare], norm) for p in self.parts])

    def _exact(self, part: Part, events: Interactions, given: Any) -> Ints:
        if part.summed is None:
            return clipped_sum([self._outer(part, events, given, BOUND)])
        return np.rint(part.summed(given).ravel() * np.float64(_SUMMED_UNIT)).astype(np.int64)

    def _outer(self, part: Part, events: Interactions, given: Any, norm: int) -> Outer:
        assert part.make is not None
        users, (row, key) = len(events.users), part.make(given)
        if part.items is None:
            starts, slot, row = np.arange(users + 1), np.zeros(users, np.int32), np.ones(users)
        else:
            slots = np.full(len(events.items), -1, dtype=np.int32)
            slots[part.items] = np.arange(part.rows)
            starts, slot = events.pairs.starts, slots[events.pairs.item]
        row = np.ascontiguousarray(row, dtype=np.float64).reshape(len(slot))
        key = np.ascontiguousarray(key, dtype=np.float64).reshape(users, part.width)
        unit = self.unit(part) * norm // BOUND
        return Outer(starts, slot, row, key, part.rows, unit, _EXACT_BOUND if self.exact else unit)

    def blocks(self, vector: Ints) -> list[Ints]:
        """Each part's view of a vector."""
        ends = np.cumsum([part.rows * part.width for part in self.parts])
        blocks = np.split(vector, ends[:-1])
        return [b.reshape(p.rows, p.width) for p, b in zip(self.parts, blocks, strict=True)]

    def releases(self, total: Ints, variance: float, catalogue: Ids, sync: int) -> list[Any]:
        """A summed vector as its parts' typed totals. The caller fills in their `users`."""
        releases = []
        for part, block in zip(self.parts, self.blocks(total), strict=True):
            items = catalogue.take(np.arange(0) if part.items is None else part.items)
            unit = self.unit(part)
            releases.append(part.release(items, block / unit, variance / unit**2, 0.0, sync))
        return releases


R = TypeVar("R")

# Yields rounds, and is sent each one's totals, in the order and of the types of its parts.
Rounds: TypeAlias = Generator[Round, list[Any], R]
# The same for one task of a sync, such as ranking. It asks for parts and a share of its own budget.
Requests: TypeAlias = Generator[tuple[list[Part], float], list[Any], R]
Task: TypeAlias = Requests[None]
Tasks: TypeAlias = dict[Task, float]  # each with its claim on the budget, against the others'


def side_by_side(tasks: Tasks, budget: float, exact: bool) -> Rounds[None]:
    """Run tasks in shared rounds, within this share of the sync's budget."""
    whole = sum(tasks.values())
    answers: dict[Task, Any] = dict.fromkeys(tasks)
    for number in count(1):
        asked: dict[Task, list[Part]] = {}
        for task, totals in answers.items():
            with suppress(StopIteration):
                parts, share = task.send(totals)
                share *= budget * tasks[task] / whole / sum(part.weight for part in parts)
                asked[task] = [replace(part, weight=part.weight * share) for part in parts]
        if not asked:
            return
        together = tuple(chain(*asked.values()))
        share = sum(part.weight for part in together) * (1 - 1e-9)
        found = iter((yield Round(f"sketch {number}", together, share, exact)))
        answers = {task: list(islice(found, len(parts))) for task, parts in asked.items()}

"""A round of sums over users, and the one function that makes a contribution to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.privacy.accounting import BOUND, budget_for
from kinhash.privacy.clipping import Outer, clipped_sum
from kinhash.privacy.noise import Noise
from kinhash.rounds.releases import Total

# Exact sums are fixed-point numbers under a bound that no real history reaches.
_EXACT_UNIT, _EXACT_BOUND = 2**16, 2**30
# A blurred part is clipped to this norm, under the noise that epsilon 4 needs for a norm of 1.
BLURRED_NORM, BLURRED_BUDGET = 16, budget_for(4.0, 1e-6)

Make: TypeAlias = Callable[[Any], tuple[Floats | None, Floats]]
# Sparse vectors for one block of users after another: CSR starts, ascending cells, and values.
Entries: TypeAlias = Callable[[Any], Iterator[tuple[Ints, Ints, Floats]]]


def blurred_norms(lengths: Floats) -> Floats:
    """The norm of a user's pairs of so many items if each adds 1, up to a blurred part's bound."""
    return np.sqrt(lengths * (lengths - 1) / 2).clip(1, BLURRED_NORM)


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
    # In place of `make`, for one row of `width` cells.
    entries: Entries | None = None
    # The rest serve "aggregate" alone. Exact sums that are linear in the counts of item pairs can
    # be solved for single users' pairs, so such a part must be blurred: clipped and lightly noised.
    blurred: bool = False
    cells: Mask | None = None  # (items, width); nothing is sent for a cell that is False
    members: int = 0  # to count members, each sends 1 where it has at least this many users

    @property
    def rows(self) -> int:
        return 1 if self.items is None or self.entries else len(self.items)


@dataclass(frozen=True, eq=False)
class Round:
    """Statistics that travel as one integer vector."""

    name: str
    parts: tuple[Part, ...]
    share: float  # of the sync's budget; a sync's rounds add up to at most 1
    exact: bool = False  # "aggregate": unless the parts are blurred, nothing is clipped or noised

    @property
    def blur(self) -> tuple[int, int] | None:
        """For blurred parts, the norm and the cost from which their noise is sized."""
        if not (self.exact and any(part.blurred for part in self.parts)):
            return None
        return BOUND // BLURRED_NORM, max(1, int(self.share * BLURRED_BUDGET))

    def price(self, budget: int, members: int, colluders: int) -> tuple[int, Noise]:
        """What the round costs out of a sync's budget, and the noise that keeps it to that."""
        if self.blur:  # "aggregate" charges nothing, but blurs counts of pairs.
            return 0, Noise.sized(*self.blur, members, colluders)
        if self.exact:
            return 0, Noise(0, members, colluders)
        cost = max(1, int(self.share * budget))
        return cost, Noise.sized(self.bound, cost, members, colluders)

    @property
    def _unbounded(self) -> bool:
        return self.exact and not self.blur

    @property
    def size(self) -> int:
        """The vector's length."""
        return sum(part.rows * part.width for part in self.parts)

    @property
    def bound(self) -> int:
        """The most that one user adds to the vector's norm."""
        return _EXACT_BOUND * len(self.parts) if self._unbounded else BOUND

    def unit(self, part: Part) -> int:
        """The integer that stands for 1 in a part."""
        if self._unbounded:
            return _EXACT_UNIT
        whole = math.fsum(other.weight for other in self.parts)
        unit = math.isqrt(int(BOUND**2 * part.weight / whole)) // self._norm
        assert unit, f"{part.name} has too small a share of its round"
        return unit

    @property
    def _norm(self) -> int:
        """To which a user's part is clipped, unless the round is unbounded."""
        return BLURRED_NORM if self.exact else 1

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
                block[:] = (block > (part.members - 1) * self.unit(part)) * self.unit(part)
            if part.cells is not None:
                block *= part.cells
        return vector

    def _clipped(self, events: Interactions, norm: int) -> Ints:
        if not len(events):
            return np.zeros(self.size, dtype=np.int64)
        shared = dict.fromkeys(part.prepare for part in self.parts)
        given = {work: work(events) if work else events for work in shared}
        vector = np.zeros(self.size, dtype=np.int64)
        dense: list[tuple[Outer, Ints]] = []
        for part, block in zip(self.parts, self.blocks(vector), strict=True):
            if part.entries is None:
                dense.append((self._outer(part, events, given[part.prepare], norm), block))
                continue
            for starts, cell, value in part.entries(given[part.prepare]):
                key, scale = np.ones((len(starts) - 1, 1)), self._scale(part, norm)
                block += clipped_sum([Outer(starts, cell, value, key, part.width, *scale)])
        if dense:  # Together, so that a user who is not finite in one part adds to none.
            total = clipped_sum([outer for outer, _ in dense])
            for _, block in dense:
                block[:], total = total[: block.size].reshape(block.shape), total[block.size :]
        return vector

    def _scale(self, part: Part, norm: int) -> tuple[int, int]:
        """The integer that stands for 1, and the bound on one user's integer norm."""
        unit = self.unit(part) * norm // BOUND
        return unit, _EXACT_BOUND if self._unbounded else unit * self._norm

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
        return Outer(starts, slot, row, key, part.rows, *self._scale(part, norm))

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
    """Run tasks in shared rounds, within this share of the sync's budget.

    Under "aggregate" only blurred parts draw on the budget, and they travel apart from exact ones.
    """
    answers: dict[Task, Any] = dict.fromkeys(tasks)
    whole, numbers = math.fsum(tasks.values()), count(1)
    while answers:
        asked: dict[Task, list[Part]] = {}
        for task, totals in answers.items():
            with suppress(StopIteration):
                parts, share = task.send(totals)
                noisy = math.fsum(part.weight for part in parts if part.blurred or not exact)
                share *= budget * tasks[task] / whole / (noisy or 1)
                asked[task] = [replace(part, weight=part.weight * share) for part in parts]
        found: dict[Part, Any] = {}
        for blurred in (False, True):
            together = tuple(p for p in chain(*asked.values()) if (exact and p.blurred) == blurred)
            if together:
                share = math.fsum(part.weight for part in together) * (1 - 1e-9)
                totals = yield Round(f"sketch {next(numbers)}", together, share, exact)
                found.update(zip(together, totals, strict=True))
        answers = {task: [found[part] for part in parts] for task, parts in asked.items()}

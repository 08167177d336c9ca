"""The neighbour average: `sum(weight * value) / (sum(weight) + damping)` over an item's raters."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kinhash.algorithms.neighbours.pearson import csr
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.compiling import kernel
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.top_k import offer


@dataclass(frozen=True, eq=False)
class Links:
    """Some targets' neighbours, target by target."""

    starts: Ints  # int64 (targets + 1,)
    neighbour: Ints  # int32 (links,)
    weight: Floats  # float64 (links,)
    steps: dict[str, Array] = field(default_factory=dict)  # how each was found, for `explain`

    @cached_property
    def target(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def take(self, chosen: Mask | Ints) -> Links:
        """Some of the links. They must stay grouped by target."""
        starts = np.searchsorted(self.target[chosen], np.arange(len(self.starts)))
        steps = {name: step[chosen] for name, step in self.steps.items()}
        return Links(starts, self.neighbour[chosen], self.weight[chosen], steps)

    def strongest(self, count: int) -> Links:
        """Each target's heaviest links, heaviest first. A tie goes to the earlier neighbour."""
        target = self.target
        order = np.lexsort((self.neighbour, -self.weight, target))
        return self.take(order[np.arange(len(order)) - self.starts[target] < count])


def average(
    links: Links, rows: Pairs, damping: float = 0.0, zeros: bool = False, at: Pairs | None = None
) -> Floats:
    """Targets x items averages over the linked `rows`. NaN where no neighbour has the item.

    Args:
        links: Each target's neighbours among the rows.
        rows: One value column.
        damping: Draws an average with little weight behind it toward 0.
        zeros: Count a neighbour who lacks the item as a 0.
        at: Give only the averages at these entries, in any order of items, as a flat array.
    """
    targets, size = len(links.starts) - 1, rows.item_count
    if at is None:
        first = np.zeros(targets, dtype=np.int64)
        wanted, means = (
            (first, first + size, np.arange(size, dtype=np.int32)),
            np.empty(targets * size),
        )
    else:
        wanted, means = (at.starts[:-1], at.starts[1:], at.item), np.empty(len(at))
    lists, sums = (links.starts, links.neighbour, links.weight), np.zeros(2 * size)
    _over_links(*lists, *csr(rows), *wanted, float(damping), zeros, sums, means)
    return means.reshape(targets, size) if at is None else means


def average_at(weights: Floats, raters: Pairs, target: Ints, item: Ints, limit: int) -> Floats:
    """For single pairs, the average over the item's `limit` heaviest raters.

    Args:
        weights: Targets x users. Only users with a weight above 0 count.
        raters: The users' rows, `transposed`.
        target: Each pair's row of `weights`.
        item: Each pair's item.
        limit: A tie for the last place goes to the earlier user.
    """
    means = np.empty(len(item))
    pairs = target.astype(np.int32), item.astype(np.int32)
    weights = np.ascontiguousarray(weights, dtype=np.float64)
    _over_raters(weights, *csr(raters), *pairs, limit, means)
    return means


@kernel
def _mean(total: float, weight: float, damping: float) -> float:
    return total / (weight + damping) if weight > 0 else np.nan


@kernel
def _over_links(
    lists: Ints,
    neighbour: Ints,
    weight: Floats,
    starts: Ints,
    item: Ints,
    values: Floats,
    first_wanted: Ints,
    last_wanted: Ints,
    wanted: Ints,
    damping: float,
    zeros: bool,
    sums: Floats,  # each item's total and weight, side by side
    means: Floats,
) -> None:
    done = 0
    for target in range(len(lists) - 1):
        whole, touched = 0.0, 0
        for link in range(lists[target], lists[target + 1]):
            first, last, share = starts[neighbour[link]], starts[neighbour[link] + 1], weight[link]
            whole, touched = whole + share, touched + last - first
            # Unsigned positions spare Numba its test for negative ones.
            for entry in range(np.uint64(first), np.uint64(last)):
                at = np.uint64(2) * np.uint32(item[entry])
                total, present = sums[at] + share * values[entry], sums[at + np.uint64(1)] + share
                sums[at], sums[at + np.uint64(1)] = total, present
        for column in wanted[first_wanted[target] : last_wanted[target]]:
            means[done] = _mean(sums[2 * column], whole if zeros else sums[2 * column + 1], damping)
            done += 1
        if 8 * touched > len(sums):
            sums.fill(0)
            continue
        for link in range(lists[target], lists[target + 1]):
            for entry in range(starts[neighbour[link]], starts[neighbour[link] + 1]):
                sums[2 * item[entry]] = sums[2 * item[entry] + 1] = 0


@kernel
def _over_raters(
    weights: Floats,
    starts: Ints,
    rater: Ints,
    values: Floats,
    target: Ints,
    item: Ints,
    limit: int,
    means: Floats,
) -> None:
    heaviest, entries = np.empty(limit), np.empty(limit, dtype=np.int32)
    for pair in range(len(means)):
        row, first, held, floor = weights[target[pair]], starts[item[pair]], 0, 0.0
        for entry in range(starts[item[pair] + 1] - first):
            weight = row[rater[first + entry]]
            if weight > floor:
                held = offer(heaviest, entries, held, weight, np.int32(entry))
                floor = heaviest[-1] if held == limit else floor
        total, whole = 0.0, 0.0
        for at in range(held):
            total += heaviest[at] * values[first + entries[at]]
            whole += heaviest[at]
        means[pair] = _mean(total, whole, 0.0)

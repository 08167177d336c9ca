"""The neighbour average: `sum(weight * value) / (sum(weight) + damping)` over an item's raters."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kinhash.algorithms.neighbours.pearson import csr
from kinhash.caching import cached_property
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
        first, last = np.zeros(targets, dtype=np.int64), np.full(targets, size)
        wanted = np.arange(size, dtype=np.int32)
    else:
        first, last, wanted = at.starts[:-1], at.starts[1:], at.item
    lists, means = (links.starts, links.neighbour, links.weight), np.empty((last - first).sum())
    _over_links(*lists, *csr(rows), size, first, last, wanted, float(damping), zeros, means)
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
    size: int,
    first_wanted: Ints,
    last_wanted: Ints,
    wanted: Ints,
    damping: float,
    zeros: bool,
    means: Floats,
) -> None:
    sums, is_wanted = np.empty((size, 2)), np.zeros(size, dtype=np.uint8)  # total and weight
    done = 0
    for target in range(len(lists) - 1):
        columns, whole = wanted[first_wanted[target] : last_wanted[target]], 0.0
        for column in columns:
            sums[column, 0] = sums[column, 1] = 0
            is_wanted[column] = 1
        for link in range(lists[target], lists[target + 1]):
            first, last, share = starts[neighbour[link]], starts[neighbour[link] + 1], weight[link]
            whole += share
            # Unsigned positions spare Numba its test for negative ones.
            for entry in range(np.uint64(first), np.uint64(last)):
                at = np.uint32(item[entry])
                if is_wanted[at]:
                    sums[at, 0] += share * values[entry]
                    sums[at, 1] += share
        for column in columns:
            means[done] = _mean(sums[column, 0], whole if zeros else sums[column, 1], damping)
            is_wanted[column] = 0
            done += 1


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

"""Plain statistics of the data, which answer when a model has nothing personal to say."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.data.interactions import Interactions, Shards
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, scattered
from kinhash.kernels.threads import in_blocks
from kinhash.schema import stored

# An item's mean starts from this many values at the overall mean, so that one vote tops no list.
_DAMPING = 3
_BLOCK = 1 << 17  # pairs whose scratch arrays stay in the processor's cache


@stored("popularity", "item_means", "mean", "spread", "low", "high")
@dataclass(frozen=True, eq=False)
class Averages:
    """Means, spreads and ranges of the values, one column each."""

    popularity: Ints  # (items,), how many users have each item
    item_means: Floats  # (items, columns), damped
    mean: Floats
    spread: Floats
    low: Floats
    high: Floats

    @staticmethod
    def of(data: Shards) -> Averages:
        blocks = [block for part in data.map(_sums) for block in part]
        popularity, counts, sums, squares, low, high = map(np.array, zip(*blocks, strict=True))
        sizes, totals = counts.sum(axis=1), sums.sum(axis=1)  # (blocks, columns)
        for name, count in zip(data.schema.names, measured := sizes.sum(axis=0), strict=True):
            if not count:
                raise KinhashError(f'no row has a usable "{name}"; a model needs at least one')
        mean = totals.sum(axis=0) / measured
        # Each block's squares lie about its own mean, so that no large offset swamps them.
        squares += sizes * (totals / sizes.clip(1) - mean) ** 2
        spread = np.sqrt(squares.sum(axis=0) / measured)
        item_means = (sums.sum(axis=0) + _DAMPING * mean) / (counts.sum(axis=0) + _DAMPING)
        spread, low, high = np.where(spread > 0, spread, 1.0), low.min(axis=0), high.max(axis=0)
        return Averages(popularity.sum(axis=0), item_means, mean, spread, low, high)

    def widened(self, at: Ints, count: int) -> Averages:
        """Over `count` items, of which these are `at` some positions and the rest have no event."""
        means = np.tile(self.mean, (count, 1))
        means[at] = self.item_means
        return replace(self, popularity=scattered(self.popularity, at, count), item_means=means)

    def guess(self, item: Ints, column: int) -> Floats:
        """Each item's mean, or the overall mean for position -1."""
        return np.where(item >= 0, self.item_means[item, column], self.mean[column])


def _sums(part: Interactions) -> list[tuple[Floats, ...]]:
    """By block: each item's users, counts and sums, and each column's squares, low and high."""
    pairs = part.pairs

    def of_block(start: int, stop: int) -> tuple[Floats, ...]:
        item, size = pairs.item[start:stop].astype(np.intp), pairs.item_count
        popularity = np.bincount(item, minlength=size)
        columns = []
        for values in pairs.values[start:stop].T:
            if (absent := np.isnan(values)).any():
                at, values = item[~absent], values[~absent]
                counts = np.bincount(at, minlength=size)
            else:
                at, counts = item, popularity
            squares = values.var() * len(values) if len(values) else 0.0
            ends = values.min(initial=np.inf), values.max(initial=-np.inf)
            columns.append((counts, np.bincount(at, values, size), squares, *ends))
        if part.schema.kind == "implicit":  # An item that a user does not want is no choice.
            popularity = np.bincount(item[pairs.values[start:stop, 0] > 0], minlength=size)
        return popularity, *(np.stack(field, axis=-1) for field in zip(*columns, strict=True))

    return in_blocks(of_block, max(len(pairs), 1), max(_BLOCK, 8 * pairs.item_count))

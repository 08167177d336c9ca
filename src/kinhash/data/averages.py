"""Plain statistics of the data, which answer when a model has nothing personal to say."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.data.interactions import Interactions, Shards
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, scattered
from kinhash.kernels.threads import in_blocks
from kinhash.schema import stored

# An item's or user's mean starts from this many imagined values at the overall mean.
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
        parts = [block for blocks in data.map(_sums) for block in blocks]
        popularity, counts, sums, squares = (np.sum([p[at] for p in parts], 0) for at in range(4))
        measured = counts.sum(axis=0)
        for name, count in zip(data.schema.names, measured, strict=True):
            if not count:
                raise KinhashError(f'no row has a usable "{name}"; a model needs at least one')
        mean = sums.sum(axis=0) / measured
        # Each part's squares lie about its own mean, which keeps a large offset from swamping them.
        squares = (
            squares
            + sum(part[2].sum(axis=0) ** 2 / part[1].sum(axis=0).clip(1) for part in parts)
            - mean**2 * measured
        )
        spread = np.sqrt(squares.clip(0) / measured)
        return Averages(
            popularity,
            (sums + _DAMPING * mean) / (counts + _DAMPING),
            mean,
            np.where(spread > 0, spread, 1.0),
            np.min([part[4] for part in parts], axis=0),
            np.max([part[5] for part in parts], axis=0),
        )

    def widened(self, at: Ints, count: int) -> Averages:
        """Over `count` items, of which these are `at` some positions and the rest have no event."""
        means = np.tile(self.mean, (count, 1))
        means[at] = self.item_means
        return replace(self, popularity=scattered(self.popularity, at, count), item_means=means)

    def guess(self, item: Ints, column: int) -> Floats:
        """Each item's mean, or the overall mean for position -1."""
        return np.where(item >= 0, self.item_means[item, column], self.mean[column])


def _sums(part: Interactions) -> list[tuple[Floats, ...]]:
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

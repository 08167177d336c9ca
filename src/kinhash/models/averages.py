"""Plain statistics of the data, which answer when a model has nothing personal to say."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.data.arrays import Floats, Ints
from kinhash.data.interactions import Interactions, Shards
from kinhash.errors import KinhashError

# An item's or user's mean starts from this many imagined values at the overall mean.
_DAMPING = 3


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
        parts = list(data.map(_sums))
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

    def guess(self, item: Ints, column: int) -> Floats:
        """Each item's mean, or the overall mean for position -1."""
        return np.where(item >= 0, self.item_means[item, column], self.mean[column])


def _sums(part: Interactions) -> tuple[Ints, Ints, Floats, Floats, Floats, Floats]:
    size = len(part.items)
    columns = [part.pairs.measured(column) for column in range(len(part.schema.names))]
    return (
        np.bincount(part.pairs.item, minlength=size),
        np.stack([np.bincount(c.item, minlength=size) for c in columns], axis=1),
        np.stack([np.bincount(c.item, c.values[:, 0], size) for c in columns], axis=1),
        np.array([c.values.var() * len(c) if len(c) else 0.0 for c in columns]),
        np.array([c.values.min(initial=np.inf) for c in columns]),
        np.array([c.values.max(initial=-np.inf) for c in columns]),
    )

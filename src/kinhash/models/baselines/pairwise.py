"""What the baselines share: they keep the rows, and work each answer out when it is asked for."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from kinhash.data.averages import Averages
from kinhash.data.ids import Ids, mix
from kinhash.kernels.arrays import Array, Floats, Ints, distinct_numbers
from kinhash.kernels.sparse import Pairs
from kinhash.models.base import Model
from kinhash.models.state import Inputs, Query, State
from kinhash.schema import stored


@stored()
@dataclass(frozen=True)
class Nothing:
    """What a baseline learns beyond the rows."""


@dataclass(kw_only=True, eq=False)
class Baseline(Model[Nothing]):
    """A model that answers from the rows alone."""

    Learned = Nothing

    def _learn(self, inputs: Inputs, averages: Averages) -> Nothing:
        return Nothing()


@dataclass(kw_only=True, eq=False)
class Pairwise(Baseline):
    """A baseline that is one formula for a user and an item."""

    @abstractmethod
    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        """Predictions for the query's users at `row`, which broadcasts against `item`."""

    def _score(self, state: State[Nothing], query: Query, column: int) -> Floats:
        shape = len(query.users), len(state.data.items)
        row, item = np.ogrid[: shape[0], : shape[1]]
        return np.broadcast_to(self._at(state, query, row, item, column), shape).copy()

    def _predict(self, state: State[Nothing], user: Ints, item: Ints, column: int) -> Floats:
        users, row = distinct_numbers(user)
        return self._at(state, Query(users), row, item, column)


def means(group: Ints, values: Floats, groups: int) -> Floats:
    """Each group's mean, NaN for an empty one."""
    counts = np.bincount(group, minlength=groups)
    return np.bincount(group, values, groups) / np.where(counts > 0, counts, np.nan)


def uniform(rows: Pairs, items: Ids, row: Ints, item: Ints, seed: int) -> Floats:
    """A number in [0, 1) for each pair, fixed by the seed, the item and the row's set of items.

    So neither the order of rows nor other users matter, and a visitor draws like a stored user.
    """
    sums: Array = np.cumsum(np.append(np.uint64(0), items.hashes[rows.item]))
    salt = mix(np.array([seed % 2**64], dtype=np.uint64))
    keys = mix(np.diff(sums[rows.starts]) ^ salt)
    return (mix(keys[row] + items.hashes[item]) >> np.uint64(11)) * 2.0**-53

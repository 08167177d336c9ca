"""Baselines that look at no neighbour, and what all baselines share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kinhash.data.averages import Averages
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Floats, Ints, distinct_numbers
from kinhash.kernels.sparse import Pairs
from kinhash.models.base import Model
from kinhash.models.lists import Weights, ascending
from kinhash.models.state import Inputs, Query, State
from kinhash.schema import stored


@stored()
@dataclass(frozen=True)
class Nothing:
    """What a baseline learns beyond the rows."""


Fitted: TypeAlias = State[Nothing]


class Baseline(Model[Nothing]):
    """A model that keeps the rows, and works each answer out when it is asked for."""

    Learned = Nothing

    def _learn(self, inputs: Inputs, averages: Averages) -> Nothing:
        return Nothing()


class Pairwise(Baseline):
    """A baseline that is one formula for a user and an item."""

    @abstractmethod
    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        """Predictions for the query's users at `row`, which broadcasts against `item`."""

    def _score(self, state: Fitted, query: Query, column: int) -> Floats:
        shape = len(query.users), len(state.data.items)
        row, item = np.ogrid[: shape[0], : shape[1]]
        return np.broadcast_to(self._at(state, query, row, item, column), shape).copy()

    def _predict(self, state: Fitted, user: Ints, item: Ints, column: int) -> Floats:
        users, row = distinct_numbers(user)
        return self._at(state, Query(users), row, item, column)


class Random(Pairwise):
    """A value drawn evenly from the range of the data."""

    name = "random"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        drawn = uniform(state.rows(query), state.data.items, row, item, self.seed)
        if state.data.schema.kind == "implicit":
            return drawn
        low, high = state.averages.low[column], state.averages.high[column]
        return low + drawn * (high - low)


class Popularity(Pairwise):
    """The items that most users have, the same for everyone."""

    name = "popularity"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        return self._guess(state, np.full_like(item, -1), item, column)

    def _rank(self, state: Fitted, query: Query, weights: Weights) -> Floats:
        return np.tile(self._rank_unknown(state, weights), (len(query.users), 1))

    def _rank_unknown(self, state: Fitted, weights: Weights) -> Floats:
        share = state.averages.popularity / len(state.data.users)
        return 1 - share if ascending(state, weights) else share


class UserMean(Pairwise):
    """The mean of the user's own values."""

    name = "user-mean"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        return user_means(state, query, column)[row]


class ItemMean(Pairwise):
    """The mean of the item's values."""

    name = "item-mean"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        return state.data.kept(item_means, column)[item]


class WSRec(Pairwise):
    """Halfway between the user's mean and the item's, as the LSH paper describes WSRec."""

    name = "wsrec"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        of_items = state.data.kept(item_means, column)
        return (user_means(state, query, column)[row] + of_items[item]) / 2


def user_means(state: Fitted, query: Query, column: int) -> Floats:
    """The mean value of each of a query's users."""
    rows = state.rows(query).measured(column)
    return means(rows.user, rows.values[:, 0], rows.user_count)


def item_means(data: Interactions, column: int) -> Floats:
    """Each item's mean value."""
    rows = data.pairs.measured(column)
    return means(rows.item, rows.values[:, 0], rows.item_count)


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

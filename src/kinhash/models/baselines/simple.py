"""Baselines that look at no neighbour."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.models.baselines.pairwise import Nothing, Pairwise, means, uniform
from kinhash.models.lists import Weights, ascending
from kinhash.models.state import Query, State


@dataclass(kw_only=True, eq=False)
class Random(Pairwise):
    """A value drawn evenly from the range of the data."""

    name = "random"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        drawn = uniform(state.rows(query), state.data.items, row, item, self.seed)
        if state.data.schema.kind == "implicit":
            return drawn
        low, high = state.averages.low[column], state.averages.high[column]
        return low + drawn * (high - low)


@dataclass(kw_only=True, eq=False)
class Popularity(Pairwise):
    """The items that most users have, the same for everyone."""

    name = "popularity"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        return self._guess(state, np.full_like(item, -1), item, column)

    def _rank(self, state: State[Nothing], query: Query, weights: Weights) -> Floats:
        return np.tile(self._rank_unknown(state, weights), (len(query.users), 1))

    def _rank_unknown(self, state: State[Nothing], weights: Weights) -> Floats:
        share = state.averages.popularity / len(state.data.users)
        return 1 - share if ascending(state, weights) else share


@dataclass(kw_only=True, eq=False)
class UserMean(Pairwise):
    """The mean of the user's own values."""

    name = "user-mean"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        return user_means(state, query, column)[row]


@dataclass(kw_only=True, eq=False)
class ItemMean(Pairwise):
    """The mean of the item's values."""

    name = "item-mean"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        return state.data.kept(item_means, column)[item]


@dataclass(kw_only=True, eq=False)
class WSRec(Pairwise):
    """Halfway between the user's mean and the item's, as the LSH paper describes WSRec."""

    name = "wsrec"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        of_items = state.data.kept(item_means, column)
        return (user_means(state, query, column)[row] + of_items[item]) / 2


def user_means(state: State[Nothing], query: Query, column: int) -> Floats:
    """The mean value of each of a query's users."""
    rows = state.rows(query).measured(column)
    return means(rows.user, rows.values[:, 0], rows.user_count)


def item_means(data: Interactions, column: int) -> Floats:
    """Each item's mean value."""
    rows = data.pairs.measured(column)
    return means(rows.item, rows.values[:, 0], rows.item_count)

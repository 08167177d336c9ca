"""User-based and item-based collaborative filtering with Pearson's correlation."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.neighbours.pearson import centred, transposed
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.models.baselines.neighbourhood import (
    Nearest,
    RatingMatrix,
    around_user_means,
    over_items,
    over_users,
    pearson,
)
from kinhash.models.baselines.pairwise import Nothing
from kinhash.models.baselines.simple import item_means, user_means
from kinhash.models.state import Query, State


@dataclass(kw_only=True, eq=False)
class UPCC(Nearest):
    """The user's mean, moved as the most similar of the item's raters moved from theirs."""

    name = "upcc"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        table = state.data.kept(around_user_means, column)
        rows, means = centred(state.rows(query).measured(column))
        moves = over_users(pearson, table, rows, query.users, row, item, self.neighbours)
        return possible(state, means[row] + moves, column)

    def _guess(self, state: State[Nothing], user: Ints, item: Ints, column: int) -> Floats:
        return own_mean_or(super()._guess(state, user, item, column), state, user, column)


@dataclass(kw_only=True, eq=False)
class IPCC(Nearest):
    """The item's mean, moved as the user moved from the means of the most similar items."""

    name = "ipcc"

    def _similarity(self, state: State[Nothing], targets: Pairs, others: Pairs) -> Floats:
        return pearson(targets, others)

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        table = state.data.kept(_around_item_means, column)
        means = state.data.kept(item_means, column)
        rows = state.rows(query).measured(column)
        rows = replace(rows, values=rows.values - means[rows.item, None]).measured()
        moves = over_items(
            lambda *both: self._similarity(state, *both), table, rows, row, item, self.neighbours
        )
        return possible(state, means[item] + moves, column)

    def _guess(self, state: State[Nothing], user: Ints, item: Ints, column: int) -> Floats:
        general = super()._guess(state, user, item, column)
        if state.data.schema.kind == "implicit":
            return general
        means = state.data.kept(item_means, column)[item]
        return np.where((item >= 0) & ~np.isnan(means), means, general)


def possible(state: State[Nothing], predicted: Floats, column: int) -> Floats:
    """Where all values are positive, a prediction that is not counts as no answer."""
    if state.averages.low[column] > 0:
        predicted[predicted <= 0] = np.nan
    return predicted


def own_mean_or(general: Floats, state: State[Nothing], user: Ints, column: int) -> Floats:
    """Each known user's mean value, and the general guess for the others."""
    if state.data.schema.kind == "implicit" or not (known := user >= 0).any():
        return general
    users, row = np.unique(user[known], return_inverse=True)
    means = user_means(state, Query(users), column)[row]
    general[known] = np.where(np.isnan(means), general[known], means)
    return general


def _around_item_means(data: Interactions, column: int) -> RatingMatrix:
    columns = centred(transposed(data.pairs.measured(column)))[0]
    return RatingMatrix(transposed(columns), columns)

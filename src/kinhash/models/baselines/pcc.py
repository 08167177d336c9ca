"""Collaborative filtering with Pearson's correlation, and two private variants of it.

Similarities are worked out a block at a time, so no users x users array is ever held.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from kinhash.algorithms.neighbours.averaging import average_at
from kinhash.algorithms.neighbours.pearson import Overlap, centred, overlap_with_all, transposed
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.kernels.arrays import Floats, Ints, distinct_numbers, grouped
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.models.baselines.simple import Fitted, Pairwise, item_means, means, uniform, user_means
from kinhash.models.state import Query

_CELLS = 1 << 16  # similarities in a block
# P-UIPCC's published settings: its noise in the user's standard deviations, and its blend.
_NOISE, _USER_SHARE = 0.5, 0.9
_LARGEST = 2**16  # PPICF's terms are whole numbers under its square, so their sums are exact.

Similarity: TypeAlias = Callable[[Ints], Floats]  # of some targets with all others


class RatingMatrix(NamedTuple):
    """The same entries, listed both ways."""

    by_user: Pairs
    by_item: Pairs


@dataclass(kw_only=True, eq=False)
class Nearest(Pairwise):
    """A baseline that takes a weighted mean over the most similar `neighbours`."""

    neighbours: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("neighbours", self.neighbours, least=1)

    def _mean(self, like: Similarity, own: Ints, given: Pairs, target: Ints, at: Ints) -> Floats:
        """For each `target`, the mean of row `at` of `given`, over the columns most `like` it.

        `own` gives each target's column, or -1: nobody is their own neighbour.
        """
        shape = np.broadcast_shapes(target.shape, at.shape)
        target, at = (np.broadcast_to(side, shape).ravel() for side in (target, at))
        asked, order, starts = grouped(target)
        found, limit = np.empty(len(at)), min(self.neighbours, max(given.item_count, 1))

        def fill(first: int, last: int) -> None:
            weights, itself = like(asked[first:last]), own[asked[first:last]]
            weights[np.flatnonzero(itself >= 0), itself[itself >= 0]] = 0
            pairs = order[starts[first] : starts[last]]
            row = np.repeat(np.arange(last - first), np.diff(starts[first : last + 1]))
            found[pairs] = average_at(weights, given, row, at[pairs], limit)

        in_blocks(fill, len(asked), block_size(given.item_count))
        return found.reshape(shape)

    def _over_items(
        self, state: Fitted, matrix: RatingMatrix, rows: Pairs, row: Ints, item: Ints
    ) -> Floats:
        """For each pair, the mean over those of the row's items that are most like the item."""
        # Only the items in these rows can be neighbours, which for one user is few.
        used, renumbered = distinct_numbers(rows.item)
        place = np.full(rows.item_count, -1, dtype=np.int32)
        place[used] = np.arange(len(used))
        kept = matrix.by_user.where(place[matrix.by_user.item] >= 0)
        others = Pairs(kept.starts, place[kept.item], kept.values, len(used))

        def like(items: Ints) -> Floats:
            return self._overlap(state, matrix.by_item.of_users(items), others).pearson

        given = Pairs(rows.starts, renumbered, rows.values, len(used))
        return self._mean(like, place, given, item, row)

    def _overlap(self, state: Fitted, items: Pairs, others: Pairs) -> Overlap:
        return overlap_with_all(items, others)


class UPCC(Nearest):
    """The user's mean, moved as the most similar of the item's raters moved from theirs."""

    name = "upcc"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        raters = state.data.kept(around_user_means, column).by_item
        rows, mean = centred(state.rows(query).measured(column))

        def like(users: Ints) -> Floats:
            return overlap_with_all(rows.of_users(users), raters).pearson

        moves = self._mean(like, query.users, raters, row, item)
        return _possible(state, mean[row] + moves, column)

    def _guess(self, state: Fitted, user: Ints, item: Ints, column: int) -> Floats:
        guess = super()._guess(state, user, item, column)
        if state.data.schema.kind != "implicit" and (known := user >= 0).any():
            users, row = np.unique(user[known], return_inverse=True)
            mean = user_means(state, Query(users), column)[row]
            guess[known] = np.where(np.isnan(mean), guess[known], mean)
        return guess


class IPCC(Nearest):
    """The item's mean, moved as the user moved from the means of the most similar items."""

    name = "ipcc"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        mean, rows = state.data.kept(item_means, column), state.rows(query).measured(column)
        rows = replace(rows, values=rows.values - mean[rows.item, None]).measured()
        matrix = state.data.kept(_around_item_means, column)
        moves = self._over_items(state, matrix, rows, row, item)
        return _possible(state, mean[item] + moves, column)

    def _guess(self, state: Fitted, user: Ints, item: Ints, column: int) -> Floats:
        guess = super()._guess(state, user, item, column)
        if state.data.schema.kind == "implicit":
            return guess
        mean = state.data.kept(item_means, column)[item]
        return np.where((item >= 0) & ~np.isnan(mean), mean, guess)


class PUIPCC(UPCC):
    """Similar users' and similar items' noisy z-scores, blended (Zhu, He, Zheng and Lyu 2015)."""

    name = "p-uipcc"

    def _at(self, state: Fitted, query: Query, row: Ints, item: Ints, column: int) -> Floats:
        matrix = state.data.kept(_sent_by_all, column, self.seed)
        rows, mean, spread = _sent(state.rows(query).measured(column), state.data.items, self.seed)

        def like(users: Ints) -> Floats:
            products = overlap_with_all(rows.of_users(users), matrix.by_item).products
            return products / np.sqrt(np.outer(rows.lengths[users], matrix.by_user.lengths).clip(1))

        by_users = self._mean(like, query.users, matrix.by_item, row, item)
        # On columns that are not centred, Pearson's formula is the cosine over the shared users.
        by_items = self._over_items(state, matrix, rows, row, item)
        score = _USER_SHARE * np.nan_to_num(by_users) + (1 - _USER_SHARE) * np.nan_to_num(by_items)
        score[np.isnan(by_users) & np.isnan(by_items)] = np.nan
        return _possible(state, mean[row] + spread[row] * score, column)


class PPICF(IPCC):
    """Item-based filtering whose similarity terms are summed from additive random segments.

    It is reconstructed from the abstract of Li and others (2016).
    """

    name = "ppicf"

    def _overlap(self, state: Fitted, items: Pairs, others: Pairs) -> Overlap:
        step = max(float((state.averages.high - state.averages.low).max()), 1e-300) / _LARGEST
        own, theirs = (np.rint(rows.values / step) for rows in (items, others))
        random = np.random.default_rng(self.seed)

        def summed(terms: Floats, factors: Floats) -> Overlap:
            segment = random.integers(-_LARGEST, _LARGEST, terms.shape).astype(np.float64)
            first, second = (
                overlap_with_all(replace(items, values=part), replace(others, values=factors))
                for part in (segment, terms - segment)
            )
            return replace(first, products=first.products + second.products)

        own_squares = summed(own**2, np.ones_like(theirs)).products
        return replace(summed(own, theirs), own_squares=own_squares)


def block_size(others: int) -> int:
    """How many targets to compare with this many others at once."""
    return max(1, _CELLS // max(others, 1))


def around_user_means(data: Interactions, column: int) -> RatingMatrix:
    """Each value less its user's mean."""
    rows = centred(data.pairs.measured(column))[0]
    return RatingMatrix(rows, transposed(rows))


def _around_item_means(data: Interactions, column: int) -> RatingMatrix:
    columns = centred(transposed(data.pairs.measured(column)))[0]
    return RatingMatrix(transposed(columns), columns)


def _sent(rows: Pairs, items: Ids, seed: int) -> tuple[Pairs, Floats, Floats]:
    """What P-UIPCC's users send, and the mean and standard deviation that each keeps."""
    deviations, mean = centred(rows)
    spread = np.sqrt(means(rows.user, deviations.values[:, 0] ** 2, rows.user_count))
    scores = deviations.values[:, 0] / np.where(spread > 0, spread, 1)[rows.user]
    noise = _NOISE * (2 * uniform(rows, items, rows.user, rows.item, seed) - 1)
    return replace(rows, values=(scores + noise)[:, None]), mean, spread


def _sent_by_all(data: Interactions, column: int, seed: int) -> RatingMatrix:
    rows = _sent(data.pairs.measured(column), data.items, seed)[0]
    return RatingMatrix(rows, transposed(rows))


def _possible(state: Fitted, predicted: Floats, column: int) -> Floats:
    """Where all values are positive, a prediction that is not counts as no answer."""
    if state.averages.low[column] > 0:
        predicted[predicted <= 0] = np.nan
    return predicted

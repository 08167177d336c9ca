"""P-UIPCC (Zhu, He, Zheng and Lyu, 2015): filtering on values that users have blurred."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.neighbours.pearson import centred, overlap_with_all, transposed
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.models.baselines.neighbourhood import Nearest, RatingMatrix, over_items, over_users
from kinhash.models.baselines.pairwise import Nothing, means, uniform
from kinhash.models.baselines.pcc import own_mean_or, possible
from kinhash.models.state import Query, State

_NOISE = 0.5  # in the user's standard deviations, either way
_USER_SHARE = 0.9


@dataclass(kw_only=True, eq=False)
class PUIPCC(Nearest):
    """Similar users' and similar items' noisy z-scores, blended and scaled back by the user."""

    name = "p-uipcc"

    def _at(
        self, state: State[Nothing], query: Query, row: Ints, item: Ints, column: int
    ) -> Floats:
        table = state.data.kept(_sent_by_all, column, self.seed)
        rows, mean, spread = _sent(state.rows(query).measured(column), state.data.items, self.seed)

        def of_users(targets: Pairs, others: Pairs) -> Floats:
            lengths = np.outer(targets.lengths, table.by_user.lengths).clip(1)
            return overlap_with_all(targets, others).products / np.sqrt(lengths)

        by_users = over_users(of_users, table, rows, query.users, row, item, self.neighbours)
        by_items = over_items(_cosine, table, rows, row, item, self.neighbours)
        score = _USER_SHARE * np.nan_to_num(by_users) + (1 - _USER_SHARE) * np.nan_to_num(by_items)
        score[np.isnan(by_users) & np.isnan(by_items)] = np.nan
        return possible(state, mean[row] + spread[row] * score, column)

    def _guess(self, state: State[Nothing], user: Ints, item: Ints, column: int) -> Floats:
        return own_mean_or(super()._guess(state, user, item, column), state, user, column)


def _sent(rows: Pairs, items: Ids, seed: int) -> tuple[Pairs, Floats, Floats]:
    """What users send, and the mean and standard deviation that each keeps."""
    deviations, mean = centred(rows)
    spread = np.sqrt(means(rows.user, deviations.values[:, 0] ** 2, rows.user_count))
    scores = deviations.values[:, 0] / np.where(spread > 0, spread, 1)[rows.user]
    noise = _NOISE * (2 * uniform(rows, items, rows.user, rows.item, seed) - 1)
    return replace(rows, values=(scores + noise)[:, None]), mean, spread


def _sent_by_all(data: Interactions, column: int, seed: int) -> RatingMatrix:
    rows = _sent(data.pairs.measured(column), data.items, seed)[0]
    return RatingMatrix(rows, transposed(rows))


def _cosine(targets: Pairs, others: Pairs) -> Floats:
    # On rows that are not centred, Pearson's formula is the cosine over the shared users.
    return overlap_with_all(targets, others).pearson

"""SBT-Rec (Qi and others), reconstructed from its abstract and the LSH paper's description."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from kinhash.algorithms.neighbours.averaging import Links, average
from kinhash.algorithms.neighbours.pearson import centred, overlap_with_all
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import best_of_rows
from kinhash.models.baselines.pcc import around_user_means, block_size
from kinhash.models.baselines.simple import Baseline, Fitted
from kinhash.models.state import Query


@dataclass(kw_only=True, eq=False)
class SBTRec(Baseline):
    """The weighted mean of possible friends, who are the enemies of the user's enemies.

    Attributes:
        threshold: Enemies have a Pearson correlation of minus this, or less.
        enemies: How many of the strongest each user keeps. Keeping all takes users x users memory.
    """

    name = "sbt-rec"

    threshold: float = 0.5
    enemies: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("enemies", self.enemies, least=1)
        if not isinstance(self.threshold, Real) or not 0 < self.threshold <= 1:
            raise KinhashError(f"threshold is {self.threshold!r}; give a number above 0, up to 1")

    def _score(self, state: Fitted, query: Query, column: int) -> Floats:
        known = state.data.kept(_Enemies, column, self.threshold, self.enemies)
        if query.history is None:
            enemy, first = known.of_users(query.users)
        else:
            enemy, first = known.of_rows(centred(state.rows(query).measured(column))[0])
        target, place = np.nonzero(enemy >= 0)
        friend, second = known.of_users(enemy[target, place])
        weight = (first[target, place, None] * second).ravel()
        target, friend = np.repeat(target, friend.shape[1]), friend.ravel()

        # A friend who is reached through several enemies counts once, by the strongest way.
        order = np.argsort(-weight, kind="stable")
        order = order[(friend[order] >= 0) & (friend[order] != query.users[target[order]])]
        keys = target[order] * len(state.data.users) + friend[order]
        links = order[np.unique(keys, return_index=True)[1]]
        starts = np.searchsorted(target[links], np.arange(len(query.users) + 1))
        return average(Links(starts, friend[links], weight[links]), known.rows)


class _Enemies:
    """Each user's strongest enemies, found when first needed. Threads can only repeat work."""

    def __init__(self, data: Interactions, column: int, threshold: float, most: int) -> None:
        self.rows = data.pairs.measured(column)
        self._matrix, self._threshold = around_user_means(data, column), threshold
        shape = len(data.users), min(most, len(data.users))
        self._enemy, self._strength = np.empty(shape, dtype=np.int32), np.empty(shape)
        self._found: Mask = np.zeros(len(data.users), dtype=bool)

    def of_users(self, users: Ints) -> tuple[Ints, Floats]:
        """`of_rows` for stored users."""
        new = np.unique(users[~self._found[users]])

        def find(first: int, last: int) -> None:
            some = new[first:last]
            rows = self._matrix.by_user.of_users(some)
            self._enemy[some], self._strength[some] = self.of_rows(rows)
            self._found[some] = True

        in_blocks(find, len(new), block_size(len(self._found)))
        return self._enemy[users], self._strength[users]

    def of_rows(self, rows: Pairs) -> tuple[Ints, Floats]:
        """Each centred row's enemies, with -1 after the last, and how opposed each is."""
        strength = -overlap_with_all(rows, self._matrix.by_item).pearson
        strength[strength < self._threshold] = np.nan
        enemy = best_of_rows(strength, self._enemy.shape[1])
        return enemy, np.take_along_axis(strength, enemy, axis=1)

"""The rules that a shop has today: best sellers, a user's own most-bought, and item kNN."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from kinhash.data.averages import Averages
from kinhash.data.limits import whole
from kinhash.data.recency import seconds
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import best
from kinhash.models.baselines.simple import Baseline, Fitted
from kinhash.models.lists import Weights, ascending
from kinhash.models.state import Inputs, Query, State

# "Recent" is this share of the events unless a duration is given, which suits any pace of trade.
_RECENT = 0.1
_BLOCK = 512  # items whose co-occurrences are held at once


@dataclass(kw_only=True, eq=False)
class BestSellers(Baseline):
    """The items that most users took recently, the same for everyone.

    The other rules add a personal score. None predicts a rating or QoS value: all give item means.
    """

    name = "best-sellers"

    recent: str | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recent is not None:
            seconds(self.recent)

    def _add_personal(self, state: State[Any], query: Query, scores: Floats) -> None:
        """Add to users x items `scores`, which hold the sales, below 1."""

    def _score(self, state: Fitted, query: Query, column: int) -> Floats:
        if state.data.schema.kind != "implicit":
            return np.tile(state.averages.item_means[:, column], (len(query.users), 1))
        return self._rank(state, query, None)

    def _rank(self, state: Fitted, query: Query, weights: Weights) -> Floats:
        scores = np.tile(state.kept(_sales, self.recent), (len(query.users), 1))
        self._add_personal(state, query, scores)
        return -scores if ascending(state, weights) else scores

    def _rank_unknown(self, state: Fitted, weights: Weights) -> Floats:
        return state.kept(_sales, self.recent) * (-1 if ascending(state, weights) else 1)


class MostBought(BestSellers):
    """The items that the user took most often, and then the best sellers."""

    name = "most-bought"

    def _add_personal(self, state: Fitted, query: Query, scores: Floats) -> None:
        events = state.events(query).wanted()
        # An order of a dozen counts once. Where there are no orders, the count is all there is.
        counted = not events.has_order and events.schema.kind == "implicit"
        np.add.at(scores, (events.user, events.item), events.values[:, 0] if counted else 1)


@dataclass(kw_only=True, eq=False)
class ItemKNN(BestSellers):
    """The sum of an item's cosines with the user's items (Deshpande and Karypis 2004).

    Each item keeps its nearest `neighbours`, itself among them.
    """

    name = "item-knn"
    Learned: ClassVar[Any] = Pairs  # items x items, with each row in the order of its cosines

    neighbours: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("neighbours", self.neighbours, least=1)

    def _learn(self, inputs: Inputs, averages: Averages) -> Any:
        pairs = inputs.data.wanted().pairs
        user_items = pairs.matrix(1 / np.sqrt(np.bincount(pairs.item)[pairs.item]))
        item_users = user_items.T.tocsr()

        def nearest(first: int, last: int) -> list[tuple[Ints, Floats]]:
            block = item_users[first:last] @ user_items
            rows = (a + best(block.data[a:b], self.neighbours) for a, b in pairwise(block.indptr))
            return [(block.indices[row], block.data[row]) for row in rows]

        blocks = in_blocks(nearest, pairs.item_count, _BLOCK)
        items, cosines = zip(*(row for block in blocks for row in block), strict=True)
        starts = np.cumsum([0, *map(len, items)])
        return Pairs(starts, np.concatenate(items), np.concatenate(cosines)[:, None], len(items))

    def _add_personal(self, state: State[Any], query: Query, scores: Floats) -> None:
        pairs = state.events(query).wanted().pairs
        sums = (pairs.matrix(np.ones(len(pairs))) @ state.kept(_cosines)).tocoo()
        scores *= 1e-9  # Sales only break ties.
        scores[sums.coords] += sums.data


def _cosines(state: State[Pairs]) -> Any:
    return state.learned.matrix()


def _sales(state: Fitted, recent: str | float | None) -> Floats:
    """Each item's number of recent users, with all-time users to break ties, scaled below 1."""
    events = state.data.wanted()
    users = np.bincount(events.pairs.item, minlength=len(events.items))
    sales = users / (len(events.users) + 1)
    if len(dated := events.times[~np.isnan(events.times)]):
        start = np.quantile(dated, 1 - _RECENT) if recent is None else dated.max() - seconds(recent)
        lately = replace(events.take(events.times >= start), time=None)
        sales += np.bincount(lately.pairs.item, minlength=len(sales))
        sales /= len(events.users) + 1
    return sales

"""The rules that a shop has today: best sellers, a user's own most-bought, and item kNN."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from kinhash.data.averages import Averages
from kinhash.data.limits import whole
from kinhash.data.recency import seconds
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import best
from kinhash.models.base import Model
from kinhash.models.baselines.pairwise import Nothing
from kinhash.models.lists import Weights, ascending
from kinhash.models.state import Inputs, Query, State
from kinhash.schema import stored

L = TypeVar("L")

# "Recent" is this share of the events unless a duration is given, which suits any pace of trade.
_RECENT = 0.1
_BLOCK = 512  # items whose co-occurrences are held at once


@dataclass(kw_only=True, eq=False)
class Rule(Model[L]):
    """Lists by a personal score, and by recent sales where that is equal.

    A rule predicts no rating or QoS value, and gives the item's mean for those.
    """

    recent: str | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recent is not None:
            seconds(self.recent)

    def _learn(self, inputs: Inputs, averages: Averages) -> Any:
        return Nothing()

    def _add_personal(self, state: State[L], query: Query, scores: Floats) -> None:
        """Add to users x items `scores`, which hold the sales, below 1."""

    def _score(self, state: State[L], query: Query, column: int) -> Floats:
        if state.data.schema.kind != "implicit":
            return np.tile(state.averages.item_means[:, column], (len(query.users), 1))
        return self._rank(state, query, None)

    def _rank(self, state: State[L], query: Query, weights: Weights) -> Floats:
        scores = np.tile(state.kept(_sales, self.recent), (len(query.users), 1))
        self._add_personal(state, query, scores)
        return -scores if ascending(state, weights) else scores

    def _rank_unknown(self, state: State[L], weights: Weights) -> Floats:
        return state.kept(_sales, self.recent) * (-1 if ascending(state, weights) else 1)


@dataclass(kw_only=True, eq=False)
class BestSellers(Rule[Nothing]):
    """The items that most users took recently, the same for everyone."""

    name = "best-sellers"
    Learned = Nothing


@dataclass(kw_only=True, eq=False)
class MostBought(Rule[Nothing]):
    """The items that the user took most often, and then the best sellers."""

    name = "most-bought"
    Learned = Nothing

    def _add_personal(self, state: State[Nothing], query: Query, scores: Floats) -> None:
        events = state.events(query).wanted()
        # An order of a dozen counts once. Where there are no orders, the count is all there is.
        counted = not events.has_order and events.schema.kind == "implicit"
        np.add.at(scores, (events.user, events.item), events.values[:, 0] if counted else 1)


@stored("starts", "item", "cosine")
@dataclass(frozen=True, eq=False)
class NearestItems:
    """Each item's most similar items, in CSR form."""

    starts: Ints
    item: Ints
    cosine: Floats


@dataclass(kw_only=True, eq=False)
class ItemKNN(Rule[NearestItems]):
    """The sum of an item's cosines with the user's items (Deshpande and Karypis 2004).

    Each item keeps its nearest `neighbours`, itself among them.
    """

    name = "item-knn"
    Learned = NearestItems

    neighbours: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("neighbours", self.neighbours, least=1)

    def _learn(self, inputs: Inputs, averages: Averages) -> NearestItems:
        user_items = _ones(inputs.data.wanted().pairs)
        user_items.data /= np.sqrt(user_items.sum(axis=0))[user_items.indices]
        item_users = user_items.T.tocsr()

        def nearest(first: int, last: int) -> list[tuple[Ints, Floats]]:
            block = item_users[first:last] @ user_items
            rows = (a + best(block.data[a:b], self.neighbours) for a, b in pairwise(block.indptr))
            return [(block.indices[row], block.data[row]) for row in rows]

        blocks = in_blocks(nearest, len(inputs.data.items), _BLOCK)
        items, cosines = zip(*(row for block in blocks for row in block), strict=True)
        starts = np.cumsum([0, *map(len, items)])
        return NearestItems(starts, np.concatenate(items), np.concatenate(cosines))

    def _add_personal(self, state: State[NearestItems], query: Query, scores: Floats) -> None:
        sums = (_ones(state.events(query).wanted().pairs) @ state.kept(_cosines)).tocoo()
        scores *= 1e-9  # Sales only break ties.
        scores[sums.coords] += sums.data


def _sales(state: State[Any], recent: str | float | None) -> Floats:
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


def _ones(pairs: Pairs) -> Any:
    from scipy import sparse

    shape = pairs.user_count, pairs.item_count
    return sparse.csr_array((np.ones(len(pairs)), pairs.item, pairs.starts), shape)


def _cosines(state: State[NearestItems]) -> Any:
    from scipy import sparse

    found, size = state.learned, len(state.data.items)
    return sparse.csr_array((found.cosine, found.item, found.starts), (size, size))

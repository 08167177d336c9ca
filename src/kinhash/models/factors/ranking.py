"""The ranking half of the default model: how likely a user is to choose and like each item.

`docs/ranking.md` has the method. Users and items are positions here. `ranker.py` scores in plain
NumPy, and the fit is loaded only when it is called, because it needs Numba and SciPy.
"""

from kinhash.data.arrays import Ints
from kinhash.data.interactions import Interactions, Shards
from kinhash.models.factors.ranker import (
    Histories,
    Ranker,
    Side,
    drivers,
    item_vectors,
    pair_scores,
    scores,
    user_vectors,
)

__all__ = [
    "Histories",
    "Ranker",
    "Side",
    "drivers",
    "fit",
    "item_vectors",
    "pair_scores",
    "scores",
    "update",
    "user_vectors",
]


def fit(data: Shards, side: Side) -> Ranker:
    """Learn from all events."""
    from kinhash.models.factors import ranking_fit

    return ranking_fit.fit(data, side)


def update(
    ranker: Ranker, before: Interactions, data: Interactions, changed: Ints, side: Side
) -> Ranker:
    """Take in the new events of the `changed` users. `before` is the data without them."""
    from kinhash.models.factors import ranking_fit

    return ranking_fit.update(ranker, before, data, changed, side)

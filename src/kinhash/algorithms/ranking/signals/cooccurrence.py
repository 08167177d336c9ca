"""Items that the same users take, or that share a basket.

Item kNN, with the asymmetric normalisation of Deshpande and Karypis (2004), "Item-based top-N
recommendation algorithms".
"""

from typing import Any

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.neighbours import normalised, scaled, strongest_sums
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Signals
from kinhash.algorithms.ranking.signals.transitions import baskets
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats

# A row costs the square of its length, so a user brings about this many items: the latest.
_LONGEST = 100


def signals(data: Shards, fold: Fold, degrees: Floats) -> Signals:
    counts = strongest_sums(data, fold, _by_user, degrees, fold.neighbours)
    # Squaring the small counts leaves little of a pair that one user alone has.
    frequent = counts.copy()
    frequent.data *= frequent.data / (frequent.data + 1)
    frequent = scaled(frequent, 1 / (degrees + settings.SHRINKAGE), np.ones(len(degrees)))
    usual = fold.usual | {"last": 0.0}  # These pairs have no order, so one basket says little.
    return {
        "same users": ItemPairs(normalised(counts, degrees), usual),
        "many same users": ItemPairs(frequent, usual),
    }


def for_carts(data: Shards, fold: Fold, degrees: Floats) -> Signals:
    """No held-out event is a cart, so this signal keeps its usual weight."""
    together = normalised(
        strongest_sums(data, fold, _by_basket, degrees, settings.NEIGHBOURS), degrees
    )
    return {"same basket": ItemPairs(together, {"cart": settings.USUAL_LEADING_WEIGHT})}


def _by_user(part: Interactions, fold: Fold) -> tuple[Any, Any]:
    histories = part.kept(training, fold)
    user, weight, lengths = histories.user, histories.weight.copy(), np.diff(histories.starts)
    # A long history keeps the latest share of its baskets, and lots divide the one at the border.
    reach = _LONGEST / lengths.clip(1) * histories.greatest(histories.step + 1)
    room = np.where(lengths > _LONGEST, reach, np.inf)[user] - histories.baskets_since
    weight[room <= 0] = 0
    border = np.flatnonzero((room > 0) & (room < 1))
    weight[border] *= fold.pair_lots(part, user[border], histories.item[border]) < room[border]
    sizes = histories.sums(weight > 0).clip(1) ** -settings.DEGREE_POWER
    rows = histories.matrix(weight * sizes[user])
    return rows, rows


def _by_basket(part: Interactions, fold: Fold) -> tuple[Any, Any]:
    rows = part.kept(baskets, fold)[0].copy()
    return rows, rows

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
    user, weight = histories.user, histories.weight.copy()
    long = np.flatnonzero(np.diff(histories.starts)[user] > _LONGEST)
    # Of a long history's pairs, those of the latest baskets stay, and lots decide among equals.
    keys = fold.pair_lots(part, user[long], histories.item[long]) + histories.baskets_since[long]
    long = long[np.argsort(user[long] * (keys.max(initial=0) + 1) + keys)]
    weight[long[_LONGEST:][user[long[_LONGEST:]] == user[long[:-_LONGEST]]]] = 0
    sizes = histories.sums(weight > 0).clip(1) ** -settings.GROUP_POWER
    rows = histories.matrix(weight * sizes[user])
    return rows, rows


def _by_basket(part: Interactions, fold: Fold) -> tuple[Any, Any]:
    rows = part.kept(baskets, fold)[0].copy()
    return rows, rows

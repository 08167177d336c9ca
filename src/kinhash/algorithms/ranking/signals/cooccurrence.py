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
    counts = strongest_sums(data, fold, _by_user, degrees)
    # Squaring the small counts leaves little of a pair that one user alone has.
    frequent = counts.copy()
    frequent.data *= frequent.data / (frequent.data + 2)
    frequent = scaled(frequent, 1 / (degrees + settings.SHRINKAGE), np.ones(len(degrees)))
    found: Signals = {
        "same users": ItemPairs(normalised(counts, degrees), {"all": 2, "recent": 2}),
        "many same users": ItemPairs(frequent, {"all": 2, "recent": 2}),
    }
    if fold.baskets:
        together = normalised(strongest_sums(data, fold, _by_basket, degrees), degrees)
        found["same basket"] = ItemPairs(together, {"all": 2, "recent": 2, "cart": 8})
    return found


def _by_user(part: Interactions, fold: Fold) -> tuple[Any, Any]:
    histories = part.kept(training, fold)
    user, steps = histories.user, histories.of_pairs(np.minimum, histories.steps_ago)
    weight, long = (
        histories.weight.copy(),
        np.flatnonzero(np.diff(histories.starts)[user] > _LONGEST),
    )
    # Of a long history's pairs, those of the latest baskets stay, and lots decide among equals.
    lots = fold.pair_lots(part, user[long], histories.item[long])
    long = long[np.argsort(user[long] * (steps.max(initial=0) + 1.0) + steps[long] + lots)]
    weight[long[np.arange(len(long)) - user[long].searchsorted(user[long]) >= _LONGEST]] = 0
    rows = histories.matrix(weight * histories.sums(weight > 0).clip(1)[user] ** -0.25)
    return rows, rows


def _by_basket(part: Interactions, fold: Fold) -> tuple[Any, Any]:
    rows = part.kept(baskets, fold)[0].copy()
    return rows, rows

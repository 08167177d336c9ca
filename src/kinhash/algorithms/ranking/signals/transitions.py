"""Items that follow one another within a few steps, and the items that follow those.

Position-decayed transitions, as in SLIST (Choi et al. 2021, "Session-aware linear item-item models
for session-based recommendation"). Two steps of a random walk reach pairs that sparse data has not
yet shown, as in P3 (Cooper et al. 2014, "Random walks in recommender systems").
"""

from typing import Any

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.neighbours import normalised, strongest, strongest_sums, tie_breaks
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Signals, of_kind
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel
from kinhash.kernels.sparse import csr, csr_arrays

# A basket costs the square of its size, and a huge one says little of any pair.
_LARGEST_BASKET = 100
# A later basket counts while fewer events than this lie between, by when it has mostly faded.
_REACH = 5


def signals(data: Shards, fold: Fold, degrees: Floats) -> Signals:
    if not fold.ordered:
        return {}
    forward = normalised(strongest_sums(data, fold, _next_items, degrees, fold.neighbours), degrees)
    return {"taken next": ItemPairs(forward, fold.usual)}


def two_steps(direct: Signals, fold: Fold, degrees: Floats) -> Signals:
    """Neighbours of neighbours, by transitions in either direction, or else by the same users."""
    tables, even = of_kind(direct, ItemPairs), tie_breaks(degrees)
    step = tables["same users"].matrix
    if "taken next" in tables:
        step = tables["taken next"].matrix + tables["taken next"].matrix.T.tocsr()
    # Each step takes only an item's strongest few neighbours.
    identity = sparse.eye_array(len(even), format="csr")
    step = strongest(identity, step, even, room=fold.neighbours // 3)
    paths = strongest(step, step, even, room=fold.neighbours)
    return {"two steps away": ItemPairs(paths, fold.usual)}


def baskets(part: Interactions, fold: Fold) -> tuple[Any, Ints]:
    """A CSR array of baskets x items, each user's baskets in order, and each basket's user."""
    histories = part.kept(training, fold)
    counts = histories.greatest(histories.step + 1)
    basket = (np.cumsum(counts, dtype=np.int32) - counts)[histories.event_user] + histories.step
    sizes = np.bincount(basket)[basket]
    weight = histories.weight.repeat(histories.times) * sizes**-settings.DEGREE_POWER
    kept = (weight > 0) & (sizes <= _LARGEST_BASKET)
    entries = weight[kept].astype(np.float32), (basket[kept], histories.event_item[kept])
    rows = sparse.csr_array(entries, (counts.sum(), histories.item_count))
    return rows, np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def _next_items(part: Interactions, fold: Fold) -> tuple[Any, Any]:
    """Each basket's items, and those of the baskets that soon follow it."""
    rows, user = part.kept(baskets, fold)
    bounds, item, weight = csr_arrays(rows)
    last = np.minimum(bounds.searchsorted(bounds[1:] + _REACH), np.cumsum(np.bincount(user))[user])
    starts = np.append(0, np.cumsum(bounds[last] - bounds[1:]))
    later, decayed = np.empty(starts[-1], dtype=np.int32), np.empty(starts[-1], dtype=np.float32)
    _gather(bounds, item, weight, last, settings.DECAY, later, decayed)
    return rows.copy(), csr(decayed, later, starts, rows.shape)


@kernel
def _gather(
    bounds: Ints, item: Ints, weight: Floats, last: Ints, decay: float, later: Ints, decayed: Floats
) -> None:
    """For each basket, copy the entries of those after it and before its `last`."""
    filled = 0
    for basket in range(len(last)):
        share = 1.0
        for following in range(basket + 1, last[basket]):
            for entry in range(bounds[following], bounds[following + 1]):
                later[filled], decayed[filled] = item[entry], share * weight[entry]
                filled += 1
            share *= decay

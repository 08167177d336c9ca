"""Neighbours of neighbours, which reach pairs that sparse data has not yet shown.

Two steps of a random walk over items, as in P3 (Cooper et al. 2014, "Random walks in recommender
systems: exact computation and simulations").
"""

from scipy import sparse

from kinhash.algorithms.ranking.neighbours import strongest, tie_breaks
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Signals, of_kind
from kinhash.algorithms.ranking.validation import Fold
from kinhash.kernels.arrays import Floats


def signals(direct: Signals, fold: Fold, degrees: Floats) -> Signals:
    tables = of_kind(direct, ItemPairs)
    step = tables["same users"].matrix
    if "taken next" in tables:
        step = tables["taken next"].matrix + tables["taken next"].matrix.T.tocsr()
    even = tie_breaks(degrees)
    # Each step takes only an item's strongest few neighbours.
    step = strongest(
        sparse.eye_array(len(even), format="csr"), step, even, room=fold.neighbours // 3
    )
    return {
        "two steps away": ItemPairs(strongest(step, step, even, room=fold.neighbours), fold.usual)
    }

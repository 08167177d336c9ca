"""PPICF (Li and others, 2016), reconstructed from its abstract."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.neighbours.pearson import Overlap, overlap_with_all
from kinhash.kernels.arrays import Floats
from kinhash.kernels.sparse import Pairs
from kinhash.models.baselines.pairwise import Nothing
from kinhash.models.baselines.pcc import IPCC
from kinhash.models.state import State

# Terms are whole numbers of at most 32 bits, so their sums in floating point are exact.
_LARGEST = 2**16


@dataclass(kw_only=True, eq=False)
class PPICF(IPCC):
    """Item-based filtering whose similarity terms are summed from additive random segments."""

    name = "ppicf"

    def _similarity(self, state: State[Nothing], targets: Pairs, others: Pairs) -> Floats:
        step = max(float((state.averages.high - state.averages.low).max()), 1e-300) / _LARGEST
        own, theirs = (np.rint(rows.values / step) for rows in (targets, others))
        random = np.random.default_rng(self.seed)

        def summed(terms: Floats, factors: Floats) -> Overlap:
            segment = random.integers(-_LARGEST, _LARGEST, terms.shape).astype(np.float64)
            first, second = (
                overlap_with_all(replace(targets, values=part), replace(others, values=factors))
                for part in (segment, terms - segment)
            )
            return replace(first, products=first.products + second.products)

        own_squares = summed(own**2, np.ones_like(theirs)).products
        return replace(summed(own, theirs), own_squares=own_squares).pearson

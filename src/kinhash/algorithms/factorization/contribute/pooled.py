"""The release of a fit on exact sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash.algorithms.factorization.factors import Factors
from kinhash.algorithms.factorization.learning import Anchor
from kinhash.data.ids import Ids
from kinhash.data.packing import from_tensors, to_tensors
from kinhash.kernels.arrays import Array
from kinhash.rounds.releases import Prior, Release


@dataclass(frozen=True, eq=False)
class PooledFit(Release):
    """The factors of a fit on exact sums. The total is what its users say of the items."""

    stored_as = "factors/{column}"

    column: int
    known: Ids  # the items of `factors`
    factors: Factors

    def _to_arrays(self) -> dict[str, Array]:
        return to_tensors((self.known, self.factors))

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        known, factors = from_tensors(tuple[Ids, Factors], arrays)
        return {"known": known, "factors": factors}


def read_pooled(prior: Prior, column: int, items: Ids) -> tuple[Factors, Anchor, float] | None:
    """The latest factors, what all syncs' users say of the items, and how many those are."""
    if not (releases := prior.of(PooledFit, column=column)):
        return None
    known, factors = releases[-1].known, releases[-1].factors
    anchor = Anchor.of(np.sum([release.by(items) for release in releases], axis=0))
    users = sum(release.users for release in releases)
    return factors.of_items(known.positions(items)), anchor, users

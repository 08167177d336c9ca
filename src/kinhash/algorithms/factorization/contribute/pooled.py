"""The releases of a fit on exact sums."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kinhash.algorithms.factorization.inference import ItemLikelihood
from kinhash.algorithms.factorization.posterior import Factorization
from kinhash.data.ids import Ids
from kinhash.data.packing import from_tensors, to_tensors
from kinhash.kernels.arrays import Array
from kinhash.rounds.releases import Prior, Release


@dataclass(frozen=True, eq=False)
class PooledFit(Release):
    """The factors of a fit on exact sums. The total is what its users say of the items."""

    stored_as = "factors/{column}"

    column: int
    known: Ids  # the items of `model`
    model: Factorization

    def _to_arrays(self) -> dict[str, Array]:
        return to_tensors((self.known, self.model))

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        known, model = from_tensors(tuple[Ids, Factorization], arrays)
        return {"known": known, "model": model}


@dataclass(frozen=True, eq=False)
class ServiceLevels(Release):
    """How each service stood late in one period.

    Calls' weights fall with their age. The columns sum those weights, robust ones that also
    fall with the distance from the level, and under these the linked values and the ages in days.
    """

    stored_as = "levels/{column}"
    stored_arrays: ClassVar = {"end": "end", "link": "link"}

    column: int
    end: float  # of the period
    link: float  # the `Transform.shift` of the values, or 0 for `success`


def read_pooled(
    prior: Prior, column: int, items: Ids
) -> tuple[Factorization, ItemLikelihood, float] | None:
    """The latest model, what all syncs' users say of the items, and how many those are."""
    if not (releases := prior.of(PooledFit, column=column)):
        return None
    known, model = releases[-1].known, releases[-1].model
    remote = ItemLikelihood.of(np.sum([release.by(items) for release in releases], axis=0))
    users = sum(release.users for release in releases)
    return model.of_items(known.positions(items)), remote, users

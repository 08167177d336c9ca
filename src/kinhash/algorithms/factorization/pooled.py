"""Reading the releases of a fit on exact sums."""

from __future__ import annotations

import numpy as np

from kinhash.algorithms.factorization.factors import Factors
from kinhash.algorithms.factorization.learning import Anchor
from kinhash.data.ids import Ids
from kinhash.data.packing import from_tensors
from kinhash.rounds.releases import Prior


def pooled_name(column: int) -> str:
    return f"factors/{column}"


def read_pooled(prior: Prior, column: int, items: Ids) -> tuple[Factors, Anchor, float] | None:
    """The latest factors, what all syncs' users say of the items, and how many those are."""
    releases = [release for release in prior.releases if release.name == pooled_name(column)]
    if not releases:
        return None
    known, factors = from_tensors(tuple[Ids, Factors], releases[-1].basis)
    anchor = Anchor.of(np.sum([release.by(items) for release in releases], axis=0))
    users = sum(release.users for release in releases)
    return factors.of_items(known.positions(items)), anchor, users

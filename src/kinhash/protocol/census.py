"""A sync's first round: how many users there are, and how many have each item."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kinhash.data.arrays import Floats, Mask
from kinhash.data.interactions import Interactions
from kinhash.data.prior import Prior, Release
from kinhash.protocol.rounds import Part, Round

if TYPE_CHECKING:
    from kinhash.protocol.agreement import Agreement

LEAST_MEMBERS = 3


@dataclass(frozen=True, eq=False)
class Census:
    """What is public once the first round is summed. Every later round is planned from it."""

    earlier: Prior  # the catalogue, the scales and earlier syncs' releases
    exact: bool  # "aggregate"
    users: float
    counts: Release  # over the catalogue; under "dp" each user's row has norm 1
    allowed: Mask  # (catalogue, value columns): where "aggregate" lets further sums follow
    noise: float  # the variance in each entry of a part that had the sync's whole budget


def census_round(terms: Agreement, earlier: Prior) -> Round:
    """Count users, and each item's. "aggregate" also counts each item's members."""
    exact = terms.privacy == "aggregate"
    catalogue = np.arange(len(earlier.items))
    parts = [
        Part("users", None, 1, _one, weight=0.01),
        Part("counts", catalogue, 1, partial(_presence, exact, None)),
    ]
    if exact:
        for column in range(_columns(terms)):
            make = partial(_presence, exact, column if column < len(earlier.scales) else None)
            parts.append(Part(f"measured/{column}", catalogue, 1, make, kept=False))
            parts.append(Part(f"members/{column}", catalogue, 1, make, kept=False, members=True))
    return Round("census", tuple(parts), 0.08, exact)


def read_census(terms: Agreement, earlier: Prior, released: dict[str, Release]) -> Census:
    """The first round's totals, as later rounds use them."""
    exact, counts = terms.privacy == "aggregate", released["counts"]
    allowed = np.ones((len(earlier.items), _columns(terms)), dtype=bool)
    if exact:
        for column in range(allowed.shape[1]):
            users, members = (
                released[f"{n}/{column}"].total[:, 0] for n in ("measured", "members")
            )
            allowed[:, column] = (users >= terms.min_users) & (members >= LEAST_MEMBERS)
    first = census_round(terms, earlier)
    share = first.share * first.parts[1].weight / sum(part.weight for part in first.parts)
    return Census(earlier, exact, counts.users, counts, allowed, counts.variance * share)


def _columns(terms: Agreement) -> int:
    """One for each value, with QoS's `success` last. Implicit data has one."""
    return max(len(terms.scales), 1) + (terms.kind == "qos")


def _one(events: Interactions) -> tuple[None, Floats]:
    return None, np.ones(len(events.users))


def _presence(exact: bool, column: int | None, events: Interactions) -> tuple[Floats, Floats]:
    pairs = events.pairs
    row = np.ones(len(pairs)) if column is None else 1.0 - np.isnan(pairs.values[:, column])
    return row, np.ones(pairs.user_count) if exact else pairs.lengths.clip(1) ** -0.5

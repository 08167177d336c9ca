"""A sync's first round: how many users there are, and how many have each item."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.rounds.parts import Part, Round
from kinhash.rounds.releases import Prior, Release

if TYPE_CHECKING:
    from kinhash.protocol.agreement import Agreement

LEAST_MEMBERS = 3


@dataclass(frozen=True, eq=False)
class Census:
    """What is public once the users are counted. Every later round is planned from it."""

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
        parts.append(replace(parts[1], name="members", kept=False, members=True))
    return Round("census", tuple(parts), 0.08, exact)


def take_census(terms: Agreement, earlier: Prior) -> Generator[Round, dict[str, Release], Census]:
    """The rounds that count, and their totals as later rounds use them."""
    first = census_round(terms, earlier)
    released = yield first
    counts = released["counts"]
    # A column for each value, with QoS's `success` last. Implicit data has one.
    columns = max(len(terms.scales), 1) + (terms.kind == "qos")
    allowed = np.ones((len(earlier.items), columns), dtype=bool)
    if first.exact:
        allowed[:] = _enough(terms, counts, released["members"])[:, None]
        # How many users have a value says whose calls failed, so rare items are not asked.
        if terms.scales and len(items := np.flatnonzero(allowed[:, 0])):
            released = yield _measured_round(items, len(terms.scales))
            for column in range(len(terms.scales)):
                totals = released[f"measured/{column}"], released[f"members/{column}"]
                allowed[items, column] = _enough(terms, *totals)
    share = first.share * first.parts[1].weight / sum(part.weight for part in first.parts)
    return Census(earlier, first.exact, counts.users, counts, allowed, counts.variance * share)


def _measured_round(items: Ints, columns: int) -> Round:
    parts = []
    for column in range(columns):
        users = Part(f"measured/{column}", items, 1, partial(_presence, True, column), kept=False)
        parts += [users, replace(users, name=f"members/{column}", members=True)]
    return Round("census of values", tuple(parts), 0.0, exact=True)


def _enough(terms: Agreement, users: Release, members: Release) -> Mask:
    return (users.total[:, 0] >= terms.min_users) & (members.total[:, 0] >= LEAST_MEMBERS)


def _one(events: Interactions) -> tuple[None, Floats]:
    return None, np.ones(len(events.users))


def _presence(exact: bool, column: int | None, events: Interactions) -> tuple[Floats, Floats]:
    pairs = events.pairs
    row = np.ones(len(pairs)) if column is None else 1.0 - np.isnan(pairs.values[:, column])
    return row, np.ones(pairs.user_count) if exact else pairs.lengths.clip(1) ** -0.5

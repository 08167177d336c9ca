"""A sync's first rounds: how many users there are, and how many have each item."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Mask
from kinhash.privacy.accounting import BOUND
from kinhash.privacy.noise import Noise
from kinhash.rounds.parts import BLURRED_BUDGET, Part, Round, Rounds
from kinhash.rounds.releases import Prior, Release, Total
from kinhash.rounds.terms import Dates, Terms

LEAST_MEMBERS = 3
CLEAR = 3  # standard deviations of its noise, at which a sum stands out
# Of a sync's budget. Every later round is sized from the counts, but needs them only roughly.
SHARE = 0.08
# The claim of a few sums over all users, against 1 for a sum for each item: they need far less.
TOTALS_WEIGHT = 0.02


class Users(Release):
    """The number of users who take part."""

    stored_as = "users"


class Counts(Release):
    """Each item's users. Under "dp" a user with n items adds 1 / sqrt(n) to each."""

    stored_as = "counts"


@dataclass(frozen=True, eq=False)
class Census:
    """What is public once the users are counted. Every later round is planned from it."""

    terms: Terms
    dates: Dates
    earlier: Prior  # earlier syncs' releases
    counts: Counts  # over the catalogue
    allowed: Mask  # (catalogue, value columns): where "aggregate" lets further sums follow
    left: float = 1 - SHARE  # of the sync's budget

    @property
    def exact(self) -> bool:
        return self.terms.privacy == "aggregate"

    @property
    def users(self) -> float:
        return self.counts.users

    @property
    def noise(self) -> float:
        """The variance in each entry of a part that had the sync's whole budget."""
        return self.counts.variance * SHARE / (1 + TOTALS_WEIGHT)

    @property
    def blur(self) -> float:
        """The same for a blurred part under "aggregate"."""
        noise = Noise.sized(BOUND, BLURRED_BUDGET, len(self.terms.members), self.terms.tolerated)
        return noise.variance / BOUND**2


def take_census(terms: Terms, earlier: Prior, dates: Dates) -> Rounds[Census | None]:
    """The rounds that count, and their totals. None where nothing else may be sent."""
    size, exact = len(earlier.items), terms.privacy == "aggregate"
    users = Part("users", None, 1, _one, TOTALS_WEIGHT, release=Users, kept=True)
    counts = counts_part(earlier, exact)
    # A column for each value, with QoS's `success` last. Implicit data has one.
    allowed = np.ones((size, max(len(terms.scales), 1) + (terms.kind == "qos")), dtype=bool)
    if not exact:
        _, counted = yield Round("census", (users, counts), SHARE)
        return Census(terms, dates, earlier, counted, allowed)

    # The exact counts of a few users' items would be their baskets, so the users come first.
    if not enough(terms, *(yield Round("count of users", with_members(users), 0.0, exact))):
        return None
    counted, members = yield Round("census", with_members(counts), SHARE, exact)
    allowed[:] = enough(terms, counted, members)
    # How many users have a value says whose calls failed, so rare items are not asked.
    if terms.scales and len(items := np.flatnonzero(allowed[:, 0])):
        parts: tuple[Part, ...] = ()
        for column in range(len(terms.scales)):
            parts += with_members(Part("measured", items, 1, partial(_presence, exact, column)))
        totals = yield Round("census of values", parts, 0.0, exact)
        for column in range(len(terms.scales)):
            allowed[items, column] = enough(terms, *totals[2 * column : 2 * column + 2])[:, 0]
    return Census(terms, dates, earlier, counted, allowed, left=1.0)


def counts_part(earlier: Prior, exact: bool) -> Part:
    """Each item's number of users."""
    presence = partial(_presence, exact, None)
    return Part("counts", np.arange(len(earlier.items)), 1, presence, release=Counts, kept=True)


def with_members(users: Part) -> tuple[Part, Part]:
    """A part that counts users, and one that counts the members who have any of them."""
    name = f"members behind {users.name}"
    return users, replace(users, name=name, release=Total, kept=False, members=1)


def enough(terms: Terms, users: Total, members: Total) -> Mask:
    """The cells behind which enough users and members stand for an exact sum to follow."""
    return (users.total >= terms.min_users) & (members.total >= LEAST_MEMBERS)


def _one(events: Interactions) -> tuple[None, Floats]:
    return None, np.ones(len(events.users))


def _presence(exact: bool, column: int | None, events: Interactions) -> tuple[Floats, Floats]:
    pairs = events.pairs
    row = np.ones(len(pairs)) if column is None else 1.0 - np.isnan(pairs.values[:, column])
    return row, np.ones(pairs.user_count) if exact else pairs.lengths.clip(1) ** -0.5

"""What an agreement promises each user."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kinhash.privacy.accounting import BOUND, UNIT, epsilon_of, rho_of, variance_for
from kinhash.protocol.periods import Span
from kinhash.protocol.terms import Privacy, PublicTerms

if TYPE_CHECKING:
    from kinhash.protocol.record import Record


@dataclass(frozen=True)
class Guarantee:
    """A promise of differential privacy, or the lack of one. It prints as plain words.

    Attributes:
        privacy: The agreement's mode. Only "dp" promises anything; otherwise the figures are None.
        unit: What is protected.
        epsilon: With `delta`, the bound on what can be learned of one unit.
        delta: See `epsilon`.
        colluders: How many members may pool what they know, with or without the relay. It is the
            least of any sync so far.
        members: How many there are.
        epsilon_if_all_collude: The epsilon that holds if all the other members collude.
        epsilon_so_far: For a user who was in every sync so far, over all periods.
        period: The length of the periods for which the budget is granted, if any.
        quorum: How many members a sync needs.
        noise_at_quorum: The noise's standard deviation when only that many are present, as a
            multiple of that with all. The guarantee is the same.
        catches_rollback: Whether a rollback that a node cannot see itself is caught by its peers'
            records, even if the colluders hide theirs.
    """

    privacy: Privacy
    unit: str
    epsilon: float | None
    delta: float | None
    colluders: int
    members: int
    epsilon_if_all_collude: float | None = None
    epsilon_so_far: float | None = None
    period: str | None = None
    quorum: int | None = None
    noise_at_quorum: float = 1.0
    catches_rollback: bool | None = None

    @staticmethod
    def of(terms: PublicTerms, record: Record | None = None) -> Guarantee:
        """The promise of an agreement, given the syncs so far."""
        colluders, members = terms.tolerated, len(terms.members)
        if terms.privacy != "dp":
            return Guarantee(terms.privacy, "nothing", None, None, colluders, members)
        # The noise is shared among the members who do not collude, so one alone has its share.
        sharers, quorum = max(1, members - colluders), terms.needed
        at_quorum = quorum / max(1, quorum - colluders) / (max(1, members) / sharers)
        spent = Counter[Span]()
        for sync in (record or {}).values():
            spent[sync.span if terms.budget_period else Span()] += sum(sync.costs)
            if sync.sent:  # Its noise was sized for the colluders of its own agreement.
                colluders = min(colluders, sync.colluders)
            sharers = max(sharers, len(sync.members) - sync.colluders)
        alone = rho_of(BOUND, variance_for(BOUND, terms.budget) / sharers)
        so_far = sum(min(terms.budget, cost) for cost in spent.values())
        unit = "a user's events in one period" if terms.budget_period else "a user's whole history"
        return Guarantee(
            "dp",
            f"{unit} on one platform",
            terms.epsilon,
            terms.delta,
            colluders,
            members,
            epsilon_of(alone, terms.delta),
            epsilon_of(so_far / UNIT, terms.delta),
            terms.budget_period,
            quorum,
            math.sqrt(at_quorum),
            2 * quorum >= members + terms.tolerated + 2,
        )

    def __str__(self) -> str:
        if self.privacy == "paper":
            return (
                "No privacy guarantee: the published protocol promises nothing. Every member gets "
                "each user's hash, from which ratings can be recovered, and the rows of the "
                "neighbours that it asks for."
            )
        if self.privacy == "aggregate":
            return (
                "No formal privacy guarantee. Members learn exact sums over users, and each item's "
                "numbers of users and of members. A member can remove its own share, so two "
                "together may read a rare value."
            )
        words = (
            f"Differential privacy with epsilon {self.epsilon:g} and delta {self.delta:g}, for "
            f"{self.unit}: what the other members learn is nearly the same with or without any one "
            "user."
        )
        if self.members > 1:
            words += (
                f" This holds even if the relay and {self.colluders} of the {self.members} members "
                "pool what they know. If all the other members do, epsilon is "
                f"{self.epsilon_if_all_collude:.3g}."
            )
            caught = (
                "even if the colluders hide it"
                if self.catches_rollback
                else "provided that they are honest"
            )
            words += (
                " If a member is restored from a backup and forgets what it has spent, the others' "
                f"records show it, {caught}."
            )
        if self.quorum and self.quorum < self.members:
            words += (
                f" It also holds when only {self.quorum} are present, whoever chooses them; the "
                f"noise is then {self.noise_at_quorum:.2f} times as large, over fewer users."
            )
        if self.period:
            words += (
                f" The budget is granted for each period ({self.period}), so the epsilon of a "
                "user's whole history grows with each."
            )
            if self.epsilon_so_far:
                words += f" Over all periods so far, it is at most {self.epsilon_so_far:.3g}."
        return words

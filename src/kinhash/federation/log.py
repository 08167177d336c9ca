"""What a ledger can tell its operator. None of it leaves the platform."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.federation.ledger import Cohort, Ledger
from kinhash.federation.participants import Participants
from kinhash.federation.shareable import dated_in
from kinhash.federation.spending import UserTags
from kinhash.kernels.arrays import Floats, Mask
from kinhash.privacy.accounting import BOUND, UNIT, epsilon_of
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.forecast import Forecast
from kinhash.protocol.periods import LAST_DATE


@dataclass(frozen=True)
class Entry:
    """One round that this node was charged for."""

    date: str  # in ISO 8601
    agreement: str  # its fingerprint
    sync: int  # 0 for a write-off, and for a sync that sent nothing
    round: int  # from 1
    recipients: tuple[str, ...]  # the other members, absent or not, and those who joined later
    contents: str  # what left, in words
    period: str  # whose events it covers
    privacy: str
    rho: float | None  # under "dp", its cost to a user at the whole norm, or to the one asked about
    epsilon: float | None  # of the sync's rhos so far, at the cap's delta; epsilons do not add
    users: int | None  # how many took part; None where a restored backup has lost that


@dataclass(frozen=True)
class Preview:
    """What a sync would use, if it ran now."""

    period: str  # whose events it would cover
    users: int  # those with events in the catalogue and the period
    eligible: int  # those of them who would take part
    reduced: int  # those of them who have only part of the cost left, and would weigh less
    too_few_rows: int  # those who lack the agreement's minimum
    rows: int  # of the eligible users
    clamped: int  # values outside the agreed range
    forecast: Forecast | None  # if every member has as many users as this one

    def __str__(self) -> str:
        if not self.users:
            return (
                f"Nobody would take part: no event is both in the catalogue and in {self.period}. "
                "`kinhash node status` shows how many events there are, and how many match."
            )
        others = self.users - self.eligible - self.too_few_rows
        words = (
            f"{self.eligible:,} of {self.users:,} users would take part, with {self.rows:,} rows "
            f"({self.period}). {self.reduced:,} of those users have spent part of their budget, "
            f"and would count for less. Left out: {self.too_few_rows:,} with too few rows, and "
            f"{others:,} who have spent their budget or were forgotten. "
            f"{self.clamped:,} values lie outside the agreed range and would be clamped."
        )
        if self.forecast:
            words += f"\nIf the other members are like this one: {self.forecast}"
        return words


def preview(terms: Agreement, participants: Participants) -> Preview:
    survey, norms = participants.shareable.survey, participants.norms()
    chosen = norms > 0
    eligible, rows = int(chosen.sum()), int(survey.rows[chosen].sum())
    reduced = int(np.count_nonzero(chosen & (norms < BOUND)))
    few = int(np.count_nonzero(~chosen & (survey.rows < terms.min_rows)))
    forecast = None
    if terms.privacy == "dp" and len(norms):
        everywhere = round(norms.sum() / BOUND * len(terms.members))
        forecast = Forecast.of(terms, everywhere, rows / max(eligible, 1), terms.sync_budget)
    counts = len(norms), eligible, reduced, few, rows, survey.clamped
    return Preview(str(participants.shareable.span), *counts, forecast)


def entries(ledger: Ledger, cohort: Cohort, norm: int = BOUND) -> list[Entry]:
    """A sync's rounds, as a user at this norm paid for them."""
    sync = ledger.record(cohort.federation).get(cohort.sync)
    agreement = sync.agreement if sync else cohort.federation
    own, recipients = ledger.public_keys(), set[str]()
    for terms in ledger.accepted(cohort.federation):
        # Absent members and joiners get the totals later. A paper's messages go to those present.
        if agreement == terms.fingerprint or (
            agreement in terms.amends and cohort.privacy != "paper"
        ):
            recipients |= {name for name, key in terms.members.items() if key not in own}
    found, spent, counted = [], 0.0, cohort.privacy == "dp"
    for index, charge in enumerate(ledger.charges(cohort)):
        rho = charge.cost / UNIT * (norm / BOUND) ** 2
        spent += rho
        moment = datetime.fromtimestamp(min(charge.at, LAST_DATE), UTC)
        entry = Entry(
            date=moment.isoformat(timespec="seconds"),
            agreement=agreement,
            sync=max(cohort.sync, 0),
            round=index + 1,
            recipients=tuple(sorted(recipients)),
            contents=charge.contents,
            period=str(sync.span if sync else cohort.span),
            privacy=cohort.privacy,
            rho=rho if counted else None,
            epsilon=epsilon_of(spent, ledger.cap.delta) if counted else None,
            users=None if cohort.tags is None else len(cohort.tags),
        )
        found.append(entry)
    return found


def unused(ledger: Ledger, events: Interactions, tags: UserTags, arrived: Floats | None) -> Mask:
    """The events that cannot have entered any contribution. `tags` are those of their users."""
    used = np.zeros(len(events), dtype=bool)
    for cohort in ledger.cohorts():
        if charges := ledger.charges(cohort):
            later = events.times > max(c.at if c.latest is None else c.latest for c in charges)
            if arrived is not None and all(charge.latest is not None for charge in charges):
                later |= arrived > max(charge.at for charge in charges)
            held = tags.any(cohort.holds)[events.user]
            used |= held & dated_in(events, cohort.span) & ~later
    return ~used

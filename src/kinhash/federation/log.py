"""What a ledger can tell its operator. None of it leaves the platform."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.federation.ledger import Ledger
from kinhash.federation.shareable import dated_in
from kinhash.federation.spending import Cohort, cohorts
from kinhash.kernels.arrays import Array, Floats, Mask
from kinhash.privacy.accounting import UNIT, epsilon_of
from kinhash.protocol.forecast import Forecast
from kinhash.protocol.periods import LAST_DATE
from kinhash.protocol.record import SyncRecord


@dataclass(frozen=True)
class Entry:
    """One round that this node was charged for.

    Attributes:
        date: When, in ISO 8601.
        agreement: Its fingerprint.
        sync: The sync's number, or 0 for a federation that was written off.
        round: From 1.
        recipients: The other members, and those who joined later and were given the totals.
        contents: What left, in words.
        period: Whose events it covers.
        privacy: The agreement's mode.
        rho: Its cost to each user, or None outside "dp". Rhos add.
        epsilon: What the sync had cost by this round, at the cap's delta. Epsilons do not add.
        users: How many took part, or None where a restored backup has lost that.
    """

    date: str
    agreement: str
    sync: int
    round: int
    recipients: tuple[str, ...]
    contents: str
    period: str
    privacy: str
    rho: float | None
    epsilon: float | None
    users: int | None


@dataclass(frozen=True)
class Preview:
    """What a sync would use, if it ran now.

    Attributes:
        period: Whose events it would cover.
        users: Those with events in the catalogue and the period.
        eligible: Those of them who would take part.
        too_few_rows: Those who lack the agreement's minimum of rows.
        rows: Of the eligible users.
        clamped: Values outside the agreed range.
        forecast: The signal against the noise, if every member has as many users as this one.
    """

    period: str
    users: int
    eligible: int
    too_few_rows: int
    rows: int
    clamped: int
    forecast: Forecast | None

    def __str__(self) -> str:
        if not self.users:
            return (
                f"Nobody would take part: no event is both in the catalogue and in {self.period}. "
                "`kinhash node status` shows how many events there are, and how many match."
            )
        others = self.users - self.eligible - self.too_few_rows
        words = (
            f"{self.eligible:,} of {self.users:,} users would take part, with {self.rows:,} rows "
            f"({self.period}). Left out: {self.too_few_rows:,} with too few rows, and {others:,} "
            "who have spent their budget, were forgotten or have only future events. "
            f"{self.clamped:,} values lie outside the agreed range and would be clamped."
        )
        if self.forecast:
            words += f"\nIf the other members are like this one: {self.forecast}"
        return words


def entries(ledger: Ledger, cohort: Cohort, names: dict[str, str]) -> list[Entry]:
    """A sync's rounds. `names` gives this member's name by agreement."""
    key = (cohort.federation, cohort.sync)
    query = "SELECT record FROM syncs WHERE federation = ? AND sync >= ? ORDER BY sync"
    since = [SyncRecord.model_validate_json(text) for (text,) in ledger.rows(query, *key)]
    agreement = since[0].agreement if cohort.sync > 0 else cohort.federation
    reached = since[:1] if cohort.privacy == "paper" else since  # Joiners get earlier totals.
    own = names.get(agreement) or names.get(cohort.federation)
    recipients = tuple(sorted({name for sync in reached for name in sync.members} - {own}))
    query = "SELECT round, cost, at, contents FROM charges WHERE federation = ? AND sync = ?"
    found, spent, counted = [], 0, cohort.privacy == "dp"
    for index, cost, at, contents in ledger.rows(f"{query} ORDER BY round", *key):
        spent += cost
        entry = Entry(
            date=datetime.fromtimestamp(min(at, LAST_DATE), UTC).isoformat(timespec="seconds"),
            agreement=agreement,
            sync=max(cohort.sync, 0),
            round=index + 1,
            recipients=recipients,
            contents=contents,
            period=str(cohort.span),
            privacy=cohort.privacy,
            rho=cost / UNIT if counted else None,
            epsilon=epsilon_of(spent / UNIT, ledger.cap.delta) if counted else None,
            users=None if cohort.tags is None else len(cohort.tags),
        )
        found.append(entry)
    return found


def unused(ledger: Ledger, events: Interactions, tags: Array, arrived: Floats | None) -> Mask:
    """The events that cannot have entered any contribution. `tags` are those of their users."""
    used = np.zeros(len(events), dtype=bool)
    query = (
        "SELECT max(at), max(coalesce(latest, at)), count(*) - count(latest) FROM charges "
        "WHERE federation = ? AND sync = ?"
    )
    for cohort in cohorts(ledger):
        at, latest, missed = ledger.rows(query, cohort.federation, cohort.sync)[0]
        if at is not None:
            held = cohort.holds(tags, np.full(len(tags), -np.inf))[events.user]
            later = events.times > latest
            if arrived is not None and not missed:
                later |= arrived > at
            used |= held & dated_in(events, cohort.span) & ~later
    return ~used

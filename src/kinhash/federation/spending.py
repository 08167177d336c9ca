"""Who took part in which sync, what that cost them, and who can afford the next."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.federation.ledger import Ledger
from kinhash.federation.shareable import Survey
from kinhash.kernels.arrays import Array, Floats, Mask
from kinhash.protocol.agreement import Agreement, Privacy
from kinhash.protocol.periods import Span

TAG = np.dtype("<u8")


@dataclass(frozen=True, eq=False)
class Cohort:
    """The users of one sync. They are fixed before its first round, and all pay for every round."""

    federation: str
    sync: int
    privacy: Privacy
    span: Span
    at: float
    budget: int  # set aside while the sync is open; afterwards, what it cost
    tags: Array | None  # None where a restored backup has lost who took part

    def holds(self, tags: Array, earliest: Floats) -> Mask:
        """Which of these users took part, or could have, given each one's first event's time."""
        return earliest <= self.at if self.tags is None else np.isin(tags, self.tags)


def cohorts(ledger: Ledger) -> list[Cohort]:
    """Those of every federation, oldest first."""
    found = []
    for *key, start, end, at, budget, tags in ledger.rows(
        "SELECT * FROM cohorts ORDER BY at, sync"
    ):
        federation, sync, privacy = key
        members = None if tags is None else np.frombuffer(tags, dtype=TAG)
        found.append(Cohort(federation, sync, privacy, Span(start, end), at, budget, members))
    return found


def forgotten(ledger: Ledger, tags: Array) -> Mask:
    """Which of these users have been forgotten."""
    gone = b"".join(tag for (tag,) in ledger.rows("SELECT tag FROM forgotten"))
    return np.isin(tags, np.frombuffer(gone, dtype=TAG))


def eligible(
    ledger: Ledger,
    terms: Agreement,
    span: Span,
    budget: int,
    now: float,
    survey: Survey,
    tags: Array,
) -> Mask:
    """Which users can take part in a sync. Each answer rests on that user's rows and spending."""
    chosen: Mask = ~forgotten(ledger, tags)
    if terms.privacy == "paper":
        return chosen
    # Only users with an event by now take part, so that `Cohort.holds` can tell who might have.
    chosen &= (survey.rows >= terms.min_rows) & (survey.earliest <= now)
    everywhere, here = np.zeros((2, len(tags)), dtype=np.int64)
    for cohort in cohorts(ledger):
        if cohort.span.overlaps(span):
            held = cohort.holds(tags, survey.known_since)
            if cohort.tags is None and cohort.at <= survey.whole_since:
                held[:] = True  # The events that would have shown who was there may be gone.
            everywhere += held * cohort.budget
            if cohort.federation == terms.federation:
                here += held * cohort.budget
            if cohort.privacy == terms.privacy == "aggregate":
                chosen &= ~held  # Two exact totals could be subtracted.
    if terms.privacy == "dp":
        # A node's cap may lie above an agreement's budget, and both are promises.
        chosen &= (everywhere + budget <= ledger.cap.budget) & (here + budget <= terms.budget)
    return chosen

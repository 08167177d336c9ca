"""What each user has spent, and at what norm they can afford the next sync."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from kinhash.data.ids import Ids
from kinhash.federation.ledger import Cohort, Ledger
from kinhash.federation.shareable import Survey
from kinhash.kernels.arrays import Array, Ints
from kinhash.privacy.accounting import BOUND, cost_at, norm_for
from kinhash.privacy.keys import Identity
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span
from kinhash.protocol.record import LEAST_SHARE, open_sync


def affordable(
    ledger: Ledger, identity: Identity, terms: Agreement, span: Span, survey: Survey, tags: Array
) -> Ints:
    """Each user's norm bound in a sync, or 0. It rests on that user's rows and spending alone."""
    chosen = ~ledger.forgotten(tags)
    span = span if terms.budget_period else Span()
    earlier = [c for c in ledger.cohorts() if c.privacy == terms.privacy and c.span.overlaps(span)]
    if earlier or ledger.has_forgotten_anyone():
        candidates = np.flatnonzero(chosen)
        for at, old in former_tags(ledger, identity, survey.users.take(candidates)):
            known = ledger.forgotten(old)
            for cohort in earlier:
                known |= cohort.tags is not None and cohort.norms_of(old) > 0
            chosen[candidates[at[known]]] = False
    if terms.privacy == "paper":
        return chosen * BOUND
    chosen &= survey.rows >= terms.min_rows
    if terms.privacy == "aggregate":
        for cohort in earlier:  # Two exact totals could be subtracted.
            if not _only_counted(ledger, cohort):
                chosen &= _norms(cohort, survey, tags) == 0
        return chosen * BOUND
    # A node's cap may lie above an agreement's budget, and both are promises.
    own = [cohort for cohort in earlier if cohort.federation == terms.federation]
    left = np.minimum(
        ledger.cap.budget - _spent(earlier, survey, tags), terms.budget - _spent(own, survey, tags)
    )
    chosen &= left >= LEAST_SHARE * terms.sync_budget
    return chosen * norm_for(left, terms.sync_budget)


def former_tags(ledger: Ledger, identity: Identity, users: Ids) -> Iterator[tuple[Ints, Array]]:
    """`Identity.former_tags`, where the ledger may hold such tags."""
    if ledger.from_version_1:
        yield from identity.former_tags(users.texts)


def _only_counted(ledger: Ledger, cohort: Cohort) -> bool:
    """Whether a sync has ended with its users counted, and none of their rows sent."""
    is_open = cohort.sync == open_sync(ledger.record(cohort.federation))
    return not is_open and all(charge.counts_only for charge in ledger.charges(cohort))


def _spent(cohorts: Iterable[Cohort], survey: Survey, tags: Array) -> Ints:
    """In each user's dearest period. A charge for all time counts in every one."""
    spent: dict[Span, Ints] = defaultdict(lambda: np.zeros(len(tags), dtype=np.int64))
    for cohort in cohorts:
        spent[cohort.span] += cost_at(_norms(cohort, survey, tags), cohort.budget)
    always = spent[Span()]
    periods = [cost for span, cost in spent.items() if span != Span()]
    return always + np.max(periods, axis=0) if periods else always


def _norms(cohort: Cohort, survey: Survey, tags: Array) -> Ints:
    # Once older events may be gone, nothing shows who was there.
    return cohort.norms_of(tags, -np.inf if cohort.at <= survey.whole_since else survey.known_since)

"""What each user has spent, and at what norm they can afford the next sync."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.ids import UNNUMBERED_GUEST, Ids
from kinhash.federation.ledger import Account, Cohort, Ledger
from kinhash.federation.shareable import Shareable
from kinhash.kernels.arrays import Array, Ints, Mask
from kinhash.privacy.accounting import BOUND, cost_at, norm_for
from kinhash.privacy.keys import Identity
from kinhash.protocol.periods import Span
from kinhash.protocol.record import LEAST_SHARE, open_sync


class UserTags:
    """The keyed hashes under which a ledger may know some users."""

    def __init__(self, ledger: Ledger, identity: Identity, users: Ids) -> None:
        self._ledger, self._identity, self._users = ledger, identity, users

    @cached_property
    def current(self) -> Array:
        return self._identity.tags(self._users.texts)

    @cached_property
    def former(self) -> list[tuple[Ints, Array]]:
        """`Identity.former_tags`, where the ledger may hold such tags."""
        is_old = self._ledger.from_version_1
        return list(self._identity.former_tags(self._users.texts)) if is_old else []

    def formerly(self, test: Callable[[Array], Mask]) -> Mask:
        """The users with a former tag that passes a test."""
        found = np.zeros(len(self._users), dtype=bool)
        for at, tags in self.former:
            found[at] |= test(tags)
        return found

    def any(self, test: Callable[[Array], Mask]) -> Mask:
        """The users with any tag that passes a test."""
        return test(self.current) | self.formerly(test)

    def forgotten(self) -> Mask:
        if not self._ledger.has_forgotten_anyone():  # Former tags take long to make.
            return np.zeros(len(self._users), dtype=bool)
        return self.any(self._ledger.forgotten)


def affordable(account: Account, shareable: Shareable, users: UserTags) -> Ints:
    """Each user's norm bound in a sync, or 0. It rests on that user's rows and spending alone."""
    ledger, terms, survey, tags = account.ledger, account.terms, shareable.survey, users.current
    span = shareable.span if terms.budget_period else Span()
    earlier = [c for c in ledger.cohorts() if c.privacy == terms.privacy and c.span.overlaps(span)]

    def norms_in(cohort: Cohort) -> Ints:
        # Once older events may be gone, nothing shows who was there.
        is_whole = cohort.at > shareable.whole_since
        return cohort.norms_of(tags, survey.known_since if is_whole else -np.inf)

    def spent(cohorts: Iterable[Cohort]) -> Ints:
        """In each user's dearest period. A charge for all time counts in every one."""
        costs: dict[Span, Ints] = defaultdict(lambda: np.zeros(len(tags), dtype=np.int64))
        for cohort in cohorts:
            costs[cohort.span] += cost_at(norms_in(cohort), cohort.budget)
        always = costs.pop(Span(), 0)
        return always + np.max(list(costs.values()), axis=0, initial=0)

    chosen = ~users.forgotten()
    for cohort in earlier:
        if cohort.tags is not None:
            chosen &= ~users.formerly(cohort.holds)
    if terms.privacy == "paper":
        return chosen * BOUND
    chosen &= survey.rows >= terms.min_rows
    if terms.privacy == "aggregate":
        for cohort in earlier:  # Two exact totals could be subtracted.
            if not _only_counted(ledger, cohort):
                chosen &= norms_in(cohort) == 0
        return chosen * BOUND
    if earlier:
        # Such a guest is taken for an equal order of an earlier import. If they took part now, that
        # order would show twice: in its own sync, and by their absence from this one.
        chosen &= ~survey.users.marked(UNNUMBERED_GUEST)
    # A node's cap may lie above an agreement's budget, and both are promises.
    own = [cohort for cohort in earlier if cohort.federation == terms.federation]
    left = np.minimum(ledger.cap.budget - spent(earlier), terms.budget - spent(own))
    chosen &= left >= LEAST_SHARE * terms.sync_budget
    return chosen * norm_for(left, terms.sync_budget)


def _only_counted(ledger: Ledger, cohort: Cohort) -> bool:
    """Whether a sync has ended with its users counted, and none of their rows sent."""
    is_open = cohort.sync == open_sync(ledger.record(cohort.federation))
    return not is_open and all(charge.counts_only for charge in ledger.charges(cohort))

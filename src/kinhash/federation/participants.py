"""The users who take part in one sync, and their events."""

from dataclasses import replace

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.fingerprints import fingerprints
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.packing import pack, unpack
from kinhash.federation.ledger import Account, Charge
from kinhash.federation.shareable import Shareable, Supply
from kinhash.federation.spending import UserTags, affordable
from kinhash.kernels.arrays import Ints
from kinhash.privacy.accounting import BOUND
from kinhash.privacy.keys import Identity
from kinhash.protocol.periods import Span
from kinhash.protocol.record import SyncRecord

_ROWS_GONE = "rows in its earlier exact sums have been erased or changed since"
_CHECKSUM_BYTES = 8
_MOST_PINNED_BYTES = 800_000_000  # SQLite holds a value of up to a billion.


class Participants:
    """Until `enrol` has fixed them in the ledger, they are those who would take part now."""

    def __init__(
        self,
        account: Account,
        identity: Identity,
        supply: Supply,
        number: int,
        span: Span,
        now: float,
    ) -> None:
        self._account, self._identity, self._number = account, identity, number
        self._now, cohort = now, account.cohort(number)
        # Later events stay out, so that after a restore their users are known to be uncharged.
        self._chosen_at = cohort.at if cohort else now
        self.shareable = Shareable(account.terms, supply, span, self._chosen_at)

    @cached_property
    def _tags(self) -> UserTags:
        return UserTags(self._account.ledger, self._identity, self.shareable.survey.users)

    def norms(self) -> Ints:
        """Each surveyed user's norm bound, which is 0 for one who takes no part."""
        if cohort := self._account.cohort(self._number):
            return cohort.norms_of(self._tags.current) * ~self._tags.forgotten()
        return affordable(self._account, self.shareable, self._tags)

    def enrol(self, planned: SyncRecord) -> None:
        """Fix the sync's users, unless that has been done. It must precede their first charge."""
        tags = self._tags.current  # The survey is slow, and must not hold up other writers.
        with self._account.ledger.transaction():
            if self._account.cohort(self._number) is None:
                self._account.enrol(self._number, planned, self._chosen_at, tags, self.norms())

    @cached_property
    def events(self) -> Shards:
        """All of theirs. Rounds share this object, and may keep work on it."""
        account, number, norms = self._account, self._number, self.norms()
        if account.terms.privacy != "aggregate":
            return self.shareable.of(norms > 0)
        # A row that changed before a retry would show in the difference of two exact sums.
        is_retry = account.plan(number, 0) is not None
        pinned = account.pinned(number) if is_retry else None
        if pinned and len(pinned) != _CHECKSUM_BYTES:
            return unpack(Interactions, pinned)
        events = self.shareable.of(norms > 0)
        if is_retry and pinned != _checksum(events):
            raise account.give_up(_ROWS_GONE)
        if not is_retry:
            packed = _nameless(events) or _checksum(events)
            with account.ledger.transaction():
                # A user may have been erased meanwhile, and then must not be pinned.
                if np.array_equal(norms, self.norms()):
                    account.pin(number, packed)
        return events

    def check_pinned(self) -> None:
        """End a sync of exact sums if one of its users has been erased."""
        if self._account.terms.privacy == "aggregate" and not self._account.is_pinned(self._number):
            raise self._account.give_up(_ROWS_GONE)

    @cached_property
    def by_norm(self) -> list[tuple[int, Shards]]:
        """Their events, grouped by norm bound. Users with the same past have the same one."""
        norms = self.norms()
        if len(distinct := np.unique(norms[norms > 0]).tolist() or [BOUND]) == 1:
            return [(distinct[0], self.events)]
        return [(norm, self.shareable.of(norms == norm)) for norm in distinct]

    def charge(self, cost: int, contents: str, counts_only: bool = False) -> Charge:
        """What the ledger records of a round that they pay for."""
        return Charge(cost, self._now, self.shareable.survey.latest, contents, counts_only)


def _nameless(events: Shards) -> bytes:
    """Events with their users and orders numbered. Empty if they cannot be kept."""
    if not isinstance(events, Interactions):
        return b""
    if (order := events.order) is not None:  # 0 stays, since it means no order.
        order = np.union1d(order, np.uint64(0)).searchsorted(order).astype(np.uint64)
    packed = pack(replace(events, users=Ids(np.arange(len(events.users))), order=order))
    return packed if len(packed) <= _MOST_PINNED_BYTES else b""


def _checksum(events: Shards) -> bytes:
    """Stands in for events that cannot be kept. It does not depend on how they are divided."""
    return (sum(events.map(_summed_fingerprints)) % 2**64).to_bytes(_CHECKSUM_BYTES)


def _summed_fingerprints(part: Interactions) -> int:
    return int(fingerprints(part).sum())

"""The users who take part in one sync, and their events."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards, fingerprints
from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account, Charge
from kinhash.federation.shareable import Shareable, Supply
from kinhash.federation.spending import affordable
from kinhash.kernels.arrays import Array, Ints
from kinhash.privacy.accounting import BOUND
from kinhash.privacy.keys import Identity
from kinhash.protocol.record import SyncRecord

ROWS_GONE = "rows in its earlier exact sums have been erased or changed since"

_CHECKSUM_BYTES = 8
_MOST_PINNED_BYTES = 800_000_000  # SQLite holds a value of up to a billion.


class Entrants:
    """They are chosen when first needed, which is after the first round's roll call."""

    def __init__(
        self,
        account: Account,
        identity: Identity,
        supply: Supply,
        number: int,
        planned: SyncRecord,
        now: float,
    ) -> None:
        self._account, self._identity, self._number = account, identity, number
        self._planned, self._now, cohort = planned, now, account.cohort(number)
        # Later events stay out, so that after a restore their users are known to be uncharged.
        self._chosen_at = cohort.at if cohort else now
        self.shareable = Shareable(account.terms, supply, planned.span, self._chosen_at)

    @cached_property
    def _tags(self) -> Array:
        return self._identity.tags(self.shareable.survey.users.texts)

    def _enrolled(self) -> Ints:
        """Each surveyed user's norm. The first call for a sync fixes them."""
        account, ledger, tags = self._account, self._account.ledger, self._tags
        with ledger.transaction():
            if cohort := account.cohort(self._number):
                return cohort.norms_of(tags) * ~ledger.forgotten(tags)
            survey = self.shareable.survey
            norms = affordable(
                ledger, self._identity, account.terms, self._planned.span, survey, tags
            )
            account.enrol(self._number, self._planned, self._chosen_at, tags, norms)
            return norms

    @cached_property
    def _norms(self) -> Ints:
        return self._enrolled()

    @cached_property
    def events(self) -> Shards:
        """All of theirs. Rounds share this object, and may keep work on it."""
        account, number = self._account, self._number
        if account.terms.privacy != "aggregate":
            return self.shareable.of(self._norms > 0)
        # A row that changed before a retry would show in the difference of two exact sums.
        retry = account.plan(number, 0) is not None
        pinned = account.pinned(number) if retry else None
        if pinned and len(pinned) != _CHECKSUM_BYTES:
            return unpack(Interactions, pinned)
        events = self.shareable.of(self._norms > 0)
        if retry and pinned != _checksum(events):
            raise abandoned(account, ROWS_GONE)
        if not retry:
            packed = _nameless(events) or _checksum(events)
            with account.ledger.transaction():
                # A user may have been erased meanwhile, and then must not be pinned.
                if np.array_equal(self._norms, self._enrolled()):
                    account.pin(number, packed)
        return events

    @cached_property
    def by_norm(self) -> list[tuple[int, Shards]]:
        """Their events, grouped by norm bound. Users with the same past have the same one."""
        if self._account.terms.privacy != "dp":
            return [(BOUND, self.events)]
        if len(norms := np.unique(self._norms[self._norms > 0]).tolist() or [BOUND]) == 1:
            return [(norms[0], self.events)]
        return [(norm, self.shareable.of(self._norms == norm)) for norm in norms]

    def charge(self, cost: int, contents: str, counts_only: bool = False) -> Charge:
        """What the ledger records of a round that they pay for."""
        return Charge(cost, self._now, self.shareable.survey.latest, contents, counts_only)


def abandoned(account: Account, why: str) -> KinhashError:
    """Abandon the open sync, and give the error to raise."""
    account.abandon()
    return KinhashError(
        f"the sync is abandoned, because {why}. Its charges stay; sync again to spend what is left"
    )


def _nameless(events: Shards) -> bytes:
    """Events with their users numbered. Empty if they cannot be kept."""
    if not isinstance(events, Interactions):
        return b""
    packed = pack(replace(events, users=Ids(np.arange(len(events.users)))))
    return packed if len(packed) <= _MOST_PINNED_BYTES else b""


def _checksum(events: Shards) -> bytes:
    """Stands in for events that cannot be kept. It does not depend on how they are divided."""
    return (sum(events.map(_summed_fingerprints)) % 2**64).to_bytes(_CHECKSUM_BYTES)


def _summed_fingerprints(part: Interactions) -> int:
    return int(fingerprints(part).sum())

"""A platform as a member: its keys and ledger, and all that its operator can do with them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from kinhash.data.ids import Id, Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.errors import KinhashError
from kinhash.federation import log
from kinhash.federation.home import Shared, fit_at_home, unfitted
from kinhash.federation.ledger import Account, BehindError, Cap, Cohort, Ledger
from kinhash.federation.methods import method_of
from kinhash.federation.participants import Participants
from kinhash.federation.shareable import Supply, check_schema
from kinhash.federation.spending import UserTags
from kinhash.federation.sync import Sync
from kinhash.kernels.arrays import Floats, Mask
from kinhash.privacy.accounting import BOUND, UNIT, cost_at, epsilon_of
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.periods import DAY, moment_of, span_of
from kinhash.protocol.record import Record, check_current, open_sync
from kinhash.protocol.statements import Offer

if TYPE_CHECKING:
    from kinhash.data.partitions import Partitions
    from kinhash.models.base import Model


class Member:
    """One platform's side of its federations.

    Args:
        identity: Its keys, which must be the ledger's.
        ledger: Its ledger.
        clock: Gives the time, in seconds since 1970.
        whole_since: The events that it shares may lack some that the platform held before then.
        guests: Whether guests' orders take part, each as one more user.
    """

    def __init__(
        self,
        identity: Identity,
        ledger: Ledger,
        clock: Callable[[], float] = time.time,
        whole_since: float = -math.inf,
        guests: bool = False,
    ) -> None:
        ledger.check_keys(identity)
        self.identity, self.ledger, self._clock = identity, ledger, clock
        self._whole_since, self._guests = whole_since, guests

    def _noise_key(self) -> bytes:
        return new_secret()

    def _tags(self, users: Ids) -> UserTags:
        return UserTags(self.ledger, self.identity, users)

    # Agreements.

    def accept(self, terms: Agreement) -> Agreement:
        """Allow syncs under an agreement. Returns it with this member's signature."""
        terms.check_complete()
        method_of(terms)
        signed, cap = terms.signed_by(self.identity), self.ledger.cap
        if terms.settings:
            unfitted(terms)  # Refuses settings that the model does not have.
        if terms.privacy == "dp" and (
            terms.budget > cap.budget or terms.budget_period not in (None, cap.period)
        ):
            asked = Cap(terms.epsilon, terms.delta, terms.budget_period)
            raise KinhashError(
                f"the agreement asks for {asked}, and this node's cap is {cap}; "
                "ask for an agreement within the cap"
            )
        with self.ledger.transaction():
            for earlier in self.ledger.accepted(terms.federation):
                terms.check_follows(earlier)
                if terms.fingerprint in earlier.amends:
                    raise KinhashError(
                        f"this node has accepted {earlier.fingerprint[:16]}, which amends this "
                        "agreement; to take an amendment back, amend it again"
                    )
            check_current(terms, self.ledger.record(terms.federation))
            self.ledger.accept(signed)
        return signed

    def withdraw(self, terms: Agreement) -> None:
        """Sync no more in this federation. An open sync is abandoned; charges and totals stay."""
        with self.ledger.transaction():
            self._account(terms).abandon()
            self.ledger.withdraw(terms.federation)

    def agreements(self) -> list[Agreement]:
        """For each federation, the agreement that was accepted last, unless it was withdrawn."""
        withdrawn = self.ledger.withdrawn()
        return [one for one in self.ledger.latest_agreements() if one.federation not in withdrawn]

    def agreement(self, fingerprint: str | None = None) -> Agreement:
        """The accepted agreement whose fingerprint starts so, or else the only one in force."""
        held = self.agreements() if fingerprint is None else self.ledger.accepted()
        found = [one for one in held if one.fingerprint.startswith((fingerprint or "").lower())]
        if len(found) > 1:
            choices = ", ".join(terms.fingerprint[:16] for terms in found)
            raise KinhashError(
                f"this node has accepted several agreements; name one of {choices} "
                "with --agreement, or withdraw the others"
            )
        if not found:
            which = "no agreement" if fingerprint is None else f"no agreement {fingerprint}"
            raise KinhashError(f"this node has accepted {which}; run `kinhash agreement accept`")
        return found[0]

    def _account(self, terms: Agreement) -> Account:
        if not self.ledger.has_accepted(terms):
            raise KinhashError(
                f"this node has not accepted agreement {terms.fingerprint[:16]}; read it with "
                "`kinhash agreement show`, then run `kinhash agreement accept`"
            )
        return Account(self.ledger, terms)

    def record(self, terms: Agreement) -> Record:
        """What this member knows of the federation's syncs."""
        return self._account(terms).record()

    def guarantee(self, terms: Agreement) -> Guarantee:
        """What an agreement promises, with the total over its syncs so far."""
        return Guarantee.of(terms, self.record(terms))

    # Syncs.

    def sync(
        self,
        terms: Agreement,
        events: Shards | None,
        period: str | float | None = None,
        until: str | float | None = None,
    ) -> Sync:
        """A sync, ready to start. One that was left unfinished is resumed instead, if it can be.

        Args:
            terms: An accepted agreement.
            events: The platform's events, under the catalogue's ids. Other items stay local.
            period: A date in the period to cover. By default the last period that has ended.
            until: Without periods, the date before which windows end. By default today. The
                earliest that any member names holds.
        """
        now = self._clock()
        span = span_of(terms.period, period, now)
        if until is not None and terms.period:
            raise KinhashError("this agreement's windows end with each period; leave out `until`")
        end = now // DAY * DAY if until is None else moment_of(until)
        return self.offer(terms, events, Offer(first=span, last=span, until=end))

    def offer(self, terms: Agreement, events: Shards | None, offer: Offer) -> Sync:
        """A sync of the earliest period, among those offered, that a quorum wants."""
        account = self._account(terms)
        if terms.window and (offer.last.end if terms.period else offer.until) > self._clock():
            raise KinhashError(
                "the agreement counts recent events up to a date that must have passed; name an "
                f"earlier {'period' if terms.period else 'date'}"
            )
        if terms.federation in self.ledger.withdrawn():
            raise KinhashError("this node has withdrawn from the agreement; accept it again first")
        if self.ledger.holds_back(terms.federation):
            raise BehindError
        check_current(terms, account.record())
        supply = self._supplied(terms, events)
        return Sync(account, self.identity, supply, offer, self._clock, self._noise_key)

    def _supplied(self, terms: Agreement, events: Shards | None) -> Supply:
        if events is not None:
            check_schema(terms, events.schema)
        return Supply(events, self._whole_since, self._guests)

    def syncs(self, terms: Agreement) -> int:
        """How many of the federation's syncs have finished."""
        return sum(sync.state == "finished" for sync in self.record(terms).values())

    def received(self, terms: Agreement) -> int:
        """A count that rises whenever a sync ends or this member is given one of its totals."""
        return sum(1 + sync.totals for sync in self.record(terms).values() if sync.state != "open")

    def unfinished(self, terms: Agreement) -> bool:
        """Whether a sync has begun and not ended."""
        return open_sync(self.record(terms)) is not None

    def abandon(self, terms: Agreement) -> None:
        """Give up an unfinished sync. Its charges stay, and the peers follow at the next run."""
        self._account(terms).abandon()

    def preview(
        self, terms: Agreement, events: Shards | None, period: str | None = None
    ) -> log.Preview:
        """What the next sync would use. It sends and charges nothing."""
        account, now = self._account(terms), self._clock()
        record, span = account.record(), span_of(terms.period, period, now)
        if number := open_sync(record) or 0:
            span = record[number].span
        supply = self._supplied(terms, events)
        return log.preview(terms, Participants(account, self.identity, supply, number, span, now))

    # After a restored backup.

    def behind(self) -> list[Agreement]:
        """The agreements that must be checked with every peer before this member sends anything."""
        unchecked = self.ledger.unchecked()
        return [one for one in self.ledger.latest_agreements() if one.federation in unchecked]

    def recover(self, terms: Agreement) -> Sync:
        """A run that charges the missed rounds and fetches their totals, while all peers sync."""
        account = self._account(terms)
        self.ledger.begin_recovery()
        return Sync(account, self.identity, Supply(None), None, self._clock, new_secret)

    def write_off(self, terms: Agreement) -> None:
        """Recover without the peers: charge the whole budget to all who could have taken part."""
        self._account(terms).write_off(self._clock())

    # At home.

    def shared(self, terms: Agreement) -> Shared:
        """What this member's model can take from a federation."""
        return Shared.of(self._account(terms))

    def fit(
        self,
        terms: Agreement,
        events: Interactions | Partitions,
        *,
        shared: bool = True,
        users: Any = None,
        items: Any = None,
        **settings: Any,
    ) -> Model[Any]:
        """The agreement's model, fitted on this platform's events and what the others shared."""
        learned = self.shared(terms) if shared else Shared()
        return fit_at_home(terms, settings, events, learned, users, items)

    def log(self, user: Id | None = None) -> list[log.Entry]:
        """Every round charged, or those that held or may have held one user."""
        held = [(c, BOUND) for c in self.ledger.cohorts()] if user is None else self._held(user)
        return [entry for cohort, norm in held for entry in log.entries(self.ledger, cohort, norm)]

    def modes(self, users: Ids) -> set[str]:
        """The privacy modes of the rounds that held, or may have held, any of these users."""
        tags, cohorts = self._tags(users), filter(self.ledger.charges, self.ledger.cohorts())
        return {cohort.privacy for cohort in cohorts if tags.any(cohort.holds).any()}

    def spent(self, user: Id) -> float:
        """A user's epsilon over all periods, at the cap's delta. Infinite after exact sharing."""
        held = self._held(user)
        if any(cohort.privacy != "dp" for cohort, _ in held):
            return math.inf
        cost = sum(int(cost_at(np.array(norm), cohort.budget)) for cohort, norm in held)
        return epsilon_of(cost / UNIT, self.ledger.cap.delta)

    def _held(self, user: Id) -> list[tuple[Cohort, int]]:
        """The cohorts that held or may have held a user, each with the user's norm."""
        own = self._tags(Ids.of([user]))
        tags = np.concatenate([own.current, *(former for _, former in own.former)])
        return [(c, norm) for c in self.ledger.cohorts() if (norm := int(c.norms_of(tags).max()))]

    def unused(self, events: Interactions, arrived: Floats | None = None) -> Mask:
        """The events that no sync has used. `arrived` says when each was imported."""
        return log.unused(self.ledger, events, self._tags(events.users), arrived)

    def forget(self, users: Any) -> None:
        """Keep these users out of all later syncs. Their keyed hashes and spending stay."""
        ids = Ids.of([users] if isinstance(users, Id) else users)
        self.ledger.forget(self._tags(ids).current)

    def knows(self, users: Ids) -> Mask:
        """Which of these users are recorded as having taken part, or as forgotten."""
        return self._tags(users).any(self.ledger.knows)

    def forgotten(self, users: Ids) -> Mask:
        """Which of these users have been forgotten."""
        return self._tags(users).forgotten()

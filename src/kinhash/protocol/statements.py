"""What the members tell each other as a run opens, and the sync that follows from it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Literal, TypeAlias

from pydantic import FiniteFloat, ValidationError

from kinhash.errors import KinhashError
from kinhash.protocol.periods import Span, is_period, period_at
from kinhash.protocol.record import (
    Hex,
    Json,
    Receipt,
    Record,
    SyncRecord,
    check_current,
    synced_periods,
    view_of,
)
from kinhash.protocol.terms import PublicTerms
from kinhash.version import VERSION

# Members must compute their contributions alike, which only a patch release promises.
RELEASE = ".".join(VERSION.split(".")[:2])

# "copy": the ledger may lack charges. "recovering": its operator lets it charge those that it does.
Trust: TypeAlias = Literal["whole", "copy", "recovering"]


class ActionNeededError(KinhashError):
    """Trying again will not help until a person has acted."""


def greeting() -> bytes:
    """The release. Its form never changes, so that any release can tell who must upgrade."""
    unused = {"record": {}, "span": {}, "now": 0, "recovering": False}
    return json.dumps({"release": RELEASE} | unused).encode()


def check_releases(greetings: Mapping[str, bytes]) -> None:
    """Stop unless all members run one release."""
    releases = {}
    for name, text in greetings.items():
        if not (found := re.match(rb'\{"release": ?"(\d{1,9})\.(\d{1,9})"', text)):
            raise KinhashError(f"{name!r} sent a greeting that cannot be read")
        releases[name] = int(found[1]), int(found[2])
    newest = max(releases.values())
    if older := [f"{n!r} (on {r[0]}.{r[1]})" for n, r in releases.items() if r != newest]:
        raise ActionNeededError(
            f"{', '.join(older)} must upgrade to kinhash {newest[0]}.{newest[1]}, since all "
            "members must run one release. Nobody was charged"
        )


class Offer(Json):
    """The new syncs that a member is ready for."""

    first: Span  # the earliest period
    last: Span  # and the latest
    until: FiniteFloat  # a date that has passed, for windows where there is no period
    scheduled: bool = False  # It wants only periods that follow the latest one synced.

    def earliest(self, terms: PublicTerms, public: Record) -> Span:
        """The first period that it still wants. It may lie after `last`."""
        if not (self.scheduled and terms.period):
            return self.first
        ends = [span.end for span in synced_periods(terms, public)]
        return period_at(terms.period, max([self.first.start, *ends]))

    def wants_any(self, terms: PublicTerms, public: Record) -> bool:
        return self.takes(self.last, terms, public)

    def takes(self, span: Span, terms: PublicTerms, public: Record) -> bool:
        return self.earliest(terms, public).start <= span.start <= self.last.start


class Statement(Json):
    """A member's record and wishes. It is signed over the others' new keys, so it is fresh."""

    record: Record
    offer: Offer | None
    trust: Trust
    keys: tuple[Hex, ...]  # all that it has had
    from_version_1: bool  # whether its ledger is from before charges were signed

    @staticmethod
    def read(
        known: Mapping[str, PublicTerms], terms: PublicTerms, own: Record, sender: str, text: bytes
    ) -> Statement:
        """Refuse what no member could state, given the reader's agreements and its `own` record."""
        try:
            statement = Statement.model_validate_json(text)
        except ValidationError as error:
            raise KinhashError(f"{sender!r} sent a record that cannot be read") from error
        offer, record = statement.offer, statement.record
        if offer and not all(is_period(span, terms.period) for span in (offer.first, offer.last)):
            raise KinhashError(f"{sender!r} asked for a period that the agreement does not have")
        check_current(terms, record)
        for expected, (number, sync) in enumerate(record.items(), 1):
            follows_signed = number - 1 in record and record[number - 1].keys
            is_in_place = number == expected and (sync.state != "open" or number == len(record))
            if not (
                is_in_place
                and (sync.keys or not follows_signed)  # Only release 0.1 signed nothing.
                and (sync == own.get(number) or _is_possible(terms, number, sync))
                and (sync.agreement not in known or _is_under(known[sync.agreement], sync))
            ):
                raise KinhashError(f"{sender!r} sent a record of sync {number} that cannot be true")
        return statement

    def charge_in(self, name: str, sync: SyncRecord) -> Receipt | None:
        """The most that a record shows this member to have charged in a sync."""
        if not sync.keys:
            # Release 0.1 signed no charge, and dated a sync by the latest of the members' clocks.
            if name not in sync.members or (self.trust == "whole" and not self.from_version_1):
                return None
            return Receipt(costs=sync.costs[: sync.sent], ids=(), at=sync.at, signature="00")
        own = [n for n, key in zip(sync.members, sync.keys, strict=True) if key in self.keys]
        for signer, receipt in sync.receipts.items():
            # A restored ledger may have lost a change of keys, so its name counts too.
            if signer in own or (signer == name and self.trust != "whole"):
                return receipt
        return None

    def has_diverged(self, name: str, number: int, sync: SyncRecord) -> bool:
        """Whether this member's ledger holds another attempt at a sync than the one that ran.

        Either its number was used again, or the ledger is a backup from an attempt whose vectors
        never left. That attempt's users may be others.
        """
        if (view := self.record.get(number)) is None:
            return False
        if view.plan != sync.plan:
            return True
        held, shown = self.charge_in(name, view), self.charge_in(name, sync)
        return bool(sync.keys and shown and not (held and shown.extends(held)))

    def is_behind(self, name: str, public: Record) -> bool:
        """Whether this member has lost a charge that a peer holds its signature on."""
        for number, sync in public.items():
            view = None if self.has_diverged(name, number, sync) else self.record.get(number)
            held = view and (self.charge_in(name, view) if view.keys else view)
            shown = self.charge_in(name, sync)
            if shown and len(shown.costs) > (len(held.costs) if held else 0):
                return True
        return False

    def may_be_behind(self, name: str, public: Record) -> bool:
        """The same, counting the charges of an earlier node that had this member's name."""
        return self.model_copy(update={"trust": "copy"}).is_behind(name, public)

    def can_resume(self, terms: PublicTerms, number: int, public: Record) -> bool:
        """Whether this member began an open sync itself, or would begin it now."""
        sync = public[number]
        if view_of(self.record, number, sync):
            return True
        if self.offer is None or not self.offer.takes(sync.span, terms, public):
            return False
        if terms.max_syncs and sync.span in synced_periods(terms, public):
            return False
        return bool(terms.period) or sync.until <= self.offer.until


def _is_possible(terms: PublicTerms, number: int, sync: SyncRecord) -> bool:
    """Going by the terms that no amendment changes."""
    is_within_terms = (
        is_period(sync.span, terms.period)
        and sum(sync.costs) <= sync.budget <= terms.budget
        and max(sync.sent, sync.totals) <= len(sync.costs)
        and sync.forged(number, sync.receipts) is None
    )
    if not sync.keys:
        return is_within_terms
    signers = sum(len(receipt.costs) >= sync.sent for receipt in sync.receipts.values())
    return (
        is_within_terms
        and sync.budget == terms.sync_budget
        and len(sync.keys) == len(sync.members)
        and (not terms.period or sync.until == sync.span.end)
        and sync.totals <= sync.sent
        # No vector leaves until every member has signed for its round.
        and (signers == len(sync.members) if sync.sent else sync.state in ("open", "abandoned"))
    )


def _is_under(terms: PublicTerms, sync: SyncRecord) -> bool:
    """Whether the members of this agreement could have planned it."""
    keys = tuple(map(terms.members.get, sync.members))
    return (
        sync.members == tuple(name for name in terms.members if name in sync.members)
        and len(sync.members) >= terms.needed
        and sync.colluders == terms.tolerated
        and (sync.keys == keys if sync.keys else terms.version == 1)
    )


def new_sync(
    terms: PublicTerms, run: int, offers: Mapping[str, Offer], public: Record
) -> SyncRecord:
    """The sync of the earliest period that a quorum wants."""
    spans = {offer.earliest(terms, public): name for name, offer in offers.items()}
    for span in sorted(spans, key=lambda span: span.start):
        names = [name for name, offer in offers.items() if offer.takes(span, terms, public)]
        if len(names) < terms.needed:
            continue
        if terms.max_syncs and span in synced_periods(terms, public):
            raise KinhashError(
                f"{span} has had its sync, and under max_syncs a period has only one"
            )
        return SyncRecord(
            agreement=terms.fingerprint,
            members=tuple(names),
            keys=tuple(terms.members[name] for name in names),
            colluders=terms.tolerated,
            span=span,
            until=span.end if terms.period else min(offers[name].until for name in names),
            budget=terms.sync_budget,
            run=run,
        )
    wishes = "; ".join(f"{name!r} wants {span}" for span, name in spans.items())
    raise KinhashError(
        f"a sync needs {terms.needed} members that are ready for one period, and {len(offers)} can "
        f"sync ({wishes}); name the same one, or try again later"
    )

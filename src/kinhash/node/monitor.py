"""When each federation's syncs are due, how the last one went, and whether a person is needed."""

from __future__ import annotations

import time
from dataclasses import dataclass

from kinhash.errors import KinhashError
from kinhash.federation.ledger import BehindError, Ledger
from kinhash.federation.sending import SPOILED
from kinhash.node.folder import Node
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span, minute_of, period_at
from kinhash.protocol.record import Json
from kinhash.protocol.statements import ActionNeededError, Offer

IMPORT_TROUBLE = "import"  # the name of the ledger's note

_DELAY = 1 / 30  # of a period, for its last events to reach the sources: a day after a month


class Trouble(Json):
    """What stopped the last attempt at a sync."""

    text: str
    lasting: bool  # Trying again will not help.


@dataclass(frozen=True)
class Progress:
    """One federation's syncs. Times are seconds since 1970."""

    fingerprint: str
    last_sync: float | None  # when the last finished one began
    last_period: str
    absent: list[str]  # from that sync, perhaps this node among them
    next_sync: float | None  # None unless `node run` schedules them
    trouble: str | None  # what stops them, and what to do
    needs_person: bool


def due_at(span: Span) -> float:
    """When a period is synced."""
    return span.end + (span.end - span.start) * _DELAY


def last_due(period: str, now: float) -> Span:
    """The latest period whose sync is due."""
    span = period_at(period, now)
    while due_at(span) > now:
        span = period_at(period, span.start - 1)
    return span


def scheduled_offer(ledger: Ledger, terms: Agreement, ready: Span) -> Offer | None:
    """Every period from the first that `node run` saw, up to `ready`. None before it has run."""
    if not terms.period or (since := ledger.note(f"since {terms.federation}")) is None:
        return None
    first = period_at(terms.period, float(since))
    return Offer(first=first, last=ready, until=ready.end, scheduled=True)


def note_scheduled(ledger: Ledger, terms: Agreement, first: Span) -> None:
    """Record the first period that the schedule covers. A clock that ran fast leaves no trace."""
    if first.start < float(ledger.note(name := f"since {terms.federation}") or "inf"):
        ledger.keep_note(name, str(first.start))


def note_trouble(ledger: Ledger, terms: Agreement, error: KinhashError | None) -> None:
    """Record how an attempt ended."""
    lasting = isinstance(error, ActionNeededError)
    trouble = None if error is None else Trouble(text=str(error), lasting=lasting).model_dump_json()
    ledger.keep_note(f"trouble {terms.federation}", trouble)


def progress_of(node: Node) -> list[Progress]:
    """For each agreement in force. It reads only the ledger."""
    return [_progress(node, terms, time.time()) for terms in node.member().agreements()]


def _progress(node: Node, terms: Agreement, now: float) -> Progress:
    ledger, record = node.ledger, node.ledger.record(terms.federation)
    began, period, absent = None, "", []
    if finished := [sync for sync in record.values() if sync.state == "finished"]:
        last = finished[-1]
        times = sorted(receipt.at for receipt in last.receipts.values()) or [last.at]
        began, period = times[len(times) // 2], str(last.span)  # One wrong clock does not move it.
        agreed = {one.fingerprint: one for one in ledger.accepted(terms.federation)}
        absent = [n for n in agreed.get(last.agreement, terms).members if n not in last.members]

    noted = ledger.note(f"trouble {terms.federation}")
    trouble = Trouble.model_validate_json(noted) if noted else None
    next_sync = None
    if offer := scheduled_offer(ledger, terms, Span(now, now)):
        span = offer.earliest(terms, record)
        next_sync = due_at(span)
        if now > next_sync + (next_sync - span.end):
            why = trouble.text if trouble else "check that `kinhash node run` is running"
            text = f"the sync of {span} has been due since {minute_of(next_sync)}: {why}"
            trouble = Trouble(text=text, lasting=True)
    if record and record[len(record)].state == "spoiled":
        trouble = Trouble(text=SPOILED, lasting=True)
    if (unchecked := ledger.unchecked()) not in ({}, {terms.federation: "copy"}):
        recovering = "recovering" in unchecked.values() and trouble
        trouble = Trouble(
            text=trouble.text if recovering and trouble else str(BehindError()), lasting=True
        )
    # Nobody tries a sync again that was begun by a command.
    needs_person = trouble is not None and (trouble.lasting or offer is None)
    why_stopped = trouble.text if trouble else None
    return Progress(terms.fingerprint, began, period, absent, next_sync, why_stopped, needs_person)

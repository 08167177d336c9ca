"""When each federation's syncs are due, how the last one went, and whether a person is needed."""

from __future__ import annotations

import time
from dataclasses import dataclass
from statistics import median

from kinhash.errors import KinhashError
from kinhash.federation.ledger import BehindError, Ledger
from kinhash.federation.sending import SPOILED
from kinhash.node.folder import Node
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span, minute_of, period_at
from kinhash.protocol.record import Json, Record
from kinhash.protocol.statements import ActionNeededError, Offer

IMPORT_TROUBLE = "import"  # the name of the ledger's note

_DELAY = 1 / 30  # of a period, for its last events to reach the sources: a day after a month


class Trouble(Json):
    """What stopped the last attempt at a sync."""

    text: str
    lasting: bool = True  # Trying again will not help.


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


def offer_up_to(ledger: Ledger, terms: Agreement, last: Span) -> Offer:
    """Every period from the first that was ever offered. A clock that ran fast leaves no trace."""
    name = f"since {terms.federation}"
    if last.start < (since := float(ledger.note(name) or "inf")):
        ledger.keep_note(name, str(since := last.start))
    first = period_at(terms.period or "", since)
    return Offer(first=first, last=last, until=last.end, scheduled=True)


def note_trouble(ledger: Ledger, terms: Agreement, error: KinhashError | None) -> None:
    """Record how an attempt ended."""
    lasting = isinstance(error, ActionNeededError)
    trouble = None if error is None else Trouble(text=str(error), lasting=lasting).model_dump_json()
    ledger.keep_note(f"trouble {terms.federation}", trouble)


def progress_of(node: Node) -> list[Progress]:
    """For each agreement in force. It reads no events."""
    return [_progress(node, terms) for terms in node.member().agreements()]


def _progress(node: Node, terms: Agreement) -> Progress:
    ledger, record = node.ledger, node.ledger.record(terms.federation)
    began, period, absent = None, "", []
    if finished := [sync for sync in record.values() if sync.state == "finished"]:
        last = finished[-1]
        times = [receipt.at for receipt in last.receipts.values()] or [last.at]
        began, period = median(times), str(last.span)  # One wrong clock does not move it.
        agreed = {one.fingerprint: one for one in ledger.accepted(terms.federation)}
        absent = [n for n in agreed.get(last.agreement, terms).members if n not in last.members]
    wanted = None  # the next period, once `node run` has offered any
    if terms.period and (since := ledger.note(f"since {terms.federation}")):
        first = period_at(terms.period, float(since))
        wanted = offer_up_to(ledger, terms, first).earliest(terms, record)
    trouble = _trouble(node, terms, record, wanted)
    # Nobody tries a sync again that was begun by a command.
    needs_person = trouble is not None and (trouble.lasting or wanted is None)
    next_sync, why = due_at(wanted) if wanted else None, trouble.text if trouble else None
    return Progress(terms.fingerprint, began, period, absent, next_sync, why, needs_person)


def _trouble(node: Node, terms: Agreement, record: Record, wanted: Span | None) -> Trouble | None:
    """The gravest thing that stops the syncs. `wanted` is the schedule's next period."""
    noted = node.ledger.note(f"trouble {terms.federation}")
    last = Trouble.model_validate_json(noted) if noted else None
    if node.ledger.holds_back(terms.federation):
        recovering = "recovering" in node.ledger.unchecked().values()
        return Trouble(text=last.text if last and recovering else str(BehindError()))
    if record and record[len(record)].state == "spoiled":
        return Trouble(text=SPOILED)
    if text := node.misfit(terms) or node.ledger.note(IMPORT_TROUBLE):
        return Trouble(text=text)
    if wanted and time.time() > (due := due_at(wanted)) + (due - wanted.end):
        why = last.text if last else "check that `kinhash node run` is running"
        return Trouble(text=f"the sync of {wanted} has been due since {minute_of(due)}: {why}")
    return last

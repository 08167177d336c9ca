"""The public record of a federation's syncs, with which every run opens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, FiniteFloat, NonNegativeInt, ValidationError

from kinhash.errors import KinhashError
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span, is_period
from kinhash.version import VERSION

State: TypeAlias = Literal["open", "abandoned", "finished"]

# Members must compute their contributions alike, which only a patch release promises.
RELEASE = ".".join(VERSION.split(".")[:2])

_STATES: tuple[State, ...] = ("open", "abandoned", "finished")  # A later one overrules an earlier.
# A sync with a smaller share of the budget would release nothing but noise.
_LEAST_LEFT = 0.05


class _Json(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class SyncRecord(_Json):
    """What one member knows of one sync. Nothing in it depends on private data."""

    agreement: str  # its fingerprint
    members: tuple[str, ...]
    colluders: NonNegativeInt
    span: Span
    budget: NonNegativeInt  # what the sync plans to spend
    at: FiniteFloat  # the latest clock of any member at any attempt
    costs: tuple[NonNegativeInt, ...] = ()  # of each round begun
    sent: NonNegativeInt = 0  # rounds for which every member was heard to have stored its vector
    totals: NonNegativeInt = 0  # rounds whose totals are held
    state: State = "open"

    @property
    def plan(self) -> tuple[object, ...]:
        """What is fixed when the sync begins."""
        return self.agreement, self.members, self.colluders, self.span, self.budget

    def changed(self, **changes: Any) -> SyncRecord:
        return self.model_copy(update=changes)


Record: TypeAlias = dict[int, SyncRecord]  # by the sync's number, from 1


class Hello(_Json):
    """What a member says first."""

    release: str
    record: Record
    span: Span  # the period that it wants a new sync to cover
    now: FiniteFloat
    recovering: bool

    @staticmethod
    def read(terms: Agreement, sender: str, text: bytes) -> Hello:
        """Refuse what no member could have under these terms, such as a period cut in two."""
        try:
            hello = Hello.model_validate_json(text)
        except ValidationError as error:
            raise KinhashError(f"{sender!r} sent a record that cannot be read") from error
        if hello.release != RELEASE:
            raise KinhashError(
                f"{sender!r} runs kinhash {hello.release!r} and this member runs {RELEASE}; "
                "all members must upgrade to the same release"
            )
        parties = tuple(terms.members), terms.tolerated
        for expected, (number, sync) in enumerate(hello.record.items(), 1):
            if not (
                number == expected
                and (sync.state != "open" or number == len(hello.record))
                and (
                    sync.agreement != terms.fingerprint or (sync.members, sync.colluders) == parties
                )
                and is_period(sync.span, terms.period)
                and sum(sync.costs) <= sync.budget <= terms.budget
                and max(sync.sent, sync.totals) <= len(sync.costs)
            ):
                raise KinhashError(f"{sender!r} sent a record of sync {number} that cannot be true")
        return hello


def merged(records: Sequence[Record]) -> Record:
    """All that any member knows."""
    numbers = sorted({number for record in records for number in record})
    return {n: _merged(n, [record[n] for record in records if n in record]) for n in numbers}


def _merged(number: int, views: list[SyncRecord]) -> SyncRecord:
    # A leaver may have begun a sync of which nobody heard, and whose number was used again.
    known = [view for view in views if view.sent] or views
    fullest = max(known, key=lambda view: len(view.costs))
    views = [view for view in views if view in known or view.agreement == fullest.agreement]
    for view in views:
        shared = min(len(view.costs), len(fullest.costs))
        if view.plan != fullest.plan or view.costs[:shared] != fullest.costs[:shared]:
            raise KinhashError(
                f"the members' records of sync {number} contradict each other, as when two groups "
                "have gone on apart; make a new agreement"
            )
    return fullest.changed(
        costs=max((view.costs for view in views), key=len),
        at=max(view.at for view in views),
        sent=max(view.sent for view in views),
        totals=max(view.totals for view in views),
        state=max((view.state for view in views), key=_STATES.index),
    )


def is_behind(name: str, own: Record, public: Record) -> bool:
    """Whether a member has lost a charge: a peer heard it store a vector that it does not know."""
    return any(
        name in sync.members and sync.sent > (len(own[number].costs) if number in own else 0)
        for number, sync in public.items()
    )


def open_sync(record: Record) -> int | None:
    """The number of the sync that has begun and not ended, if there is one."""
    return next((number for number, sync in record.items() if sync.state == "open"), None)


def check_current(terms: Agreement, record: Record) -> None:
    """Refuse an agreement that the federation has left behind."""
    for sync in record.values():
        if sync.agreement not in (*terms.amends, terms.fingerprint):
            raise KinhashError(
                f"the federation has moved on to agreement {sync.agreement[:16]}; accept that one, "
                "or an amendment of it"
            )


def next_budget(terms: Agreement, record: Record, span: Span) -> int:
    """What a new sync plans to spend: all, or what an abandoned one left."""
    earlier = [sync for sync in record.values() if sync.span == span]
    if earlier and earlier[-1].state == "abandoned":
        left = earlier[-1].budget - sum(earlier[-1].costs)
        if left >= _LEAST_LEFT * terms.budget:
            return left
    return terms.budget


def common_span(hellos: Mapping[str, Hello]) -> Span:
    """The period that all members want, for a new sync."""
    wanted = {hello.span: name for name, hello in hellos.items()}
    if len(wanted) > 1:
        wishes = "; ".join(f"{name!r} wants {span}" for span, name in wanted.items())
        raise KinhashError(f"the members ask for different periods ({wishes}); name the same one")
    return next(iter(wanted))

"""The public record of a federation's syncs. Nothing in it depends on private data."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt

from kinhash.errors import KinhashError
from kinhash.privacy.keys import Identity, digest, signed_cached
from kinhash.protocol.periods import Span
from kinhash.protocol.terms import PublicTerms

# "spoiled" means that a total was impossible.
State: TypeAlias = Literal["open", "abandoned", "spoiled", "finished"]
Hex: TypeAlias = Annotated[str, Field(pattern=r"^([0-9a-f]{2})+$", max_length=128)]

# A smaller share of a sync's budget would buy nothing but noise.
LEAST_SHARE = 0.05

_STATES: tuple[State, ...] = ("open", "abandoned", "spoiled", "finished")  # The later one holds.
_CHARGE = "charge"


class Json(BaseModel):
    """A value that is stored or sent as JSON, and checked when it is read."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class Receipt(Json):
    """A member's signature on the rounds of one sync that it has charged."""

    costs: tuple[NonNegativeInt, ...]
    ids: tuple[Hex, ...]  # a random one for the noisy vector that it stored with each charge
    at: FiniteFloat  # when it chose its users, by its own clock
    signature: Hex

    def extends(self, earlier: Receipt) -> bool:
        """Whether it is for the same vectors as another, and perhaps for more."""
        return self.ids[: len(earlier.ids)] == earlier.ids


class SyncRecord(Json):
    """What one member knows of one sync. One from a ledger of format 1 has no keys or receipts."""

    # The plan, which is fixed when the sync begins.
    agreement: str  # its fingerprint
    members: tuple[str, ...]  # those who take part
    keys: tuple[Hex, ...] = ()  # theirs
    colluders: NonNegativeInt
    span: Span
    until: FiniteFloat = 0  # the end of its windows
    budget: NonNegativeInt
    run: NonNegativeInt = 0  # in which it was planned
    at: FiniteFloat = 0  # format 1 only: the latest clock of any member

    costs: tuple[NonNegativeInt, ...] = ()  # of each round begun
    sent: NonNegativeInt = 0  # rounds for which every member was heard to have stored its vector
    receipts: dict[str, Receipt] = Field(default_factory=dict)  # each member's latest
    totals: NonNegativeInt = 0  # rounds whose totals are held, with every member's signature
    state: State = "open"

    @property
    def plan(self) -> str:
        """Equal for two records exactly when they are of one sync."""
        parties = self.agreement, self.members, self.keys, self.colluders
        times = float(self.span.start), float(self.span.end), float(self.until)
        return _hashed((*parties, *times, self.budget, self.run))

    def changed(self, **changes: Any) -> SyncRecord:
        return self.model_copy(update=changes)

    def unbegun(self) -> SyncRecord:
        """The plan alone."""
        return self.changed(costs=(), sent=0, receipts={}, totals=0)

    def ids(self, index: int) -> list[str]:
        """A round's list of ids: that of each member's vector. The round must have been sent."""
        return [receipt.ids[index] for _, receipt in sorted(self.receipts.items())]

    def has_ids_of(self, other: SyncRecord, rounds: int) -> bool:
        """Whether both records list the same vectors for so many first rounds."""
        return not rounds or all(
            name in self.receipts and self.receipts[name].ids[:rounds] == receipt.ids[:rounds]
            for name, receipt in other.receipts.items()
        )

    def receipt(self, number: int, identity: Identity, ids: tuple[str, ...], at: float) -> Receipt:
        """A member's signature on `costs`, and on the ids of its vectors."""
        signature = identity.sign(_CHARGE, self.plan, _charged(number, self.costs, ids, at))
        return Receipt(costs=self.costs, ids=ids, at=at, signature=signature.hex())

    def forged(self, number: int, receipts: Mapping[str, Receipt]) -> str | None:
        """The first name whose receipt was not made by that member of the sync."""
        keys, plan = dict(zip(self.members, self.keys, strict=False)), self.plan
        for name, one in receipts.items():
            charged = _charged(number, one.costs, one.ids, one.at)
            if len(one.ids) != len(one.costs) or not signed_cached(
                keys.get(name, ""), bytes.fromhex(one.signature), _CHARGE, plan, charged
            ):
                return name
        return None


def _charged(number: int, costs: tuple[int, ...], ids: tuple[str, ...], at: float) -> str:
    return f"[{number}, {list(costs)}, {list(ids)}, {float(at)}]"


@lru_cache(maxsize=256)
def _hashed(plan: tuple[object, ...]) -> str:
    return digest(json.dumps(plan)).hex()


Record: TypeAlias = dict[int, SyncRecord]  # by the sync's number, from 1


def merged(terms: PublicTerms, records: Sequence[Record]) -> Record:
    """All that any member knows. Rounds are the same only if their members and ids are."""
    numbers = sorted({number for record in records for number in record})
    return {n: _merged(terms, n, [one[n] for one in records if n in one]) for n in numbers}


def _merged(terms: PublicTerms, number: int, views: list[SyncRecord]) -> SyncRecord:
    # A member may have begun a sync of which no quorum heard, so that its number was used again.
    # No vector of the earlier one can have left, since all of its members would have stored it.
    agreements = [*terms.amends, terms.fingerprint]
    plan = max((v.sent > 0, agreements.index(v.agreement), v.run, v.plan) for v in views)[-1]
    alike = [view for view in views if view.plan == plan]
    # A member that was restored may have signed for two vectors in one round. The one that came
    # furthest holds: that in a common total, or else that which was sent.
    alike.sort(key=lambda view: (view.totals, view.sent), reverse=True)
    receipts: dict[str, Receipt] = {}
    for view in alike:
        for name, receipt in view.receipts.items():
            if name not in receipts or receipt.extends(receipts[name]):
                receipts[name] = receipt
    union = alike[0].changed(costs=max((view.costs for view in alike), key=len), receipts=receipts)
    if any(view.sent and view.plan != plan for view in views) or not all(
        view.costs == union.costs[: len(view.costs)] and union.has_ids_of(view, view.totals)
        for view in alike
    ):
        raise KinhashError(
            f"the members' records of sync {number} contradict each other, as when two groups "
            "have gone on apart; make a new agreement"
        )
    return union.changed(
        sent=max(view.sent for view in alike if union.has_ids_of(view, view.sent)),
        at=max(view.at for view in alike),
        state=max((view.state for view in alike), key=_STATES.index),
    )


def view_of(record: Record, number: int, sync: SyncRecord) -> SyncRecord | None:
    """What a member's record holds of this very sync."""
    return record[number] if number in record and record[number].plan == sync.plan else None


def open_sync(record: Record) -> int | None:
    """The number of the sync that has begun and not ended, if there is one."""
    return next((number for number, sync in record.items() if sync.state == "open"), None)


def synced_periods(terms: PublicTerms, record: Record) -> list[Span]:
    """Those that have had their sync. An abandoned one counts if it left no use for another."""

    def is_last(sync: SyncRecord) -> bool:
        if sync.state != "abandoned":
            return sync.state != "open"
        if terms.max_syncs or terms.privacy != "dp":
            return sync.sent > 0
        return sum(sync.costs[: sync.sent]) > (1 - LEAST_SHARE) * sync.budget

    return [sync.span for sync in record.values() if is_last(sync)]


def check_current(terms: PublicTerms, record: Record) -> None:
    """Refuse an agreement that the federation has left behind."""
    for sync in record.values():
        if sync.agreement not in (*terms.amends, terms.fingerprint):
            raise KinhashError(
                f"the federation has moved on to agreement {sync.agreement[:16]}; accept that one, "
                "or an amendment of it"
            )

"""One federation's part of a ledger. Each change that must be whole is one transaction here."""

import math
import secrets
from typing import Any, Literal

import numpy as np

from kinhash.data.packing import pack
from kinhash.errors import KinhashError
from kinhash.federation.ledger.book import NORM, Charge, Cohort, Ledger, read_sync
from kinhash.federation.totals import SignedTotal, releases_in
from kinhash.kernels.arrays import Array, Ints
from kinhash.privacy.accounting import BOUND
from kinhash.privacy.keys import Identity, digest
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span
from kinhash.protocol.record import Receipt, Record, State, SyncRecord, open_sync
from kinhash.rounds.releases import Prior, StoredRelease

_INTEGER = np.dtype("<i8")
_ID_BYTES = 16
_MISSED = "not known: lost with a restored backup"
_SYNC = "federation = ? AND sync = ?"
_ROUND = f"{_SYNC} AND round = ?"


class Account:
    """What a member has spent and received under an agreement and those that it amends.

    `number` is a sync's, from 1, and `index` a round's, from 0.
    """

    def __init__(self, ledger: Ledger, terms: Agreement) -> None:
        self.ledger, self.terms, self._id = ledger, terms, terms.federation
        self._db, self._put = ledger._db, ledger._put

    def _get(self, column_from_table: str, *sync_and_round: int) -> Any:
        where = _SYNC if len(sync_and_round) == 1 else _ROUND
        query = f"SELECT {column_from_table} WHERE {where}"
        return self._db.value(query, self._id, *sync_and_round)

    def _for_retry(self, integers: Ints) -> bytes | memoryview:
        is_real = self.ledger.simulated is None
        return np.ascontiguousarray(integers, _INTEGER).data if is_real else b""

    def _delete(self, number: int, *tables: str) -> None:
        for table in tables:
            self._db.rows(f"DELETE FROM {table} WHERE {_SYNC}", self._id, number)

    # The public record.

    def agreements(self) -> dict[str, Agreement]:
        """Those of the federation that were accepted, by fingerprint."""
        return {one.fingerprint: one for one in self.ledger.accepted(self._id)}

    def record(self) -> Record:
        return self.ledger.record(self._id)

    def sync(self, number: int) -> SyncRecord:
        return read_sync(self._get("record FROM syncs", number))

    def _write(self, number: int, sync: SyncRecord) -> None:
        self._put("syncs", self._id, number, sync.model_dump_json(), replace=True)

    def last_run(self) -> tuple[int, bytes | None]:
        """The latest run that this member joined, and its `closing` if it came to its last step."""
        query = "SELECT run, closing FROM runs WHERE fingerprint = ?"
        return next(iter(self._db.rows(query, self.terms.fingerprint)), (0, None))

    def note_run(self, run: int, closing: bytes | None = None) -> None:
        self._put("runs", self.terms.fingerprint, run, closing, replace=True)

    def note_checked(self) -> None:
        """Record that the ledger again holds every charge of this federation."""
        self._db.rows("DELETE FROM unchecked WHERE federation = ?", self._id)

    # Spending.

    def cohort(self, number: int) -> Cohort | None:
        """The users of a sync, once they are fixed."""
        return next(iter(self.ledger._cohorts(_SYNC, self._id, number)), None)

    def enrol(self, number: int, plan: SyncRecord, at: float, tags: Array, norms: Ints) -> None:
        """Fix the users of a sync: those with a norm above 0.

        Their budget is set aside, so that another agreement's sync cannot spend it meanwhile.
        """
        chosen = np.flatnonzero(norms)
        chosen = chosen[np.argsort(tags[chosen])]
        reduced = norms[chosen].astype(NORM).tobytes() if (norms[chosen] < BOUND).any() else None
        with self.ledger.transaction():
            self._add_cohort(number, plan.span, at, plan.budget, tags[chosen].tobytes(), reduced)
            self._write(number, plan.unbegun())

    def _add_cohort(
        self, number: int, span: Span, at: float, budget: int, *tags_and_norms: bytes | None
    ) -> None:
        span = span if self.terms.budget_period else Span()
        row = self.terms.privacy, span.start, span.end, at, budget, *tags_and_norms
        self._put("cohorts", self._id, number, *row)

    def pin(self, number: int, packed: bytes) -> None:
        """Keep the rows of a sync of exact sums until it ends, or one of their users is erased."""
        self._put("pinned", self._id, number, packed, replace=True)

    def is_pinned(self, number: int) -> bool:
        return bool(self._get("1 FROM pinned", number))

    def pinned(self, number: int) -> bytes | None:
        return self._get("events FROM pinned", number)

    def plan(self, number: int, index: int) -> bytes | None:
        """A hash of the plan for which a round of an open sync was charged, if it was."""
        return self._get("plan FROM vectors", number, index)

    def vector(self, number: int, index: int) -> Ints:
        """The noisy vector that was stored with that charge."""
        if (vector := self._get("vector FROM vectors", number, index)) is None:
            raise KinhashError(f"sync {number} was abandoned by another command")
        return np.frombuffer(vector, dtype=_INTEGER)

    def charge(
        self, number: int, index: int, charge: Charge, plan: bytes, vector: Ints, signer: Identity
    ) -> None:
        """Charge a round to its users and sign for it, and store the vector that is to leave."""
        with self.ledger.transaction():
            sync, key = self.sync(number), (self._id, number, index)
            if self._id in self.ledger.withdrawn():
                raise KinhashError("this node has withdrawn from the agreement; nothing is sent")
            if sync.state != "open" or sum(sync.costs) + charge.cost > sync.budget:
                raise KinhashError("the sync's budget does not cover this round; nothing is sent")
            self._put("charges", *key, *charge)
            self._put("vectors", *key, plan, self._for_retry(vector))
            name, at = self.terms.name_of(signer), self._get("at FROM cohorts", number)
            ids = (*(sync.receipts[name].ids if index else ()), secrets.token_hex(_ID_BYTES))
            sync = sync.changed(costs=(*sync.costs, charge.cost))
            receipts = sync.receipts | {name: sync.receipt(number, signer, ids, at)}
            self._write(number, sync.changed(receipts=receipts))

    def note_sent(self, number: int, index: int, receipts: dict[str, Receipt]) -> None:
        """Store a round's list of ids, with the members' signatures, before a vector leaves."""
        with self.ledger.transaction():
            if (sync := self.sync(number)).state != "open":
                raise KinhashError(f"sync {number} was abandoned by another command")
            if index == sync.sent:
                self._write(number, sync.changed(sent=index + 1, receipts=receipts))
        self.ledger.outdate_copies()

    def end(self, number: int, state: State, public: SyncRecord | None = None) -> None:
        """End a sync. Its charges stay, and what it did not spend is free again."""
        with self.ledger.transaction():
            self._write(number, (public or self.sync(number)).changed(state=state))
            self._settle(number)

    def _settle(self, number: int) -> None:
        if (spent := self._get("sum(cost) FROM charges", number)) is None:
            self._delete(number, "cohorts")
        self._db.rows(f"UPDATE cohorts SET budget = ? WHERE {_SYNC}", spent, self._id, number)
        self._delete(number, "vectors", "pinned", "totals")

    def abandon(self) -> None:
        """End the open sync, if there is one, without its remaining rounds."""
        with self.ledger.transaction():
            if number := open_sync(self.record()):
                self.end(number, "abandoned")

    def give_up(self, why: str) -> KinhashError:
        """Abandon the open sync, and give the error to raise."""
        self.abandon()
        return KinhashError(
            f"the sync is abandoned, because {why}. Its charges stay; sync again to spend the rest"
        )

    def vacate(self, number: int) -> None:
        """Drop an attempt at a sync, to make room for the one that ran. Its charges stay."""
        with self.ledger.transaction():
            self._settle(number)
            self._delete(number, "syncs")
            key = self._private_number(), self._id, number
            for table in ("cohorts", "charges"):
                self._db.rows(f"UPDATE {table} SET sync = ? WHERE {_SYNC}", *key)

    def _private_number(self) -> int:
        """One that no sync can have."""
        return int(self._db.value("SELECT min(0, coalesce(min(sync), 0)) - 1 FROM cohorts"))

    def charge_missed(self, number: int, span: Span, at: float, costs: tuple[int, ...]) -> None:
        """Charge the rounds that this ledger lacks. Where it lacks their users too, all may be.

        Other federations' open syncs are abandoned: their users were chosen without these charges.
        """
        with self.ledger.transaction():
            if costs and not self._get("1 FROM cohorts", number):
                # Periods are imported one by one, so no user's earliest event shows who was there.
                before = math.inf if self.terms.max_syncs else at
                self._add_cohort(number, span, before, sum(costs), None, None)
            missed = range(self._get("count(*) FROM charges", number), len(costs))
            for index in missed:
                charge = Charge(costs[index], at, None, _MISSED, False)
                self._put("charges", self._id, number, index, *charge)
            for other in self.ledger.latest_agreements() if missed else ():
                if other.federation != self._id:
                    Account(self.ledger, other).abandon()

    def write_off(self, now: float) -> None:
        """Charge the whole budget to everyone who could have taken part by now. Ask no peer."""
        with self.ledger.transaction():
            self.abandon()
            self.charge_missed(self._private_number(), Span(), now, (self.terms.budget,))
            self.note_checked()

    # Totals.

    def total(self, number: int, index: int) -> Ints | None:
        """A total of a sync that is still open."""
        total = self._get("total FROM totals", number, index)
        return None if total is None else np.frombuffer(total, dtype=_INTEGER)

    def keep(
        self,
        number: int,
        index: int,
        total: Ints,
        shared: list[StoredRelease],
        others: list[StoredRelease],
    ) -> None:
        """Store a round's releases in the form in which they last, and its total for a retry."""
        key, packed = (self._id, number, index), pack(shared)
        with self.ledger.transaction():
            self._put("totals", *key, self._for_retry(total))
            self._put_shared(number, index, digest(packed), packed)
            self._put("releases", *key, "others", b"", pack(others), replace=True)

    def export(self, number: int, index: int) -> SignedTotal:
        """A round's releases as every member holds them, with the signatures if there are any."""
        query = f"SELECT salt, signatures FROM signatures WHERE {_ROUND}"
        proof = next(iter(self._db.rows(query, self._id, number, index)), ())
        return SignedTotal(self._digest(number, index), self._packed(number, index), *proof)

    def take_in(self, number: int, index: int, total: SignedTotal) -> None:
        """Store a total whose signatures have been checked."""
        proof = total.salt, total.signatures
        with self.ledger.transaction():
            if total.digest != self._digest(number, index):
                self._put_shared(number, index, total.digest, total.packed)
            self._put("signatures", self._id, number, index, *proof, replace=True)

    def note_signed(self, number: int, index: int, total: SignedTotal) -> None:
        """The same for a total of the open sync, which thereby becomes common."""
        with self.ledger.transaction():
            self.take_in(number, index, total)
            sync = self.sync(number)
            self._write(number, sync.changed(totals=max(sync.totals, index + 1)))

    def _put_shared(self, number: int, index: int, hashed: bytes, packed: bytes) -> None:
        if self.ledger.simulated is not None:
            self.ledger.simulated.setdefault((number, index), packed)
            packed = b""
        self._put("releases", self._id, number, index, "shared", hashed, packed, replace=True)

    def _packed(self, number: int, index: int, view: str = "shared") -> bytes:
        """Totals that came from a peer have the shared view only, which stands in for the other."""
        query = f"SELECT packed FROM releases WHERE {_ROUND} AND view = ?"
        own = self._db.value(query, self._id, number, index, view)
        packed = own or self._db.value(query, self._id, number, index, "shared")
        return packed or (self.ledger.simulated or {})[number, index]

    def _digest(self, number: int, index: int) -> bytes:
        query = f"SELECT digest FROM releases WHERE {_ROUND} AND view = 'shared'"
        return self._db.value(query, self._id, number, index)

    def digests(self, record: Record) -> list[bytes]:
        """Of every common total of these syncs, in order."""
        return [self._digest(*key) for key in _common(record)]

    def prior(self, view: Literal["shared", "others"], before: int = 2**62) -> Prior:
        """Earlier syncs' releases: the common ones, or for this member's model, all it holds."""
        query = "SELECT sync, round FROM releases WHERE federation = ? AND sync < ?"
        rounds: set[tuple[int, int]] = set(self._db.rows(query, self._id, before))
        if view == "shared":
            rounds &= set(_common(self.record()))
        releases = [one for key in sorted(rounds) for one in releases_in(self._packed(*key, view))]
        return Prior(self.terms.catalogue, self.terms.scales, tuple(releases))

    def outcome(self) -> tuple[bytes | None, bytes | None]:
        """The packed neighbours and memory of the latest run of a paper's protocol."""
        query = "SELECT neighbours, memory FROM outcomes WHERE federation = ?"
        return next(iter(self._db.rows(query, self._id)), (None, None))

    def keep_outcome(self, neighbours: bytes, memory: bytes) -> None:
        self._put("outcomes", self._id, neighbours, memory, replace=True)


def _common(record: Record) -> list[tuple[int, int]]:
    return [(number, index) for number, sync in record.items() for index in range(sync.totals)]

"""One federation's part of a ledger. Each change that must be whole is one transaction here."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Ledger
from kinhash.federation.shareable import Survey
from kinhash.federation.spending import TAG, eligible, forgotten
from kinhash.kernels.arrays import Array, Ints, Mask
from kinhash.privacy.keys import digest
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span
from kinhash.protocol.record import Record, State, SyncRecord, open_sync
from kinhash.rounds.releases import Prior, StoredRelease

INTEGER = np.dtype("<i8")
MISSED = "not known: lost with a restored backup"

_SYNC = "federation = ? AND sync = ?"
_ROUND = f"{_SYNC} AND round = ?"


class Account:
    """What a member has spent and received under an agreement and those that it amends."""

    def __init__(self, ledger: Ledger, terms: Agreement) -> None:
        self.ledger, self.terms, self._id = ledger, terms, terms.federation

    def _get(self, column_from_table: str, *sync_and_round: int) -> Any:
        where = _SYNC if len(sync_and_round) == 1 else _ROUND
        query = f"SELECT {column_from_table} WHERE {where}"
        return self.ledger.value(query, self._id, *sync_and_round)

    # The public record.

    def record(self) -> Record:
        rows = self.ledger.rows(
            "SELECT sync, record FROM syncs WHERE federation = ? ORDER BY sync", self._id
        )
        return {number: SyncRecord.model_validate_json(text) for number, text in rows}

    def _sync(self, number: int) -> SyncRecord:
        return SyncRecord.model_validate_json(self._get("record FROM syncs", number))

    def _write(self, number: int, sync: SyncRecord) -> None:
        self.ledger.put("syncs", self._id, number, sync.model_dump_json(), replace=True)

    def last_run(self) -> tuple[int, bytes | None]:
        """The latest run that this member joined, and its context if it came to its last step."""
        query = "SELECT run, closing FROM runs WHERE fingerprint = ?"
        return next(iter(self.ledger.rows(query, self.terms.fingerprint)), (0, None))

    def note_run(self, run: int, closing: bytes | None = None) -> None:
        self.ledger.put("runs", self.terms.fingerprint, run, closing, replace=True)

    def note_checked(self) -> None:
        """Record that the ledger again holds every charge of this federation."""
        self.ledger.rows("DELETE FROM unchecked WHERE federation = ?", self._id)

    # Spending.

    def enrol(self, number: int, plan: SyncRecord, survey: Survey, tags: Array) -> Mask:
        """Which users take part in a sync. The first call fixes them, and sets their budget aside.

        Setting it aside keeps another agreement's sync from spending it between two rounds.
        """
        ledger = self.ledger
        with ledger.transaction():
            if (stored := self._get("tags FROM cohorts", number)) is not None:
                return np.isin(tags, np.frombuffer(stored, dtype=TAG)) & ~forgotten(ledger, tags)
            chosen = eligible(ledger, self.terms, plan.span, plan.budget, plan.at, survey, tags)
            cohort = np.sort(tags[chosen]).tobytes()
            self._add_cohort(number, plan.span, plan.at, plan.budget, cohort)
            self._write(number, plan.changed(costs=(), sent=0, totals=0))
            return chosen

    def _add_cohort(
        self, number: int, span: Span, at: float, budget: int, tags: bytes | None
    ) -> None:
        key = (self._id, number)
        self.ledger.put("cohorts", *key, self.terms.privacy, span.start, span.end, at, budget, tags)

    def enrolled_at(self, number: int) -> float:
        return self._get("at FROM cohorts", number)

    def cohort_size(self, number: int) -> int:
        return (self._get("length(tags) FROM cohorts", number) or 0) // TAG.itemsize

    def pin(self, number: int, packed: bytes) -> None:
        """Keep the rows of a sync of exact sums until it ends, or one of their users is erased."""
        self.ledger.put("pinned", self._id, number, packed, replace=True)

    def is_pinned(self, number: int) -> bool:
        return bool(self._get("1 FROM pinned", number))

    def pinned(self, number: int) -> bytes | None:
        return self._get("events FROM pinned", number)

    def plan(self, number: int, index: int) -> bytes | None:
        """A hash of the plan for which a round of an open sync was charged, if it was."""
        return self._get("plan FROM vectors", number, index)

    def vector(self, number: int, index: int) -> Ints:
        """The noisy vector that was stored with that charge."""
        return np.frombuffer(self._get("vector FROM vectors", number, index), dtype=INTEGER)

    def charge(
        self,
        number: int,
        index: int,
        cost: int,
        plan: bytes,
        vector: Ints,
        at: float,
        latest: float,
        contents: str,
    ) -> None:
        """Charge a round to its users, and store the vector that is about to leave."""
        with self.ledger.transaction():
            sync = self._sync(number)
            if sync.state != "open" or sum(sync.costs) + cost > sync.budget:
                raise KinhashError("the sync's budget does not cover this round; nothing is sent")
            key = (self._id, number, index)
            self.ledger.put("charges", *key, cost, at, latest, contents)
            self.ledger.put("vectors", *key, plan, _raw(vector))
            self._write(number, sync.changed(costs=(*sync.costs, cost)))

    def note_sent(self, number: int, index: int, at: float) -> None:
        """Record that every member has stored its vector, before this member's leaves."""
        with self.ledger.transaction():
            sync = self._sync(number)
            self._write(number, sync.changed(sent=max(sync.sent, index + 1), at=max(sync.at, at)))
            # So all hold the total before, and that round will not be repeated. The first round's
            # vector stays, since it has this member's number of users.
            query = f"UPDATE vectors SET vector = x'' WHERE {_ROUND} AND round > 0"
            self.ledger.rows(query, self._id, number, index - 1)
        self.ledger.restamp()

    def end(self, number: int, state: State, public: SyncRecord | None = None) -> None:
        """End a sync. Its charges stay, and what it did not spend is free again."""
        with self.ledger.transaction():
            key = (self._id, number)
            self._write(number, (public or self._sync(number)).changed(state=state))
            spent = self._get("sum(cost) FROM charges", number)
            if spent is None:
                self.ledger.rows(f"DELETE FROM cohorts WHERE {_SYNC}", *key)
            self.ledger.rows(f"UPDATE cohorts SET budget = ? WHERE {_SYNC}", spent, *key)
            for table in ("vectors", "pinned", "totals"):
                self.ledger.rows(f"DELETE FROM {table} WHERE {_SYNC}", *key)

    def abandon(self) -> None:
        """End the open sync, if there is one, without its remaining rounds."""
        with self.ledger.transaction():
            if number := open_sync(self.record()):
                self.end(number, "abandoned")

    def charge_missed(self, number: int, span: Span, at: float, costs: tuple[int, ...]) -> None:
        """Charge the rounds that this ledger lacks. Where it lacks their users too, all may be."""
        with self.ledger.transaction():
            key = (self._id, number)
            if not self._get("1 FROM cohorts", number):
                self._add_cohort(number, span, at, sum(costs), None)
            charged = self._get("count(*) FROM charges", number)
            for index in range(charged, len(costs)):
                self.ledger.put("charges", *key, index, costs[index], at, None, MISSED)

    # Totals.

    def total(self, number: int, index: int) -> Ints | None:
        """A total of a sync that is still open."""
        total = self._get("total FROM totals", number, index)
        return None if total is None else np.frombuffer(total, dtype=INTEGER)

    def keep(
        self,
        number: int,
        index: int,
        total: Ints,
        shared: list[StoredRelease],
        others: list[StoredRelease],
    ) -> None:
        """Store a round's total, and its releases in the form in which they last."""
        key, raw = (self._id, number, index), _raw(total)
        with self.ledger.transaction():
            self.ledger.put("totals", *key, raw)
            self.ledger.put("releases", *key, "shared", digest(raw), pack(shared))
            self.ledger.put("releases", *key, "others", b"", pack(others))
            self._write(number, self._sync(number).changed(totals=index + 1))

    def export(self, number: int, index: int) -> bytes:
        """A round's digest and releases, for a member that lacks them."""
        query = f"SELECT digest, packed FROM releases WHERE {_ROUND} AND view = 'shared'"
        return b"".join(self.ledger.rows(query, self._id, number, index)[0])

    def take_in(self, number: int, index: int, exported: bytes) -> None:
        """Store what another member's `export` gave."""
        total_digest, packed = exported[:32], exported[32:]
        _unpacked(packed)
        key = (self._id, number, index)
        self.ledger.put("releases", *key, "shared", total_digest, packed, replace=True)

    def digest(self, number: int, index: int) -> bytes:
        """Of a round's total."""
        query = f"SELECT digest FROM releases WHERE {_ROUND} AND view = 'shared'"
        return self.ledger.value(query, self._id, number, index)

    def digests(self, before: int) -> list[bytes]:
        """Of every total of the earlier syncs, in order."""
        query = "SELECT digest FROM releases WHERE federation = ? AND sync < ? AND view = 'shared'"
        rows = self.ledger.rows(f"{query} ORDER BY sync, round", self._id, before)
        return [total_digest for (total_digest,) in rows]

    def prior(self, view: Literal["shared", "others"], before: int = 2**62) -> Prior:
        """The earlier syncs' releases. Totals that came from a peer have the shared view only."""
        query = "SELECT sync, round, view FROM releases WHERE federation = ? AND sync < ?"
        held = set(self.ledger.rows(query, self._id, before))
        releases: list[StoredRelease] = []
        for key in sorted({(number, index) for number, index, _ in held}):
            best = view if (*key, view) in held else "shared"
            query = f"SELECT packed FROM releases WHERE {_ROUND} AND view = ?"
            releases += _unpacked(self.ledger.value(query, self._id, *key, best))
        return Prior(self.terms.catalogue, self.terms.scales, tuple(releases))

    def outcome(self) -> tuple[bytes | None, bytes | None]:
        """The packed neighbours and memory of the latest run of a paper's protocol."""
        query = "SELECT neighbours, memory FROM outcomes WHERE federation = ?"
        return next(iter(self.ledger.rows(query, self._id)), (None, None))

    def keep_outcome(self, neighbours: bytes, memory: bytes) -> None:
        self.ledger.put("outcomes", self._id, neighbours, memory, replace=True)


def _unpacked(packed: bytes) -> list[StoredRelease]:
    try:
        return unpack(list[StoredRelease], packed)
    except ValueError as error:
        raise KinhashError(f"some released totals cannot be read: {error}") from error


def _raw(integers: Ints) -> memoryview:
    return np.ascontiguousarray(integers, INTEGER).data

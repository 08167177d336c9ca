"""What a ledger holds across federations: the cap, keys, agreements, spending and its own state."""

from __future__ import annotations

import glob
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from kinhash.data.sqlite import Database, StorageError
from kinhash.errors import KinhashError
from kinhash.federation.ledger.tables import FORMAT, FROM_VERSION_1
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.privacy.accounting import BOUND, budget_for
from kinhash.privacy.keys import Identity
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import Span, period_name
from kinhash.protocol.record import Record, SyncRecord
from kinhash.protocol.statements import ActionNeededError
from kinhash.protocol.terms import Privacy

TAG, NORM = np.dtype("<u8"), np.dtype("<u2")

# A node asks for its agreement often, and a large catalogue takes a while to parse.
_parsed = lru_cache(maxsize=16)(Agreement.from_text)
# The same goes for the record of a sync among many members.
read_sync = lru_cache(maxsize=256)(SyncRecord.model_validate_json)


class BehindError(ActionNeededError):
    """The ledger lacks charges that it once had, or may."""

    def __init__(self) -> None:
        super().__init__(
            "this node's ledger may be behind its peers' records, as after a restored backup, so "
            "it sends nothing; run `kinhash node recover` while all the other members sync"
        )


@dataclass(frozen=True)
class Cap:
    """The most that a node lets one user spend, across all agreements."""

    epsilon: float = 4.0
    delta: float = 1e-6
    period: str | None = None  # It then holds for a user's events in each period, and not for life.

    def __post_init__(self) -> None:
        budget_for(self.epsilon, self.delta)
        if self.period is not None:
            object.__setattr__(self, "period", period_name(self.period))

    def __str__(self) -> str:
        length = f"for each period ({self.period})" if self.period else "for life"
        return f"epsilon {self.epsilon:g}, delta {self.delta:g}, {length}"

    @property
    def budget(self) -> int:
        """In billionths of rho."""
        return budget_for(self.epsilon, self.delta)


@dataclass(frozen=True, eq=False)
class Cohort:
    """The users of one sync. They are fixed before its first round, and all pay for every round."""

    federation: str
    sync: int
    privacy: Privacy
    span: Span  # the period whose budget it draws on
    at: float  # when they were chosen, by this node's clock
    budget: int  # set aside while the sync is open; afterwards, what it cost
    tags: Array | None  # ascending; None where a restored backup has lost who took part
    norms: Array | None  # each one's bound; None where all have the whole

    def norms_of(self, tags: Array, earliest: Floats | float = -np.inf) -> Ints:
        """The bound at which each user took part, or could have, given their first event's time.

        It is 0 for the others.
        """
        if self.tags is None:
            return np.where(earliest <= self.at, np.full(len(tags), BOUND), 0)
        if not len(self.tags):
            return np.zeros(len(tags), dtype=np.int64)
        at = np.searchsorted(self.tags, tags).clip(max=len(self.tags) - 1)
        norms = BOUND if self.norms is None else self.norms[at].astype(np.int64)
        return np.where(self.tags[at] == tags, norms, 0)

    def holds(self, tags: Array) -> Mask:
        """Which of these users took part, or could have."""
        return self.norms_of(tags) > 0


class Charge(NamedTuple):
    """One round of one sync."""

    cost: int
    at: float
    latest: float | None  # the time of the newest event then held; None for a missed round
    contents: str
    counts_only: bool  # It counted users and members, and held nobody's rows.


class Ledger:
    """An open ledger. Threads may share one, and processes may each open the same file.

    A missing file is an error: an empty ledger in its place would forget all spending.
    """

    def __init__(self, path: str | os.PathLike[str] | None, _new: Cap | None = None) -> None:
        self._path = None if path is None else Path(path).resolve()
        # Simulated members never crash, so their ledgers keep no vector or total for a retry. They
        # keep one copy between them of each round's common releases, here, by sync and round.
        self.simulated: dict[tuple[int, int], bytes] | None = None
        self._db = Database(self._path, FORMAT)
        if _new is not None:
            row = _new.epsilon, _new.delta, _new.period
            if not self._db.create(lambda db: db.execute("INSERT INTO cap VALUES (?, ?, ?)", row)):
                raise KinhashError(f"cannot create the ledger {path}: there is one already")
            self._restamp()
        self.cap = Cap(*self._db.rows("SELECT * FROM cap")[0])

    @staticmethod
    def create(path: str | os.PathLike[str] | None, cap: Cap) -> Ledger:
        """A new ledger that only its owner can read. Without a path it lives in memory."""
        return Ledger(path, cap)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written inside reaches the disk together, or not at all."""
        try:
            with self._db.transaction(write=True):
                yield
        except sqlite3.IntegrityError as error:
            raise KinhashError("another sync of this node got there first; run one only") from error

    def _put(self, table: str, *values: object, replace: bool = False) -> None:
        verb, places = "REPLACE" if replace else "INSERT", ", ".join("?" * len(values))
        self._db.rows(f"{verb} INTO {table} VALUES ({places})", *values)

    def _column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self._db.rows(query, *values)]

    # Keys.

    def public_keys(self) -> list[str]:
        """The node's, oldest first. There is none until `check_keys`."""
        return self._column("SELECT public FROM keys ORDER BY number")

    def is_tagged_by(self, identity: Identity) -> bool:
        """Whether users' ids were hashed under this identity's key, as far as the ledger knows."""
        return self._db.value("SELECT tag FROM keys") in (None, _key_tag(identity))

    def check_keys(self, identity: Identity) -> None:
        """Refuse other keys than the ledger's: under them, every user would seem to be new."""
        if not (known := self.public_keys()):
            self.note_key(identity)
        elif known[-1] != identity.public or not self.is_tagged_by(identity):
            raise ActionNeededError(f"{self._path} was written under other keys; {FORMAT.way_back}")

    @property
    def from_version_1(self) -> bool:
        """Whether release 0.1 began it."""
        return bool(self.note(FROM_VERSION_1))

    def note_key(self, identity: Identity) -> None:
        self._put("keys", None, identity.public, _key_tag(identity))

    # Agreements.

    def accepted(self, federation: str | None = None) -> list[Agreement]:
        """All that were ever accepted, or those of one federation, oldest first."""
        query = "SELECT file FROM agreements WHERE federation = coalesce(?, federation)"
        return list(map(_parsed, self._column(f"{query} ORDER BY rowid", federation)))

    def latest_agreements(self) -> list[Agreement]:
        """For each federation, the one that was accepted last, withdrawn or not."""
        latest = "SELECT max(rowid) FROM agreements GROUP BY federation"
        query = f"SELECT file FROM agreements WHERE rowid IN ({latest}) ORDER BY rowid"
        return list(map(_parsed, self._column(query)))

    def revision(self) -> object:
        """Changes whenever a new agreement is accepted, or one is withdrawn."""
        return set(self._column("SELECT fingerprint FROM agreements")), self.withdrawn()

    def has_accepted(self, terms: Agreement) -> bool:
        query = "SELECT 1 FROM agreements WHERE fingerprint = ?"
        return bool(self._db.value(query, terms.fingerprint))

    def accept(self, terms: Agreement) -> None:
        with self.transaction():
            if not self.accepted(terms.federation) and self._db.value("SELECT 1 FROM unchecked"):
                # It may be newer than a restored backup, and have had syncs since.
                self._put("unchecked", terms.federation, "behind")
            row = terms.fingerprint, terms.federation, terms.to_text()
            self._put("agreements", *row, replace=True)
            self._db.rows("DELETE FROM withdrawn WHERE federation = ?", terms.federation)

    def withdraw(self, federation: str) -> None:
        self._put("withdrawn", federation, replace=True)

    def withdrawn(self) -> list[str]:
        """The federations in which the node no longer syncs."""
        return self._column("SELECT federation FROM withdrawn")

    def record(self, federation: str) -> Record:
        query = "SELECT sync, record FROM syncs WHERE federation = ? ORDER BY sync"
        rows = self._db.rows(query, federation)
        try:
            return {number: read_sync(text) for number, text in rows}
        except ValueError as error:
            raise StorageError(
                f"{self._path} is damaged (a sync's record cannot be read); {FORMAT.way_back}"
            ) from error

    # Spending.

    def cohorts(self) -> list[Cohort]:
        """Those of every federation, oldest first."""
        return self._cohorts("true")

    def _cohorts(self, where: str, *values: object) -> list[Cohort]:
        rows = self._db.rows(f"SELECT * FROM cohorts WHERE {where} ORDER BY at, sync", *values)
        return [
            Cohort(
                of, sync, mode, Span(start, end), at, cost, _array(tags, TAG), _array(norms, NORM)
            )
            for of, sync, mode, start, end, at, cost, tags, norms in rows
        ]

    def knows(self, tags: Array) -> Mask:
        """Which of these users are recorded as having taken part, or as forgotten."""
        known = self.forgotten(tags)
        for cohort in self._cohorts("tags NOT NULL"):
            known |= cohort.holds(tags)
        return known

    def charges(self, cohort: Cohort) -> list[Charge]:
        """What a cohort paid for, round by round."""
        query = (
            "SELECT cost, at, latest, contents, counts_only FROM charges"
            " WHERE federation = ? AND sync = ? ORDER BY round"
        )
        return [Charge(*row) for row in self._db.rows(query, cohort.federation, cohort.sync)]

    def forget(self, tags: Array) -> None:
        """Keep these users out of later syncs, and drop all that holds more of them than a tag."""
        with self.transaction():
            for tag in tags:
                self._put("forgotten", tag.tobytes(), replace=True)
            for cohort in self._cohorts(
                "(federation, sync) IN (SELECT federation, sync FROM pinned)"
            ):
                if cohort.holds(tags).any():
                    query = "DELETE FROM pinned WHERE federation = ? AND sync = ?"
                    self._db.rows(query, cohort.federation, cohort.sync)
            # A paper's published index names users. Without it, the next sync sends a new one.
            self._db.rows("UPDATE outcomes SET memory = NULL")

    def has_forgotten_anyone(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM forgotten LIMIT 1"))

    def forgotten(self, tags: Array) -> Mask:
        """Which of these users have been forgotten."""
        gone = b"".join(self._column("SELECT tag FROM forgotten"))
        return np.isin(tags, np.frombuffer(gone, dtype=TAG))

    # Whether it holds every charge.

    def unchecked(self) -> dict[str, Literal["copy", "behind", "recovering"]]:
        """The federations whose members must all be asked before anything is sent, and why."""
        if self._is_copy() and self._db.value("SELECT 1 FROM agreements"):
            self._db.rows(
                "INSERT OR IGNORE INTO unchecked SELECT federation, 'copy' FROM agreements"
            )
            self._restamp()
        return dict(self._db.rows("SELECT * FROM unchecked"))

    def holds_back(self, federation: str) -> bool:
        """Whether a recovery must come before this federation's next sync.

        A lone federation's members are all asked as its sync opens, but know nothing of another.
        """
        return self.unchecked() not in ({}, {federation: "copy"})

    def distrust(self, state: Literal["behind", "recovering"]) -> None:
        """Hold back every federation's syncs until its members have been asked what was missed."""
        self._db.rows("REPLACE INTO unchecked SELECT federation, ? FROM agreements", state)
        self._restamp()

    def begin_recovery(self) -> None:
        """Let the next runs charge what was missed. A recovery that was cut short goes on."""
        if not self.unchecked():
            self.distrust("recovering")
        self._db.rows("UPDATE unchecked SET state = 'recovering'")

    def outdate_copies(self) -> None:
        """Make every earlier copy of the ledger known as one, unless this is a copy itself."""
        if self.unchecked():
            raise BehindError
        self._restamp()

    def _restamp(self) -> None:
        """Name a new empty file beside the ledger, with the time at which its inode last changed.

        A copy of the ledger alone names a file that is gone by then, and no program that restores
        the file too can set that time. Call it outside any transaction.
        """
        if self._path is None:
            return
        stamp = self._path.with_name(f"{self._path.name}.stamp-{secrets.token_hex(8)}")
        try:
            with self.transaction():
                stamp.touch(mode=0o600)
                self._db.rows("DELETE FROM stamp")
                self._put("stamp", stamp.name, stamp.stat().st_ctime_ns)
            with self.transaction():  # Any other stamp would vouch for a backup that names it.
                current = self._db.value("SELECT name FROM stamp")
                for path in self._path.parent.glob(f"{glob.escape(self._path.name)}.stamp-*"):
                    if path.name != current:
                        path.unlink()
        except OSError as error:
            raise StorageError(f"cannot write beside {self._path}: {error.strerror}") from error

    def _is_copy(self) -> bool:
        """Whether the ledger was restored or copied. A whole disk's rollback does not show."""
        if self._path is None:
            return False
        with self.transaction(), suppress(OSError, IndexError):
            name, changed = self._db.rows("SELECT * FROM stamp")[0]
            return self._path.with_name(name).stat().st_ctime_ns != changed
        return True

    # Notes of the schedule.

    def note(self, name: str) -> str | None:
        return self._db.value("SELECT note FROM notes WHERE name = ?", name)

    def keep_note(self, name: str, note: str | None) -> None:
        """None removes it."""
        if note is None:
            self._db.rows("DELETE FROM notes WHERE name = ?", name)
        else:
            self._put("notes", name, note, replace=True)


def _key_tag(identity: Identity) -> bytes:
    return identity.tags([""]).tobytes()


def _array(raw: bytes | None, kind: np.dtype[Any]) -> Array | None:
    return None if raw is None else np.frombuffer(raw, dtype=kind)

"""A node's ledger: one SQLite file of what was agreed, spent, sent and received.

Users appear in it only as keyed hashes of their ids, called tags.
"""

from __future__ import annotations

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinhash.errors import KinhashError
from kinhash.privacy.accounting import budget_for
from kinhash.protocol.periods import period_name

VERSION = 1

_TABLES = """
CREATE TABLE cap (epsilon REAL NOT NULL, delta REAL NOT NULL, period TEXT);
CREATE TABLE agreements (
    fingerprint TEXT PRIMARY KEY, federation TEXT NOT NULL, file TEXT NOT NULL);
CREATE TABLE runs (
    fingerprint TEXT PRIMARY KEY, run INTEGER NOT NULL,
    closing BLOB);  -- the run's last context, once only the members' confirmations are missing
CREATE TABLE unchecked (federation TEXT PRIMARY KEY);  -- since the ledger was found behind
CREATE TABLE stamp (name TEXT, changed INTEGER);  -- of the file that tells a copy; see `restamp`
CREATE TABLE syncs (
    federation TEXT, sync INTEGER, record TEXT NOT NULL, PRIMARY KEY (federation, sync));
CREATE TABLE cohorts (
    federation TEXT, sync INTEGER, privacy TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
    at REAL NOT NULL, budget INTEGER NOT NULL,
    tags BLOB,  -- NULL where a restored backup has lost who took part
    PRIMARY KEY (federation, sync));
CREATE TABLE charges (
    federation TEXT, sync INTEGER, round INTEGER, cost INTEGER NOT NULL, at REAL NOT NULL,
    latest REAL,  -- the time of the newest event then held; NULL for a missed round
    contents TEXT NOT NULL, PRIMARY KEY (federation, sync, round));
CREATE TABLE vectors (  -- of open syncs
    federation TEXT, sync INTEGER, round INTEGER, plan BLOB NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (federation, sync, round));
CREATE TABLE pinned (  -- an open exact sync's rows without their users' ids, or their checksum
    federation TEXT, sync INTEGER, events BLOB NOT NULL, PRIMARY KEY (federation, sync));
CREATE TABLE totals (  -- of open syncs
    federation TEXT, sync INTEGER, round INTEGER, total BLOB NOT NULL,
    PRIMARY KEY (federation, sync, round));
CREATE TABLE releases (
    federation TEXT, sync INTEGER, round INTEGER,
    view TEXT,  -- 'shared', as every member holds them, or 'others', less this member's part
    digest BLOB NOT NULL, packed BLOB NOT NULL, PRIMARY KEY (federation, sync, round, view));
CREATE TABLE outcomes (  -- of the papers' protocols
    federation TEXT PRIMARY KEY, neighbours BLOB NOT NULL, memory BLOB);
CREATE TABLE forgotten (tag BLOB PRIMARY KEY);
"""


@dataclass(frozen=True)
class Cap:
    """The most that a node lets one user spend, across all agreements.

    Args:
        epsilon: With `delta`, the limit.
        delta: See `epsilon`.
        period: The limit holds for a user's events in each such period, instead of for life.
    """

    epsilon: float = 4.0
    delta: float = 1e-6
    period: str | None = None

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


class Ledger:
    """An open ledger. Threads may share one, and processes may each open the same file."""

    def __init__(self, path: str | os.PathLike[str] | None, _new: Cap | None = None) -> None:
        self._name = "the ledger" if path is None else str(path)
        self._path = None if path is None else Path(path).resolve()
        self._lock = threading.RLock()
        # A missing file is an error: an empty ledger in its place would forget all spending.
        address = ":memory:" if self._path is None else f"{self._path.as_uri()}?mode=rw"
        with self._errors():
            self._db = sqlite3.connect(
                address, uri=True, timeout=60, isolation_level=None, check_same_thread=False
            )
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute(f"PRAGMA secure_delete = {path is not None}")
            if _new is not None:
                self._db.executescript(f"BEGIN; {_TABLES} PRAGMA user_version = {VERSION};")
                self.put("cap", _new.epsilon, _new.delta, _new.period)
                self._db.commit()
                self.restamp()
        if (version := self.value("PRAGMA user_version")) != VERSION:
            advice = "upgrade kinhash" if version > VERSION else "restore it from a backup"
            raise KinhashError(
                f"{self._name} has version {version} and this kinhash reads {VERSION}; {advice}"
            )
        self.cap = Cap(*self.rows("SELECT * FROM cap")[0])

    @staticmethod
    def create(path: str | os.PathLike[str] | None, cap: Cap) -> Ledger:
        """A new ledger that only its owner can read. Without a path it lives in memory."""
        try:
            if path is not None:
                Path(path).touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise KinhashError(f"cannot create the ledger {path}: {error.strerror}") from error
        return Ledger(path, cap)

    def close(self) -> None:
        self._db.close()

    def restamp(self) -> None:
        """Make every earlier copy of the ledger known as one.

        The ledger names an empty file beside it, with the time at which that file's inode last
        changed. A copy of the ledger alone names a file that is gone by then, and no program that
        restores the file too can set that time. Call it outside any transaction.
        """
        if self._path is None:
            return
        stamp = self._path.with_name(f"{self._path.name}.stamp-{secrets.token_hex(8)}")
        with self.transaction():
            stamp.touch(mode=0o600)
            earlier = self.rows("DELETE FROM stamp RETURNING name")
            self.put("stamp", stamp.name, stamp.stat().st_ctime_ns)
        with self._errors():
            for (name,) in earlier:
                self._path.with_name(name).unlink(missing_ok=True)

    def is_copy(self) -> bool:
        """Whether the ledger was restored or copied. A whole disk's rollback does not show."""
        if self._path is None:
            return False
        with self.transaction(), suppress(FileNotFoundError):
            name, changed = self.rows("SELECT * FROM stamp")[0]
            return self._path.with_name(name).stat().st_ctime_ns != changed
        return True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is written inside reaches the disk together, or not at all."""
        with self._lock, self._errors():
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def rows(self, statement: str, *values: object) -> list[Any]:
        """Run a statement."""
        with self._lock, self._errors():
            return self._db.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first value that a query gives, or None."""
        return next((row[0] for row in self.rows(statement, *values)), None)

    def put(self, table: str, *values: object, replace: bool = False) -> None:
        """Add a row. One with the same key is an error, unless it is to be replaced."""
        verb, places = "REPLACE" if replace else "INSERT", ", ".join("?" * len(values))
        self.rows(f"{verb} INTO {table} VALUES ({places})", *values)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError as error:
            raise KinhashError("another sync of this node got there first; run one only") from error
        except (sqlite3.Error, OSError) as error:
            raise KinhashError(
                f"cannot use {self._name}: {error}. Nothing unrecorded was sent; check the file "
                "and the free space on its disk"
            ) from error

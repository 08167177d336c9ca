"""A platform's events in SQLite, as batches of columns, which load far faster than rows."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema, fingerprints
from kinhash.data.packing import pack, unpack
from kinhash.data.sqlite import Database, Format
from kinhash.errors import KinhashError
from kinhash.federation.shareable import in_agreed_order
from kinhash.kernels.arrays import Array, Floats, Mask
from kinhash.node.batches import first_of_each, joined
from kinhash.node.item_map import ItemMap
from kinhash.privacy.keys import Identity, new_secret
from kinhash.schema import stored

T = TypeVar("T")

_MISDATED = "CREATE TABLE misdated (user INTEGER, time REAL, PRIMARY KEY (user, time))"
_TABLES = f"""
CREATE TABLE batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT,  -- 'import', 'request' (one call of /v1/events) or 'requests' (many, merged)
    arrived REAL, earliest REAL, latest REAL, events BLOB);
CREATE TABLE imports (  -- the number and the summed fingerprints of each file's events
    count INTEGER, digest INTEGER, PRIMARY KEY (count, digest));
CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL);
{_MISDATED};  -- the times of erased events that lay in the future
CREATE TABLE counters (name TEXT PRIMARY KEY, count INTEGER);
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB)
"""
_BATCH = 1 << 21
_MERGE = 200
# An export in local time can date an event up to a day after the moment it happened.
_TIME_ZONES = 86400.0


def _from_version_1(db: sqlite3.Connection) -> None:
    """Its erasures lasted until the user's latest event, however far ahead that was dated."""
    db.execute(_MISDATED)
    db.execute("INSERT INTO misdated SELECT * FROM erased WHERE until > ?", (now := time.time(),))
    db.execute("UPDATE erased SET until = min(until, ?)", (now,))


_FORMAT = Format(_TABLES, "restore it from a backup", (_from_version_1,), checksum_since=2)


@stored("item_map", "users", "items")
@dataclass(frozen=True, eq=False)
class Tables:
    """What the operator has imported beside events, in local ids."""

    item_map: ItemMap | None = None
    users: Attributes | None = None
    items: Attributes | None = None


@dataclass(frozen=True)
class Imported:
    """How many events were new, were there already, or belong to erased users."""

    added: int = 0
    repeated: int = 0
    erased: int = 0


@stored("batch", "tables", "erasures")
@dataclass(frozen=True)
class Revision:
    """Counts that rise with each change: the last batch, changes of tables, and erasures."""

    batch: int = 0
    tables: int = 0
    erasures: int = 0


@dataclass(frozen=True, eq=False)
class Contents:
    """The store at one moment."""

    events: Interactions | None  # a log: returns are rows of their own
    tables: Tables
    revision: Revision
    batches: list[tuple[int, float]]  # each one's number of events, and when they arrived

    def arrived(self) -> Floats:
        """When each event was stored, in seconds since 1970."""
        return np.repeat([when for _, when in self.batches], [size for size, _ in self.batches])


class EventStore:
    """Any number of processes may use one at once. The file appears with the first write."""

    def __init__(self, path: Path) -> None:
        self._path, self._file, self._seen = path, Database(path, _FORMAT), False

    @property
    def _database(self) -> Database:
        if not self._seen:  # A file that goes missing later is not made again.
            self.create()
        return self._file

    def create(self) -> None:
        """Make the file, unless there is one."""
        self._file.create()
        self._seen = True

    def add(
        self, files: Iterable[Interactions], tables: Tables | None = None, anew: bool = False
    ) -> Imported:
        """Import events, and replace the tables that are given. All of it happens, or none.

        With `anew`, the events take the place of all earlier ones. Erasures stay in force.
        """
        added = repeated = erased = 0
        with self._database.transaction(write=True) as db:
            if anew:
                for rows_of in ("batches", "imports", "notes WHERE name = 'schema'"):
                    db.execute(f"DELETE FROM {rows_of}")
                _keep(db, "replaced", time.time())
            for file in files:
                events = _conformed(db, file.log())
                gone = _erased(db, events, _TIME_ZONES)
                new = _unseen(db, events) & ~gone
                rows = np.flatnonzero(new)
                for start in range(0, len(rows), _BATCH):
                    _insert(db, "import", events.take(rows[start : start + _BATCH]), time.time())
                added, erased = added + len(rows), erased + int(gone.sum())
                repeated += int((~new & ~gone).sum())
            if tables is not None:
                _replace_tables(db, tables)
        return Imported(added, repeated, erased)

    def record(self, events: Interactions) -> tuple[Imported, int]:
        """Store a request's events, and give the last batch's number.

        They all have times, so one that is stored or replayed twice counts once.
        """
        with self._database.transaction(write=True) as db:
            events = _conformed(db, events.log())
            gone = _erased(db, events)
            if not gone.all():
                _insert(db, "request", events.take(~gone), time.time())
                _merge_requests(db)
            return Imported(int((~gone).sum()), 0, int(gone.sum())), _revision(db).batch

    def erase(self, users: Ids, elsewhere: Interactions | None = None) -> int:
        """Remove these users from every page of the file, and give the number of their events.

        A keyed hash of each id stays, and bars events that are undated or dated before now. So
        do the later times of their events, here or `elsewhere`, which an old export would hold.
        """
        removed = 0
        with self._database.transaction(write=True) as db:
            if _note(db, "key", bytes) is None:
                _keep(db, "key", new_secret())
            keys, now = _keyed(db, users), time.time()
            db.executemany("REPLACE INTO erased VALUES (?, ?)", [(key, now) for key in keys])
            if elsewhere is not None:
                _bar_misdated(db, elsewhere.log().over(users), now)
            for (number,) in db.execute("SELECT number FROM batches").fetchall():
                (batch,) = _batches(db, "number = ?", number)
                if (theirs := (users.positions(batch.users) >= 0)[batch.user]).any():
                    _bar_misdated(db, batch.take(theirs), now)
                    removed += _remove(db, number, batch, theirs)
            tables = _tables(db)
            _keep(db, "tables", replace(tables, users=tables.users and tables.users.without(users)))
            _count(db, "erasures")
        self._database.rewrite()
        return removed

    def drop_before(self, moment: float) -> int:
        """Remove the events dated before a moment from every page, and give their number."""
        removed = 0
        with self._database.transaction(write=True) as db:
            old = db.execute("SELECT number FROM batches WHERE earliest < ?", (moment,))
            for (number,) in old.fetchall():
                (batch,) = _batches(db, "number = ?", number)
                removed += _remove(db, number, batch, batch.times < moment)
            if removed:
                _keep(db, "replaced", time.time())
                _count(db, "tables")
        if removed:
            self._database.rewrite()
        return removed

    def erased_in(self, events: Interactions) -> Ids:
        """The erased users of whom these events hold a trace from before the erasure."""
        if not self._path.exists():
            return Ids.of([])
        events = events.log()
        with self._database.transaction() as db:
            stale = np.isfinite(_erased_until(db, events.users))
            returned = np.bincount(events.user, minlength=len(events.users)) > 0
            returned[events.user[_erased(db, events)]] = False
        return events.users.take(stale & ~returned)

    def contents(self) -> Contents:
        """Every event in the order of arrival, in local ids, with the tables."""
        with self._database.transaction() as db:
            batches, tables, revision = _batches(db, "true"), _tables(db), _revision(db)
            arrivals = db.execute("SELECT arrived FROM batches ORDER BY number")
            sizes = [(len(batch), when) for batch, (when,) in zip(batches, arrivals, strict=True)]
        return Contents(joined(batches), tables, revision, sizes)

    def recorded_after(self, batch: int) -> tuple[Interactions | None, int]:
        """The events of later requests, and the last batch's number."""
        with self._database.transaction() as db:
            batches = _batches(db, "number > ? AND source != 'import'", batch)
            return joined(batches), _revision(db).batch

    def revision(self) -> Revision:
        if not self._path.exists():
            return Revision()
        with self._database.transaction() as db:
            return _revision(db)

    def schema(self) -> Schema | None:
        """What the values mean, as the first import fixed it."""
        return self.note("schema", Schema)

    def whole_since(self) -> float:
        """When the events were last replaced, or minus infinity."""
        return self.note("replaced", float) or -np.inf

    def tables(self) -> Tables:
        with self._database.transaction() as db:
            return _tables(db)

    def note(self, name: str, shape: type[T]) -> T | None:
        """A value that `keep` stored."""
        with self._database.transaction() as db:
            return _note(db, name, shape)

    def keep(self, name: str, value: object) -> None:
        with self._database.transaction(write=True) as db:
            _keep(db, name, value)


def _note(db: sqlite3.Connection, name: str, shape: type[T]) -> T | None:
    row = db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
    return None if row is None else _unpacked(shape, row[0])


def _keep(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO notes VALUES (?, ?)", (name, pack(value)))


def _unpacked(shape: type[T], packed: bytes) -> T:
    try:
        return unpack(shape, packed)
    except ValueError as error:
        raise KinhashError(f"the event store is damaged: {error}; restore a backup") from error


def _count(db: sqlite3.Connection, name: str) -> None:
    db.execute(
        "INSERT INTO counters VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", (name,)
    )


def _revision(db: sqlite3.Connection) -> Revision:
    last = db.execute("SELECT max(number) FROM batches").fetchone()[0]
    return Revision(last or 0, **dict(db.execute("SELECT name, count FROM counters")))


def _tables(db: sqlite3.Connection) -> Tables:
    return _note(db, "tables", Tables) or Tables()


def _replace_tables(db: sqlite3.Connection, given: Tables) -> None:
    old, users = _tables(db), given.users
    if users is not None:
        users = users.without(users.ids.take(np.isfinite(_erased_until(db, users.ids))))
    new = Tables(given.item_map or old.item_map, users or old.users, given.items or old.items)
    if pack(new) != pack(old):
        _keep(db, "tables", new)
        _count(db, "tables")


def _conformed(db: sqlite3.Connection, events: Interactions) -> Interactions:
    """The events under the store's schema. A lone value may change its name between files."""
    ours, theirs = _note(db, "schema", Schema), events.schema
    if ours is None:
        _keep(db, "schema", ours := replace(theirs, bounds=()))
    if len(ours.names) == len(theirs.names) == 1:
        theirs = replace(theirs, names=ours.names)
    elif set(ours.names) == set(theirs.names):
        events = in_agreed_order(events, ours.names)
        theirs = events.schema
    if theirs != ours:
        raise KinhashError(
            f"the store holds {ours} data, and these events are {events.schema}; read them with "
            "the same --kind, --value and --better, or give them a node of their own"
        )
    weights, timeout = ours.weights | theirs.weights, theirs.timeout or ours.timeout
    if (weights, timeout) != (ours.weights, ours.timeout):
        ours = replace(ours, weights=weights, timeout=timeout, reading=theirs.reading)
        _keep(db, "schema", ours)
    return replace(events, schema=ours)


def _unseen(db: sqlite3.Connection, events: Interactions) -> Mask:
    """The events of a file that the store does not hold yet."""
    prints, times = fingerprints(events), events.times
    new = np.arange(len(events)) >= _imported_before(db, prints)
    if len(dated := np.flatnonzero(new & ~np.isnan(times))):
        span = times[dated].min(), times[dated].max()
        held = [fingerprints(b) for b in _batches(db, "latest >= ? AND earliest <= ?", *span)]
        new[dated] = first_of_each(np.concatenate([*held, prints[dated]]))[-len(dated) :]
    return new


def _imported_before(db: sqlite3.Connection, prints: Array) -> int:
    """How many of a file's events came before as a file: all of it, or its start if it grew.

    Two undated clicks may be alike and both real, so they are known only by their company.
    """
    if not len(prints):
        return 0
    sums = np.cumsum(prints).view(np.int64)
    earlier = db.execute("SELECT count, digest FROM imports WHERE count <= ?", (len(sums),))
    seen = max((count for count, digest in earlier if sums[count - 1] == digest), default=0)
    db.execute("INSERT OR IGNORE INTO imports VALUES (?, ?)", (len(sums), int(sums[-1])))
    return int(seen)


def _keyed(db: sqlite3.Connection, users: Ids) -> list[int]:
    return Identity(_note(db, "key", bytes) or b"").tags(users.texts).view(np.int64).tolist()


def _erased_until(db: sqlite3.Connection, users: Ids) -> Floats:
    """When each user was erased, or minus infinity."""
    if db.execute("SELECT 1 FROM erased").fetchone() is None:
        return np.full(len(users), -np.inf)
    keys = _keyed(db, users)
    if len(keys) <= 500:
        marks = ", ".join("?" * len(keys))
        until = dict(db.execute(f"SELECT user, until FROM erased WHERE user IN ({marks})", keys))
    else:
        until = dict(db.execute("SELECT user, until FROM erased"))
    return np.array([until.get(key, -np.inf) for key in keys], dtype=np.float64)


def _erased(db: sqlite3.Connection, events: Interactions, margin: float = 0.0) -> Mask:
    """The events that may date from before their user's erasure."""
    until = _erased_until(db, events.users)[events.user]
    barred: Mask = np.isfinite(until) & ~(events.times > until + margin)
    if len(later := np.flatnonzero(np.isfinite(until) & ~barred)):
        misdated = set(db.execute("SELECT * FROM misdated"))
        barred[later] = [mark in misdated for mark in _marks(db, events.take(later))]
    return barred


def _marks(db: sqlite3.Connection, events: Interactions) -> list[tuple[int, float]]:
    """Each event's user, as a keyed hash, and its time."""
    events = events.trimmed()
    keys = np.array(_keyed(db, events.users), dtype=np.int64)
    return list(zip(keys[events.user].tolist(), events.times.tolist(), strict=True))


def _bar_misdated(db: sqlite3.Connection, events: Interactions, now: float) -> None:
    marks = _marks(db, events.take(events.times > now))
    db.executemany("INSERT OR IGNORE INTO misdated VALUES (?, ?)", marks)


def _insert(db: sqlite3.Connection, source: str, events: Interactions, arrived: float) -> None:
    db.execute(
        "INSERT INTO batches (source, arrived, earliest, latest, events) VALUES (?, ?, ?, ?, ?)",
        (source, arrived, *_cells(events)),
    )


def _remove(db: sqlite3.Connection, number: int, batch: Interactions, rows: Mask) -> int:
    db.execute(
        "UPDATE batches SET earliest = ?, latest = ?, events = ? WHERE number = ?",
        (*_cells(batch.take(~rows)), number),
    )
    return int(rows.sum())


def _cells(events: Interactions) -> tuple[float, float, bytes]:
    earliest, latest = (end.reduce(events.times, initial=np.nan) for end in (np.fmin, np.fmax))
    return earliest, latest, pack(events.trimmed())


def _merge_requests(db: sqlite3.Connection) -> None:
    """Turn a long run of small batches into one."""
    before = db.execute(
        "SELECT number FROM batches WHERE source != 'request' ORDER BY number DESC LIMIT 1"
    ).fetchone()
    start = before[0] if before else 0
    if _revision(db).batch - start >= _MERGE and (run := joined(_batches(db, "number > ?", start))):
        gone = db.execute("DELETE FROM batches WHERE number > ? RETURNING arrived", (start,))
        _insert(db, "requests", run, min(gone.fetchall())[0])


def _batches(db: sqlite3.Connection, where: str, *values: float) -> list[Interactions]:
    rows = db.execute(f"SELECT events FROM batches WHERE {where} ORDER BY number", values)
    return [_unpacked(Interactions, packed) for (packed,) in rows]

"""A platform's events in SQLite, as batches of columns, which load far faster than rows."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema, fingerprints
from kinhash.data.packing import pack, unpack
from kinhash.data.sqlite import Database, Format
from kinhash.errors import KinhashError
from kinhash.federation.shareable import in_agreed_order
from kinhash.kernels.arrays import Floats, Mask
from kinhash.models.item_changes import merged
from kinhash.node.batches import first_of_each, joined
from kinhash.node.item_map import ItemMap
from kinhash.node.store_erasures import MISDATED, Erasures, cut_back
from kinhash.node.store_items import CELLS, CELLS_BY_NUMBER, changed_rows, write_cells, yield_to
from kinhash.node.store_undated import SUMS, forget_sums, imported_before, note_file
from kinhash.privacy.keys import new_secret
from kinhash.schema import stored

T = TypeVar("T")

_SINCE_VERSION_2 = MISDATED, CELLS, CELLS_BY_NUMBER, SUMS
_TABLES = f"""
CREATE TABLE batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT,  -- 'import', 'request' (one commit of /v1/events) or 'requests' (many, merged)
    arrived REAL, earliest REAL, latest REAL, events BLOB);
CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL);
CREATE TABLE counters (name TEXT PRIMARY KEY, count INTEGER);
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB);
{";".join(_SINCE_VERSION_2)}
"""
_BATCH = 1 << 21
_MERGE = 200
# An export in local time can date an event up to a day after the moment it happened.
_TIME_ZONES = 86400.0


def _from_version_1(db: sqlite3.Connection) -> None:
    for statement in _SINCE_VERSION_2:
        db.execute(statement)
    cut_back(db)
    if db.execute("SELECT 1 FROM erased").fetchone():
        _keep(db, "erased in version 1", True)
    # It kept one sum for a whole file. The next file may repeat one batch, or continue them all.
    db.execute("DROP TABLE imports")
    parts = [b.take(np.isnan(b.times)) for b in _batches(db, "source = 'import'")]
    for part in filter(None, [*parts, joined(parts) if len(parts) > 1 else None]):
        note_file(db, part, np.unique(part.user))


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


@stored("batch", "tables", "erasures", "items")
@dataclass(frozen=True)
class Revision:
    """Counts that rise with each change: the last batch, new tables, erasures, changed items."""

    batch: int = 0
    tables: int = 0
    erasures: int = 0
    items: int = 0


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
        self._path, self._file = path, Database(path, _FORMAT)
        self._seen = self._logs_ahead = False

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
                for rows_of in ("batches", "undated", "notes WHERE name = 'schema'"):
                    db.execute(f"DELETE FROM {rows_of}")
                _keep(db, "replaced", time.time())
            for file in files:
                events = _conformed(db, file.log())
                _keep(db, "schema", _as_last_read(events.schema, file.schema))
                gone = _erasures(db).barred(events, _TIME_ZONES)
                events = events.take(~gone) if gone.any() else events
                rows = np.flatnonzero(_unseen(db, events))
                for start in range(0, len(rows), _BATCH):
                    _insert(db, "import", events.take(rows[start : start + _BATCH]), time.time())
                added, erased = added + len(rows), erased + int(gone.sum())
                repeated += len(events) - len(rows)
            if tables is not None:
                _replace_tables(db, tables)
        return Imported(added, repeated, erased)

    def record(self, events: Interactions) -> tuple[Mask, int]:
        """Store a log of requests. Gives the rows that no erasure bars, and the last batch.

        They all have times, so one that is stored or replayed twice counts once.
        """
        with self._quick_transaction() as db:
            events = _conformed(db, events)
            if (kept := ~_erasures(db).barred(events)).any():
                _insert(db, "request", events if kept.all() else events.take(kept), time.time())
            return kept, _last_batch(db)

    def change_items(self, rows: list[dict[str, Any]]) -> None:
        """Store changes that fit the table of items. `tables` and `contents` merge them into it."""
        with self._quick_transaction() as db:
            _count(db, "items")
            write_cells(db, rows, _revision(db).items)

    def items_after(self, change: int) -> list[dict[str, Any]]:
        """What later changes than this one have set, as a row for each item."""
        with self._database.transaction() as db:
            return changed_rows(db, change)

    def _quick_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        self._logs_ahead = self._logs_ahead or self._database.write_ahead()
        return self._database.transaction(write=True)

    def checkpoint(self) -> None:
        """Bring the file itself up to date with what `record` has logged beside it."""
        if self._logs_ahead:
            self._database.checkpoint()

    def compact(self, through: int) -> None:
        """Merge the requests up to a batch, so that they load quickly. Writers hardly wait.

        A reader that has got to the middle of a merged run reads its first events twice.
        """
        run = (
            "number IN (SELECT number FROM batches WHERE source = 'request' AND number <= ?"
            " ORDER BY number LIMIT ?)"
        )
        query = f"SELECT count(*), max(number), min(arrived) FROM batches WHERE {run}"
        while self._path.exists():
            with self._database.transaction() as db:
                count, last, arrived = seen = db.execute(query, (through, _MERGE)).fetchone()
                before = replace(_revision(db), batch=0, items=0)
                batches = _batches(db, run, through, _MERGE) if count > 1 else []
            if not batches:
                return
            one = joined(batches) or batches[0]
            with self._database.transaction(write=True) as db:
                unchanged = replace(_revision(db), batch=0, items=0) == before  # no erasure
                if unchanged and db.execute(query, (through, _MERGE)).fetchone() == seen:
                    db.execute(f"DELETE FROM batches WHERE {run}", (through, _MERGE))
                    _insert(db, "requests", one, arrived, last)

    def erase(self, users: Ids, elsewhere: Interactions | None = None) -> int:
        """Remove these users from every page of the file, and give the number of their events.

        A keyed hash of each id stays, and bars events that are undated or dated before now. So
        do the later times of their events, here or `elsewhere`, which an old export would hold.
        """
        removed = 0
        with self._database.transaction(write=True) as db:
            if _note(db, "key", bytes) is None:
                _keep(db, "key", new_secret())
            erasures, now = _erasures(db), time.time()
            erasures.add(users, now)
            forget_sums(db, users)
            if elsewhere is not None:
                erasures.add_misdated(elsewhere.log().over(users), now)
            for (number,) in db.execute("SELECT number FROM batches").fetchall():
                (batch,) = _batches(db, "number = ?", number)
                if (theirs := (users.positions(batch.users) >= 0)[batch.user]).any():
                    erasures.add_misdated(batch.take(theirs), now)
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
        if not self.revision().erasures:
            return Ids.of([])
        events = events.log()
        with self._database.transaction() as db:
            stale = np.isfinite(_erasures(db).until(events.users))
            returned = np.bincount(events.user, minlength=len(events.users)) > 0
            returned[events.user[_erasures(db).barred(events)]] = False
        return events.users.take(stale & ~returned)

    def contents(self) -> Contents:
        """Every event in the order of arrival, in local ids, with the tables."""
        self._database.recheck()
        with self._database.transaction() as db:
            batches, tables, revision = _batches(db, "true"), _changed_tables(db), _revision(db)
            arrivals = db.execute("SELECT arrived FROM batches ORDER BY number")
            sizes = [(len(batch), when) for batch, (when,) in zip(batches, arrivals, strict=True)]
            events, schema = joined(batches), _note(db, "schema", Schema)
        if events is not None and schema is not None:
            events = replace(events, schema=schema)
        return Contents(events, tables, revision, sizes)

    def recorded_after(self, batch: int) -> tuple[Interactions | None, int]:
        """The events of later requests, and the last batch's number."""
        with self._database.transaction() as db:
            batches = _batches(db, "number > ? AND source != 'import'", batch)
            return joined(batches), _last_batch(db)

    def imported_since(self, revision: Revision) -> bool:
        """Whether anything has come that `recorded_after` and `items_after` leave out."""
        query = "SELECT 1 FROM batches WHERE number > ? AND source = 'import'"
        imports = self._database.rows(query, revision.batch)
        return bool(imports) or self.revision().tables != revision.tables

    def revision(self) -> Revision:
        if not (self._seen or self._path.exists()):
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
            return _changed_tables(db)

    def note(self, name: str, shape: type[T]) -> T | None:
        """A value that `keep` stored."""
        with self._database.transaction() as db:
            return _note(db, name, shape)

    def keep(self, name: str, value: object) -> None:
        with self._database.transaction(write=True) as db:
            _keep(db, name, value)


def _note(db: sqlite3.Connection, name: str, shape: type[T]) -> T | None:
    row = db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
    if row is None:
        return None
    return _kept(shape, row[0]) if shape is Schema else _unpacked(shape, row[0])


def _keep(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO notes VALUES (?, ?)", (name, pack(value)))


def _unpacked(shape: type[T], packed: bytes) -> T:
    try:
        return unpack(shape, packed)
    except ValueError as error:  # It was damaged before it had a checksum.
        raise sqlite3.DatabaseError(error) from error


# Every commit reads the schema, which would take as long as the rest of it.
_kept: Callable[..., Any] = lru_cache(maxsize=8)(_unpacked)


def _count(db: sqlite3.Connection, name: str) -> None:
    db.execute(
        "INSERT INTO counters VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", (name,)
    )


def _last_batch(db: sqlite3.Connection) -> int:
    return db.execute("SELECT max(number) FROM batches").fetchone()[0] or 0


def _revision(db: sqlite3.Connection) -> Revision:
    return Revision(_last_batch(db), **dict(db.execute("SELECT name, count FROM counters")))


def _tables(db: sqlite3.Connection) -> Tables:
    return _note(db, "tables", Tables) or Tables()


def _changed_tables(db: sqlite3.Connection) -> Tables:
    tables, rows = _tables(db), changed_rows(db)
    return replace(tables, items=merged(tables.items, rows)) if rows else tables


def _replace_tables(db: sqlite3.Connection, given: Tables) -> None:
    old, users = _tables(db), given.users
    if users is not None:
        users = users.without(users.ids.take(np.isfinite(_erasures(db).until(users.ids))))
    new = Tables(given.item_map or old.item_map, users or old.users, given.items or old.items)
    if pack(new) != pack(old):
        if given.items is not None:
            yield_to(db, old.items, given.items)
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
    return replace(events, schema=ours)


def _as_last_read(ours: Schema, theirs: Schema) -> Schema:
    """The store's schema with a later import's weights and options, for the rows to come."""
    return replace(
        ours,
        weights=ours.weights | theirs.weights,
        timeout=theirs.timeout or ours.timeout,
        reading=ours.reading if theirs.reading == "{}" else theirs.reading,
    )


def _unseen(db: sqlite3.Connection, events: Interactions) -> Mask:
    """The events of a file that the store does not hold yet."""
    times, new = events.times, np.ones(len(events), dtype=bool)
    if (undated := np.isnan(times)).any():
        new[undated] = ~imported_before(db, events if undated.all() else events.take(undated))
    if len(dated := np.flatnonzero(~undated)):
        span = times[dated].min(), times[dated].max()
        held = [fingerprints(b) for b in _batches(db, "latest >= ? AND earliest <= ?", *span)]
        prints = np.concatenate([*held, fingerprints(events)[dated]])
        new[dated] = first_of_each(prints)[-len(dated) :]
    return new


def _erasures(db: sqlite3.Connection) -> Erasures:
    return Erasures(db, _note(db, "key", bytes), bool(_note(db, "erased in version 1", bool)))


def _insert(
    db: sqlite3.Connection,
    source: str,
    events: Interactions,
    arrived: float,
    number: int | None = None,
) -> None:
    db.execute(
        "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?)", (number, source, arrived, *_cells(events))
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


def _batches(db: sqlite3.Connection, where: str, *values: float) -> list[Interactions]:
    rows = db.execute(f"SELECT events FROM batches WHERE {where} ORDER BY number", values)
    return [_unpacked(Interactions, packed) for (packed,) in rows]

"""A platform's events, tables and erasures, in one SQLite file."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.packing import pack
from kinhash.data.sqlite import Database, Format
from kinhash.errors import KinhashError
from kinhash.federation.shareable import in_agreed_order
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.models.item_changes import merged
from kinhash.node import batches, store_erasures, store_items, store_repeats
from kinhash.node.item_map import ItemMap
from kinhash.privacy.keys import new_secret
from kinhash.schema import stored

T = TypeVar("T")

_SINCE_VERSION_2 = store_erasures.TABLE, store_items.TABLE, store_items.INDEX, store_repeats.TABLE
_TABLES = f"""{batches.TABLE};
CREATE TABLE erased (user INTEGER PRIMARY KEY, until REAL);
CREATE TABLE counters (name TEXT PRIMARY KEY, count INTEGER);
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB);
{";".join(_SINCE_VERSION_2)}
"""
_BATCH = 1 << 21  # events of an import in one batch
_MERGE = 200  # requests that become one batch
# An export in local time can date an event up to a day after the moment it happened.
_TIME_ZONES = 86400.0
# Every commit reads the schema and the key, and unpacking them would take as long as the rest.
_unpacked_once: Callable[..., Any] = lru_cache(maxsize=8)(batches.unpacked)


def _from_version_1(db: sqlite3.Connection) -> None:
    for statement in _SINCE_VERSION_2:
        db.execute(statement)
    # An erasure lasted until its user's latest event, however far ahead that was.
    db.execute("INSERT INTO misdated SELECT * FROM erased WHERE until > ?", (now := time.time(),))
    if db.execute("UPDATE erased SET until = min(until, ?)", (now,)).rowcount:
        db.execute("INSERT INTO notes VALUES ('erased in version 1', ?)", (pack(True),))
    # It kept one sum for a whole file. The next file may repeat one batch, or continue them all.
    db.execute("DROP TABLE imports")
    parts = [batch.take(np.isnan(batch.times)) for batch in batches.read(db, "source = 'import'")]
    for part in filter(None, parts and [*parts, batches.joined(parts)]):
        store_repeats.unseen(db, part)


_FORMAT = Format(_TABLES, "restore it from a backup", (_from_version_1,))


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
        self.path, self._database = path, Database(path, _FORMAT)
        self._seen = self._logs_ahead = self._is_busy = False

    def create(self) -> None:
        """Make the file, unless there is one. One that goes missing later is not made again."""
        if not self._seen:
            self._database.create()
            self._seen = True

    def _transaction(self, write: bool = False) -> AbstractContextManager[sqlite3.Connection]:
        self.create()
        return self._database.transaction(write)

    def _logged_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """For a server's many small writes."""
        self.create()
        self._logs_ahead = self._logs_ahead or self._database.write_ahead()
        self._is_busy = True
        return self._database.transaction(write=True)

    def checkpoint(self) -> None:
        """Bring the file itself up to date with what a server has logged beside it."""
        if self._logs_ahead:
            self._database.checkpoint(empty=not self._is_busy)
        self._is_busy = False

    # Adding.

    def add(
        self, files: Iterable[Interactions], tables: Tables | None = None, anew: bool = False
    ) -> Imported:
        """Import events, and replace the tables that are given. All of it happens, or none.

        With `anew`, the events take the place of all earlier ones. Erasures stay in force.
        """
        added = repeated = erased = 0
        with self._transaction(write=True) as db:
            if anew:
                for rows_of in ("batches", "undated", "notes WHERE name = 'schema'"):
                    db.execute(f"DELETE FROM {rows_of}")
                self.keep("replaced", time.time())
            for file in files:
                events = self._conformed(file.log())
                self.keep("schema", events.schema)
                gone = self._erasures(db).barred(events, _TIME_ZONES)
                events = events.take(~gone) if gone.any() else events
                rows = np.flatnonzero(store_repeats.unseen(db, events))
                for part in _in_batches(events, rows):
                    batches.write(db, None, "import", time.time(), events.take(part))
                added, erased = added + len(rows), erased + int(gone.sum())
                repeated += len(events) - len(rows)
            if tables is not None:
                self._replace_tables(db, tables)
        return Imported(added, repeated, erased)

    def _conformed(self, events: Interactions) -> Interactions:
        """The events under the store's schema. A lone value may change its name between files."""
        ours, theirs = self.schema(), events.schema
        if ours is None:
            self.keep("schema", ours := replace(theirs, bounds=()))
        if len(ours.names) == len(theirs.names) == 1:
            theirs = replace(theirs, names=ours.names)
        elif set(ours.names) == set(theirs.names):
            events = in_agreed_order(events, ours.names)
            theirs = events.schema
        if theirs != ours:
            raise KinhashError(
                f"the store holds {ours} data, and these events are {events.schema}; read them "
                "with the same --kind, --value and --better, or give them a node of their own"
            )
        return replace(events, schema=_as_last_read(ours, theirs))

    def _replace_tables(self, db: sqlite3.Connection, given: Tables) -> None:
        old, users = self.note("tables", Tables) or Tables(), given.users
        if users is not None:
            users = users.without(users.ids.take(np.isfinite(self._erasures(db).until(users.ids))))
        new = Tables(given.item_map or old.item_map, users or old.users, given.items or old.items)
        if pack(new) != pack(old):
            if given.items is not None:
                store_items.yield_to(db, old.items, given.items)
            self.keep("tables", new)
            _count(db, "tables")

    def record(self, events: Interactions) -> tuple[Mask, int]:
        """Store a log of requests. Gives the rows that no erasure bars, and the last batch.

        They all have times, so one that is stored or replayed twice counts once.
        """
        with self._logged_transaction() as db:
            events = self._conformed(events)
            if (kept := ~self._erasures(db).barred(events)).any():
                batches.write(db, None, "request", time.time(), events.take(kept))
            return kept, batches.last_number(db)

    def change_items(self, rows: list[dict[str, Any]]) -> None:
        """Store changes that fit the table of items. `tables` and `contents` merge them into it."""
        with self._logged_transaction() as db:
            _count(db, "items")
            store_items.write_cells(db, rows, self.revision().items)

    def compact(self, through: int) -> None:
        """Merge the requests up to a batch, so that they load quickly. Writers hardly wait.

        A reader that has got to the middle of a merged run reads its first events twice.
        """
        query = (
            "SELECT number, arrived, events FROM batches WHERE source = 'request' AND number <= ?"
            f" ORDER BY number LIMIT {_MERGE}"
        )
        while through and len(run := self._database.rows(query, through)) > 1:
            numbers, arrivals, packed = zip(*run, strict=True)
            events = batches.joined(list(map(batches.events_in, packed)))
            with self._transaction(write=True) as db:
                if self._database.rows(query, through) == run:  # No erasure has changed them.
                    db.executemany("DELETE FROM batches WHERE number = ?", zip(numbers))
                    batches.write(db, numbers[-1], "requests", arrivals[0], events)

    # Removing.

    def erase(self, users: Ids, elsewhere: Interactions | None = None) -> int:
        """Remove these users from every page of the file, and give the number of their events.

        A keyed hash of each id stays, and bars events that are undated or dated before now. So
        do the later times of their events, here or `elsewhere`, which an old export would hold.
        """
        removed = 0
        with self._transaction(write=True) as db:
            self.keep("key", self.note("key", bytes) or new_secret())
            erasures, now = self._erasures(db), time.time()
            erasures.add(users, now)
            store_repeats.forget_sums(db, users)
            if elsewhere is not None:
                erasures.add_misdated(elsewhere.log().over(users), now)
            for events in batches.remove(db, partial(_of, users), "true"):
                erasures.add_misdated(events, now)
                removed += len(events)
            if (tables := self.note("tables", Tables)) and tables.users:
                self.keep("tables", replace(tables, users=tables.users.without(users)))
            _count(db, "erasures")
        self._database.rewrite()
        return removed

    def drop_before(self, moment: float) -> int:
        """Remove the events dated before a moment from every page, and give their number."""
        with self._transaction(write=True) as db:
            old = batches.remove(db, lambda batch: batch.times < moment, "earliest < ?", moment)
            if not (removed := sum(map(len, old))):
                return 0
            self.keep("replaced", time.time())
            _count(db, "tables")
        self._database.rewrite()
        return removed

    def erased_in(self, events: Interactions) -> Ids:
        """The erased users of whom these events hold a trace from before the erasure."""
        if not self.revision().erasures:
            return Ids.of([])
        events = events.log()
        with self._transaction() as db:
            erased = np.isfinite(self._erasures(db).until(events.users))
            returned = np.bincount(events.user, minlength=len(events.users)) > 0
            returned[events.user[self._erasures(db).barred(events)]] = False
        return events.users.take(erased & ~returned)

    def _erasures(self, db: sqlite3.Connection) -> store_erasures.Erasures:
        key, old = self.note("key", bytes), self.note("erased in version 1", bool)
        return store_erasures.Erasures(db, key or b"", bool(old))

    # Reading.

    def contents(self) -> Contents:
        """Every event in the order of arrival, in local ids, with the tables."""
        self._database.recheck()
        with self._transaction() as db:
            parts, schema = batches.read(db, "true"), self.schema()
            arrivals = db.execute("SELECT arrived FROM batches ORDER BY number")
            sizes = [(len(part), when) for part, (when,) in zip(parts, arrivals, strict=True)]
            tables, revision = self.tables(), self.revision()
        events = replace(batches.joined(parts), schema=schema) if schema and any(parts) else None
        return Contents(events, tables, revision, sizes)

    def recorded_after(self, batch: int) -> tuple[Interactions | None, int]:
        """The events of later requests, and the last batch's number."""
        with self._transaction() as db:
            parts = batches.read(db, "number > ? AND source != 'import'", batch)
            return batches.joined(parts) if any(parts) else None, batches.last_number(db)

    def items_after(self, change: int) -> list[dict[str, Any]]:
        """What later changes than this one have set, as a row for each item."""
        with self._transaction() as db:
            return store_items.changed_rows(db, change)

    def imported_since(self, revision: Revision) -> bool:
        """Whether anything has come that `recorded_after` and `items_after` leave out."""
        query = "SELECT 1 FROM batches WHERE number > ? AND source = 'import'"
        imports = self._database.rows(query, revision.batch)
        return bool(imports) or self.revision().tables != revision.tables

    def revision(self) -> Revision:
        if not (self._seen or self.path.exists()):
            return Revision()
        with self._transaction() as db:
            return Revision(batches.last_number(db), **dict(db.execute("SELECT * FROM counters")))

    def schema(self) -> Schema | None:
        """What the values mean, as the first import fixed it."""
        return self.note("schema", Schema)

    def whole_since(self) -> float:
        """When the events were last replaced, or minus infinity."""
        return self.note("replaced", float) or -np.inf

    def tables(self) -> Tables:
        """As they were imported, with the changes to items since."""
        with self._transaction():
            tables, rows = self.note("tables", Tables) or Tables(), self.items_after(0)
        return replace(tables, items=merged(tables.items, rows)) if rows else tables

    def note(self, name: str, shape: type[T]) -> T | None:
        """A value that `keep` stored."""
        unpacked = _unpacked_once if shape in (Schema, bytes) else batches.unpacked
        with self._transaction() as db:
            row = db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
            return row and unpacked(shape, row[0])

    def keep(self, name: str, value: object) -> None:
        with self._transaction(write=True) as db:
            db.execute("REPLACE INTO notes VALUES (?, ?)", (name, pack(value)))


def _in_batches(events: Interactions, rows: Ints) -> list[Ints]:
    """Dated rows stay in order, so that a batch spans little time.

    Others are parted by user: a basket that was cut in two would be read as two.
    """
    count = -(-len(rows) // _BATCH)
    if count < 2 or not np.isnan(events.times).any():
        return np.array_split(rows, count) if count else []
    batch = events.user[rows] % count
    return [part for at in range(count) if len(part := rows[batch == at])]


def _of(users: Ids, events: Interactions) -> Mask:
    return (users.positions(events.users) >= 0)[events.user]


def _count(db: sqlite3.Connection, name: str) -> None:
    db.execute(
        "INSERT INTO counters VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", (name,)
    )


def _as_last_read(ours: Schema, theirs: Schema) -> Schema:
    """The store's schema with a later import's weights and options, for the rows to come."""
    return replace(
        ours,
        weights=ours.weights | theirs.weights,
        timeout=theirs.timeout or ours.timeout,
        timed=theirs.timed if theirs.timeout else ours.timed,
        reading=ours.reading if theirs.reading == "{}" else theirs.reading,
    )

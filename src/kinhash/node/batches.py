"""The event store's batches: events as packed columns, which load far faster than rows."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.data.packing import pack, unpack
from kinhash.kernels.arrays import Array, Mask

T = TypeVar("T")

TABLE = """
CREATE TABLE batches (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    source TEXT,  -- 'import', 'request' (one commit of /v1/events) or 'requests' (many, merged)
    arrived REAL, earliest REAL, latest REAL, events BLOB)"""
_TYPES = {"user": "i4", "item": "i4", "values": "f8", "time": "f8", "sequence": "i8"}
_FEW = 1000  # events that are not worth narrowing


def write(
    db: sqlite3.Connection, number: int | None, source: str, arrived: float, events: Interactions
) -> None:
    """Store a batch in place of the one with this number, or without a number as the last."""
    earliest, latest = (end.reduce(events.times, initial=np.nan) for end in (np.fmin, np.fmax))
    events = events.trimmed()
    if len(events) > _FEW:
        events = replace(events, **{name: _narrowed(getattr(events, name)) for name in _TYPES})
    row = number, source, arrived, earliest, latest, pack(events)
    db.execute("REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?)", row)


def _narrowed(column: Array | None) -> Any:
    """Whole numbers in the fewest bytes that hold them, which halves the work on a usual file."""
    if column is None or not 0 <= column.min() <= (top := column.max()) < 2**32:
        return column
    narrow = column.astype(np.min_scalar_type(int(top)))
    return narrow if np.array_equal(narrow, column) else column


def events_in(packed: bytes) -> Interactions:
    """A batch, with its columns widened again. Version 1 may have spelled an id in two ways."""
    events = unpacked(Interactions, packed)
    columns = {name: column for name in _TYPES if (column := getattr(events, name)) is not None}
    wide = {name: column.astype(_TYPES[name], copy=False) for name, column in columns.items()}
    return replace(events, **wide).over(events.users.one_spelling(), events.items.one_spelling())


def read(db: sqlite3.Connection, where: str, *values: float) -> list[Interactions]:
    rows = db.execute(f"SELECT events FROM batches WHERE {where} ORDER BY number", values)
    return [events_in(packed) for (packed,) in rows]


def last_number(db: sqlite3.Connection) -> int:
    return db.execute("SELECT max(number) FROM batches").fetchone()[0] or 0


def remove(
    db: sqlite3.Connection, chosen: Callable[[Interactions], Mask], where: str, *values: float
) -> Iterator[Interactions]:
    """Take the chosen events out of some batches, and yield them."""
    query = f"SELECT number, source, arrived FROM batches WHERE {where}"
    for number, source, arrived in db.execute(query, values).fetchall():
        (batch,) = read(db, "number = ?", number)
        if (rows := chosen(batch)).any():
            write(db, number, source, arrived, batch.take(~rows))
            yield batch.take(rows)


def joined(batches: Sequence[Interactions]) -> Interactions:
    """The events of one or more batches, in order."""
    first, *later = [batch for batch in batches if len(batch)] or batches[:1]
    return replace(first.followed_by(later), schema=later[-1].schema) if later else first


def unpacked(shape: type[T], packed: bytes) -> T:
    try:
        return unpack(shape, packed)
    except ValueError as error:  # It was damaged before it had a checksum.
        raise sqlite3.DatabaseError(error) from error

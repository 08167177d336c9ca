"""Changes of stock, prices and other attributes, which the event store keeps cell by cell."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids, id_key
from kinhash.errors import KinhashError
from kinhash.models.catalogue import Catalogue
from kinhash.models.item_changes import merged

# Each cell's latest value as JSON, with the number of the change that set it.
TABLE = """
CREATE TABLE item_cells (item TEXT, name TEXT, value TEXT, number INTEGER, PRIMARY KEY (item, name))
"""
INDEX = "CREATE INDEX item_cells_by_number ON item_cells (number)"


def write_cells(db: sqlite3.Connection, rows: Sequence[Mapping[str, Any]], number: int) -> None:
    for row in rows:
        cells = [(id_key(row["item"]), name, json.dumps(row[name]), number) for name in row]
        db.executemany("REPLACE INTO item_cells VALUES (?, ?, ?, ?)", cells)


def changed_rows(db: sqlite3.Connection, after: int = 0) -> list[dict[str, Any]]:
    """A row for each item, of the cells that changes later than this one have set."""
    rows: dict[str, dict[str, Any]] = {}
    query = "SELECT item, name, value FROM item_cells WHERE number > ? ORDER BY number"
    for item, name, value in db.execute(query, (after,)):
        rows.setdefault(item, {})[name] = json.loads(value)
    return list(rows.values())


def yield_to(db: sqlite3.Connection, old: Attributes | None, new: Attributes) -> None:
    """Drop the changes that a new table overrides.

    Those are the cells in which it differs from the old one, and the items that it drops. Where it
    repeats the old one, it may have been exported before the change.
    """
    items = Ids.of([row["item"] for row in changed_rows(db)])
    before, after = _cells(old, items) if old else {}, _cells(new, items)
    overridden = [cell for cell, value in after.items() if before.get(cell) != value]
    db.executemany("DELETE FROM item_cells WHERE item = ? AND name = ?", overridden)
    retired = list(old.ids.without(new.ids)) if old else []
    db.executemany("DELETE FROM item_cells WHERE item = ?", zip(map(id_key, retired)))
    rows = changed_rows(db)
    for name in (column.name for column in new.columns if column.numbers is not None):
        try:
            merged(new, [{"item": row["item"], name: row[name]} for row in rows if name in row])
        except KinhashError:  # The attribute held text, and now holds numbers.
            db.execute("DELETE FROM item_cells WHERE name = ?", (name,))


def _cells(table: Attributes, items: Ids) -> dict[tuple[str, str], Any]:
    """By item and attribute, for those of the items that the table has."""
    at = np.flatnonzero(items.positions(table.ids) >= 0)
    columns = Catalogue.of(table.ids, table).attributes(at)
    if table.available is not None:
        columns["available"] = table.available[at].tolist()
    keys = list(map(id_key, table.ids.take(at)))
    return {(item, name): columns[name][row] for name in columns for row, item in enumerate(keys)}

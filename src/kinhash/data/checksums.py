"""A checksum of all the rows in a SQLite file, which has none of its own.

It is the sum of every row's CRC-32, so a trigger can keep it current at the cost of the rows that
change, and a row that goes missing shows too. Connections need `row_crc` as a function.
"""

import sqlite3
import zlib
from collections.abc import Iterator


def version_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def row_crc(*cells: object) -> int:
    crc = 0
    for cell in cells:
        # SQLite may hold 1.0 as 1, depending on where in a statement it is seen.
        plain = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        crc = zlib.crc32(plain if isinstance(plain, bytes) else f"{plain!a},".encode(), crc)
    return crc


def _row_crcs(db: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    """Each table, and the expression for the CRC of its row `{0}`."""
    tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    for (table,) in db.execute(f"{tables} AND name != 'checksum'").fetchall():
        columns = db.execute("SELECT name FROM pragma_table_info(?) ORDER BY cid", (table,))
        cells = ", ".join(f'{{0}}."{column}"' for (column,) in columns)
        yield table, f"row_crc('{table}', {cells})"


def _checksum(db: sqlite3.Connection) -> int:
    sums = [f'SELECT sum({crc.format("t")}) FROM "{table}" t' for table, crc in _row_crcs(db)]
    sums.append("SELECT sum(row_crc(sql)) FROM sqlite_schema WHERE sql NOT NULL")
    return version_of(db) + sum(db.execute(query).fetchone()[0] or 0 for query in sums)


def matches(db: sqlite3.Connection) -> bool:
    return list(db.execute("SELECT * FROM checksum")) == [(_checksum(db),)]


def write(db: sqlite3.Connection) -> None:
    if version_of(db) > 1:
        db.execute("CREATE TABLE IF NOT EXISTS checksum (sum INTEGER)")
        db.execute("REPLACE INTO checksum (rowid, sum) VALUES (1, ?)", (_checksum(db),))


def keep_current(db: sqlite3.Connection) -> None:
    for table, crc in _row_crcs(db):
        added, removed = f" + {crc.format('new')}", f" - {crc.format('old')}"
        for change, terms in (("INSERT", added), ("DELETE", removed), ("UPDATE", added + removed)):
            db.execute(
                f'CREATE TEMP TRIGGER "{change} {table}" AFTER {change} ON main."{table}"'
                f" BEGIN UPDATE checksum SET sum = sum{terms}; END"
            )

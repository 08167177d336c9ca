"""Lines that each hold a list of items, perhaps after their user, as events."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.cells import as_text, ids_of, is_filled, is_marked
from kinhash.data.readers.frames import as_series
from kinhash.data.readers.names import is_known
from kinhash.data.readers.table import Column, Format, Table, option
from kinhash.data.rows import with_guests
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints


def from_lists(
    table: Table, given: Format, user: Column | None, in_order: bool, lasting: bool
) -> Interactions:
    """Lists keep their order and get no dates. A user's baskets follow each other line by line.

    Without a `user`, lines are numbered from 0. If the events are to join others (`lasting`), a
    number would name another person each time, so each line is then a guest's.
    """
    at = None if user is None else table.look_up(user) if table.header else user
    if user is not None and not str(at).isdecimal():
        raise KinhashError(f"name the user's place in each line, as in {option('user', 0)}")
    cells, line, place = _cells(table)
    is_user = place == (-1 if at is None else int(at))
    named = (
        table.separator is not None and len(cells) and is_known(cells[0] or "") and at is not None
    )
    titled = table.header is None and (named if given.header is None else given.header)
    keep = (is_filled(cells) & ~is_marked(cells, given.missing)).to_numpy() & ~is_user
    keep &= line >= bool(titled)
    lines, owner = np.unique(line[keep], return_inverse=True)

    def part(name: str, column: pl.Series, rows: Ints) -> Table:
        return Table(table.name, [column], (name,), lambda r: table.place(rows[r]), table.separator)

    items, item = ids_of(part("item", cells.filter(keep), line[keep]), 0)
    if 2 * sum(" " in text for text in items.texts) > len(items) and len(item) == len(lines):
        raise KinhashError(
            f"{table.name} has one item a line; for spaces between them, pass "
            f" {option('separator', ' ')}"
        )
    if at is not None:
        rows = (
            pl.Series(np.flatnonzero(is_user)).scatter([], 0).append(pl.Series([None], dtype=int))
        )
        found = np.searchsorted(line[is_user], lines)
        found[np.append(line[is_user], -1)[found] != lines] = len(rows) - 1
        users, of_line = ids_of(part("user", cells.gather(rows[found]), lines), 0)
    elif lasting:
        users, of_line = _guests(np.split(items.hashes[item], np.flatnonzero(np.diff(owner)) + 1))
    else:
        users, of_line = Ids.encode(np.arange(len(lines)))
    values = np.ones((len(item), 1))
    events = Interactions(users, items, of_line[owner], item, values, Schema("implicit"))
    if in_order or len(users) < len(lines):
        return replace(events, sequence=np.arange(len(item)) if in_order else owner)
    return events


def _cells(table: Table) -> tuple[pl.Series, Ints, Ints]:
    """Every cell, with lists spread out, and its row and its place in that row."""
    rows: list[list[Any]] = [[] for _ in range(len(table))]
    for column in table.columns:
        for row, cell in zip(rows, column.to_list(), strict=True):
            row.extend(cell if isinstance(cell, list | tuple | np.ndarray) else [cell])
    cells = as_series([cell for row in rows for cell in row])
    if table.separator is not None:
        cells = as_text(cells).str.strip_chars()
    line = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return cells, line, np.arange(len(line)) - np.searchsorted(line, line)


def _guests(lines: list[Ints]) -> tuple[Ids, Ints]:
    """Ids that follow from each line's own items, so that a line sent again is the same guest."""
    copies: Counter[bytes] = Counter()
    names = []
    for line in lines:
        copies[digest := hashlib.blake2b(line.tobytes(), digest_size=8).digest()] += 1
        names.append(f"{digest.hex()}-{copies[digest]}")
    return with_guests(Ids.of([]), np.full(len(lines), -1, dtype=np.int32), *Ids.encode(names))

"""Lines that each hold a list of items, perhaps after their user, as events."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np
import polars as pl

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.cells import ids_of, is_marked
from kinhash.data.readers.names import is_known
from kinhash.data.readers.table import Column, Dialect, Table, as_text, option
from kinhash.data.rows import with_guests
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints


def from_lists(
    table: Table, given: Dialect, user: Column | None, in_order: bool, lasting: bool
) -> Interactions:
    """Lists keep their order and get no dates. A user's baskets follow each other line by line.

    Without a `user`, lines are numbered from 0. If the events are to join others (`lasting`), a
    number would name another person each time, so each line is then a guest's.
    """
    at = table.find(user) if table.header and user is not None else user
    if at is not None and not str(at).isdecimal():
        raise KinhashError(f"name the user's place in each line, as in {option('user', 0)}")
    rows, place = _one_item_a_row(table, given, None if at is None else int(at)), table.place
    header = tuple(rows.columns)
    table = Table(table.name, rows.get_columns(), header, lambda row: place(rows[row, 0]), ",")
    if user is not None:  # With another separator than most lines, a line would be one id.
        unsplit = rows["item"].is_null() & rows["user"].str.contains(r"[\s,;|]")
        table.refuse(unsplit, 2, f"has no items; name what parts them with {option('separator')}")
    table = table.where(~is_marked(rows["item"], ("", *given.missing)))
    (items, item), (users, line) = ids_of(table, 1), Ids.encode(table.columns[0])
    if len(users) == len(item) and 2 * table.columns[1].str.contains(" ").sum() > len(item):
        advice = f"for spaces between items, pass {option('separator', ' ')}"
        raise KinhashError(f"{table.name} has one item a line; {advice}")
    lines, users, owner = len(users), Ids(np.arange(len(users))), line
    if user is not None:
        users, owner = ids_of(table, 2)
    elif lasting:
        users, owner = _guests(items.hashes[item], line)
    events = Interactions(users, items, owner, item, np.ones((len(item), 1)), Schema("implicit"))
    sequence = np.arange(len(item)) if in_order else line.astype(np.int64)
    follows = user is not None and (lasting or len(users) < lines)
    return replace(events, sequence=sequence) if in_order or follows else events


def _one_item_a_row(table: Table, given: Dialect, user: int | None) -> pl.DataFrame:
    """The `line`, `item` and perhaps `user` of each cell. Cells that hold lists are spread out."""
    lists = pl.List(pl.String)
    columns = [c.cast(lists) if c.dtype == pl.List else as_text(c) for c in table.columns]
    rows = pl.select(item=pl.concat_list(columns)).with_row_index("line")
    looks_titled = user is not None and is_known(rows["item"].list.first()[0] or "")
    if not table.header and (looks_titled if given.header is None else given.header):
        rows = rows[1:]
    if user is not None:
        cells = pl.col("item").list
        others = cells.head(user).list.concat(cells.slice(user + 1))
        rows = rows.with_columns(user=cells.get(user, null_on_oob=True), item=others)
    rows = rows.explode("item", empty_as_null=True)
    return rows.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))


def _guests(hashes: Ints, line: Ints) -> tuple[Ids, Ints]:
    """Ids that follow from each line's own items, so that a line sent again is the same guest."""
    lines = np.split(hashes, np.flatnonzero(np.diff(line)) + 1)
    digests = [hashlib.blake2b(own.data, digest_size=8).hexdigest() for own in lines]
    numbered = pl.format("{}-{}", "id", pl.int_range(pl.len()).over("id"))
    names, name = Ids.encode(pl.DataFrame({"id": digests}).select(numbered).to_series())
    return with_guests(Ids.of([]), np.full(len(line), -1, dtype=np.int32), names, name[line])

"""Lines that each hold a list of items, perhaps after their user, as events."""

import hashlib
from dataclasses import replace

import numpy as np
import polars as pl

from kinhash.data.ids import UNNUMBERED_GUEST, Encoded, Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.cells import ids_of, is_marked, is_number
from kinhash.data.readers.names import is_known
from kinhash.data.readers.sniffing import TITLE_ROWS, is_remark
from kinhash.data.readers.table import Column, Dialect, Table, as_text, option
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints


def from_lists(table: Table, dialect: Dialect, user: Column | None, lasting: bool) -> Interactions:
    """Lists keep their order and get no dates. A user's baskets follow each other line by line.

    Without a `user`, lines are numbered from 0. If the events are to join others (`lasting`), a
    number would name another person each time, so each line is then a guest's.
    """
    rows, place = _one_item_a_row(table, user), table.place
    rows = rows if table.header else _below_titles(table, rows, dialect.header, lasting)
    header = tuple(rows.columns)
    table = Table(table.name, rows.get_columns(), header, lambda row: place(rows[row, 0]), ",")
    if user is not None:  # With another separator than most lines, a line would be one id.
        unsplit = rows["item"].is_null() & rows["user"].str.contains(r"[\s,;|]")
        advice = f"name what parts them with {option('separator')}; for a title, {option('header')}"
        table.refuse(unsplit, 2, f"has no items; {advice}")
    table = table.where(~is_marked(rows["item"], ("", *dialect.missing)))
    (items, item), (lines, line) = ids_of(table, 1), Ids.encode(table.columns[0])
    if len(lines) == len(item) and 2 * table.columns[1].str.contains(" ").sum() > len(item):
        advice = f"for spaces between items, pass {option('separator', ' ')}"
        raise KinhashError(f"{table.name} has one item a line; {advice}")
    if user is not None:
        users, owner = ids_of(table, 2)
    else:
        users, owner = _guests(items.key_hashes[item], line) if lasting else Ids.encode(line)
    events = Interactions(users, items, owner, item, np.ones((len(item), 1)), Schema("implicit"))
    if dialect.layout == "lists":
        return replace(events, sequence=np.arange(len(item)))
    follows = user is not None and (lasting or len(users) < len(lines))
    return replace(events, sequence=line.astype(np.int64)) if follows else events


def _one_item_a_row(table: Table, user: Column | None) -> pl.DataFrame:
    """The `line`, `item` and perhaps `user` of each cell. Cells that hold lists are spread out."""
    lists = pl.List(pl.String)
    columns = [c.cast(lists) if c.dtype == pl.List else as_text(c) for c in table.columns]
    rows = pl.select(item=pl.concat_list(columns)).with_row_index("line")
    if user is not None:
        if not table.header and not str(user).isdecimal():
            raise KinhashError(f"name the user's place in each line, as in {option('user', 0)}")
        cells, at = pl.col("item").list, table.find(user) if table.header else int(user)
        others = cells.head(at).list.concat(cells.slice(at + 1))
        rows = rows.with_columns(user=cells.get(at, null_on_oob=True), item=others)
    rows = rows.explode("item", empty_as_null=True)
    return rows.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))


def _below_titles(
    table: Table, rows: pl.DataFrame, header: bool | None, lasting: bool
) -> pl.DataFrame:
    """Any text could be an item, so a first line that looks like a title is a question."""
    line, filled = pl.col("line"), rows.filter(pl.any_horizontal(pl.exclude("line").is_not_null()))
    if header is False or filled.is_empty():
        return rows
    lines = filled["line"].unique(maintain_order=True).head(TITLE_ROWS).to_numpy()
    if header is None and "user" in rows.columns and is_known(filled["user"][0] or ""):
        return rows.filter(line > lines[0])
    # A title ends at the first blank line, or else is one line. Items recur, and its words do not.
    above_blank, items = lines[:-1][np.diff(lines) > 1][:1].tolist(), rows.drop_nulls("item")
    for last in (*above_blank, lines[0]):
        words, rest = items.filter(line <= last)["item"], items.filter(line > last)["item"]
        unique = not rest.is_in(words.implode()).any()
        if apart := unique and rest.n_unique() < len(rest):
            break
    if header and lasting and above_blank and above_blank[0] > lines[0]:
        raise KinhashError(  # Other users' items would decide whether these lines are read.
            f"{table.place(lines[1])} could be part of the title or could hold items; "
            "delete the title, or the blank line below it"
        )
    if header:
        return rows.filter(line > last)
    if table.separator is None or not unique or rest.is_empty() or is_number(words).all():
        return rows
    lone_word = len(words) == 1 and "user" not in rows.columns
    unlike_items = is_number(rest).all() or is_remark(list(words)) or any(map(is_known, words))
    if lone_word or (apart and (unlike_items or last in above_blank)):
        raise KinhashError(
            f"{table.place(lines[0])} could be a title or could hold items; "
            "say which with header=True or False (--header or --no-header)"
        )
    return rows


def _guests(hashes: Ints, line: Ints) -> Encoded:
    """Ids that follow from each line's own items, so that a line sent again is the same guest."""
    lines = np.split(hashes, np.flatnonzero(np.diff(line)) + 1)
    digests = [hashlib.blake2b(own.data, digest_size=8).hexdigest() for own in lines]
    numbered = pl.format(UNNUMBERED_GUEST + "{}-{}", "id", pl.int_range(pl.len()).over("id"))
    guests, guest = Ids.encode(pl.DataFrame({"id": digests}).select(numbered).to_series())
    return guests, guest[line]

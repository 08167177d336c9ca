"""Tables other than events: attributes, pairs, item maps and lists of ids."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.attributes import UNKNOWN, Attribute, Attributes, as_label, tags_in
from kinhash.data.ids import Id, Ids
from kinhash.data.numbering import distinct_cells
from kinhash.data.readers.cells import as_words, blanked, ids_of, numbers_of
from kinhash.data.readers.names import CODES, DESCRIPTIONS, IDS, ITEMS, NO, USERS, YES, plain
from kinhash.data.readers.roles import assign
from kinhash.data.readers.sniffing import NUMBER
from kinhash.data.readers.sources import open_table
from kinhash.data.readers.table import Column, Dialect, Table, as_text, quoted
from kinhash.data.readers.times import looks_like_time, times_of
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, Mask

_UNKNOWN_NUMBER = (*UNKNOWN, "na", "none", "-", "?", "#div/0!", "#value!")
_ID_NAMES = USERS | ITEMS | {"id"}
_LOCAL_NAMES, _SHARED_NAMES = ("local", "our", "from"), ("catalog", "shared", "their", "to")


def read_attributes(
    source: Any,
    *,
    encoding: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
) -> Attributes:
    """Read a table of users' or items' attributes, id column first.

    A column holds categories, numbers, or several tags a cell: a list, or text such as
    `Comedy|Drama`. One named `available` holds yes or no, and keeps items out of every list.

    Args:
        source: A file, a frame or rows, as for `read`.
        encoding: Of a text file that is not UTF-8.
        separator: The text between cells, where it is not plain to see.
        header: Whether the first row names the columns, where it is not plain to see.
    """
    if isinstance(source, Attributes):
        return source
    table = _filled(source, Dialect(encoding, separator, header, layout="attributes"))
    key = _checked_id_column(table)
    ids, row = ids_of(table, key)
    if len(ids) < len(row):
        cells = pl.DataFrame({str(at): as_text(column) for at, column in enumerate(table.columns)})
        other = cells.to_struct().is_first_distinct() & ~pl.Series(row).is_first_distinct()
        advice = "give each id one row, with several tags in a cell as a|b"
        table.refuse(other, key, f"already has other attributes; {advice}")
    columns, available = [], None
    for at in range(len(table.columns)):
        if plain(table.label(at)) == "available":
            available = _available(table, at)[np.unique(row, return_index=True)[1]]
        elif at != key and (table.header is None or table.header[at]):
            columns.append(_attribute(table, at, row))
    return Attributes(ids, tuple(columns), available)


def read_pairs(
    source: Any,
    *,
    user: Column | None = None,
    item: Column | None = None,
    encoding: str | None = None,
) -> tuple[pl.Series, pl.Series]:
    """The user and the item of each row, in order. Other columns are passed over."""
    named = {role: name for role, name in (("user", user), ("item", item)) if name is not None}
    table = _filled(source, Dialect(encoding, names=tuple(map(str, named.values()))))
    roles = assign(table, named | {"value": [], "time": False, "event": False})
    (users, user_at), (items, item_at) = (ids_of(table, *roles[role]) for role in ("user", "item"))
    return users.column(user_at), items.column(item_at)


def read_ids(source: Any, *, encoding: str | None = None) -> Ids:
    """The distinct ids of a list, such as a catalogue: one a line, or a table's id column."""
    return source if isinstance(source, Ids) else ids_of(*id_table(source, encoding))[0]


def read_id_lines(path: Path, *, encoding: str | None = None) -> Ids:
    """`read_ids` where a guess could name the wrong person: each line is one id, whatever it holds.

    Only a header of several columns that names the ids, or a format with columns, makes it a table.
    """
    table = open_table(path, Dialect(encoding, layout="ids"))
    named = len(table.columns) > 1 and plain(table.label(_id_column(table))) in _ID_NAMES
    if len(table) and (not table.separator or named):
        return ids_of(table, _id_column(table))[0]
    try:
        lines = path.read_text(encoding or "utf-8").removeprefix("\ufeff").split("\n")
    except (OSError, UnicodeError) as error:
        raise KinhashError(f"cannot read {path} as a list with one id a line: {error}") from error
    lines = list(filter(None, map(str.strip, lines)))
    for mark in ",;":  # A spreadsheet ends every line so where an empty column follows.
        if all(line.endswith(mark) for line in lines):
            lines = [line.rstrip(mark) for line in lines]
    if lines and all(re.match(r'[^"]*([\t;]|,\S)', line) for line in lines):
        raise KinhashError(
            f'{path} seems to have several columns; head that of the ids "user", or put quotes '
            "around each line if it is one id"
        )
    return Ids.of(list(map(_unquoted, filter(None, lines))))


def _unquoted(line: str) -> str:
    """A spreadsheet quotes an id that holds its separator."""
    return line[1:-1].replace('""', '"') if len(line) > 2 and line[0] == line[-1] == '"' else line


def read_item_map(source: Any, *, encoding: str | None = None) -> dict[Id, Id]:
    """For each local id, in order, its id in the catalogue. A row without one is passed over."""
    rows = list(source.items()) if isinstance(source, Mapping) else source
    table = _filled(rows, Dialect(encoding))
    names = [plain(name) for name in table.header or ()]
    local = [at for at, name in enumerate(names) if name.startswith(_LOCAL_NAMES)]
    shared = [at for at, name in enumerate(names) if name.startswith(_SHARED_NAMES)]
    if len(table.columns) == 2:
        local, shared = ([1], [0]) if local == [1] or shared == [0] else ([0], [1])
    if len(local) != 1 or len(shared) != 1:
        raise KinhashError(
            f"{table.name} has the columns {table.listed()}; an item map has two, the local id "
            'and then the catalogue\'s, or names them "local" and "catalogue"'
        )
    if not len(table := table.where(table.columns[shared[0]].is_not_null())):
        raise KinhashError(f"{table.name} gives no item an id in the catalogue; fill them in")
    (ours, our_at), (theirs, their_at) = ids_of(table, local[0]), ids_of(table, shared[0])
    new = pl.Series(our_at.astype(np.int64) * len(theirs) + their_at).is_first_distinct()
    twice = new & ~pl.Series(our_at).is_first_distinct()
    table.refuse(twice, local[0], "maps to two ids; keep one")
    return dict(zip(ours.values[our_at].tolist(), theirs.values[their_at].tolist(), strict=True))


def id_table(source: Any, encoding: str | None) -> tuple[Table, int]:
    """A list of ids as a table, and the position of its id column."""
    table = open_table(source, Dialect(encoding, layout="ids"))
    if not table.columns:
        table = replace(table, columns=[pl.Series([], dtype=pl.Int64)])
    headless = table.separator and not table.header and len(table.columns) > 1
    if headless and 2 * table.columns[0].n_unique() <= max(len(table), 2):
        raise KinhashError(
            f"what stands before {quoted(table.separator)} in {table.name} is no column of ids; "
            'write one id a line, below a first line "id"'
        )
    return table, _checked_id_column(table)


def _filled(source: Any, dialect: Dialect) -> Table:
    """Without the rule of "=" or "-" that some files draw under their header."""
    table = open_table(source, dialect)
    if len(table) and table.separator is not None:
        top = "".join(column[0] or "" for column in table.columns)
        if len(top) > 3 and set(top) <= set("=-+:"):
            table = table.below_first()
    if not len(table):
        raise KinhashError(f"{table.name} has no rows")
    return table


def _id_column(table: Table) -> int:
    """The first column, unless it is a saved row number or another is plainly named as the id."""
    names = [plain(name) for name in table.header or ()]
    first = names[0] if names else ""
    if names and (first in DESCRIPTIONS or not first):
        plainly = table.named(IDS) or table.named(CODES)
    else:
        plainly = [] if first in _ID_NAMES or first.endswith("id") else table.named(IDS)
    return plainly[0] if len(plainly) == 1 else 0


def _checked_id_column(table: Table) -> int:
    """`_id_column`, unless the cells show that it, or the header, was mistaken."""
    name = plain(table.label(key := _id_column(table)))
    if len(table.columns) > 1 and name not in _ID_NAMES | CODES:
        cells = as_text(table.columns[key])
        heading = pl.Series([plain(cell or "") in IDS for cell in cells[:2]], dtype=pl.Boolean)
        table.refuse(heading, key, "looks like a second header; delete the rows above it")
        if name in DESCRIPTIONS:
            table.refuse(cells.is_duplicated(), key, 'repeats; head the column of ids "id"')
    return key


def _available(table: Table, at: int) -> Mask:
    words = as_words(blanked(table.columns[at], UNKNOWN))
    table.refuse(~words.is_in([*YES, *NO]), at, "is neither yes nor no; write one of them")
    return ~words.is_in(NO).fill_null(False).to_numpy()


def _attribute(table: Table, at: int, row: Ints) -> Attribute:
    name, numbers = table.label(at), _numbers(table, at)
    cells = _tags(table.columns[at]) if numbers is None else numbers
    entries = pl.DataFrame({"row": row, "label": cells})
    entries = entries.explode("label") if cells.dtype == pl.List else entries
    texts, label = distinct_cells(entries["label"].fill_null(""))
    labels = [as_label(name, text) for text in texts]
    return Attribute.of(name, entries["row"].to_numpy(), label, labels, numbers is not None)


def _numbers(table: Table, at: int) -> pl.Series | None:
    """The cells as plain numbers, if most are numbers or dates. A word among them stays a word."""
    written = blanked(as_text(table.columns[at]), _UNKNOWN_NUMBER)
    text = written.str.strip_chars("$€£¥% \xa0")
    dates = looks_like_time(text) & ~text.str.contains(r"^\d+$")
    numbers = text.str.contains(rf"^{NUMBER}$")
    tagged = text.filter(~numbers).str.contains(r"\||^[\d\s]+[,;][\d\s,;]+$").any()
    numbers &= not text.str.contains(r"^0\d").any()  # A code such as 007 is no number.
    for rows, parse in ((dates, times_of), (numbers, numbers_of)):
        if not tagged and 2 * rows.sum() > text.count():
            with suppress(KinhashError):
                found = parse(replace(table, columns=[text.set(~rows, None)]), 0, Dialect())
                return pl.Series(found, nan_to_null=True).cast(pl.String).fill_null(written)
    return None


def _tags(column: pl.Series) -> pl.Series:
    """Each cell's tags. Commas and semicolons part tags only if the same tags then recur."""
    if column.dtype == pl.Object:
        column = pl.Series(["|".join(map(str, tags_in(cell))) for cell in column])
    if isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested():
        return column.cast(pl.List(pl.String))
    text = as_text(column)
    if text.str.contains("|", literal=True).any():
        return text.str.split("|")
    for mark in ";,":
        several = text.filter(text.str.contains(mark, literal=True)).unique()
        tags = several.str.split(mark).explode().str.strip_chars()
        everywhere = text.unique().str.split(mark).explode().str.strip_chars()
        recurring = everywhere.filter(everywhere.is_duplicated())
        if 3 * tags.is_in(recurring.implode()).sum() > 2 * len(tags):
            return text.str.split(mark)
    return text

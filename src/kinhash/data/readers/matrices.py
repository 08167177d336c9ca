"""Matrices of users by items, wide or sparse, as events."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kinhash.data import limits
from kinhash.data.ids import Encoded, Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.cells import ids_of, numbers_of
from kinhash.data.readers.kinds import schema_for
from kinhash.data.readers.names import USERS, is_known
from kinhash.data.readers.options import Options
from kinhash.data.readers.side_tables import id_table
from kinhash.data.readers.sniffing import is_data
from kinhash.data.readers.sources import open_tables
from kinhash.data.readers.summary import Reading
from kinhash.data.readers.table import Column, Dialect, Table, as_text, option, quoted
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints

_Labels = Encoded | None  # the ids of a matrix's rows or columns, if it has any


def from_matrices(
    source: Any, options: Options, dialect: Dialect, like: Schema | None, shared: bool
) -> Reading:
    """One matrix, or several files of them, which are time slices in the order of their names.

    Where the events may be `shared`, no user's id or values may depend on another's row.
    """
    sparse = hasattr(source, "tocoo")
    users, items = (
        _labels(*id_table(options[name], dialect.encoding)) if name in options else None
        for name in ("user_ids", "item_ids")
    )
    if sparse:
        tables = [Table("the matrix")]
        _check_labelled(tables[0], users, shared)
        parts = [_from_sparse(source, dialect, users, items)]
    else:
        tables = open_tables(source, dialect)
        parts = [
            _from_wide(table, dialect, options.get("user"), users, items, shared)
            for table in tables
        ]
    name, data = tables[0].name, parts[0] if len(parts) == 1 else _in_sequence(parts)
    names = list(map(str, options.get("value") or ["value"]))
    if len(names) > 1 or (like and len(like.names) > 1) or (sparse and "user" in options):
        raise KinhashError("a matrix holds one value, and a sparse one has no column of users")
    if "kind" not in options and np.isin(data.values, (0, 1)).all():
        options = {**options, "kind": "implicit"}
    data = replace(data, schema=like or schema_for(name, names, options))
    if data.schema.kind == "implicit" and (data.values < 0).any():
        raise KinhashError(f"{name}: a count cannot be negative; name it with {option('missing')}")
    data = data.take(data.values[:, 0] > 0) if data.schema.kind == "implicit" else data
    return Reading(data, tables[0])


def _in_sequence(slices: list[Interactions]) -> Interactions:
    first, *later = (replace(part, sequence=np.zeros(len(part), int)) for part in slices)
    return first.followed_by(later)


def _labels(table: Table, at: int = 0) -> Encoded:
    """A column of ids, each of which may stand only once."""
    ids, positions = ids_of(table, at)
    table.refuse(~pl.Series(positions).is_first_distinct(), at, "stands twice as an id; keep one")
    return ids, positions


def _check_labelled(table: Table, users: _Labels, shared: bool) -> None:
    """A row's number would name another person, with another budget, once a row above has gone."""
    if shared and users is None:
        raise KinhashError(
            f"{table.name} has no ids for its rows, and a node must know its users again; "
            f'add a first column "user", or pass {option("user_ids")}'
        )


def _from_sparse(matrix: Any, dialect: Dialect, users: _Labels, items: _Labels) -> Interactions:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise KinhashError("a sparse matrix has users as rows, items as columns and real numbers")
    limits.check_rows("the matrix", matrix.nnz)
    row, column, values = (entries := matrix.tocoo()).row, entries.col, entries.data.astype(float)
    cells = Table("", [pl.Series(values)], None, lambda at: f"entry ({row[at]}, {column[at]})")
    values = numbers_of(cells, 0, dialect)
    return _events("the matrix", matrix.shape, row, column, values, users, items)


def _from_wide(
    table: Table,
    dialect: Dialect,
    user: Column | None,
    users: _Labels,
    items: _Labels,
    shared: bool,
) -> Interactions:
    """A table with a row for each user and a column for each item, with or without their ids."""
    if not len(table):
        raise KinhashError(f"{table.name} has no rows")
    header = dialect.header
    if table.separator is not None and (_has_header(table, dialect) if header is None else header):
        top = tuple(column[0] or "" for column in table.columns)
        table = replace(table, header=top).below_first()
    ids_at = _id_column(table, dialect, users is not None) if user is None else table.find(user)
    if ids_at is not None:
        users = users or _labels(table, ids_at)
        # A first column without a name is a frame's index, which the ids make needless.
        index = bool(table.header and not table.header[0])
        table = table.select(at for at in range(index, len(table.columns)) if at != ids_at)
    _check_labelled(table, users, shared)
    if table.header is not None and items is None:
        names = pl.Series(table.header, dtype=pl.String).replace("", None)
        items = _labels(Table(table.name, [names], None, lambda _: f"{table.name}, header", ","))
    shape = len(table), len(table.columns)
    if not all(shape):
        raise KinhashError(f"{table.name} has no values")
    row, column = np.indices(shape, dtype=np.int32).reshape(2, -1)
    values = _stacked_numbers(table, dialect, shared).reshape(shape[::-1]).T.ravel()
    return _events(table.name, shape, row, column, values, users, items)


def _stacked_numbers(table: Table, dialect: Dialect, shared: bool) -> Floats:
    """All values as one column, so that they settle the decimal mark together."""
    numeric = all(column.dtype.is_numeric() for column in table.columns)
    cells = pl.concat([c.cast(pl.Float64) if numeric else as_text(c) for c in table.columns])
    cells = cells.rechunk()

    def place(at: int) -> str:
        return f"{table.place(at % len(table))}, column {quoted(table.label(at // len(table)))}"

    owners = pl.Series(np.arange(len(cells)) % len(table)) if shared else None
    stacked = replace(table, columns=[cells], header=None, place=place, owners=owners)
    return numbers_of(stacked, 0, dialect)


def _are_words(cells: list[str | None], dialect: Dialect) -> bool:
    marks = (*dialect.missing, *dialect.failed, "true", "false")
    words = sum(not is_data(cell) and cell.lower() not in marks for cell in cells if cell)
    return bool(cells) and all(cells) and 2 * words >= len(cells)


def _could_be_ids(cells: list[str | None]) -> bool:
    return len(set(cells)) == len(cells) and all(cell and cell.isdecimal() for cell in cells)


def _has_header(table: Table, dialect: Dialect) -> bool:
    corner, *top = (column[0] for column in table.columns)
    side = table.columns[0][1:].to_list()
    if _are_words(top, dialect) or not _could_be_ids(top):
        return _are_words(top, dialect)
    if corner is None:
        return _are_words(side, dialect) or _could_be_ids(side)
    if not _are_words([corner], dialect) or is_known(corner) or not _are_words(side, dialect):
        return _are_words([corner], dialect)
    raise KinhashError(
        f"{table.place(0)} could hold item ids or the values of {quoted(corner)}; "
        "say which with header=True or False (--header or --no-header)"
    )


def _id_column(table: Table, dialect: Dialect, listed: bool) -> int | None:
    header, cells = table.header, as_text(table.columns[0]).to_list()
    for at in table.named(USERS):  # An item may bear such a name, but not with words for values.
        after_index = at == 1 and table.label(0) == "0"
        if after_index or _are_words(as_text(table.columns[at]).to_list(), dialect):
            return at
    if (header and (not header[0] or is_known(header[0]))) or _are_words(cells, dialect):
        return 0
    if listed or not header or not _could_be_ids(cells):
        return None
    if all(map(is_data, header[1:])):
        return None if is_data(header[0]) else 0
    if len(cells) < 2 or (len(cells) < 10 and cells != sorted(cells, key=float)):
        return None  # So few numbers differ by chance.
    raise KinhashError(
        f"{table.name}: column {quoted(header[0])} could hold users' ids or values; "
        f"pass {option('user', header[0])} if ids, or else {option('user_ids')}"
    )


def _events(
    name: str, shape: Any, row: Ints, column: Ints, values: Floats, users: _Labels, items: _Labels
) -> Interactions:
    listed = len(users[1]) if users else shape[0], len(items[1]) if items else shape[1]
    if listed != shape:
        advice = f"check {option('user_ids')} and {option('item_ids')}"
        advice = "transpose it, so that users are rows" if listed == shape[::-1] else advice
        raise KinhashError(
            f"{name} is {shape[0]} x {shape[1]}, and the ids make {listed[0]} users x "
            f"{listed[1]} items; {advice}"
        )
    row, column, values = (array[~np.isnan(values)] for array in (row, column, values))
    user_ids, user = (users[0], users[1][row]) if users else Ids.encode(row)
    item_ids, item = (items[0], items[1][column]) if items else Ids.encode(column)
    return Interactions(user_ids, item_ids, user, item, values[:, None], Schema("ratings"))

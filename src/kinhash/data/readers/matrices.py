"""Matrices of users by items, wide or sparse, as events."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kinhash.data import limits
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.cells import Notation, as_text, first_row, ids_of, numbers_of
from kinhash.data.readers.names import is_known
from kinhash.data.readers.sniffing import is_number
from kinhash.data.readers.table import Column, Table, option, quoted
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints

Labels = tuple[Ids, Ints]  # distinct ids, and the position of each row's or column's id

_UNKNOWN = Schema("ratings")


def labels_of(table: Table, at: int = 0) -> Labels:
    """A column of ids, each of which may stand only once."""
    ids, positions = ids_of(table, at)
    if (row := first_row(~pl.Series(positions).is_first_distinct())) is not None:
        twice = quoted(ids.values[positions[row]])
        raise KinhashError(f"{table.place(row)}: the id {twice} stands twice; keep one")
    return ids, positions


def from_sparse(
    matrix: Any, notation: Notation, users: Labels | None, items: Labels | None
) -> Interactions:
    """The stored entries of a SciPy matrix."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise KinhashError("a sparse matrix has users as rows, items as columns and real numbers")
    limits.check_rows("the matrix", matrix.nnz)
    entries = matrix.tocoo()

    def place(at: int) -> str:
        return f"the matrix at ({entries.row[at]}, {entries.col[at]})"

    cells = Table("the matrix", [pl.Series(entries.data.astype(np.float64))], ("value",), place)
    values = numbers_of(cells, 0, notation)
    return _events("the matrix", matrix.shape, entries.row, entries.col, values, users, items)


def from_wide(
    table: Table,
    header: bool | None,
    notation: Notation,
    id_column: Column | None,
    users: Labels | None,
    items: Labels | None,
) -> Interactions:
    """A table with a row for each user and a column for each item, with or without their ids."""
    if table.separator is not None and (_has_header(table, notation) if header is None else header):
        top = tuple(column[0] or "" for column in table.columns)
        table = replace(table, header=top).where(pl.int_range(len(table), eager=True) > 0)
    first = 0
    if id_column is not None:
        table = table.with_first(table.find(id_column))
    if id_column is not None or _has_id_column(table, notation, users is not None):
        first, users = 1, users or labels_of(table)
    if table.header is not None and items is None:
        names = pl.Series([name or None for name in table.header[first:]], dtype=pl.String)
        top_row = Table(table.name, [names], None, lambda _: f"{table.name}, header", ",")
        items = labels_of(top_row)
    shape = len(table), len(table.columns) - first
    if not shape[0] or not shape[1]:
        raise KinhashError(f"{table.name} has no values")
    values = _stacked_numbers(table, first, notation).reshape(shape[::-1]).T
    row, column = np.nonzero(~np.isnan(values))
    return _events(table.name, shape, row, column, values[row, column], users, items)


def _stacked_numbers(table: Table, first: int, notation: Notation) -> Floats:
    """All values as one column, so that they settle the decimal mark together."""
    columns = table.columns[first:]
    if not all(column.dtype.is_numeric() for column in columns):
        columns = [as_text(column) for column in columns]
    elif len({column.dtype for column in columns}) > 1:
        columns = [column.cast(pl.Float64) for column in columns]

    class Stacked(Table):
        def fault(self, row: int, column: int, problem: str) -> KinhashError:
            return table.fault(row % len(table), first + row // len(table), problem)

    whole = Stacked(table.name, [pl.concat(columns, rechunk=True)], None, str, table.separator)
    return numbers_of(whole, 0, notation)


def _is_word(cell: str | None, notation: Notation) -> bool:
    return cell is not None and not is_number(cell) and cell not in notation.missing


def _could_be_ids(cells: list[str | None]) -> bool:
    return len(set(cells)) == len(cells) and all(
        cell and cell.isdecimal() and len(cell) < 40 for cell in cells
    )


def _has_header(table: Table, notation: Notation) -> bool:
    corner, *top = (column[0] for column in table.columns)
    side = table.columns[0][1:].to_list()
    if top and all(top) and 2 * sum(_is_word(cell, notation) for cell in top) >= len(top):
        return True
    if not _could_be_ids(top):
        return False
    named_rows = any(_is_word(cell, notation) for cell in side)
    if corner is None:
        return named_rows or _could_be_ids(side)
    if not _is_word(corner, notation):
        return False
    if is_known(corner) or not named_rows:
        return True
    raise KinhashError(
        f"{table.place(0)} could hold item ids or the values of {quoted(corner)}; "
        "say which with header=True or False (--header or --no-header)"
    )


def _has_id_column(table: Table, notation: Notation, listed: bool) -> bool:
    if table.header and (not table.header[0] or is_known(table.header[0])):
        return True
    cells = as_text(table.columns[0]).to_list()
    if 2 * sum(_is_word(cell, notation) for cell in cells) >= len(cells) and all(cells):
        return True
    if listed or not table.header or not _could_be_ids(cells):
        return False
    if all(map(is_number, table.header[1:])):
        return not is_number(table.header[0])
    numbers = [int(cell) for cell in cells]
    if len(cells) < 2 or (len(cells) < 10 and numbers != sorted(numbers)):  # They differ by chance.
        return False
    raise KinhashError(
        f"{table.name}: column {quoted(table.header[0])} could hold users' ids or values; "
        f"pass {option('user', table.header[0])} if ids, or else {option('user_ids')}"
    )


def _events(
    name: str,
    shape: tuple[int, int],
    row: Ints,
    column: Ints,
    values: Floats,
    users: Labels | None,
    items: Labels | None,
) -> Interactions:
    listed = tuple(
        size if side is None else len(side[1])
        for size, side in zip(shape, (users, items), strict=True)
    )
    if listed != tuple(shape):
        advice = f"check {option('user_ids')} and {option('item_ids')}"
        if listed == shape[::-1]:
            advice = "transpose it, so that users are rows"
        raise KinhashError(
            f"{name} is {shape[0]} x {shape[1]}, and the ids make {listed[0]} users x "
            f"{listed[1]} items; {advice}"
        )
    user_ids, user = Ids.encode(row) if users is None else (users[0], users[1][row])
    item_ids, item = Ids.encode(column) if items is None else (items[0], items[1][column])
    return Interactions(user_ids, item_ids, user, item, values[:, None], _UNKNOWN)

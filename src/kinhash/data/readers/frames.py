"""Frames, arrays and lists of rows as a `Table`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.ids import check_text
from kinhash.data.readers.table import Table
from kinhash.errors import KinhashError


def as_table(name: str, names: Sequence[object], columns: Iterable[Any]) -> Table:
    """Columns that are only numbered, as pandas and Polars number them, have no header."""
    header = tuple(map(str, names))
    unnamed = all(label in (str(at), f"column_{at}") for at, label in enumerate(header))
    series = list(map(_series, columns))
    return Table(name, series, None if unnamed else header, lambda row: f"{name}, row {row + 1}")


def from_memory(source: Any, row_labels: bool) -> Table:
    """With `row_labels`, a pandas index becomes the first column even if it has no name."""
    if hasattr(source, "to_pylist") and not hasattr(source, "columns"):  # An Arrow array.
        source = source.to_pylist()
    if isinstance(source, pl.Series):
        source = {source.name: source}
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return as_table("the array", [], source.T)
    if isinstance(source, Mapping):
        if not all(map(is_row, source.values())) or len(set(map(len, source.values()))) > 1:
            raise KinhashError(
                'a dict is read as columns of equal length: {"user": [...], "item": [...]}; '
                "put single rows in a list"
            )
        return as_table("the columns", list(source), source.values())
    table = None if isinstance(source, list | tuple) else _from_frame(source, row_labels)
    if table is not None:
        return table
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise KinhashError(
            f"cannot read a {type(source).__name__}; give a path, a frame, a matrix or rows"
        )
    return _from_rows(list(source) if getattr(source, "ndim", 1) else [])


def from_ragged_rows(rows: Sequence[Sequence[Any]]) -> Table:
    """A table of one column, which holds each row's cells as a list of texts."""
    texts = [["" if cell is None else str(cell) for cell in map(_plain, row)] for row in rows]
    check_text(chain.from_iterable(texts))
    return as_table("the list", [], [pl.Series(texts, dtype=pl.List(pl.String))])


def is_row(cells: Any) -> bool:
    """Whether something holds several cells."""
    return hasattr(cells, "__len__") and not isinstance(cells, str | bytes | Mapping)


def _from_frame(source: Any, row_labels: bool) -> Table | None:
    import narwhals as nw

    try:
        frame = nw.from_native(source, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise KinhashError("the frame has two columns of one name; rename one") from error
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return None
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    columns, index = {}, nw.maybe_get_index(frame)
    labelled = row_labels and index is not None and list(index) != list(range(len(frame)))
    if index is not None and (labelled or any(index.names)):
        columns = {name or "": index.get_level_values(at) for at, name in enumerate(index.names)}
    columns |= {column.name: _converted(column) for column in frame.iter_columns()}
    return as_table("the frame", list(columns), columns.values())


def _converted(column: Any) -> Any:
    # pandas needs PyArrow for this, and neither takes a column of mixed types.
    with suppress(ImportError, TypeError, ValueError, OverflowError):
        converted = column.alias("").to_polars()
        if not isinstance(converted.dtype, pl.BaseExtension | pl.Binary):  # UUIDs and periods
            return converted
    return column.to_list()


def _from_rows(rows: list[Any]) -> Table:
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return as_table("the list", keys, ([row.get(key) for row in rows] for key in keys))
    fields = getattr(rows[0], "_fields", []) if rows else []
    rows = [row if is_row(row) else [row] for row in rows]
    for at, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise KinhashError(
                f"the list, row {at + 1} has {len(row)} entries and row 1 has {len(rows[0])}; "
                'fill them up with None, or pass layout="lists" or "baskets"'
            )
    return as_table("the list", fields, zip(*rows, strict=True))


def _series(cells: Any) -> pl.Series:
    """A typed column if the cells are of one type. Otherwise each cell keeps its own."""
    if isinstance(cells, pl.Series):
        return cells
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "biuf":
        return pl.Series(cells)
    cells = list(cells)
    if len(types := set(map(type, cells)) - {type(None)}) > 1 or types - {str, int, float}:
        cells = list(map(_plain, cells))
        types = set(map(type, cells)) - {type(None)}
    if len(types) <= 1:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(cells)
    check_text(cells)
    return pl.Series(cells, dtype=pl.Object)


def _plain(cell: Any) -> Any:
    """A cell as Python's own type, with None for NaN and for pandas' NA and NaT."""
    cell = cell.item() if isinstance(cell, np.number | np.str_) else cell
    is_nan = isinstance(cell, float) and cell != cell
    return None if is_nan or type(cell).__name__ in ("NAType", "NaTType") else cell

"""Frames, arrays and lists of rows as a `Table`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.ids import check_text
from kinhash.data.readers.table import Table, numbered
from kinhash.errors import KinhashError

_SCALARS = (str, bytes)


def from_polars(name: str, frame: pl.DataFrame) -> Table:
    """A frame whose columns are only numbered, as Polars numbers them, has no header."""
    return _table(name, frame.columns, frame.get_columns())


def from_memory(source: Any, row_labels: bool) -> Table:
    """With `row_labels`, a pandas index becomes the first column even if it has no name."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.Series):
        source = source.to_frame()
    if isinstance(source, pl.DataFrame):
        return from_polars("the frame", source)
    if hasattr(source, "to_pylist") and not hasattr(source, "columns"):  # An Arrow array.
        source = source.to_pylist()
    if isinstance(source, Mapping):
        return _from_columns(source)
    if isinstance(source, np.ndarray):
        if source.dtype.names:
            return _from_columns({name: source[name] for name in source.dtype.names})
        if source.ndim == 2:
            return _table("the array", [], [_series(column) for column in source.T])
    elif not isinstance(source, list | tuple):
        table = _from_frame(source, row_labels)
        if table is not None:
            return table
    if isinstance(source, _SCALARS) or not isinstance(source, Iterable) or np.isscalar(source):
        raise KinhashError(
            f"cannot read a {type(source).__name__}; give a path, a frame, a matrix or rows"
        )
    return _from_rows(list(source) if getattr(source, "ndim", 1) else [])


def _table(name: str, names: Sequence[object], columns: list[pl.Series]) -> Table:
    header = tuple(map(str, names))
    unnamed = all(label in (str(at), f"column_{at}") for at, label in enumerate(header))
    return Table(name, columns, None if unnamed else header, numbered(name))


def _from_frame(source: Any, row_labels: bool) -> Table | None:
    import narwhals as nw

    try:
        frame = nw.from_native(source, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise KinhashError("the frame has two columns of one name; rename one") from error
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    index = nw.maybe_get_index(frame)
    if index is not None and (row_labels or any(index.names)):
        labels = {name or "": index.get_level_values(at) for at, name in enumerate(index.names)}
    else:
        labels = {}
    labels = {name: level for name, level in labels.items() if name not in frame.columns}
    columns = [_series(level.tolist()) for level in labels.values()]
    columns += [_converted(column) for column in frame.iter_columns()]
    return _table("the frame", [*labels, *frame.columns], columns)


def _converted(column: Any) -> pl.Series:
    # pandas needs PyArrow for this, and neither takes a column of mixed types.
    with suppress(ImportError, TypeError, ValueError, OverflowError):
        converted: pl.Series = column.alias("").to_polars()
        if not isinstance(converted.dtype, pl.BaseExtension | pl.Binary):  # UUIDs and periods
            return converted
    empty = column.is_null().to_list()
    return _series(
        [None if gap else cell for cell, gap in zip(column.to_list(), empty, strict=True)]
    )


def _from_columns(columns: Mapping[Any, Any]) -> Table:
    sizes = {
        len(cells) if hasattr(cells, "__len__") and not isinstance(cells, str | Mapping) else -1
        for cells in columns.values()
    }
    if -1 in sizes or len(sizes) > 1:
        raise KinhashError(
            'a dict is read as columns of equal length: {"user": [...], "item": [...]}; '
            "put single rows in a list"
        )
    return _table("the columns", list(columns), [_series(cells) for cells in columns.values()])


def _from_rows(rows: list[Any]) -> Table:
    name = "the list"
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = list(dict.fromkeys(key for row in rows for key in row))
        return _table(name, keys, [_series([row.get(key) for row in rows]) for key in keys])
    fields = getattr(rows[0], "_fields", []) if rows else []
    rows = [
        [row] if isinstance(row, _SCALARS) or not isinstance(row, Iterable) else list(row)
        for row in rows
    ]
    for at, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise KinhashError(
                f"{name}, row {at + 1} has {len(row)} entries and row 1 has {len(rows[0])}; "
                "give each row the same, with None for an empty cell"
            )
    return _table(name, fields, [_series(cells) for cells in zip(*rows, strict=True)])


def _series(cells: Any) -> pl.Series:
    """A typed column if the cells are of one type. Otherwise each cell keeps its own."""
    if isinstance(cells, pl.Series):
        return cells
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "biuf":
        return pl.Series(cells)
    cells = [cell.item() if isinstance(cell, np.number | np.str_) else cell for cell in cells]
    if len(set(map(type, cells)) - {type(None)}) <= 1:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            return pl.Series(cells)
    check_text(cells)
    return pl.Series(cells, dtype=pl.Object)

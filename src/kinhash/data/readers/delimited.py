"""A text file of separated cells as a `Table`."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from kinhash.data import limits
from kinhash.data.readers.shortcuts import NARROW, PADDING, Raw, marks, number_types
from kinhash.data.readers.sniffing import Expected, is_number, sniff, with_one_character
from kinhash.data.readers.table import Format, Table, numbered, option, quoted
from kinhash.errors import KinhashError

POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException

_SAMPLE = 1 << 16
_FOOTERS = ("total", "total:", "totals", "grand total", "```")
_BOM = b"\xef\xbb\xbf"


def read_delimited(name: str, raw: Raw, given: Format, expected: Expected) -> Table:
    """Parse a file's bytes."""
    if given.encoding.lower().replace("-", "") != "utf8":
        raw = _decoded(name, raw, given.encoding).encode(errors="replace")
    if raw[:3] == _BOM:
        raw = raw[3:]
    if b"\n" not in raw[:_SAMPLE] and b"\r" in raw[: _SAMPLE - 1]:
        raw = raw[:].replace(b"\r", b"\n")
    sample = _sample(name, raw)
    if not sample.strip():
        return Table(name, [], None, numbered(name))
    shape = sniff(sample, given, expected)
    if shape.width > limits.COLUMNS:
        raise KinhashError(
            f"{name} has {shape.width:,} columns, past the limit of {limits.COLUMNS:,}; "
            "write one row for each user and item"
        )
    if shape.width > NARROW:  # Short rows are padded to the full width, so each of them counts.
        limits.check_rows(name, raw[:].count(b"\n"), shape.width)
    else:
        limits.check_rows(name, len(raw) * sample.count("\n") // len(sample.encode()), shape.width)
    if (separator := with_one_character("", shape.separator)[1]) != shape.separator:
        raw = with_one_character(_decoded(name, raw, "utf-8"), shape.separator)[0].encode()
    first = shape.start + shape.header
    lines = _Lines(name, raw, separator, first)
    frame = lines.parse(shape.width, number_types(raw, separator, shape, expected))
    if lines.marks:
        frame = frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    header = None
    if shape.header:
        header = tuple(shape.rows[shape.start]) + ("",) * shape.width
    titles = sum(map(any, shape.rows[: shape.start]))
    return _tidied(Table(name, frame.get_columns(), header, lines.place, shape.separator, titles))


def _decoded(name: str, raw: Raw, encoding: str) -> str:
    try:
        return str(raw, encoding)
    except LookupError as error:
        raise KinhashError(f'there is no encoding {quoted(encoding)}; try "cp1252"') from error
    except UnicodeError as error:
        line = raw[: getattr(error, "start", 0)].count(b"\n") + 1
        raise _wrong_encoding(f"{name}, line {line}", encoding) from error


def _wrong_encoding(place: str, encoding: str) -> KinhashError:
    return KinhashError(
        f"{place}: the file is not {encoding.upper()} text; name its encoding, such as "
        f'{option("encoding", "latin-1")}, "cp1252" or "utf-16"'
    )


def _sample(name: str, raw: Raw) -> str:
    """The first whole lines."""
    start = found.start() if (found := re.search(rb"\S", raw[: limits.LINE_BYTES])) else 0
    end = start + _SAMPLE
    for _ in range(4):  # A wide file still shows a few rows.
        stop = raw.find(b"\n", end, end + limits.LINE_BYTES) + 1
        if not stop and len(raw) > end + limits.LINE_BYTES:
            raise KinhashError(
                f"{name} has a line past the limit of {limits.LINE_BYTES >> 20} MB; "
                "check that it is a table with one row a line"
            )
        end = stop or len(raw)
    sample = _decoded(name, raw[:end], "utf-8")
    if "\0" in sample:
        raise _wrong_encoding(name, "utf-8")
    return sample


class _Lines:
    """The rows of a file from `first` on."""

    def __init__(self, name: str, raw: Raw, separator: str, first: int) -> None:
        self._name, self._raw, self._separator, self._first = name, raw, separator, first
        self.marks = marks(raw, PADDING - {separator.encode()})

    def parse(self, width: int, types: dict[str, Any]) -> pl.DataFrame:
        """Every cell as text, but with `types` for some columns if all of their cells fit."""
        schema = dict.fromkeys(map(str, range(width)), pl.String)
        if b'"' in self.marks:
            text = self._raw[:]
            if f'{self._separator} "'.encode() in text or text.count(b'"') % 2:
                return self._parse_leniently(schema)
        if types:
            with suppress(*POLARS_ERRORS):
                frame = self._scan(schema | types, skip=self._first)
                if all(math.isfinite(frame[name].sum()) for name in types):  # "nan" is no number.
                    return frame
        with suppress(*POLARS_ERRORS):
            return self._scan(schema, skip=0)[self._first :]
        return self._parse_leniently(schema)

    def _scan(self, schema: Mapping[str, Any], skip: int) -> pl.DataFrame:
        return pl.scan_csv(
            self._raw if isinstance(self._raw, bytes) else Path(self._name).absolute(),
            glob=False,
            has_header=False,
            separator=self._separator,
            schema=schema,
            skip_rows=skip,
            missing_columns="insert",
            raise_if_empty=False,
        ).collect()

    def _parse_leniently(self, schema: Mapping[str, Any]) -> pl.DataFrame:
        """Polars refuses a stray quote and names no line, so `csv` reads what it will not."""
        width = len(schema)
        rows = []
        for line, row in self._rows():
            if any(cell.strip() for cell in row[width:]):
                raise _too_many(f"{self._name}, line {line}", width)
            rows.append(row[:width])
        columns = list(zip_longest(range(width), *rows))
        return pl.DataFrame([column[1:] for column in columns], schema, orient="col")

    def place(self, row: int) -> str:
        """Rows are lines, unless a quoted cell holds a line break."""
        line = self._first + row + 1
        if b'"' in self.marks:
            line = next(islice(self._rows(), row, None), (line,))[0]
        return f"{self._name}, line {line}"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        separator = re.escape(self._separator)
        text = _decoded(self._name, self._raw, "utf-8")
        text = re.sub(rf'" +(?={separator}|\r?$)', '"', text, flags=re.MULTILINE)
        dialect: dict[str, Any] = {"delimiter": self._separator, "skipinitialspace": True}
        # Files with tabs or rarer separators often quote nothing, though a cell may start with one.
        part_quoted = rf'(^|{separator})"[^"\n]*"[^"\r\n{separator}]'
        if self._separator not in ",;" and re.search(part_quoted, text, re.MULTILINE):
            dialect["quoting"] = csv.QUOTE_NONE
        reader = csv.reader(io.StringIO(text, newline=""), strict=True, **dialect)
        line = 1
        try:
            for at, row in enumerate(reader):
                if at >= self._first:
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise KinhashError(
                f"{self._name}, line {line}: a quoted cell does not end properly ({error}); "
                "close it, and double any quote inside it"
            ) from error


def _too_many(place: str, width: int) -> KinhashError:
    return KinhashError(
        f"{place} has more than the table's {width} cells; put quotes around a cell that holds "
        f"the separator, or name the right one with {option('separator')}"
    )


def _tidied(table: Table) -> Table:
    """Without blank rows, repeats of the header, and empty unnamed columns at either end."""
    columns, header = table.columns, table.header
    used = [
        at
        for at, column in enumerate(columns)
        if column.null_count() < len(column) or (header and header[at])
    ]
    if not used:
        return Table(table.name, [], None, table.place)
    span = slice(used[0] if header else 0, used[-1] + 1)
    if header and len(named := [at for at in used if header[at]]) > 1 and used[-1] > named[-1]:
        row = columns[used[-1]].is_not_null().arg_true()[0]
        raise _too_many(table.place(row), named[-1] + 1)
    columns, header = columns[span], header and header[span]
    table = replace(table, columns=columns, header=header)
    if all(column.has_nulls() for column in columns):
        filled = pl.DataFrame(columns).select(pl.any_horizontal(pl.all().is_not_null()))
        table = table.where(filled.to_series())
    if columns[0].dtype != pl.String:
        return table
    # A column that was parsed as numbers cannot hold its own name.
    if header and len(header) > 1 and header[0] and all(c.dtype == pl.String for c in columns):
        again = (table.columns[0] == header[0]) & (table.columns[1] == header[1])
        table = table.where(~again.fill_null(False))
    return _without_footer(table)


def _without_footer(table: Table) -> Table:
    """Without the row of totals that a spreadsheet puts last."""
    if len(table) < 3:
        return table
    label, *cells = (column[-1] for column in table.columns)
    if (label or "").lower() not in _FOOTERS or (table.columns[0] == label).sum() > 1:
        return table
    sums = all(cell is None or is_number(str(cell)) for cell in cells)
    if not sums or (label.isalpha() and not cells):
        return table
    return replace(table, columns=[c[:-1] for c in table.columns], titles=table.titles + 1)

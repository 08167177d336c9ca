"""A text file of separated cells as a `Table`."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest

import polars as pl

from kinhash.data import limits
from kinhash.data.tabular.sniffing import Expected, sniff, with_one_character
from kinhash.data.tabular.table import Format, Table, numbered, option, quoted
from kinhash.errors import KinhashError

_SAMPLE = 1 << 16
_BOM = b"\xef\xbb\xbf"


def read_delimited(name: str, raw: bytes, given: Format, expected: Expected) -> Table:
    """Parse a file's bytes."""
    if given.encoding.lower().replace("-", "") != "utf8":
        raw = _decoded(name, raw, given.encoding).encode(errors="replace")
    raw = raw.removeprefix(_BOM)
    if b"\n" not in raw[:_SAMPLE] and b"\r" in raw[: _SAMPLE - 1]:
        raw = raw.replace(b"\r", b"\n")
    sample = _sample(name, raw)
    if not sample.strip():
        return Table(name, [], None, numbered(name))
    shape = sniff(sample, given, expected)
    if shape.width > limits.COLUMNS:
        raise KinhashError(
            f"{name} has {shape.width:,} columns, past the limit of {limits.COLUMNS:,}; "
            "write one row for each user and item"
        )
    limits.check_rows(name, len(raw) * sample.count("\n") // len(sample.encode()))
    if (separator := with_one_character("", shape.separator)[1]) != shape.separator:
        raw = with_one_character(_decoded(name, raw, "utf-8"), shape.separator)[0].encode()
    first = shape.start + shape.header
    lines = _Lines(name, raw, separator, first)
    frame = lines.parse(shape.width)
    columns = _trimmed(frame, raw, separator).get_columns()
    header = None
    if shape.header:
        header = tuple(shape.rows[shape.start]) + ("",) * shape.width
    titles = sum(map(any, shape.rows[: shape.start]))
    return _tidied(Table(name, columns, header, lines.place, shape.separator, titles))


def _decoded(name: str, raw: bytes, encoding: str) -> str:
    try:
        return raw.decode(encoding)
    except LookupError as error:
        raise KinhashError(f'there is no encoding {quoted(encoding)}; try "cp1252"') from error
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise _wrong_encoding(f"{name}, line {line}", encoding) from error


def _wrong_encoding(place: str, encoding: str) -> KinhashError:
    return KinhashError(
        f"{place}: the file is not {encoding.upper()} text; name its encoding, such as "
        f'{option("encoding", "latin-1")}, "cp1252" or "utf-16"'
    )


def _sample(name: str, raw: bytes) -> str:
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

    def __init__(self, name: str, raw: bytes, separator: str, first: int) -> None:
        self._name, self._raw, self._separator, self._first = name, raw, separator, first

    def parse(self, width: int) -> pl.DataFrame:
        """Every cell as text. Polars is strict about quotes, so `csv` reads what it refuses."""
        schema = dict.fromkeys(map(str, range(width)), pl.String)
        padded_quotes = b'"' in self._raw and f'{self._separator} "'.encode() in self._raw
        if not padded_quotes:
            try:
                return pl.scan_csv(
                    self._raw,
                    has_header=False,
                    separator=self._separator,
                    schema=schema,
                    missing_columns="insert",
                    raise_if_empty=False,
                ).collect()[self._first :]
            except pl.exceptions.PolarsError:
                pass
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
        if b'"' in self._raw:
            line = next(islice(self._rows(), row, None), (line,))[0]
        return f"{self._name}, line {line}"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        separator = re.escape(self._separator)
        text = _decoded(self._name, self._raw, "utf-8")
        text = re.sub(rf'" +(?={separator}|\r?$)', '"', text, flags=re.MULTILINE)
        reader = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self._separator,
            skipinitialspace=True,
            strict=True,
        )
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


def _trimmed(frame: pl.DataFrame, raw: bytes, separator: str) -> pl.DataFrame:
    # Looking for a byte is far quicker than trimming every cell.
    suspects = {b" ", b"\t", b'"', b"\xa0"} - {separator.encode()}
    if not any(suspect in raw for suspect in suspects):
        return frame
    return frame.select(pl.all().str.strip_chars().replace("", None))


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
    table = Table(table.name, columns, header, table.place, table.separator, table.titles)
    if all(column.has_nulls() for column in columns):
        filled = pl.DataFrame(columns).select(pl.any_horizontal(pl.all().is_not_null()))
        table = table.where(filled.to_series())
    if header and len(header) > 1 and header[0] and (again := table.columns[0] == header[0]).any():
        table = table.where(~(again & (table.columns[1] == header[1])).fill_null(False))
    return table

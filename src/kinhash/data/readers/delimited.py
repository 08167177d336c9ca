"""A text file of separated cells as a `Table`."""

import codecs
import csv
import io
import mmap
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import polars as pl

from kinhash.data import limits
from kinhash.data.readers.cells import is_number
from kinhash.data.readers.sniffing import SEPARATORS, SPACES, Shape, sniff, with_one_character
from kinhash.data.readers.table import POLARS_ERRORS, Dialect, Table, option, quoted
from kinhash.errors import KinhashError

_SAMPLE = 1 << 16
_NARROW = 20  # columns
_SIGNS_OF_PADDING = {b" ", b"\t", b"\xa0", b'"'}
_FOOTERS = ("total", "total:", "totals", "grand total", "```")
_LAST_TOTAL = r"(?i)\n(grand )?totals?[^\w\n]+\d(?:\d|[^\w\n])*+\W*\Z"  # below lists


Raw: TypeAlias = bytes | mmap.mmap


def for_polars(name: str, raw: Raw) -> bytes | Path:
    """A file that is only mapped here is opened by Polars itself, which saves a copy."""
    return raw if isinstance(raw, bytes) else Path(name).absolute()


def as_utf8(name: str, raw: Raw, encoding: str | None) -> Raw:
    """Text as Polars takes it: UTF-8, with no byte-order mark, and lines that end in LF."""
    if encoding:
        raw = _decoded(name, raw, encoding).encode(errors="surrogatepass")
    if raw[:3] == codecs.BOM_UTF8:
        raw = raw[3:]
    if b"\r\r\n" in raw[:_SAMPLE]:  # as Python's csv writes on Windows
        return raw[:].replace(b"\r\r\n", b"\n")
    return raw if raw.find(b"\n") >= 0 else raw[:].replace(b"\r", b"\n")


def _decoded(name: str, raw: Raw, encoding: str = "utf-8") -> str:
    try:
        text = str(raw, encoding)
        if (fault := text.find("\0", 0, _SAMPLE)) < 0:  # UTF-16 is full of them.
            return text
    except LookupError as error:
        raise KinhashError(f'there is no encoding {quoted(encoding)}; try "cp1252"') from error
    except UnicodeError as error:
        fault = getattr(error, "start", 0)
    line = raw[:fault].count(b"\n") + 1
    raise KinhashError(
        f"{name}, line {line}: the file is not {encoding.upper()} text; name its "
        f'encoding, such as {option("encoding", "latin-1")}, "cp1252" or "utf-16"'
    )


def read_delimited(name: str, raw: Raw, dialect: Dialect) -> Table:
    """Parse a file's UTF-8 bytes, with every cell as text."""
    sample = _sample(name, raw)
    if not sample.strip():
        return Table(name)
    if dialect.has_lists:
        return _lines(name, _decoded(name, raw), sample, dialect.separator)
    shape = sniff(sample, dialect)
    if shape.width > limits.COLUMNS:
        raise KinhashError(
            f"{name} has {shape.width:,} columns, past the limit of {limits.COLUMNS:,}; "
            "write one row for each user and item"
        )
    # Short rows are padded to the full width, so in a wide table each of them counts.
    about = len(raw) * sample.count("\n") // len(sample)
    limits.check_rows(name, raw[:].count(b"\n") if shape.width > _NARROW else about, shape.width)
    first = shape.start + shape.header
    if (separator := with_one_character("", shape.separator)[1]) != shape.separator:
        raw = with_one_character(_decoded(name, raw), shape.separator)[0].encode()
    padded = _holds_any(raw, _SIGNS_OF_PADDING - {separator.encode()})
    raw = _well_quoted(name, raw, separator) if padded else raw
    try:
        frame = pl.read_csv(
            for_polars(name, raw),
            glob=False,
            has_header=False,
            separator=separator,
            schema=dict.fromkeys(map(str, range(shape.width)), pl.String),
            skip_rows=first,
            missing_columns="insert",
            raise_if_empty=False,
        )
    except POLARS_ERRORS as error:  # Polars names no line.
        rows = islice(_rows(name, raw, separator), shape.start, None)
        line = next((line for line, row in rows if len(row) > shape.width), 1)
        raise _too_many(f"{name}, line {line}", shape.width) from error

    def place(row: int) -> str:
        rows = islice(_rows(name, raw, separator), first + row, None)
        return f"{name}, line {next(rows, (row,))[0]}"

    return text_table(name, trimmed(frame) if padded else frame, shape, place)


def _holds_any(raw: Raw, marks: set[bytes]) -> bool:
    """Piece by piece, so that each is read from memory once."""
    starts = range(0, len(raw), _SAMPLE)
    return any(raw.find(mark, at, at + _SAMPLE) >= 0 for at in starts for mark in marks)


def trimmed(frame: pl.DataFrame) -> pl.DataFrame:
    """Without spaces around cells, and with null for an empty one."""
    return frame.select(pl.all().str.strip_chars(" \t\xa0").replace("", None))


def _sample(name: str, raw: Raw) -> str:
    """The first whole lines."""
    end = _SAMPLE + (found.start() if (found := re.search(rb"\S", raw)) else 0)
    for _ in range(4):  # A wide file still shows a few rows.
        stop = raw.find(b"\n", end, end + limits.LINE_BYTES) + 1
        if not stop and len(raw) > end + limits.LINE_BYTES:
            raise KinhashError(
                f"{name} has a line past the limit of {limits.LINE_BYTES >> 20} MB; "
                "check that it is a table with one row a line"
            )
        end = stop or len(raw)
    return _decoded(name, raw[:end])


def _well_quoted(name: str, raw: Raw, separator: str) -> Raw:
    """The text with every quote as RFC 4180 has it. Each cell is judged by itself.

    A cell is quoted if it starts and ends with a quote, and doubles those between. In any other
    cell a quote is text. Polars would let a stray one swallow the rows that follow.
    """
    if raw.find(b'"') < 0:
        return raw
    mark = f"\\x{ord(separator):02x}"
    # Writers quote cells with line breaks between commas and semicolons, but often not elsewhere.
    inside = '[^"]' if separator in ",;" else r'[^"\n]'
    cell = rf'("({inside}|"")*"|[^"\n{mark}]*)'
    text = _decoded(name, raw)
    if pl.Series([text]).str.contains(rf"\A({cell}({mark}|\r?\n))*{cell}\z").item():
        return raw

    def mended(found: re.Match[str]) -> str:
        if found[1] is None:
            if separator not in ",;" or not found[0].lstrip().startswith('"'):
                return '"' + found[0].replace('"', '""') + '"'
        elif separator in ",;" or separator not in found[1].partition("\n")[2]:
            return found[1]
        raise _unclosed(name, found.string.count("\n", 0, found.start()) + 1)

    whole = rf' *+("(?:[^"]++|"")*+") *+(?=[{mark}\r\n]|\Z)'
    stray = rf'[^"\n{mark}]*+"[^\r\n{mark}]*+'
    return re.sub(rf"(?<![^\n{mark}])(?:{whole}|{stray})", mended, text).encode()


def _rows(name: str, raw: Raw, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    text = _decoded(name, raw).replace("\r", "")
    reader, line = csv.reader(io.StringIO(text), delimiter=separator), 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise KinhashError(f"{name}, line {line}: {error}; check the separator") from error


def _lines(name: str, text: str, sample: str, separator: str | None) -> Table:
    """A table of one column, which holds each line's cells as a list."""
    if separator is None:  # That of most lines, which is spaces only where they hold no other.
        lines = re.sub('"[^"\n]*"|(?m:^# .*)', "_", sample).splitlines()
        found = (next((s for s in (*SEPARATORS, SPACES) if s in x.strip()), None) for x in lines)
        separator = statistics.mode([*filter(None, found), ","])
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text, character = with_one_character(re.sub(_LAST_TOTAL, "", text), separator)
    mark = f"\\x{ord(character):02x}"
    rows = pl.Series(text.split("\n")).str.replace("^(# |sep=|```).*", "") + character
    cells = rows.str.extract_all(rf'\s*"([^"]|"")*"\s*{mark}|[^{mark}]*{mark}')
    opened = cells.list.eval(pl.element().str.contains('^ *"[^"]*$')).list.any()
    if opened.any():
        raise _unclosed(name, opened.arg_true()[0] + 1)
    cell = pl.element().str.strip_suffix(character).str.strip_chars()
    inside = cell.str.extract('^"(.*)"$').str.replace_all('""', '"')
    lists = cells.list.eval(inside.fill_null(cell))
    return Table(name, [lists], None, lambda row: f"{name}, line {row + 1}", separator)


def _unclosed(name: str, line: int) -> KinhashError:
    advice = "close it, and double any quote inside it"
    return KinhashError(f"{name}, line {line}: a quoted cell does not end properly; {advice}")


def _too_many(place: str, width: int) -> KinhashError:
    return KinhashError(
        f"{place} has more than the table's {width} cells; put quotes around a cell that holds "
        f"the separator, or name the right one with {option('separator')}"
    )


def text_table(name: str, body: pl.DataFrame, shape: Shape, place: Callable[[int], str]) -> Table:
    """Without blank rows, repeats of the header, totals, and empty unnamed columns at the ends."""
    header = (*shape.rows[shape.start], *[""] * body.width) if shape.header else None
    titles = sum(map(any, shape.rows[: shape.start]))
    widths = {len(row) for row in shape.rows[shape.start :] if any(row) and row[0] != "```"}
    table = Table(name, body.get_columns(), header, place, shape.separator, titles, len(widths) > 1)
    table = replace(table, points_may_group=shape.separator == ";")
    used = [at for at, column in enumerate(body) if column.count() or (header and header[at])]
    if not used:
        return table.select([])
    if header and len(named := [at for at in used if header[at]]) > 1 and used[-1] > named[-1]:
        raise _too_many(place(table.columns[used[-1]].is_not_null().arg_true()[0]), named[-1] + 1)
    table = table.select(range(used[0] if header else 0, used[-1] + 1))
    if all(column.has_nulls() for column in table.columns):
        table = table.where(body.select(pl.any_horizontal(pl.all().is_not_null())).to_series())
    if table.header and len(table.header) > 1 and table.header[0]:
        differs = table.columns[0].ne_missing(table.header[0])
        if not differs.all():
            table = table.where(differs | table.columns[1].ne_missing(table.header[1]))
    return _without_footer(table)


def _without_footer(table: Table) -> Table:
    """Without the row of totals that a spreadsheet puts last."""
    if len(table) < 3:
        return table
    label, *cells = (column[-1] for column in table.columns)
    if (label or "").lower() not in _FOOTERS or (table.columns[0] == label).sum() > 1:
        return table
    if not is_number(pl.Series(cells, dtype=pl.String)).all() or (label.isalpha() and not cells):
        return table
    return replace(table, columns=[c[:-1] for c in table.columns], titles=table.titles + 1)

"""Where the table lies in a text file, as seen from its first lines."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from kinhash.data.readers.names import is_known, plain
from kinhash.data.readers.table import Format

SPACES = " "
LINES = "\n"  # Stands for no separator: each line is one cell.
_UNIT = "\x1f"
_SEPARATORS = ("\t", ";", ",", "::", "|")  # the first wins a tie
_ROWS, _TITLE_ROWS, _FULL_TITLES = 200, 30, 3
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\b.*")


@dataclass(frozen=True)
class Expected:
    """What the reader of a kind of table knows beforehand."""

    names: tuple[str, ...] = ()  # that the caller gave for columns
    missing: tuple[str, ...] = ()  # cells that stand for no value
    one_column: bool = False  # a list may do without a separator
    headed: bool = False  # a first row of text is a header unless it looks like the others
    events: bool = False  # columns of whole numbers may come as integers
    plain_numbers: bool = False  # values and times need not be kept as they were written
    matrix: bool = False  # the reader tells ids from values itself


@dataclass(frozen=True)
class Shape:
    separator: str
    rows: list[list[str]]  # the first rows, trimmed, blank ones included
    start: int  # the header, or else the first row of data
    header: bool

    @property
    def width(self) -> int:
        return max(map(len, self.rows[self.start :]))


def with_one_character(text: str, separator: str) -> tuple[str, str]:
    """The text with a separator of one character, which parsers need, and that character."""
    if separator == SPACES:
        if '"' in text:
            runs = re.sub(r'("[^"\n]*")|[ \t]+', lambda found: found[1] or _UNIT, text)
        else:
            runs = re.sub(r"[ \t]+", _UNIT, text)
        return runs.replace("\n" + _UNIT, "\n").removeprefix(_UNIT), _UNIT
    if separator == LINES:
        return text, _UNIT
    if len(separator.encode()) > 1:
        return text.replace(separator, _UNIT), _UNIT
    return text, separator


def is_number(cell: str) -> bool:
    """Whether a cell is written as a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def sniff(sample: str, given: Format, expected: Expected) -> Shape:
    """The shape that explains most of these lines, of which at least one is not blank."""
    if given.separator:
        return _shape(sample, given.separator, given, expected)
    shapes = [_shape(sample, separator, given, expected) for separator in _SEPARATORS]
    best = max(shapes, key=lambda shape: _merit(shape, expected))
    spaced = _shape(sample, SPACES, given, expected)
    named, even, _ = _merit(best, expected)
    if not expected.one_column:
        if best.separator == "," and spaced.width > 2 and _has_only_decimal_commas(spaced):
            return spaced
        return spaced if not named and _merit(spaced, expected)[:2] > (0, 2 * even) else best
    lines = _shape(sample, LINES, given, expected)
    filled = sum(map(any, lines.rows[best.start :]))
    if named or (even >= filled and not (lines.header and lines.start < best.start)):
        return best
    return spaced if _merit(spaced, expected)[0] > 1 and not lines.header else lines


def _has_only_decimal_commas(shape: Shape) -> bool:
    """Whether each comma lies within a number after the user and the item."""
    cells = ((at, cell) for row in shape.rows[shape.start :] for at, cell in enumerate(row))
    return all(at >= 2 and re.fullmatch(r"-?\d+,\d+", cell) for at, cell in cells if "," in cell)


def _merit(shape: Shape, expected: Expected) -> tuple[int, int, float]:
    """Known names in the header, then rows of the usual width, then tabs, or else more cells."""
    widths = Counter(len(row) for row in shape.rows if any(row) and len(row) > 1)
    if not widths:
        return 0, 0, 0
    rows = max(widths.values())
    top = shape.rows[shape.start]
    last = math.inf if shape.separator == "\t" and _extent(top) > 1 else _extent(top)
    return _names(top, expected) * (shape.header and len(top) > 1), rows, last


def _names(row: list[str], expected: Expected) -> int:
    given = set(map(plain, expected.names))
    return len({cell for cell in row[:100] if cell and (is_known(cell) or plain(cell) in given)})


def _shape(sample: str, separator: str, given: Format, expected: Expected) -> Shape:
    text, character = with_one_character(sample, separator)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=character, skipinitialspace=True)
    try:
        rows = [[cell.strip() for cell in row] for row in islice(reader, _ROWS)]
    except csv.Error:  # A cell is too long for this separator to be the right one.
        rows = [line.split(character) for line in text.split("\n", _ROWS)[:_ROWS]]
    filled = [at for at, row in enumerate(rows) if any(row)]
    if not filled:
        return Shape(separator, [[""]], 0, False)
    start = _start(rows, filled, expected)
    header = given.header
    if header is None:
        header = _is_header(rows[start], [rows[at] for at in filled if at > start], expected)
    return Shape(separator, rows, start, header and not expected.matrix)


def _start(rows: list[list[str]], filled: list[int], expected: Expected) -> int:
    """The first row below any titles. Only a header makes a row of several cells a title."""
    usual = Counter(_extent(rows[at]) for at in filled[-_ROWS // 2 :][::-1]).most_common(1)[0][0]
    full = 0  # rows so far that could be data
    for at in filled[:_TITLE_ROWS]:
        row, cells = rows[at], [cell for cell in rows[at] if cell]
        whole = _extent(row) >= usual
        named = not any(map(is_number, cells)) and _names(row, expected) >= min(2, usual)
        if named and (whole or not _is_remark(cells)):
            # Words such as "customer" and "book" could be ids, unlike "user" and "sku_id".
            sure = any(plain(cell).endswith(("user", "item", "id")) for cell in cells)
            if not full or (
                usual > 1 and (not any(rows[at - 1]) or (sure and full <= _FULL_TITLES))
            ):
                return at
            break
        if whole and not _is_remark(cells):
            if not full and _is_header(
                row, [rows[below] for below in filled if below > at], expected
            ):
                return at
            full += 1
    return next((at for at in filled if not _is_title(rows[at], usual)), filled[0])


def _extent(row: list[str]) -> int:
    """A row's width without the empty cells at its end."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def _is_remark(cells: list[str]) -> bool:
    """Whether a row reads as words, such as "Exported by Sales, 3 May" or "Filter:,all"."""
    words = " " in cells[0] and not _DATE.fullmatch(cells[0]) and not is_known(cells[0])
    return (
        cells[0].startswith(("#", "```", "sep="))
        or cells[0].endswith(":")
        or (words and len(cells) == 1)
    )


def _is_title(row: list[str], usual: int) -> bool:
    return usual > 1 and _extent(row) == 1 and not is_number(row[0])


def _is_header(top: list[str], body: list[list[str]], expected: Expected) -> bool:
    cells = [cell for cell in top if cell and cell not in expected.missing]
    if any(map(_is_data, cells)):
        # Years or item numbers may name columns, after a first column that is named in words.
        numbered = expected.headed or (len(top) > 2 and all(map(_is_data, cells[1:])))
        return numbered and is_known(top[0]) and not any(row[0] == top[0] for row in body)
    if _names(top, expected) >= 2:
        return True
    if _names(top[:1], expected) and not any(is_known(row[0]) for row in body if row != top):
        return True
    columns = [[row[at] for row in body if at < len(row) and row[at]] for at in range(len(top))]
    if len(top) < 2 or any(cell in column for cell, column in zip(top, columns, strict=True)):
        return False
    return expected.headed or any(
        cell in cells and column and all(_is_data(c) or c in expected.missing for c in column)
        for cell, column in zip(top, columns, strict=True)
    )


def _is_data(cell: str) -> bool:
    return is_number(cell) or bool(_DATE.fullmatch(cell))

"""A text file's separator, titles and header, as seen from its first lines.

The lines are split by each usual separator, and the split that looks most like a table wins. A row
is passed over as a title or a header only on evidence, since it would otherwise be a lost event.
"""

import csv
import io
import math
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import polars as pl

from kinhash.data.readers.names import CODES, DESCRIPTIONS, is_known, plain
from kinhash.data.readers.table import Dialect

SEPARATORS = ("\t", ";", ",", "::", "|")  # the first wins a tie
SPACES = " "
FIRST_ROWS, TITLE_ROWS = 200, 30

_LINES = "\n"  # Stands for no separator: each line is one cell.
_UNIT = "\x1f"
_WIDE_TITLES = 3  # rows as wide as the table that may stand above its header
# Lines of a user, an item and then numbers, such as "ann dune 4,5".
_WORD = r"[^\s,]++"
_ONLY_DECIMAL_COMMAS = rf"(?:\s*+{_WORD} ++{_WORD}(?: ++(?:-?\d+,\d+|{_WORD}))*+(?!\S))++\s*"
NUMBER = r"[-+(\u2212]?(\d([\d.,]|[\s'\u2019]\d{3})*|[.,]\d+)([eE][-+]?\d+)?[-)]?"
_DATA = re.compile(rf"{NUMBER}|\d{{1,4}}[-/.]\w{{1,3}}[-/.]\d{{1,4}}\b.*")


@dataclass(frozen=True)
class Shape:
    """One way to read the first lines."""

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
        lines = pl.Series([text]).str.replace_all(r"(?mR)^[ \t]+|[ \t]+$", "")
        if '"' not in text:
            return lines.str.replace_all("[ \t]+", _UNIT).item(), _UNIT
        # Spaces within quotes are part of a cell.
        lines = lines.str.replace_all(r'(?mR)("[^"\n]*")(?:[ \t]+|$)|[ \t]+', "${1}" + _UNIT)
        return re.sub(f'"{_UNIT}(?=[\r\n]|$)', '"', lines.item()), _UNIT
    if separator == _LINES:
        return text, _UNIT
    if len(separator.encode()) > 1:
        return text.replace(separator, _UNIT), _UNIT
    return text, separator


def is_data(cell: str) -> bool:
    """Whether a cell is written as a date, or as a number with either decimal mark."""
    return bool(_DATA.fullmatch(cell))


class _Fit(NamedTuple):
    """How much a shape looks like a table. Earlier fields count first."""

    names: int  # known ones, in its header
    even_rows: int  # of the most usual width, if that is several cells
    width: float  # infinite for tabs, which are hardly ever part of a cell


def sniff(sample: str, dialect: Dialect) -> Shape:
    """The shape that explains most of these lines, of which at least one is not blank."""
    if dialect.separator:
        return _split(sample, dialect.separator, dialect)
    present = [separator for separator in SEPARATORS if separator in sample or separator == "\t"]
    spaced, *shapes = (_split(sample, separator, dialect) for separator in (SPACES, *present))
    best = max(shapes, key=lambda shape: _fit(shape, dialect))
    fit, spaced_fit = _fit(best, dialect), _fit(spaced, dialect)
    if dialect.layout in ("ids", "attributes"):  # These may have one column, with any mark in it.
        lines = _split(sample, _LINES, dialect)
        splits_all = fit.even_rows >= sum(map(any, lines.rows[best.start :]))
        if fit.names or (splits_all and not (lines.header and lines.start < best.start)):
            return best
        return spaced if spaced_fit.names > 1 and not lines.header else lines
    if best.separator == "," and re.fullmatch(_ONLY_DECIMAL_COMMAS, sample):
        return spaced
    # Ids often hold spaces, so those separate cells only where they explain far more.
    spaces_fit_better = spaced_fit.names or spaced_fit.even_rows > 2 * fit.even_rows
    return spaced if spaces_fit_better and not fit.names else best


def _fit(shape: Shape, dialect: Dialect) -> _Fit:
    widths = Counter(len(row) for row in shape.rows if any(row) and len(row) > 1)
    top = shape.rows[shape.start]
    names = _names(top, dialect) if shape.header and len(top) > 1 else 0
    width = math.inf if shape.separator == "\t" and _extent(top) > 1 else _extent(top)
    return _Fit(names, max(widths.values(), default=0), width)


def _names(row: list[str], dialect: Dialect) -> int:
    """How many cells are known as names of columns, or were given as such by the caller."""
    named = set(map(plain, dialect.names))
    return len({cell for cell in row[:100] if cell and (is_known(cell) or plain(cell) in named)})


def _split(sample: str, separator: str, dialect: Dialect) -> Shape:
    text, character = with_one_character(sample, separator)
    lines = io.StringIO(text.replace("\r", ""))
    try:
        reader = csv.reader(lines, delimiter=character, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in islice(reader, FIRST_ROWS)]
    except csv.Error:  # A cell is too long for this separator to be the right one.
        rows = [line.split(character) for line in text.split("\n", FIRST_ROWS)[:FIRST_ROWS]]
    return shape_of(rows, separator, dialect)


def shape_of(rows: list[list[str]], separator: str, dialect: Dialect) -> Shape:
    """Where the table starts among these rows, and whether with a header."""
    filled = [at for at, row in enumerate(rows) if any(row)]
    if not filled:
        return Shape(separator, [[""]], 0, False)
    start, header = _start(rows, filled, dialect), dialect.header
    if header is None:
        header = _is_header(rows[start], [rows[at] for at in filled if at > start], dialect)
    return Shape(separator, rows, start, header and dialect.layout != "wide")


def _start(rows: list[list[str]], filled: list[int], dialect: Dialect) -> int:
    """The first row below any titles. Only a header makes a row of several cells a title."""
    usual = statistics.mode(_extent(rows[at]) for at in filled[::-1][: FIRST_ROWS // 2])
    wide = 0  # rows so far that could be data
    for at in filled[:TITLE_ROWS]:
        row, cells = rows[at], [cell for cell in rows[at] if cell]
        is_wide, remark = _extent(row) >= usual, is_remark(cells)
        named = _names(row, dialect) >= min(2, usual) and not any(map(is_data, cells))
        if named and (is_wide or not remark):
            # Words such as "customer" and "book" could be ids, unlike "user" and "sku_id".
            sure = any(plain(cell).endswith(("user", "item", "id", "catalogue")) for cell in cells)
            below_titles = not any(rows[at - 1]) or (sure and wide <= _WIDE_TITLES)
            if not wide or (usual > 1 and below_titles):
                return at
            break
        if is_wide and not remark:
            if not wide and _is_header(row, [rows[r] for r in filled if r > at], dialect):
                return at
            wide += 1
    body = (at for at in filled if usual == 1 or _extent(rows[at]) > 1 or is_data(rows[at][0]))
    return next(body, filled[0])


def _extent(row: list[str]) -> int:
    """A row's width without the empty cells at its end."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def is_remark(cells: list[str]) -> bool:
    """Whether a row reads as words, such as "Exported by Sales, 3 May" or "Filter:,all"."""
    words = len(cells) == 1 and " " in cells[0] and not is_data(cells[0]) and not is_known(cells[0])
    return words or cells[0].startswith(("#", "```", "sep=")) or cells[0].endswith(":")


def _is_header(top: list[str], body: list[list[str]], dialect: Dialect) -> bool:
    """A header has known names, or else words above a column of numbers or dates."""
    cells = [cell for cell in top if cell and cell not in dialect.missing]
    expected = dialect.layout == "attributes"
    if any(map(is_data, cells)):
        # Years or item numbers may name columns, after a first column that is named in words.
        numbered = expected or (len(top) > 2 and all(map(is_data, cells[1:])))
        return numbered and is_known(top[0]) and not any(row[0] == top[0] for row in body)
    if _names(top, dialect) >= 2:
        return True
    if _names(top[:1], dialect) and not any(is_known(row[0]) for row in body if row != top):
        return True
    columns = [[row[at] for row in body if at < len(row) and row[at]] for at in range(len(top))]
    if len(top) < 2 or any(cell in column for cell, column in zip(top, columns, strict=True)):
        return False  # A name does not recur in its column.
    if dialect.layout == "ids":
        expected = any(plain(cell) in CODES or plain(cell) in DESCRIPTIONS for cell in cells)
    return expected or any(
        cell in cells and column and all(is_data(c) or c in dialect.missing for c in column)
        for cell, column in zip(top, columns, strict=True)
    )

"""A table's columns as ids and as numbers."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from kinhash.data import limits
from kinhash.data.ids import Ids, as_id, distinct_texts
from kinhash.data.readers.table import Table, option, quoted
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, Mask

WIDE_HINT = f"if this is a matrix of users by items, pass {option('layout', 'wide')}"

_WHOLE = r"^(0|[1-9][0-9]{0,17})$"
# pandas writes 7 as 7.0 once its column had a gap, and NumPy writes it with an exponent.
WHOLE_AS_FLOAT = r"^((0|[1-9][0-9]{0,14})\.0|[0-9]\.[0-9]{18}e\+(0[0-9]|1[0-4]))$"
_ROUNDED = r"^[0-9]([.,][0-9]+)?E\+[0-9]{2}$"


class MissingIdError(KinhashError):
    """A row has no id."""


def has_id(column: pl.Series) -> pl.Series:
    """The cells that are not empty."""
    text = as_text(column.fill_nan(None) if column.dtype.is_float() else column)
    return text.fill_null("") != ""


def first_row(mask: pl.Series) -> int | None:
    """The first row under a mask."""
    return int(mask.arg_true()[0]) if mask.any() else None


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text."""
    if column.dtype in (pl.Object, pl.Binary, pl.Duration) or column.dtype.is_nested():
        cells = [None if cell is None or cell != cell else str(cell) for cell in column.to_list()]
        return pl.Series(cells, dtype=pl.String)
    return column.cast(pl.String)


def ids_of(table: Table, at: int) -> tuple[Ids, Ints]:
    """A column's distinct ids, and each row's position among them.

    A text file cannot say whether 7 is a number, so a column of plain numbers is read as numbers.
    """
    column = table.columns[at]
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.has_nulls():
        row = column.is_null().arg_true()[0]
        raise MissingIdError(table.fault(row, at, "the id is missing; fill it in"))
    if column.dtype.is_float():
        exact = 2 ** (24 if column.dtype == pl.Float32 else 53)
        if (row := first_row((column != column.floor()) | (column.abs() >= exact))) is not None:
            problem = f"{column[row]} is not an id, which is text or a whole number"
            raise table.fault(row, at, f"{problem}; {WIDE_HINT}")
        column = column.cast(pl.Int64)
    elif column.dtype.is_decimal() or isinstance(column.dtype, pl.Categorical | pl.Enum):
        column = column.cast(pl.String)
    if column.dtype == pl.String:
        return _text_ids(table, at, column)
    if column.dtype.is_integer() and column.dtype not in (pl.Int128, pl.UInt128):
        return Ids.encode(column)
    cells = column.to_list()
    for row, cell in enumerate(cells):
        try:
            cells[row] = as_id(cell)
        except KinhashError as error:
            raise table.fault(row, at, str(error)) from error
    return Ids.encode(cells)


def _text_ids(table: Table, at: int, column: pl.Series) -> tuple[Ids, Ints]:
    texts, positions = distinct_texts(column)
    problems = {
        "is empty; fill it in or remove the row": texts == "",
        f"is longer than the limit of {limits.ID_BYTES:,} bytes": (
            texts.str.len_bytes() > limits.ID_BYTES
        ),
    }
    if table.separator is not None:
        if texts.head(1).str.contains("^[0-9]").all():
            if texts.str.contains(_WHOLE).all():
                return Ids(texts.cast(pl.Int64).to_numpy(writable=True)), positions
            if texts.str.contains(WHOLE_AS_FLOAT).all():
                numbers = texts.cast(pl.Float64).to_numpy()
                if (numbers % 1 == 0).all() and len(np.unique(numbers)) == len(numbers):
                    ids, moved = Ids.encode(numbers.astype(np.int64))
                    return ids, moved[positions]
        rounded = "was rounded by a spreadsheet; format the column as text and export it again"
        problems[rounded] = texts.str.contains(_ROUNDED)
    for problem, mask in problems.items():
        if (row := first_row(mask.gather(positions) if mask.any() else mask)) is not None:
            raise table.fault(row, at, f"the id {quoted(column[row])} {problem}")
    return Ids(texts.to_numpy()), positions


@dataclass(frozen=True)
class Notation:
    """How numbers are written: the decimal mark, if known, and the marks that are no number."""

    decimal: str | None = None
    missing: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()  # the marks of a failed call

    @staticmethod
    def of(decimal: str | None, missing: Any, failed: Any = None) -> Notation:
        if decimal not in (None, ".", ","):
            raise KinhashError(f'{option("decimal")} is "." or ",", not {quoted(decimal)}')
        failed = _marks(failed)
        return Notation(decimal, (*_marks(missing), *filter(None, failed)), failed)

    def blanked(self, text: pl.Series) -> pl.Series:
        """Trimmed text, with null for each cell that is empty or stands for no value."""
        text = text.str.strip_chars()
        marks = ["", *(mark.lower() for mark in self.missing)]
        return text.set(text.str.to_lowercase().is_in(marks).fill_null(False), None)

    @property
    def missing_numbers(self) -> list[float]:
        numbers = []
        for mark in self.missing:
            with suppress(ValueError):
                numbers.append(float(mark))
        return numbers

    def failures(self, column: pl.Series, numbers: Floats) -> Mask:
        """The cells that mark a failed call, given the numbers that they were read as."""
        found = np.isin(numbers, Notation(missing=self.failed).missing_numbers)
        if column.dtype.is_numeric() or column.dtype == pl.Duration:
            return found | (np.isnan(numbers) & ("" in self.failed))
        text = as_text(column).fill_null("").str.strip_chars().str.to_lowercase()
        return found | text.is_in([mark.lower() for mark in self.failed]).to_numpy()


def _marks(given: Any) -> tuple[str, ...]:
    single = isinstance(given, str) or not isinstance(given, Iterable)
    marks = [] if given is None else [given] if single else given
    return tuple(str(mark).strip() for mark in marks)


def numbers_of(table: Table, at: int, notation: Notation) -> Floats:
    """A column as float64, with NaN where there is no value and -1 for a failed call."""
    column = table.columns[at]
    if column.dtype == pl.Duration:
        column = column.dt.total_nanoseconds() / 1e9
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        parsed = column.cast(pl.Float64)
    else:
        parsed = _parsed(table, at, as_text(column), notation)
    # A read-only array, as Polars would lend, makes Numba compile each kernel again.
    numbers = np.concatenate([chunk.to_numpy() for chunk in parsed.get_chunks()] or [np.empty(0)])
    failed = notation.failures(column, numbers) if notation.failed else None
    if notation.missing_numbers:
        numbers = np.where(np.isin(numbers, notation.missing_numbers), np.nan, numbers)
    if failed is not None:
        numbers[failed] = -1
    if (
        np.fmax.reduce(numbers, initial=0) > limits.VALUE
        or np.fmin.reduce(numbers, initial=0) < -limits.VALUE
    ):
        row = int(np.argmax(np.abs(numbers) > limits.VALUE))
        raise table.fault(
            row,
            at,
            f"{numbers[row]:g} is past the limit of {limits.VALUE:g}; "
            f"pass {option('missing', str(numbers[row]))} to skip such rows",
        )
    return numbers


def _parsed(table: Table, at: int, text: pl.Series, notation: Notation) -> pl.Series:
    # Where semicolons separate cells, a point may well group thousands.
    if notation.decimal == "." or (notation.decimal is None and table.separator != ";"):
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count() and numbers.is_finite().all():
            return numbers
    written = notation.blanked(text)
    text = written.str.replace("\N{MINUS SIGN}", "-", literal=True)
    text = text.str.to_lowercase().replace({"true": "1", "false": "0"})
    mark = notation.decimal or _decimal_mark(table, at, text)
    grouped = text.str.contains(_grouped(mark))
    bare = text.str.replace_all(rf"[^-+0-9{mark}]", "").zip_with(grouped.fill_null(False), text)
    numbers = bare.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    wrong = text.is_not_null() & ~numbers.is_finite().fill_null(False)
    if mark == ",":
        wrong |= bare.str.contains(".", literal=True)
    if (row := first_row(wrong)) is not None:
        cell = written[row]
        if set(cell) <= set("0123456789.,-") and set(cell) & set(".,"):
            problem = f'is not a number with "{mark}" as its decimal mark, as others here are'
            raise table.fault(row, at, f"{quoted(cell)} {problem}; write them all one way")
        advice = (
            f"pass {option('missing', cell[:60])} to skip such rows, "
            f"or for failed calls in QoS data {option('failed', cell[:60])}"
        )
        raise table.fault(row, at, f"{quoted(cell)} is not a number; {advice}")
    return numbers


def _grouped(mark: str) -> str:
    """The pattern of a number with groups of thousands, such as 1,234.5."""
    groups = ("," if mark == "." else ".") + r"\s'\u2019"
    return rf"^[-+]?[1-9][0-9]{{0,2}}([{groups}][0-9]{{3}})+([{mark}][0-9]+)?$"


def _decimal_mark(table: Table, at: int, text: pl.Series) -> str:
    """The mark that the column shows beyond doubt. 1,234 alone could be either."""
    doubtful = text.str.contains(r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$")
    sure = text.filter(~doubtful)
    votes = {
        mark: (
            sure.str.contains(rf"^[-+]?[0-9]*[{mark}][0-9]+([eE][-+]?[0-9]+)?$")
            | (sure.str.contains(_grouped(mark)) & sure.str.contains("[.,]"))
        ).sum()
        for mark in ".,"
    }
    mark = max(votes, key=lambda mark: votes[mark])
    if table.separator == ";":
        doubtful &= not votes[mark]
    elif mark == "." and votes[mark]:
        return mark
    else:
        # Here 1.234 has decimals by default, so one cell with a comma must not make it 1234.
        doubtful &= text.str.contains("." if votes[mark] else ",", literal=True)
    if (row := first_row(doubtful)) is not None:
        raise table.fault(
            row,
            at,
            f"{quoted(text[row])} could have decimals or thousands; "
            f'name the decimal mark with {option("decimal", ",")} or "."',
        )
    return mark


def is_numeric(column: pl.Series) -> bool:
    """Whether a column's first distinct cells are mostly numbers, or true and false."""
    if column.dtype.is_numeric():
        return True
    cells = as_text(column.head(1000)).drop_nulls().unique()
    numeric = cells.str.contains(r"(?i)^\s*([-+]?[0-9.,]*[0-9](e[-+]?[0-9]+)?|true|false)\s*$")
    return not column.dtype.is_temporal() and 2 * numeric.sum() >= max(len(cells), 1)

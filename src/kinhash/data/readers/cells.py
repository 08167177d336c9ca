"""A table's columns as ids and as numbers."""

from decimal import Decimal

import numpy as np
import polars as pl

from kinhash.data import limits
from kinhash.data.ids import GUEST, Encoded, Id, Ids, as_id, check_id, distinct_ids, merge_spellings
from kinhash.data.numbering import distinct_cells
from kinhash.data.readers.names import NO, YES
from kinhash.data.readers.table import WORKBOOK, Dialect, Table, as_text, option
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints

DOUBTFUL_NUMBER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def as_words(column: pl.Series) -> pl.Series:
    """Any column as trimmed text in lower case, with null where it is empty."""
    return as_text(column).str.strip_chars().str.to_lowercase().replace("", None)


def is_number(column: pl.Series) -> pl.Series:
    """The cells that are written as numbers, or null where they are empty."""
    return as_text(column).str.contains(r"^\s*[-+\u2212]?[0-9.,]*[0-9]([eE][-+]?[0-9]+)?\s*$")


def is_marked(column: pl.Series, marks: tuple[str, ...]) -> pl.Series:
    """The cells that hold one of these marks, in any case or as the same number. "" is empty."""
    words = pl.Series(marks, dtype=pl.String).str.to_lowercase().str.normalize()
    numbers = _exact_numbers(words).drop_nulls().implode()
    if column.dtype.is_float():
        return column.cast(pl.Float64).fill_nan(None).is_in(numbers).fill_null("" in marks)
    text = as_text(column).fill_null("")
    cells = as_words(distinct := text.unique()).fill_null("").str.normalize()
    fits = cells.is_in(words.implode()) | _exact_numbers(cells).is_in(numbers).fill_null(False)
    return text.is_in(distinct.filter(fits).implode())


def _exact_numbers(text: pl.Series) -> pl.Series:
    """Null for what is no number, and for codes such as 007 or those too long for a float."""
    code = text.str.contains(r"^0\d|^-?\d{16,}$")
    return text.set(code, None).cast(pl.Float64, strict=False)


def blanked(column: pl.Series, marks: tuple[str, ...]) -> pl.Series:
    """A column of numbers or else of text, with null for each cell that holds a mark."""
    column = column if column.dtype.is_numeric() else as_text(column)
    return column.set(is_marked(column, marks), None) if any(marks) else column


def ids_of(table: Table, at: int) -> Encoded:
    """A column's distinct ids, and each row's position among them.

    A text file cannot say whether 7 is a number, so a column of plain numbers is read as numbers.
    """
    column = table.columns[at]
    table.refuse(~table.filled(at), at, "the id is missing; fill it in")
    if column.dtype.is_float():
        exact = 2 ** (24 if column.dtype == pl.Float32 else 53)
        odd = (column != column.floor()) | (column.abs() >= exact)
        table.refuse(odd, at, "is not an id, which is text or a whole number")
        column = column.cast(pl.Int64)
    elif table.separator and (numbers := _plain_numbers(column)) is not None:
        column = numbers
    if column.dtype.is_integer() and column.dtype not in (pl.Int128, pl.UInt128):
        return Ids.encode(column)
    few = len(column) <= limits.FEW_ROWS and table.separator is None and column.dtype == pl.String
    if column.dtype in (pl.String, pl.Decimal, pl.Categorical, pl.Enum) and not few:
        return merge_spellings(*_text_ids(table, at))
    cells = [_checked(table, row, at, cell) for row, cell in enumerate(column.to_list())]
    return merge_spellings(*Ids.encode(cells))


def _cast(text: pl.Series, to: type[pl.DataType]) -> pl.Series:
    """With null where a cell does not fit. Unlike `Series.cast`, it uses every core."""
    query = text.to_frame().lazy().select(pl.first().cast(to, strict=False))
    return query.collect(engine="streaming").to_series()


def _plain_numbers(text: pl.Series) -> pl.Series | None:
    """The column as whole numbers, if all are written so. Those are far quicker to tell apart."""
    if not text.head(1).str.contains("^[0-9]+$").any():
        return None
    if (text.filter(text < "1") != "0").any():  # A sign and a leading zero both sort below "1".
        return None
    return None if (numbers := _cast(text, pl.Int64)).has_nulls() else numbers


def _checked(table: Table, row: int, at: int, cell: object) -> Id:
    try:
        return check_id(as_id(cell))
    except KinhashError as error:
        raise table.fault(row, at, str(error)) from None


def _text_ids(table: Table, at: int) -> Encoded:
    texts, positions = distinct_ids(as_text(table.columns[at]))
    refused = (texts.str.len_bytes() > limits.ID_BYTES) | texts.str.starts_with(GUEST)
    for odd in refused.arg_true():
        _checked(table, int(np.argmax(positions == odd)), at, texts[odd])
    rounded = texts.str.contains(r"^[0-9]([.,][0-9]+)?[eE]\+[0-9]{2}$")
    if table.separator == WORKBOOK:  # It gives a long number as the digits of a float.
        long = texts.str.contains("^[1-9][0-9]{16,99}$")
        rounded = long & all(float(text) == int(text) for text in texts.filter(long))
    if table.separator is not None and rounded.any():
        advice = "was rounded by a spreadsheet; format the column as text and export it again"
        table.refuse(rounded.gather(positions), at, advice)
    untyped = table.separator is not None or table.columns[at].dtype == pl.Decimal
    numbers = _plain_numbers(texts) if untyped else None
    return Ids((texts if numbers is None else numbers).to_numpy(writable=True)), positions


def numbers_of(table: Table, at: int, dialect: Dialect, limit: float = limits.VALUE) -> Floats:
    """A column as float64, with NaN where there is no value and -1 for a failed call."""
    column = table.columns[at]
    if column.dtype == pl.Duration:
        column = column.dt.total_nanoseconds() / 1e9
    cells = blanked(column, dialect.missing + dialect.failed + dialect.unrated)
    if column.dtype == pl.Object:  # No decimal mark applies to the cells that are numbers already.
        typed = pl.Series([_fraction(cell) for cell in column.to_list()], dtype=pl.Float64)
        typed = typed.set(cells.is_null(), None)
        cells = _parsed(table, at, cells.set(typed.is_not_null(), None), dialect.decimal)
        cells = cells.fill_null(typed)
    elif not cells.dtype.is_numeric():
        cells = _parsed(table, at, cells, dialect.decimal)
    # A read-only array, as Polars would lend, makes Numba compile each kernel again.
    numbers: Floats = cells.cast(pl.Float64).to_numpy(writable=True)
    if dialect.failed:
        numbers[is_marked(column, dialect.failed).to_numpy()] = -1
    if max(np.fmax.reduce(numbers, initial=0), -np.fmin.reduce(numbers, initial=0)) > limit:
        huge = np.abs(numbers) > limit
        advice = f"pass {option('missing', str(numbers[huge][0]))} to skip such rows"
        table.refuse(pl.Series(huge), at, f"is past the limit of {limit:g}; {advice}")
    return numbers


def _fraction(cell: object) -> float | None:
    return float(cell) if isinstance(cell, float | Decimal) else None


def _parsed(table: Table, at: int, text: pl.Series, mark: str | None) -> pl.Series:
    """Text as numbers with this decimal mark, or else with the one that the column shows."""
    if mark == "." or (mark is None and not table.points_may_group):
        numbers = _cast(text, pl.Float64)
        if numbers.null_count() == text.null_count() and numbers.is_finite().all():
            return numbers
    cells, row = distinct_cells(text.fill_null(""))
    words = as_words(cells).str.replace("\N{MINUS SIGN}", "-", literal=True)
    words = words.str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")  # as accounts write a return
    words = words.replace(dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0"))
    mark = mark or _decimal_mark(table, at, words, row)
    grouped = words.str.contains(_grouped(mark)).fill_null(False)
    bare = words.str.replace_all(rf"[^-+0-9{mark}]", "").zip_with(grouped, words)
    numbers = bare.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    wrong = words.is_not_null() & ~numbers.is_finite().fill_null(False)
    wrong |= bare.str.contains(".", literal=True) & (mark == ",")
    if wrong.any():
        cell = text.filter(wrong[row])[0][:60]
        advice = (
            f"is not a number; pass {option('missing', cell)} to skip such rows, "
            f"or for failed calls in QoS data {option('failed', cell)}"
        )
        if is_number(pl.Series([cell]))[0] and set(cell) & set(".,"):
            advice = f'is not a number with "{mark}" as its decimal mark; write them all one way'
        table.refuse(wrong[row], at, advice)
    return numbers[row]


def _grouped(mark: str) -> str:
    """The pattern of a number with groups of thousands, such as 1,234.5."""
    groups = ("," if mark == "." else ".") + r"\s'\u2019"
    return rf"^[-+]?[1-9][0-9]{{0,2}}([{groups}][0-9]{{3}})+([{mark}][0-9]+)?$"


def _decimal_mark(table: Table, at: int, text: pl.Series, row: Ints) -> str:
    """The mark that a column's distinct cells show beyond doubt. 1,234 alone could be either."""
    doubtful = text.str.contains(DOUBTFUL_NUMBER)
    sure = text.str.contains("[.,]") & ~doubtful
    patterns = {m: rf"^[-+]?[0-9]*[{m}][0-9]+(e[-+]?[0-9]+)?$|{_grouped(m)}" for m in ".,"}
    evidence = {mark: sure & text.str.contains(pattern) for mark, pattern in patterns.items()}
    mark = max(evidence, key=lambda mark: evidence[mark].sum())
    # Elsewhere 1.234 has decimals by default, so no cell with a comma may make it 1234.
    pointed = text.str.contains(".", literal=True) & (not table.points_may_group)
    if table.settles(evidence[mark][row]):
        doubtful &= pointed & (mark == ",")
    elif mark == ".":
        doubtful &= ~pointed
    advice = f'name the decimal mark with {option("decimal", ",")} or "."'
    table.refuse(doubtful[row], at, f"could have decimals or thousands; {advice}")
    return mark

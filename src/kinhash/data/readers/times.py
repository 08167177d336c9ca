"""A table's column as seconds since 1970. A time that names no zone is taken as UTC."""

from __future__ import annotations

import numpy as np
import polars as pl

from kinhash.data.readers.cells import Notation, as_text, first_row, is_numeric, numbers_of
from kinhash.data.readers.table import Table, option, quoted
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Mask

_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_799
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051  # Spreadsheets count days from the end of 1899.
_ISO = ("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z")
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?<date>.+?)"
    r"(?:(?:T|,?\s+(?:at\s+)?)(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-6]\d(?:[.,]\d+)?))?\s*(?:(?<half>[ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)
# These apply once every run of punctuation is one space. Polars' %B also reads "Jan".
_SPELLED = ("%d %B %y", "%d %B %Y", "%B %d %y", "%B %d %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %y", "%d %m %Y"), ("%m %d %y", "%m %d %Y")


def looks_like_times(column: pl.Series) -> bool:
    """Whether an unnamed column starts with dates, or with Unix times after 1973."""
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    cells = column.head(100).drop_nulls()
    if column.dtype.is_numeric():
        return len(cells) > 0 and (cells >= 1e8).all()
    cells = as_text(cells)
    pattern = r"^[1-9]\d{8,}(\.\d+)?$|^\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|^\w+ \d+, \d{4}"
    return len(cells) > 0 and cells.str.contains(pattern).all()


def times_of(table: Table, at: int, notation: Notation, time_format: str | None) -> Floats:
    """A column as float64 seconds, with NaN where there is no time."""
    column = table.columns[at]
    if column.dtype in (pl.Date, pl.Datetime):
        return _on_the_calendar(table, at, _seconds(column).to_numpy())
    if time_format in ("seconds", "spreadsheet"):
        numbers = numbers_of(table, at, notation)
        seconds = numbers if time_format == "seconds" else _from_serials(numbers)
        return _on_the_calendar(table, at, seconds)
    if time_format is None:
        if is_numeric(column) and not _has_dotted_dates(column):
            return _on_the_calendar(table, at, _from_numbers(table, at, notation))
        fitting = [way for way in _ISO if _fits(as_text(column.head(20)), way) is not None]
        if fitting and (found := _fits(as_text(column), fitting[0])) is not None:
            return _on_the_calendar(table, at, found.to_numpy())
    text = notation.blanked(as_text(column))
    found = _with_format(text, time_format) if time_format else _from_text(table, at, text)
    if (row := first_row(found.is_null() & text.is_not_null())) is not None:
        advice = f"write it as 2025-01-31 14:30:00, or describe it with {option('time_format')}"
        raise table.fault(row, at, f"{quoted(text[row])} is not a known time; {advice}")
    return _on_the_calendar(table, at, found.to_numpy())


def _on_the_calendar(table: Table, at: int, seconds: Floats) -> Floats:
    if (outside := (seconds < _EARLIEST) | (seconds > _LATEST)).any():
        problem = "the time lies outside the years 1 to 9999; mend or empty the cell"
        raise table.fault(int(outside.argmax()), at, problem)
    return seconds


def _from_serials(days: Floats) -> Floats:
    return ((days - _SERIAL_1970) * 86400).round()


def _seconds(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us") / 1e6


def _has_dotted_dates(column: pl.Series) -> bool:
    return bool(as_text(column.head(100)).str.contains(r"^\d+\.\d\d?\.\d+$").any())


def _fits(text: pl.Series, spelling: str) -> pl.Series | None:
    if not text.head(20).str.contains(r"^\d{4}-").all():
        return None
    seconds = _with_format(text, spelling)
    return seconds if seconds.null_count() == text.null_count() else None


def _with_format(text: pl.Series, spelling: str) -> pl.Series:
    try:
        return _seconds(text.str.to_datetime(spelling, time_unit="us", strict=False))
    except pl.exceptions.PolarsError as error:
        example = option("time_format", "%d/%m/%Y %H:%M")
        raise KinhashError(f"{quoted(spelling)} is not a format such as {example}") from error


def _from_numbers(table: Table, at: int, notation: Notation) -> Floats:
    column = table.columns[at]
    plain = (column if column.dtype.is_numeric() else as_text(column)).cast(
        pl.Float64, strict=False
    )
    if plain.null_count() == column.null_count() and plain.is_finite().all():
        numbers = plain.to_numpy()  # Nanoseconds pass the limit on values.
        numbers = np.where(np.isin(numbers, notation.missing_numbers), np.nan, numbers)
    else:
        numbers = numbers_of(table, at, notation)
    # One odd cell must not change how the others are read, so a mixed column is refused.
    present = ~np.isnan(numbers)
    if (compact := (numbers >= 1900_01_01) & (numbers <= 2100_12_31)).any():
        days = pl.Series(np.where(compact, numbers, 0)).cast(pl.Int64).cast(pl.String)
        dates = _with_format(days, "%Y%m%d").to_numpy()
        if (read := compact & ~np.isnan(dates)).any():
            _check_alike(table, at, present & ~read, "dates such as 20250131")
            return dates
    if (serial := (numbers > _SERIAL_1970) & (numbers < _SERIAL_2100)).any():
        if "date" in table.label(at).lower():
            _check_alike(table, at, present & ~serial, "a spreadsheet's day numbers")
            return _from_serials(numbers)
        if (serial == present).all():
            raise KinhashError(
                f"{table.name}, column {quoted(table.label(at))}: these could be a spreadsheet's "
                f'day numbers; pass {option("time_format", "spreadsheet")} if so, or else "seconds"'
            )
    # No event lies past the year 5000, so larger numbers are milli-, micro- or nanoseconds.
    for _ in range(3 if (numbers > 1e11).any() else 0):
        numbers = np.where(numbers > 1e11, numbers / 1000, numbers)
    return numbers


def _check_alike(table: Table, at: int, odd: Mask, others: str) -> None:
    if odd.any():
        advice = f"mend or empty the cell, or pass {option('time_format', 'seconds')}"
        raise table.fault(int(odd.argmax()), at, f"other cells read as {others}; {advice}")


def _from_text(table: Table, at: int, text: pl.Series) -> pl.Series:
    parts = text.str.extract_groups(_PARTS).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = number("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    ahead = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    minutes = 60 * hour + number("minute") - ahead * (60 * number("hours") + number("minutes"))
    clock = pl.when(number("hour") <= 24).then(60 * minutes + number("second"))
    return _dates(table, at, parts["date"]) + parts.select(clock).to_series()


def _dates(table: Table, at: int, written: pl.Series) -> pl.Series:
    text = written.str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.replace_all(r"[-/.,\s]+", " ")
    year_first = text.str.contains(r"^\d{4} ").fill_null(False)

    def read(spellings: tuple[str, ...], rows: pl.Series) -> pl.Series:
        chosen = text.set(~rows, None)
        found = [_with_format(chosen, spelling) for spelling in spellings]
        return pl.select(pl.coalesce(found)).to_series()

    sure = read(("%Y %m %d", "%Y %B %d"), year_first).fill_null(read(_SPELLED, ~year_first))
    # Only countries that put the day first write dates with points.
    dotted = written.str.contains(".", literal=True).fill_null(False)
    day_first = read(_DAY_FIRST, ~year_first)
    month_first = day_first.zip_with(dotted, read(_MONTH_FIRST, ~year_first))
    if month_first.null_count() < day_first.null_count():
        return sure.fill_null(month_first)
    doubtful = day_first != month_first
    row = first_row(doubtful)
    if row is not None and month_first.null_count() == day_first.null_count():
        raise table.fault(
            row,
            at,
            f"{quoted(written[row])} could have the day or the month first; say which with "
            f'{option("time_format", "%d/%m/%Y")} or "%m/%d/%Y", adding " %H:%M" for a clock',
        )
    return sure.fill_null(day_first)

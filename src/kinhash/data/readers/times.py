"""A table's column as seconds since 1970. A time that names no zone is taken as UTC."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinhash.data import limits
from kinhash.data.numbering import distinct_cells
from kinhash.data.readers.cells import blanked, numbers_of
from kinhash.data.readers.table import Dialect, Table, as_text, option, quoted
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats

_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_799
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051  # Spreadsheets count days from the end of 1899.
_CLOCKS = ("T%H:%M:%S%.f", " %H:%M:%S%.f", "T%H:%M:%S%.f%#z", " %H:%M:%S%.f %#z", "")
_ISO = tuple(f"%Y-%m-%d{clock}" for clock in _CLOCKS)
_PARTS = (
    r"(?i)^\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?(?<date>.+?)"
    r"(?:(?:T|,?\s+(?:at\s+)?)(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-6]\d(?:[.,]\d+)?))?\s*(?:(?<half>[ap])\.?m\.?)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?\s*$"
)


def looks_like_time(column: pl.Series) -> pl.Series:
    """The cells that hold a date, or a Unix time after 1973. Null where they are empty."""
    pattern = r"^[1-9]\d{8,}(\.\d+)?$|^\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2,4}|^\w+ \d+, \d{4}"
    if column.dtype.is_numeric():
        return column >= limits.FIRST_UNIX_TIME
    return as_text(column).str.contains(pattern)


def times_of(table: Table, at: int, dialect: Dialect) -> Floats:
    """A column as float64 seconds, with NaN where there is no time."""
    column, time_format = table.columns[at], dialect.time_format
    if column.dtype in (pl.Date, pl.Datetime):
        seconds = column.dt.epoch("us").to_numpy() / 1e6
    else:
        cells = blanked(column, dialect.missing)
        numeric = as_text(cells.drop_nulls().head(1)).str.contains(r"^-?\d+([.,]\d+)?(e.*)?$").all()
        if time_format in ("seconds", "spreadsheet") or (numeric and time_format is None):
            numbers = numbers_of(table, at, replace(dialect, failed=(), unrated=()), limit=1e20)
            seconds = _from_numbers(table, at, numbers, time_format)
        else:
            seconds = _from_text(table, at, as_text(cells), time_format)
    outside = pl.Series((seconds < _EARLIEST) | (seconds > _LATEST))
    table.refuse(outside, at, "lies outside the years 1 to 9999; mend or empty the cell")
    return np.require(seconds, requirements="W")


def _from_numbers(table: Table, at: int, numbers: Floats, time_format: str | None) -> Floats:
    """One odd cell must not change how the others are read, so a mixed column is refused."""
    if time_format == "seconds":
        return numbers
    present = ~np.isnan(numbers)
    advice = f"mend or empty the cell, or pass {option('time_format', 'seconds')}"
    serial = (numbers > _SERIAL_1970) & (numbers < _SERIAL_2100)
    if time_format is None and (compact := (numbers >= 1900_01_01) & (numbers <= 2100_12_31)).any():
        days = pl.Series(np.where(compact, numbers, 0)).cast(pl.Int64).cast(pl.String)
        dates = _with_format(days, "%Y%m%d")
        if dates.count():
            odd = dates.is_null() & pl.Series(present)
            table.refuse(odd, at, f"is unlike others that read as dates such as 20250131; {advice}")
            return dates.to_numpy()
    if time_format is None and serial.any() and "date" in table.label(at).lower():
        odd = pl.Series(present & ~serial)
        table.refuse(odd, at, f"is unlike others that are a spreadsheet's day numbers; {advice}")
        time_format = "spreadsheet"
    if time_format:
        return ((numbers - _SERIAL_1970) * 86400).round()
    if serial.any() and (serial == present).all():
        advice = f'pass {option("time_format", "spreadsheet")} if so, or else "seconds"'
        table.refuse(pl.Series(serial), at, f"could be among a spreadsheet's day numbers; {advice}")
    # No event lies past the year 5000, so larger numbers are milli-, micro- or nanoseconds.
    for _ in range(3 if (numbers > 1e11).any() else 0):
        numbers = np.where(numbers > 1e11, numbers / 1000, numbers)
    return numbers


def _with_format(text: pl.Series, spelling: str) -> pl.Series:
    try:
        return text.str.to_datetime(spelling, time_unit="us", strict=False).dt.epoch("us") / 1e6
    except pl.exceptions.PolarsError as error:
        example = option("time_format", "%d/%m/%Y %H:%M")
        raise KinhashError(f"{quoted(spelling)} is not a format such as {example}") from error


def _from_text(table: Table, at: int, text: pl.Series, time_format: str | None) -> Floats:
    text = text if table.separator else text.str.strip_chars().replace("", None)
    fitting = (way for way in _ISO if _with_format(text.head(1), way).gt(0).any())
    spelling = time_format or next(fitting, None)
    found = _with_format(text, spelling) if spelling else None
    if found is None or not (time_format or found.gt(0).sum() == text.count()):
        found = _in_any_spelling(table, at, text)
    advice = (
        f"write it as 2025-01-31 14:30:00, or describe it with {option('time_format')}; "
        f"if the column holds no times, pass {option('time', False)}"
    )
    table.refuse(found.is_null() & text.is_not_null(), at, f"is not a known time; {advice}")
    return found.to_numpy()


def _in_any_spelling(table: Table, at: int, text: pl.Series) -> pl.Series:
    texts, row = distinct_cells(text.fill_null(""))
    parts = texts.str.extract_groups(_PARTS).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    half, hour = pl.col("half").str.to_lowercase(), number("hour")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    ahead = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    minutes = 60 * hour + number("minute") - ahead * (60 * number("hours") + number("minutes"))
    clock = parts.select(pl.when(number("hour") <= 24).then(60 * minutes + number("second")))
    dates, date = distinct_cells(parts["date"].fill_null(""))
    day_first, month_first = (days[date[row]] for days in _dates(dates))
    if table.settles(month_first.is_not_null() & day_first.is_null()):
        day_first = month_first
    elif not table.settles(day_first.is_not_null() & month_first.is_null()):
        advice = f'{option("time_format", "%d/%m/%Y")} or "%m/%d/%Y", adding " %H:%M" for a clock'
        problem = f"could have the day or the month first; say which with {advice}"
        table.refuse(day_first != month_first, at, problem)
        day_first = day_first.fill_null(month_first)
    return day_first + clock.to_series()[row]


def _dates(written: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each date as it reads with the day first, and with the month first."""
    text = written.str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.replace_all(r"[-/.,\s]+", " ")
    year_first = text.str.contains(r"^\d{4} ").fill_null(False)

    def read(rows: pl.Series, *spellings: str) -> pl.Series:
        found = [_with_format(text.set(~rows, None), spelling) for spelling in spellings]
        return pl.select(pl.coalesce(found)).to_series()

    # Polars' %B also reads "Jan".
    spelled = read(~year_first, "%d %B %y", "%d %B %Y", "%B %d %y", "%B %d %Y")
    sure = read(year_first, "%Y %m %d", "%Y %B %d").fill_null(spelled)
    day_first = read(~year_first, "%d %m %y", "%d %m %Y")
    # Only countries that put the day first write dates with points.
    dotted = written.str.contains(".", literal=True).fill_null(False)
    month_first = day_first.zip_with(dotted, read(~year_first, "%m %d %y", "%m %d %Y"))
    return sure.fill_null(day_first), sure.fill_null(month_first)

"""The stretches of time for which a budget is granted. They follow the calendar, in UTC."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from kinhash.errors import KinhashError

DAY = 86400
LAST_DATE = 6e10  # seconds, in the 39th century; a larger time is in another unit

_NAMED = {"hour": "1h", "day": "1d", "week": "7d", "month": "1mo", "quarter": "3mo", "year": "12mo"}
_LENGTH = re.compile(r"([1-9]\d{0,2})\s*(h|d|w|mo|y)")
_UNITS = {"h": (1, "h"), "d": (1, "d"), "w": (7, "d"), "mo": (1, "mo"), "y": (12, "mo")}
_DATE = re.compile(r"(\d{4})(?:-?q([1-4])|-(\d\d)(?:-(\d\d)(?:[t ](\d\d)(?::\d\d){0,2})?)?)?")
_MONDAY = datetime(1970, 1, 5, tzinfo=UTC)


@dataclass(frozen=True)
class Span:
    """From `start` up to but not including `end`, in seconds since 1970. By default, all time."""

    start: float = -math.inf
    end: float = math.inf

    def __str__(self) -> str:
        if self.start == -math.inf:
            return "all time"
        if self.start % DAY or self.end % DAY:
            return f"{minute_of(self.start)} to {minute_of(self.end)}"
        return f"{day_of(self.start)} to {day_of(self.end - 1)}"

    def overlaps(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end


def day_of(moment: float) -> date:
    """The date of a moment in seconds since 1970."""
    return datetime.fromtimestamp(moment, UTC).date()


def minute_of(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}"


def period_name(period: str) -> str:
    """One spelling for each length of period: "3mo" and "Quarter" both give "quarter"."""
    count, unit = _length(period)
    names = {length: name for name, length in _NAMED.items()}
    return names.get(f"{count}{unit}", f"{count}{unit}")


def span_of(period: str | None, when: str | float | None, now: float) -> Span:
    """The period that holds the date or moment `when`, or else the last one that has ended."""
    if period is None:
        if when is not None:
            raise KinhashError("this agreement has no period, so a sync cannot name one")
        return Span()
    if when is None:
        return period_at(period, period_at(period, now).start - 1)
    span = period_at(period, moment_of(when))
    if span.start > now:
        raise KinhashError(f"the period {span} has not begun; name an earlier one")
    return span


def is_period(span: Span, period: str | None) -> bool:
    """Whether a span is exactly one period, or all time where there are no periods."""
    if period is None:
        return span == Span()
    return abs(span.start) < LAST_DATE and span == period_at(period, span.start)


def _length(period: str) -> tuple[int, str]:
    text = str(period).strip().lower()
    if not (match := _LENGTH.fullmatch(_NAMED.get(text, text))):
        raise KinhashError(f'period is {period!r}; give {", ".join(_NAMED)}, "90d" or "6mo"')
    factor, unit = _UNITS[match[2]]
    return int(match[1]) * factor, unit


def moment_of(when: str | float) -> float:
    """The start of a year, quarter, month, day or hour. A number is a moment already."""
    try:
        if not isinstance(when, str):
            if not 0 <= when < LAST_DATE:
                raise ValueError
            return float(when)
        if not (match := _DATE.fullmatch(when.strip().lower())) or not 1970 <= int(match[1]) < 3800:
            raise ValueError
        month = 3 * int(match[2]) - 2 if match[2] else int(match[3] or 1)
        day, hour = int(match[4] or 1), int(match[5] or 0)
        return datetime(int(match[1]), month, day, hour, tzinfo=UTC).timestamp()
    except (ValueError, TypeError):
        raise KinhashError(
            f"{when!r} names no period; give a date in it, such as 2026-04-01, 2026-04 or 2026-Q2"
        ) from None


def period_at(period: str, moment: float) -> Span:
    """The period that holds a moment."""
    count, unit = _length(period)
    inside = datetime.fromtimestamp(moment, UTC)
    if unit != "mo":
        length = timedelta(hours=count if unit == "h" else 24 * count)
        start = _MONDAY + (inside - _MONDAY) // length * length
        return Span(start.timestamp(), (start + length).timestamp())
    first = ((inside.year - 1970) * 12 + inside.month - 1) // count * count
    edges = [datetime(1970 + at // 12, at % 12 + 1, 1, tzinfo=UTC) for at in (first, first + count)]
    return Span(edges[0].timestamp(), edges[1].timestamp())

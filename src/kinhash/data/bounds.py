"""Bounds on numbers and dates as callers write them, such as "<=5" or ">2 <=5"."""

import math
import operator
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from kinhash.kernels.arrays import Floats, Mask

_SIGNS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


def as_number(text: str) -> float:
    """A finite number, or an ISO date as its seconds since 1970. NaN for any other text."""
    with suppress(ValueError):
        return number if math.isfinite(number := float(text)) else math.nan
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return math.nan


def bounds_in(text: str) -> list[tuple[str, float]]:
    """Each bound's sign and limit. There are none in text such as "5" or "<unknown>"."""
    before, *parts = re.split("([<>]=?)", text)
    limits = [as_number(limit.strip(" ,")) for limit in parts[1::2]]
    if before.strip() or any(map(math.isnan, limits)):
        return []
    return list(zip(parts[::2], limits, strict=True))


def within(numbers: Floats, bounds: list[tuple[str, float]]) -> Mask:
    """Which numbers meet all of the bounds."""
    return np.logical_and.reduce([_SIGNS[sign](numbers, limit) for sign, limit in bounds])

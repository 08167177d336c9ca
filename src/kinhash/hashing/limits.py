"""The check on sizes that callers choose."""

from numbers import Integral
from typing import Any

from kinhash.errors import KinhashError

MOST_CODE_BITS = 2**16


def whole(name: str, number: Any, least: int, most: int | None = None) -> int:
    """The number as an `int`, if it is whole and within the limits."""
    integral = isinstance(number, Integral) and not isinstance(number, bool)
    if not integral or number < least or (most is not None and number > most):
        top = "up" if most is None else f"to at most {most:,}"
        raise KinhashError(f"{name} is {number!r}; give a whole number from {least} {top}")
    return int(number)

"""From a caller's `split=` and `test=` to training and test events."""

from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any

from kinhash.data.interactions import Interactions
from kinhash.data.readers.events import read_like
from kinhash.data.recency import seconds
from kinhash.errors import KinhashError
from kinhash.scoring import splits

HELD_OUT = {
    "time": "the latest events of users who have earlier ones",
    "last": "users' last items",
    "random": "random pairs of a user and an item",
    "given": "the events that you gave",
}


def share_or_duration(test: Any) -> float | str | None:
    """`test` as a number or as a duration such as "30d", or None if it is neither."""
    if isinstance(test, Real | str | timedelta):
        with suppress(TypeError, ValueError):
            return float(test)  # type: ignore[arg-type]
        with suppress(KinhashError):
            return f"{seconds(test):f}s"
    return None


def split_as_asked(
    data: Interactions, how: str | None, test: Any, seed: int
) -> tuple[str, splits.Split]:
    """The split, after its name in `HELD_OUT`."""
    size = share_or_duration(test)
    if size is None and test is not None:
        return "given", splits.given(data, read_like(test, data.schema))
    how = splits.usual(data, size) if how is None else how
    return how, splits.hold_out(data, how, size, seed)

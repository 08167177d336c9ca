"""A caller's `history=` and `basket=` as events over a model's items."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from kinhash.data import limits
from kinhash.data.ids import Id, Ids, as_id
from kinhash.data.interactions import Interactions, Schema, latest_time
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.models.criteria import column_of

if TYPE_CHECKING:
    import polars as pl

_VISITOR = Ids(np.zeros(1, dtype=np.int64))
_NUMBERS = int, float, Real, Decimal  # The test for the first two is far quicker.


def read_history(
    history: Any, basket: Any, data: Interactions
) -> tuple[Interactions, Ints | None, list[Id]]:
    """One user's events, the basket's items, and the ids that are not among `data`'s items.

    A history lists items, alone or each with its value, or maps them to values. A value may be a
    mapping of values by name. A basket is the same without an order, and comes last.
    """
    (earlier, given), (cart, in_cart) = _entries(history), _entries(basket)
    named, schema = earlier + cart, data.schema
    values = _values(earlier, given, schema)
    if cart:
        values = np.vstack([values, _values(cart, in_cart, schema)])
    at = data.items.positions(named)
    rows = at.argsort(kind="stable")
    unknown = [as_id(named[row]) for row in rows[: np.count_nonzero(at < 0)].tolist()]
    rows = rows[len(unknown) :]
    if isinstance(history, Set):
        sequence = (rows >= len(earlier)).astype(np.int64)
    else:
        sequence = np.minimum(rows, len(earlier))
    user, item = np.zeros(len(rows), dtype=np.int32), at[rows]
    events = Interactions(_VISITOR, data.items, user, item, values[rows], schema, sequence=sequence)
    return events.known_ordered(), None if basket is None else item[rows >= len(earlier)], unknown


def _values(named: list[Any], given: list[Any], schema: Schema) -> Floats:
    """A row of values for each item. Without any, a choice counts 1 and a rating is empty."""
    values = np.full((len(named), len(schema.names)), 1.0 if schema.kind == "implicit" else np.nan)
    for row, entry in enumerate(given):
        for name, value in entry.items() if isinstance(entry, Mapping) else [(None, entry)]:
            if not isinstance(value, _NUMBERS) or not abs(float(value)) <= limits.VALUE:
                raise KinhashError(f"the history gives {named[row]!r} {value!r}, not a number")
            values[row, column_of(schema.names, name)] = value
    return values


def _entries(history: Any) -> tuple[list[Any], list[Any]]:
    """The items, and their values if it has any."""
    if history is None:
        return [], []
    if hasattr(history, "columns"):
        columns = [column.to_list() for column in columns_of(history)]
        if len(columns) in (1, 2):
            return columns[0], columns[1] if len(columns) == 2 else []
    elif hasattr(history, "items") and not _is_column(history):
        return list(history.keys()), [value for _, value in history.items()]
    elif isinstance(history, Iterable) and not isinstance(history, str | bytes):
        listed = list(history)
        if listed and all(isinstance(entry, tuple | list) and len(entry) == 2 for entry in listed):
            return [item for item, _ in listed], [value for _, value in listed]
        return listed, []
    raise KinhashError(
        'a history or basket is a list of items, maps items to values, as in {"dune": 5}, or is a '
        "frame of items and perhaps their values"
    )


def _is_column(history: Any) -> bool:
    """Whether a pandas series has only row numbers for an index, and so lists items."""
    index = getattr(history, "index", None)
    if index is None or index.name is not None or index.dtype.kind not in "iu":
        return False
    return history.name is not None or type(index).__name__ == "RangeIndex"


def columns_of(frame: Any) -> list[pl.Series]:
    """The columns of any library's frame."""
    from kinhash.data.readers.frames import from_memory

    return from_memory(frame, row_labels=False).columns


def joined(stored: Interactions | None, history: Interactions, now: float) -> Interactions:
    """A user's events so far, followed by a history. `now` is the latest time of the fit.

    Among dated choices, a history's steps happen now, a second apart. A measurement stays undated.
    """
    now = max(now, -np.inf if stored is None else latest_time(stored))
    if now > -np.inf and history.schema.kind != "qos" and history.sequence is not None:
        history = replace(history, time=now + 1 + history.sequence)
    if stored is None:
        return history.ordered
    return stored.extended(replace(history, users=stored.users)).ordered

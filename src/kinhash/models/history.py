"""A caller's `history=` as events over a model's items."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from kinhash.data import limits
from kinhash.data.ids import Id, Ids, as_id
from kinhash.data.interactions import Interactions, Schema
from kinhash.errors import KinhashError
from kinhash.models.criteria import column_of

_VISITOR = Ids(np.zeros(1, dtype=np.int64))


def read_history(history: Any, items: Ids, schema: Schema) -> tuple[Interactions, list[Id]]:
    """One user's events, and the ids in the history that are not among `items`.

    A history maps items to a value, or to a mapping of values by name, or it lists items alone.
    """
    if (
        isinstance(history, str | bytes)
        or hasattr(history, "columns")
        or not isinstance(history, Iterable)
    ):
        raise KinhashError('history is a list of items, or maps items to values: {"dune": 5}')
    named = list(history.keys() if hasattr(history, "keys") else history)
    values = np.full((len(named), len(schema.names)), 1.0 if schema.kind == "implicit" else np.nan)
    if hasattr(history, "items"):
        for row, (item, given) in enumerate(history.items()):
            for name, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
                if not isinstance(value, Real) or not abs(float(value)) <= limits.VALUE:
                    raise KinhashError(f"the history gives {item!r} {value!r}, not a number")
                values[row, column_of(schema.names, name)] = value
    at = items.positions(named)
    known = np.flatnonzero(at >= 0)
    known = known[np.argsort(at[known], kind="stable")]
    user = np.zeros(len(known), dtype=np.int32)
    events = Interactions(_VISITOR, items, user, at[known], values[known], schema)
    return events.ordered, [as_id(named[row]) for row in np.flatnonzero(at < 0)]


def joined(stored: Interactions, history: Interactions) -> Interactions:
    """A known user's stored events, followed by their history."""
    return stored.extended(replace(history, users=stored.users)).ordered

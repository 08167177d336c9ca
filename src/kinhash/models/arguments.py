"""A caller's arguments, in the forms in which models take them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions, Schema
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Mask
from kinhash.models.history import columns_of, joined, read_history
from kinhash.models.state import Query, State


def as_events(data: Any, like: Schema | None = None) -> Interactions:
    """Whatever `read` takes, read alone or `like` earlier data."""
    if isinstance(data, Interactions):
        return data
    from kinhash.data.readers.events import read, read_like

    return read(data) if like is None else read_like(data, like)


def as_table(table: Any) -> Attributes | None:
    """Whatever `read_attributes` takes."""
    if table is None or isinstance(table, Attributes):
        return table
    from kinhash.data.readers.side_tables import read_attributes

    return read_attributes(table)


def is_single(ids: Any) -> bool:
    """Whether this is one id, not a collection of them."""
    return (
        isinstance(ids, str | bytes)
        or not isinstance(ids, Iterable)
        or getattr(ids, "ndim", 1) == 0
    )


def as_many(ids: Any) -> Any:
    """A collection of ids, from one or from several."""
    if hasattr(ids, "columns"):  # Iterating over a frame would give its columns' names.
        columns = columns_of(ids)
        if len(columns) != 1:
            raise KinhashError(f"a frame of {len(columns)} columns is no list of ids; pick one")
        return columns[0]
    return [ids[()] if isinstance(ids, np.ndarray) else ids] if is_single(ids) else ids


def as_query(state: State[Any], user: Any, history: Any) -> tuple[Query, list[Any]]:
    """Whom to answer, and the ids in the history that the model does not know."""
    if user is None and history is None:
        raise KinhashError("give a user, a history=, or both")
    users = np.array([-1 if user is None else state.data.users.position(user)], dtype=np.int32)
    if history is None and users[0] >= 0:
        return Query(users), []
    given = () if history is None else history
    events, unknown = read_history(given, state.data.items, state.data.schema)
    if users[0] >= 0:
        events = joined(state.of_users(users), events)
    return Query(users, events), unknown


def as_excluded(state: State[Any], candidates: Any, exclude: Any) -> Mask | None:
    """The items that no list may hold. The mask may be shared, so it must not be changed."""
    if candidates is None and exclude is None:
        return state.unavailable
    items = state.data.items
    excluded = np.full(len(items) + 1, candidates is not None)  # The last place takes unknown ids.
    if candidates is not None:
        excluded[items.positions(as_many(candidates))] = False
    if exclude is not None:
        excluded[items.positions(as_many(exclude))] = True
    return excluded[:-1] if state.unavailable is None else excluded[:-1] | state.unavailable

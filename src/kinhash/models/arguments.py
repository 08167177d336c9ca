"""A caller's arguments, in the forms in which models take them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions, Schema
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, Mask
from kinhash.models.catalogue import Catalogue
from kinhash.models.history import columns_of
from kinhash.models.lists import Seen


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


def as_seen(schema: Schema, include_seen: bool | None, only_seen: bool) -> Seen:
    """What a list does with the user's own items."""
    if only_seen and include_seen is False:
        raise KinhashError("only_seen=True and include_seen=False leave nothing; give one of them")
    allowed = schema.kind == "qos" if include_seen is None else include_seen
    return "only" if only_seen else "allow" if allowed else "hide"


def as_excluded(
    catalogue: Catalogue, candidates: Any, exclude: Any, where: Any, basket: Ints | None = None
) -> Mask | None:
    """The items that no list may hold. The mask may be shared, so it must not be changed."""
    if candidates is None and exclude is None and not where and basket is None:
        return catalogue.unavailable
    items = catalogue.items
    padded = np.full(len(items) + 1, candidates is not None)  # The last place takes unknown ids.
    if candidates is not None:
        padded[items.positions(as_many(candidates))] = False
    if exclude is not None:
        padded[items.positions(as_many(exclude))] = True
    if basket is not None:
        padded[basket] = True
    excluded = padded[:-1]
    if where:
        excluded |= catalogue.failing(where)
    return excluded if catalogue.unavailable is None else excluded | catalogue.unavailable

"""Arithmetic on batches of events, for the store."""

from collections.abc import Sequence

import numpy as np

from kinhash.data.arrays import Array, Floats, Mask
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions


def times_in(events: Interactions) -> Floats:
    """Each event's time, or NaN."""
    return np.full(len(events), np.nan) if events.time is None else events.time


def count_undated(events: Interactions) -> int:
    """How many of the events have no time."""
    return int(np.isnan(times_in(events)).sum())


def fingerprints(events: Interactions) -> Array:
    """64 bits for each event, which follow from its ids, values and time."""
    prints = mix(events.users.hashes)[events.user] ^ events.items.hashes[events.item]
    for column in (*events.values.T, times_in(events)):
        # Each number has one pattern of bits: NaN becomes infinity, and adding 0 mends -0.
        prints = mix(mix(prints) ^ (np.where(np.isnan(column), np.inf, column) + 0.0).view("u8"))
    return prints


def first_of_each(prints: Array) -> Mask:
    """Where each number occurs for the first time."""
    import polars as pl

    ordered = np.sort(prints)  # far quicker than hashing, and mostly enough
    if (ordered[1:] != ordered[:-1]).all():
        return np.ones(len(prints), dtype=bool)
    return pl.Series(prints).is_first_distinct().to_numpy()


def joined(batches: Sequence[Interactions]) -> Interactions | None:
    """The events of all batches in order, or None if there are none."""
    if len(batches := [batch for batch in batches if len(batch)]) < 2:
        return batches[0] if batches else None

    def column(ids: list[Ids], positions: list[Array]) -> tuple[Ids, Array]:
        distinct, moved = Ids.encode(np.concatenate([part.values for part in ids]))
        parts = np.split(moved, np.cumsum([len(part) for part in ids[:-1]]))
        return distinct, np.concatenate([p[at] for p, at in zip(parts, positions, strict=True)])

    users, user = column([b.users for b in batches], [b.user for b in batches])
    items, item = column([b.items for b in batches], [b.item for b in batches])
    values = np.concatenate([batch.values for batch in batches])
    dated = any(batch.time is not None for batch in batches)
    times = np.concatenate([times_in(batch) for batch in batches]) if dated else None
    return Interactions(users, items, user, item, values, batches[-1].schema, times)

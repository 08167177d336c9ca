"""Arithmetic on batches of events, for the store."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinhash.data.arrays import Array, Mask
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions


def count_undated(events: Interactions) -> int:
    """How many of the events have no time."""
    return int(np.isnan(events.times).sum())


def fingerprints(events: Interactions) -> Array:
    """64 bits for each event, which follow from its ids, values and time."""
    prints = mix(events.users.hashes)[events.user] ^ events.items.hashes[events.item]
    for column in (*events.values.T, events.times):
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
    users = Ids.of(np.concatenate([batch.users.values for batch in batches]))
    items = Ids.of(np.concatenate([batch.items.values for batch in batches]))
    first, *later = (batch.over(users, items) for batch in batches)
    return replace(first.followed_by(later), schema=batches[-1].schema)

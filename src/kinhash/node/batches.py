"""Checks and arithmetic on batches of events, for the store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Mask


def count_undated(events: Interactions) -> int:
    """How many of the events have no time."""
    return int(np.isnan(events.log().times).sum())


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

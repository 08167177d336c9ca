"""Bounds on values, so that one absurd rating, such as a time in the wrong column, does no harm.

They come from the platform's own data, so they belong to a local model alone. What is stored and
what is shared stays as it came; an agreement has its own public range.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kinhash.data.interactions import Interactions, Schema, Shards
from kinhash.kernels.arrays import Floats

# The bulk is all values but the lowest and the highest hundredth. A bound lies this many of its
# widths beyond it: ratings keep to a scale, and measurements have a long tail that is real.
_REACH = {"ratings": 3, "qos": 100}
_FEWEST = 10  # Among fewer values, none can be called an outlier.


def bounded(data: Shards) -> Schema:
    """The data's schema with `bounds`, to which `pairs` clips these events and later ones."""
    schema = data.schema
    if schema.kind == "implicit":  # Models take counts on a log scale, or not at all.
        return schema
    edges = np.array(list(data.map(_bulk)))
    low, high = edges[:, :, 0].min(axis=0), edges[:, :, 1].max(axis=0)
    if (low > high).any():  # A column has no value.
        return schema
    width = np.where(high > low, high - low, np.abs(high))
    reach = np.where(width > 0, _REACH[schema.kind] * width, np.inf)
    ends = zip((low - reach).tolist(), (high + reach).tolist(), strict=True)
    return replace(schema, bounds=tuple(ends))


def beyond(events: Interactions) -> int:
    """How many of the events' values `pairs` clips."""
    if not events.schema.bounds:
        return 0
    low, high = np.transpose(events.schema.bounds)
    below = (events.values < low) & (events.schema.kind != "qos")
    return int(np.count_nonzero(below | (events.values > high)))


def _bulk(part: Interactions) -> Floats:
    """The least and the greatest of each column's bulk."""
    edges = []
    for values in part.values.T:
        values = values[values >= (0 if part.schema.kind == "qos" else -np.inf)]
        values.sort()
        tail = max(len(values) // 100, int(len(values) >= _FEWEST))
        edges.append((values[tail], values[-1 - tail]) if len(values) else (np.inf, -np.inf))
    return np.array(edges)

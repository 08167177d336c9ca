"""What `inspect` tells of some events."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.data.readers.events import Reading
from kinhash.kernels.arrays import Floats, Ints


def account(reading: Reading) -> dict[str, Any]:
    """The roles that were taken, and what became of the rows that are no plain events."""
    data, record = reading.data, reading.data.returns
    returns = record.is_return if record and record.is_return is not None else np.empty(0)
    unwanted = (data.values < 0) & (data.schema.kind == "implicit")
    return {
        "columns": reading.columns,
        "dropped": reading.dropped,
        "returns": int(returns.sum()),
        "guests": int(data.users.guests.sum()),
        "unwanted": int(unwanted.sum()),
        "unrated": int(np.isnan(data.values).all(axis=1).sum()),
    }


def summarise(reading: Reading) -> dict[str, Any]:
    """How a source was understood and what it holds, as plain values."""
    data, table = reading.data, reading.table
    pairs, distinct = data.pairs, len(data.ordered)
    return account(reading) | {
        "source": table.name,
        "separator": table.separator or None,
        "header": table.header is not None if reading.columns else None,
        "title_lines": table.titles,
        "kind": data.schema.kind,
        "events": len(data),
        "skipped": sum(reading.dropped.values()),
        "duplicates": len(data) - distinct,
        "repeats": distinct - len(pairs),
        "users": len(data.users),
        "items": len(data.items),
        "density": len(pairs) / max(len(data.users) * len(data.items), 1),
        "items_per_user": _range(pairs.lengths),
        "users_per_item": _range(np.bincount(pairs.item, minlength=len(data.items))),
        "values": [_values(data, column) for column in range(len(data.schema.names))],
        "time": None if data.time is None or np.isnan(data.time).all() else _times(data.time),
        "first_rows": data.take(np.arange(min(5, len(data))))
        .to_frame()
        .drop("order", strict=False)
        .to_dicts(),
    }


def _range(counts: Ints) -> dict[str, int]:
    counts = counts if len(counts) else np.zeros(1)
    return {"min": int(counts.min()), "median": int(np.median(counts)), "max": int(counts.max())}


def _values(data: Interactions, column: int) -> dict[str, Any]:
    values = data.values[:, column]
    failed = (values < 0) & (data.schema.kind == "qos")
    usable = values[~np.isnan(values) & ~failed]
    return {
        "name": data.schema.names[column],
        "better": data.schema.better[column],
        **{
            name: float(getattr(np, name)(usable)) if len(usable) else None
            for name in ("min", "median", "mean", "max")
        },
        "empty": int(np.isnan(values).sum()),
        "failed": int(failed.sum()),
    }


def _times(time: Floats) -> dict[str, Any]:
    first, last = (
        datetime.fromtimestamp(0, UTC) + timedelta(seconds=int(of(time)))
        for of in (np.nanmin, np.nanmax)
    )
    undated = int(np.isnan(time).sum())
    return {"first": first.isoformat(), "last": last.isoformat(), "undated": undated}

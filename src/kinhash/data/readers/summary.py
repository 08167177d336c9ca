"""What `inspect` tells of some events."""

from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.data.readers.events import Reading
from kinhash.kernels.arrays import Floats, Ints


def summarise(reading: Reading) -> dict[str, Any]:
    """How a source was understood and what it holds, as plain values."""
    data = reading.data
    pairs, distinct = data.pairs, len(data.ordered)
    return {
        "source": reading.name,
        "separator": reading.separator,
        "header": reading.header,
        "title_lines": reading.titles,
        "columns": reading.columns,
        "kind": data.schema.kind,
        "events": len(data),
        "skipped": reading.skipped,
        "duplicates": len(data) - distinct,
        "repeats": distinct - len(pairs),
        "users": len(data.users),
        "items": len(data.items),
        "density": len(pairs) / (len(data.users) * len(data.items)),
        "items_per_user": _range(pairs.lengths),
        "users_per_item": _range(np.bincount(pairs.item, minlength=len(data.items))),
        "values": [_values(data, column) for column in range(len(data.schema.names))],
        "time": None if data.time is None or np.isnan(data.time).all() else _times(data.time),
        "first_rows": data.take(np.arange(min(5, len(data)))).to_frame().to_dicts(),
    }


def _range(counts: Ints) -> dict[str, int]:
    return {"min": int(counts.min()), "median": int(np.median(counts)), "max": int(counts.max())}


def _values(data: Interactions, column: int) -> dict[str, Any]:
    values = data.values[:, column]
    failed = (values < 0) & (data.schema.kind == "qos")
    usable = values[~np.isnan(values) & ~failed]
    statistics: dict[str, Any] = {
        "min": np.min,
        "median": np.median,
        "mean": np.mean,
        "max": np.max,
    }
    return {
        "name": data.schema.names[column],
        "better": data.schema.better[column],
        **{name: float(of(usable)) if len(usable) else None for name, of in statistics.items()},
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

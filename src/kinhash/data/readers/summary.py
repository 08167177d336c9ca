"""Events with an account of how their source was understood, and what `inspect` tells of them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.interactions import Interactions
from kinhash.data.readers.table import Table
from kinhash.kernels.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Reading:
    """Events, and how their source was understood."""

    data: Interactions
    table: Table = field(repr=False)  # the source, without its cells
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role, and "unused"
    dropped: dict[str, int] = field(default_factory=dict)  # rows, by their cause
    extra: pl.Series | None = None  # each event's text in the column that `keep` named

    def account(self) -> dict[str, Any]:
        """The roles that were taken, and what became of the rows that are no plain events."""
        data, returns = self.data, self.data.returns.is_return if self.data.returns else None
        return {
            "columns": self.columns,
            "dropped": self.dropped,
            "returns": 0 if returns is None else int(returns.sum()),
            "guests": int(data.users.guests.sum()),
            "unwanted": int((data.values < 0).sum()) if data.schema.kind == "implicit" else 0,
            "unrated": int(np.isnan(data.values).all(axis=1).sum()),
        }


def summarise(reading: Reading) -> dict[str, Any]:
    """How a source was understood and what it holds, as plain values."""
    data, table = reading.data, reading.table
    pairs, distinct = data.pairs, len(data.ordered)
    first_rows = data.take(np.arange(min(5, len(data)))).to_frame().drop("order", strict=False)
    return reading.account() | {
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
        "time": None if np.isnan(data.times).all() else _times(data.times),
        "first_rows": first_rows.to_dicts(),
    }


def _range(counts: Ints) -> dict[str, int]:
    counts = counts if len(counts) else np.zeros(1)
    return {"min": int(counts.min()), "median": int(np.median(counts)), "max": int(counts.max())}


def _values(data: Interactions, column: int) -> dict[str, Any]:
    values = data.values[:, column]
    failed = (values < 0) & (data.schema.kind == "qos")
    usable = pl.Series(values[~failed], nan_to_null=True)
    return {
        "name": data.schema.names[column],
        "better": data.schema.better[column],
        **{name: getattr(usable, name)() for name in ("min", "median", "mean", "max")},
        "empty": usable.null_count(),
        "failed": int(failed.sum()),
    }


def _times(time: Floats) -> dict[str, Any]:
    epoch, ends = datetime.fromtimestamp(0, UTC), (np.nanmin(time), np.nanmax(time))
    first, last = ((epoch + timedelta(seconds=int(end))).isoformat() for end in ends)
    return {"first": first, "last": last, "undated": int(np.isnan(time).sum())}

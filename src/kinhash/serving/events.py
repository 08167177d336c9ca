"""The rows of `/v1/events`: checked request by request, and made into events commit by commit."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC

import numpy as np

from kinhash.data.ids import Id
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.rows import check_row, log_of, type_key
from kinhash.errors import KinhashError
from kinhash.models.criteria import column_of
from kinhash.serving import bodies


@dataclass(frozen=True)
class Rows:
    """One request's events, each as user, item, values, time, order and type."""

    schema: Schema
    cells: list[tuple[Id | None, Id, list[float], float, Id | None, str | None]]

    def __len__(self) -> int:
        return len(self.cells)


def checked(rows: Sequence[bodies.Row], schema: Schema) -> Rows:
    """A request's rows as events of this schema, without those that count for nothing."""
    cells, now = [], time.time()
    for at, row in enumerate(rows):
        try:
            check_row(schema, row.user, row.item, row.order, row.event)
            values = _values(row, schema)
        except KinhashError as error:
            raise KinhashError(f"rows.{at}: {error}") from None
        if schema.kind == "implicit":
            weight = 1 if row.event is None else schema.weights[type_key(row.event)]
            if values[0] * weight == 0 or max(values[0], weight) < 0:
                continue
        if row.time is None:
            when = now + at * 1e-6  # Like events with one time would count once.
        else:
            when = row.time.replace(tzinfo=row.time.tzinfo or UTC).timestamp()
        cells.append((row.user, row.item, values, when, row.order, row.event))
    return Rows(schema, cells)


def log_of_all(requests: Sequence[Rows]) -> Interactions:
    """The rows of several requests in order, as one log."""
    cells = [cell for rows in requests for cell in rows.cells]
    users, items, values, times, orders, types = zip(*cells, strict=True)
    schema = requests[-1].schema
    return log_of(schema, users, items, np.array(values), np.array(times), orders, types)


def _values(row: bodies.Row, schema: Schema) -> list[float]:
    """One for each of the model's values, with NaN for those left out."""
    found = [math.nan] * len(schema.names)
    lone = None if len(schema.names) == 1 else "value"  # Among several, no name is a guess.
    for name, value in [(lone, row.value), *(row.model_extra or {}).items()]:
        if value is not None:
            found[column_of(schema.names, name)] = value
    if not all(map(math.isnan, found)):
        return found
    if schema.kind == "implicit":
        return [1.0]
    fields = " or ".join(f'"{name}"' for name in (schema.names if lone else ["value"]))
    raise KinhashError(f"an event of {schema} data needs a {fields}")

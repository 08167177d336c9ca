"""A table with one event a row, as a log of events and returns."""

import json
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.ids import Encoded, Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers import names
from kinhash.data.readers.cells import ids_of, is_marked, numbers_of
from kinhash.data.readers.guests import check_for_guests
from kinhash.data.readers.kinds import schema_for
from kinhash.data.readers.options import Options
from kinhash.data.readers.roles import Roles, assign, type_columns, unused
from kinhash.data.readers.selection import selected, types_of, weights_of
from kinhash.data.readers.summary import Reading
from kinhash.data.readers.table import Dialect, Table, as_text, listed, option, quoted
from kinhash.data.readers.times import times_of
from kinhash.data.rows import as_log
from kinhash.errors import KinhashError
from kinhash.kernels.threads import each


def from_long(
    table: Table, options: Options, dialect: Dialect, like: Schema | None, shared: bool
) -> Reading:
    """A reading whose `data` is still a log."""
    options = {**(_as_before(table, like, shared) if like else {}), **options}
    roles = assign(table, options)
    columns = {role: list(map(table.label, chosen)) for role, chosen in roles.items()}
    columns["unused"] = list(map(table.label, unused(table, roles)))
    schema = _schema(table, columns, options, like)
    if like is None and roles["event"]:
        _check_spelling(table, roles["event"][0], schema.weights)
    if shared:
        table = replace(table, owners=as_text(table.columns[(roles["user"] or roles["order"])[0]]))
    table, dropped = selected(table, roles, options, dialect, schema.kind == "implicit")
    log = _converted(table, roles, schema, dialect)
    if shared and table.separator in (",", ";"):
        _check_one_line_ids(table, roles["user"] + roles["item"], log)
    for at in roles["user"] if "guest" not in options else ():
        check_for_guests(table, at, log, is_first=like is None)
    empty = np.isnan(log.values).all(axis=1)
    for at in roles["value"] if dialect.unrated else ():
        empty &= ~is_marked(table.columns[at], dialect.unrated).to_numpy()
    nothing = (log.values[:, 0] == 0) & (schema.kind == "implicit")
    for cause, rows in (("with no value", empty), ("with a 0 or a no", nothing)):
        dropped[cause] = int(np.count_nonzero(rows))
    if not (filled := ~(empty | nothing)).all():
        log, table = log.take(filled).trimmed(), table.where(pl.Series(filled))
    extra = as_text(table.columns[table.find(options["keep"])]) if "keep" in options else None
    return Reading(log, table, columns, +dropped, extra)


def _as_before(table: Table, like: Schema, shared: bool) -> Options:
    """The options that read later rows as the first were."""
    header, before = set(table.header or ()), json.loads(like.reading)
    found: dict[str, Any] = {}
    if "order" in before and len(orders := table.named(names.ORDERS)) == 1:
        found["order"] = orders[0]
    if len(like.names) > 1 or table.look_up(like.names[0]) is not None:
        found["value"] = like.names if header else range(2, 2 + len(like.names))
    if like.headings and set(like.headings[:2]) - {""} <= header:
        passed_over = header.intersection(like.headings[3:])
        if names.ANY_TIME.intersection(map(names.plain, passed_over)):
            found["time"] = False
        if like.kind == "implicit" and like.names == ("value",) and passed_over:
            found["value"] = list({"value"} & header - passed_over)
        columns = {role: before.get(role, "") for role in ("order", "event")}
        columns |= zip(("user", "item", "time"), like.headings, strict=False)
        found |= {role: n for role, n in columns.items() if n is False or n in header - {""}}
    if before.get("event") in header:
        found["event"] = before["event"]
    if like.weights and (found.get("event") or _has_types(table, shared)):
        found["events"] = like.weights
    return found


def _has_types(table: Table, shared: bool) -> bool:
    """Known by its cells alone, a column of types would weigh shared rows because of one user's."""
    among = table.named(names.EVENTS) if shared else range(len(table.columns))
    return bool(type_columns(table, among))


def _schema(
    table: Table, columns: dict[str, list[str]], options: Options, like: Schema | None
) -> Schema:
    """The schema, with all that `_as_before` needs."""
    values = ["value"] if table.header is None and len(columns["value"]) == 1 else columns["value"]
    if table.header and "value" in options:  # Callers will ask by their own spelling.
        both = zip(options["value"], values, strict=True)
        values = [label if str(given).isdecimal() else given for given, label in both]
    if like is None or not values:
        headings = [(columns[role] or [""])[0] for role in ("user", "item", "time")]
        headings += columns["unused"] + columns["returns"]
        schema = schema_for(table.name, values, options)
        schema = replace(schema, headings=tuple(headings) if table.header else ())
    if like is not None and max(len(values), 1) != len(like.names):
        raise KinhashError(f"cannot add {len(values)} values a row to {like} data")
    schema = like or schema
    reading = json.loads(schema.reading)
    reading |= {name: options[name] for name in ("guest", "unrated", "event") if name in options}
    reading |= {role: columns[role][0] for role in ("order", "event") if columns[role]}
    weights = options.get("events", schema.weights)
    return replace(schema, reading=json.dumps(reading), weights=weights)


def _check_one_line_ids(table: Table, columns: list[int], log: Interactions) -> None:
    """Where a writer does not quote, two stray quotes make one cell of the rows between them."""
    if any("\n" in "".join(ids.texts) for ids in (log.users, log.items) if not ids.numeric):
        for at in columns:
            broken = table.columns[at].str.contains("\n", literal=True).fill_null(False)
            table.refuse(broken, at, "is an id of several lines; double any quote inside a cell")


def _check_spelling(table: Table, at: int, weights: dict[str, float]) -> None:
    """Types may be left out, but one that is named and absent beside them is likely misspelled."""
    present = set(types_of(table, at).drop_nulls().unique())
    if (absent := weights.keys() - present) and (others := present - weights.keys()):
        raise KinhashError(
            f"{table.name} has no {quoted(min(absent))}, and events= leaves out "
            f"{listed(sorted(others))}; mend the name, or weigh them 0"
        )


def _converted(table: Table, roles: Roles, schema: Schema, dialect: Dialect) -> Interactions:
    jobs: list[Callable[[], Any]] = []
    jobs += [partial(_ids, table, roles[role]) for role in ("user", "item", "order")]
    jobs += [partial(numbers_of, table, at, dialect) for at in roles["value"]]
    jobs += [partial(times_of, table, at, dialect) for at in roles["time"]]
    users, items, orders, *columns = each(operator.call, jobs)
    time = columns.pop() if roles["time"] else None
    time = None if time is None or np.isnan(time).all() else time
    columns = columns or [np.ones(len(table))]
    for at in roles["returns"]:
        negative = as_text(table.columns[at]).str.contains(r"^[-(\u2212][\d.,]*[1-9]|\d-$")
        columns[0][negative.fill_null(False).to_numpy()] = -1
    values = np.stack(columns, axis=1) if len(columns) > 1 else columns[0][:, None]
    advice = f"skip such rows with {option('missing', '')}, or count each once with"
    for at in roles["value"] if schema.kind == "implicit" and "" not in dialect.missing else ():
        table.refuse(~table.filled(at), at, f"the count is empty; {advice} {option('value', [])}")
    weights = [weights_of(table, at, schema.weights).to_numpy() for at in roles["event"]]
    return as_log(schema, users, items, orders if roles["order"] else None, values, time, *weights)


def _ids(table: Table, column: list[int]) -> Encoded:
    """`ids_of`, with -1 for each empty cell, and throughout if there is no column."""
    if not column:
        return Ids.of([]), np.broadcast_to(np.int32(-1), len(table))
    if (filled := table.filled(column[0])).all():
        return ids_of(table, column[0])
    positions = np.full(len(table), -1, dtype=np.int32)
    ids, positions[filled.to_numpy()] = ids_of(table.where(filled), column[0])
    return ids, positions

"""A table with one event a row, as a log of events and returns."""

from __future__ import annotations

import json
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers import names
from kinhash.data.readers.cells import (
    Notation,
    as_text,
    as_words,
    ids_of,
    is_filled,
    is_marked,
    numbers_of,
)
from kinhash.data.readers.kinds import schema_for
from kinhash.data.readers.names import plain
from kinhash.data.readers.roles import Roles, assign
from kinhash.data.readers.table import Column, Table, listed, option, quoted
from kinhash.data.readers.times import times_of
from kinhash.data.rows import in_orders, weighed, with_guests
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.threads import each

_REMEMBERED = ("order", "event", "guest", "unrated", "where")
_UNDONE = "cancel|refund|fail|void|return"  # in an order's status


@dataclass(frozen=True, eq=False)
class Reading:
    """Events, and how their source was understood."""

    data: Interactions
    table: Table = field(repr=False)  # the source, without its cells
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role, and "unused"
    dropped: dict[str, int] = field(default_factory=dict)  # rows, by their cause
    extra: pl.Series | None = None  # each event's text in the column that `keep` named


def from_long(
    table: Table,
    options: Mapping[str, Any],
    like: Schema | None,
    keep: Column | None,
    lasting: bool,
) -> Reading:
    """A reading whose `data` is still a log."""
    ignored = [] if keep is None else [keep]
    if like is not None:
        options, ignored = _as_before(table, options, like)
    notation, dropped = Notation.of(options), Counter[str]()

    def without(rows: pl.Series, cause: str) -> Table:
        dropped[cause] += int(rows.sum())
        return table.where(~rows)

    roles = assign(table, options, [*ignored, *options.get("where", ())])
    schema = _schema(table, roles, options, like)
    for name, cells in options.get("where", {}).items():
        table = without(~_matching(table, table.find(name), cells), "left out by where=")
    if "event" in roles.of:
        unweighed = _weights(table, roles.of["event"], schema, like is None) == 0
        table = without(pl.Series(unweighed), "of a type with no weight")
    if schema.kind == "implicit":
        _check_status(table, options)
    table = _without_guest_marks(table, roles, options)
    for role, cause in _may_lack(table, roles, notation).items():
        nameless = ~is_filled(table.columns[roles.of[role]])
        if role == "user" and "order" in roles.of:
            nameless &= ~is_filled(table.columns[roles.of["order"]])
        if cause is None:
            advice = f"fill it in, or skip such rows with {option('missing', '')}"
            table.refuse(nameless, roles.of[role], f"the id is missing; {advice}")
        table = without(nameless, cause or "")
    if lasting:
        owners = table.columns[roles.of.get("user", roles.of.get("order", 0))]
        table = replace(table, owners=as_text(owners))

    log = _converted(table, roles, schema, notation, options.get("time_format"))
    empty = np.isnan(log.values).all(axis=1)
    for at in roles.values if notation.unrated and roles.values else ():
        empty &= ~is_marked(table.columns[at], notation.unrated).to_numpy()
    nothing = (log.values[:, 0] == 0) & (schema.kind == "implicit")
    dropped.update({"with no value": int(empty.sum()), "with a 0 or a no": int(nothing.sum())})
    filled = ~(empty | nothing)
    columns = {role: [table.label(at)] for role, at in roles.of.items()}
    columns["value"] = list(map(table.label, roles.values or ()))
    columns["unused"] = [table.label(at) for at in roles.unused(table) if at != roles.sign]
    if roles.sign is not None:
        columns["returns"] = [table.label(roles.sign)]
    extra = None if keep is None else as_text(table.columns[table.find(keep)]).filter(filled)
    return Reading(
        log if filled.all() else log.take(filled).trimmed(), table, columns, +dropped, extra
    )


def _as_before(
    table: Table, options: Mapping[str, Any], like: Schema
) -> tuple[dict[str, Any], list[Column]]:
    """Options that read later rows as the first were, and the columns passed over back then."""
    header, before = table.header or (), json.loads(like.reading)
    found: dict[str, Any] = {"later": True} | ({"events": like.weights} if like.weights else {})
    found |= {name: before[name] for name in ("guest", "unrated") if name in before}
    if "order" in before and len(orders := table.named(names.ORDERS)) == 1:
        found["order"] = orders[0]
    unused: list[Column] = []
    if like.headings and set(like.headings[:2]) - {""} <= set(header):
        user, item, time, *unused = like.headings
        named = {"user": user, "item": item, "time": time} | before
        found |= {role: n for role, n in named.items() if n is False or (n and n in header)}
        found["where"] = {n: v for n, v in before.get("where", {}).items() if n in header}
    if len(like.names) > 1:
        found["value"] = like.names if header else range(2, 2 + len(like.names))
    elif header and like.names[0] not in unused and table.look_up(like.names[0]) is not None:
        found["value"] = like.names
    return found | dict(options), unused


def _schema(table: Table, roles: Roles, options: Mapping[str, Any], like: Schema | None) -> Schema:
    values = list(map(table.label, roles.values or ()))
    # The caller's spelling is the one that they will ask by.
    spelled = {plain(name): name for name in options.get("value", ()) if isinstance(name, str)}
    if len(spelled) == len(values):
        values = [spelled.get(plain(name), name) for name in values]
    if table.header is None and len(values) == 1:
        values = ["value"]
    remembered = {name: options[name] for name in _REMEMBERED if name in options}
    remembered |= {role: table.label(roles.of[role]) for role in roles.of.keys() & _REMEMBERED}
    remembered["where"] = {
        table.label(table.find(n)): v for n, v in options.get("where", {}).items()
    }
    headings = [table.label(roles.of[r]) if r in roles.of else "" for r in ("user", "item", "time")]
    headings += map(table.label, roles.unused(table))
    if like is None or not values:
        schema = schema_for(table.name, values, options)
        schema = replace(schema, headings=tuple(headings) if table.header else ())
    if like is not None and len(values or ["value"]) != len(like.names):
        raise KinhashError(f"cannot add {len(values)} values a row to {like} data")
    reading = json.dumps(remembered)
    return replace(like or schema, reading=reading, weights=options.get("events", {}))


def _matching(table: Table, at: int, wanted: tuple[str, ...]) -> pl.Series:
    """The cells that equal any of these. A lone bound such as ">0" compares numbers."""
    bounds = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
    for sign, holds in bounds.items() if len(wanted) == 1 else ():
        bound = pl.Series([wanted[0].removeprefix(sign).strip()]).cast(pl.Float64, strict=False)[0]
        if wanted[0].startswith(sign) and bound is not None:
            return pl.Series(holds(numbers_of(table, at, Notation()), bound))
    return is_marked(table.columns[at], wanted)


def _weights(table: Table, at: int, schema: Schema, check: bool = False) -> Floats:
    """Each row's weight, which is 0 for a type that has none."""
    types = as_words(table.columns[at]).str.replace(r"^(\d+)\.0$", "$1")
    present = set(types.drop_nulls().unique())
    # Types may be left out, but one that is named and absent beside them is likely misspelled.
    if check and (absent := schema.weights.keys() - present) and present - schema.weights.keys():
        raise KinhashError(
            f"{table.name} has no {quoted(min(absent))}, and events= leaves out "
            f"{listed(sorted(present - schema.weights.keys()))}; mend the name, or weigh them 0"
        )
    return types.replace_strict(schema.weights, default=0, return_dtype=pl.Float64).to_numpy()


def _check_status(table: Table, options: Mapping[str, Any]) -> None:
    """Ask before a cancelled or refunded order counts as a purchase."""
    decided = list(map(table.find, options.get("where", ())))
    for at, name in enumerate(table.header or ()):
        if plain(name).endswith("status") and at not in decided:
            states = as_words(table.columns[at]).fill_null("").unique().sort()
            if (undone := states.str.contains(f"^(wc-)?({_UNDONE})")).any():
                advice = option("where", {name: states.filter(~undone).head(20).to_list()})
                raise KinhashError(
                    f"{table.name}: {quoted(name)} marks rows as {listed(states.filter(undone))}; "
                    f"name the states that count, as in {advice}"
                )


def _without_guest_marks(table: Table, roles: Roles, options: Mapping[str, Any]) -> Table:
    """With an empty user where `guest=` says so. Some shops give all guests the customer 0."""
    if (at := roles.of.get("user")) is None:
        return table
    columns, emails = list(table.columns), table.named(names.EMAILS)
    if "guest" in options:
        marked = is_marked(columns[at], options["guest"])
        cells = columns[at] if columns[at].dtype.is_numeric() else as_text(columns[at])
        columns[at] = cells.set(marked, None)
    elif emails or plain(table.label(at)).startswith("customeruser"):
        zero = is_marked(columns[at], ("0",))
        if not emails or as_text(columns[emails[0]]).filter(zero).n_unique() > 1:
            advice = f"if so, pass {option('guest', 0)}, and otherwise {option('guest', '')}"
            table.refuse(zero, at, f"may stand for every guest; {advice}")
    return replace(table, columns=columns)


def _may_lack(table: Table, roles: Roles, notation: Notation) -> dict[str, str | None]:
    """For the item and the user, why a row without one is dropped, or None if it may not be."""
    causes = {r: f"with no {r}" if "" in notation.missing else None for r in ("item", "user")}
    orders = [] if "order" in roles.of else table.named(names.ORDERS)
    if orders:
        hint = option("order", table.label(orders[0]))
        causes["user"] = f"with no user, which {hint} would read as guests'"
    return {role: cause for role, cause in causes.items() if role in roles.of}


def _converted(
    table: Table, roles: Roles, schema: Schema, notation: Notation, time_format: str | None
) -> Interactions:
    counted = roles.values or ([] if roles.sign is None else [roles.sign])
    jobs: list[Callable[[], Any]] = [
        partial(_ids_or_none, table, roles.of.get(role)) for role in ("user", "item", "order")
    ]
    jobs += [partial(numbers_of, table, at, notation) for at in counted]
    if "time" in roles.of:
        jobs.append(partial(times_of, table, roles.of["time"], notation, time_format))
    users, (items, item), orders, *columns = each(operator.call, jobs)
    time = columns.pop() if "time" in roles.of else None
    time = None if time is None or np.isnan(time).all() else time
    if not roles.values:
        columns = [np.where(columns[0] < 0, -1.0, 1.0) if columns else np.ones(len(table))]
    values = np.stack(columns, axis=1) if len(columns) > 1 else columns[0][:, None]
    users, user = with_guests(*users, *orders)
    log = Interactions(users, items, user, item, values, schema, time)
    if "order" in roles.of:
        log = in_orders(log, *orders)
    if schema.kind != "implicit":
        return log
    if roles.values and "" not in notation.missing:
        advice = f"skip such rows with {option('missing', '')}, or count each row once with "
        empty = ~is_filled(table.columns[counted[0]])
        table.refuse(empty, counted[0], f"the count is empty; {advice}{option('value', [])}")
    return weighed(log, _weights(table, roles.of["event"], schema) if "event" in roles.of else None)


def _ids_or_none(table: Table, at: int | None) -> tuple[Ids, Ints]:
    """`ids_of`, with -1 for each empty cell."""
    if at is not None and (filled := is_filled(table.columns[at])).all():
        return ids_of(table, at)
    ids, positions = Ids.of([]), np.full(len(table), -1, dtype=np.int32)
    if at is not None:
        ids, positions[filled.to_numpy()] = ids_of(table.where(filled), at)
    return ids, positions

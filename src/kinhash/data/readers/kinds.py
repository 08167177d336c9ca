"""The options of `read`, checked once, and what they and a source's names say of its values."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from numbers import Real
from typing import Any, get_args

from kinhash.data import limits
from kinhash.data.interactions import Better, Kind, Schema
from kinhash.data.readers.names import COUNTS, MEASURES, QUANTITIES, YES_OR_NO, plain
from kinhash.data.readers.options import Options, ReadOptions
from kinhash.data.readers.table import Column, option, quoted
from kinhash.data.rows import type_key
from kinhash.errors import KinhashError

_ONLY_LONG = {"item", "time", "order", "event", "events", "where", "guest", "unrated", "keep"}
# The options that each layout has no use for, and the kind that some options need.
_UNFIT = {
    "long": {"user_ids", "item_ids"},
    "wide": _ONLY_LONG,
    "lists": _ONLY_LONG | {"user_ids", "item_ids", "value", "better"},
    "baskets": _ONLY_LONG | {"user_ids", "item_ids", "value", "better"},
}
_KIND_OF = {"failed": "qos", "timeout": "qos", "unrated": "ratings", "events": "implicit"}
_CHOICES = {"kind": get_args(Kind), "layout": tuple(_UNFIT), "decimal": (".", ",")}


def checked_options(given: Options, like: Schema | None, keep: Column | None) -> Options:
    """Those that are set, with `value` as a list and with marks as tuples of text."""
    known = list(ReadOptions.__annotations__)
    for name in given.keys() - known:
        near = get_close_matches(name, known, n=1, cutoff=0.4) or known
        raise KinhashError(f"read has no option {name}=; try {', '.join(near)}")
    options = {name: value for name, value in {**given, "keep": keep}.items() if value is not None}
    for name, allowed in _CHOICES.items():
        if options.get(name, allowed[0]) not in allowed:
            raise KinhashError(f"{name} is {quoted(options[name])}; choose {' or '.join(allowed)}")
    for name in options.keys() & _UNFIT[layout := options.get("layout", "long")]:
        if layout == "long":
            raise KinhashError(f"lists of ids label a matrix; pass {option('layout', 'wide')}")
        raise KinhashError(f'layout "{layout}" has no column for {name}=; write one event a row')
    if like is not None and options.setdefault("kind", like.kind) != like.kind:
        raise KinhashError(f"cannot add {options['kind']} data to {like} data")
    for name in options.keys() & _KIND_OF.keys():
        if options.setdefault("kind", _KIND_OF[name]) != _KIND_OF[name]:
            raise KinhashError(f"{option(name)} goes with {option('kind', _KIND_OF[name])}")
    if layout in ("lists", "baskets") and options.get("kind", "implicit") != "implicit":
        raise KinhashError(f"{layout} hold no values, which {options['kind']} data needs")
    if "value" not in options and isinstance(options.get("better"), Mapping):
        options["value"] = list(options["better"])
    if isinstance(options.get("value"), str | int):
        options["value"] = [options["value"]]
    if "events" in options:
        options["events"] = _weights(options["events"])
    if not isinstance(where := options.get("where", {}), Mapping):
        raise KinhashError(f"name each column, as in {option('where', {'Country': 'Peru'})}")
    options["where"] = {name: _marks(cells) for name, cells in where.items()}
    before = json.loads(like.reading) if like and layout == "long" else {}
    options = {name: before[name] for name in before.keys() & {"guest", "unrated"}} | options
    marked = options.keys() & {"missing", "failed", "unrated", "guest"}
    return options | {name: _marks(options[name]) for name in marked}


def _marks(given: Any) -> tuple[str, ...]:
    """One cell that a caller names, or several, as text."""
    single = isinstance(given, str) or not isinstance(given, Iterable)
    return tuple(str(mark).strip() for mark in ([given] if single else given) if mark is not None)


def schema_for(source: str, names: list[str], options: Options) -> Schema:
    """The schema of values with these names."""
    kind, better = options.get("kind"), options.get("better")
    if not names and kind in ("ratings", "qos"):
        raise KinhashError(f"{source} has no column of values, which {kind} data needs")
    if kind == "implicit" or not names or (kind is None and plain(names[0]) in YES_OR_NO):
        if len(names) > 1 or better is not None:
            raise KinhashError("implicit data has at most one value, a count, and no better=")
        return Schema("implicit", tuple(names or ["value"]))
    directions = _directions(names, better)
    meanings = {
        COUNTS | QUANTITIES: f"if it counts purchases or plays, pass {option('kind', 'implicit')}",
        MEASURES: f"if it measures calls, pass {option('kind', 'qos')} with "
        f'{option("better", "lower")} or "higher"',
    }
    for known, advice in meanings.items():
        if kind is None and (doubtful := [name for name in names if plain(name) in known]):
            raise KinhashError(
                f"{source}: what does {quoted(doubtful[0])} hold? {advice.capitalize()}; "
                f"if it is a rating, {option('kind', 'ratings')}"
            )
    if None in directions and kind == "qos":
        raise KinhashError(
            f"is a lower or a higher {quoted(names[directions.index(None)])} better? "
            f'Say so with {option("better", "lower")} or "higher"'
        )
    if "lower" in directions and kind != "qos":
        raise KinhashError(f"a higher rating is better; otherwise pass {option('kind', 'qos')}")
    timeout = options.get("timeout")
    if timeout is not None and not (_is_number(timeout) and timeout > 0 and "lower" in directions):
        raise KinhashError(f"{option('timeout')} is above 0, for a value where lower is better")
    ways = tuple(way or "higher" for way in directions)
    schema = Schema(kind or "ratings", tuple(names), ways)
    return replace(schema, timeout=float(timeout), timed=ways.index("lower")) if timeout else schema


def _weights(events: Any) -> dict[str, float]:
    """The option `events`, as `Schema.weights` holds it."""
    if not isinstance(events, Mapping) or not events or not all(map(_is_number, events.values())):
        raise KinhashError(f"give each type a number, as in {option('events', {'view': 1})}")
    return {type_key(name): float(weight) for name, weight in events.items()}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and abs(float(value)) <= limits.VALUE


def _directions(names: list[str], better: Any) -> list[Better | None]:
    if not isinstance(better, Mapping):
        better = dict.fromkeys(names, better)
    ways = {plain(str(name)): way for name, way in better.items()}
    if strangers := ways.keys() - set(map(plain, names)):
        raise KinhashError(f"better= names {quoted(min(strangers))}, which is not among the values")
    for way in ways.values():
        if way not in (None, *get_args(Better)):
            raise KinhashError(f'better is {quoted(way)}; choose "lower" or "higher"')
    return [ways.get(plain(name)) for name in names]

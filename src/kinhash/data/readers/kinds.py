"""What a source's values mean, from their names and the caller's options."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, get_args

from kinhash.data import limits
from kinhash.data.interactions import Better, Schema
from kinhash.data.readers.names import COUNTS, MEASURES, QUANTITIES, YES_OR_NO, plain
from kinhash.data.readers.table import option, quoted
from kinhash.data.rows import type_key
from kinhash.errors import KinhashError


def schema_for(source: str, names: list[str], options: Mapping[str, Any]) -> Schema:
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
    return Schema(kind or "ratings", tuple(names), ways, timeout=timeout and float(timeout))


def checked_weights(events: Any) -> dict[str, float]:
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

"""Checks of single terms of an agreement. Each returns the term in its one stored form."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from numbers import Real
from typing import Any, get_args

from kinhash.data.ids import Ids
from kinhash.data.recency import seconds
from kinhash.errors import KinhashError

MOST_MEMBERS = 1000
HEX_32 = re.compile(r"[0-9a-f]{64}")


def catalogue(items: Any) -> Ids | None:
    if items is None:
        return None
    if hasattr(items, "columns"):  # Iterating over a frame would give its columns' names.
        from kinhash.data.readers.side_tables import read_ids

        items = read_ids(items)
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise KinhashError(f"items is {items!r}; give the catalogue's ids, as a list or a column")
    if not len(ids := Ids.of(items)):
        raise KinhashError("the catalogue is empty; give the ids of the items to share")
    return ids


def categories(given: Any, items: Ids | None) -> dict[str, list[str]]:
    """Each category's ids as text, in one order. Those outside the catalogue must stay local."""
    lists: Any = given.values() if isinstance(given, Mapping) else [None]
    if not all(isinstance(ids, Iterable) and not isinstance(ids, str | bytes) for ids in lists):
        raise KinhashError('categories maps names to ids, as in {"tea": ["assam", "sencha"]}')
    found = {}
    for name, ids in zip(given, map(Ids.of, lists), strict=True):
        shared = ids if items is None else ids.take(items.positions(ids) >= 0)
        found[str(name)] = shared.one_spelling().texts
    listed = list(chain(*found.values()))
    if len(found) < len(given) or len(Ids.of(listed).one_spelling()) < len(listed):
        raise KinhashError("an item or a name is in categories twice; give each item one category")
    return {name: found[name] for name in sorted(found) if found[name]}


def members(keys: Mapping[str, str]) -> dict[str, str]:
    if len(keys) > MOST_MEMBERS:
        raise KinhashError(f"{len(keys):,} members are too many; the limit is {MOST_MEMBERS:,}")
    for name, key in keys.items():
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
            raise KinhashError(f"{name!r} cannot name a member; give 1 to 200 visible characters")
        if not (isinstance(key, str) and HEX_32.fullmatch(key)):
            raise KinhashError(
                f'the key of "{name}" is not 64 hexadecimal digits; `kinhash node status` prints it'
            )
    if len(set(keys.values())) < len(keys):
        raise KinhashError("two members have the same key; each needs a node of its own")
    return dict(sorted(keys.items()))


def each_value(term: Any, check: Callable[[Any], Any]) -> Any:
    """A term that is given once, or for each value by name."""
    if isinstance(term, Mapping):
        return {str(name): check(one) for name, one in term.items()} or None
    return None if term is None else check(term)


def value_range(edges: Any) -> tuple[float, float]:
    try:
        low, high = (number("an end of value_range", edge) for edge in edges)
    except (TypeError, ValueError):
        raise KinhashError(f"value_range is {edges!r}; give two numbers, as in (1, 5)") from None
    if not low < high:
        raise KinhashError(f"value_range is {edges!r}; its first number must be the lower")
    return low, high


def number(name: str, value: Any) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < 1e100):
        raise KinhashError(f"{name} is {value!r}; give a finite number")
    return float(value)


def duration(name: str, value: Any) -> str:
    try:
        length = seconds(value)
    except (KinhashError, OverflowError):
        raise KinhashError(f'{name} is {value!r}; give a length such as "10min" or "30d"') from None
    return value.strip() if isinstance(value, str) else f"{length:f}s"


def choice(name: str, value: Any, choices: Any) -> Any:
    if value not in get_args(choices):
        raise KinhashError(f"{name} is {value!r}; choose from: {', '.join(get_args(choices))}")
    return value

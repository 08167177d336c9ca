"""Reading what `simulate` is given for each platform."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.data.partitions import Partitions
from kinhash.data.readers.events import read
from kinhash.data.readers.side_tables import read_attributes
from kinhash.errors import KinhashError
from kinhash.federation.shareable import check_schema, in_agreed_order
from kinhash.kernels.arrays import Floats
from kinhash.protocol.agreement import Agreement

Events: TypeAlias = Interactions | Partitions
V = TypeVar("V")


class ByName(dict[Any, V]):
    """Values under the platforms' names as they were given. `0` and `"0"` find the same one."""

    def __missing__(self, name: object) -> V:
        for given, value in self.items():
            if str(given) == str(name):
                return value
        raise KeyError(name)


def read_platform(source: Any, terms: Agreement) -> Events:
    """A platform's data, read as the agreement describes it."""
    if isinstance(source, Interactions | Partitions):
        return source
    return read(source, **terms.read_options)


def open_terms(terms: Agreement, data: dict[str, Events]) -> dict[str, Any]:
    """The terms that the agreement leaves open, as the data has them."""
    filled = [events for events in data.values() if len(events)]
    if not filled and (terms.items is None or terms.kind is None):
        raise KinhashError("no platform has any events")
    taken: dict[str, Any] = {}
    if terms.items is None:
        taken["items"] = Ids.union(*(events.items for events in filled))
    if terms.kind is None:
        taken["kind"] = filled[0].schema.kind
    if terms.value_range is None and taken.get("kind", terms.kind) != "implicit" and filled:
        taken["value_range"] = _ranges(filled)
    completed = replace(terms, **taken)
    for name, events in data.items():
        try:
            check_schema(completed, events.schema)
        except KinhashError as error:
            raise KinhashError(f'platform "{name}": {error}') from error
    return taken


def _ranges(data: list[Events]) -> Any:
    names = data[0].schema.names
    # Data with other values is refused later, by the platform's name.
    alike = [one for one in data if len(one.schema.names) == len(names)]
    alike = [one for one in alike if len(names) == 1 or set(one.schema.names) == set(names)]
    edges = np.array([part for events in alike for part in events.map(_edges, names)])
    lows, highs = edges[:, 0].min(axis=0), edges[:, 1].max(axis=0)
    lows = np.where(lows <= highs, lows, 0)  # Nothing was measured.
    highs = np.where(highs > lows, highs, lows + np.abs(lows).clip(1))
    ranges = dict(zip(names, zip(lows, highs, strict=True), strict=True))
    return ranges if len(ranges) > 1 else ranges[names[0]]


def _edges(part: Interactions, names: tuple[str, ...]) -> tuple[Floats, Floats]:
    values = in_agreed_order(part, names).values
    measured = values >= 0 if part.schema.kind == "qos" else ~np.isnan(values)
    lowest = values.min(axis=0, where=measured, initial=np.inf)
    return lowest, values.max(axis=0, where=measured, initial=-np.inf)


def tables_of(given: Any, data: Mapping[str, Events]) -> dict[str, Attributes]:
    """Each platform's attribute table, from one for all or one for each by name."""
    if isinstance(given, Mapping) and all(str(name) in data for name in given):
        return {str(name): read_attributes(source) for name, source in given.items()}
    return {} if given is None else dict.fromkeys(data, read_attributes(given))


def own_users(tables: dict[str, Attributes], data: Mapping[str, Events]) -> dict[str, Attributes]:
    """Each platform's table without the users whom only the others have."""
    if not tables:
        return tables
    everyone = Ids.union(*(events.users for events in data.values()))
    return {
        name: table.without(everyone.without(data[name].users)) for name, table in tables.items()
    }

"""A member's own names for the catalogue's items."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.attributes import Attributes
from kinhash.data.ids import Id, Ids, as_id, id_key, merge_spellings
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Ints
from kinhash.schema import stored

_APART = "local:"
_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


@stored("local", "shared", "clashes", "numbered")
@dataclass(frozen=True, eq=False)
class ItemMap:
    """Takes local ids to the ids that a node's model and its syncs use, many to one, and back.

    Attributes:
        local: Local ids. Of several for one item, answers use the first.
        shared: The catalogue's id for each.
        clashes: A local id is also the catalogue's id of another item. Equal ids then prove
            nothing, so an id that the map does not list matches nothing in the catalogue.
        numbered: The platform's events give items as numbers, so its answers do too.
    """

    local: tuple[Id, ...] = ()
    shared: tuple[Id, ...] = ()
    clashes: bool = False
    numbered: bool = False

    @staticmethod
    def of(names: Mapping[Any, Id]) -> ItemMap:
        return ItemMap(tuple(names), tuple(names.values()))

    def against(self, catalogue: Ids | None, table: Attributes | None, items: Ids) -> ItemMap:
        """The map as it applies to a catalogue and to local `items`, with available ones first."""
        known = {*map(id_key, self.shared), *map(id_key, (self.local and catalogue) or ())}
        pairs = list(zip(self.local, self.shared, strict=True))
        clashes = any(id_key(own) in known and id_key(own) != id_key(to) for own, to in pairs)
        if table is not None and table.available is not None:
            withdrawn = table.ids.take(~table.available)
            pairs.sort(key=lambda pair: pair[0] in withdrawn)
        return replace(ItemMap.of(dict(pairs)), clashes=clashes, numbered=items.numeric)

    @cached_property
    def _inward(self) -> dict[str, Id]:
        return dict(zip(map(id_key, self.local), self.shared, strict=True))

    @cached_property
    def _outward(self) -> dict[str, Id]:
        return dict(zip(map(id_key, self.shared[::-1]), self.local[::-1], strict=True))

    def inward(self, item: Id) -> Id:
        """The model's id for a local one."""
        return self._inward.get(id_key(item), f"{_APART}{as_id(item)}" if self.clashes else item)

    def outward(self, items: Iterable[Id], asked: Iterable[Id] = ()) -> list[Id]:
        """Local ids for the model's. Where the caller `asked` about one, that one."""
        if not self.local:
            return list(items)
        own = {id_key(self.inward(item)): item for item in reversed(list(asked))}
        return [own.get(id_key(item), self._local_id(item)) for item in items]

    def _local_id(self, item: Id) -> Id:
        unlisted = str(item).removeprefix(_APART) if self.clashes else item
        own = self._outward.get(id_key(item), unlisted)
        return int(own) if self.numbered and _NUMBER.fullmatch(str(own)) else own

    def _encode(self, items: Ids) -> tuple[Ids, Ints]:
        return merge_spellings(*Ids.encode([self.inward(item) for item in items]))

    def events(self, events: Interactions) -> Interactions:
        """The same events under the model's ids."""
        if not self.local:
            return events
        events = events.log()
        items, moved = self._encode(events.items)
        return replace(events, items=items, item=moved[events.item])

    def changes(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Changes to items under the model's ids. Of several local ids, the one in use counts."""
        shared = [row | {"item": self.inward(row["item"])} for row in rows]
        in_use = self.outward(row["item"] for row in shared)
        return [
            changed
            for changed, row, own in zip(shared, rows, in_use, strict=True)
            if id_key(own) == id_key(row["item"])
        ]

    def table(self, table: Attributes | None, catalogue: Ids | None) -> Attributes | None:
        """An item table under the model's ids. Items that have no local id are unavailable."""
        nameless = [i for i in catalogue or () if self.clashes and id_key(i) not in self._outward]
        if not self.local or (table is None and not nameless):
            return table
        table = table or Attributes(Ids.of([]), ())
        items, moved = self._encode(table.ids)
        # Each item takes the row of the local id that answers use, or else of its first one.
        named = table.ids.positions(self.outward(items))
        rows = np.where(named >= 0, named, np.unique(moved, return_index=True)[1])
        table = table.without(table.ids.take(~np.isin(np.arange(len(table.ids)), rows)))
        everything = items.union(Ids.of(nameless))
        at = everything.positions([self.inward(item) for item in table.ids])
        available = np.zeros(len(everything), dtype=bool)
        available[at] = True if table.available is None else table.available
        columns = tuple(column.moved(at) for column in table.columns)
        return Attributes(everything, columns, available)

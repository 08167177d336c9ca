"""Merging changes of stock, prices and other attributes into a table of items."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from kinhash.data.attributes import Attribute, Attributes, as_label, tags_in
from kinhash.data.ids import Ids, as_id, check_id, check_text, id_key
from kinhash.data.readers.names import plain
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import scattered
from kinhash.models.catalogue import is_available


def merged(table: Attributes | None, changes: Any) -> Attributes:
    """The table with some changes. New items and attributes join, and those left out stay.

    Args:
        table: The attributes so far.
        changes: Whatever `read_attributes` takes, or a list of mappings that each have an "item".
            An empty cell or None clears an attribute.
    """
    table = table or Attributes(Ids.of([]), ())
    if isinstance(changes, list | tuple) and all(isinstance(row, Mapping) for row in changes):
        patches = _patches(changes)
    else:
        from kinhash.data.readers.side_tables import read_attributes

        patches = [read_attributes(changes)]
    for patch in patches:
        table = _patched(table.over(table.ids.union(patch.ids)), patch)
    return table


def _patches(rows: Sequence[Mapping[str, Any]]) -> list[Attributes]:
    """A table of all the rows' items, and one for each attribute over the rows that give it."""
    cells: dict[str, dict[str, Any]] = {}  # by attribute and item
    for at, row in enumerate(rows):
        if row.get("item") is None:
            raise KinhashError(f'change {at + 1} has no "item"; give the id under that key')
        item = id_key(check_id(as_id(row["item"])))
        for name, cell in row.items():
            cells.setdefault(str(name), {})[item] = cell
    check_text(cells)
    items = Attributes(Ids.of(list(cells.pop("item", {}).values())), ())
    return [items, *(_patch(name, by_item) for name, by_item in cells.items())]


def _patch(name: str, by_item: dict[str, Any]) -> Attributes:
    ids = Ids.of(list(by_item))
    cells = [by_item[text] for text in ids.texts]
    if plain(name) == "available":
        return Attributes(ids, (), np.array([is_available(name, cell) for cell in cells]))
    tags = [[as_label(name, tag) for tag in tags_in(cell)] for cell in cells]
    labels = [tag for own in tags for tag in own]
    check_text(labels)
    row = np.repeat(np.arange(len(ids)), list(map(len, tags)))
    numeric = all(isinstance(cell, Real | None) and not isinstance(cell, bool) for cell in cells)
    return Attributes(ids, (Attribute.of(name, row, np.arange(len(row)), labels, numeric),))


def _patched(table: Attributes, patch: Attributes) -> Attributes:
    """A table that has all of the patch's items, with the patch's cells in place of its own."""
    at, columns = table.ids.positions(patch.ids), {column.name: column for column in table.columns}
    stays = ~scattered(np.ones(len(at), dtype=bool), at, len(table.ids))
    for new in patch.columns:
        if (old := columns.get(new.name)) is None or not old.labels:
            columns[new.name] = new.moved(at)
            continue
        old.check_labels(new.labels)
        kept, numeric = stays[old.row], old.numbers is not None
        row = np.concatenate([old.row[kept], at[new.row]])
        label = np.concatenate([old.label[kept], new.label + len(old.labels)])
        columns[new.name] = Attribute.of(new.name, row, label, old.labels + new.labels, numeric)
    available = table.available
    if patch.available is not None:
        available = np.ones(len(stays), dtype=bool) if available is None else available.copy()
        available[at] = patch.available
    return Attributes(table.ids, tuple(columns.values()), available)

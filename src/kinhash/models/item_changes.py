"""Merging changes of stock, prices and other attributes into a table of items."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from kinhash.data.attributes import Attribute, Attributes
from kinhash.data.ids import Id, Ids, as_id, check_id, check_text
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, scattered

_AVAILABLE = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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
        table = _patched(table, patch)
    return table


def as_label(name: str, value: object) -> str:
    """A caller's value as a table's label, which is text."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return str(value).removesuffix(".0")
    if isinstance(value, str | date):
        return str(value).strip()
    raise KinhashError(f'"{name}" is given {value!r:.60}; an attribute is text or a finite number')


def as_number(name: str, label: str) -> float:
    """A label of a column of numbers, in which a date stands as its seconds since 1970."""
    with suppress(ValueError):
        if math.isfinite(number := float(label)):
            return number
    try:
        moment = datetime.fromisoformat(label)
    except ValueError:
        raise KinhashError(f'"{name}" holds numbers, and {label!r:.60} is none') from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _patches(rows: Sequence[Mapping[str, Any]]) -> list[Attributes]:
    """A table of all the rows' items, and one for each attribute over the rows that give it."""
    cells: dict[str, dict[str, Any]] = {}
    items: list[Id] = []
    for at, row in enumerate(rows):
        if row.get("item") is None:
            raise KinhashError(f'rows.{at}: a change to an item needs an "item"')
        items.append(check_id(as_id(row["item"])))
        for name, cell in row.items():
            if name != "item":
                cells.setdefault(str(name), {})[str(items[-1])] = cell
    check_text(cells)
    return [Attributes(Ids.of(items), ()), *(_patch(name, by) for name, by in cells.items())]


def _patch(name: str, by_item: dict[str, Any]) -> Attributes:
    ids = Ids.of(list(by_item))
    cells = [by_item[text] for text in ids.texts]
    if name.lower() == "available":
        words = ["true" if cell is None else as_label(name, cell).lower() for cell in cells]
        if stray := set(words) - _AVAILABLE.keys():
            raise KinhashError(f'"{name}" is {min(stray)!r:.60}; give true or false')
        return Attributes(ids, (), np.array([_AVAILABLE[word] for word in words]))
    entries = [(row, tag) for row, cell in enumerate(cells) for tag in _tags(name, cell)]
    check_text(tag for _, tag in entries)
    rows = np.array([row for row, _ in entries], dtype=np.int32)
    numeric = all(isinstance(cell, Real | None) and not isinstance(cell, bool) for cell in cells)
    tags = [tag for _, tag in entries]
    return Attributes(ids, (_column(name, rows, np.arange(len(tags)), tags, numeric),))


def _tags(name: str, cell: object) -> set[str]:
    if cell is None:
        return set()
    several = cell if isinstance(cell, list | tuple | set) else as_label(name, cell).split("|")
    return {as_label(name, tag) for tag in several} - {""}


def _column(name: str, row: Ints, label: Ints, labels: Sequence[str], numeric: bool) -> Attribute:
    """An attribute in its stored order, from entries whose `labels` may repeat or be unused."""
    used = np.flatnonzero(np.bincount(label, minlength=len(labels)))
    texts = [labels[at] for at in used.tolist()]
    if numeric:  # One number has one label, however it was written.
        texts = [as_label(name, as_number(name, text)) for text in texts]
    places = {text: at for at, text in enumerate(sorted(set(texts)))}
    moved = scattered(np.array([places[text] for text in texts], np.int32), used, len(labels))
    order = np.argsort(row.astype(np.int64) * len(places) + moved[label], kind="stable")
    numbers = np.array(list(places), dtype=np.float64) if numeric else None
    return Attribute(name, row[order], moved[label][order], tuple(places), numbers)


def _patched(table: Attributes, patch: Attributes) -> Attributes:
    at = table.ids.positions(patch.ids)
    if (at < 0).any():
        table = _over(table, table.ids.union(patch.ids))
        at = table.ids.positions(patch.ids)
    columns = {column.name: column for column in table.columns}
    stays = ~scattered(np.ones(len(at), dtype=bool), at, len(table.ids))
    for new in patch.columns:
        if (old := columns.get(new.name)) is None or not old.labels:
            columns[new.name] = replace(new, row=at[new.row])
            continue
        kept = stays[old.row]
        row = np.concatenate([old.row[kept], at[new.row]])
        label = np.concatenate([old.label[kept], new.label + len(old.labels)])
        numeric = old.numbers is not None
        columns[new.name] = _column(new.name, row, label, old.labels + new.labels, numeric)
    available = table.available
    if patch.available is not None:
        available = np.ones(len(stays), dtype=bool) if available is None else available.copy()
        available[at] = patch.available
    return Attributes(table.ids, tuple(columns.values()), available)


def _over(table: Attributes, ids: Ids) -> Attributes:
    """The table with empty rows for more ids."""
    at = ids.positions(table.ids)
    columns = tuple(replace(column, row=at[column.row]) for column in table.columns)
    available = None if table.available is None else scattered(table.available, at, len(ids), True)
    return Attributes(ids, columns, available)

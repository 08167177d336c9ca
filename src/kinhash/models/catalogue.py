"""The items' attributes as they stand now, and the filters that lists take from them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.attributes import UNKNOWN, Attribute, Attributes, as_label
from kinhash.data.bounds import as_number, bounds_in, within
from kinhash.data.ids import Ids
from kinhash.data.limits import whole
from kinhash.data.readers.names import NO, YES, plain
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, Mask
from kinhash.kernels.sparse import gather_rows


def is_available(name: str, cell: object) -> bool:
    """What a cell of the `available` column says. An empty one means yes."""
    word = "" if cell is None else as_label(name, cell).lower()
    if word not in (*YES, *NO, *UNKNOWN):
        raise KinhashError(f'"{name}" is {word!r:.60}; give true or false')
    return word not in NO


@dataclass(frozen=True, eq=False)
class Labels:
    """One attribute over a model's items."""

    attribute: Attribute
    item: Ints  # of each of the attribute's entries, ascending
    item_count: int

    @cached_property
    def _starts(self) -> Ints:
        return np.searchsorted(self.item, np.arange(self.item_count + 1))

    @cached_property
    def _by_label(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.attribute.label, kind="stable")
        labels = np.arange(len(self.attribute.labels) + 1)
        return np.searchsorted(self.attribute.label[order], labels), self.item[order]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {label: at for at, label in enumerate(self.attribute.labels)}

    @cached_property
    def _has_tags(self) -> bool:
        return bool((self.item[1:] == self.item[:-1]).any())

    def of_item(self, item: int) -> list[int]:
        return self.attribute.label[self._starts[item] : self._starts[item + 1]].tolist()

    def items_with(self, labels: Iterable[int]) -> Ints:
        starts, items = self._by_label
        return items[gather_rows(starts, np.fromiter(labels, np.intp))[1]]

    def cells(self, items: list[int]) -> list[Any]:
        """Each item's number, text or list of tags. None where it has none."""
        found = [list(map(self._value, self.of_item(item))) for item in items]
        return [(cell if self._has_tags else cell[0]) if cell else None for cell in found]

    def _value(self, label: int) -> str | int | float:
        numbers = self.attribute.numbers
        if numbers is None or math.isnan(number := float(numbers[label])):
            return self.attribute.labels[label]
        return int(number) if number.is_integer() else number

    def matching(self, wanted: Any) -> Iterable[int]:
        """The labels that equal a value or meet bounds such as "<=5" or ">2 <=5"."""
        name, numbers = self.attribute.name, self.attribute.numbers
        text = as_label(name, wanted)
        if text.lower() in ("true", "false"):  # Files also write these as yes and no, or 1 and 0.
            words = YES if text.lower() == "true" else NO
            return [at for label, at in self._positions.items() if label.lower() in words]
        if text in self._positions:
            return [self._positions[text]]
        if not (bounds := bounds_in(text)):
            self.attribute.check_labels([text])
            return [] if numbers is None else np.flatnonzero(numbers == as_number(text))
        if numbers is None:
            raise KinhashError(f'"{name}" holds text, so it cannot be held to {text!r}')
        return np.flatnonzero(within(numbers, bounds))


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A model's items with their table, which changes between fits."""

    items: Ids
    table: Attributes | None
    _rows: Ints  # each of the table's ids among `items`
    columns: dict[str, Labels]

    @staticmethod
    def of(items: Ids, table: Attributes | None, before: Catalogue | None = None) -> Catalogue:
        """What has not changed since `before` is taken over, so a change of stock is quick."""
        if table is None:
            return Catalogue(items, None, np.arange(0), {})
        if before and before.table and before.items is items and before.table.ids is table.ids:
            rows, known = before._rows, {old.attribute: old for old in before.columns.values()}
        else:
            rows, known = items.positions(table.ids), {}
            if (np.diff(rows) < 0).any():  # The table spells some item otherwise.
                rows = np.unique(rows)
                table = table.over(items.take(rows))
        columns = {
            column.name: known.get(column) or Labels(column, rows[column.row], len(items))
            for column in table.columns
        }
        return Catalogue(items, table, rows, columns)

    @cached_property
    def unavailable(self) -> Mask | None:
        """The items that the table keeps out of every list."""
        if self.table is None or self.table.available is None:
            return None
        mask = np.zeros(len(self.items), dtype=bool)
        mask[self._rows[~self.table.available]] = True
        return mask

    def _column(self, option: str, name: str) -> Labels:
        if name not in self.columns:
            has = ", ".join(self.columns) or "none; give a table as items= (--items)"
            raise KinhashError(f'{option} names the attribute "{name}", but the items have: {has}')
        return self.columns[name]

    def failing(self, where: Mapping[str, Any]) -> Mask:
        """The items that do not meet every condition. A list of values means any of them."""
        if not isinstance(where, Mapping):
            raise KinhashError('where maps attributes to values, as in {"price": "<=5"}')
        failed = np.zeros(len(self.items), dtype=bool)
        for name, wanted in where.items():
            values = wanted if isinstance(wanted, list | tuple | set | np.ndarray) else [wanted]
            if plain(str(name)) == "available":  # No list holds an item that is not.
                failed |= True not in {is_available(name, one) for one in values}
                continue
            column, fails = self._column("where", name), np.ones(len(self.items), dtype=bool)
            for one in values:
                fails[column.items_with(column.matching(one))] = False
            failed |= fails
        return failed

    def caps(self, max_per: Mapping[str, int]) -> list[tuple[Labels, int]]:
        """Each attribute with the most items that a list may have under one of its labels."""
        if not isinstance(max_per, Mapping):
            raise KinhashError('max_per maps attributes to numbers, as in {"brand": 2}')
        return [
            (self._column("max_per", name), whole(f'max_per of "{name}"', most, 1))
            for name, most in max_per.items()
        ]

    def attributes(self, items: Ints) -> dict[str, list[Any]]:
        """The attributes of the items at these positions, by name."""
        return {name: column.cells(items.tolist()) for name, column in self.columns.items()}

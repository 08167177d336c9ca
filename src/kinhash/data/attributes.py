"""What is known of users or items apart from their events."""

from __future__ import annotations

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from itertools import groupby
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from kinhash.data.bounds import as_number
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, Mask, scattered
from kinhash.schema import stored

# In an attribute, unlike in a value or an id, these say "unknown". "NA" is also Namibia.
UNKNOWN = ("", "null", "n/a", "nan", "#n/a", "\\n")
_BANDS = 8  # features that one column of numbers may cost


def as_label(name: str, value: object) -> str:
    """A value of the attribute `name` as text. An accent has one spelling, however it was typed."""
    if isinstance(value, str | date):
        return unicodedata.normalize("NFC", str(value).strip())
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return str(value).removesuffix(".0")
    raise KinhashError(f'"{name}" is given {value!r:.60}; an attribute is text or a finite number')


def tags_in(cell: object) -> Iterable[object]:
    """What a cell holds: nothing, one value, a collection, or text such as "comedy|drama"."""
    if isinstance(cell, list | tuple | set | np.ndarray):
        return cell
    return cell.split("|") if isinstance(cell, str) else [] if cell is None else [cell]


@stored("name", "row", "label", "labels", "numbers")
@dataclass(frozen=True, eq=False)
class Attribute:
    """One column, as entries. A cell with several tags has several; an empty cell has none."""

    name: str
    row: Ints  # int32 (entries,), ascending positions in the table's ids
    label: Ints  # int32 (entries,), positions in `labels`
    labels: tuple[str, ...]  # sorted
    numbers: Floats | None = None  # float64 (labels,), in a column of numbers; NaN for a word

    @staticmethod
    def of(name: str, row: Ints, label: Ints, labels: Sequence[str], numeric: bool) -> Attribute:
        """From entries in any order, whose `labels` may repeat, be unused or say "unknown"."""
        used = np.flatnonzero(np.bincount(label, minlength=len(labels)))
        texts = [labels[at] for at in used.tolist()]
        if numeric:  # One number has one label, however it was written.
            texts = list(map(_number_label, texts))
        known = sorted(text for text in set(texts) if text.lower() not in UNKNOWN)
        places = {text: at for at, text in enumerate(known)}
        moved = np.array([places.get(text, -1) for text in texts], dtype=np.int64)
        # Each entry is one number, which is -1 for an unknown label and so sorts first.
        entries = row.astype(np.int64) << 32 | scattered(moved, used, len(labels))[label]
        entries.sort(kind="stable")
        entries = entries[np.diff(entries, prepend=-1) > 0]
        row, label = (entries >> 32).astype(np.int32), entries.astype(np.int32)
        numbers = np.array(list(map(as_number, known))) if numeric else None
        return Attribute(name, row, label, tuple(known), numbers)

    def check_labels(self, labels: Iterable[str]) -> None:
        """Refuse a word for a column that has only numbers."""
        if self.numbers is not None and not np.isnan(self.numbers).any():
            for label in labels:
                if math.isnan(as_number(label)):
                    raise KinhashError(f'"{self.name}" holds numbers, and {label!r:.60} is none')

    def where(self, rows: Mask) -> Attribute:
        """The column as it would be read from these rows alone."""
        keep = rows[self.row]
        row, numeric = np.cumsum(rows)[self.row[keep]] - 1, self.numbers is not None
        return Attribute.of(self.name, row, self.label[keep], self.labels, numeric)

    def moved(self, at: Ints) -> Attribute:
        """The column with each row at another position. Its entries stay sorted by row."""
        order = np.argsort(row := at[self.row], kind="stable")
        return replace(self, row=row[order], label=self.label[order])

    def _features(self) -> tuple[Ints, Ints, Floats]:
        """Row, feature and weight of each entry."""
        if self.numbers is None or np.isfinite(self.numbers).sum() <= _BANDS:
            return _categories(self.row, self.label)
        # A number is split between its two nearest quantiles, so unit and outliers do not matter.
        numbers = self.numbers[self.label]
        words = np.isnan(numbers)
        knots = np.unique(np.quantile(numbers[~words], np.linspace(0, 1, _BANDS)))
        place = np.interp(numbers[~words], knots, np.arange(len(knots)))
        below = place.astype(np.int64)
        row, category, weight = _categories(self.row[words], self.label[words])
        return (
            np.concatenate([np.tile(self.row[~words], 2), row]),
            np.concatenate([below, below + 1, len(knots) + category]),
            np.concatenate([below + 1 - place, place - below, weight]),
        )


def _number_label(text: str) -> str:
    return text if math.isnan(number := as_number(text)) else str(number).removesuffix(".0")


def _categories(row: Ints, label: Ints) -> tuple[Ints, Ints, Floats]:
    # A label that one row alone has, such as a title, says nothing of any other row.
    shared = (np.bincount(label) > 1)[label]
    row, feature = row[shared], np.unique(label[shared], return_inverse=True)[1]
    return row, feature, np.bincount(row)[row] ** -0.5


@stored("ids", "columns", "available")
@dataclass(frozen=True, eq=False)
class Attributes:
    """A table of users' or items' attributes."""

    ids: Ids
    columns: tuple[Attribute, ...]
    available: Mask | None = None  # from an `available` column

    def without(self, ids: Ids) -> Attributes:
        """The table with no trace of these ids."""
        keep = ids.positions(self.ids) < 0
        columns = tuple(column.where(keep) for column in self.columns)
        available = None if self.available is None else self.available[keep]
        return Attributes(self.ids.take(keep), columns, available)

    def over(self, ids: Ids) -> Attributes:
        """The table with empty rows for more ids."""
        if ids is self.ids:
            return self
        at = ids.positions(self.ids)
        columns = tuple(column.moved(at) for column in self.columns)
        if self.available is None:
            return Attributes(ids, columns)
        return Attributes(ids, columns, scattered(self.available, at, len(ids), True))

    def categories(self, name: str) -> dict[str, list[str]]:
        """The ids under each label of one column. A row's tags together are one label."""
        columns = {column.name: column for column in self.columns}
        plain = {n: "".join(filter(str.isalnum, n.casefold())) for n in (*columns, name)}
        alike = [name] if name in columns else [n for n in columns if plain[n] == plain[name]]
        if len(alike) != 1:
            has = ", ".join(columns) or "none"
            raise KinhashError(f'the items have no attribute "{name}"; they have: {has}')
        column, found = columns[alike[0]], defaultdict(list)
        entries = zip(column.row.tolist(), column.label.tolist(), strict=True)
        for row, tags in groupby(entries, itemgetter(0)):
            found["|".join(column.labels[tag] for _, tag in tags)].append(self.ids.texts[row])
        return found

    def features(self, ids: Ids) -> list[Any]:
        """For each column that says anything, a SciPy CSR array of `ids` x its features."""
        from scipy import sparse

        at, matrices = ids.positions(self.ids), []
        for column in self.columns:
            row, feature, weight = column._features()
            keep = (at[row] >= 0) & (weight > 0)
            if keep.any():
                entries = weight[keep], (at[row[keep]], feature[keep])
                matrices.append(sparse.csr_array(entries, (len(ids), feature[keep].max() + 1)))
        return matrices

"""What is known of users or items apart from their events."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.schema import stored

_BANDS = 8


@stored("name", "row", "label", "labels", "numbers")
@dataclass(frozen=True, eq=False)
class Attribute:
    """One column, as entries. A cell with several tags has several; an empty cell has none."""

    name: str
    row: Ints  # int32 (entries,), positions in the table's ids
    label: Ints  # int32 (entries,), positions in `labels`
    labels: tuple[str, ...]  # sorted
    numbers: Floats | None = None  # float64 (labels,), where every label is a number

    def where(self, rows: Mask) -> Attribute:
        """The column as it would be read from these rows alone."""
        keep = rows[self.row]
        used, label = np.unique(self.label[keep], return_inverse=True)
        return Attribute(
            self.name,
            (np.cumsum(rows, dtype=np.int32) - 1)[self.row[keep]],
            label.astype(np.int32),
            tuple(self.labels[at] for at in used),
            None if self.numbers is None else self.numbers[used],
        )

    def _features(self) -> tuple[Ints, Ints, Floats]:
        """Row, feature and weight of each entry."""
        if self.numbers is None or len(self.labels) <= _BANDS:
            # A label that one row alone has, such as a title, says nothing of any other row.
            shared = (np.bincount(self.label) > 1)[self.label]
            row, feature = self.row[shared], np.unique(self.label[shared], return_inverse=True)[1]
            return row, feature, np.bincount(row)[row] ** -0.5
        # A number is split between its two nearest quantiles, so unit and outliers do not matter.
        numbers = self.numbers[self.label]
        knots = np.unique(np.quantile(numbers, np.linspace(0, 1, _BANDS)))
        place = np.interp(numbers, knots, np.arange(len(knots)))
        below = place.astype(np.int64)
        weights = np.concatenate([below + 1 - place, place - below])
        return np.tile(self.row, 2), np.concatenate([below, below + 1]), weights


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
        return replace(
            self,
            ids=self.ids.take(keep),
            columns=tuple(column.where(keep) for column in self.columns),
            available=None if self.available is None else self.available[keep],
        )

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

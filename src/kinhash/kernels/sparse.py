"""One entry for each user and item, stored user by user."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kinhash.caching import cached_property
from kinhash.kernels.arrays import Floats, Ints, Mask, distinct_numbers
from kinhash.schema import stored

# Where each row begins (int64), and each entry's column (int32) and value (float32).
Csr: TypeAlias = tuple[Ints, Ints, Floats]


@stored("starts", "item", "values", "item_count")
@dataclass(frozen=True, eq=False)
class Pairs:
    """A sparse users x items matrix in CSR form, with items ascending within each user."""

    starts: Ints  # int64 (users + 1,)
    item: Ints  # int32 (pairs,)
    values: Floats  # float64 (pairs, value columns); NaN where nothing was measured
    item_count: int

    def __len__(self) -> int:
        return len(self.item)

    @property
    def user_count(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Ints:
        """How many items each user has."""
        return np.diff(self.starts)

    @cached_property
    def user(self) -> Ints:
        """Each pair's user (int32)."""
        return np.repeat(np.arange(self.user_count, dtype=np.int32), self.lengths)

    def items_of(self, user: int) -> Ints:
        """One user's items."""
        return self.item[self.starts[user] : self.starts[user + 1]]

    def matrix(self, entries: Floats | None = None) -> Any:
        """A SciPy CSR array of these entries, one a pair, or else of the first value column."""
        entries = self.values[:, 0] if entries is None else entries
        return csr(entries, self.item, self.starts, (self.user_count, self.item_count))

    def values_at(self, user: Ints, item: Ints, column: int = 0) -> Floats:
        """The value of each of these pairs, or NaN."""
        at, values = find(self.starts, self.item, user, item), np.full(len(user), np.nan)
        values[at >= 0] = self.values[at[at >= 0], column]
        return values

    def where(self, keep: Mask) -> Pairs:
        """The pairs under a mask. Users and items keep their positions."""
        if keep.all():
            return self
        starts = np.concatenate([[0], np.cumsum(keep)])[self.starts]
        return Pairs(starts, self.item[keep], self.values[keep], self.item_count)

    def of_users(self, users: Ints) -> Pairs:
        """These users' rows, in the order given."""
        starts, entries = gather_rows(self.starts, users)
        return Pairs(starts, self.item[entries], self.values[entries], self.item_count)

    def measured(self, column: int = 0) -> Pairs:
        """One value column, without the pairs that lack it."""
        values = np.ascontiguousarray(self.values[:, column : column + 1])
        return Pairs(self.starts, self.item, values, self.item_count).where(~np.isnan(values[:, 0]))


def csr(values: Floats, columns: Ints, starts: Ints, shape: tuple[int, int]) -> Any:
    """A SciPy CSR array. Given wide `starts`, SciPy would widen the columns too."""
    from scipy import sparse

    index = np.int32 if len(values) < 2**31 else np.int64
    return sparse.csr_array(
        (values, columns.astype(index, copy=False), starts.astype(index)), shape
    )


def csr_arrays(matrix: Any) -> Csr:
    """A SciPy CSR array as kernels take it."""
    starts, item = matrix.indptr.astype(np.int64, copy=False), matrix.indices
    return starts, item.astype(np.int32, copy=False), matrix.data.astype(np.float32, copy=False)


def gather_rows(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For some rows of a CSR matrix: their own `starts`, and where their entries lie."""
    lengths = starts[rows + 1] - starts[rows]
    own = np.concatenate([[0], np.cumsum(lengths)])
    return own, np.repeat(starts[rows] - own[:-1], lengths) + np.arange(own[-1])


def find(starts: Ints, columns: Ints, row: Ints, column: Ints) -> Ints:
    """Where some cells lie among a CSR matrix's entries, or -1. `row` and `column` broadcast."""
    rows, place = distinct_numbers(row.ravel())
    own, entries = gather_rows(starts, rows)
    keys = (np.repeat(np.arange(len(rows)), np.diff(own)) << 32) + columns[entries]
    wanted = (place.reshape(row.shape).astype(np.int64) << 32) + column
    at = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -2)[at] == wanted, np.append(entries, -1)[at], -1)


def row_maxima(starts: Ints, values: Floats) -> Floats:
    """For each entry of a CSR matrix, the largest value in its row."""
    filled = np.flatnonzero(lengths := np.diff(starts))
    return np.repeat(np.maximum.reduceat(values, starts[filled]), lengths[filled])

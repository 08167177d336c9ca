"""One part's values, laid out for the kernels both by user and by item."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from kinhash.algorithms.factorization import kernels
from kinhash.kernels.arrays import Floats, as_rows, new_rows
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import each

_BLOCK = 100_000  # entries a task


class WeightedRows:
    """Runs kernels over sparse rows, whose entries each have a value and a weight."""

    def __init__(self, rows: Pairs, value: Floats, weight: Floats) -> None:
        self.rows, self.value = rows, value.astype(np.float32)
        self.weight, self.scratch = weight.astype(np.float32), np.empty_like(self.value)
        # Unsigned positions spare the kernels a test for negative ones.
        starts, other = rows.starts.astype(np.uint64), rows.item.astype(np.uint32)
        self.entries = starts, other, self.value, self.weight, self.scratch
        inner = np.searchsorted(rows.starts, np.arange(_BLOCK, len(rows), _BLOCK)).tolist()
        self._cuts = [0, *inner, rows.user_count]

    def __len__(self) -> int:
        return self.rows.user_count

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Call a kernel over all rows, on the shared threads."""
        each(lambda rows: kernel(*rows, self.entries, *arguments), pairwise(self._cuts))

    def sums(self, rows: Floats, valued: bool = False) -> Floats:
        """This matrix times the other side's `rows`: its pattern, or its weighted values."""
        out = new_rows(len(self))
        self.run(kernels.add_rows, as_rows(rows), valued, out)
        return out

    def row_sums(self, entries: Floats) -> Floats:
        sums = np.add.reduceat(np.append(entries, np.float32(0)), self.rows.starts[:-1])
        return np.where(self.rows.lengths > 0, sums, np.float32(0))

    def weigh(self, weight: Floats) -> None:
        """Set the weights, and each row's `mass`, which is their sum."""
        self.weight[:] = weight
        self.mass = self.row_sums(self.weight)


class Matrix:
    """Pairs' values, with a weight each. A pair of weight 0 was chosen, but not measured."""

    def __init__(self, pairs: Pairs, value: Floats) -> None:
        self.pairs, self.by_user = pairs, WeightedRows(pairs, value, value)
        starts = np.append(0, np.cumsum(np.bincount(pairs.item, minlength=pairs.item_count)))
        user, self._order = np.empty(len(pairs), np.int32), np.empty(len(pairs), np.int64)
        kernels.transpose(*self.by_user.entries[:2], starts.copy(), user, self._order)
        value = self.by_user.value[self._order]
        transposed = Pairs(starts, user, value[:, None], pairs.user_count)
        self.by_item = WeightedRows(transposed, value, value)

    def weigh(self, for_users: Floats, for_items: Floats) -> None:
        """Set each pair's weight in its user's row, and in its item's."""
        self.by_user.weigh(for_users)
        self.by_item.weigh(for_items[self._order])

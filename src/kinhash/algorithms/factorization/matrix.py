"""One part's values, stored both by user and by item."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from kinhash.algorithms.factorization import kernels
from kinhash.kernels.arrays import Floats, Ints, as_rows, new_rows
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import each

_BLOCK = 100_000  # entries a task


@dataclass(frozen=True, eq=False)
class Lines:
    """The entries of one side, in CSR form."""

    starts: Ints
    other: Ints
    value: Floats
    weight: Floats
    scratch: Floats
    cuts: list[int]  # rows at which tasks begin and end

    @staticmethod
    def of(starts: Ints, other: Ints, value: Floats, weight: Floats) -> "Lines":
        inner = np.searchsorted(starts, np.arange(_BLOCK, len(other), _BLOCK)).tolist()
        # Unsigned positions spare the kernels a test for negative ones.
        starts, other = starts.astype(np.uint64), other.astype(np.uint32)
        return Lines(
            starts, other, value, weight, np.empty_like(weight), [0, *inner, len(starts) - 1]
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def entries(self) -> tuple[Ints, Ints, Floats, Floats, Floats]:
        return self.starts, self.other, self.value, self.weight, self.scratch

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Call a kernel over all rows, on the shared threads."""
        each(lambda rows: kernel(*rows, *arguments), pairwise(self.cuts))

    def sums(self, rows: Floats, valued: bool = False) -> Floats:
        """For each row, the sum of the other side's `rows` at its entries.

        If `valued`, each counts as often as its entry's value times its weight.
        """
        out = new_rows(len(self))
        self.run(kernels.add_rows, self.entries, as_rows(rows), valued, out)
        return out


class Matrix:
    """Pairs' values, with a weight each. A pair of weight 0 was chosen, but not measured."""

    def __init__(self, pairs: Pairs, value: Floats) -> None:
        self.pairs, value = pairs, value.astype(np.float32)
        self.popularity = np.bincount(pairs.item, minlength=pairs.item_count)
        self.by_user = Lines.of(pairs.starts, pairs.item, value, np.empty_like(value))
        starts = np.concatenate([[0], np.cumsum(self.popularity)])
        user, self._order = np.empty(len(pairs), np.uint32), np.empty(len(pairs), np.int64)
        kernels.transpose(self.by_user.starts, self.by_user.other, starts.copy(), user, self._order)
        self.by_item = Lines.of(starts, user, value[self._order], np.empty_like(value))

    def weigh(self, for_users: Floats, for_items: Floats) -> None:
        """Set each pair's weight in its user's row, and in its item's."""
        self.by_user.weight[:] = for_users
        self.by_item.weight[:] = for_items[self._order]
        self.user_mass, self.item_mass = _masses(self.by_user), _masses(self.by_item)


def _masses(lines: Lines) -> Floats:
    starts = lines.starts.astype(np.int64)
    sums = np.add.reduceat(np.append(lines.weight, np.float32(0)), starts[:-1])
    return np.where(np.diff(starts) > 0, sums, np.float32(0))

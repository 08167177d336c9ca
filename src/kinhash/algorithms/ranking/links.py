"""For each item, the few others that it is most often chosen with."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from kinhash.algorithms.ranking.kernels import strongest_products
from kinhash.algorithms.ranking.rows import View, liking_of, training
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.threads import in_blocks

_WIDTH = 32
# A row costs the square of its length. Neither a long one nor a poor rating says much of a pair.
_LONGEST, _LEAST_LIKING = 600, 0.3
# Partitions send their sums for about this many pairs of items at a time.
_PAIRS_A_PASS = 1 << 24


@dataclass(frozen=True, eq=False)
class Links:
    """The largest cells of each row of `X' X`. A short row is filled with zeros at its own item."""

    items: Ints  # int32 (items, width)
    sums: Floats  # float32 (items, width)

    @staticmethod
    def of(data: Shards, view: View, scale: Floats) -> Links:
        """Cells are compared after multiplying each column by `scale`."""
        count = len(data.items)
        own = np.repeat(np.arange(count, dtype=np.int32), _WIDTH).reshape(count, _WIDTH)
        links = Links(own, np.zeros(own.shape, dtype=np.float32))
        if isinstance(data, Interactions):
            by_user, by_item = _matrices(data.ordered, view)
            links._fill(0, by_item, by_user, scale)
            return links

        from scipy import sparse

        # No partition can tell which cells are largest overall, so each sends whole rows.
        passes = np.cumsum(sum(data.map(_pair_counts, view))) // _PAIRS_A_PASS
        edges = [0, *(np.flatnonzero(np.diff(passes)) + 1).tolist(), count]
        for first, last in pairwise(edges):
            blocks = list(data.map(_products, view, first, last))
            adder = sparse.hstack([sparse.eye_array(last - first)] * len(blocks), format="csr")
            links._fill(first, adder, sparse.vstack(blocks, format="csr"), scale)
        return links

    def _fill(self, first: int, left: Any, right: Any, scale: Floats) -> None:
        (starts, middle, weight), whole = _arrays(left), _arrays(right)

        def fill(start: int, stop: int) -> None:
            rows, block = slice(first + start, first + stop), starts[start : stop + 1]
            found = self.items[rows], self.sums[rows]
            strongest_products((block, middle, weight), whole, first + start, scale, *found)

        in_blocks(fill, left.shape[0], max(1024, len(scale) // 32))


def _arrays(matrix: Any) -> tuple[Ints, Ints, Floats]:
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


def _matrices(part: Interactions, view: View) -> tuple[Any, Any]:
    from scipy import sparse

    rows = part.kept(training, view).rows
    rows = rows.where((rows.weight > 0) & (part.kept(liking_of, view.weighing) > _LEAST_LIKING))
    rows = rows.where(np.repeat(rows.lengths <= _LONGEST, rows.lengths))
    starts = rows.starts.astype(np.int32) if len(rows.item) < 2**31 else rows.starts
    by_user = sparse.csr_array((rows.weight, rows.item, starts), (len(part.users), len(part.items)))
    return by_user, by_user.T.tocsr()


def _pair_counts(part: Interactions, view: View) -> Floats:
    by_user = part.kept(_matrices, view)[0]
    lengths = np.diff(by_user.indptr)
    return np.bincount(by_user.indices, np.repeat(lengths, lengths), len(part.items))


def _products(part: Interactions, view: View, first: int, last: int) -> Any:
    by_user, by_item = part.kept(_matrices, view)
    return by_item[first:last] @ by_user

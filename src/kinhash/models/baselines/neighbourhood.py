"""Averages over the most similar users or items, a block at a time so that memory stays small."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from kinhash.algorithms.neighbours.averaging import average_at
from kinhash.algorithms.neighbours.pearson import centred, overlap_with_all, transposed
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.kernels.arrays import Floats, Ints, distinct_numbers, grouped
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.models.baselines.pairwise import Pairwise

# Similarities are worked out for about this many pairs at once.
_CELLS = 1 << 16

# Gives targets x others, from the targets' rows and the others' rows transposed.
Similarity: TypeAlias = Callable[[Pairs, Pairs], Floats]


@dataclass(kw_only=True, eq=False)
class Nearest(Pairwise):
    """A baseline that averages over some number of `neighbours`."""

    neighbours: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("neighbours", self.neighbours, least=1)


class RatingMatrix(NamedTuple):
    """The same entries, listed both ways."""

    by_user: Pairs
    by_item: Pairs


def around_user_means(data: Interactions, column: int) -> RatingMatrix:
    """Each value less its user's mean."""
    rows = centred(data.pairs.measured(column))[0]
    return RatingMatrix(rows, transposed(rows))


def pearson(targets: Pairs, others: Pairs) -> Floats:
    """The `Similarity` of centred rows."""
    return overlap_with_all(targets, others).pearson


def block_size(others: int) -> int:
    """How many targets to compare with this many others at once."""
    return max(1, _CELLS // max(others, 1))


def over_users(
    similarity: Similarity,
    table: RatingMatrix,
    rows: Pairs,
    own: Ints,
    row: Ints,
    item: Ints,
    limit: int,
) -> Floats:
    """For each pair, the weighted mean over those of the item's raters most like the row.

    `own` gives each row's position among the table's users, or -1: nobody is their own neighbour.
    """
    return _nearest(similarity, rows, table.by_item, own, table.by_item, row, item, limit)


def over_items(
    similarity: Similarity, table: RatingMatrix, rows: Pairs, row: Ints, item: Ints, limit: int
) -> Floats:
    """For each pair, the weighted mean over those of the row's items most like the item."""
    # Only the items in these rows can be neighbours, which for one user is few.
    used, renumbered = distinct_numbers(rows.item)
    place = np.full(rows.item_count, -1, dtype=np.int32)
    place[used] = np.arange(len(used))
    kept = table.by_user.where(place[table.by_user.item] >= 0)
    others = Pairs(kept.starts, place[kept.item], kept.values, len(used))
    given = Pairs(rows.starts, renumbered, rows.values, len(used))
    return _nearest(similarity, table.by_item, others, place, given, item, row, limit)


def _nearest(
    similarity: Similarity,
    targets: Pairs,
    others: Pairs,
    own: Ints,
    given: Pairs,
    target: Ints,
    at: Ints,
    limit: int,
) -> Floats:
    shape = np.broadcast_shapes(target.shape, at.shape)
    target, at = (np.broadcast_to(side, shape).ravel() for side in (target, at))
    asked, order, starts = grouped(target)
    found, limit = np.empty(len(at)), min(limit, max(others.item_count, 1))

    def fill(first: int, last: int) -> None:
        weights = similarity(targets.of_users(asked[first:last]), others)
        itself = own[asked[first:last]]
        weights[np.flatnonzero(itself >= 0), itself[itself >= 0]] = 0
        pairs = order[starts[first] : starts[last]]
        row = np.repeat(np.arange(last - first), np.diff(starts[first : last + 1]))
        found[pairs] = average_at(weights, given, row, at[pairs], limit)

    in_blocks(fill, len(asked), block_size(others.item_count))
    return found.reshape(shape)

"""A ranker's terms for many users at once, each at a few items."""

import numpy as np

from kinhash.algorithms.ranking.kernels import dots_at, fold_in, follow_links
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.rows import Rows
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.threads import in_blocks

_BLOCK = 256


def scores_at(ranker: Ranker, rows: Rows, starts: Ints, item: Ints) -> Floats:
    """The scores at the cells of a CSR pattern."""
    found = low_rank_at(ranker, tastes(ranker, rows) * ranker.gains, starts, item)
    found *= ranker.outward[item]
    found += linked_at(ranker, rows, ranker.strengths, starts, item)
    crowds = ranker.blend.popularity(rows.sums(np.abs(rows.weight)))
    return found + np.repeat(crowds, np.diff(starts)) * ranker.for_anyone[item]


def tastes(ranker: Ranker, rows: Rows) -> Floats:
    """`x Din V` for each row."""
    found = np.zeros((len(rows.lengths), len(ranker.gains)), dtype=np.float32)
    weight = rows.weight * ranker.inward[rows.item]

    def fill(start: int, stop: int) -> None:
        fold_in(rows.starts[start : stop + 1], rows.item, weight, ranker.vectors, found[start:stop])

    in_blocks(fill, len(found), _BLOCK)
    return found


def low_rank_at(ranker: Ranker, left: Floats, starts: Ints, item: Ints) -> Floats:
    """`left V'` at the cells of a CSR pattern."""
    left, found = np.ascontiguousarray(left, np.float32), np.empty(len(item), dtype=np.float32)

    def fill(start: int, stop: int) -> None:
        dots_at(left[start:stop], ranker.vectors, starts[start : stop + 1], item, found)

    in_blocks(fill, len(left), _BLOCK)
    return found


def linked_at(ranker: Ranker, rows: Rows, strengths: Floats, starts: Ints, item: Ints) -> Floats:
    """`x W` at the cells of a CSR pattern, for these strengths."""
    found = np.empty(len(item), dtype=np.float32)

    def fill(start: int, stop: int) -> None:
        block = slice(start, stop + 1)
        links = ranker.links, strengths
        follow_links(rows.starts[block], rows.item, rows.weight, *links, starts[block], item, found)

    in_blocks(fill, len(rows.lengths), _BLOCK)
    return found

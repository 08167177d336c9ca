"""A fitted ranking model, and the scores that it gives to any history.

A history with weights x scores item j as

    outward[j] * (x Din V diag(gains) V')[j] + (x W)[j] + popularity(sum|x|) * for_anyone[j]

where Din is `diag(inward)`, V is `vectors`, and W holds `strengths` at `links`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kinhash.algorithms.ranking.rows import Rows, Weighing
from kinhash.kernels.arrays import Floats, Ints, grouped
from kinhash.kernels.sparse import Pairs, gather_rows
from kinhash.schema import stored

# Up to this many users are scored in plain NumPy, which needs no compiler.
_FEW = 16
# A history of this size has half of `Blend.start` left.
OUTGROWN = 10.0


@stored("bands", "links", "echoes", "keenness", "fame", "crowd", "start")
@dataclass(frozen=True)
class Blend:
    """How much each term counts. `fit` learns it from held-out entries."""

    bands: tuple[float, ...] = (0.0, 0.0, 0.1, 0.2, 0.3, 0.4)  # filters of doubling rank
    links: float = 0.05
    echoes: float = -0.05  # the part of each link that the vectors already give
    keenness: float = 0.0
    fame: float = 0.0  # tilts every score toward popular items, or away from them
    crowd: float = 0.0
    start: float = 0.0  # more of it for a short history, which says little

    def popularity(self, size: Any) -> Any:
        """How much popularity counts for a history whose weights have this absolute sum."""
        return self.crowd * size + self.start / (1 + (size / OUTGROWN) ** 2)


# Where histories do not beat popularity, links only break its ties, and the vectors order only the
# items that nobody has chosen.
POPULARITY = Blend(tuple(1e-12 * band for band in Blend.bands), 1e-4, 0.0, 0.0, 0.0, 1.0)


@stored(
    "weighing",
    "blend",
    "vectors",
    "values",
    "gains",
    "inward",
    "outward",
    "links",
    "strengths",
    "for_anyone",
    "newcomers",
    "newcomer_tastes",
    "shared",
    "blended_at",
    "pending",
)
@dataclass(frozen=True, eq=False)
class Ranker:
    """Item-side arrays alone, so a stored user and a visitor are scored alike."""

    weighing: Weighing
    blend: Blend
    vectors: Floats  # float32 (items, rank)
    values: Floats  # (rank,), their eigenvalues
    gains: Floats  # (rank,)
    inward: Floats  # float32 (items,)
    outward: Floats  # float32 (items,)
    links: Ints  # int32 (items, width)
    strengths: Floats  # float32 (items, width)
    for_anyone: Floats  # (items,), the share of users who choose and like each item
    newcomers: Ints  # ascending positions of the users who have attributes and no events
    newcomer_tastes: Floats  # float32 (newcomers, rank), to add to `for_anyone`; with gains
    shared: bool = False  # whether a federation's totals went into it
    blended_at: int = 0  # how many entries there were when `blend` was learned
    pending: int = 0  # events that have come since the vectors were learned

    @cached_property
    def lengths(self) -> Floats:
        """The norm of each item's vector."""
        return np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))


@dataclass(frozen=True, eq=False)
class Histories:
    """The users to score."""

    rows: Pairs
    users: Ints  # each row's position among the model's users; -1 for a visitor
    fading: Floats | None = None  # for each entry, from `Recency.of_pairs`


def weighted(ranker: Ranker, who: Histories) -> Rows:
    """The histories as weights x."""
    weight = ranker.weighing.liking(who.rows)
    if ranker.blend.keenness:
        weight += np.float32(ranker.blend.keenness) * ranker.weighing.keenness(who.rows)
    if who.fading is not None:
        weight *= who.fading.astype(np.float32)
    return Rows(who.rows.starts, who.rows.item, weight)


def scores(ranker: Ranker, who: Histories) -> Floats:
    """A users x items array, with a row of NaN for a user of whom nothing is known."""
    rows = weighted(ranker, who)
    return np.array([_scores(ranker, who, rows, row, None) for row in range(len(who.users))])


def pair_scores(ranker: Ranker, who: Histories, user: Ints, item: Ints) -> Floats:
    """`scores(ranker, who)[user, item]`."""
    asked, order, starts = grouped(user)
    item, who = item[order].astype(np.int32), _some(who, asked)
    rows, found = weighted(ranker, who), np.empty(len(user), dtype=np.float32)
    one_by_one = np.arange(len(asked))
    if len(asked) > _FEW:
        from kinhash.algorithms.ranking.bulk import scores_at

        found = scores_at(ranker, rows, starts, item)
        one_by_one = np.flatnonzero(rows.sums(np.abs(rows.weight)) == 0)
    for row in one_by_one.tolist():
        cells = slice(starts[row], starts[row + 1])
        found[cells] = _scores(ranker, who, rows, row, item[cells])
    answers = np.empty(len(user))
    answers[order] = found
    return answers


def drivers(ranker: Ranker, who: Histories, item: int) -> Floats:
    """For each entry of one history, its part in an item's score. The parts add up to the score."""
    _, own, weight = weighted(ranker, who).arrays
    parts = ranker.vectors[own] @ (ranker.vectors[item] * ranker.gains)
    parts *= ranker.inward[own] * ranker.outward[item]
    parts += (ranker.strengths[own] * (ranker.links[own] == item)).sum(axis=1)
    size = np.abs(weight).sum()
    popularity = ranker.blend.popularity(size) * ranker.for_anyone[item]
    return weight * parts + popularity * np.abs(weight) / (size or 1)


def user_vectors(ranker: Ranker, who: Histories) -> Floats:
    """Vectors whose cosines say how alike users are."""
    from scipy import sparse

    rows = weighted(ranker, who)
    entries = rows.weight * ranker.inward[rows.item], rows.item, rows.starts
    found = sparse.csr_array(entries, (len(who.users), len(ranker.inward))) @ ranker.vectors
    new = np.flatnonzero(np.isin(who.users, ranker.newcomers) & (who.rows.lengths == 0))
    found[new] = ranker.newcomer_tastes[np.searchsorted(ranker.newcomers, who.users[new])]
    found *= _emphasis(ranker)
    return found


def item_vectors(ranker: Ranker) -> Floats:
    """Vectors whose cosines say how alike items are."""
    return ranker.vectors * (_emphasis(ranker) * np.sqrt(ranker.values, dtype=np.float32))


def _emphasis(ranker: Ranker) -> Floats:
    peak = np.abs(ranker.gains).max()
    return np.sqrt(ranker.gains.clip(0) / (peak or 1), dtype=np.float32)


def _some(who: Histories, chosen: Ints) -> Histories:
    fading = None if who.fading is None else who.fading[gather_rows(who.rows.starts, chosen)[1]]
    return Histories(who.rows.of_users(chosen), who.users[chosen], fading)


def _scores(ranker: Ranker, who: Histories, rows: Rows, row: int, at: Ints | None) -> Floats:
    """One user's scores, for all items or those `at` some positions.

    Sums are taken in float64 and rounded once, so they do not depend on how the terms are ordered.
    """
    entries, cells = slice(*rows.starts[row : row + 2]), slice(None) if at is None else at
    own, weight = rows.item[entries], rows.weight[entries].astype(np.float64)
    vectors, size = ranker.vectors[cells], np.abs(weight).sum()
    taste = (weight * ranker.inward[own]) @ ranker.vectors[own] * ranker.gains
    crowd = ranker.blend.popularity(size)
    if not size:
        place = np.flatnonzero(ranker.newcomers == who.users[row])
        if not len(place):
            return np.full(len(vectors), np.nan, dtype=np.float32)
        taste, crowd = ranker.newcomer_tastes[place[0]].astype(np.float64), 1.0
    linked = (weight[:, None] * ranker.strengths[own]).ravel()
    total = np.einsum("ij,j->i", vectors, taste) * ranker.outward[cells]
    total += np.bincount(ranker.links[own].ravel(), linked, len(ranker.links))[cells]
    return (total + crowd * ranker.for_anyone[cells]).astype(np.float32)

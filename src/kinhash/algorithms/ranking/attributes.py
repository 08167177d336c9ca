"""Vectors for items that nobody has chosen, and tastes for users who have chosen nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kinhash.algorithms.ranking.bulk import tastes
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.rows import Rows, View
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints

_MOST_FEATURES = 1024
# An item's attributes count as this many users who chose it.
_IMAGINED_USERS = 1.0
# A feature's effect starts from one of these numbers of imagined rows without any.
_RIDGES = (0.25, 2.0, 16.0, 128.0)
_BLOCK = 1 << 16


def design(features: list[Any]) -> Any:
    """One CSR matrix of the commonest features, after a column that marks the rows with any."""
    from scipy import sparse

    matrix = sparse.hstack(features, format="csc", dtype=np.float32)
    common = np.argsort(-np.diff(matrix.indptr), kind="stable")[:_MOST_FEATURES]
    matrix = matrix[:, np.sort(common)].tocsr()
    described = (np.diff(matrix.indptr) > 0).astype(np.float32)
    return sparse.hstack([sparse.csr_array(described[:, None]), matrix], format="csr")


def describe_items(vectors: Floats, degrees: Floats, inward: Floats, matrix: Any) -> Floats:
    """Add to each vector what `_IMAGINED_USERS` would, who are typical of items like it."""
    # A vector is `inward` times a sum over the item's users. Their mean is what is regressed.
    weight = (degrees / (degrees + 3)).astype(np.float32)
    to_mean = (weight / inward / degrees.clip(1e-3)).astype(np.float32)
    gram = (matrix.T @ (matrix * weight[:, None])).toarray()
    effects = _ridge(gram, (matrix * to_mean[:, None]).T @ vectors, _RIDGES[1])
    return vectors + (matrix * (_IMAGINED_USERS * inward)[:, None]).tocsr() @ effects


def with_newcomers(ranker: Ranker, data: Shards, view: View, matrix: Any, gains: Floats) -> Ranker:
    """For each user without events, how users with their attributes differ from the typical one."""
    lean = replace(ranker, links=ranker.links[:0], strengths=ranker.strengths[:0])
    *sums, active = zip(*data.map(_taste_sums, view, lean, data.users, matrix), strict=True)
    gram, products, squares = (np.sum(parts, axis=0) for parts in sums)
    new = np.diff(matrix.indptr) > 0
    new[np.concatenate(active)] = False
    newcomers, described = np.flatnonzero(new).astype(np.int32), gram[0, 0]
    if not described or not len(newcomers):
        return ranker

    def expected_error(ridge: float) -> float:
        """By generalised cross-validation."""
        solved = _ridge(gram, np.hstack([products, gram]), ridge)
        effects, freedom = solved[:, : -len(gram)], np.trace(solved[:, -len(gram) :])
        error = squares - (effects * (2 * products - gram @ effects)).sum()
        return float(max(error, 1e-6 * squares) / max(described - freedom, 1e-9) ** 2)

    effects = _ridge(gram, products, min(_RIDGES, key=expected_error))
    found = (matrix[newcomers] @ effects - products[0] / described) * gains
    return replace(ranker, newcomers=newcomers, newcomer_tastes=found.astype(np.float32))


def _taste_sums(
    part: Interactions, view: View, ranker: Ranker, users: Ids, matrix: Any
) -> tuple[Floats, Floats, float, Ints]:
    """The sums for regressing tastes on attributes, and the users who have a taste."""
    pairs = part.pairs
    rows = Rows(pairs.starts, pairs.item, view.weighing.liking(pairs) * view.fading(part))
    sizes, at = rows.sums(rows.weight), users.positions(part.users)
    own = (matrix[at] * (sizes > 0)[:, None]).tocsr().astype(np.float64)
    products, squares = np.zeros((matrix.shape[1], len(ranker.gains))), 0.0
    for start in range(0, len(at), _BLOCK):
        block, starts = slice(start, start + _BLOCK), rows.starts[start : start + _BLOCK + 1]
        entries = slice(starts[0], starts[-1])
        found = tastes(ranker, Rows(starts - starts[0], rows.item[entries], rows.weight[entries]))
        found = found / sizes[block, None].clip(1e-9)
        products += own[block].T @ found
        squares += (own[block].T @ (found**2).sum(axis=1))[0]
    return (own.T @ own).toarray(), products, squares, at[sizes > 0]


def _ridge(gram: Floats, products: Floats, ridge: float) -> Floats:
    penalties = np.full(len(gram), ridge)
    penalties[0] = 1e-3
    return np.linalg.solve(gram + np.diag(penalties), products).astype(np.float32)

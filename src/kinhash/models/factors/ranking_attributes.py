"""Vectors for items that nobody has chosen, and tastes for users who have chosen nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kinhash.data.arrays import Floats
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.models.factors.ranker import Ranker, tastes
from kinhash.models.factors.ranking_rows import Rows, View

_MOST_FEATURES = 2048
# An item's attributes count as this many users who chose it.
IMAGINED_USERS = 1.0
# A feature's effect starts from this many imagined rows without any.
_RIDGE = 2.0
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
    """Add to each vector what `IMAGINED_USERS` would, who are typical of items like it."""
    # A vector is `inward` times a sum over the item's users. Their mean is what is regressed.
    weight = (degrees / (degrees + 3)).astype(np.float32)
    to_mean = (weight / inward / degrees.clip(1e-3)).astype(np.float32)
    effects = _ridge(matrix.T @ (matrix * weight[:, None]), (matrix * to_mean[:, None]).T @ vectors)
    return vectors + (matrix * (IMAGINED_USERS * inward)[:, None]).tocsr() @ effects


def with_newcomers(ranker: Ranker, data: Shards, view: View, matrix: Any) -> Ranker:
    """Give users without events the taste, for one item, of users with their attributes."""
    lean = replace(ranker, links=ranker.links[:0], strengths=ranker.strengths[:0])
    grams, sums, active = zip(*data.map(_taste_sums, view, lean, data.users, matrix), strict=True)
    new = np.diff(matrix.indptr) > 0
    new[np.concatenate(active)] = False
    newcomers = np.flatnonzero(new).astype(np.int32)
    found = matrix[newcomers] @ _ridge(sum(grams), sum(sums))
    return replace(ranker, newcomers=newcomers, newcomer_tastes=found)


def _taste_sums(
    part: Interactions, view: View, ranker: Ranker, users: Ids, matrix: Any
) -> tuple[Any, Floats, Floats]:
    pairs = part.pairs
    rows = Rows(pairs.starts, pairs.item, view.weighing.liking(pairs) * view.fading(part))
    sizes, at = rows.sums(rows.weight), users.positions(part.users)
    own = (matrix[at] * (sizes > 0)[:, None]).tocsr()
    sums = np.zeros((matrix.shape[1], len(ranker.gains)))
    for start in range(0, len(at), _BLOCK):
        block, starts = slice(start, start + _BLOCK), rows.starts[start : start + _BLOCK + 1]
        entries = slice(starts[0], starts[-1])
        found = tastes(ranker, Rows(starts - starts[0], rows.item[entries], rows.weight[entries]))
        sums += own[block].T @ (found / sizes[block, None].clip(1e-9))
    return own.T @ own, sums, at[sizes > 0]


def _ridge(gram: Any, sums: Floats) -> Floats:
    penalties = np.full(gram.shape[0], _RIDGE)
    penalties[0] = 1e-3
    return np.linalg.solve(gram.toarray() + np.diag(penalties), sums).astype(np.float32)

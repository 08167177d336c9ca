"""Latent vectors for users with attributes and no events, by ridge regression on other users."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import cells
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints

# A feature's effect starts from one of these numbers of imagined users without any.
_PENALTIES = (0.25, 2.0, 16.0, 128.0)
_MOST_FEATURES = 1024


def placed(ranker: Ranker, data: Shards, fold: Fold, features: list[Any]) -> Ranker:
    """For each newcomer, how users with their attributes differ from the typical one."""
    if not features:
        return ranker
    matrix = _design(features)
    *sums, active = zip(*data.map(_vector_sums, fold, ranker, data.users, matrix), strict=True)
    gram, products, squares = (np.sum(parts, axis=0) for parts in sums)
    new = np.diff(matrix.indptr) > 0
    new[np.concatenate(active)] = False
    newcomers, described = np.flatnonzero(new), gram[0, 0]
    if not described or not len(newcomers):
        return ranker

    def expected_error(penalty: float) -> float:
        """By generalised cross-validation."""
        solved = _ridge(gram, np.hstack([products, gram]), penalty)
        effects, freedom = solved[:, : -len(gram)], np.trace(solved[:, -len(gram) :])
        error = squares - (effects * (2 * products - gram @ effects)).sum()
        return float(max(error, 1e-6 * squares) / max(described - freedom, 1e-9) ** 2)

    effects = _ridge(gram, products, min(_PENALTIES, key=expected_error))
    newcomers = newcomers[np.argsort(data.users.hashes[newcomers])]
    found = (matrix[newcomers] @ effects - products[0] / described).astype(np.float32)
    return replace(ranker, newcomers=data.users.hashes[newcomers], newcomer_vectors=found)


def _vector_sums(
    part: Interactions, fold: Fold, ranker: Ranker, users: Ids, matrix: Any
) -> tuple[Floats, Floats, float, Ints]:
    """The sums for regressing latent vectors on attributes, and the users who have one."""
    histories = part.kept(training, fold)
    active = np.diff(histories.starts) > 0
    histories, at = histories.of_users(active), users.positions(part.users)[active]
    own = matrix[at].astype(np.float64)
    found = cells.user_vectors(
        ranker.factors, histories.starts, histories.item, histories.views(ranker.views)
    )
    squares = (own.T @ np.einsum("ij,ij->i", found, found))[0]
    return (own.T @ own).toarray(), own.T @ found, squares, at


def _design(features: list[Any]) -> Any:
    """One CSR matrix of the commonest features, after a column that marks the rows with any."""
    matrix = sparse.hstack(features, format="csc", dtype=np.float32)
    common = np.argsort(-np.diff(matrix.indptr), kind="stable")[:_MOST_FEATURES]
    matrix = matrix[:, np.sort(common)].tocsr()
    described = (np.diff(matrix.indptr) > 0).astype(np.float32)
    return sparse.hstack([sparse.csr_array(described[:, None]), matrix], format="csr")


def _ridge(gram: Floats, products: Floats, penalty: float) -> Floats:
    """Regression on a `_design`, whose first column is hardly penalised."""
    penalties = np.full(len(gram), penalty)
    penalties[0] = 1e-3
    return np.linalg.solve(gram + np.diag(penalties), products).astype(np.float32)

"""Items whose attributes are alike, which also places the items that nobody has taken.

The cosine of idf-weighted attributes (Salton and Buckley 1988), and a regression from attributes to
latent factors (Gantner et al. 2010, "Learning attribute-to-feature mappings for cold-start
recommendations").
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.neighbours import scaled, strongest, tie_breaks
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Signals
from kinhash.kernels.arrays import Floats, Ints

# A common attribute leads only to this many items, the most popular that have it.
_POSTINGS = 256
_MOST_FEATURES = 1024


def signals(features: list[Any], degrees: Floats) -> Signals:
    if not features:
        return {}
    matrix, even = sparse.hstack(features, format="csr", dtype=np.float32), np.ones(len(degrees))
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1]).clip(1)
    matrix = scaled(matrix, even, np.log1p(len(degrees) / counts))
    lengths = np.sqrt(matrix.power(2).sum(axis=1)).clip(1e-9)
    matrix = scaled(matrix, 1 / lengths, np.ones(len(counts)))
    popular = np.argsort(-degrees, kind="stable")
    postings = matrix[popular].T.tocsr()
    place = np.arange(postings.nnz) - np.repeat(postings.indptr[:-1], np.diff(postings.indptr))
    postings.data[place >= _POSTINGS] = 0
    postings.eliminate_zeros()
    postings.indices = popular[postings.indices].astype(postings.indices.dtype)
    alike = strongest(matrix, postings, (degrees + 1) ** 0.1 * tie_breaks(degrees))
    alike.data **= 2
    return {"like attributes": ItemPairs(alike, {"all": 0.3, "recent": 0.3, "last": 0.3})}


def design(features: list[Any]) -> Any:
    """One CSR matrix of the commonest features, after a column that marks the rows with any."""
    matrix = sparse.hstack(features, format="csc", dtype=np.float32)
    common = np.argsort(-np.diff(matrix.indptr), kind="stable")[:_MOST_FEATURES]
    matrix = matrix[:, np.sort(common)].tocsr()
    described = (np.diff(matrix.indptr) > 0).astype(np.float32)
    return sparse.hstack([sparse.csr_array(described[:, None]), matrix], format="csr")


def ridge(gram: Floats, products: Floats, penalty: float) -> Floats:
    """Regression on a `design`, whose first column is hardly penalised."""
    penalties = np.full(len(gram), penalty)
    penalties[0] = 1e-3
    return np.linalg.solve(gram + np.diag(penalties), products).astype(np.float32)


def imagined(vectors: Floats, features: list[Any], degrees: Floats, items: Ints | slice) -> Floats:
    """What one more user would add to some items' vectors, if typical of the items like each."""
    # A vector is `scale` times a sum over the item's users. Their mean is what is regressed.
    matrix, scale = (
        design(features),
        (degrees + 1) ** (settings.SCORE_POWER - settings.COLUMN_POWER),
    )
    weight = (degrees / (degrees + 3)).astype(np.float32)
    to_mean = (weight / scale / degrees.clip(1e-3)).astype(np.float32)
    gram = (matrix.T @ (matrix * weight[:, None])).toarray()
    effects = ridge(gram, (matrix * to_mean[:, None]).T @ vectors, 2.0)
    return matrix[items] @ effects * scale[items, None].astype(np.float32)

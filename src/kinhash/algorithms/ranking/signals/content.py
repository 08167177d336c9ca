"""Items whose attributes are alike, which also places the items that nobody has taken.

The cosine of idf-weighted attributes (Salton and Buckley 1988), and a regression from attributes to
latent factors (Gantner et al. 2010, "Learning attribute-to-feature mappings for cold-start
recommendations").
"""

from typing import Any

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.neighbours import scaled, strongest, tie_breaks
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Signals
from kinhash.algorithms.ranking.validation import Fold
from kinhash.kernels.arrays import Floats, Ints

# An attribute says in full what an item is if at most one item in this many has it.
_TELLING = 50


def signals(features: list[Any], fold: Fold, degrees: Floats) -> Signals:
    if not features:
        return {}
    matrix = _weighted(features, 1e-9)
    # A common attribute leads only to the most popular items that have it, a few lists' worth.
    popular = np.argsort(-degrees, kind="stable")
    postings = matrix[popular].T.tocsr()
    place = np.arange(postings.nnz) - np.repeat(postings.indptr[:-1], np.diff(postings.indptr))
    postings.data[place >= 4 * fold.neighbours] = 0
    postings.eliminate_zeros()
    postings.indices = popular[postings.indices].astype(postings.indices.dtype)
    alike = strongest(matrix, postings, tie_breaks(degrees), room=fold.neighbours)
    alike.data **= 2
    return {"like attributes": ItemPairs(alike, dict.fromkeys(fold.usual, settings.USUAL_WEIGHT))}


def _weighted(features: list[Any], least: float) -> Any:
    """Items x features by idf, in rows of length 1, unless they were shorter than `least`."""
    matrix = sparse.hstack(features, format="csr", dtype=np.float32)
    counts, even = np.bincount(matrix.indices, minlength=matrix.shape[1]), np.ones(matrix.shape[0])
    matrix = scaled(matrix, even, np.log1p(len(even) / counts.clip(1)))
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return scaled(matrix, 1 / lengths.clip(least), np.ones(len(counts)))


def with_attributes(vectors: Floats, features: list[Any], seed: int) -> Floats:
    """Vectors whose cosine is about the mean of the given ones' and of the attributes'.

    Attributes enter by a random projection. Those that many items share count for less than half.
    """
    matrix = _weighted(features, np.log1p(_TELLING))
    signs = np.random.default_rng(seed).choice([-1, 1], (matrix.shape[1], settings.RANK))
    projected = matrix @ (signs / np.sqrt(settings.RANK)).astype(np.float32)
    return np.hstack([vectors / np.linalg.norm(vectors, axis=1)[:, None].clip(1e-30), projected])


def imagined(vectors: Floats, features: list[Any], degrees: Floats, items: Ints | slice) -> Floats:
    """What one more user would add to some items' vectors, if typical of the items like each."""
    # A vector is `scale` times a sum over the item's users, so a feature's is the mean over theirs.
    scale = ((degrees + 1) ** -settings.DEGREE_POWER).astype(np.float32)
    weight = (1 / (degrees + settings.SHRINKAGE)).astype(np.float32)
    matrix = sparse.hstack(features, format="csr", dtype=np.float32)
    matrix = matrix[:, np.unique(matrix[items].indices)]
    support = (degrees * weight) @ matrix
    means = scaled(matrix, weight / scale, 1 / (support + 1)).T @ vectors
    rarity = np.log(len(degrees) / np.bincount(matrix.indices)) * (support > 0)
    shares = matrix[items]
    return scaled(shares, scale[items] / (shares @ rarity).clip(1e-9), rarity) @ means

"""Latent factors of the other members' users, from the leading eigenvectors of their pairs."""

import numpy as np
from scipy.linalg import eigh

from kinhash.algorithms.ranking.absorb import sketches
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.absorb.tables import PairTables
from kinhash.algorithms.ranking.contribute.settings import EDGE_SHARE
from kinhash.algorithms.ranking.settings import DEGREE_POWER, DIAGONAL_REMOVED, USUAL_LEADING_WEIGHT
from kinhash.algorithms.ranking.signals import spectrum
from kinhash.algorithms.ranking.signals.kinds import Signals
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats, scattered
from kinhash.kernels.subspace import principal_axes
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior

_MOST_RANK = 128


def signals(prior: Prior, items: Ids, shares: Shares, pooled: Floats) -> Signals:
    """A spectral filter like the platform's own, at the `pooled` degrees."""
    if not (users := _pseudo_users(prior, items, shares)).any():
        return {}
    vectors, sizes = _singular(users, (pooled + 1) ** -DEGREE_POWER)
    # Like platforms have an agreement near a half.
    values, usual = np.append(sizes**2, 0), {"all": 2 * shares.agreement * USUAL_LEADING_WEIGHT}
    return {"shared factors": spectrum.low_pass(vectors, values, len(sizes), pooled, usual)}


def embedding(prior: Prior, items: Ids, size: float) -> Floats | None:
    """Items' vectors from the totals, strongest first, for users of about `size` items."""
    shares = Shares.of(prior.of(Counts), items, np.full(len(items), size / len(items)), 1)
    if shares is None or not (users := _pseudo_users(prior, items, shares)).any():
        return None
    popularity = np.abs(shares.counts) / shares.entries
    evened = (popularity + popularity.mean()) ** -0.5
    vectors, sizes = _singular(users, evened)
    return vectors * np.sqrt(sizes) * evened[:, None]


def _singular(users: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The leading left singular vectors and values, once each row is scaled."""
    at = np.flatnonzero(users.any(axis=1))
    matrix = users[at] * scale[at, None]
    squares, axes = principal_axes(matrix.T @ matrix)
    sizes = np.sqrt(squares[squares > 1e-9 * squares[0]][:_MOST_RANK])
    vectors = (matrix @ (axes[:, : len(sizes)] / sizes)).astype(np.float32)
    return scattered(vectors, at, len(users)), sizes


def _pseudo_users(prior: Prior, items: Ids, shares: Shares) -> Floats:
    """Items x columns T, for which `T T'` stands for the others' `X' X`."""
    blocks = [np.zeros((len(items), 0)), *sketches.pseudo_users(prior, items, shares)]
    if (tables := prior.kept(PairTables.of)) and not tables.latest.damping and len(tables.head) > 1:
        at = items.positions(prior.items)[tables.head]
        # From what a pair weighs in the table to what it weighs in the spectral filter.
        unit = shares.size**-DEGREE_POWER / tables.pair_weight(shares.size) ** 0.5
        blocks.append(scattered(prior.kept(_low_rank)[at >= 0] * unit, at[at >= 0], len(items)))
    return np.hstack(blocks, dtype=np.float32)


def _low_rank(prior: Prior) -> Floats:
    """A factor of the head's table, without what noise would give.

    Noise alone has eigenvalues up to an edge, and one near it is mostly noise (Benaych-Georges and
    Nadakuditi 2011).
    """
    tables = prior.kept(PairTables.of)
    assert tables is not None
    size = len(tables.head)
    one, other = np.tril_indices(size, -1)
    counts, variances = tables.at(tables.head[one], tables.head[other])
    gram = np.zeros((size, size), dtype=np.float32)
    gram[one, other] = gram[other, one] = counts
    # No item pairs with itself, so the diagonal is filled in, and damped like the platform's own.
    diagonal = _diagonal(prior, tables)
    gram[np.diag_indices(size)] = (1 - DIAGONAL_REMOVED) * diagonal
    values, axes = eigh(gram, subset_by_index=(max(size - _MOST_RANK, 0), size - 1))
    # The last axis is popularity. Unless the one before stands clear too, nothing is kept.
    edge = 2 * np.sqrt(size * variances.mean())
    cut = EDGE_SHARE * edge if values[-2] > edge else values[-1]
    factor = axes[:, values > cut] * (values[values > cut] ** 2 - cut**2) ** 0.25
    return shrunk(factor, diagonal, variances.mean())


def shrunk(factor: Floats, counts: Floats, variance: float) -> Floats:
    """The Wiener estimate of a factor of a table whose cells have noise of this variance.

    A column of squared norm `s` has noise `variance / s` at every item, while the items divide its
    signal `s` in proportion to their counts. So rare items and weak columns shrink most.
    """
    signal = np.outer(counts, np.square(factor, dtype=np.float64).sum(axis=0) ** 2)
    both = signal + variance * counts.sum()
    return factor * np.divide(signal, both, out=np.zeros_like(signal), where=both > 0)


def _diagonal(prior: Prior, tables: PairTables) -> Floats:
    """What each item of the head would have in the table as a pair with itself."""
    firsts = {sync.first.sync: sync.first for sync in tables.syncs}
    counted = [release.by(prior.items) for release in prior.of(Counts) if release.sync in firsts]
    counts = np.sum(counted, axis=0)[tables.head, 0].clip(0)
    # Under "dp" the counts have another unit, which cancels here.
    users = sum(first.users for first in firsts.values())
    return counts * tables.pair_weight(max(counts.sum() / users, 1))

"""Latent factors of the other members' users, from the leading eigenvectors of their pairs."""

import numpy as np

from kinhash.algorithms.ranking.absorb import sketches
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.absorb.tables import PairTables
from kinhash.algorithms.ranking.contribute.settings import EDGE_SHARE
from kinhash.algorithms.ranking.settings import DEGREE_POWER, USUAL_LEADING_WEIGHT
from kinhash.algorithms.ranking.signals import spectrum
from kinhash.algorithms.ranking.signals.kinds import Signals
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats, scattered
from kinhash.kernels.subspace import principal_axes
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior

_MOST_RANK, _STEPS = 128, 6


def signals(prior: Prior, items: Ids, shares: Shares, pooled: Floats) -> Signals:
    """A spectral filter like the platform's own, at the `pooled` degrees."""
    if not (users := _pseudo_users(prior, items, shares)).any():
        return {}
    vectors, sizes = _singular(users, (pooled + 1) ** -DEGREE_POWER)
    values, usual = np.append(sizes**2, 0), {"all": USUAL_LEADING_WEIGHT * shares.agreement}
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
        blocks.append(scattered(tables.kept(_low_rank)[at >= 0] * unit, at[at >= 0], len(items)))
    return np.hstack(blocks, dtype=np.float32)


def _low_rank(tables: PairTables) -> Floats:
    """A factor of the head's table, without what noise would give.

    Noise alone has eigenvalues up to an edge, and one near it is mostly noise (Benaych-Georges and
    Nadakuditi 2011).
    """
    size = len(tables.head)
    one, other = np.tril_indices(size, -1)
    counts, variances = tables.at(tables.head[one], tables.head[other])
    gram = np.zeros((size, size), dtype=np.float32)
    gram[one, other] = gram[other, one] = counts
    # The diagonal is raised by the edge, so that no negative eigenvalue leads.
    gram[np.diag_indices(size)] = edge = 2 * np.sqrt(size * variances.mean())
    axes = np.random.default_rng(0).standard_normal((size, min(_MOST_RANK, size)), np.float32)
    for _ in range(_STEPS):
        axes = np.linalg.qr(gram @ axes)[0]
    values, turn = principal_axes(axes.T @ gram @ axes)
    # The first axis is popularity. Unless the second stands clear too, nothing is kept.
    values, cut = values - edge, EDGE_SHARE * edge if values[1] > 2 * edge else values[0]
    return axes @ turn[:, values > cut] * (values[values > cut] ** 2 - cut**2) ** 0.25

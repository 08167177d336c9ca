"""Latent factors of the other members' users, from sketches and from blurred counts of pairs."""

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.absorb import sketches
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.absorb.sketches import shrunk
from kinhash.algorithms.ranking.absorb.tables import PairTables
from kinhash.algorithms.ranking.signals import spectrum
from kinhash.algorithms.ranking.signals.kinds import Signals
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats, Ints, scattered
from kinhash.kernels.subspace import principal_axes
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior

_MOST_RANK, _STEPS = 128, 6
# The power of popularity by which a table is scaled, and the share of the noise's edge above which
# its eigenvalues are kept.
_EMPHASIS, _CUT = 0.35, 0.7
_USUAL = 16


def signals(prior: Prior, items: Ids, shares: Shares, pooled: Floats) -> Signals:
    """A spectral filter like the platform's own, at the `pooled` degrees."""
    at, users = _pseudo_users(prior, items, shares)
    if not users.size:
        return {}
    left, sizes = _singular(users * (pooled[at, None] + 1) ** -settings.COLUMN_POWER)
    vectors, values = scattered(left, at, len(items)), np.append(sizes**2, 0)
    usual = {"all": _USUAL * shares.agreement}
    return {"shared factors": spectrum.low_pass(vectors, values, len(sizes), pooled, usual)}


def embedding(prior: Prior, items: Ids, size: float) -> Floats | None:
    """Items' vectors from the totals, strongest first, for users of about `size` items."""
    own = np.full(len(items), size / len(items))
    if (shares := Shares.of(prior.of(Counts), items, own, 1)) is None:
        return None
    at, users = _pseudo_users(prior, items, shares)
    if not users.size:
        return None
    popularity = np.abs(shares.counts) / shares.entries
    evened = (popularity[at, None] + popularity.mean()) ** -0.5
    left, sizes = _singular(users * evened)
    return scattered(left * np.sqrt(sizes) * evened, at, len(items))


def _singular(matrix: Floats) -> tuple[Floats, Floats]:
    """The leading left singular vectors, and their values."""
    squares, axes = principal_axes(matrix.T @ matrix)
    sizes = np.sqrt(squares[squares > 1e-9 * squares[0]][:_MOST_RANK])
    return (matrix @ (axes[:, : len(sizes)] / sizes)).astype(np.float32), sizes


def _pseudo_users(prior: Prior, items: Ids, shares: Shares) -> tuple[Ints, Floats]:
    """Some items, and for them columns T for which `T T'` stands for the others' `X' X`."""
    size, parts = shares.size, shares.counts / shares.entries
    blocks = [np.zeros((len(items), 0)), *sketches.pseudo_users(prior, items, parts, size)]
    if (tables := prior.kept(PairTables.of)) and tables.blurred and len(tables.head):
        head, users = prior.kept(_low_rank)
        at = items.positions(prior.items)[head]
        # From what a pair weighs in the table to what it weighs in the spectral filter.
        unit = size**-settings.USER_POWER / tables.pair_weight(size) ** 0.5
        blocks.append(scattered(users[at >= 0] * unit, at[at >= 0], len(items)))
    users = np.hstack(blocks, dtype=np.float32)
    at = np.flatnonzero(users.any(axis=1))
    return at, users[at]


def _low_rank(prior: Prior) -> tuple[Ints, Floats]:
    """The commonest items, and a factor of their pairs' table without what noise would give.

    Noise alone has eigenvalues up to an edge, and one just past it is mostly noise still
    (Benaych-Georges and Nadakuditi 2011). Scaling is by popularity, as the signal is.
    """
    tables = prior.kept(PairTables.of)
    assert tables is not None
    head, size = tables.head, len(tables.head)
    one, other = np.tril_indices(size, -1)
    counts, variances = tables.at(head[one], head[other])
    gram = np.zeros((size, size), dtype=np.float32)
    gram[one, other] = gram[other, one] = counts
    noise = float(variances.mean())
    scale = (gram.sum(axis=1, keepdims=True).clip(0) + np.float32(noise * size / 10)) ** _EMPHASIS
    scale /= scale.max()
    gram *= scale * scale.T
    # The diagonal is raised by the edge, so that no negative eigenvalue leads.
    gram[np.diag_indices(size)] = edge = 2 * np.sqrt(noise * (scale**4).sum())
    axes = np.random.default_rng(0).standard_normal((size, min(_MOST_RANK, size)), np.float32)
    for _ in range(_STEPS):
        axes = np.linalg.qr(gram @ axes)[0]
    values, turn = principal_axes(axes.T @ gram @ axes)
    values, cut = values - edge, _CUT * edge
    axes, values = axes @ turn[:, values > cut], values[values > cut]
    deviations = np.sqrt(noise * np.square(axes * scale).sum(axis=0))
    rows = shrunk(axes * values / scale / deviations) * deviations
    return head, rows * (values**2 - cut**2) ** 0.25 / values

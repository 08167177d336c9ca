"""Pseudo-users from sketches: columns T for which `T T'` stands for the others' `X' X`."""

from collections.abc import Iterator

import numpy as np

from kinhash.algorithms.ranking.absorb.counts import Shares, per_user
from kinhash.algorithms.ranking.contribute.sketch import Sketch
from kinhash.algorithms.ranking.settings import DEGREE_POWER
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.kernels.subspace import principal_axes
from kinhash.rounds.releases import Prior


def pseudo_users(prior: Prior, items: Ids, shares: Shares) -> Iterator[Floats]:
    """One block for the rounds of each exact sync, and one for each set of noisy hyperplanes."""
    groups: dict[int | bytes, list[Sketch]] = {}
    for release in prior.of(Sketch):
        if release.users >= 1:
            used = release.hyperplanes.any(axis=1)
            same = release.items.hashes[used].tobytes() + release.hyperplanes[used].tobytes()
            groups.setdefault(same if release.variance else release.sync, []).append(release)
    for group in groups.values():
        yield _denoised(group, items, shares) if group[0].variance else _exact(group, items)


def _exact(rounds: list[Sketch], items: Ids) -> Floats:
    """Nystrom's approximation from the exact sketches that 0.1.0 stored, with linear keys."""
    planes = np.hstack([release.hyperplanes for release in rounds])
    sketch = np.hstack([release.total / release.weights[:, None] for release in rounds])
    values, axes = principal_axes((planes.T @ sketch + sketch.T @ planes) / 2)
    real = values > 1e-5 * max(values[0], 0)
    return rounds[0].by(items, sketch @ (axes[:, real] / np.sqrt(values[real])))


def _denoised(releases: list[Sketch], items: Ids, shares: Shares) -> Floats:
    """From keys of norm 1, for as many users as would be this noisy by chance alone."""
    sketch, variances = per_user(releases, [release.weights for release in releases], items)
    at = np.flatnonzero(np.isfinite(variances))
    at = at[np.argsort(-variances[at], kind="stable")]  # Popular items have the lowest weights.
    noise, share = np.sqrt(variances[at, None]), shares.counts[at, None].clip(1e-9) / shares.entries
    rows = sketch[at] / noise
    rows = rows @ principal_axes(rows.T @ rows)[1]
    # Each entry's noise has variance 1, which is taken out of the power of each band of rows.
    edges = np.geomspace(min(32, len(rows)), len(rows), 8).round().astype(int)
    for band in np.split(rows, np.unique(edges)[:-1]):
        band *= np.sqrt(1 - 1 / np.square(band).mean(axis=0).clip(1))
    # A key of norm 1 has a variance of 1 / width on each axis.
    keys = sum(release.users for release in releases) * rows.shape[1]
    kept = np.average(share / (share + keys * noise**2), weights=share)
    sketch[at] = rows * noise * np.sqrt(kept * keys)
    return sketch[:, sketch.any(axis=0)] * shares.size ** (0.5 - DEGREE_POWER)

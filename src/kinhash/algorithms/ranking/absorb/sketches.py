"""Pseudo-users from sketches: columns T for which `T T'` stands for the others' `X' X`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.absorb.counts import per_user
from kinhash.algorithms.ranking.contribute.sketch import Sketch
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Prior


def pseudo_users(prior: Prior, items: Ids, shares: Floats, size: float) -> Iterator[Floats]:
    """One block for the rounds of each exact sync, and one for each set of noisy hyperplanes."""
    groups: dict[int | bytes, list[Sketch]] = {}
    for release in prior.of(Sketch):
        if release.users >= 1:
            planes = release.hyperplanes
            used = planes.any(axis=1)
            same = release.items.hashes[used].tobytes() + planes[used].tobytes()
            groups.setdefault(same if release.variance else release.sync, []).append(release)
    for group in groups.values():
        if group[0].variance:
            yield _denoised(group, items, shares) * size ** (0.5 - settings.USER_POWER)
        else:
            yield _exact(group, items)


def _exact(rounds: list[Sketch], items: Ids) -> Floats:
    """Nystrom's approximation from the exact sketches that 0.1.0 stored, with linear keys."""
    planes = np.hstack([release.hyperplanes for release in rounds])
    sketch = np.hstack([r.total / r.weights[:, None] for r in rounds])
    users = sketch @ _whitening(planes.T @ sketch, 1e-5)
    return rounds[0].by(items, users.astype(np.float32))


def _denoised(releases: list[Sketch], items: Ids, shares: Floats) -> Floats:
    """The same from keys of norm 1, for as many users as would be this noisy by chance alone."""
    sketch, variances = per_user(releases, [r.weights for r in releases], items)
    at = np.flatnonzero(np.isfinite(variances))
    at = at[np.argsort(-variances[at], kind="stable")]  # Popular items have the lowest weights.
    noise, share = np.sqrt(variances[at, None]), shares[at, None].clip(1e-12)
    rows = sketch[at] / noise  # Each entry's noise now has variance 1.
    rows = shrunk(rows @ np.linalg.eigh(rows.T @ rows)[1])
    # A key of norm 1 has a variance of 1 / width on each axis.
    users, width = sum(release.users for release in releases), rows.shape[1]
    trust = np.average(share / (share + users * width * noise**2), weights=share)
    sketch[at] = rows * noise * np.sqrt(trust * users * width)
    return sketch[:, sketch.any(axis=0)].astype(np.float32)


def shrunk(rows: Floats) -> Floats:
    """Take unit noise out of each column's power, in bands of rows that go from strong to weak."""
    edges = np.geomspace(min(32, len(rows)), len(rows), 8).round().astype(int)
    bands = np.split(rows, np.unique(edges)[:-1])
    powers = [np.square(band).mean(axis=0).clip(1) for band in bands]
    return np.vstack([b * np.sqrt(1 - 1 / power) for b, power in zip(bands, powers, strict=True)])


def _whitening(covariance: Floats, floor: float) -> Floats:
    values, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    real = values > floor * max(values[-1], 1e-300)
    return axes[:, real] / np.sqrt(values[real])

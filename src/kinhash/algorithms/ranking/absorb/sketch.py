"""What the ranking model takes from a federation's totals: popularity, and pseudo-users.

The totals hold other members' users only, so every one of a platform's own rows can test them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.contribute import Sketch
from kinhash.algorithms.ranking.signals import spectrum
from kinhash.algorithms.ranking.signals.kinds import Level, Signals
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.ids import Ids
from kinhash.data.interactions import Shards
from kinhash.kernels.arrays import Floats, Ints, scattered
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior, Total

_MOST_PSEUDO_USERS = 160


def signals(prior: Prior, data: Shards, fold: Fold, degrees: Floats, own: Signals) -> Signals:
    """What the totals add to one fold's own signals. `degrees` are that fold's."""
    users = max(spectrum.active_users(data, fold), 1)
    totals = Totals.of(prior, data.items, max(degrees.sum() / users, 1))
    if totals is None or not (agreement := totals.agreement(degrees, users)):
        return {}
    leaning = (degrees + agreement * totals.pull(degrees, users, degrees, slice(None))).clip(0)
    shift = np.log(leaning + settings.PSEUDO_COUNT) - np.log(degrees + settings.PSEUDO_COUNT)
    found: Signals = {"shared counts": Level(shift, 1)}
    if totals.tastes.size:
        # The others' degrees, at which their rows are normalised as the platform's own are.
        theirs = leaning * max(totals.users / users, 1)
        rows = totals.tastes * (theirs[totals.items, None] + 1) ** -settings.COLUMN_POWER
        left, sizes, _ = np.linalg.svd(rows, full_matrices=False)
        vectors = scattered(left.astype(np.float32), totals.items, len(degrees))
        usual = {"all": 8 * agreement}
        found["shared factors"] = spectrum.low_pass(
            vectors, np.append(sizes**2, 0), len(sizes), theirs, usual
        )
    return found


@dataclass(frozen=True, eq=False)
class Totals:
    """The releases that bear on ranking, by the model's items. Their noise is accounted for."""

    shares: Floats  # (items,), each item's part in a typical user's row
    variances: Floats  # of those; infinite where no release covers the item
    users: float
    items: Ints
    tastes: Floats  # (those items, pseudo-users); `tastes tastes'` stands for the others' `X' X`

    @staticmethod
    def of(prior: Prior, items: Ids, size: float) -> Totals | None:
        """Read a prior, for a platform whose users have about `size` items each."""
        counts = [release for release in _merged(prior.of(Counts)) if release.users >= 1]
        if not counts:
            return None
        # Under "dp" a user with n items adds 1 / sqrt(n) to each.
        units = [np.full(len(r.items), size**0.5 if r.variance else size) for r in counts]
        shares, variances = _pooled(counts, units, items)
        # Others may have more items each, or fewer. The shares' sum tells, unless it is all noise.
        doubt = variances[np.isfinite(variances)].sum()
        whole = max((shares.sum() + 4 * doubt) / (1 + 4 * doubt), 0.01)
        shares, variances = shares / whole, variances / whole**2
        blocks = _pseudo_users(prior, items, shares[:, 0], size)
        tastes = np.hstack([np.zeros((len(items), 0)), *blocks], dtype=np.float32)
        at = np.flatnonzero(tastes.any(axis=1))
        tastes = tastes[at]
        if tastes.shape[1] > _MOST_PSEUDO_USERS:
            tastes = tastes @ np.linalg.eigh(tastes.T @ tastes)[1][:, -_MOST_PSEUDO_USERS:]
        return Totals(shares[:, 0], variances, sum(r.users for r in counts), at, tastes)

    def agreement(self, degrees: Floats, users: int) -> float:
        """From 0 to 1, the weight on the released counts that best predicts each own entry."""
        chosen = np.flatnonzero(degrees)
        own = degrees[chosen]
        others, weights = (own - 1).clip(0), np.linspace(0, 1, 11)
        pull = self.pull(degrees, users, others, chosen)
        whole = self.pull(degrees, users, degrees, slice(None))
        fits = []
        for weight in weights:
            mass = (degrees + weight * whole).clip(0).sum()
            expected = (others + weight * pull).clip(0)
            fits.append(
                max(
                    own @ np.log((expected + floor) / (mass + floor * len(whole)))
                    for floor in (0.003, 0.03, 0.3, 3)
                )
            )
        # Totals that predict hardly better than the platform's own counts could only add noise.
        return float(weights[np.argmax(fits)]) if max(fits) > fits[0] + 2 else 0.0

    def pull(self, degrees: Floats, users: int, own: Floats, at: Ints | slice) -> Floats:
        """How far the released counts move some own counts, with each weighed by its variance."""
        entries = degrees.sum() or 1.0
        released = self.shares[at] * entries
        # The variance of a count about its expectation is about the count.
        variance = np.maximum(released, own) + settings.PSEUDO_COUNT
        noise = self.variances[at] * entries**2 + variance * users / self.users
        return (released - own) * variance / (variance + noise)


def _merged(counts: list[Counts]) -> list[Counts]:
    """One sum for each catalogue, in which a sync weighs as its users over its noise variance."""
    alike: dict[bytes, list[Counts]] = {}
    for release in counts:
        alike.setdefault(release.items.hashes.tobytes(), []).append(release)
    return [group[0] if len(group) == 1 else _weighted_sum(group) for group in alike.values()]


def _weighted_sum(releases: list[Counts]) -> Counts:
    users = np.array([max(release.users, 1.0) for release in releases])
    variances = np.array([release.variance for release in releases])
    weights = users / variances if variances.all() else np.ones(len(releases))
    weights /= weights.max()
    return replace(
        releases[-1],
        total=np.tensordot(weights, [release.total for release in releases], axes=1),
        variance=float(weights**2 @ variances),
        users=float(weights @ users),
    )


def embedding(prior: Prior, items: Ids, size: float) -> Floats | None:
    """Items' vectors from the totals, strongest first, for users of about `size` items."""
    totals = Totals.of(prior, items, size)
    if totals is None or not totals.tastes.size:
        return None
    shares = np.abs(totals.shares)
    evened = (shares[totals.items, None] + shares.mean()) ** -0.5
    left, sizes, _ = np.linalg.svd(totals.tastes * evened, full_matrices=False)
    return scattered(left * np.sqrt(sizes) * evened, totals.items, len(items))


def _pooled(releases: Sequence[Total], units: list[Floats], items: Ids) -> tuple[Floats, Floats]:
    """Each item's total for one user, and its variance, from the releases that cover the item."""
    sums, precision = np.zeros((len(items), releases[0].total.shape[1])), np.zeros(len(items))
    noise = np.zeros(len(items))
    for release, unit in zip(releases, units, strict=True):
        variance = release.variance / (release.users * unit) ** 2
        # Exact sums weigh by their users, as noisy ones do once the noise is negligible.
        weight = 1 / (variance + 1e-4 / release.users)
        sums += release.by(items, release.total * (weight / release.users / unit)[:, None])
        precision += release.by(items, weight)
        noise += release.by(items, weight**2 * variance)
    covered = precision > 0
    precision[~covered] = 1
    return sums / precision[:, None], np.where(covered, noise / precision**2, np.inf)


def _pseudo_users(prior: Prior, items: Ids, shares: Floats, size: float) -> Iterator[Floats]:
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
    """Nystrom's approximation from all of a sync's rounds, whose keys are linear in the rows."""
    planes = np.hstack([release.hyperplanes for release in rounds])
    sketch = np.hstack([r.total / r.weights[:, None] for r in rounds])
    users = sketch @ _whitening(planes.T @ sketch, 1e-5)
    weighted = users * rounds[0].weights[:, None]
    strongest = np.linalg.eigh(weighted.T @ weighted)[1][:, -_MOST_PSEUDO_USERS:]
    return rounds[0].by(items, (users @ strongest).astype(np.float32))


def _denoised(releases: list[Sketch], items: Ids, shares: Floats) -> Floats:
    """The same from keys of norm 1, for as many users as would be this noisy by chance alone."""
    sketch, variances = _pooled(releases, [r.weights for r in releases], items)
    at = np.flatnonzero(np.isfinite(variances))
    at = at[np.argsort(-variances[at], kind="stable")]  # Popular items have the lowest weights.
    noise, share = np.sqrt(variances[at, None]), shares[at, None].clip(1e-12)
    rows = sketch[at] / noise  # Each entry's noise now has variance 1.
    rows = rows @ np.linalg.eigh(rows.T @ rows)[1]
    edges = np.geomspace(min(32, len(at)), len(at), 8).round().astype(int)
    for band in np.split(np.arange(len(at)), np.unique(edges)[:-1]):
        power = (rows[band] ** 2).mean(axis=0).clip(1e-9)
        rows[band] *= np.sqrt((1 - 1 / power).clip(0))
    # A key of norm 1 has a variance of 1 / width on each axis.
    users, width = sum(release.users for release in releases), rows.shape[1]
    trust = np.average(share / (share + users * width * noise**2), weights=share)
    sketch[at] = rows * noise * np.sqrt(trust * users * width)
    return sketch[:, sketch.any(axis=0)].astype(np.float32)


def _whitening(covariance: Floats, floor: float) -> Floats:
    values, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    real = values > floor * max(values[-1], 1e-300)
    return axes[:, real] / np.sqrt(values[real])

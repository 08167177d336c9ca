"""What the ranking model takes from a federation's totals: popularity, and stand-in users.

The totals hold other members' users only, so every one of a platform's own rows can test them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.data.arrays import Floats, Ints
from kinhash.data.ids import Ids
from kinhash.data.prior import Prior, Release
from kinhash.models.factors.ranking_rows import USER_POWER, Tally

_MOST_STAND_INS = 160
# The variance of a count about its expectation is about the count, plus this.
_LEAST_COUNT = 0.3


@dataclass(frozen=True, eq=False)
class Borrowed:
    """A platform's view of the items, with whatever it takes from others."""

    degrees: Floats  # (items,), on the scale of the platform's own
    items: Ints  # the items that stand-in users have
    users: Floats  # (those items, stand-in users)

    @staticmethod
    def nothing(tally: Tally) -> Borrowed:
        return Borrowed(tally.degrees, np.zeros(0, dtype=np.int32), np.zeros((0, 0)))


@dataclass(frozen=True, eq=False)
class Totals:
    """The releases that bear on ranking, by the model's items. Their noise is accounted for."""

    shares: Floats  # (items,), each item's part in a typical user's row
    variances: Floats  # of those; infinite where no release covers the item
    users: float
    items: Ints
    tastes: Floats  # (those items, stand-in users); `tastes tastes'` estimates `sum x x' / |x|^2`

    @staticmethod
    def of(prior: Prior, items: Ids, size: float) -> Totals | None:
        """Read a prior, for a platform whose users have about `size` items each."""
        counts = [release for release in prior.named("counts") if release.users >= 1]
        if not counts:
            return None
        # Under "dp" a user with n items adds 1 / sqrt(n) to each.
        units = [np.full(len(r.items), size**0.5 if r.variance else size) for r in counts]
        shares, variances = _pooled(counts, units, items)
        tastes = np.hstack([np.zeros((len(items), 0)), *_stand_ins(prior, items)], dtype=np.float32)
        at = np.flatnonzero(tastes.any(axis=1))
        tastes = tastes[at]
        if tastes.shape[1] > _MOST_STAND_INS:
            tastes = tastes @ np.linalg.eigh(tastes.T @ tastes)[1][:, -_MOST_STAND_INS:]
        return Totals(shares[:, 0], variances, sum(r.users for r in counts), at, tastes)

    def agreement(self, tally: Tally) -> float:
        """From 0 to 1, the weight on the released counts that best predicts each own entry."""
        chosen = np.flatnonzero(tally.degrees)
        own = tally.degrees[chosen]
        others, weights = (own - 1).clip(0), np.linspace(0, 1, 11)
        pull = self._pull(tally, others, chosen)
        whole = self._pull(tally, tally.degrees, slice(None))
        fits = []
        for weight in weights:
            mass = (tally.degrees + weight * whole).clip(0).sum()
            expected = (others + weight * pull).clip(0)
            fits.append(
                max(
                    own @ np.log((expected + floor) / (mass + floor * len(whole)))
                    for floor in (0.003, 0.03, 0.3, 3)
                )
            )
        return float(weights[np.argmax(fits)])

    def _pull(self, tally: Tally, own: Floats, at: Ints | slice) -> Floats:
        """How far the released counts move own degrees, with each weighed by its variance."""
        entries = tally.degrees.sum()
        released = self.shares[at] * entries
        doubt = np.maximum(released, own) + _LEAST_COUNT
        noise = self.variances[at] * entries**2 + doubt * tally.users / self.users
        return (released - own) * doubt / (doubt + noise)

    def borrow(self, tally: Tally, agreement: float, trust: float) -> Borrowed:
        """Degrees that lean on the released counts, and stand-in users of weight `trust`."""
        pull = self._pull(tally, tally.degrees, slice(None))
        degrees = (tally.degrees + agreement * pull).clip(0)
        at = np.union1d(self.items, np.flatnonzero(degrees))
        users = np.zeros((len(at), 1 + self.tastes.shape[1]), dtype=np.float32)
        # The first stands for what all have in common, which the hyperplanes leave out.
        typical = degrees[at] / (degrees.sum() or 1) * tally.size**0.5
        users[:, 0] = typical * (agreement * self.users) ** 0.5
        users[np.searchsorted(at, self.items), 1:] = self.tastes
        degrees[self.items] = degrees[self.items].clip(1e-3)
        return Borrowed(degrees, at, users * (trust * tally.size ** (1 - 2 * USER_POWER)) ** 0.5)


def _pooled(releases: list[Release], units: list[Floats], items: Ids) -> tuple[Floats, Floats]:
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


def _stand_ins(prior: Prior, items: Ids) -> list[Floats]:
    """One block for the rounds of each exact sync, and one for each set of noisy hyperplanes."""
    groups: dict[int | bytes, list[Release]] = {}
    for release in prior.releases:
        if release.name == "tastes" and release.users >= 1:
            planes = release.basis["hyperplanes"]
            used = planes.any(axis=1)
            same = release.items.hashes[used].tobytes() + planes[used].tobytes()
            groups.setdefault(same if release.variance else release.sync, []).append(release)
    return [
        _denoised(group, items) if group[0].variance else _exact(group, items)
        for group in groups.values()
    ]


def _exact(rounds: list[Release], items: Ids) -> Floats:
    """Nystrom's approximation from all of a sync's rounds, whose keys are linear in the rows."""
    planes = np.hstack([release.basis["hyperplanes"] for release in rounds])
    sketch = np.hstack([r.total / r.basis["weights"][:, None] for r in rounds])
    return rounds[0].by(items, sketch @ _whitening(planes.T @ sketch, 1e-5).astype(np.float32))


def _denoised(releases: list[Release], items: Ids) -> Floats:
    """The same from keys of norm 1, with each row shrunk by its share of noise."""
    sketch, variances = _pooled(releases, [r.basis["weights"] for r in releases], items)
    at = np.flatnonzero(np.isfinite(variances))
    at = at[np.argsort(-variances[at], kind="stable")]  # Popular items have the lowest weights.
    latest, rows = releases[-1], sketch[at]
    noise = np.sqrt(variances[at, None])
    axes = np.linalg.eigh((rows / noise).T @ (rows / noise))[1]
    rows = rows @ axes
    # The keys' covariance has trace 1, and the shape of `hyperplanes' sketch`.
    spreads = (latest.by(items, latest.basis["hyperplanes"])[at] @ axes * rows).sum(axis=0).clip(0)
    spreads = (spreads / (spreads.sum() or 1) + 1 / len(spreads)) / 2
    edges = np.geomspace(min(32, len(at)), len(at), 8).round().astype(int)
    for band in np.split(np.arange(len(at)), np.unique(edges)[:-1]):
        power = ((rows[band] / noise[band]) ** 2).mean(axis=0)
        # Noise alone gives a mean square of 1, give or take `sqrt(2 / rows)`.
        rows[band] *= np.sqrt((1 - (1 + (0.5 / len(band)) ** 0.5) / power.clip(1e-9)).clip(0))
    sketch[at] = rows * np.sqrt(sum(release.users for release in releases) / spreads)
    return sketch[:, sketch.any(axis=0)]


def _whitening(covariance: Floats, floor: float) -> Floats:
    values, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    real = values > floor * max(values[-1], 1e-300)
    return axes[:, real] / np.sqrt(values[real])

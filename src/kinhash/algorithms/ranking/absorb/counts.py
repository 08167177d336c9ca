"""How popular each item is among the other members' users, and whether they resemble our own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats, Ints
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior, Total


@dataclass(frozen=True, eq=False)
class Shares:
    """The counts of all syncs, by the model's items."""

    shares: Floats  # (items,), each item's part in a typical user's row
    variances: Floats  # of those; infinite where no release covers the item
    users: float

    @staticmethod
    def of(prior: Prior, items: Ids, size: float) -> Shares | None:
        """Read a prior, for a platform whose users have about `size` items each."""
        counts = [release for release in _merged(prior.of(Counts)) if release.users >= 1]
        if not counts:
            return None
        # Under "dp" a user with n items adds 1 / sqrt(n) to each.
        units = [np.full(len(r.items), size**0.5 if r.variance else size) for r in counts]
        shares, variances = per_user(counts, units, items)
        # Others may have more items each, or fewer. The shares' sum tells, unless it is all noise.
        noise_variance = variances[np.isfinite(variances)].sum()
        whole = max((shares.sum() + 4 * noise_variance) / (1 + 4 * noise_variance), 0.01)
        users = {release.sync: max(release.users, 0) for release in prior.of(Counts)}
        return Shares(shares[:, 0] / whole, variances / whole**2, sum(users.values()))

    def leaning(self, degrees: Floats, users: int, agreement: float) -> tuple[Floats, Floats]:
        """The platform's `degrees` moved toward the released counts, and the variance left."""
        pull, gain = self._pull(degrees, users, degrees, slice(None))
        return (degrees + agreement * pull).clip(0), 1 - agreement * gain

    def agreement(self, degrees: Floats, users: int) -> float:
        """From 0 to 1, the weight on the released counts that best predicts each own entry."""
        chosen = np.flatnonzero(degrees)
        own = degrees[chosen]
        others, weights = (own - 1).clip(0), np.linspace(0, 1, 11)
        pull = self._pull(degrees, users, others, chosen)[0]
        whole = self._pull(degrees, users, degrees, slice(None))[0]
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

    def _pull(
        self, degrees: Floats, users: int, own: Floats, at: Ints | slice
    ) -> tuple[Floats, Floats]:
        """How far the released counts move some own counts, and the share of the way that is."""
        entries = degrees.sum() or 1.0
        released = self.shares[at] * entries
        # The variance of a count about its expectation is about the count.
        variance = np.maximum(released, own) + settings.PSEUDO_COUNT
        noise = self.variances[at] * entries**2 + variance * users / self.users
        gain = variance / (variance + noise)
        return (released - own) * gain, gain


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


def per_user(releases: Sequence[Total], units: list[Floats], items: Ids) -> tuple[Floats, Floats]:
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

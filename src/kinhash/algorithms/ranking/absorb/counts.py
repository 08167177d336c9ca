"""How popular each item is among the other members' users, and whether they resemble our own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinhash.algorithms.ranking.contribute.settings import LEAST_GAIN
from kinhash.algorithms.ranking.settings import PSEUDO_COUNT
from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Total


@dataclass(frozen=True, eq=False)
class Shares:
    """Each item's users on this platform, and on the others in some syncs."""

    own: Floats  # (items,)
    size: float  # an own user's mean number of items, which the others' are taken to have too
    users: float  # the others'
    counts: Floats  # (items,), the others'
    variances: Floats  # of their noise; infinite where no release covers the item

    @staticmethod
    def of(releases: Sequence[Total], items: Ids, own: Floats, own_users: int) -> Shares | None:
        if not (releases := [release for release in releases if release.users >= 1]):
            return None
        size = max(own.sum() / max(own_users, 1), 1)
        # Under "dp" a user with n items adds 1 / sqrt(n) to each.
        units = [np.full(len(r.items), size**0.5 if r.variance else size) for r in releases]
        shares, variances = per_user(releases, units, items)
        # Others may have more items each, or fewer. The shares' sum tells, unless it is all noise.
        noise = 4 * variances[np.isfinite(variances)].sum()
        users = sum({release.sync: release.users for release in releases}.values())
        scale = users * size / max((shares.sum() + noise) / (1 + noise), 0.01)
        return Shares(own, size, users, shares[:, 0] * scale, variances * scale**2)

    @property
    def entries(self) -> float:
        return self.users * self.size

    @property
    def ratio(self) -> float:
        """Of the others' users to the platform's own."""
        return float(self.entries / max(self.own.sum(), 1))

    @cached_property
    def posterior(self) -> Floats:
        """The own counts, moved toward the others' by as much as those agree and are precise."""
        pull, gain = self._pull(self.own)
        moved = (self.own + self.agreement * pull).clip(0)
        return moved + PSEUDO_COUNT * (1 - self.agreement * gain)

    @property
    def lift(self) -> Floats:
        """The logarithm of `posterior` over the own counts."""
        return np.log(self.posterior / (self.own + PSEUDO_COUNT))

    @cached_property
    def agreement(self) -> float:
        """From 0 to 1, the weight on the others' counts that best predicts each own entry."""
        rest, weights = (self.own - 1).clip(0), np.linspace(0, 1, 11)
        pull, whole, chosen = self._pull(rest)[0], self._pull(self.own)[0], self.own > 0

        def likelihood(weight: float, floor: float) -> float:
            expected = (rest + weight * pull)[chosen].clip(0) + floor
            mass = ((self.own + weight * whole).clip(0) + floor).sum()
            return float(self.own[chosen] @ np.log(expected / mass))

        fits = [max(likelihood(w, floor) for floor in (0.003, 0.03, 0.3, 3)) for w in weights]
        # A likelihood-ratio test at 95%. Totals that fail it could only add noise.
        return float(weights[np.argmax(fits)]) if max(fits) > fits[0] + 2 else 0.0

    @property
    def informative(self) -> bool:
        """Whether the others' counts are precise enough to improve on the own ones."""
        typical = np.average(self._pull(self.own)[1], weights=self.posterior)
        return bool(typical > LEAST_GAIN)

    @property
    def similarity(self) -> float:
        """The share of the own counts' distance from the others' that chance explains.

        It is James and Stein's weight on the others' counts, were those free of noise.
        """
        at = np.isfinite(self.variances)
        own, counts = self.own[at], self.counts[at]
        power = counts @ counts - self.variances[at].sum() - counts.clip(0).sum()
        distance = own @ own - (own @ counts) ** 2 / max(power, 1)
        return float((own.sum() + 1) / (max(distance, own.sum()) + 1))

    def _pull(self, own: Floats) -> tuple[Floats, Floats]:
        """How far the others' counts move some own counts, and the share of the way that is."""
        theirs = self.counts / self.ratio
        # The variance of a count about its expectation is about the count.
        variance = np.maximum(theirs, own) + PSEUDO_COUNT
        gain = variance / (variance + variance / self.ratio + self.variances / self.ratio**2)
        return (theirs - own) * gain, gain


def per_user(releases: Sequence[Total], units: list[Floats], items: Ids) -> tuple[Floats, Floats]:
    """Each item's total for one user, and its variance, from the releases that cover the item."""
    sums = np.zeros((len(items), releases[0].total.shape[1] + 2))
    for release, unit in zip(releases, units, strict=True):
        scale = release.users * unit[:, None]
        variance = release.variance / scale**2
        # Exact sums weigh by their users, as noisy ones do once the noise is negligible.
        weight = 1 / (variance + 1e-4 / release.users)
        columns = np.ones_like(weight), weight * variance, release.total / scale
        sums += release.by(items, weight * np.hstack(columns))
    covered = sums[:, 0] > 0
    precision = np.where(covered, sums[:, 0], 1)
    return sums[:, 2:] / precision[:, None], np.where(covered, sums[:, 1] / precision**2, np.inf)

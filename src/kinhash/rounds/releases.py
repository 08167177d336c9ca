"""What a federation has released, in the form in which a model takes it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace

import numpy as np

from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Array, Floats, scattered
from kinhash.schema import stored


@stored("low", "high", "logarithmic")
@dataclass(frozen=True)
class Scale:
    """Maps a value's public range onto [-1, 1]: linearly for ratings, by logarithm for QoS."""

    low: float
    high: float
    logarithmic: bool

    @property
    def _shift(self) -> float:
        # Keeps a measured 0 finite, and follows the range's unit.
        return max(0.0, self.high * 1e-4 - self.low)

    def _bent(self, values: Floats) -> Floats:
        return np.log(values + self._shift) if self.logarithmic else values

    def to_unit(self, values: Floats) -> Floats:
        """Clamp values to the range and map them. NaN stays."""
        low, high = self._bent(np.array([self.low, self.high]))
        return (2 * self._bent(values.clip(self.low, self.high)) - low - high) / (high - low)

    def from_unit(self, unit: Floats) -> Floats:
        """The inverse of `to_unit`."""
        low, high = self._bent(np.array([self.low, self.high]))
        bent: Floats = (unit * (high - low) + low + high) / 2
        return np.exp(bent) - self._shift if self.logarithmic else bent


@stored("name", "items", "total", "variance", "users", "sync", "basis")
@dataclass(frozen=True, eq=False)
class Release:
    """One statistic of one round: the sum over users of (row) x (key), by item id."""

    name: str
    items: Ids
    total: Floats  # float64 (items, key width); a user at the clipping bound adds norm 1
    variance: float  # of the noise in each entry of `total`; 0 for exact sums
    users: float  # the released number of users in this release's sync
    sync: int
    # The public values from which rows and keys were made, such as "hyperplanes".
    basis: dict[str, Array] = field(default_factory=dict)

    def by(self, items: Ids, rows: Array | None = None) -> Array:
        """`total`, or another array with a row for each item, for other items. Zero if absent."""
        rows = self.total if rows is None else rows
        at = items.positions(self.items)
        return scattered(rows[at >= 0], at[at >= 0], len(items))

    def basis_digest(self) -> bytes:
        """Equal for two releases exactly when their rows and keys were made alike."""
        digest = hashlib.sha256(self.items.hashes.tobytes())
        for name, array in sorted(self.basis.items()):
            digest.update(name.encode() + np.ascontiguousarray(array).tobytes())
        return digest.digest()


@stored("items", "scales", "releases")
@dataclass(frozen=True, eq=False)
class Prior:
    """Every release so far, oldest first, with the public terms needed to read them."""

    items: Ids  # the catalogue
    scales: tuple[Scale, ...]  # of each value column; none for implicit data
    releases: tuple[Release, ...] = ()

    def named(self, name: str) -> list[Release]:
        """The releases of one statistic, oldest first. Those with an identical basis are merged."""
        alike: dict[bytes, list[Release]] = {}
        for release in self.releases:
            if release.name == name:
                alike.setdefault(release.basis_digest(), []).append(release)
        return [_merged(group) for group in alike.values()]


def _merged(releases: list[Release]) -> Release:
    """A sum in which each release weighs as its signal (users) over its noise variance."""
    if len(releases) == 1:
        return releases[0]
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

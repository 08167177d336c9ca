"""Released bucket sketches as a paper's model uses them: item levels, and buckets' profiles."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.neighbours.contribute.estimates import read_syncs
from kinhash.algorithms.neighbours.contribute.releases import Keying
from kinhash.algorithms.neighbours.pearson import overlap_with_all
from kinhash.algorithms.neighbours.received import Centring
from kinhash.algorithms.neighbours.refining import to_standard
from kinhash.algorithms.neighbours.settings import DAMPING
from kinhash.caching import cached_property
from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior
from kinhash.schema import stored


@stored("levels", "profiles")
@dataclass(frozen=True)
class Reliance:
    """How much of the released totals a platform takes, as its held-out rows decided."""

    levels: float = 1.0
    profiles: float = 1.0


@stored(
    "keying",
    "level",
    "bias",
    "trend",
    "departures",
    "reliance",
    worth="effective_raters",
    chance="spread",
)
@dataclass(frozen=True, eq=False)
class Profiles:
    """One value's releases over a model's items, on the agreement's scale."""

    keying: Keying
    level: Floats  # (items,): the best estimate of the mean value, or the share of users
    bias: Floats  # (items,), unbiased
    effective_raters: Floats  # (items,), how many raters `bias` is worth
    trend: Floats  # (items,), the bias to expect from popularity alone
    departures: Floats  # (items, tables, buckets); for implicit data, relative to `level`
    spread: float  # of the distances of a random row
    reliance: Reliance

    @staticmethod
    def of(
        prior: Prior | None, data: Interactions, column: int, reliance: Reliance
    ) -> Profiles | None:
        """None where the prior holds no bucket sketch of the column."""
        if prior is None:
            return None
        schema = data.schema
        if len(prior.scales) != len(schema.names) * (schema.kind != "implicit"):
            raise KinhashError(
                f"the released totals cover {len(prior.scales)} value(s), which does not fit "
                f"{schema} data; read it with the agreement's kind and values"
            )
        if (estimate := read_syncs(prior, column, data.items)) is None:
            return None
        level = estimate.keying.mean + estimate.best_bias()
        if estimate.keying.scale is None:
            users = sum(release.users for release in prior.of(Counts))
            level = (estimate.raters / max(users, 1)).clip(0, 1)
        worth = estimate.bias.precision * estimate.variance
        keying, levels = estimate.keying, (level, estimate.bias.value, worth, estimate.trend())
        mass = estimate.raters * keying.weights**2 + 1e-12
        squares = (keying.planes**2).sum(axis=(1, 2)) / max(keying.planes[0].size, 1)
        spread = float(np.sqrt(np.average(squares, weights=mass)))
        return Profiles(keying, *levels, estimate.best_profiles(), spread, reliance)

    def hashed(self, rows: Pairs) -> tuple[Pairs, Floats]:
        """Rows as the sketch centred them, and their signed distances in units of `spread`."""
        rows = self.keying.residuals(rows, 0)[0]
        norms = np.sqrt(np.bincount(rows.user, rows.values[:, 0] ** 2, rows.user_count))
        return rows, self.keying.distances(rows) / (self.spread * norms[:, None, None]).clip(1e-12)

    def correlations(self, rows: Pairs) -> Floats:
        """Users x tables x buckets: the correlation of `hashed` rows with each profile."""
        pearson = overlap_with_all(rows, self._as_raters).pearson
        return pearson.reshape(len(pearson), *self.departures.shape[1:])

    @cached_property
    def _as_raters(self) -> Pairs:
        items, width = len(self.departures), self.departures[0].size
        bucket = np.tile(np.arange(width, dtype=np.int32), items)
        values = self.departures * self.keying.weights[:, None, None]
        return Pairs(np.arange(items + 1) * width, bucket, values.reshape(-1, 1), width)

    def slope(self, centring: Centring) -> float:
        """What one unit of the agreement's scale is in a platform's own spreads."""
        assert self.keying.scale is not None
        around = np.clip(self.keying.mean, -0.9, 0.9) + np.array([-0.05, 0.05])
        unbounded = replace(centring, low=0.0)
        return float(np.ptp(to_standard(unbounded, self.keying.scale.from_unit(around))) / 0.1)

    def informed(self, centring: Centring, rows: Pairs) -> Centring:
        """A platform's item biases, joined with the released ones by what each is worth."""
        if self.keying.scale is None:
            return centring
        damping, weight = DAMPING[centring.kind], self.reliance.levels
        own = np.bincount(rows.item, minlength=rows.item_count)
        # The platform's biases lie about its own mean, so the released ones are moved there.
        offset = np.average(self.level, weights=own + 1e-9) - self.keying.mean
        released = self.effective_raters * (self.bias - offset) + damping * (self.trend - offset)
        weighted = (own + damping) * centring.item_bias + weight * self.slope(centring) * released
        bias = weighted / (own + damping + weight * self.effective_raters)
        low, high = self.keying.scale.low, self.keying.scale.high
        low = max(low, 1e-4 * high) if centring.kind == "qos" else low
        low, high = min(low, centring.low), max(high, centring.high)
        return replace(centring, low=low, high=high, item_bias=bias)

    def departure(self, weights: Floats, at: Pairs | None) -> Floats:
        """Users x items, or `at` some entries, from each user's weight for each bucket."""
        weights = weights.reshape(len(weights), -1) * self.reliance.profiles
        departures = self.departures.reshape(len(self.departures), -1)
        if at is None:
            return weights @ departures.T
        return np.einsum("ij,ij->i", weights[at.user], departures[at.item])

    def blend(self, own: Floats, item: Ints, departure: Floats | float) -> Floats:
        """A platform's own estimates, moved toward what the released totals predict."""
        level = self.level[item]
        if self.keying.scale is None:
            released = (level * (1 + departure)).clip(0, 1)
        else:
            released = self.keying.scale.from_unit((level + departure).clip(-1, 1))
        return own + self.reliance.levels * (released - own)

"""SerRec_SimHash: probable friends by SimHash, and real ones by Pearson correlation."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from kinhash.algorithms.neighbours.absorb import Profiles
from kinhash.algorithms.neighbours.averaging import Links
from kinhash.algorithms.neighbours.probing import buckets_of
from kinhash.algorithms.neighbours.searches import targets_at_once
from kinhash.algorithms.neighbours.settings import BUCKET_DAMPING, BUCKET_SCALE
from kinhash.data.limits import whole
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.models.neighbours.model import NeighbourModel
from kinhash.models.neighbours.pool import Pool, Targets


@dataclass(kw_only=True, eq=False)
class SimHashCF(NeighbourModel):
    """The mean of the friends whom SimHash and Pearson correlation find, by default as published.

    Args:
        seed: Chooses the items' codes.
        refine: Hash centred rows with hyperplanes fitted to them, take the 400 nearest codes as
            probable friends, and weigh friends' departures from the biases by their correlation.
        profiles: Use the bucket profiles of a private sync, beside its item levels.
        bits: The code's length. By default `ceil(log2(items))`, and with `refine` 256.
        radius: A probable friend's greatest Hamming distance. `refine` does not use it.
        threshold: The paper's P, a real friend's least correlation. By default 0.5; with `refine`
            or implicit data, any correlation above 0 will do.
        friends: How many real friends to keep. By default 3, and with `refine` all.
        weighted: Weigh friends by their correlation, which the paper does not.
    """

    name = paper = "simhash"

    bits: int | None = None
    radius: int = 2
    threshold: float | None = None
    friends: int | None = None
    weighted: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.friends is not None:
            whole("friends", self.friends, 1)
        least = self.threshold
        if least is not None and not (isinstance(least, Real) and 0 <= least <= 1):
            raise KinhashError(f"threshold is {least!r}; give a correlation from 0 to 1")

    def probable_friends(self) -> Ints:
        """How many probable friends each of `data.users` has."""
        pool = self._state.learned.pools[0]

        def count(start: int, stop: int) -> Ints:
            return np.diff(pool.find(self._search, pool.members(np.arange(start, stop))).starts)

        counts = in_blocks(count, len(pool), targets_at_once(len(pool)))
        return np.concatenate([*counts, [0]])[pool.place]

    def _weigh(self, pool: Pool, targets: Targets, found: Links, implicit: bool) -> Links:
        pearson = pool.correlations(targets, found, implicit, shrink=self.refine)
        least = self.threshold
        if least is None:
            least = 0 if self.refine or implicit else 0.5
        found = replace(found, weight=pearson, steps=found.steps | {"pearson": pearson})
        real = found.take((pearson >= least) & (pearson > 0))
        if self.friends or not self.refine:
            real = real.strongest(self.friends or 3)
        return replace(real, weight=real.weight ** (2 if self.refine else int(self.weighted)))

    def _weigh_buckets(self, profiles: Profiles, rows: Pairs, distances: Floats) -> Floats:
        buckets = np.arange(profiles.departures.shape[2])
        near = np.bitwise_count(buckets_of(distances)[:, :, None] ^ buckets) <= self.radius
        pearson = profiles.correlations(rows).clip(0) * near
        return pearson / (BUCKET_SCALE * pearson.sum(axis=2, keepdims=True) + BUCKET_DAMPING)

    def _similarity(self, links: Links) -> Floats:
        return links.steps["pearson"]

"""SerRec_sparsity-LSH: neighbours by multi-probe locality-sensitive hashing."""

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.neighbours.absorb import Profiles
from kinhash.algorithms.neighbours.averaging import Links
from kinhash.algorithms.neighbours.probing import inner_products
from kinhash.algorithms.neighbours.settings import SIDE_SHARPNESS
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats
from kinhash.kernels.sparse import Pairs
from kinhash.models.neighbours.model import NeighbourModel
from kinhash.models.neighbours.pool import Pool, Targets


@dataclass(kw_only=True, eq=False)
class SparsityLSH(NeighbourModel):
    """The mean of the neighbours whom multi-probe LSH finds, by default as published.

    Args:
        seed: Chooses the hyperplanes.
        refine: Centre the rows, fit the hyperplanes to them, pick more neighbours, and weigh
            their departures from the biases by how alike they are.
        profiles: Use the bucket profiles of a private sync, beside its item levels.
        tables: The paper's L.
        bits: The paper's R, the hyperplanes in each table. At most 20.
        neighbours: How many to pick in each table. By default 10, and with `refine` 30.
        probe_depth: The most bits in which a probed bucket differs from the user's. 0 is plain LSH.
        literal: Read equation 5 to the letter: a neighbour who lacks the item counts as a 0.
    """

    name = paper = "lsh"

    tables: int = 10
    bits: int = 10
    neighbours: int | None = None
    probe_depth: int = 2
    literal: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.literal and self.refine:
            raise KinhashError("literal=True is the published average; leave out refine=True")

    def _weigh(self, pool: Pool, targets: Targets, found: Links, implicit: bool) -> Links:
        if not self.refine:
            return found
        cosines = inner_products(targets.entries, pool.entries, found).clip(0)
        return replace(found, weight=cosines**2)

    def _weigh_buckets(self, profiles: Profiles, rows: Pairs, distances: Floats) -> Floats:
        # Every bucket is probed, and weighs less the farther the boundaries crossed to reach it.
        bits = distances.shape[2]
        sides = np.where(np.arange(2**bits)[:, None] >> np.arange(bits) & 1, 1, -1)
        return ((1 + sides * np.tanh(SIDE_SHARPNESS * distances[:, :, None])) / 2).prod(axis=3)

    def _similarity(self, links: Links) -> Floats:
        return -links.steps["pro"]

    def _counts_zeros(self) -> bool:
        return self.literal


@dataclass(kw_only=True, eq=False)
class PlainLSH(SparsityLSH):
    """`SparsityLSH` without multi-probe: only users in the same bucket can be neighbours."""

    name = "plain-lsh"

    probe_depth: int = 0

"""SerRec_sparsity-LSH: neighbours by multi-probe locality-sensitive hashing."""

from dataclasses import dataclass, replace

from kinhash.data.arrays import Floats
from kinhash.errors import KinhashError
from kinhash.hashing.averaging import Links
from kinhash.hashing.probing import inner_products
from kinhash.models.neighbourhood import NeighbourModel
from kinhash.models.pool import Pool, Targets


@dataclass(kw_only=True, eq=False)
class SparsityLSH(NeighbourModel):
    """The mean of the neighbours whom multi-probe LSH finds, by default as published.

    Args:
        seed: Chooses the hyperplanes.
        refine: Centre the rows, fit the hyperplanes to them, pick more neighbours, and weigh
            their departures from the biases by how alike they are.
        tables: The paper's L.
        bits: The paper's R, the hyperplanes in each table. At most 20.
        neighbours: How many to pick in each table. By default 10, and with `refine` 30.
        probe_depth: The most bits in which a probed bucket differs from the user's. 0 is plain LSH.
        literal: Read equation 5 to the letter: a neighbour who lacks the item counts as a 0.
    """

    name = "lsh"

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

    def _likeness(self, links: Links) -> Floats:
        return -links.steps["pro"]

    def _method(self) -> str:
        return f"the users with the smallest Pro in the probed buckets of {self.tables} tables"

    def _damping(self) -> float:
        return 0.7

    def _counts_zeros(self) -> bool:
        return self.literal

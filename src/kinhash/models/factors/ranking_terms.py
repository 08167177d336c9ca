"""The terms of a score, and the ranker that a blend makes of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.compute import in_blocks
from kinhash.data.arrays import Floats
from kinhash.models.factors.ranker import Blend, Ranker
from kinhash.models.factors.ranking_kernels import dots_at
from kinhash.models.factors.ranking_links import Links
from kinhash.models.factors.ranking_rows import Weighing
from kinhash.models.factors.ranking_spectrum import Spectrum

# An item's column is divided by its degree to the first power, and its score multiplied by its
# degree to the second.
_INWARD_POWER, _OUTWARD_POWER = 0.35, 0.2
_BLOCK = 2048


def inward_of(degrees: Floats, unit: float = 1.0) -> Floats:
    """What each item's column is multiplied by."""
    return ((degrees + unit) ** -_INWARD_POWER).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Terms:
    """All that is learned from the rows before any of it is weighed."""

    weighing: Weighing
    spectrum: Spectrum
    links: Links
    degrees: Floats
    unit: float  # see `Borrowed`
    for_anyone: Floats
    rank: int  # the widest filter passes nothing from this eigenvalue on

    @cached_property
    def inward(self) -> Floats:
        return inward_of(self.degrees, self.unit)

    @cached_property
    def fame(self) -> Floats:
        """The logarithm of each item's degree over that of a typical entry's item."""
        logs = np.log(self.degrees + self.unit)
        return logs - logs @ self.degrees / (self.degrees.sum() or 1)

    @cached_property
    def filters(self) -> Floats:
        """(bands, width): `1 - cut / value` for eigenvalues above cuts of doubling rank."""
        values = self.spectrum.values
        cuts = values[[-(-self.rank // part) for part in (32, 16, 8, 4, 2, 1)]]
        # Just under the cut, or a run of equal eigenvalues at the top would pass nothing at all.
        cuts = np.minimum(cuts, 0.9 * values[0])
        return (values - cuts[:, None]).clip(0) / values.clip(1e-30)

    @cached_property
    def _link_unit(self) -> float:
        values = self.spectrum.values
        return 1 / float(max(values[self.rank], 0.01 * self.spectrum.own.max()) or 1)

    @cached_property
    def direct(self) -> Floats:
        """The links' cells of `Z' Z`, over the eigenvalue at the widest filter's cut."""
        return (
            self.links.sums
            * self.inward[self.links.items]
            * (self._link_unit * self.inward)[:, None]
        )

    @cached_property
    def echoes(self) -> Floats:
        """The part of `direct` that the widest filter passes."""
        vectors, (items, width) = self.spectrum.vectors, self.links.items.shape
        weights = (self.spectrum.own * self.filters[-1] * self._link_unit).astype(np.float32)
        starts, at = np.arange(items + 1) * width, self.links.items.ravel()
        found = np.empty(len(at), dtype=np.float32)

        def fill(start: int, stop: int) -> None:
            dots_at(vectors[start:stop] * weights, vectors, starts[start : stop + 1], at, found)

        in_blocks(fill, items, _BLOCK)
        found *= self.links.sums.ravel() > 0
        # Links leave out long rows, so they may hold only a share of what the vectors do.
        share = np.clip(found @ self.direct.ravel() / (found @ found or 1), 0, 1)
        return found.reshape(items, width) * np.float32(share)

    def ranker(self, blend: Blend) -> Ranker:
        # Scaled so that a history's own items, if of typical degree, come back at about 1.
        outward = np.exp((_OUTWARD_POWER - _INWARD_POWER + blend.fame) * self.fame) / self.inward
        outward = outward.astype(np.float32)
        strengths = np.float32(blend.links) * self.direct + np.float32(blend.echoes) * self.echoes
        strengths *= outward.take(self.links.items)
        strengths *= self.inward[:, None]
        return Ranker(
            self.weighing,
            blend,
            self.spectrum.vectors,
            self.spectrum.values,
            np.array(blend.bands) @ self.filters,
            self.inward,
            outward,
            self.links.items,
            strengths,
            self.for_anyone,
            np.zeros(0, dtype=np.int32),
            self.spectrum.vectors[:0],
        )

"""The terms of a score, and the ranker that a blend makes of them."""

from __future__ import annotations

import numpy as np

from kinhash.algorithms.ranking.absorb import Borrowed
from kinhash.algorithms.ranking.kernels import dots_at
from kinhash.algorithms.ranking.links import Links
from kinhash.algorithms.ranking.ranker import Blend, Ranker
from kinhash.algorithms.ranking.rows import Weighing
from kinhash.algorithms.ranking.spectrum import Spectrum
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.threads import in_blocks

# An item's column is divided by its degree to the first power, and its score multiplied by its
# degree to the second.
_INWARD_POWER, _OUTWARD_POWER = 0.35, 0.2
_BANDS = (32, 16, 8, 4, 2, 1)  # the widest filter's rank over each one's
_BLOCK = 2048


def inward_of(degrees: Floats, unit: Floats | float = 1.0) -> Floats:
    """What each item's column is multiplied by."""
    return ((degrees + unit) ** -_INWARD_POWER).astype(np.float32)


def regrown(ranker: Ranker, items: Ints, added: Floats) -> tuple[Floats, Floats]:
    """`inward` and `outward` of some items, once their degrees have grown by so much."""
    before = ranker.inward[items].astype(np.float64) ** (-1 / _INWARD_POWER)
    tilt = (1 + added / before) ** (_OUTWARD_POWER + ranker.blend.fame)
    return inward_of(added, before), ranker.outward[items] * tilt


class Terms:
    """All that is learned from the rows, before any of it is weighed.

    Args:
        rank: The widest filter passes nothing from this eigenvalue on.
    """

    def __init__(
        self, spectrum: Spectrum, links: Links, borrowed: Borrowed, for_anyone: Floats, rank: int
    ) -> None:
        self.spectrum, self.links, self.for_anyone = spectrum, links.items, for_anyone
        degrees, values = borrowed.degrees, spectrum.values
        self.inward = inward_of(degrees, borrowed.unit)
        # The logarithm of each item's degree over that of a typical entry's item.
        logs = np.log(degrees + borrowed.unit)
        self.fame = logs - logs @ degrees / (degrees.sum() or 1)

        # Cuts stay under the top, or a run of equal eigenvalues there would pass nothing at all.
        cuts = np.minimum(values[[-(-rank // part) for part in _BANDS]], 0.9 * values[0])
        self.filters = (values - cuts[:, None]).clip(0) / values.clip(1e-30)  # (bands, width)

        # The links' cells of `Z' Z` over the widest filter's cut, and the part that it passes.
        unit = 1 / float(max(values[rank], 0.01 * spectrum.own.max()) or 1)
        self.direct = links.sums * self.inward.take(links.items) * (unit * self.inward)[:, None]
        self.echoes = self._echoes((spectrum.own * self.filters[-1] * unit).astype(np.float32))

    def _echoes(self, weights: Floats) -> Floats:
        vectors, (items, width) = self.spectrum.vectors, self.links.shape
        starts, at, direct = np.arange(items + 1) * width, self.links.ravel(), self.direct.ravel()
        found = np.empty(len(at), dtype=np.float32)

        def fill(start: int, stop: int) -> None:
            dots_at(vectors[start:stop] * weights, vectors, starts[start : stop + 1], at, found)

        in_blocks(fill, items, _BLOCK)
        found *= direct > 0
        # Links leave out some entries, so they may hold only a share of what the vectors do.
        found *= np.clip(found @ direct / (found @ found or 1), 0, 1)
        return found.reshape(items, width)

    def ranker(self, weighing: Weighing, blend: Blend) -> Ranker:
        # Scaled so that a history's own items, if of typical degree, come back at about 1.
        tilt = np.exp((_OUTWARD_POWER - _INWARD_POWER + blend.fame) * self.fame)
        outward = (tilt / self.inward).astype(np.float32)
        strengths = np.float32(blend.links) * self.direct + np.float32(blend.echoes) * self.echoes
        strengths *= outward.take(self.links)
        strengths *= self.inward[:, None]
        return Ranker(
            weighing,
            blend,
            self.spectrum.vectors,
            self.spectrum.values,
            np.array(blend.bands) @ self.filters,
            self.inward,
            outward,
            self.links,
            strengths,
            self.for_anyone,
            newcomers=np.zeros(0, dtype=np.int32),
            newcomer_tastes=self.spectrum.vectors[:0],
        )

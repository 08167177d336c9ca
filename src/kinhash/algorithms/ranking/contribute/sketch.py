"""The sketch: the sum over users of (their row) x (their row's projection on hyperplanes).

It serves ratings, whose value model needs an embedding of more items than pairs can show.
It is one step of subspace iteration with noise (Hardt and Price 2014, "The noisy power method").
The hyperplanes come from how the most chosen items go together, which is small enough to stand
above the noise. Products of matrices are taken over whole numbers, so they are exact in any order.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute.weights import damped, preference_of
from kinhash.data.interactions import Interactions
from kinhash.hashing.hyperplanes import hyperplanes, project
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.rounds.census import CLEAR, Census
from kinhash.rounds.parts import Part, Task
from kinhash.rounds.releases import Release, Scale

_MOST_WIDTH, _MOST_HEAD, _MOST_CELLS = 48, 256, 1 << 20
_STEPS = 20
# The norm of a whole-numbered direction. Two of them have a product far below 2**53.
_UNIT = 2.0**20


@dataclass(frozen=True, eq=False)
class Sketch(Release):
    """The sum over users of their weighted row times its projection on the hyperplanes."""

    stored_as = "tastes"
    stored_arrays: ClassVar = {"hyperplanes": "hyperplanes", "weights": "weights"}

    hyperplanes: Floats  # (items, width)
    weights: Floats  # (items,)


@dataclass(frozen=True, eq=False)
class _Items:
    """The items of a part, by catalogue position, and what is public about them."""

    scales: tuple[Scale, ...]
    at: Ints
    weights: Floats
    popular: Floats  # the direction that all rows share, which the counts give already

    @staticmethod
    def of(census: Census, items: Ints) -> _Items:
        items, least = np.sort(items), CLEAR * math.sqrt(census.noise)
        counts = census.counts.total[items, 0].clip(least)
        weights = damped(counts, least, settings.DAMPING - 1)
        weights *= math.sqrt(math.fsum(counts) / math.fsum(weights * weights * counts))
        return _Items(census.earlier.scales, items, weights, counts * weights)

    def part(self, name: str, planes: Floats, kept: bool = False) -> Part:
        make = partial(_row_and_key, self.scales, self.at, self.weights, planes)
        release = partial(Sketch, hyperplanes=planes, weights=self.weights)
        return Part(name, self.at, planes.shape[1], make, release=release, kept=kept)

    def axes(self, directions: Floats) -> Floats:
        """Orthogonal whole-numbered columns that span these, less popularity (Gram-Schmidt)."""
        axes = np.vstack([self.popular, directions.T])
        for at in range(len(axes)):
            axis = _whole(axes[at])
            axes[at] = _whole(axis * _UNIT - np.rint(axes[:at] @ axis / _UNIT) @ axes[:at])
        return axes[1:].T

    def planes(self, directions: Floats) -> Floats:
        """Hyperplanes along `axes`, for rows that are not yet weighted."""
        return self.axes(directions) * self.weights[:, None] * (math.sqrt(len(self.at)) / _UNIT)

    def leading(self, gram: Sketch, start: Floats) -> Floats:
        """The leading eigenspace of a noisy Gram matrix, by subspace iteration."""
        together = gram.total + gram.total.T
        # At the noise's edge, so that no negative eigenvalue leads.
        np.fill_diagonal(together, 2 * math.sqrt(2 * gram.variance * len(together)))
        together = _whole(together.ravel()).reshape(together.shape)
        for _ in range(_STEPS):
            start = together @ self.axes(start)
        return start


def sketch_rows(census: Census, share: float, deviation: float) -> Task:
    """Sketch with this `share` of the task's budget, all of which would leave this `deviation`."""
    counts, catalogue = census.counts.total[:, 0], census.earlier.items
    # A count that noise alone would reach somewhere in a large catalogue is no evidence.
    chance = math.sqrt(census.counts.variance * max(1.4 * (len(counts) // 3000).bit_length(), 1))
    clear = np.argsort(-counts, kind="stable")
    clear = clear[: np.count_nonzero(counts > max(CLEAR * deviation, chance))]
    snr, most = census.users / deviation, _MOST_CELLS
    if not (width := min(int(math.sqrt(snr) / 4), _MOST_WIDTH, len(clear) // 2)):
        return
    head = clear[: min(int(2.5 * math.sqrt(snr)), _MOST_HEAD)]

    if (last := _still_good(census, head)) is not None:
        planes = last.by(catalogue, last.hyperplanes)
        items = np.union1d(clear[: most // planes.shape[1]], np.flatnonzero(planes.any(axis=1)))
        if len(items) * planes.shape[1] <= 2 * most:
            yield [_Items.of(census, items).part("sketch", planes[items], kept=True)], share
            return

    top, whole = _Items.of(census, head), _Items.of(census, clear[: most // width])
    # A third finds the hyperplanes. Past the largest head, they are refined over all items.
    refining = share / 5 if len(head) == _MOST_HEAD else 0
    (gram,) = yield [top.part("commonest pairs", np.diag(top.weights))], share / 3 - refining
    leading = top.leading(gram, hyperplanes(catalogue.take(top.at), width, census.terms.seed))
    planes = np.zeros((len(whole.at), width))
    planes[whole.at.searchsorted(top.at)] = top.planes(leading)
    if refining:
        (rough,) = yield [whole.part("rough sketch", planes)], refining
        planes = whole.planes(rough.total)
    yield [whole.part("sketch", planes, kept=True)], share * 2 / 3


def _still_good(census: Census, head: Ints) -> Sketch | None:
    """The latest sketch, if this one should keep its hyperplanes so that the two add up."""
    earlier = [release for release in census.earlier.of(Sketch) if release.variance]
    if not earlier or census.users > 2 * max(release.users for release in earlier):
        return None
    last, catalogue = earlier[-1], census.earlier.items
    used = last.hyperplanes.any(axis=1)
    at, counts = catalogue.positions(last.items)[used], census.counts.total[:, 0]
    current = used.any() and at.min() >= 0 and math.fsum(counts[at]) > math.fsum(counts[head]) / 2
    return last if current else None


def _whole(vector: Floats) -> Floats:
    """Scaled to norm `_UNIT`, and rounded. Adding zero turns -0.0 into 0.0."""
    rough = np.rint(vector * (_UNIT / (np.abs(vector).max() or 1))).astype(np.int64)
    return np.rint(rough * (_UNIT / (math.sqrt(rough @ rough) or 1))) + 0.0


def _row_and_key(
    scales: tuple[Scale, ...], items: Ints, weights: Floats, planes: Floats, events: Interactions
) -> tuple[Floats, Floats]:
    """A user's weighted row and its projection, each scaled to norm 1."""
    pairs = events.pairs
    slots = np.full(pairs.item_count, -1, dtype=np.int32)
    slots[items] = np.arange(len(items))
    slot = slots[pairs.item]
    liked = preference_of(pairs, scales) * (slot >= 0)
    row = liked * weights[slot]
    key = project(Pairs(pairs.starts, slot.clip(0), liked[:, None], len(items)), planes)
    norms = np.sqrt(np.bincount(pairs.user, row**2, pairs.user_count)).clip(1e-30)
    return row / norms[pairs.user], key / np.sqrt((key**2).sum(axis=1)).clip(1e-30)[:, None]

"""The ranking sketch: the sum over users of (their row) x (their row's projection on hyperplanes).

Under "dp" the first hyperplanes come from how the most chosen items go together, which is small
enough to stand above the noise. Under "aggregate" they are random, and each round's total gives the
next round's. `absorb` reads the last rounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.hashing.hyperplanes import hyperplanes, project
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.subspace import orthonormal
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Part, Task
from kinhash.rounds.releases import Release, Scale

# No part has more entries than this, however large the catalogue.
MOST_CELLS = 1 << 20
_EXACT_ROUNDS, _EXACT_WIDTH = 3, 96
_MOST_WIDTH, _MOST_HEAD = 48, 256
# An item is sketched if its count is this many standard deviations of the sketch's noise.
_CLEAR = 3.0
# With less clarity than the first nothing is sent. With the second, hyperplanes are refined again.
_LEAST_CLARITY, _AMPLE_CLARITY = 100, 20_000
# An item's entries are divided by its count to this power, so that the budget is spread out.
_POWER = 0.3
_USER_POWER = 0.33  # exact sums scale a row as the ranking model does
_HEAD_SHARE = 0.3
# Hyperplanes are rounded, so that members whose processors round differently still agree.
_GRID = 2.0**12


@dataclass(frozen=True, eq=False)
class Sketch(Release):
    """The sum over users of their weighted row times its projection on the hyperplanes."""

    stored_as = "tastes"
    stored_arrays: ClassVar = {"hyperplanes": "hyperplanes", "weights": "weights"}

    hyperplanes: Floats  # (items, width)
    weights: Floats  # (items,)


@dataclass(frozen=True, eq=False)
class _Sketch:
    """The items of a part, by catalogue position, and what is public about them."""

    catalogue: Ids
    scales: tuple[Scale, ...]
    items: Ints
    counts: Floats
    weights: Floats

    @staticmethod
    def of(census: Census, items: Ints) -> _Sketch:
        items = np.sort(items)
        counts = census.counts.total[items, 0].clip(_CLEAR * census.noise**0.5)
        weights = counts**-_POWER
        weights /= np.sqrt(np.average(weights**2, weights=counts))
        return _Sketch(census.earlier.items, census.earlier.scales, items, counts, _round(weights))

    def part(self, name: str, planes: Floats, exact: bool = False) -> Part:
        make = partial(_row_and_key, self.scales, self.items, self.weights, planes, exact)
        release = partial(Sketch, hyperplanes=planes, weights=self.weights)
        return Part(name, self.items, planes.shape[1], make, release=release, kept=name == "tastes")

    def random(self, width: int, seed: int) -> Floats:
        return hyperplanes(self.catalogue.take(self.items), width, seed)

    def planes(self, directions: Floats, *earlier: Floats) -> Floats:
        """Hyperplanes that span these directions, less popularity and any earlier hyperplanes."""
        popular = self.counts * self.weights
        known = [popular[:, None] / np.linalg.norm(popular)]
        known += [planes / self.weights[:, None] / len(planes) ** 0.5 for planes in earlier]
        size = np.linalg.norm(directions) or 1.0
        for axes in known:
            directions = directions - axes @ (axes.T @ directions)
        axes = orthonormal(directions / size, least=1e-9)
        return _round(axes * self.weights[:, None] * len(popular) ** 0.5)


def sketch_tastes(census: Census, seed: int, claim: float = 1.0) -> Task:
    """The ranking task, which has `claim` of the budget that the census leaves."""
    counts = np.where(census.allowed.any(axis=1), census.counts.total[:, 0], 0)
    order = np.argsort(-counts, kind="stable")
    if census.exact:
        yield from _exact(
            census, order[: min((counts > 0).sum(), MOST_CELLS // _EXACT_WIDTH)], seed
        )
        return

    deviation = (census.noise / claim) ** 0.5
    # A count that noise alone would reach somewhere in a large catalogue is no evidence.
    chance = (census.counts.variance * max(2 * np.log(len(counts) / 2000), 1)) ** 0.5
    clear = order[: np.count_nonzero(counts > max(_CLEAR * deviation, chance))]
    clarity = max(census.users, 0) / deviation
    width = min(int(clarity**0.5 / 4), _MOST_WIDTH, len(clear) // 2)
    if clarity < _LEAST_CLARITY or not width:
        return
    head = clear[: int(np.clip(2.5 * clarity**0.5, 2 * width, _MOST_HEAD))]

    if (last := _still_good(census, head)) is not None:
        planes = last.by(census.earlier.items, last.hyperplanes)
        clear = clear[: MOST_CELLS // planes.shape[1]]
        items = np.union1d(clear, np.flatnonzero(planes.any(axis=1)))
        if len(items) * planes.shape[1] <= 2 * MOST_CELLS:
            yield [_Sketch.of(census, items).part("tastes", planes[items])], 1.0
            return

    top, sketch = _Sketch.of(census, head), _Sketch.of(census, clear[: MOST_CELLS // width])
    shares = [0.1, 0.2] if clarity > _AMPLE_CLARITY else [_HEAD_SHARE]
    (released,) = yield [top.part("head", np.diag(top.weights))], shares[0]
    planes = np.zeros((len(sketch.items), width))
    leading = _leading(released.total, top.counts * top.weights, top.random(width, seed))
    planes[np.searchsorted(sketch.items, top.items)] = top.planes(leading)
    for share in shares[1:]:
        (released,) = yield [sketch.part("rough tastes", planes)], share
        planes = sketch.planes(released.total)
    yield [sketch.part("tastes", planes)], 1 - sum(shares)


def _exact(census: Census, items: Ints, seed: int) -> Task:
    """Block Lanczos: together the rounds span far more than the last would alone."""
    if len(items) < 2:
        return
    sketch, width = _Sketch.of(census, items), min(_EXACT_WIDTH, len(items))
    directions = sketch.random(width, seed) * (sketch.counts * sketch.weights)[:, None] ** 0.5
    used: list[Floats] = []
    for _ in range(min(_EXACT_ROUNDS, -(-len(items) // width))):
        used.append(sketch.planes(directions, *used))
        (released,) = yield [sketch.part("tastes", used[-1], exact=True)], 1 / _EXACT_ROUNDS
        directions = released.total


def _still_good(census: Census, head: Ints) -> Sketch | None:
    """The latest sketch, if this one should keep its hyperplanes so that the two add up."""
    earlier = [release for release in census.earlier.of(Sketch) if release.variance]
    if not earlier or census.users > 2 * max(release.users for release in earlier):
        return None
    last, catalogue = earlier[-1], census.earlier.items
    used = last.hyperplanes.any(axis=1)
    at, counts = catalogue.positions(last.items)[used], census.counts.total[:, 0]
    current = used.any() and at.min() >= 0 and counts[at].sum() > counts[head].sum() / 2
    return last if current else None


def _leading(together: Floats, popular: Floats, reference: Floats) -> Floats:
    """The leading eigenspace of a noisy Gram matrix, in the basis nearest to `reference`.

    That basis does not depend on the signs or the order in which LAPACK gives eigenvectors.
    """
    together = together + together.T
    np.fill_diagonal(together, 0)
    others = np.eye(len(popular)) - np.outer(popular, popular) / (popular @ popular)
    axes = np.linalg.eigh(others @ together @ others)[1][:, -reference.shape[1] :]
    return axes @ (axes.T @ reference)


def _round(array: Floats) -> Floats:
    return np.rint(array * _GRID) / _GRID + 0.0  # Adding zero turns -0.0 into 0.0.


def _row_and_key(
    scales: tuple[Scale, ...],
    items: Ints,
    weights: Floats,
    planes: Floats,
    exact: bool,
    events: Interactions,
) -> tuple[Floats, Floats]:
    """A user's weighted row and its projection. Under "dp" each is scaled to norm 1."""
    pairs = events.pairs
    slots = np.full(pairs.item_count, -1, dtype=np.int32)
    slots[items] = np.arange(len(items))
    slot = slots[pairs.item]
    liking = _liking(pairs, scales) * (slot >= 0)
    row = liking * weights[slot]
    key = project(Pairs(pairs.starts, slot.clip(0), liking[:, None], len(items)), planes)
    if exact:
        sizes = np.bincount(pairs.user, liking, pairs.user_count).clip(1) ** _USER_POWER
        return row / sizes[pairs.user], key / sizes[:, None]
    norms = np.sqrt(np.bincount(pairs.user, row**2, pairs.user_count)).clip(1e-30)
    return row / norms[pairs.user], key / np.sqrt((key**2).sum(axis=1)).clip(1e-30)[:, None]


def _liking(pairs: Pairs, scales: tuple[Scale, ...]) -> Floats:
    """From 0 to 1: whether an item was chosen, or the square of a rating's place in its range."""
    if not scales:
        return (pairs.values[:, 0] > 0).astype(np.float64)
    places = np.array([scale.to_unit(v) for scale, v in zip(scales, pairs.values.T, strict=True)])
    rated = (~np.isnan(places)).sum(axis=0)
    return (np.nansum(places + 1, axis=0) / (2 * rated.clip(1))) ** 2

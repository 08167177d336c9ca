"""The private sketch of "lsh" and "simhash", for one value column.

The first rounds put all users in one bucket, which gives item biases. The next few turn random
hyperplanes toward the directions in which users differ. In the last, a user's key is their bucket
in each table, and the totals are the buckets' profiles. `releases` reads them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinhash.algorithms.neighbours.contribute.releases import (
    GAIN_RANGE,
    BiasAndGain,
    BucketCounts,
    BucketUsers,
    Covariances,
    Keying,
    SketchEstimate,
    read_covariances,
    read_round,
    read_syncs,
)
from kinhash.algorithms.neighbours.probing import buckets_of
from kinhash.algorithms.neighbours.settings import BIAS_SHARE, HYPERPLANE_SHARE, POPULARITY_EXPONENT
from kinhash.data.interactions import Interactions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.subspace import orthonormal, principal_axes
from kinhash.rounds.census import Census, enough, with_members
from kinhash.rounds.parts import Part, Requests, Task, Tasks
from kinhash.rounds.releases import Total

_MOST_CELLS = 4_000_000  # items x hyperplanes


@dataclass(frozen=True, eq=False)
class _Sketch:
    """What all of a column's rounds share."""

    census: Census
    column: int
    items: Ints
    since: int  # the sync at which the hyperplanes were fitted
    homes: Ints | None = None  # under "aggregate", where each bucket's users are counted

    def part(
        self,
        step: int,
        name: str,
        kind: Callable[..., Total],
        keying: Keying,
        width: int,
        by_item: bool = True,
    ) -> Part:
        make = partial(_make, keying, self.column, self.census.exact, self.homes, name)
        release = partial(kind, column=self.column, step=step)
        return Part(name, self.items if by_item else None, width, make, release=release, kept=True)


def bucket_tasks(census: Census) -> Tasks:
    """A task for each value column, with equal claims."""
    return {_column(census, column): 1.0 for column in range(max(len(census.terms.scales), 1))}


def _column(census: Census, column: int) -> Task:
    """The task for one value column."""
    catalogue, count = census.earlier.items, census.counts.total[:, 0]
    chosen = census.allowed[:, column] & (count > 0.2 * np.sqrt(census.counts.variance))
    if not chosen.any():
        return
    scale = census.earlier.scales[column] if census.earlier.scales else None
    tables, bits = _shape(census, count[chosen], scale is None)
    weights = chosen * (count / np.median(count[chosen])).clip(1) ** -POPULARITY_EXPONENT
    one_bucket = np.zeros((len(count), 0, 0))
    keying = Keying(scale, 0.0, 3.0 if scale else 1.5, weights, np.zeros(len(count)), one_bucket)

    since, planes = census.counts.sync, one_bucket
    if (earlier := read_syncs(census.earlier, column, catalogue)) is not None:
        if scale is not None:
            keying = replace(keying, mean=earlier.keying.mean, bias=earlier.best_bias())
        # The old hyperplanes stay, so that sketches add, unless the new users can fit far more.
        if tables * bits < 2 * earlier.keying.planes[0].size:
            since, planes = earlier.since, earlier.keying.planes
    sketch = _Sketch(census, column, np.flatnonzero(chosen), since)

    left = 1.0
    for step in range(0 if scale is None else 2 if census.exact else 1):
        reading = yield from _buckets(sketch, step, keying, BIAS_SHARE)
        keying, left = replace(reading.keying, bias=_biases(reading)), left - BIAS_SHARE
    if bits and not planes.size:
        random = hyperplanes(catalogue, tables * bits, census.terms.seed + column)
        planes = (yield from _fitted_hyperplanes(sketch, keying, random)).reshape(-1, tables, bits)
        left -= HYPERPLANE_SHARE
    yield from _buckets(sketch, 2, replace(keying, planes=planes), left)


def _shape(census: Census, count: Floats, implicit: bool) -> tuple[int, int]:
    """As many tables and bits as the count of a typical value's item can fill."""
    typical = np.exp(np.average(np.log(count), weights=count))
    if census.exact:  # One table, since the cells of two could be subtracted.
        buckets = min(typical / (3 * census.terms.min_users), 64, 2 * _MOST_CELLS / len(count))
        return 1, int(np.log2(max(buckets, 1)))
    signal_to_noise = typical / np.sqrt(census.noise)
    rank = int(
        min(np.sqrt(signal_to_noise / (0.3 if implicit else 3.5)), 16, _MOST_CELLS / len(count))
    )
    if census.terms.method == "simhash":
        return 1, min(rank, rank.bit_length() + 1)
    # Under noise, many tables of two buckets say more than a few tables of many.
    return rank, min(rank, 1)


def _biases(reading: SketchEstimate) -> Floats:
    sampling = reading.variance / reading.raters.clip(1)
    return replace(reading, bias=reading.bias.with_error(sampling)).best_bias()


def _buckets(sketch: _Sketch, step: int, keying: Keying, share: float) -> Requests[SketchEstimate]:
    """A round whose key is the user's bucket in each table."""
    census, (_, tables, bits) = sketch.census, keying.planes.shape
    width = max(tables, 1) * 2**bits
    if census.exact and bits:
        share /= 2
        users = sketch.part(step, "users", BucketUsers, keying, width, by_item=False)
        sketch = replace(sketch, homes=(yield from _homes(sketch, users, share)))
    parts = [sketch.part(step, "sums", keying.release(sketch.items, sketch.since), keying, width)]
    if census.exact:
        parts.append(sketch.part(step, "counts", BucketCounts, keying, width))
        if bits:
            cells, share = (yield from _allowed_cells(sketch, parts[1], share / 2)), share / 2
            parts = [replace(part, cells=cells) for part in parts]
    parts.append(
        replace(sketch.part(step, "sizes", BiasAndGain, keying, 2, by_item=False), weight=0.03)
    )
    if bits:
        parts.append(
            replace(
                sketch.part(step, "users", BucketUsers, keying, width, by_item=False), weight=0.02
            )
        )
    return read_round((yield parts, share), census.counts, keying.scale, census.earlier.items)


def _counted(sketch: _Sketch, counts: Part, share: float) -> Requests[tuple[Floats, Mask]]:
    """Under "aggregate", each cell's number of users, and whether enough stand behind it."""
    users, members = yield list(with_members(replace(counts, kept=False))), share
    return users.total, enough(sketch.census.terms, users, members)


def _homes(sketch: _Sketch, users: Part, share: float) -> Requests[Ints]:
    """The nearest full bucket to each, since a thin bucket's counts would list its users' items."""
    _, is_full = yield from _counted(sketch, users, share)
    full = np.flatnonzero(is_full) if is_full.any() else np.arange(1)
    return full[np.bitwise_count(np.arange(users.width)[:, None] ^ full).argmin(axis=1)]


def _allowed_cells(sketch: _Sketch, counts: Part, share: float) -> Requests[Mask]:
    """The cells for which sums may follow."""
    users, cells = yield from _counted(sketch, counts, share)
    # An item's total less its open cells would give away the rest, so a full cell joins them.
    exposed = np.flatnonzero(((users > 0) & ~cells).any(axis=1))
    cells[exposed, np.where(cells, users, np.inf)[exposed].argmin(axis=1)] = False
    return cells


def _fitted_hyperplanes(sketch: _Sketch, keying: Keying, planes: Floats) -> Requests[Floats]:
    """Hyperplanes after a few rounds of subspace iteration, keyed by each user's direction."""
    census, rank = sketch.census, planes.shape[1]
    mass = (keying.weights * census.counts.total[:, 0].clip(0))[:, None]
    planes = planes * mass
    if keying.scale is not None:
        # Users differ most in how far they follow the items' biases and their popularity.
        popularity = np.log1p(mass) - np.average(np.log1p(mass), weights=mass)
        hints = orthonormal(np.column_stack([keying.bias, popularity]) * mass)
        planes[:, :2] = hints[:, :rank] + 1e-3 * orthonormal(planes)[:, :2]

    def axes(columns: Floats) -> Floats:
        if keying.scale is None:  # Popularity would otherwise put everyone in one bucket.
            columns = columns - mass * (mass.T @ columns) / (mass**2).sum()
        return orthonormal(columns @ principal_axes(columns.T @ columns)[1][:, ::-1])

    # These sums are linear in item pairs, so under "aggregate" they are blurred. Its other rounds
    # need no budget.
    shares = 1.4 ** np.arange(3)
    for step, share in enumerate((1 if census.exact else HYPERPLANE_SHARE) * shares / shares.sum()):
        planes = axes(planes)
        kind = partial(Covariances, weights=keying.weights[sketch.items])
        part = sketch.part(step, "directions", kind, replace(keying, planes=planes[:, None]), rank)
        (released,) = yield [replace(part, kept=step > 0, blurred=True)], float(share)
        found = mass * read_covariances(released, census.counts, census.earlier.items)
        # The old hyperplanes keep a part, which evens out the rounds' noise.
        planes = found / np.linalg.norm(found).clip(1e-12) + 0.5 * planes / np.sqrt(rank)
    return axes(planes)


def _make(
    keying: Keying, column: int, exact: bool, homes: Ints | None, part: str, events: Interactions
) -> tuple[Floats | None, Floats]:
    """Each user's row and key for a part. They depend on `keying` and that user's events alone."""
    pairs = events.pairs
    rows, counts, user_bias = keying.residuals(pairs, column)
    row = rows.values[:, 0]
    norm = np.sqrt(np.bincount(pairs.user, row**2, pairs.user_count) + (0.25 / keying.gain) ** 2)
    if part == "sizes":
        measured = np.bincount(pairs.user, counts, pairs.user_count)
        listed = np.bincount(pairs.user, keying.weights[pairs.item] > 0, pairs.user_count)
        gain = measured / listed.clip(1) * np.sqrt(pairs.lengths) / norm
        sizes = np.column_stack([user_bias, gain / (GAIN_RANGE * keying.gain)])
        return None, sizes.clip(-1, 1) / np.sqrt(2)
    key = _key(keying.distances(rows), part == "directions")
    if homes is not None:
        key = key @ np.eye(len(homes))[homes]  # Only zeros and ones, so nothing is rounded.
    if part == "users":
        if exact:  # A user who has none of the sketch's items hides nobody.
            key[np.bincount(pairs.user, counts, pairs.user_count) == 0] = 0
        return None, key
    if part == "counts":
        return counts, key
    return row if exact else row / norm[pairs.user], key


def _key(distances: Floats, direction: bool) -> Floats:
    """Of norm 1: the user's direction, or their bucket in each table."""
    users, tables, bits = distances.shape
    if not bits:
        return np.ones((users, 1))
    if direction:
        lengths = np.sqrt((distances[:, 0] ** 2).sum(axis=1, keepdims=True))
        return distances[:, 0] / lengths.clip(1e-12)
    return np.eye(2**bits)[buckets_of(distances)] / np.sqrt(tables)

"""The private sketch of "lsh" and "simhash", for one value column.

The first rounds put all users in one bucket, which gives item biases. The next few turn random
hyperplanes toward the directions in which users differ. In the last, a user's key is their bucket
in each table, and the totals are the buckets' profiles. `estimates` reads them.

A residual leaves out its user's bias, which is linear in all of their other items. So under
"aggregate" sums of residuals are blurred: exact ones could be solved for single users' item pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinhash.algorithms.neighbours import settings
from kinhash.algorithms.neighbours.contribute import estimates, releases
from kinhash.algorithms.neighbours.contribute.estimates import SketchEstimate
from kinhash.algorithms.neighbours.contribute.releases import Keying
from kinhash.algorithms.neighbours.probing import buckets_of
from kinhash.algorithms.neighbours.refining import popularity_weights
from kinhash.data.interactions import Interactions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.subspace import orthonormal, principal_axes
from kinhash.rounds.census import TOTALS_WEIGHT, Census, Counts, enough, with_members
from kinhash.rounds.parts import Make, Part, Requests, Task, Tasks, blurred_norms
from kinhash.rounds.releases import Total

# Limits on a round's size.
_MOST_HYPERPLANES, _MOST_BUCKETS, _MOST_CELLS = 16, 64, 4_000_000  # cells: items x hyperplanes
_ITERATIONS = 3
# Only a first guess, which the first round's totals correct.
_FIRST_GAIN = 2.0


@dataclass(frozen=True, eq=False)
class _Sketch:
    """What all of a column's rounds share."""

    census: Census
    column: int
    items: Ints
    since: int  # the sync at which the hyperplanes were fitted

    def part(
        self, step: int, name: str, kind: Callable[..., Total], make: Make, width: int
    ) -> Part:
        """`width` sums for each item."""
        release = partial(kind, column=self.column, step=step)
        return Part(name, self.items, width, make, release=release, kept=True)


@dataclass(frozen=True, eq=False)
class _Adds:
    """What each user adds to a round's parts. It depends on these fields and their own events."""

    keying: Keying
    column: int
    census: Counts
    homes: Ints | None = None  # under "aggregate", where each bucket's users are counted

    def sums(self, events: Interactions) -> tuple[Floats, Floats]:
        """Their residuals, in their bucket of each table."""
        rows = self.keying.residuals(events.pairs, self.column)[0]
        return self._row(rows), self._buckets(rows)

    def counts(self, events: Interactions) -> tuple[Floats, Floats]:
        """1 for each of their items, in their bucket."""
        rows, counts, _ = self.keying.residuals(events.pairs, self.column)
        return counts, self._buckets(rows)

    def users(self, events: Interactions) -> tuple[None, Floats]:
        """1 in their bucket of each table."""
        rows, counts, _ = self.keying.residuals(events.pairs, self.column)
        key = self._buckets(rows)
        if not self.census.variance:  # A user who has none of the sketch's items hides nobody.
            key[np.bincount(rows.user, counts, rows.user_count) == 0] = 0
        return None, key

    def covariances(self, events: Interactions) -> tuple[Floats, Floats]:
        """Their residuals times their direction on the hyperplanes."""
        rows = self.keying.residuals(events.pairs, self.column)[0]
        direction = self.keying.distances(rows)[:, 0]
        length = np.sqrt((direction**2).sum(axis=1, keepdims=True))
        return self._row(rows), direction / length.clip(1e-12)

    def bias_and_gain(self, events: Interactions) -> tuple[None, Floats]:
        """Their bias, and 1 over their typical weighted residual."""
        rows, counts, bias = self.keying.residuals(events.pairs, self.column)
        measured = np.bincount(rows.user, counts, rows.user_count)
        listed = np.bincount(rows.user, self.keying.weights[rows.item] > 0, rows.user_count)
        gain = measured / listed.clip(1) * np.sqrt(rows.lengths) / _norms(rows)
        both = np.column_stack([bias, gain / (releases.GAIN_RANGE * self.keying.gain)])
        return None, both.clip(-1, 1) / np.sqrt(2) * estimates.typical_norm(self.census)

    def _row(self, rows: Pairs) -> Floats:
        """Residuals at norm 1 under "dp". Under "aggregate", within the norm of a user's pairs."""
        if self.census.variance:
            return rows.values[:, 0] / _norms(rows)[rows.user]
        if self.keying.scale is None:  # An item's weight, which says nothing of the other items.
            return rows.values[:, 0]
        most = blurred_norms(rows.lengths) / _norms(rows)
        stretch = most.clip(max=estimates.stretch(self.keying, self.census))
        return rows.values[:, 0] * stretch[rows.user]

    def _buckets(self, rows: Pairs) -> Floats:
        """A key of norm 1."""
        _, tables, bits = self.keying.planes.shape
        if not bits:
            return np.ones((rows.user_count, 1))
        buckets = buckets_of(self.keying.distances(rows))
        return np.eye(2**bits)[buckets if self.homes is None else self.homes[buckets]] / tables**0.5


def _norms(rows: Pairs) -> Floats:
    """Never so near 0 that a row of rounding errors would be blown up."""
    return np.sqrt(np.bincount(rows.user, rows.values[:, 0] ** 2, rows.user_count) + 1e-6)


def bucket_tasks(census: Census) -> Tasks:
    """A task for each value column, with equal claims."""
    return {_column(census, column): 1.0 for column in range(max(len(census.terms.scales), 1))}


def _column(census: Census, column: int) -> Task:
    """The task for one value column."""
    catalogue, count = census.earlier.items, census.counts.total[:, 0]
    chosen = census.allowed[:, column] & (count > 0)
    if not chosen.any():
        return
    scale = census.earlier.scales[column] if census.earlier.scales else None
    tables, bits = _shape(census, count[chosen], scale is None)
    weights = chosen * popularity_weights(count, chosen)
    one_bucket = np.zeros((len(count), 0, 0))
    keying = Keying(scale, 0.0, _FIRST_GAIN, weights, np.zeros(len(count)), one_bucket)

    since, planes = census.counts.sync, one_bucket
    if (earlier := estimates.read_syncs(census.earlier, column, catalogue)) is not None:
        if scale is not None:
            keying = replace(keying, mean=earlier.keying.mean, bias=earlier.best_bias())
        # The old hyperplanes stay, so that sketches add, unless the new users can fit far more.
        if tables * bits < 2 * earlier.keying.planes[0].size:
            since, planes = earlier.since, earlier.keying.planes
    sketch = _Sketch(census, column, np.flatnonzero(chosen), since)

    left = 1.0
    # A second round corrects for users' biases. It repays its budget only under light noise.
    for step in range(0 if scale is None else 2 if census.exact else 1):
        estimate = yield from _buckets(sketch, step, keying, settings.ROUND_SHARE)
        keying, left = replace(estimate.keying, bias=_biases(estimate)), left - settings.ROUND_SHARE
    if bits and not planes.size:
        random = hyperplanes(catalogue, tables * bits, census.terms.seed + column)
        planes = (yield from _fitted_hyperplanes(sketch, keying, random)).reshape(-1, tables, bits)
        left -= _ITERATIONS * settings.ROUND_SHARE
    yield from _buckets(sketch, 2, replace(keying, planes=planes), left)


def _shape(census: Census, count: Floats, implicit: bool) -> tuple[int, int]:
    """As many tables and bits as the count of a typical value's item can fill."""
    typical = np.exp(np.average(np.log(count), weights=count))
    if census.exact:  # One table, since the cells of two could be subtracted.
        most = min(_MOST_BUCKETS, 2 * _MOST_CELLS / len(count))
        # Buckets are uneven, so the average cell must hold several times the least allowed.
        return 1, int(np.log2(np.clip(typical / (3 * census.terms.min_users), 1, max(most, 1))))
    needed = settings.SIGNAL_A_HYPERPLANE["implicit" if implicit else "values"]
    rank = np.sqrt(typical / np.sqrt(census.noise) / needed)
    rank = int(min(rank, _MOST_HYPERPLANES, _MOST_CELLS / len(count)))
    if census.terms.method == "simhash":
        return 1, min(rank, rank.bit_length() + 1)
    # Under noise, many tables of two buckets say more than a few tables of many.
    return rank, min(rank, 1)


def _biases(estimate: SketchEstimate) -> Floats:
    sampling = estimate.variance / estimate.raters.clip(1)
    return replace(estimate, bias=estimate.bias.with_error(sampling)).best_bias()


def _buckets(sketch: _Sketch, step: int, keying: Keying, share: float) -> Requests[SketchEstimate]:
    """A round whose key is the user's bucket in each table."""
    census, (_, tables, bits) = sketch.census, keying.planes.shape
    width, adds = max(tables, 1) * 2**bits, _Adds(keying, sketch.column, census.counts)

    def overall(name: str, kind: Callable[..., Total], make: Make, width: int) -> Part:
        part = sketch.part(step, name, kind, make, width)
        return replace(part, items=None, weight=TOTALS_WEIGHT)

    if census.exact and bits:
        users = overall("users", releases.BucketUsers, adds.users, width)
        adds = replace(adds, homes=(yield from _homes(sketch, users)))
    sums = sketch.part(step, "sums", keying.release(sketch.items, sketch.since), adds.sums, width)
    parts = [replace(sums, blurred=keying.scale is not None)]
    if census.exact:
        parts.append(sketch.part(step, "counts", releases.BucketCounts, adds.counts, width))
        if bits:
            cells = yield from _allowed_cells(sketch, parts[1])
            parts = [replace(part, cells=cells) for part in parts]
    sizes = overall("sizes", releases.BiasAndGain, adds.bias_and_gain, 2)
    parts.append(replace(sizes, blurred=True))
    if bits:
        parts.append(overall("users", releases.BucketUsers, adds.users, width))
    totals = yield parts, share
    return estimates.read_round(totals, census.counts, keying.scale, census.earlier.items)


def _counted(sketch: _Sketch, counts: Part) -> Requests[tuple[Floats, Mask]]:
    """Under "aggregate", each cell's number of users, and whether enough stand behind it."""
    users, members = yield list(with_members(replace(counts, kept=False))), 0.0
    return users.total, enough(sketch.census.terms, users, members)


def _homes(sketch: _Sketch, users: Part) -> Requests[Ints]:
    """The nearest full bucket to each, since a thin bucket's counts would list its users' items."""
    _, is_full = yield from _counted(sketch, users)
    full = np.flatnonzero(is_full) if is_full.any() else np.arange(1)
    return full[np.bitwise_count(np.arange(users.width)[:, None] ^ full).argmin(axis=1)]


def _allowed_cells(sketch: _Sketch, counts: Part) -> Requests[Mask]:
    """The cells for which sums may follow."""
    users, cells = yield from _counted(sketch, counts)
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

    kind = partial(releases.Covariances, weights=keying.weights[sketch.items])
    for step in range(_ITERATIONS):
        adds = _Adds(replace(keying, planes=axes(planes)[:, None]), sketch.column, census.counts)
        part = sketch.part(step, "directions", kind, adds.covariances, rank)
        (released,) = yield [replace(part, kept=step > 0, blurred=True)], settings.ROUND_SHARE
        found = mass * estimates.read_covariances(released, census.counts, census.earlier.items)
        planes = found if found.any() else planes  # Noise may have drowned all of it.
    return axes(planes)

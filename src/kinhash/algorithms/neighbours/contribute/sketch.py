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
from operator import itemgetter
from typing import TypeAlias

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
from kinhash.rounds.parts import Part, Requests, Task, Tasks, blurred_norms
from kinhash.rounds.releases import Total

# Limits on a round's size.
_MOST_HYPERPLANES, _MOST_BUCKETS, _MOST_CELLS = 16, 64, 4_000_000  # cells: items x hyperplanes
_ITERATIONS = 3
# Only a first guess, which the first round's totals correct.
_FIRST_GAIN = 2.0

_Terms: TypeAlias = dict[str, tuple[Floats | None, Floats]]  # each part's rows and keys


@dataclass(frozen=True, eq=False)
class _Sketch:
    """What all of a column's rounds share."""

    census: Census
    column: int
    items: Ints
    since: int  # the sync at which the hyperplanes were fitted

    def part(self, step: int, name: str, kind: Callable[..., Total], width: int) -> Part:
        """`width` sums for each item. Its `prepare` must give each part's terms by name."""
        release = partial(kind, column=self.column, step=step)
        return Part(name, self.items, width, itemgetter(name), release=release, kept=True)


def _bucket_terms(
    keying: Keying, column: int, census: Counts, homes: Ints | None, events: Interactions
) -> _Terms:
    """What each user adds to a round keyed by buckets. `homes` moves the users of thin ones."""
    rows, counts, bias = keying.residuals(events.pairs, column)
    key, (_, tables, bits) = np.ones((rows.user_count, 1)), keying.planes.shape
    if bits:
        buckets = buckets_of(keying.distances(rows))
        key = np.eye(2**bits)[buckets if homes is None else homes[buckets]] / tables**0.5
    measured = np.bincount(rows.user, counts, rows.user_count)
    if not census.variance:  # A user who has none of the sketch's items hides nobody.
        key[measured == 0] = 0
    # A user's gain is 1 over their typical weighted residual.
    listed = np.bincount(rows.user, keying.weights[rows.item] > 0, rows.user_count)
    gain = measured / listed.clip(1) * np.sqrt(rows.lengths) / _norms(rows)
    sizes = np.column_stack([bias, gain / (releases.GAIN_RANGE * keying.gain)]).clip(-1, 1)
    # A short history moves the guess less, so that the blur still covers an isolated pair.
    guess, norm = np.array([0, 1 / releases.GAIN_RANGE]), estimates.typical_norm(census)
    sizes = norm * guess + blurred_norms(rows.lengths).clip(max=norm)[:, None] * (sizes - guess)
    # Exact sums are of an item's weight, which says nothing of the other items.
    is_exact = keying.scale is None and not census.variance
    return {
        "sums": (rows.values[:, 0] if is_exact else _scaled(keying, census, rows), key),
        "counts": (counts, key),
        "users": (None, key),
        "sizes": (None, sizes / np.sqrt(2)),
    }


def _direction_terms(keying: Keying, column: int, census: Counts, events: Interactions) -> _Terms:
    """Each user's residuals times their direction on the hyperplanes."""
    rows = keying.residuals(events.pairs, column)[0]
    direction = keying.distances(rows)[:, 0]
    length = np.sqrt((direction**2).sum(axis=1, keepdims=True))
    return {"directions": (_scaled(keying, census, rows), direction / length.clip(1e-12))}


def _scaled(keying: Keying, census: Counts, rows: Pairs) -> Floats:
    """Residuals at norm 1 under "dp". Under "aggregate", within the norm of a user's pairs."""
    if census.variance:
        return rows.values[:, 0] / _norms(rows)[rows.user]
    most = 1 if keying.scale is None else estimates.stretch(keying, census)
    factors = (blurred_norms(rows.lengths) / _norms(rows)).clip(max=most)
    return rows.values[:, 0] * factors[rows.user]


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
    width, terms = max(tables, 1) * 2**bits, partial(_bucket_terms, keying, sketch.column)

    def part(name: str, kind: Callable[..., Total], width: int) -> Part:
        return replace(sketch.part(step, name, kind, width), prepare=prepare)

    def overall(name: str, kind: Callable[..., Total], width: int) -> Part:
        return replace(part(name, kind, width), items=None, weight=TOTALS_WEIGHT)

    prepare = partial(terms, census.counts, None)
    if census.exact and bits:
        homes = yield from _homes(sketch, overall("users", releases.BucketUsers, width))
        prepare = partial(terms, census.counts, homes)
    sums = part("sums", keying.release(sketch.items, sketch.since), width)
    parts = [replace(sums, blurred=keying.scale is not None)]
    if census.exact:
        parts.append(part("counts", releases.BucketCounts, width))
        if bits:
            cells = yield from _allowed_cells(sketch, parts[1])
            parts = [replace(one, cells=cells) for one in parts]
    parts.append(replace(overall("sizes", releases.BiasAndGain, 2), blurred=True))
    if bits:
        parts.append(overall("users", releases.BucketUsers, width))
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
        turned = replace(keying, planes=axes(planes)[:, None])
        prepare = partial(_direction_terms, turned, sketch.column, census.counts)
        part = replace(sketch.part(step, "directions", kind, rank), prepare=prepare, blurred=True)
        (released,) = yield [replace(part, kept=step > 0)], settings.ROUND_SHARE
        found = mass * estimates.read_covariances(released, census.counts, census.earlier.items)
        planes = found if found.any() else planes  # Noise may have drowned all of it.
    return axes(planes)

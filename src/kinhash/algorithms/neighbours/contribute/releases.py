"""Bucket sketches: what a user puts into one, and what its released totals say.

A sketch is the sum over users of (row) x (key). The protocol reads each round to plan the next,
and a model reads them all. Values lie on their `Scale`'s [-1, 1].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np

from kinhash.algorithms.neighbours.settings import DAMPING
from kinhash.data.ids import Ids
from kinhash.hashing.hyperplanes import project
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior, Release, Scale
from kinhash.schema import stored

# A user reports their gain as a share of this many times the last round's.
GAIN_RANGE = 3.0


@dataclass(frozen=True, eq=False)
class BucketRelease(Release):
    """A release of one step of one value column's sketch."""

    column: int
    step: int


@dataclass(frozen=True, eq=False)
class BucketSums(BucketRelease):
    """For each item and bucket, the sum of its users' residuals."""

    stored_as = "buckets/{column}/{step}/sums"
    stored_arrays: ClassVar = {
        "weights": "weights",
        "bias": "bias",
        "hyperplanes": "planes",
        "guess": "guess",
        "since": "since",
    }

    weights: Floats  # this and the next two are `Keying`'s, for the release's items
    bias: Floats
    planes: Floats
    guess: Floats  # `Keying`'s mean and gain
    since: int  # the sync at which the hyperplanes were fitted

    def keying(self, scale: Scale | None, items: Ids) -> Keying:
        mean, gain = self.guess.tolist()
        arrays = (self.by(items, array) for array in (self.weights, self.bias, self.planes))
        return Keying(scale, mean, gain, *arrays)


class BucketCounts(BucketRelease):
    """Under "aggregate", each item and bucket's number of users."""

    stored_as = "buckets/{column}/{step}/counts"


class BucketUsers(BucketRelease):
    """Each bucket's number of users."""

    stored_as = "buckets/{column}/{step}/users"


class BiasAndGain(BucketRelease):
    """The sums of users' biases and gains, which correct `Keying`'s mean and gain."""

    stored_as = "buckets/{column}/{step}/sizes"


@dataclass(frozen=True, eq=False)
class Covariances(BucketRelease):
    """The sum of users' residuals times their direction: a step of subspace iteration."""

    stored_as = "buckets/{column}/{step}/directions"
    stored_arrays: ClassVar = {"weights": "weights"}

    weights: Floats  # (items,)


@stored("scale", "mean", "gain", "weights", "bias", "planes")
@dataclass(frozen=True, eq=False)
class Keying:
    """The public values from which a round's rows and keys are made."""

    scale: Scale | None  # None for implicit data
    mean: float
    gain: float  # rows of norm 1 are about `gain / sqrt(length)` times their weighted residuals
    weights: Floats  # (items,); popular items weigh less, and items left out weigh 0
    bias: Floats  # (items,)
    planes: Floats  # (items, tables, bits)

    def release(self, items: Ints, since: int) -> Callable[..., BucketSums]:
        """The type of the sums over some of the items that are keyed like this."""
        arrays = {name: getattr(self, name)[items] for name in ("weights", "bias", "planes")}
        return partial(BucketSums, guess=np.array([self.mean, self.gain]), since=since, **arrays)

    def residuals(self, pairs: Pairs, column: int) -> tuple[Pairs, Floats, Floats]:
        """For each pair its weighted residual and whether it counts, and each user's bias."""
        if self.scale is None:
            row = self.weights[pairs.item]
            return replace(pairs, values=row[:, None]), row > 0, np.zeros(pairs.user_count)
        left = self.scale.to_unit(pairs.values[:, column]) - self.mean - self.bias[pairs.item]
        counts = (self.weights[pairs.item] > 0) & ~np.isnan(left)
        left[~counts] = 0
        sums, lengths = (np.bincount(pairs.user, x, pairs.user_count) for x in (left, counts))
        user_bias = sums / (lengths + DAMPING["ratings"])
        row = (left - user_bias[pairs.user]) * self.weights[pairs.item] * counts
        return replace(pairs, values=row[:, None]), counts, user_bias

    def distances(self, rows: Pairs) -> Floats:
        """Users x tables x bits signed distances of `residuals`' rows."""
        flat = project(rows, self.planes.reshape(len(self.planes), -1))
        return flat.reshape(len(flat), *self.planes.shape[1:])


@dataclass(frozen=True, eq=False)
class NoisyMeans:
    """Unbiased estimates, a row for each item, and the inverse variances of their errors."""

    value: Floats
    precision: Floats

    def joined(self, other: NoisyMeans) -> NoisyMeans:
        """With an independent estimate of the same things."""
        precision = self.precision + other.precision
        weighted = self.value * self.precision + other.value * other.precision
        return NoisyMeans(weighted / precision.clip(1e-300), precision)

    def with_error(self, variance: Floats) -> NoisyMeans:
        """With a further error of this variance."""
        return NoisyMeans(self.value, self.precision / (1 + self.precision * variance))

    def width(self) -> float:
        """The variance of the true values: that of the estimates, less their errors'."""
        known = self.precision > 0
        squares, noise = self.value[known] ** 2, 1 / self.precision[known]
        width = 0.0
        for _ in range(6 * known.any()):
            weights = (noise + max(width, np.median(noise) * 1e-3)) ** -2.0
            width = max(float(weights @ (squares - noise) / weights.sum()), 0.0)
        return width

    def shrunk(self) -> Floats:
        """The estimates, drawn toward 0 by their share of error."""
        signal = self.precision * self.width()
        return self.value * signal / (signal + 1)


@dataclass(frozen=True, eq=False)
class SketchEstimate:
    """What the releases say of one value column."""

    keying: Keying  # of the latest round, with its mean and gain brought up to date
    raters: Floats  # (items,), about how many users have each item
    bias: NoisyMeans  # (items,)
    profiles: NoisyMeans | None  # (items, tables, buckets): departures from the item's own level
    since: int  # the sync at which the profiles' hyperplanes were fitted
    covariances: Floats  # (items, any), from the last rounds that fitted those hyperplanes

    @property
    def variance(self) -> float:
        """About that of one user's residual."""
        weights = self.keying.weights
        squares = self.raters @ weights**2 / max(self.raters @ (weights > 0), 1e-12)
        return 1 / (self.keying.gain**2 * (float(squares) or 1))

    def joined(self, later: SketchEstimate) -> SketchEstimate:
        """With a later sync's. Profiles add only under the same hyperplanes."""
        raters, bias = self.raters + later.raters, self.bias.joined(later.bias)
        if self.profiles is None or later.profiles is None or self.since != later.since:
            return replace(later, raters=raters, bias=bias)
        profiles = self.profiles.joined(later.profiles)
        # Users are hashed as the hyperplanes' own sync did it, which covered the most items.
        return replace(self, raters=raters, bias=bias, profiles=profiles)

    def trend(self) -> Floats:
        """The bias to expect of an item from its popularity."""
        design = np.vander(np.log1p(self.raters), 2)
        weights = self.bias.with_error(np.asarray(self.variance / 4)).precision
        system = (design.T * weights) @ design + np.eye(2) * 10 / self.variance
        return design @ np.linalg.solve(system, design.T @ (weights * self.bias.value))

    def best_profiles(self) -> Floats:
        """The profiles, drawn toward what the items' covariances suggest."""
        if self.profiles is None:
            return np.zeros((len(self.raters), 0, 0))
        value, precision = self.profiles.value, self.profiles.precision
        weights = self.profiles.with_error(np.asarray(self.profiles.width())).precision
        expected = np.zeros_like(value)
        for table, bucket in np.ndindex(value.shape[1:]):
            root = np.sqrt(weights[:, table, bucket])
            fit = np.linalg.lstsq(self.covariances * root[:, None], value[:, table, bucket] * root)
            expected[:, table, bucket] = self.covariances @ fit[0]
        return expected + NoisyMeans(value - expected, precision).shrunk()

    def best_bias(self) -> Floats:
        """The biases, drawn toward their trend."""
        trend = self.trend()
        return trend + replace(self.bias, value=self.bias.value - trend).shrunk()


def raters_of(census: Counts, items: Ids) -> Floats:
    """A census's counts as numbers of users."""
    return census.by(items)[:, 0].clip(0) * _root_length(census)


def _root_length(census: Counts) -> float:
    """Under noise each user's row had norm 1, so a user counts for 1 over about this."""
    return max(float(census.total.sum()) / max(census.users, 1), 1) if census.variance else 1


def read_covariances(release: Covariances, census: Counts, items: Ids) -> Floats:
    """From a round keyed by direction: how each item goes with each hyperplane, shrunk."""
    count = census.by(items).clip(np.sqrt(census.variance))
    mass = release.by(items, release.weights)[:, None] * count
    values = release.by(items) / mass.clip(1e-12)
    precision = np.broadcast_to(mass**2 / (release.variance + 1e-12), values.shape)
    # An item with few users covaries by chance, even where there is no noise.
    chance = np.average((values**2).mean(axis=1), weights=mass[:, 0] ** 2 + 1e-300)
    return (
        NoisyMeans(values, precision)
        .with_error(3 * chance / raters_of(census, items).clip(1)[:, None])
        .shrunk()
    )


def read_round(
    releases: Sequence[BucketRelease], census: Counts, scale: Scale | None, items: Ids
) -> SketchEstimate:
    """One round's releases, with their privacy noise as the only error."""
    by_type: dict[type, Any] = {type(release): release for release in releases}
    sums, sizes = by_type[BucketSums], by_type[BiasAndGain]
    keying = sums.keying(scale, items)
    shape = len(items), max(keying.planes.shape[1], 1), 2 ** keying.planes.shape[2]
    users = max(census.users, 1.0)
    # With few users these sums are mostly noise, and the guesses stand.
    weight = users**2 / (users**2 + 100 * sizes.variance)
    shift, gain = sizes.total[0] * np.sqrt(2) / users
    gain = keying.gain * np.clip(1 + weight * (GAIN_RANGE * gain - 1), 1 / GAIN_RANGE, GAIN_RANGE)
    keying = replace(keying, mean=keying.mean + weight * np.clip(shift, -1, 1), gain=float(gain))

    # What a cell's total would be if each of its users' residuals were 1.
    mass = census.by(items).clip(np.sqrt(census.variance))[:, :, None] / np.sqrt(shape[1])
    if shape[2] > 1:
        members = (
            by_type[BucketUsers]
            .total.reshape(shape[1:])
            .clip(by_type[BucketUsers].variance ** 0.5 + 1e-9)
        )
        mass = mass * members / members.sum(axis=1, keepdims=True)
    if sums.variance:
        mass = mass * keying.gain
    else:
        counted = by_type[BucketCounts].by(items).reshape(shape)
        mass = mass * (counted > 0) if scale is None else counted
    mass *= keying.weights[:, None, None]
    totals, noise = sums.by(items).reshape(shape), sums.variance + 1e-12
    whole = mass.sum(axis=(1, 2))
    level = totals.sum(axis=(1, 2)) / whole.clip(1e-12)
    bias = NoisyMeans(keying.bias + level, whole**2 / (noise * shape[1] * shape[2]))
    departures = (totals / mass.clip(1e-12) - level[:, None, None]) * (mass > 0)
    profiles = NoisyMeans(departures, mass**2 / (noise * max(1 - 1 / shape[2], 0.5)))
    return SketchEstimate(
        keying,
        raters_of(census, items),
        bias,
        profiles if shape[2] > 1 else None,
        sums.since,
        np.zeros((len(items), 1)),
    )


def read_syncs(prior: Prior, column: int, items: Ids) -> SketchEstimate | None:
    """All that a prior's bucket sketches say of a column, or None."""
    scale, found = prior.scales[column] if prior.scales else None, None
    steps: dict[int, dict[int, list[BucketRelease]]] = {}  # by sync and step
    for kind in (BucketSums, BucketCounts, BucketUsers, BiasAndGain):
        for release in prior.of(kind, column=column):
            steps.setdefault(release.sync, {}).setdefault(release.step, []).append(release)
    for census in prior.of(Counts):
        if census.sync not in steps:
            continue
        rounds = [read_round(step, census, scale, items) for step in steps[census.sync].values()]
        reading = _of_sync(rounds, census, items)
        turns = prior.of(Covariances, column=column, sync=census.sync)
        covariances = [read_covariances(release, census, items) for release in turns]
        reading = replace(reading, covariances=np.hstack([reading.covariances, *covariances]))
        found = reading if found is None else found.joined(reading)
    return found


def _of_sync(rounds: list[SketchEstimate], census: Counts, items: Ids) -> SketchEstimate:
    """A sync's rounds together, with the sampling error that they share."""
    last, raters = rounds[-1], rounds[-1].raters
    if census.variance:
        bias = reduce(NoisyMeans.joined, (reading.bias for reading in rounds))
    else:  # The latest round in which no cell was held back.
        bias = [last, *(reading for reading in rounds if reading.profiles is None)][-1].bias
    if census.variance and last.keying.scale is None:
        # Implicit data has no biases: its totals count each item's users a second time.
        count = census.by(items)[:, 0]
        base = count.clip(np.sqrt(census.variance))
        again = NoisyMeans(bias.value * base, bias.precision / base**2)
        count = again.joined(NoisyMeans(count, np.full(len(count), 1 / census.variance))).value
        raters = count.clip(0) * _root_length(census)
    # Users of unequal weight count for about two thirds of their number.
    sampling = 1.5 * last.variance / last.raters.clip(1)
    profiles = last.profiles
    if profiles is not None:
        profiles = profiles.with_error(sampling[:, None, None] * (profiles.value.shape[2] - 1))
    return replace(last, raters=raters, bias=bias.with_error(sampling), profiles=profiles)

"""What a bucket sketch's totals say. A sync reads each round to plan the next, and a model all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from kinhash.algorithms.neighbours.contribute.releases import (
    GAIN_RANGE,
    BiasAndGain,
    BucketCounts,
    BucketSums,
    BucketUsers,
    Covariances,
    Keying,
)
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Counts
from kinhash.rounds.parts import blurred_norms
from kinhash.rounds.releases import Prior, Scale, StepRelease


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

    def with_error(self, variance: Floats | float) -> NoisyMeans:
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
        weights = self.bias.with_error(self.variance).precision
        system = (design.T * weights) @ design + np.eye(2) / self.variance
        return design @ np.linalg.solve(system, design.T @ (weights * self.bias.value))

    def best_profiles(self) -> Floats:
        """The profiles, drawn toward what the items' covariances suggest."""
        if self.profiles is None:
            return np.zeros((len(self.raters), 0, 0))
        value, precision = self.profiles.value, self.profiles.precision
        weights = self.profiles.with_error(self.profiles.width()).precision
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
    # Under noise each user's row had norm 1, so a user counted for 1 over about this.
    root_length = _typical_length(census) if census.variance else 1
    return census.by(items)[:, 0].clip(0) * root_length


def _typical_length(census: Counts) -> float:
    """Under "aggregate", a user's mean number of items. Under "dp", about the root of that."""
    return float(max(census.total.sum() / max(census.users, 1), 1))


def typical_norm(census: Counts) -> float:
    """Of the contribution of a user with a typical number of items."""
    return 1.0 if census.variance else float(blurred_norms(np.array(_typical_length(census))))


def stretch(keying: Keying, census: Counts) -> float:
    """What residuals are multiplied by under "aggregate", so that a typical one adds at most 1."""
    return keying.gain * min(1.0, typical_norm(census) / math.sqrt(_typical_length(census)))


def read_covariances(release: Covariances, census: Counts, items: Ids) -> Floats:
    """From a round keyed by direction: how each item goes with each hyperplane, shrunk."""
    count = census.by(items).clip(np.sqrt(census.variance))
    mass = release.by(items, release.weights)[:, None] * count
    values = release.by(items) / mass.clip(1e-12)
    precision = np.broadcast_to(mass**2 / (release.variance + 1e-12), values.shape)
    return NoisyMeans(values, precision).shrunk()


def read_round(
    releases: Sequence[StepRelease], census: Counts, scale: Scale | None, items: Ids
) -> SketchEstimate:
    """One round's releases, with their privacy noise as the only error."""
    by_type: dict[type, Any] = {type(release): release for release in releases}
    sums, sizes = by_type[BucketSums], by_type[BiasAndGain]
    keying = sums.keying(scale, items)
    shape = len(items), max(keying.planes.shape[1], 1), 2 ** keying.planes.shape[2]
    # What a 1 from every user adds up to. Release 0.1.0's exact sums were not scaled.
    users = max(census.users, 1.0) * (typical_norm(census) if sizes.variance else 1)
    stretched = stretch(keying, census) if sums.variance else 1
    # With few users these sums are mostly noise, and the guesses stand.
    weight = users**2 / (users**2 + sizes.variance)
    shift, gain = sizes.total[0] * np.sqrt(2) / users
    gain = keying.gain * np.clip(1 + weight * (GAIN_RANGE * gain - 1), 1 / GAIN_RANGE, GAIN_RANGE)
    keying = replace(keying, mean=keying.mean + weight * np.clip(shift, -1, 1), gain=float(gain))

    # What a cell's total would be if each of its users' residuals were 1.
    mass = census.by(items).clip(np.sqrt(census.variance))[:, :, None] / np.sqrt(shape[1])
    if shape[2] > 1:
        counted = by_type[BucketUsers]
        members = counted.total.reshape(shape[1:]).clip(counted.variance**0.5 + 1e-9)
        mass = mass * members / members.sum(axis=1, keepdims=True)
    if census.variance:
        mass = mass * keying.gain
    else:
        counted = by_type[BucketCounts].by(items).reshape(shape)
        mass = mass * (counted > 0) if scale is None else counted * stretched
    mass *= keying.weights[:, None, None]
    totals, noise = sums.by(items).reshape(shape) * (mass > 0), sums.variance + 1e-12
    whole = mass.sum(axis=(1, 2))
    level = totals.sum(axis=(1, 2)) / whole.clip(1e-12)
    bias = NoisyMeans(keying.bias + level, whole**2 / (noise * shape[1] * shape[2]))
    departures = (totals / mass.clip(1e-12) - level[:, None, None]) * (mass > 0)
    profiles = None
    if shape[2] > 1:
        profiles = NoisyMeans(departures, mass**2 / (noise * (1 - 1 / shape[2])))
    raters, covariances = raters_of(census, items), np.zeros((len(items), 1))
    return SketchEstimate(keying, raters, bias, profiles, sums.since, covariances)


def read_syncs(prior: Prior, column: int, items: Ids) -> SketchEstimate | None:
    """All that a prior's bucket sketches say of a column, or None."""
    scale, found = prior.scales[column] if prior.scales else None, None
    steps: dict[int, dict[int, list[StepRelease]]] = {}  # by sync and step
    for kind in (BucketSums, BucketCounts, BucketUsers, BiasAndGain):
        for release in prior.of(kind, column=column):
            steps.setdefault(release.sync, {}).setdefault(release.step, []).append(release)
    for census in prior.of(Counts):
        if census.sync not in steps:
            continue
        rounds = [read_round(step, census, scale, items) for step in steps[census.sync].values()]
        estimate = _of_sync(rounds, census)
        turns = prior.of(Covariances, column=column, sync=census.sync)
        covariances = [read_covariances(release, census, items) for release in turns]
        estimate = replace(estimate, covariances=np.hstack([estimate.covariances, *covariances]))
        found = estimate if found is None else found.joined(estimate)
    return found


def _of_sync(rounds: list[SketchEstimate], census: Counts) -> SketchEstimate:
    """A sync's rounds together, with the sampling error that they share."""
    last = rounds[-1]
    if census.variance:
        bias = reduce(NoisyMeans.joined, (estimate.bias for estimate in rounds))
    else:  # The latest round in which no cell was held back.
        bias = [last, *(estimate for estimate in rounds if estimate.profiles is None)][-1].bias
    sampling = last.variance / last.raters.clip(1)
    profiles = last.profiles
    if profiles is not None:
        profiles = profiles.with_error(sampling[:, None, None] * (profiles.value.shape[2] - 1))
    return replace(last, bias=bias.with_error(sampling), profiles=profiles)

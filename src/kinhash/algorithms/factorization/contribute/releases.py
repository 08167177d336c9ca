"""The value model's releases, and the estimates of items' rows that they give.

The protocol reads them to plan its next round, and a model to take them as evidence. A round of
the sketch releases one noisy gradient step from public rows. Adding the step to those rows gives
an unbiased estimate with a known variance. Rows are in the units of `public_transform`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Counts
from kinhash.rounds.denoising import denoised
from kinhash.rounds.releases import Prior, StepRelease

# The logarithms among a round's sizes are sent as a change from a guess, over this range.
LOG_RANGE = 1.5


@dataclass(frozen=True, eq=False)
class BiasGradient(StepRelease):
    """The sum of users' weighted residuals: the gradient of the items' biases."""

    stored_as = "values/{column}/{step}/biases"
    stored_arrays: ClassVar = {"hyperplanes": "rows", "weights": "weights", "since": "since"}

    rows: Floats  # (items, 1 + rank), from which the step starts
    weights: Floats  # (items,); all 1, except in older files
    since: int  # the sync at which these rows were first drawn


@dataclass(frozen=True, eq=False)
class SizeChanges(StepRelease):
    """The users' mass, and how far each of `Sizes` lies from a guess."""

    stored_as = "values/{column}/{step}/sizes"
    stored_arrays: ClassVar = {"guess": "guess"}

    guess: Floats


@dataclass(frozen=True, eq=False)
class FactorGradient(StepRelease):
    """The sum of users' residuals times their factors: the gradient of the items' factors."""

    stored_as = "values/{column}/{step}/tastes"
    stored_arrays: ClassVar = {"reach": "reach"}

    reach: float  # the length of a user's factors at which their key is full


class FactorMoments(StepRelease):
    """The sums of each factor's square and of its posterior variance, over users."""

    stored_as = "values/{column}/{step}/keys"


@dataclass(frozen=True, eq=False)
class LevelSum(StepRelease):
    """By step, the sums of pairs' weights, of their weighted values and of their ages in days."""

    stored_as = "levels/{column}/{step}"
    stored_arrays: ClassVar = {"shift": "shift", "end": "end"}

    shift: float  # of the values' link, or 0 for `success`
    end: float  # of the period, or infinity without one


class Levels(NamedTuple):
    """One sync's `LevelSum`s, read for some items. Values are through the link."""

    link: Transform
    weight: Floats
    level: Floats
    time: Floats

    @staticmethod
    def of(sums: list[LevelSum], items: Ids) -> Levels:
        weight = sums[0].by(items)[:, 0]
        level, days = (one.by(items)[:, 0] / weight.clip(1e-9) for one in (sums[1], sums[-1]))
        link = Transform(sums[0].column, sums[0].shift or None)
        return Levels(link, weight, level, sums[0].end - 86400 * days)

    @property
    def mean(self) -> float:
        return float(self.weight @ self.level / max(self.weight.sum(), 1e-9))


class Sizes(NamedTuple):
    """A round's averages over users."""

    mean: float = 0.0  # of the values
    residual: float = 0.4  # the typical error of predicting a value
    gain: float = 3.0  # what rows were multiplied by, beside their weights in `rows` and `Counts`

    @property
    def first_factor(self) -> float:
        """A factor's first and least deviation: a user's times an item's, under the first prior."""
        return self.residual / settings.FIRST_PRECISION

    @staticmethod
    def read(release: SizeChanges) -> Sizes:
        mass, *sums = release.total[0]
        # With few users the sums are mostly noise, and the guess stands.
        change = (np.array(sums) * mass / (mass**2 + 25 * release.variance + 1e-12)).clip(-1, 1)
        guess = release.guess
        return Sizes(guess[0] + change[0], *(guess[1:] * np.exp(LOG_RANGE * change[1:])).tolist())


@dataclass(frozen=True, eq=False)
class NoisyRows:
    """Items' rows, the bias first and then the factors, as the releases give them."""

    sizes: Sizes
    rows: Floats  # (items, 1 + rank), unbiased
    precision: Floats  # the same shape; 0 where nothing was released

    @property
    def rank(self) -> int:
        return int(self.rows.shape[1]) - 1

    def shrunk(self) -> Floats:
        """The posterior mean of the rows, under the variance that each column shows."""
        noise = 1 / self.precision.clip(1e-12)
        variances = np.full(self.rank + 1, self.sizes.residual**2)
        for _ in range(5):
            weights = (noise + variances) ** -2.0
            found = (weights * (self.rows**2 - noise)).sum(axis=0) / weights.sum(axis=0)
            variances = found.clip(self.sizes.first_factor**2, 1)  # or noise would end the search
        return self.rows * variances / (variances + noise)

    def joined(self, later: NoisyRows, factors: bool = True) -> NoisyRows:
        """With an independent estimate. Without `factors`, only this one's biases carry over."""
        width = min(self.rank, later.rank) + 1 if factors else 1
        precision, natural = later.precision.copy(), later.rows * later.precision
        precision[:, :width] += self.precision[:, :width]
        natural[:, :width] += (self.rows * self.precision)[:, :width]
        return NoisyRows(later.sizes, natural / precision.clip(1e-300), precision)


class Step(NamedTuple):
    """One round of the sketch. With few users it has no factors."""

    biases: BiasGradient
    sizes: SizeChanges
    factors: FactorGradient | None = None
    moments: FactorMoments | None = None

    def estimate(self, counts: Floats, items: Ids) -> NoisyRows:
        """From the items' `likely_counts`, with the variance of the round's noise."""
        biases, sizes = self.biases, Sizes.read(self.sizes)
        weights = sizes.gain * counts * biases.by(items, biases.weights[:, None])
        start, unit = biases.by(items, biases.rows), 1 / weights.clip(1e-12)
        steps, noise = biases.by(items) * unit, np.array([biases.variance])
        if self.factors:
            # Every item's curvature is taken to be the users' average, times its count. A user's
            # own value moves their factors, which would pass for signal if its variance stayed in.
            squares, variances = self.factor_moments()
            gradient = self.factors.by(items) * self.factors.reach * unit
            steps = np.hstack([steps, (gradient - start[:, 1:] * variances) / squares])
            noise = np.append(noise, self.factors.variance * (self.factors.reach / squares) ** 2)
        return NoisyRows(sizes, start + steps, weights**2 / noise.clip(1e-12))

    def factor_moments(self) -> Floats:
        """Two rows of means over users: each factor's square, and its posterior variance."""
        assert self.moments is not None
        sums, deviation = self.moments.total, np.sqrt(self.moments.variance)
        unit = np.sqrt(sums.size) / max(2 * self.sizes.total[0, 0], 1e-9)
        return (sums.reshape(2, -1) * unit).clip(max(3 * deviation * unit, 0.01))


def public_transform(prior: Prior, column: int, shift: float | None = None) -> Transform:
    """Maps a column's agreed range onto [-1, 1]. QoS takes the link of its levels, if any."""
    if column == len(prior.scales):
        return Transform(column, None, 0.5, 0.5)
    scale, levels = prior.scales[column], prior.of(LevelSum, column=column)
    if scale.logarithmic:  # Without levels, the shift only keeps a measured 0 finite.
        shift = shift or (levels[0].shift if levels else max(0.0, scale.high * 1e-4 - scale.low))
    low, high = Transform(column, shift).standard(np.array([scale.low, scale.high])).tolist()
    return Transform(column, shift, (high + low) / 2, (high - low) / 2)


def likely_counts(counts: Counts, items: Ids) -> Floats:
    """Noisy counts' posterior means. One that is high by chance would pass noise off as precise."""
    total = counts.total[:, 0]
    if counts.variance:
        guess = np.full(len(total), max(total.mean(), np.sqrt(counts.variance / len(total))))
        total = denoised(total, np.full(len(total), counts.variance), guess, [])
    return counts.by(items, total[:, None].astype(np.float64))


def level_rows(levels: Levels, counts: Floats, public: Transform) -> NoisyRows:
    """Levels as biases. Where robust weights are large, pairs agree and the level is precise."""
    mean, spread = levels.mean, public.spread
    precision = (levels.weight[:, None] * spread / settings.JITTER) ** 2 / counts.clip(1)
    sizes = Sizes((mean - public.centre) / spread, min(2 * settings.JITTER / spread, 1), 3.0)
    return NoisyRows(sizes, (levels.level[:, None] - mean) / spread, precision)


def by_sync(prior: Prior, column: int, *kinds: type[StepRelease]) -> dict[int, list[Any]]:
    """A column's releases of some kinds, by their sync."""
    found = defaultdict(list)
    for kind in kinds:
        for release in prior.of(kind, column=column):
            found[release.sync].append(release)
    return found


def read_syncs(prior: Prior, column: int, items: Ids) -> NoisyRows | None:
    """All that a prior's sketches and levels say of a column, or None."""
    sketches = by_sync(prior, column, BiasGradient, SizeChanges, FactorGradient, FactorMoments)
    levels, public = by_sync(prior, column, LevelSum), public_transform(prior, column)
    found, basis = None, -1
    for census in prior.of(Counts):
        released, sums = sketches[census.sync], levels[census.sync]
        if not sums and not (released and released[0].variance):  # A lone member has no others.
            continue
        counts = likely_counts(census, items)
        numbers = sorted({release.step for release in released})
        steps = [Step(*(one for one in released if one.step == number)) for number in numbers]
        estimates = [level_rows(Levels.of(sums, items), counts, public)] if sums else []
        estimates += [step.estimate(counts, items) for step in steps]
        estimate = reduce(NoisyRows.joined, estimates)

        # A sync's rounds all saw the same users, and so share the error of that sample. Noisy
        # counts hold 1 / sqrt(length) for each of them.
        root_length = max(census.total.sum() / max(census.users, 1), 1) if census.variance else 1
        raters = np.tile(counts * root_length, estimate.rank + 1).clip(1)
        if sums and np.isfinite(sums[0].end):  # Levels drift, so a period's is one sample of them.
            raters[:, 0] = 1
        excess = 2 * estimate.precision * estimate.sizes.residual**2 / raters
        estimate = replace(estimate, precision=estimate.precision / (1 + excess))
        # Factors add up only where a sync went on from the rows of the one before.
        before, basis = basis, steps[0].biases.since if steps else basis
        if found and not steps:  # Levels alone leave the earlier factors as they are.
            found, estimate = estimate, found
        found = estimate if found is None else found.joined(estimate, factors=basis == before)
    return found

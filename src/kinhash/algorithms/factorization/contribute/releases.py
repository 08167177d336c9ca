"""The value sketch's releases, and the estimates of items' rows that they give.

The protocol reads them to plan its next round, and a model to take them as evidence. A round
releases one noisy gradient step from public rows. Adding the step to those rows gives an unbiased
estimate with a known variance. All values here lie on their `Scale`'s [-1, 1].
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior, Release, Scale

# The logarithms among a round's sizes are sent as a change from a guess, over this range.
LOG_RANGE = 1.5
_CLEAR = 8  # deviations of the noise, above which a count is taken as it is
# How much of an item's own variance the rounds leave unexplained, even without noise.
_BIAS_SLACK, _FACTOR_SLACK = 0.01, 0.02


def scale_of(prior: Prior, column: int) -> Scale:
    """A column's public scale. The one after the last is QoS's `success`."""
    return prior.scales[column] if column < len(prior.scales) else Scale(0, 1, logarithmic=False)


@dataclass(frozen=True, eq=False)
class StepRelease(Release):
    """A release of one gradient step for one value column."""

    column: int
    step: int


@dataclass(frozen=True, eq=False)
class BiasGradient(StepRelease):
    """The sum of users' weighted residuals: the gradient of the items' biases."""

    stored_as = "values/{column}/{step}/biases"
    stored_arrays: ClassVar = {"hyperplanes": "rows", "weights": "weights", "since": "since"}

    rows: Floats  # (items, 1 + rank), from which the step starts
    weights: Floats  # (items,)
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


class Step(NamedTuple):
    """One round's releases. With few users it has no factors."""

    biases: BiasGradient
    sizes: SizeChanges
    factors: FactorGradient | None = None
    moments: FactorMoments | None = None


@dataclass(frozen=True, eq=False)
class Sizes:
    """A round's averages over users."""

    mean: float  # of the values
    residual: float  # the typical error of predicting a value
    gain: float  # what rows were multiplied by, beside the items' weights and 1 / sqrt(length)

    @staticmethod
    def read(release: SizeChanges) -> Sizes:
        mass, *sums = release.total[0]
        # With few users the sums are mostly noise, and the guess stands.
        change = (np.array(sums) * mass / (mass**2 + 25 * release.variance + 1e-12)).clip(-1, 1)
        guess = release.guess
        return Sizes(guess[0] + change[0], *(guess[1:] * np.exp(LOG_RANGE * change[1:])).tolist())

    def as_array(self) -> Floats:
        return np.array([self.mean, self.residual, self.gain])


@dataclass(frozen=True, eq=False)
class NoisyRows:
    """Items' rows, the bias first and then the factors, as the releases give them."""

    sizes: Sizes
    rows: Floats  # (items, 1 + rank), unbiased
    precision: Floats  # the same shape; 0 where nothing was released

    @property
    def rank(self) -> int:
        return int(self.rows.shape[1]) - 1

    def variances(self) -> Floats:
        """The variance of each column's true values, with the noise's taken off."""
        noise = 1 / self.precision.clip(1e-12)
        variances = np.full(self.rank + 1, 0.1 * self.sizes.residual**2)
        for _ in range(5):
            weights = (noise + variances) ** -2.0
            found = (weights * (self.rows**2 - noise)).sum(axis=0) / weights.sum(axis=0)
            variances = found.clip(1e-4 * self.sizes.residual**2, 1)
        return variances

    def shrunk(self, least: float = 0) -> Floats:
        """The posterior mean of the rows."""
        return (
            self.rows
            * self.precision
            / (self.precision + 1 / self.variances().clip(least * self.sizes.residual**2))
        )

    def joined(self, later: NoisyRows, factors: bool = True) -> NoisyRows:
        """With an independent estimate. Without `factors`, only this one's biases carry over."""
        width = min(self.rank, later.rank) + 1 if factors else 1
        precision, natural = later.precision.copy(), later.rows * later.precision
        precision[:, :width] += self.precision[:, :width]
        natural[:, :width] += (self.rows * self.precision)[:, :width]
        return NoisyRows(later.sizes, natural / precision.clip(1e-300), precision)


def denoised(counts: Counts) -> Counts:
    """Each count's posterior mean, under the spread of true counts that best explains them all.

    A noisy count that happens to be high would pass off an item's noise as a precise estimate.
    """
    deviation = np.sqrt(counts.variance)
    seen, true = counts.total[:, 0] / deviation, np.geomspace(0.01, _CLEAR + 2, 24)
    marks = np.linspace(-_CLEAR / 2, _CLEAR, 61)
    tally = np.histogram(seen.clip(marks[0]), np.append(marks, np.inf) - 0.1)[0]
    fits = np.exp(-0.5 * (marks[:, None] - true) ** 2)
    shares = np.ones(len(true))
    for _ in range(100):  # expectation-maximisation
        posterior = fits * shares / (fits @ shares)[:, None]
        shares = tally @ posterior + 1e-9
    means = np.where(seen < _CLEAR - 2, np.interp(seen, marks, posterior @ true), seen)
    return replace(counts, total=means[:, None] * deviation)


def read_round(step: Step, counts: Counts, items: Ids) -> NoisyRows:
    """One round's estimate from `denoised` counts, with the variance of its privacy noise."""
    biases, sizes, factors, _ = step
    found, count = Sizes.read(sizes), counts.by(biases.items).clip(1e-6)
    weights = found.gain * count * biases.weights[:, None]
    start = biases.rows
    steps, noise = biases.total / weights, np.array([biases.variance])
    if factors:
        # Every item's curvature is taken to be the users' average, times its count. A user's own
        # value moves their factors, which would pass for signal if its variance stayed in.
        moments, posterior_variances = factor_moments(step)
        reach = factors.reach
        steps = np.hstack(
            [
                steps,
                (factors.total * reach / weights - start[:, 1:] * posterior_variances) / moments,
            ]
        )
        noise = np.append(noise, factors.variance * (reach / moments) ** 2)
    noise = noise / weights**2
    rows = start + steps
    return NoisyRows(found, biases.by(items, rows), biases.by(items, 1 / noise.clip(1e-12)))


def factor_moments(step: Step) -> Floats:
    """Two rows of means over users: each factor's square, and its posterior variance."""
    sizes, keys = step.sizes, step.moments
    assert keys is not None
    unit = np.sqrt(keys.total.size) / max(2 * sizes.total[0, 0], 1e-9)
    return (keys.total.reshape(2, -1) * unit).clip(max(3 * np.sqrt(keys.variance) * unit, 0.01))


def read_syncs(prior: Prior, column: int, items: Ids) -> NoisyRows | None:
    """All that a prior's noisy releases say of a column, or None."""
    steps: dict[int, dict[int, list[Any]]] = {}  # by sync and step
    for kind in (BiasGradient, SizeChanges, FactorGradient, FactorMoments):
        for release in prior.of(kind, column=column):
            steps.setdefault(release.sync, {}).setdefault(release.step, []).append(release)
    found, basis = None, -1
    for census in prior.of(Counts):
        if census.sync not in steps or not census.variance:  # A lone member has no others' part.
            continue
        counts, rounds = denoised(census), [Step(*parts) for parts in steps[census.sync].values()]
        estimate, *later = (read_round(step, counts, items) for step in rounds)
        for other in later:
            estimate = estimate.joined(other)
        estimate = _with_sampling(estimate, counts, items)
        # Factors add up only where a sync went on from the rows of the one before.
        before, basis = basis, rounds[0].biases.since
        found = estimate if found is None else found.joined(estimate, factors=basis == before)
    return found


def _with_sampling(estimate: NoisyRows, counts: Counts, items: Ids) -> NoisyRows:
    """Adds the error that a sync's rounds share, since they all saw the same users."""
    root_length = max(counts.total.sum() / max(counts.users, 1), 1)
    raters = (counts.by(items) * root_length).clip(1)
    sizes, rank = estimate.sizes, estimate.rank
    leverage = np.append(1.0, np.full(rank, 0.6))
    slack = np.append(_BIAS_SLACK, np.full(rank, _FACTOR_SLACK)) * estimate.variances()
    shared = 1.5 * sizes.residual**2 / (raters * leverage) + slack
    return NoisyRows(sizes, estimate.rows, estimate.precision / (1 + estimate.precision * shared))

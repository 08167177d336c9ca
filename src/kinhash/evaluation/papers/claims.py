"""Judging a paper's claim from measurements. Intervals are 95% ones, over the repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinhash.evaluation.papers.experiment import Finding, Measurements
from kinhash.kernels.arrays import Floats
from kinhash.scoring.intervals import Estimate

_LINEAR = 0.9  # the least R squared of a straight line


@dataclass(frozen=True)
class Judge:
    """Tests of one metric along some sweeps."""

    numbers: Measurements
    sweeps: Sequence[str]
    metric: str

    def values(self, method: str) -> Floats:
        """Points x repeats, with the sweeps' points one after another."""
        return np.vstack([self.numbers.table(s, method, self.metric)[1] for s in self.sweeps])

    def means(self, method: str) -> Floats:
        """At each point."""
        return _means(self.values(method), axis=1)

    def below(self, low: str, high: str) -> Finding:
        """Lower in the mean at every point, and over all points by more than chance."""
        ours, theirs = self.values(low), self.values(high)
        gaps = theirs - ours
        lower = int((_means(gaps, axis=1) > 0).sum())
        clear = Estimate.of_repeats(_means(gaps, axis=0)).low > 0
        words = f"{low} {_means(ours):.3g} against {high} {_means(theirs):.3g}"
        words += f", lower at {lower} of {len(gaps)} points"
        if lower == len(gaps) and not clear:
            words += ", within chance"
        return Finding(clear and lower == len(gaps), words)

    def within(self, method: str, other: str, low: float, high: float) -> Finding:
        """At every point, the method's mean is between these multiples of the other's."""
        ratios = self.means(method) / self.means(other)
        words = f"{method} is {ratios.min():.2f} to {ratios.max():.2f} times {other}"
        return Finding(bool(((low <= ratios) & (ratios <= high)).all()), words)

    def between(self, method: str, low: float, high: float, first: int = 0) -> Finding:
        """From the `first` point on, the method's mean is between these limits."""
        means = self.means(method)[first:]
        words = f"{method} has {means.min():.3g} to {means.max():.3g}"
        return Finding(bool(((low <= means) & (means <= high)).all()), words)

    def trend(self, method: str, sign: int, linear: bool = False) -> Finding:
        """`trend_of` along the one sweep."""
        points, values = self.numbers.table(self.sweeps[0], method, self.metric)
        held, words = trend_of(points, values, sign, linear)
        return Finding(held, f"{method} {words}")


def trend_of(points: Floats, values: Floats, sign: int, linear: bool = False) -> Finding:
    """The slope of points x repeats has this sign by more than chance, and perhaps is straight."""
    centred, means = points - points.mean(), _means(values, axis=1)
    slope = Estimate.of_repeats(sign * centred @ (values - values[0]))
    words = f"goes from {means[0]:.3g} to {means[-1]:.3g}"
    if not slope.low > 0 and not slope.high < 0:
        words += ", within chance"
    if not linear or not slope.low > 0:
        return Finding(slope.low > 0, words)
    fit = float(np.corrcoef(points, means)[0, 1] ** 2)
    return Finding(fit >= _LINEAR, f"{words} (R² {fit:.2f})")


def all_of(*findings: Finding) -> Finding:
    """Holds if each of them does."""
    return Finding(all(held for held, _ in findings), "; ".join(words for _, words in findings))


def _means(values: Floats, axis: int | None = None) -> Floats:
    """Means that pass over NaN, which stands for a repeat with no answer to judge."""
    counts = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)

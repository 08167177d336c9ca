"""Judging a paper's claim from measurements. Intervals are 95% ones, over the repeats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinhash.evaluation.papers.measurements import Measurements
from kinhash.kernels.arrays import Floats
from kinhash.scoring.intervals import Estimate

_LINEAR = 0.9  # the least R squared of a straight line


class Finding(NamedTuple):
    """Whether the numbers bear something out, and which numbers."""

    held: bool
    evidence: str


@dataclass(frozen=True)
class Claim:
    """One statement of a paper, in our words. It held if all of its findings did."""

    figure: str
    text: str
    held: bool
    evidence: str

    @staticmethod
    def of(figure: str, text: str, *findings: Finding) -> Claim:
        evidence = "; ".join(finding.evidence for finding in findings)
        return Claim(figure, text, all(finding.held for finding in findings), evidence)


@dataclass(frozen=True)
class Judge:
    """Tests of one metric along some sweeps."""

    numbers: Measurements
    sweeps: Sequence[str]
    metric: str

    def values(self, method: str) -> Floats:
        """Points x repeats, with the sweeps' points one after another."""
        return np.vstack([self.numbers.table(s, method, self.metric)[1] for s in self.sweeps])

    def below(self, low: str, high: str) -> Finding:
        """Lower in the mean at every point, and over all points by more than chance."""
        ours, theirs = self.values(low), self.values(high)
        gaps = theirs - ours
        lower = int((_means(gaps, axis=1) > 0).sum())
        clear = Estimate.of_repeats(_means(gaps, axis=0)).low > 0
        words = f"{low} {_mean(ours):.3g} against {high} {_mean(theirs):.3g}"
        words += f", lower at {lower} of {len(gaps)} points"
        if lower == len(gaps) and not clear:
            words += ", within chance"
        return Finding(clear and lower == len(gaps), words)

    def within(self, method: str, other: str, low: float, high: float) -> Finding:
        """At every point, the method's mean is between these multiples of the other's."""
        ratios = _means(self.values(method), axis=1) / _means(self.values(other), axis=1)
        words = f"{method} is {ratios.min():.2f} to {ratios.max():.2f} times {other}"
        return Finding(bool(((low <= ratios) & (ratios <= high)).all()), words)

    def at_most(self, method: str, limit: float, points: slice) -> Finding:
        """The mean at these points does not pass the limit."""
        worst = _means(self.values(method), axis=1)[points].max()
        return Finding(bool(worst <= limit), f"{method} reaches {worst:.3g}")

    def at_least(self, method: str, limit: float) -> Finding:
        """The mean at no point falls under the limit."""
        worst = _means(self.values(method), axis=1).min()
        return Finding(bool(worst >= limit), f"{method} has {worst:.3g} or more")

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


def _means(values: Floats, axis: int) -> Floats:
    """Means that pass over NaN, which stands for a repeat with no answer to judge."""
    counts = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts > 0, counts, np.nan)


def _mean(values: Floats) -> float:
    return float(_means(values.ravel(), axis=0))

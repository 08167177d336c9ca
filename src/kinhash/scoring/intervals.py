"""Means with 95% intervals. The user is the unit, since one user's errors go together."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from kinhash.kernels.arrays import Floats, Ints


class Estimate(NamedTuple):
    """A figure and its 95% interval. What cannot be told from the data is NaN."""

    value: float
    low: float
    high: float

    @staticmethod
    def around(value: float, standard_error: float, units: int) -> Estimate:
        """Student's interval, from this many independent units."""
        from scipy.special import stdtrit

        margin = float(stdtrit(units - 1, 0.975)) * standard_error if units > 1 else math.nan
        return Estimate(value, value - margin, value + margin)

    @staticmethod
    def of_repeats(values: Iterable[float]) -> Estimate:
        """The mean of an experiment's repeats, leaving out those that gave NaN."""
        found = np.array([value for value in values if not math.isnan(value)])
        if len(found) < 2:
            return Estimate(float(found[0]) if len(found) else math.nan, math.nan, math.nan)
        error = float(found.std(ddof=1)) / math.sqrt(len(found))
        return Estimate.around(float(found.mean()), error, len(found))

    def times(self, factor: float) -> Estimate:
        """The same figure in another unit, or with the other sign."""
        low, high = sorted([self.low * factor, self.high * factor])
        return Estimate(self.value * factor, low, high)


@dataclass(frozen=True, eq=False)
class Score:
    """A metric, kept user by user: `sum(totals) / sum(counts)`, or its square root."""

    totals: Floats  # (users,)
    counts: Floats  # (users,); 0 for a user who was not scored
    root: bool = False

    def __add__(self, other: Score) -> Score:
        """The metric over the cases of both, such as two platforms' users."""
        return Score(self.totals + other.totals, self.counts + other.counts, self.root)

    def among(self, users: Ints) -> Score:
        """The metric over some of the users."""
        return Score(self.totals[users], self.counts[users], self.root)

    @property
    def value(self) -> float:
        """The metric, or NaN if nobody was scored."""
        count = float(self.counts.sum())
        mean = float(self.totals.sum()) / count if count else math.nan
        return math.sqrt(mean) if self.root else mean

    def estimate(self) -> Estimate:
        """The metric with its interval."""
        value, low, high = _estimate(self.value, self._influence(), self.counts)
        return Estimate(value, max(low, 0.0), high)

    def minus(self, other: Score) -> Estimate:
        """The difference of two scores on one test set. Pairing users narrows its interval."""
        influence = self._influence() - other._influence()
        return _estimate(self.value - other.value, influence, self.counts + other.counts)

    def _influence(self) -> Floats:
        """How far each user moves the metric, to first order (the delta method)."""
        value = self.value
        if not value > 0:
            return np.zeros(len(self.totals))
        mean, slope = (value**2, 0.5 / value) if self.root else (value, 1.0)
        return slope * (self.totals - mean * self.counts) / self.counts.sum()


Scores: TypeAlias = dict[str, Score]


def total(parts: Sequence[Scores]) -> Scores:
    """Each metric over the cases of several platforms or splits."""
    return {key: sum((part[key] for part in parts[1:]), score) for key, score in parts[0].items()}


def _estimate(value: float, influence: Floats, counts: Floats) -> Estimate:
    users = int(np.count_nonzero(counts))
    variance = float(np.square(influence).sum()) * users / max(users - 1, 1)
    return Estimate.around(value, math.sqrt(variance), users)

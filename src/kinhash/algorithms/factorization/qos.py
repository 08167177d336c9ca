"""What to expect of the next call to a service, from the model and the user's own measurements."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.predict import LEVELS, Predictor, quantiles
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints
from kinhash.schema import stored

_MOST_SAMPLED = 50_000


@dataclass(frozen=True, eq=False)
class OwnCalls:
    """Users' own measurements of some pairs, as standard values."""

    mean: Floats
    calls: Floats  # how many, with old ones faded; 0 for a pair that was not measured
    squares: Floats  # about the mean

    @staticmethod
    def of(transform: Transform, events: Interactions, fading: Floats | None) -> OwnCalls:
        """For each of the events' pairs, and then for one that was not measured."""
        mean, calls = transform.of_pairs(events, fading)
        squares = np.zeros(len(mean))
        if len(mean) < len(events.ordered):
            gaps = np.nan_to_num(transform.of_events(events) - events.by_event(mean))
            squares = np.add.reduceat(
                gaps**2 * (1 if fading is None else fading), events.pair_starts
            )
        return OwnCalls(*(np.append(array, 0) for array in (mean, calls, squares)))

    def at(self, pair: Floats) -> OwnCalls:
        """For these pairs, where -1 is one that was not measured."""
        return OwnCalls(self.mean[pair], self.calls[pair], self.squares[pair])


@stored("variances", "averaged", "shape")
@dataclass(frozen=True, eq=False)
class Jitter:
    """How repeated calls of one pair differ."""

    variances: Floats  # for each item, and last that of all items
    averaged: float  # the share of the variance which the pairs' means have averaged out
    shape: Floats  # the quantiles at `LEVELS` of a call's gap / its pair's deviation

    @staticmethod
    def of(data: Shards, predictor: Predictor) -> Jitter:
        parts = list(data.map(_repeats, predictor.model.transform))
        squares, freedom, inverses, pairs = np.sum([sums for sums, _ in parts], axis=0)
        # Without any repeat, a quarter of the model's noise is taken to be the call's own.
        usual = (squares.sum() + 0.25 / predictor.model.precision) / (freedom.sum() + 1)
        variances = np.append((squares + usual) / (freedom + 1), usual)
        gaps, own, calls, item = np.hstack([sample for _, sample in parts])
        # Each gap is judged by the pair's other calls, as the next call will be.
        others = (own - gaps**2 * (calls - 1) / calls).clip(0)
        scales = _deviation(variances[item.astype(int)], others, calls - 1)
        shape = quantiles(gaps / scales / np.sqrt(1 + 1 / (calls - 1)))
        return Jitter(variances, float(1 - inverses.sum() / max(pairs.sum(), 1)), shape)


def _repeats(part: Interactions, transform: Transform) -> tuple[Floats, Floats]:
    """Sums by item over its pairs, and a sample of the calls of repeated pairs."""
    own = OwnCalls.of(transform, part, None).at(np.arange(len(part.pairs)))
    measured, counts = own.calls > 0, own.calls.clip(1)
    terms = own.squares, counts - 1, measured / counts, measured
    sums = np.stack([np.bincount(part.pairs.item, term, len(part.items)) for term in terms])
    mean, calls, squares = map(part.by_event, (own.mean, own.calls, own.squares))
    gaps = (transform.of_events(part) - mean) * calls / (calls - 1).clip(1)
    # Sorted before they are thinned, so that the order of the rows does not matter.
    chosen = np.flatnonzero((calls > 1) & ~np.isnan(gaps))
    chosen = chosen[np.argsort(gaps[chosen], kind="stable")][:: 1 + len(chosen) // _MOST_SAMPLED]
    return sums, np.stack([array[chosen] for array in (gaps, squares, calls, part.item)])


def _deviation(usual: Floats, squares: Floats, calls: Floats) -> Floats:
    return np.sqrt(
        (squares + settings.JITTER_CALLS * usual) / ((calls - 1).clip(0) + settings.JITTER_CALLS)
    )


@dataclass(frozen=True, eq=False)
class Predictive:
    """The predictive distribution of some pairs' next value, in standard units."""

    centre: Floats
    errors: Floats  # the shape of the model's error, and its scale for each pair
    error_scale: Floats
    jitter: Floats  # the same for a call's own noise
    jitter_scale: Floats

    @staticmethod
    def of_rating(predictor: Predictor, predicted: Floats, scale: Floats) -> Predictive:
        return Predictive(predicted, predictor.errors, scale, predictor.errors, scale * 0)

    @staticmethod
    def of_call(
        predictor: Predictor,
        jitter: Jitter,
        predicted: Floats,
        scale: Floats,
        item: Ints,
        own: OwnCalls,
    ) -> Predictive:
        # Errors are skewed, and the median is the best guess under absolute error.
        median, share = np.median(predictor.errors), own_share(own)
        centre = share * own.mean + (1 - share) * (predicted + median * scale)
        # A model's error was measured on pairs' means, which hold part of the jitter already.
        spread = share**2 * (1 + 1 / own.calls.clip(1)) + (1 - share**2) * jitter.averaged
        deviation = _deviation(jitter.variances[item], own.squares, own.calls) * np.sqrt(spread)
        return Predictive(
            centre, predictor.errors - median, (1 - share) * scale, jitter.shape, deviation
        )

    def quantile(self, level: Floats | float) -> Floats:
        """The two sources' quantiles add as deviations do, which is exact for normal ones."""
        error = np.interp(level, LEVELS, self.errors) * self.error_scale
        jitter = np.interp(level, LEVELS, self.jitter) * self.jitter_scale
        square = error * np.abs(error) + jitter * np.abs(jitter)
        return self.centre + np.sign(square) * np.sqrt(np.abs(square))

    def chance_under(self, limit: float) -> Floats:
        """The inverse of `quantile`, by bisection."""
        level = np.full(len(self.centre), 0.5)
        for step in range(2, 13):
            level += np.where(self.quantile(level) <= limit, 1, -1) * 0.5**step
        return level


def own_share(own: OwnCalls) -> Floats:
    """How much of an answer comes from the user's own measurements."""
    return own.calls / (own.calls + settings.MODEL_CALLS)


def success_strength(predictor: Predictor, jitter: Jitter) -> float:
    """How many of a pair's own calls the model's success rate is worth: few, if pairs differ."""
    within = jitter.variances[-1]
    between = 1 / predictor.model.precision - within * (1 - jitter.averaged)
    return float(np.clip(within / max(between, 1e-9), 1, settings.SUCCESS_CALLS))

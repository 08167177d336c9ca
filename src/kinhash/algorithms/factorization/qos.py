"""One column's fit, and what a site's own calls say where they have no times."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.drift import Drift
from kinhash.algorithms.factorization.predict import Predictive, Predictor, at_level, quantiles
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

    @property
    def share(self) -> Floats:
        """How much of an answer comes from them."""
        return self.calls / (self.calls + settings.MODEL_CALLS)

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
        parts = list(data.map(_repeats, predictor.transform))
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

    def next_call(
        self, predictor: Predictor, modelled: Floats, scale: Floats, item: Ints, own: OwnCalls
    ) -> Predictive:
        """From the model's median with its error's scale, and the user's own calls."""
        share, errors = own.share, predictor.errors - np.median(predictor.errors)
        # A model's error was measured on pairs' means, which hold part of the jitter already.
        spread = share**2 * (1 + 1 / own.calls.clip(1)) + (1 - share**2) * self.averaged
        deviation = _deviation(self.variances[item], own.squares, own.calls) * np.sqrt(spread)
        centre, shape = modelled + share * (own.mean - modelled), partial(at_level, self.shape)
        return Predictive(centre, partial(at_level, errors), (1 - share) * scale, shape, deviation)

    def worth_of_model(self, predictor: Predictor) -> float:
        """How many of a pair's own calls the model's rate is worth: few, if pairs differ."""
        within = self.variances[-1]
        between = 1 / predictor.model.precision - within * (1 - self.averaged)
        return float(np.clip(within / max(between, 1e-9), 1, settings.PRIOR_COUNT))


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
    prior = settings.PRIOR_COUNT
    return np.sqrt((squares + prior * usual) / ((calls - 1).clip(0) + prior))


@stored("predictor", "drift", "jitter")
@dataclass(frozen=True, eq=False)
class ColumnFit:
    """All that was learned of one value. Ratings have a predictor alone."""

    predictor: Predictor | None  # None for `success`, if no call has failed
    drift: Drift | None = None
    jitter: Jitter | None = None  # for QoS without times

    @property
    def fitted(self) -> Predictor:
        assert self.predictor is not None
        return self.predictor

    @property
    def is_dated(self) -> bool:
        return self.drift is not None and self.drift.span > 0

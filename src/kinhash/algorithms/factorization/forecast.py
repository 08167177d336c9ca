"""The default model's answers about values: predictions, quantiles, chances and rankings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.posterior import Posterior
from kinhash.algorithms.factorization.predict import Predictor
from kinhash.algorithms.factorization.qos import (
    Jitter,
    OwnCalls,
    Predictive,
    own_share,
    success_strength,
)
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Schema
from kinhash.kernels.arrays import Floats, Ints, distinct_numbers
from kinhash.kernels.sparse import find
from kinhash.rounds.context import Fading


@dataclass(frozen=True)
class Bound:
    """One entry of `require`."""

    column: int
    at_most: bool
    limit: float


@dataclass(frozen=True, eq=False)
class Cells:
    """Some pairs, and how to look each thing up for them. All results are flat."""

    item: Ints
    predicted: Callable[[Predictor], Floats]
    scale: Callable[[Predictor], Floats]
    own: Callable[[Transform], OwnCalls]


def ask_pairs(
    events_of: Callable[[Ints], Interactions], fading: Fading, user: Ints, item: Ints
) -> Cells:
    """Single pairs, where -1 stands for an unknown user or item."""

    def own(transform: Transform) -> OwnCalls:
        users, row = distinct_numbers(user.clip(0))
        events = events_of(users)
        at = find(events.pairs.starts, events.pairs.item, row, item)
        return OwnCalls.of(transform, events, fading and fading(events)).at(
            np.where(user >= 0, at, -1)
        )

    return Cells(
        item, lambda v: v.of_pairs(user, item), lambda v: v.scale_of_pairs(user, item), own
    )


def ask_rows(
    users: Ints, events: Callable[[], Interactions], fading: Fading, stored: bool, width: int
) -> Cells:
    """Every item for some stored users, or for one user whose events are not stored."""

    def rows(predictor: Predictor) -> Posterior:
        if stored:
            return predictor.users.take(users)
        return predictor.visitor(int(users[0]), events(), fading and fading(events()))[0]

    def own(transform: Transform) -> OwnCalls:
        pairs, at = events().pairs, np.full((len(users), width), -1)
        at[pairs.user, pairs.item] = np.arange(len(pairs))
        return OwnCalls.of(transform, events(), fading and fading(events())).at(at.ravel())

    return Cells(
        np.tile(np.arange(width), len(users)),
        lambda predictor: predictor.of_all(rows(predictor).mean).ravel(),
        lambda predictor: predictor.model.scale_of_all(rows(predictor)).ravel(),
        own,
    )


@dataclass(frozen=True, eq=False)
class Forecast:
    """Answers for the pairs asked. QoS data has a `success` predictor only if any call failed."""

    schema: Schema
    averages: Averages
    predictors: tuple[Predictor, ...]
    jitters: tuple[Jitter, ...]  # for QoS data
    cells: Cells

    def value(self, column: int) -> Floats:
        """The prediction, in the value's own unit."""
        if column == len(self.schema.names):
            return self._success()
        return self._natural(column, self._centre(column))

    def quantile(self, column: int, level: float) -> Floats:
        if column < len(self.schema.names):
            return self._natural(column, self._predictive(column).quantile(level))
        from scipy.special import betaincinv

        return betaincinv(*self._beta(), level)

    def chance(self, bounds: list[Bound]) -> Floats:
        """The probability of meeting all of the bounds, with different values independent."""
        chance = np.ones(len(self.cells.item))
        for bound in bounds:
            under = self._chance_under(bound)
            chance *= under if bound.at_most else 1 - under
        # A failed call meets no bound, unless the caller has said how many may fail.
        if self.schema.kind == "qos" and all(b.column < len(self.schema.names) for b in bounds):
            chance *= self._success()
        return chance

    def merit(self, weights: dict[int, float]) -> Floats:
        """A lone value in its own unit, or weighted standard scores with higher being better."""
        if len(weights) == 1 and len(self.schema.names) in weights:
            return self._success()
        total = np.zeros(len(self.cells.item))
        for column, weight in weights.items():
            if column == len(self.schema.names):
                total += weight * (self._success() - 1) * 10  # a tenth failing is one deviation
            elif len(weights) == 1:
                return self.predictors[column].model.transform.natural(self._with_failures(column))
            else:
                sign = -1 if self.schema.better[column] == "lower" else 1
                total += weight * sign * self._with_failures(column)
        return total

    def _with_failures(self, column: int) -> Floats:
        """The expected standard value if a failed call lay as far past the worst as the best lies
        before it, and at least tenfold."""
        predictor, averages = self.predictors[column], self.averages
        transform = predictor.model.transform
        centre = self._centre(column).astype(np.float64)
        centre = centre.clip(*transform.standard(np.array(predictor.limits)))
        if self.schema.kind != "qos":
            return centre
        low, high = transform.standard(np.array([averages.low[column], averages.high[column]]))
        margin = max(high - low, np.log(10) / transform.spread)
        failed = high + margin if self.schema.better[column] == "lower" else low - margin
        return centre + (1 - self._success()) * (failed - centre)

    def _natural(self, column: int, standard: Floats) -> Floats:
        values = self.predictors[column].model.transform.natural(standard)
        return values.clip(*self.predictors[column].limits)

    def _centre(self, column: int) -> Floats:
        if self.schema.kind == "qos":
            return self._predictive(column).centre
        return self.cells.predicted(self.predictors[column])

    def _predictive(self, column: int) -> Predictive:
        predictor, cells = self.predictors[column], self.cells
        predicted, scale = cells.predicted(predictor), cells.scale(predictor)
        if self.schema.kind != "qos":
            return Predictive.of_rating(predictor, predicted, scale)
        own = cells.own(predictor.model.transform)
        return Predictive.of_call(
            predictor, self.jitters[column], predicted, scale, cells.item, own
        )

    @cached_property
    def _calls(self) -> tuple[Floats, float, OwnCalls]:
        """The model's success rates, how many calls they are worth, and the users' own calls."""
        column = len(self.schema.names)
        own = self.cells.own(Transform(column))
        if column == len(self.predictors):
            return np.ones(len(own.calls)), settings.SUCCESS_CALLS, own
        predictor = self.predictors[column]
        rates = predictor.model.transform.natural(self.cells.predicted(predictor)).clip(0, 1)
        return rates, success_strength(predictor, self.jitters[column]), own

    def _success(self) -> Floats:
        rates, _, own = self._calls
        return rates + own_share(own) * (own.mean - rates)

    def _beta(self) -> tuple[Floats, Floats]:
        """The distribution of the success rates."""
        rates, strength, own = self._calls
        run_on = strength * rates.clip(1e-4, 1 - 1e-4) + own.calls * own.mean
        return run_on, strength + own.calls - run_on

    def _chance_under(self, bound: Bound) -> Floats:
        """The probability of a value below the limit, or equal to it if the bound is `at_most`."""
        column, limit = bound.column, bound.limit
        is_success = column == len(self.schema.names)
        low, high = (0.0, 1.0) if is_success else self.predictors[column].limits
        if (limit >= high) if bound.at_most else (limit > high):
            return np.ones(len(self.cells.item))
        if (limit < low) if bound.at_most else (limit <= low):
            return np.zeros(len(self.cells.item))
        if is_success:
            from scipy.special import betainc

            return betainc(*self._beta(), min(limit, 1 - 1e-6))
        standard = self.predictors[column].model.transform.standard(np.array([limit]))[0]
        return self._predictive(column).chance_under(standard)

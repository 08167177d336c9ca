"""The default model's answers about values: predictions, quantiles, chances and rankings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.algorithms.factorization.factors import Side
from kinhash.algorithms.factorization.predict import Valuer
from kinhash.algorithms.factorization.qos import (
    MOST_STRENGTH,
    Jitter,
    Outlook,
    Own,
    own_share,
    success_strength,
)
from kinhash.algorithms.factorization.targets import Target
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
class Asked:
    """Some pairs, and how to look each thing up for them. All results are flat."""

    item: Ints
    predicted: Callable[[Valuer], Floats]
    scale: Callable[[Valuer], Floats]
    own: Callable[[Target], Own]


def ask_pairs(
    events_of: Callable[[Ints], Interactions], fading: Fading, user: Ints, item: Ints
) -> Asked:
    """Single pairs, where -1 stands for an unknown user or item."""

    def own(target: Target) -> Own:
        users, row = distinct_numbers(user.clip(0))
        events = events_of(users)
        at = find(events.pairs.starts, events.pairs.item, row, item)
        return Own.of(target, events, fading and fading(events)).at(np.where(user >= 0, at, -1))

    return Asked(
        item, lambda v: v.of_pairs(user, item), lambda v: v.spread_of_pairs(user, item), own
    )


def ask_rows(
    users: Ints, events: Callable[[], Interactions], fading: Fading, stored: bool, width: int
) -> Asked:
    """Every item for some stored users, or for one user whose events are not stored."""

    def side(valuer: Valuer) -> Side:
        if stored:
            return valuer.users.take(users)
        return valuer.visitor(int(users[0]), events(), fading and fading(events()))[0]

    def own(target: Target) -> Own:
        pairs, at = events().pairs, np.full((len(users), width), -1)
        at[pairs.user, pairs.item] = np.arange(len(pairs))
        return Own.of(target, events(), fading and fading(events())).at(at.ravel())

    return Asked(
        np.tile(np.arange(width), len(users)),
        lambda valuer: valuer.of_all(side(valuer).mean).ravel(),
        lambda valuer: valuer.factors.spread_of_all(side(valuer)).ravel(),
        own,
    )


@dataclass(frozen=True, eq=False)
class Forecast:
    """Answers for the pairs asked. QoS data has a `success` valuer only if any call failed."""

    schema: Schema
    averages: Averages
    valuers: tuple[Valuer, ...]
    jitters: tuple[Jitter, ...]  # for QoS data
    asked: Asked

    def value(self, column: int) -> Floats:
        """The prediction, in the value's own unit."""
        if column == len(self.schema.names):
            return self._success()
        return self._natural(column, self._centre(column))

    def quantile(self, column: int, level: float) -> Floats:
        if column < len(self.schema.names):
            return self._natural(column, self._outlook(column).quantile(level))
        from scipy.special import betaincinv

        return betaincinv(*self._beta(), level)

    def chance(self, bounds: list[Bound]) -> Floats:
        """The probability of meeting all of the bounds, with different values independent."""
        chance = np.ones(len(self.asked.item))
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
        total = np.zeros(len(self.asked.item))
        for column, weight in weights.items():
            if column == len(self.schema.names):
                total += weight * (self._success() - 1) * 10  # a tenth failing is one deviation
            elif len(weights) == 1:
                return self.valuers[column].factors.target.natural(self._with_failures(column))
            else:
                sign = -1 if self.schema.better[column] == "lower" else 1
                total += weight * sign * self._with_failures(column)
        return total

    def _with_failures(self, column: int) -> Floats:
        """The expected standard value if a failed call lay as far past the worst as the best lies
        before it, and at least tenfold."""
        valuer, averages = self.valuers[column], self.averages
        target = valuer.factors.target
        centre = self._centre(column).astype(np.float64)
        centre = centre.clip(*target.standard(np.array(valuer.limits)))
        if self.schema.kind != "qos":
            return centre
        low, high = target.standard(np.array([averages.low[column], averages.high[column]]))
        margin = max(high - low, np.log(10) / target.spread)
        failed = high + margin if self.schema.better[column] == "lower" else low - margin
        return centre + (1 - self._success()) * (failed - centre)

    def _natural(self, column: int, standard: Floats) -> Floats:
        values = self.valuers[column].factors.target.natural(standard)
        return values.clip(*self.valuers[column].limits)

    def _centre(self, column: int) -> Floats:
        if self.schema.kind == "qos":
            return self._outlook(column).centre
        return self.asked.predicted(self.valuers[column])

    def _outlook(self, column: int) -> Outlook:
        valuer, asked = self.valuers[column], self.asked
        predicted, scale = asked.predicted(valuer), asked.scale(valuer)
        if self.schema.kind != "qos":
            return Outlook.of_rating(valuer, predicted, scale)
        own = asked.own(valuer.factors.target)
        return Outlook.of_call(valuer, self.jitters[column], predicted, scale, asked.item, own)

    @cached_property
    def _calls(self) -> tuple[Floats, float, Own]:
        """The model's success rates, how many calls they are worth, and the users' own calls."""
        column = len(self.schema.names)
        own = self.asked.own(Target(column))
        if column == len(self.valuers):
            return np.ones(len(own.calls)), MOST_STRENGTH, own
        valuer = self.valuers[column]
        rates = valuer.factors.target.natural(self.asked.predicted(valuer)).clip(0, 1)
        return rates, success_strength(valuer, self.jitters[column]), own

    def _success(self) -> Floats:
        rates, _, own = self._calls
        return rates + own_share(own) * (own.mean - rates)

    def _beta(self) -> tuple[Floats, Floats]:
        """The distribution of the success rates."""
        rates, strength, own = self._calls
        answered = strength * rates.clip(1e-4, 1 - 1e-4) + own.calls * own.mean
        return answered, strength + own.calls - answered

    def _chance_under(self, bound: Bound) -> Floats:
        """The probability of a value below the limit, or equal to it if the bound is `at_most`."""
        column, limit = bound.column, bound.limit
        is_success = column == len(self.schema.names)
        low, high = (0.0, 1.0) if is_success else self.valuers[column].limits
        if (limit >= high) if bound.at_most else (limit > high):
            return np.ones(len(self.asked.item))
        if (limit < low) if bound.at_most else (limit <= low):
            return np.zeros(len(self.asked.item))
        if is_success:
            from scipy.special import betainc

            return betainc(*self._beta(), min(limit, 1 - 1e-6))
        standard = self.valuers[column].factors.target.standard(np.array([limit]))[0]
        return self._outlook(column).chance_under(standard)

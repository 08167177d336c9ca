"""The default model's answers about values: predictions, quantiles, chances and rankings."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.cells import Cells
from kinhash.algorithms.factorization.drift import Beliefs, hashes_at, moved_rate
from kinhash.algorithms.factorization.kalman import PAIR, SERVICE
from kinhash.algorithms.factorization.predict import Predictive, at_level, between_levels
from kinhash.algorithms.factorization.qos import ColumnFit
from kinhash.algorithms.factorization.transform import Transform
from kinhash.caching import cached_property
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Mask


@dataclass(frozen=True)
class Bound:
    """One entry of `require`."""

    column: int
    at_most: bool
    limit: float


@dataclass(frozen=True, eq=False)
class ValueForecast:
    """Answers for some cells, as flat arrays. Of `data`, only the ids and the schema are read."""

    data: Interactions
    fits: tuple[ColumnFit, ...]  # for QoS, the last is `success`
    cells: Cells
    _found: dict[int, Predictive] = field(default_factory=dict)

    def value(self, column: int) -> Floats:
        """The prediction, in the value's own unit."""
        if column == self._success_column:
            return self._success[0]
        return self._natural(column, self._centre(column))

    def quantile(self, column: int, level: float) -> Floats:
        if column != self._success_column:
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
        if self._is_qos and all(bound.column != self._success_column for bound in bounds):
            chance *= self._success[0]
        return chance

    def merit(self, weights: dict[int, float], measured: Mask | None = None) -> Floats:
        """A lone value in its own unit, or weighted standard scores with higher being better.

        Items that are not `measured` come after all measured ones that mostly answer.
        """
        column, *others = weights
        merit, sign = self._utility(weights), 1
        if not others and column == self._success_column:
            merit = self._success[0]
        elif not others:
            sign, transform = self._sign(column), self.fits[column].fitted.transform
            merit = sign * self._positive(column, transform.natural(sign * merit))
        if measured is not None and not measured.all():
            rows = merit.reshape(-1, len(measured))
            usable = measured & (self._success[0].reshape(rows.shape) >= 0.5)
            worst = np.where(usable, rows, np.inf).min(axis=1, keepdims=True)
            best = rows[:, ~measured].max(axis=1, keepdims=True)
            merit = (rows - ~measured * (best - worst + 1e-6 * np.abs(best)).clip(0)).ravel()
        return sign * merit

    def probe_gains(self, weights: dict[int, float], excluded: Mask | None) -> Floats:
        """For one user, how much one more call to each item is expected to improve their choice.

        This is the knowledge gradient (Frazier, Powell and Dayanik 2008), in standard scores. It
        takes Student's distribution with 2 degrees of freedom, since services jump.
        """
        utility, change = self._utility(weights), np.zeros(len(self.cells.item))
        for column, weight in weights.items():
            next_call = self._predictive(column)
            learnable, noise = next_call.error_scale**2, next_call.jitter_scale**2
            change += (weight * learnable) ** 2 / (learnable + noise + 1e-12)
        among = utility if excluded is None else utility[~excluded]
        if len(among) < 2:
            return change * 0
        second, first = np.partition(among, -2)[-2:]
        gap = np.abs(utility - np.where(utility < first, first, second))
        return (np.sqrt(gap**2 + 2 * change) - gap) / 2

    @property
    def _is_qos(self) -> bool:
        return self.data.schema.kind == "qos"

    @property
    def _success_column(self) -> int:
        return len(self.data.schema.names)

    def _sign(self, column: int) -> int:
        return -1 if self.data.schema.better[column] == "lower" else 1

    def _utility(self, weights: dict[int, float]) -> Floats:
        """The weighted standard scores, with higher being better."""
        total = np.zeros(len(self.cells.item))
        for column, weight in weights.items():
            if column == self._success_column:
                total += weight * (self._success[0] - 1) * 10  # a tenth failing is one deviation
            else:
                total += weight * self._sign(column) * self._with_failures(column)
        return total

    def _with_failures(self, column: int) -> Floats:
        """The expected standard value if a failed call lay as far past the worst as the best lies
        before it, and at least tenfold. With times, a call counts as one deviation worse than its
        median, since stalls cost more than medians show."""
        predictor, centre = self.fits[column].fitted, self._centre(column).astype(np.float64)
        low, high = predictor.transform.standard(np.array(predictor.limits))
        if not self._is_qos:
            return centre.clip(low, high)
        if self.fits[column].is_dated:
            centre -= self._sign(column) * self._predictive(column).scale
        margin = max(high - low, np.log(10) / predictor.transform.spread)
        failed = low - margin if self._sign(column) > 0 else high + margin
        return centre + (1 - self._success[0]) * (failed - centre)

    def _natural(self, column: int, standard: Floats) -> Floats:
        predictor = self.fits[column].fitted
        values = predictor.transform.natural(standard)
        if not self._is_qos:
            return values.clip(*predictor.limits)
        return self._positive(column, values).clip(max=self.data.schema.timeout_of(column))

    def _positive(self, column: int, values: Floats) -> Floats:
        """Values below the least one seen, squeezed toward 0 in the same order."""
        low = self.fits[column].fitted.limits[0]
        return np.where(values < low, low**2 / (2 * low - np.minimum(values, low) + 1e-300), values)

    def _centre(self, column: int) -> Floats:
        if self._is_qos:
            return self._predictive(column).centre
        return self.cells.predicted(self.fits[column])

    def _predictive(self, column: int) -> Predictive:
        if column not in self._found:
            fit = self.fits[column]
            self._found[column] = (self._next_call if self._is_qos else self._next_rating)(fit)
        return self._found[column]

    def _next_rating(self, fit: ColumnFit) -> Predictive:
        scale = np.sqrt(self.cells.variances(fit).sum(axis=0))
        shape = partial(at_level, fit.fitted.errors)
        return Predictive(self.cells.predicted(fit), shape, scale, shape, scale * 0)

    def _next_call(self, fit: ColumnFit) -> Predictive:
        cells, predictor, transform = self.cells, fit.fitted, fit.fitted.transform
        predicted, (variance, noise) = cells.predicted(fit), cells.variances(fit)
        # Adding a slow site to a slow service can overshoot by far, so a forecast stops at the
        # greatest value seen. A time-out is no such value, since the true one is greater.
        most = transform.standard(np.array(predictor.limits[1]))
        if predictor.limits[1] >= self.data.schema.timeout_of(transform.column):
            most = np.array(np.inf)
        assert fit.drift is not None
        if not (known := fit.drift.calibration):
            assert fit.jitter is not None
            own, shift = cells.own(transform, fit), np.zeros(len(predicted))
            if fit.drift.layers:
                beliefs = self._beliefs(fit)
                shift = beliefs.mean[:, SERVICE] / transform.spread
                # Own calls from before the service moved move with it.
                own = replace(own, mean=own.mean + shift * (beliefs.calls[:, PAIR] == 0))
            scale = np.sqrt(variance + noise)
            modelled = np.minimum(predicted + shift, most)
            return fit.jitter.next_call(predictor, modelled, scale, cells.item, own)

        beliefs = self._beliefs(fit, variance * transform.spread**2)
        error = np.sqrt(beliefs.variance) / transform.spread
        jitter = np.sqrt(beliefs.jitter(known.usual, known.prior_calls)) / transform.spread
        centre = np.minimum(predicted + beliefs.mean.sum(axis=1) / transform.spread, most)
        if not cells.is_tracked(fit):
            own = cells.own(transform, fit)
            centre += own.share * (own.mean - centre)
        levels = (known.levels - transform.centre) / transform.spread
        shape = between_levels(known.shapes, levels, centre)
        centre += np.interp(centre, levels, known.medians) * np.hypot(error, jitter)
        centre = np.minimum(centre, most)
        return Predictive(centre, shape, error, shape, jitter)

    def _beliefs(self, fit: ColumnFit, variance: Floats | float = 0.0) -> Beliefs:
        """The cells' states. A user whose calls enter another way has none of their own."""
        assert fit.drift is not None
        cells = self.cells
        user = cells.user if cells.is_tracked(fit) or not fit.is_dated else cells.user * 0 - 1
        sites, services = hashes_at(self.data.users, user), hashes_at(self.data.items, cells.item)
        return fit.drift.beliefs(sites, services, variance)

    @cached_property
    def _success(self) -> tuple[Floats, Floats, Floats]:
        """The next call's chance, the long-run success rate, and how many calls that is worth."""
        fit, cells = self.fits[-1], self.cells
        rates, worth = np.ones(len(cells.item)), np.full(len(cells.item), settings.PRIOR_COUNT)
        if fit.predictor:
            rates = fit.predictor.transform.natural(cells.predicted(fit)).clip(0, 1)
        if fit.predictor and fit.jitter:
            worth[:] = fit.jitter.worth_of_model(fit.predictor)
        tracked, beliefs = cells.is_tracked(fit), None
        if fit.drift and fit.drift.layers:
            beliefs, states = self._beliefs(fit), slice(None if tracked else SERVICE + 1)
            moved = partial(moved_rate, shift=beliefs.mean[:, states].sum(axis=1))
            rates = moved(rates).clip(0, 1)
        if tracked:
            return rates, rates, worth + (beliefs.calls[:, PAIR] if beliefs else 0)
        own = cells.own(Transform(self._success_column), fit)
        mean = own.mean
        if beliefs and not fit.is_dated:  # Own calls from before the service moved move with it.
            mean = np.where(beliefs.calls[:, PAIR] == 0, moved(mean).clip(0, 1), mean)
        long_run = (worth * rates + own.calls * mean) / (worth + own.calls)
        return rates + own.share * (mean - rates), long_run, worth + own.calls

    def _beta(self) -> tuple[Floats, Floats]:
        """The distribution of the long-run success rates."""
        _, rates, calls = self._success
        answered = calls * rates.clip(1e-4, 1 - 1e-4)
        return answered, calls - answered

    def _chance_under(self, bound: Bound) -> Floats:
        """The probability of a value below the limit, or equal to it if the bound is `at_most`."""
        column, limit = bound.column, bound.limit
        low, high = 0.0, 1.0 if column == self._success_column else np.inf
        if not self._is_qos:
            low, high = self.fits[column].fitted.limits
        if (limit >= high) if bound.at_most else (limit > high):
            return np.ones(len(self.cells.item))
        if (limit < low) if bound.at_most else (limit <= low):
            return np.zeros(len(self.cells.item))
        if column == self._success_column:
            from scipy.special import betainc

            return betainc(*self._beta(), min(limit, 1 - 1e-6))
        # Nothing says that a call which was cut off would have met a later bound.
        limit = min(limit, self.data.schema.timeout_of(column))
        least, transform = self.fits[column].fitted.limits[0], self.fits[column].fitted.transform
        if self._is_qos and limit < least:  # The inverse of `_positive`, so that quantiles agree.
            limit = 2 * least - least**2 / max(limit, 1e-100)
            if limit <= -(transform.shift or 0):
                return np.zeros(len(self.cells.item))
        return self._predictive(column).chance_under(float(transform.standard(np.array(limit))))

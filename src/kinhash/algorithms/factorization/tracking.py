"""Fitting a QoS column over time: its factorisation, and its drift with learned dynamics.

The two explain the same calls, so they take turns. The factorisation is fitted on values with the
drift taken out, and the filter then runs over what that leaves. The dynamics and the intervals are
learned on the latest calls, under a factorisation that has not seen them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from kinhash.algorithms.factorization import absorb, settings
from kinhash.algorithms.factorization.drift import (
    LASTING,
    REMOTE,
    SERVICE,
    SITE,
    Calibration,
    Calls,
    Drift,
    Dynamics,
    Filtering,
    keys_of,
    moved_rate,
    probit,
)
from kinhash.algorithms.factorization.kalman import FIELDS
from kinhash.algorithms.factorization.passes import Adjusted
from kinhash.algorithms.factorization.predict import Predictor, quantiles
from kinhash.algorithms.factorization.priors import ITEM_BIAS, USER_BIAS
from kinhash.algorithms.factorization.qos import ColumnFit
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions, Schema, Shards
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Prior

_RATES = slice(4, 7)  # among the numbers of `Dynamics`


def first_dynamics(schema: Schema, column: int, span: float = 1.0) -> Dynamics:
    """Where the search for a column's dynamics starts, and the centre of their prior."""
    is_success = column == len(schema.names)
    numbers = np.hstack(settings.SUCCESS_DYNAMICS if is_success else settings.MEASUREMENT_DYNAMICS)
    numbers[_RATES] /= span
    if not is_success and schema.better[column] == "higher":
        numbers[-2] *= -1  # A spike is for the worse.
    return Dynamics(numbers)


def undated(schema: Schema, column: int, predictor: Predictor | None) -> Drift:
    """The drift of data without times, in which pairs differ as much as the fit found."""
    dynamics = first_dynamics(schema, column)
    if predictor and column < len(schema.names):
        dynamics.numbers[LASTING] = predictor.model.transform.spread**2 / predictor.model.precision
    return Drift(dynamics)


def follow(fit: ColumnFit, column: int, fitted: Interactions, events: Interactions) -> ColumnFit:
    """With calls that came after the fit, at a cost that depends on them alone."""
    drift, predictor, is_success = fit.drift, fit.predictor, column == len(fitted.schema.names)
    assert drift is not None
    link = predictor.model.transform.unscaled if predictor else Transform(column)
    calls = Calls.of(events, link, fitted.users)
    if not len(calls.time) or (is_success and not drift.layers and calls.value.all()):
        return fit
    if not fit.is_dated:
        calls = calls._replace(time=np.zeros(len(calls.time)))
    log = Log(calls.in_order(drift.now, drift.span), fitted.items, is_success)
    drift = drift.after(log.calls, *log.against(*log.expected(predictor)))
    return ColumnFit(predictor and _reaching(predictor, calls), drift, fit.jitter)


def _reaching(predictor: Predictor, calls: Calls) -> Predictor:
    """With limits that take in these calls."""
    (low, high), link = predictor.limits, predictor.model.transform.unscaled
    most = float(link.natural(calls.value.max())) * (1 + 1e-12)
    return (
        predictor if most <= high or link.shift is None else replace(predictor, limits=(low, most))
    )


@dataclass(frozen=True, eq=False)
class Log:
    """One column's calls, and what is worked out from them."""

    calls: Calls
    items: Ids
    is_success: bool

    def expected(self, predictor: Predictor | None) -> tuple[Floats, Floats]:
        """What the factorisation expects of each call, and the variances that `after` takes."""
        user, item = self.calls.user.clip(-1), self.calls.item
        variances = np.zeros((len(user), 4))
        if predictor is None:  # No call has failed.
            return np.ones(len(user)), variances
        model, spread = predictor.model, predictor.model.transform.spread
        if not self.is_success:
            variances[:, LASTING] = predictor.variances_of_pairs(user, item)[0]
            # What is new may be far off as a whole, and must not blame the other side.
            variances[:, SITE] = (self.calls.user == -1) / model.user_prior.precision[0, USER_BIAS]
            variances[:, SERVICE] = (
                model.items.variance[item, ITEM_BIAS] * ~predictor.measured[item]
            )
        return predictor.of_pairs(
            user, item
        ) * spread + model.transform.centre, variances * spread**2

    def averages(self) -> tuple[Floats, Floats]:
        """`expected`, from the services' and then the sites' means."""
        calls = self.calls
        expected = np.full(len(calls.value), calls.value.mean())
        for side in (calls.item, calls.user - REMOTE):
            expected += (np.bincount(side, calls.value - expected) / (np.bincount(side) + 1))[side]
        return expected, np.zeros((len(expected), 4))

    def against(self, expected: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """The keys, residuals and variances that the filter takes."""
        residual = -probit(expected) if self.is_success else self.calls.value - expected
        if (remote := self.calls.user == REMOTE).any() and not self.is_success:
            residual[remote] -= np.median(residual[remote])  # Their sites may all be slower.
        return keys_of(self.calls.site, self.items.hashes[self.calls.item]), residual, variances

    def filtering(self, expected: Floats, variances: Floats) -> Filtering:
        return Filtering.of(self.calls, *self.against(expected, variances))

    def without_drift(self, problem: Filtering, expected: Floats, dynamics: Dynamics) -> Floats:
        """The values less their services' and sites' smoothed states. Time-outs are imputed."""
        found = (problem.run(dynamics) + problem.backward().run(dynamics)[::-1]) / 2
        if self.is_success:
            return self.calls.value + expected - moved_rate(expected, found[:, 3])
        return expected + found[:, 2] - found[:, 3]

    def adjusted(self, values: Floats) -> Adjusted:
        order = np.argsort(self.calls.fingerprint)
        return Adjusted(self.calls.fingerprint[order], values[order])


def dated_log(data: Shards, transform: Transform, prior: Prior | None) -> tuple[Log, Drift] | None:
    """A column's latest calls with other members', and a drift that has their clock but no states.

    None unless most calls are dated, and at several times.
    """
    calls, remote = None, absorb.remote_calls(prior, transform, data.items)
    for part in chain(data.map(_calls, transform, data.users), remote):
        calls = part if calls is None else calls.joined(part)
        if len(calls.time) > settings.MOST_CALLS:
            calls = calls.take(np.sort(np.argsort(calls.time)[-settings.MOST_CALLS :]))
    assert calls is not None
    times = calls.time[~np.isnan(calls.time)]
    if 2 * len(times) <= len(calls.time):
        return None
    # The first and the last hundredth may be misdated, and must not set the clock.
    tail = len(times) // 100 + (len(times) > 10)
    first, latest = np.sort(times)[[tail, -1 - tail]].tolist()
    if not (span := latest - first):
        return None
    latest = float(calls.in_order(latest, span).time[-1])
    calls = calls.in_order(latest, span)
    step = float(np.median(np.diff(np.unique(calls.time))))
    drift = Drift(first_dynamics(data.schema, transform.column, span), latest, span, step)
    return Log(calls, data.items, transform.shift is None), drift


def _calls(part: Interactions, transform: Transform, users: Ids) -> Calls:
    return Calls.of(part, transform, users)


def fit(
    log: Log, drift: Drift, factorize: Callable[[Adjusted], Predictor]
) -> tuple[Predictor, Drift]:
    """The factorisation and the drift, given a way to fit the first on adjusted values."""
    count = len(log.calls.time)
    late = np.arange(count) >= count * (1 - settings.LATE_SHARE)
    late &= log.calls.user >= 0
    sample = _sample(log.calls)
    some = replace(log, calls=log.calls.take(sample))

    # The time scale may be anywhere between the data's span and its step, so it is found first.
    rates = np.zeros((1, len(drift.dynamics.numbers)))
    rates[0, _RATES] = 2
    loss = partial(_loss, some.filtering(*some.averages()), np.ones(len(some.calls.time), bool))
    search = partial(_search, fastest=settings.FASTEST_RATE / _usual_gap(some.calls, drift.span))
    dynamics = search(loss, drift.dynamics, rates, np.log(drift.span / drift.step) + 1)
    expected, variances = log.averages()
    values = log.without_drift(log.filtering(expected, variances), expected, dynamics)

    if late[sample].any():
        expected, variances = some.expected(factorize(log.adjusted(np.where(late, np.nan, values))))
        problem, late = some.filtering(expected, variances), late[sample]
        # A 0 stays 0, and a 1 is the unit of a probit.
        free = np.eye(len(dynamics.numbers))[~np.isin(dynamics.numbers, (0, 1))]
        loss = partial(_loss, problem, late)
        dynamics = search(loss, dynamics, np.vstack([free, free / 2]), settings.DYNAMICS_RANGE)
        if not log.is_success:
            drift = replace(drift, calibration=_calibrate(problem, late, expected, dynamics))
    return _filtered(log, replace(drift, dynamics=dynamics), factorize(log.adjusted(values)))


def update(
    log: Log, drift: Drift, old: Predictor, factorize: Callable[[Adjusted], Predictor]
) -> tuple[Predictor, Drift]:
    """`fit`, with the dynamics and the calibration that `drift` has. `old` is over the same ids."""
    expected, variances = log.expected(old)
    values = log.without_drift(log.filtering(expected, variances), expected, drift.dynamics)
    return _filtered(log, drift, factorize(log.adjusted(values)))


def _filtered(log: Log, drift: Drift, predictor: Predictor) -> tuple[Predictor, Drift]:
    return _reaching(predictor, log.calls), drift.after(
        log.calls, *log.against(*log.expected(predictor))
    )


def _sample(calls: Calls) -> Floats:
    """Few enough calls to search on. Whole services are left out, so that the time span stays."""
    order = np.argsort(mix(np.arange(calls.item.max() + 1, dtype=np.uint64)))
    counts = np.bincount(calls.item)[order]
    chosen = order[np.cumsum(counts) - counts < settings.SEARCH_CALLS]
    return np.flatnonzero(np.isin(calls.item, chosen))[-2 * settings.SEARCH_CALLS :]


def _usual_gap(calls: Calls, span: float) -> float:
    """The median time between one service's calls, leaving out those at one time."""
    order = np.argsort(calls.item, kind="stable")
    gaps = np.diff(calls.time[order])[np.diff(calls.item[order]) == 0]
    return float(np.median(gaps[gaps > 0])) if gaps.any() else span


def _loss(problem: Filtering, scored: Floats, dynamics: Dynamics) -> float:
    """Of forecasting each scored call from those before it.

    The likelihood alone would serve the narrow peak of repeated values, so the absolute error of
    exact values counts too.
    """
    forecast, likelihood, _, _ = problem.run(dynamics)[scored].T
    _, residual, side = (array[scored] for array in problem.observed)
    errors = np.where(side, np.maximum(residual - forecast, 0), np.abs(residual - forecast))
    weight = 0 if (side < 0).any() else settings.ABSOLUTE_WEIGHT * len(errors)
    return float(weight * np.log(errors.mean() + 1e-9) - likelihood.sum())


def _search(
    loss: Callable[[Dynamics], float],
    start: Dynamics,
    steps: Iterable[Floats],
    reach: float,
    fastest: float,
) -> Dynamics:
    """Compass search over the numbers' logarithms, within `reach` and under a Gaussian prior."""

    def dynamics(logs: Floats) -> Dynamics:
        numbers = start.numbers * np.exp(logs)
        numbers[_RATES] = numbers[_RATES].clip(max=fastest)
        return Dynamics(numbers)

    def posterior(logs: Floats) -> float:
        if np.abs(logs).max() > reach:
            return np.inf
        prior = np.sum((logs * settings.DYNAMICS_RANGE / reach) ** 2)
        return float(loss(dynamics(logs)) + prior)

    logs = np.zeros(len(start.numbers))
    least = posterior(logs)
    for step in steps:
        before = least
        for move in (step, -step):
            while (found := posterior(logs + move)) < least:
                logs, least = logs + move, found
            if least < before:
                break
    return dynamics(logs)


def _calibrate(
    problem: Filtering, late: Floats, expected: Floats, dynamics: Dynamics
) -> Calibration:
    """The shape of the late calls' errors. It depends on the level: a stall adds seconds to a fast
    call and to a slow one alike, which their logarithms do not show."""
    before = np.empty((len(late), 4, FIELDS))
    forecast, _, residual, _ = problem.run(dynamics, before=before)[late].T
    beliefs = dynamics.at(before[late], problem.observed[0][late])
    errors = residual - forecast
    usual = float(np.mean(errors**2)) + 1e-9

    def scales(pseudo_calls: float) -> Floats:
        return np.sqrt(beliefs.variance + beliefs.jitter(usual, pseudo_calls))

    def laplace_loss(pseudo_calls: float) -> float:
        scale = scales(pseudo_calls)
        return float(np.log(np.mean(np.abs(errors) / scale) + 1e-9) + np.log(scale).mean())

    pseudo_calls = min(4.0 ** np.arange(4), key=laplace_loss)
    errors, level = errors / scales(pseudo_calls), expected[late] + forecast
    count = int(np.clip(len(errors) // settings.CALLS_A_LEVEL, 1, settings.MOST_LEVELS))
    groups = np.array_split(np.argsort(level), count)
    shapes = np.array([quantiles(errors[group]) for group in groups])
    levels = np.array([np.median(level[group]) for group in groups])
    shapes -= np.median(shapes, axis=1, keepdims=True)
    return Calibration(
        levels, shapes, float(np.median(quantiles(errors))), usual, float(pseudo_calls)
    )

"""Fitting a QoS column over time: its factorisation, and its drift with learned dynamics.

The two explain the same calls, so they take turns. The dynamics and the intervals are learned on
the latest calls, under a factorisation that has not seen them. The factorisation is then fitted
again on values with the drift taken out, and the filter runs over what that leaves.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain

import numpy as np

from kinhash.algorithms.factorization import absorb, settings
from kinhash.algorithms.factorization.drift import (
    JUMP_SIZE,
    RATES,
    REMOTE,
    Calibration,
    Calls,
    Drift,
    Dynamics,
    Filtering,
    keys_of,
    moved_rate,
    probit,
)
from kinhash.algorithms.factorization.kalman import FIELDS, LASTING, SERVICE, SITE, STATES
from kinhash.algorithms.factorization.passes import Adjusted
from kinhash.algorithms.factorization.predict import Predictor, quantiles
from kinhash.algorithms.factorization.priors import ITEM_BIAS, USER_BIAS
from kinhash.algorithms.factorization.qos import ColumnFit
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.rounds.releases import Prior

_MOST_CALLS, _SEARCH_CALLS = 1_000_000, 30_000  # bound the filter's memory, and the search's time
_LATE_SHARE = 0.25  # of the calls, held out
_MOST_LEVELS, _CALLS_A_LEVEL = 32, 100  # A 5% tail then rests on five calls.


@dataclass(frozen=True, eq=False)
class Log:
    """One column's calls, and what is worked out from them."""

    calls: Calls
    items: Ids
    is_success: bool

    def against(self, predictor: Predictor | None) -> tuple[Filtering, Floats]:
        """The calls laid out for the filter, and what the factorisation expects of each."""
        calls, user, item = self.calls, self.calls.user.clip(-1), self.calls.item
        expected, variances = np.ones(len(user)), np.zeros((len(user), STATES))
        if predictor:  # Without one, no call has failed.
            transform = predictor.transform
            expected = predictor.of_pairs(user, item) * transform.spread + transform.centre
        if predictor and not self.is_success:
            model = predictor.model
            variances[:, LASTING] = predictor.variances_of_pairs(user, item)[0]
            # What is new may be far off as a whole, and must not blame the other side.
            variances[:, SITE] = (calls.user == -1) / model.user_prior.precision[0, USER_BIAS]
            variances[:, SERVICE] = (
                model.items.variance[item, ITEM_BIAS] * ~predictor.measured[item]
            )
            variances *= transform.spread**2
        residual = -probit(expected) if self.is_success else calls.value - expected
        if (remote := calls.user == REMOTE).any() and not self.is_success:
            residual[remote] -= np.median(residual[remote])  # Their sites may all be slower.
        keys = keys_of(calls.site, self.items.hashes[item])
        return Filtering.of(calls, keys, residual, variances), expected

    def without_drift(self, predictor: Predictor, dynamics: Dynamics) -> Floats:
        """The values less their spikes and their services' and sites' states, as the calls before
        and after each one show them. Time-outs are imputed."""
        problem, expected = self.against(predictor)
        forward, backward = problem.run(dynamics), problem.backward().run(dynamics)
        passing = (forward.passing + backward.passing[::-1]) / 2
        if self.is_success:
            return self.calls.value + expected - moved_rate(expected, passing)
        return expected + (forward.residual + backward.residual[::-1]) / 2 - passing

    def adjusted(self, values: Floats) -> Adjusted:
        """These values in place of the calls' own, for the factorisation."""
        order = np.argsort(self.calls.fingerprint)
        return Adjusted(self.calls.fingerprint[order], values[order])


def dated_log(data: Shards, link: Transform, prior: Prior | None) -> tuple[Log, Drift] | None:
    """A column's latest calls with other members', and a drift that has their clock but no states.

    None unless most calls are dated, and at several times.
    """
    parts = chain(
        data.map(Calls.of, link, data.users), absorb.remote_calls(prior, link, data.items)
    )
    calls = reduce(_latest, parts)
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
    drift = Drift(Dynamics.start(data.schema, link.column, span), latest, span, step)
    return Log(calls, data.items, not link.is_measurement), drift


def _latest(calls: Calls, more: Calls) -> Calls:
    calls = Calls(*map(np.concatenate, zip(calls, more, strict=True)))
    if len(calls.time) <= _MOST_CALLS:
        return calls
    return calls.take(np.sort(np.argsort(calls.time)[-_MOST_CALLS:]))


def fit(log: Log, drift: Drift, factorize: Callable[[Adjusted], Predictor]) -> ColumnFit:
    """The factorisation and the drift, given a way to fit the first on adjusted values."""
    own = np.cumsum(log.calls.user >= 0)
    late = (log.calls.user >= 0) & (own > np.ceil(own[-1] * (1 - _LATE_SHARE)))
    early = factorize(log.adjusted(np.where(late, np.nan, log.calls.value)))
    if late[sample := _sample(log.calls)].any():
        some = log.calls.take(sample)
        problem, expected = replace(log, calls=some).against(early)
        fastest = settings.FASTEST_RATE / _usual_gap(some, drift.span)
        drift = replace(drift, dynamics=_search(problem, late[sample], drift.dynamics, fastest))
        if not log.is_success:
            drift = replace(drift, calibration=_calibrate(problem, late[sample], expected, drift))
    return update(log, drift, early, factorize)


def update(
    log: Log, drift: Drift, old: Predictor, factorize: Callable[[Adjusted], Predictor]
) -> ColumnFit:
    """`fit`, with the dynamics and the calibration that `drift` has. `old` is over the same ids."""
    predictor = factorize(log.adjusted(log.without_drift(old, drift.dynamics)))
    return _after(ColumnFit(predictor, drift), log)


def follow(fit: ColumnFit, column: int, fitted: Interactions, events: Interactions) -> ColumnFit:
    """With calls that came after the fit, at a cost that depends on them alone."""
    drift, is_success = fit.drift, column == len(fitted.schema.names)
    assert drift is not None
    link = fit.predictor.transform.unscaled if fit.predictor else Transform(column)
    calls = Calls.of(events, link, fitted.users)
    if not len(calls.time) or (is_success and not drift.layers and calls.value.all()):
        return fit
    if not fit.is_dated:
        calls = calls._replace(time=np.zeros(len(calls.time)))
    return _after(fit, Log(calls.in_order(drift.now, drift.span), fitted.items, is_success))


def _after(fit: ColumnFit, log: Log) -> ColumnFit:
    """With states that have taken in some calls, and limits that do."""
    assert fit.drift is not None
    drift, predictor = fit.drift.after(log.against(fit.predictor)[0]), fit.predictor
    if predictor and not log.is_success:
        (low, high), link = predictor.limits, predictor.transform.unscaled
        most = float(link.natural(log.calls.value.max())) * (1 + 1e-12)
        predictor = replace(predictor, limits=(low, most)) if most > high else predictor
    return ColumnFit(predictor, drift, fit.jitter)


def _sample(calls: Calls) -> Ints:
    """Few enough calls to search on. Whole services are left out, so that the time span stays."""
    order = np.argsort(mix(np.arange(calls.item.max() + 1, dtype=np.uint64)))
    counts = np.bincount(calls.item)[order]
    chosen = order[np.cumsum(counts) - counts < _SEARCH_CALLS]
    return np.flatnonzero(np.isin(calls.item, chosen))[-2 * _SEARCH_CALLS :]


def _usual_gap(calls: Calls, span: float) -> float:
    """The median time between one service's calls, leaving out those at one time."""
    order = np.argsort(calls.item, kind="stable")
    gaps = np.diff(calls.time[order])[np.diff(calls.item[order]) == 0]
    return float(np.median(gaps[gaps > 0])) if gaps.any() else span


def _search(problem: Filtering, scored: Mask, start: Dynamics, fastest: float) -> Dynamics:
    """The dynamics that best forecast each scored call from those before it.

    This is a compass search over the numbers' logarithms, under a Gaussian prior. The likelihood
    alone would serve the narrow peak of repeated values, so the absolute error counts too.
    """
    _, residual, side = (array[scored] for array in problem.observed)
    is_success = bool(problem.observed[2].all())

    def dynamics(logs: Floats) -> Dynamics:
        numbers = start.numbers * np.exp(logs)
        numbers[RATES] = numbers[RATES].clip(max=fastest)
        return Dynamics(numbers)

    def loss(logs: Floats) -> float:
        found = problem.run(dynamics(logs))
        total = logs @ logs - found.log_likelihood[scored].sum()
        if not is_success:
            errors = residual - found.forecast[scored]
            errors = np.where(side, errors.clip(0), np.abs(errors))
            total += settings.ABSOLUTE_WEIGHT * len(errors) * np.log(errors.mean() + 1e-9)
        return float(total)

    logs, axes = np.zeros(len(start.numbers)), np.eye(len(start.numbers))
    free = start.numbers != 0
    free[JUMP_SIZE:] &= not is_success  # A probit's noise is its unit.
    # The time scale may be anywhere between the data's span and its step, so it is found first.
    rates, least = axes[RATES].sum(axis=0) * free, loss(logs)
    for step in (rates, *axes[free], *axes[free] / 2):
        before = least
        for move in (step, -step):
            while (found := loss(logs + move)) < least:
                logs, least = logs + move, found
            if least < before:
                break
    return dynamics(logs)


def _calibrate(problem: Filtering, late: Mask, expected: Floats, drift: Drift) -> Calibration:
    """The distribution of the late calls' errors. It depends on the level: a stall adds seconds to
    a fast call and to a slow one alike, and slow calls pile up at a time-out."""
    before = np.empty((len(late), STATES, FIELDS))
    found = problem.run(drift.dynamics, before=before)
    beliefs = drift.dynamics.at(before[late], problem.observed[0][late])
    values = (expected + found.residual)[late]
    level = np.minimum((expected + found.forecast)[late], values.max())
    usual = float(np.mean((values - level) ** 2)) + 1e-9

    def scales(prior_calls: float) -> Floats:
        return np.sqrt(beliefs.variance + beliefs.jitter(usual, prior_calls))

    def laplace_loss(prior_calls: float) -> float:
        scale = scales(prior_calls)
        return float(np.log(np.mean(np.abs(values - level) / scale) + 1e-9) + np.log(scale).mean())

    prior_calls = min((4.0 ** np.arange(1, 6)).tolist(), key=laplace_loss)
    errors = (values - level) / scales(prior_calls)
    count = int(np.clip(len(errors) // _CALLS_A_LEVEL, 1, _MOST_LEVELS))
    groups = np.array_split(np.argsort(level), count)
    shapes = np.array([quantiles(errors[group], count) for group in groups])
    levels, medians = np.array([np.median(level[group]) for group in groups]), np.median(shapes, 1)
    return Calibration(levels, medians, shapes - medians[:, None], usual, prior_calls)

"""How services, sites and pairs stand right now, against what the factorisation expects of them.

A call has four states: its service's, its site's, and two of its pair, of which one passes and one
lasts. `kalman` moves them, and `tracking` learns their dynamics. They are in units of the link:
logarithms for a measurement, and probits for `success`.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kinhash.algorithms.factorization import kalman, settings
from kinhash.algorithms.factorization.kalman import (
    CALLS,
    FIELDS,
    LASTING,
    MEAN,
    PAIR,
    SERVICE,
    SQUARES,
    STATES,
    TIME,
    VARIANCE,
)
from kinhash.algorithms.factorization.predict import LEVELS, NORMAL, at_level
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.fingerprints import fingerprints
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions, Schema
from kinhash.kernels.arrays import Array, Floats, Ints
from kinhash.schema import stored

RATES, JUMP_SIZE = slice(STATES, 2 * STATES), 3 * STATES  # among the numbers of `Dynamics`
REMOTE = -2  # in place of a user, for a call that stands for other members' calls

_UNCOMPILED = 100  # So few calls are quicker in plain Python than loading the compiler is.
_GROWTH = 8  # Each layer of states is at least this many times the size of the next.


class Calls(NamedTuple):
    """Calls in the order of their times."""

    user: Ints  # positions in the fit, -1 for a new one, or `REMOTE`
    item: Ints
    site: Array  # the user's hash
    fingerprint: Array
    time: Floats
    value: Floats  # through the link, or 1 and 0 for `success`
    side: Floats  # 1 for a time-out; for `success`, 1 and -1

    @staticmethod
    def of(events: Interactions, transform: Transform, users: Ids) -> Calls:
        """Those of some events that have the column's value. `users` are the fit's."""
        events, column = events.ordered, transform.column
        value = transform.unscaled.of_events(events)
        side = np.zeros(len(value)) if transform.is_measurement else 2 * value - 1
        if (timeout := events.schema.timeout_of(column)) < np.inf:
            side[events.values[:, column] >= timeout] = 1
            value[side > 0] = transform.unscaled.standard(np.array(timeout))
        who = users.positions(events.users)[events.user], events.item
        hashes = events.users.hashes[events.user], fingerprints(events)
        return Calls(*who, *hashes, events.times, value, side).take(~np.isnan(value))

    def take(self, calls: Array | slice) -> Calls:
        return Calls(*(array[calls] for array in self))

    def in_order(self, latest: float, span: float) -> Calls:
        """Sorted, with undated and misdated calls put at `latest`.

        A date is wrong if it lies both in the future and a whole `span` after the others.
        """
        dated = self.time <= max(latest + span, time.time())
        calls = self._replace(time=np.where(dated, self.time, latest))
        # Calls of one time are shuffled, so that no site always comes last.
        return calls.take(np.lexsort((mix(calls.site + calls.item.astype(np.uint64)), calls.time)))


def probit(rate: Floats | float) -> Floats:
    return at_level(NORMAL, rate)


def moved_rate(rate: Floats, shift: Floats) -> Floats:
    """A success rate after a shift of its probit."""
    before = probit(rate)
    return rate + np.interp(before + shift, NORMAL, LEVELS) - np.interp(before, NORMAL, LEVELS)


def hashes_at(ids: Ids, positions: Ints) -> Array:
    """The ids' hashes, and one that no id has for position -1."""
    return np.where(positions >= 0, ids.hashes[positions], np.uint64(2**63 + 1))


def keys_of(site: Array, service: Array) -> Array:
    """(cells, STATES) keys of the states. They follow from ids, so new ids move none of them."""
    site = mix(~site)
    pair = mix(site ^ service) | np.uint64(1)
    return np.stack([service, site, pair, pair ^ np.uint64(1)], axis=1)


@stored("numbers")
@dataclass(frozen=True, eq=False)
class Dynamics:
    """How the states move, as one array that a search can change.

    It holds each state's stationary variance, its rate of renewal and the odds that a renewal is a
    jump. Then come the squared scale of jumps and spikes, the variance of a call's noise, and the
    odds and the mean of a spike. With one scale, only their odds decide what a far outlier was.
    """

    numbers: Floats

    @staticmethod
    def start(schema: Schema, column: int, span: float = 1.0) -> Dynamics:
        """Where the search for a column's dynamics starts, and the centre of their prior."""
        small, odds, passing = settings.JITTER**2, settings.JUMP_ODDS, np.arange(STATES) != LASTING
        if column == len(schema.names):  # A jump may cross the whole range of rates.
            odds, rest = settings.RAREST, [2 * probit(0) ** 2, 1, 0, 0]
        else:  # A spike is for the worse.
            worse = 1 if schema.better[column] == "lower" else -1
            rest = [settings.JUMP**2, small, odds, worse * settings.JUMP]
        return Dynamics(np.hstack([np.full(STATES, small), passing / span, odds * passing, rest]))

    @property
    def arguments(self) -> tuple[Any, ...]:
        """As the filter takes them."""
        by_state = self.numbers[:JUMP_SIZE].reshape(-1, STATES)
        return *by_state, *self.numbers[JUMP_SIZE:].tolist(), settings.RAREST, settings.JUMP

    def unseen(self, count: int) -> Floats:
        """(count, STATES, FIELDS) rows before their first call."""
        rows = np.zeros((count, STATES, FIELDS))
        rows[..., VARIANCE], rows[..., TIME] = self.numbers[:STATES], np.nan
        return rows

    def at(self, rows: Floats, moment: Floats | float) -> Beliefs:
        """What some cells' rows say of a later moment."""
        variances, rates, jumps, jump_size = self.arguments[:4]
        age = (np.reshape(moment, (-1, 1)) - rows[..., TIME]).clip(0)
        unseen = np.isnan(age)
        kept = np.exp(-rates * np.where(unseen, 0, age))
        odds = jumps * np.where(unseen, 1, 1 - kept)
        excess = kept**2 * (rows[..., VARIANCE] - variances)
        variance = (variances + excess + jump_size * odds / (1 + odds)).sum(axis=1)
        return Beliefs(kept * rows[..., MEAN], variance, rows[..., CALLS], rows[..., SQUARES])


class Beliefs(NamedTuple):
    """Some cells' states at one moment. All but `variance` have a column for each state."""

    mean: Floats
    variance: Floats  # of their sum, with that of jumps that may have come
    calls: Floats
    squares: Floats

    def jitter(self, usual: float, prior: float) -> Floats:
        """The pair's mean squared error, shrunk to its service's, and that to the `usual` one."""
        shrunk = np.array(usual)
        for state in (SERVICE, PAIR):
            shrunk = (self.squares[:, state] + prior * shrunk) / (self.calls[:, state] + prior)
        return shrunk


@stored("levels", "medians", "shapes", "usual", "prior_calls")
@dataclass(frozen=True, eq=False)
class Calibration:
    """The errors of forecasting the latest calls from a fit that had not seen them."""

    levels: Floats  # some typical forecasts, ascending
    medians: Floats  # of error / scale, near each level
    shapes: Floats  # (levels, `LEVELS`): the quantiles of the same, less their median
    usual: float  # these two are for `Beliefs.jitter`
    prior_calls: float


@stored("dynamics", "now", "span", "step", "calibration", "layers")
@dataclass(frozen=True, eq=False)
class Drift:
    """One column's states. Without times, they only follow the events that come after the fit."""

    dynamics: Dynamics
    now: float = 0.0  # the time of the latest call
    span: float = 0.0  # of the fitted calls; 0 without times
    step: float = 0.0  # the usual gap between times, and so how far ahead a forecast looks
    calibration: Calibration | None = None
    # Sorted keys with their rows. A later layer hides an earlier one, so that an update need not
    # copy them all.
    layers: tuple[tuple[Array, Floats], ...] = ()

    def _rows(self, keys: Array, unseen: Floats) -> Floats:
        """The rows of some keys, written over those that they would have before any call."""
        for known, rows in self.layers:
            at = np.searchsorted(known, keys).clip(max=len(known) - 1)
            found = known[at] == keys
            unseen[found] = rows[at[found]]
        return unseen

    def beliefs(self, site: Array, service: Array, variance: Floats | float = 0.0) -> Beliefs:
        """At the next call. `variance` is the factorisation's own, for a pair without calls."""
        unseen = self.dynamics.unseen(len(site))
        unseen[:, LASTING, VARIANCE] += variance
        return self.dynamics.at(self._rows(keys_of(site, service), unseen), self.now + self.step)

    def after(self, problem: Filtering) -> Drift:
        """With further calls taken in."""
        rows = self._rows(problem.keys, problem.unseen(self.dynamics))
        problem.run(self.dynamics, rows)
        layers = [*self.layers, (problem.keys, rows)]
        while len(layers) > 1 and len(layers[-2][0]) < _GROWTH * len(layers[-1][0]):
            keys, rows = map(np.concatenate, zip(layers.pop(), layers.pop(), strict=True))
            keys, latest = np.unique(keys, return_index=True)
            layers.append((keys, rows[latest]))
        now = max(self.now, float(problem.observed[0][-1]))
        return replace(self, now=now, layers=tuple(layers))


class Findings(NamedTuple):
    """What the filter makes of each call, in the units of its residual."""

    forecast: Floats  # from the calls of earlier times alone, as a forecast of the next step is
    log_likelihood: Floats  # given all of the calls before it
    residual: Floats  # its expectation, where only a bound was seen
    passing: Floats  # the part of that which is a spike, or the service's and the site's drift


@dataclass(frozen=True, eq=False)
class Filtering:
    """Some calls laid out for the filter, with a row for each of their distinct states."""

    keys: Array
    state: Ints  # which of the four each row is
    variance: Floats  # beyond the stationary one, before its first call
    slots: Ints  # (calls, STATES)
    observed: tuple[Floats, Floats, Floats]

    @staticmethod
    def of(calls: Calls, keys: Array, residual: Floats, variances: Floats) -> Filtering:
        """`keys` are the states', and `variances` what the factorisation's own adds to a new one's.
        A `residual` is a value less what the factorisation expects."""
        distinct, slots = np.unique(keys.ravel(), return_inverse=True)
        one = np.empty(len(distinct), dtype=np.int64)  # of a row's calls, which all say the same
        one[slots] = np.arange(len(slots))
        variance, observed = variances.take(one), (calls.time, residual.astype(float), calls.side)
        return Filtering(distinct, one % STATES, variance, slots.reshape(-1, STATES), observed)

    def unseen(self, dynamics: Dynamics) -> Floats:
        rows = dynamics.unseen(1)[0].take(self.state, 0)
        rows[:, VARIANCE] += self.variance
        return rows

    def backward(self) -> Filtering:
        """With time reversed, which gives the other half of a smoother."""
        times, residual, side = (array[::-1].copy() for array in self.observed)
        return replace(self, slots=self.slots[::-1].copy(), observed=(-times, residual, side))

    def run(
        self, dynamics: Dynamics, rows: Floats | None = None, before: Floats | None = None
    ) -> Findings:
        """Filter from `rows`, or else from the start."""
        rows = self.unseen(dynamics) if rows is None else rows
        found, run = np.empty((len(Findings._fields), len(self.slots))), kalman.run
        if len(self.slots) < _UNCOMPILED:
            run = run.__wrapped__  # type: ignore[attr-defined]
        before = np.empty((0, STATES, FIELDS)) if before is None else before
        run(self.observed, self.slots, dynamics.arguments, rows, before, found)
        return Findings(*found)

"""Fitting and updating one value column."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import absorb, inference, passes, settings, tracking
from kinhash.algorithms.factorization.drift import Drift, Dynamics
from kinhash.algorithms.factorization.inference import Inference, ItemLikelihood, summed
from kinhash.algorithms.factorization.kalman import LASTING
from kinhash.algorithms.factorization.passes import Adjusted, Population, ValueSource
from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.predict import Predictor, group_medians, quantiles
from kinhash.algorithms.factorization.priors import ITEM_BIAS, USER_BIAS, Features
from kinhash.algorithms.factorization.qos import ColumnFit, Jitter
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.partitions import Partitions
from kinhash.kernels.arrays import Floats, as_rows, new_rows
from kinhash.rounds.context import Context

_FIRST_SWEEPS = 2
_MOST_SWEPT = 40_000_000  # pairs x sweeps, which bounds the time of a large fit
# Validation pairs choose between the fits with and without a federation, and calibrate quantiles.
_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 20_000


@dataclass(frozen=True, eq=False)
class Training:
    """Fits a column of ratings or measurements. The one after the last is QoS's `success`."""

    data: Interactions | Partitions
    column: int
    context: Context
    averages: Averages

    @property
    def _is_success(self) -> bool:
        return self.column == len(self.data.schema.names)

    def fit(self) -> ColumnFit:
        """From the start."""
        data, column, prior = self.data, self.column, self.context.prior
        if data.schema.kind != "qos":
            rough = Transform(
                column, None, self.averages.mean[column], self.averages.spread[column]
            )
            return ColumnFit(self._factorize(rough, None))
        link, varies = Transform(column), True
        if self._is_success:
            varies = any(data.map(_has_failure)) or absorb.tells_of_failures(prior, column)
        else:
            calls, logs = summed(data, passes.logs, column)
            link = Transform(column, settings.LOG_SHIFT * math.exp(logs / max(calls, 1)))
        if not (dated := tracking.dated_log(data, link, prior)):
            return self._undated(self._factorize(link, None) if varies else None)
        if not varies:
            return ColumnFit(None, dated[1])
        return tracking.fit(*dated, partial(self._factorize, link))

    def update(self, old: ColumnFit) -> ColumnFit:
        """Go on from a fit that was `moved_to` these ids, with its hyperparameters fixed."""
        if old.predictor is None:
            return self.fit() if any(self.data.map(_has_failure)) else old
        resume, link = partial(self._resume, old.predictor), old.predictor.transform.unscaled
        if old.drift is None:
            return ColumnFit(resume(None))
        if not (dated := tracking.dated_log(self.data, link, self.context.prior)):
            return self._undated(resume(None))
        if not old.is_dated:
            return self.fit()
        drift = replace(dated[1], dynamics=old.drift.dynamics, calibration=old.drift.calibration)
        return tracking.update(dated[0], drift, old.predictor, resume)

    def _undated(self, predictor: Predictor | None) -> ColumnFit:
        """Without times, drift only follows later calls. Pairs differ as much as the fit found."""
        drift = Drift(Dynamics.start(self.data.schema, self.column))
        if predictor and not self._is_success:
            quirks = predictor.transform.spread**2 / predictor.model.precision
            drift.dynamics.numbers[LASTING] = quirks
        return ColumnFit(predictor, drift, Jitter.of(self.data, predictor) if predictor else None)

    def _factorize(self, rough: Transform, adjusted: Adjusted | None) -> Predictor:
        """Sweep with some pairs held out, keep the prior if it helps on them, then take them in."""
        data, context = self.data, self.context
        source = ValueSource(context.seed, context.fading, adjusted, self._is_success)
        transform, pairs = inference.standardised(data, source, rough)
        held_out = min(_VALIDATION_SHARE, _MOST_VALIDATION / pairs)
        sweeps = min(transform.sweeps, max(_MOST_SWEPT // pairs, settings.RATING_SWEEPS))
        if context.fading and data.schema.kind == "ratings":  # Faint pairs teach less in a sweep.
            sweeps *= 2
        first = inference.start(data, source, transform, held_out, context.seed)
        population = partial(Population, source, data.users, tuple(context.user_features))
        starts = [*absorb.starts(context, data.items, first), (first, None)]
        gaussian = sweeps // 2 if transform.is_measurement else sweeps - 1
        runs = [Inference(m, population(), context.item_features, r, gaussian) for m, r in starts]

        run, (value, predicted, scale, _) = _select(runs, data, sweeps, held_out)
        run.converged = True
        run.sweep(data, sweeps // 5)  # These take in the held-out pairs.
        return self._finished(run, quantiles((value - predicted) / scale))

    def _resume(self, old: Predictor, adjusted: Adjusted | None) -> Predictor:
        """Sweep on from a predictor, for longer the more the data has changed."""
        data, context = self.data, self.context
        source = ValueSource(context.seed, context.fading, adjusted, self._is_success)
        population = Population(source, data.users, tuple(context.user_features), old.users)
        prior = context.prior if old.shared else None
        remote = absorb.item_likelihood(prior, data.items, old.transform)
        run = Inference(old.model, population, context.item_features, remote, converged=True)
        change = max(len(data) - old.swept, 1) / len(data)
        run.sweep(data, math.ceil(old.transform.sweeps * change**0.5))
        return self._finished(run, old.errors)

    def _finished(self, run: Inference, errors: Floats) -> Predictor:
        data, model, popularity = self.data, run.model, self.averages.popularity
        users = Posterior.unseen(model.user_prior, new_rows(len(data.users)))
        for ids, rows in data.map(passes.user_rows, run.orders()):
            users.put(data.users.positions(ids), rows)
        shared, measured = run.remote is not None, popularity > 0
        if run.remote:  # Other members' totals count if they place a level to within a factor of e.
            measured |= run.remote.precision[:, ITEM_BIAS] > model.transform.spread**2
        weight = 1 - (popularity.sum() / settings.POLISHED_PAIRS) ** 2
        if model.transform.is_measurement and weight > 0:
            model = _polished(run, data, weight)
        offsets = _offsets(model, self.context)
        return Predictor(model, users, offsets, errors, self._limits(), shared, len(data), measured)

    def _limits(self) -> tuple[float, float]:
        """The range seen, widened to that of an agreement."""
        if self._is_success:
            return 0.0, 1.0
        low, high = float(self.averages.low[self.column]), float(self.averages.high[self.column])
        if self.context.prior:
            scale = self.context.prior.scales[self.column]
            low, high = low if scale.logarithmic else min(low, scale.low), max(high, scale.high)
        return low, high


def moved_to(old: ColumnFit, before: Shards, data: Shards, context: Context) -> ColumnFit:
    """The same fit over more ids. New ones have their prior, with what their attributes say."""
    if (predictor := old.predictor) is None:
        return old
    user, item = before.users.positions(data.users), before.items.positions(data.items)
    users = predictor.users.take(user)
    users.put(np.flatnonzero(user < 0), predictor.unknown_user)
    model = predictor.model.of_items(item, context.item_features)
    offsets, measured = _offsets(model, context), predictor.measured[item] & (item >= 0)
    predictor = replace(predictor, model=model, users=users, offsets=offsets, measured=measured)
    jitter = old.jitter and replace(old.jitter, variances=old.jitter.variances[np.append(item, -1)])
    return ColumnFit(predictor, old.drift, jitter)


def _has_failure(part: Interactions) -> bool:
    return bool((part.values < 0).any())


def _select(
    runs: list[Inference], data: Shards, sweeps: int, held_out: float
) -> tuple[Inference, Floats]:
    """The run with the least held-out loss, and its check. The one alone comes last."""
    transform = runs[0].model.transform

    def swept(run: Inference, count: int) -> Floats:
        run.sweep(data, count, held_out)
        return np.hstack(list(data.map(passes.validate, run.orders(held_out))))

    def lead(checks: list[Floats]) -> tuple[float, float]:
        """Of the first run over the last, in the value's own unit, with its standard error."""
        errors = [np.subtract(*transform.natural(check[:2])) for check in checks]
        losses = np.abs(errors) if transform.is_measurement else np.square(errors)
        return np.sum(losses[-1] - losses[0]), float(np.linalg.norm(losses[-1] - losses[0]))

    if len(runs) > 1:
        # A prior that is far ahead after the first sweeps spares the fit alone the rest.
        gain, error = lead([swept(run, _FIRST_SWEEPS) for run in runs])
        runs, sweeps = runs[:1] if gain > 3 * error else runs, sweeps - _FIRST_SWEEPS
    gain, error = lead(checks := [swept(run, sweeps) for run in runs])
    if runs[0].population.source.is_success:
        # A platform that has seen few failures cannot tell that others' warnings are right.
        gain += settings.RAREST * checks[0].shape[1]
    # More data is the better bet, so the fit alone must win by a standard error.
    best = -1 if gain < -error or _opposed(runs[0].remote, runs[-1].model) else 0
    return runs[best], checks[best]


def _opposed(remote: ItemLikelihood | None, alone: Factorization) -> bool:
    """Whether other members clearly favour the items that do badly here. This reads all of the
    local pairs, and so sees what the few held out may miss."""
    if remote is None:
        return False
    ours, theirs = alone.items.mean[:, ITEM_BIAS], remote.natural[:, ITEM_BIAS]
    products = (ours - ours.mean()) * (theirs - theirs.mean())
    return bool(products.sum() < -2 * np.sqrt(products @ products))


def _polished(run: Inference, data: Shards, weight: float) -> Factorization:
    """With each item's bias moved toward its median residual (Tukey's median polish).

    On little data the priors shrink slow services so much that their medians would predict better.
    """
    value, predicted, _, item = np.hstack(list(data.map(passes.validate, run.orders())))
    item, mean = item.astype(np.int64), as_rows(run.model.items.mean)
    if run.remote:  # The more other members know of an item, the less its few calls here count.
        ours = np.bincount(item)[item] * run.model.precision
        weight *= ours / (ours + run.remote.precision[item, ITEM_BIAS])
    # A site's delay is much the same in seconds, and so is less of a slow service's logarithm.
    slower = group_medians(item, value).clip(0) * run.model.transform.spread
    damping, bias = 1 + weight * np.expm1(-slower), mean[item, ITEM_BIAS]
    mean[item, USER_BIAS:] *= damping[:, None]
    residuals = value - bias - damping * (predicted - bias)
    mean[item, ITEM_BIAS] += weight * group_medians(item, residuals)
    return replace(run.model, items=replace(run.model.items, mean=mean))


def _offsets(model: Factorization, context: Context) -> Floats | None:
    """What their attributes add to the users' prior means."""
    if not (groups := context.user_features):
        return None
    features = Features([np.zeros((groups[0].shape[0], 0)), *groups])
    return features.times(model.user_prior.weights[-len(features.group) :])

"""Fitting and updating one value column."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import absorb, inference, passes, settings, tracking
from kinhash.algorithms.factorization.drift import LASTING, Drift, Dynamics
from kinhash.algorithms.factorization.inference import Inference, ItemLikelihood, summed
from kinhash.algorithms.factorization.passes import Adjusted, Population, ValueSource
from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.predict import Predictor, group_medians, quantiles
from kinhash.algorithms.factorization.priors import ITEM_BIAS, Features
from kinhash.algorithms.factorization.qos import ColumnFit, Jitter
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.partitions import Partitions
from kinhash.kernels.arrays import Floats, as_rows, new_rows
from kinhash.rounds.context import Context

Events = Interactions | Partitions

_FIRST_SWEEPS = 2
_MOST_SWEPT = 40_000_000  # pairs x sweeps; so many pairs teach more in each sweep
# Validation pairs choose between the fits with and without a federation, and calibrate quantiles.
_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 20_000


def fit(data: Events, column: int, context: Context, averages: Averages) -> ColumnFit:
    """A column of ratings or measurements. The one after the last is QoS's `success`."""
    factorize = partial(_factorize, data, column, context, averages)
    if data.schema.kind != "qos":
        return ColumnFit(factorize(None, None))
    if column < len(data.schema.names):
        calls, logs = summed(data, passes.logs, column)
        link, fails = Transform(column, settings.LOG_SHIFT * math.exp(logs / max(calls, 1))), True
    else:
        link = Transform(column)
        fails = any(data.map(_has_failure)) or absorb.tells_of_failures(context.prior, column)
    if not (dated := tracking.dated_log(data, link, context.prior)):
        return _undated(data, column, factorize(link, None) if fails else None)
    if not fails:
        return ColumnFit(None, dated[1])
    return tracking.fit(*dated, partial(factorize, link))


def update(
    old: ColumnFit,
    before: Shards,
    data: Interactions,
    context: Context,
    averages: Averages,
    column: int,
) -> ColumnFit:
    """Go on from a fit, with its hyperparameters fixed.

    Args:
        old: The fit.
        before: What it was fitted on.
        data: That and the new events.
        context: As for `fit`, over the new ids.
        averages: Of `data`.
        column: Which value.
    """
    if old.predictor is None:
        return fit(data, column, context, averages) if _has_failure(data) else old
    moved = moved_to(old, before, data, context)
    resume = partial(_resume, moved.fitted, data, context, averages)
    if old.drift is None:
        return ColumnFit(resume(None))
    if not (
        dated := tracking.dated_log(data, old.predictor.model.transform.unscaled, context.prior)
    ):
        return _undated(data, column, resume(None))
    if not old.is_dated:
        return fit(data, column, context, averages)
    drift = replace(dated[1], dynamics=old.drift.dynamics, calibration=old.drift.calibration)
    return tracking.update(dated[0], drift, moved.fitted, resume)


def moved_to(old: ColumnFit, before: Shards, data: Shards, context: Context) -> ColumnFit:
    """The same fit over more ids. New ones have their prior, with what their attributes say."""
    if (predictor := old.predictor) is None:
        return old
    user, item = before.users.positions(data.users), before.items.positions(data.items)
    users = predictor.users.take(user)
    users.put(np.flatnonzero(user < 0), predictor.unknown_user)
    model = predictor.model.of_items(item, context.item_features)
    offsets, measured = _offsets(model, data, context), predictor.measured[item] & (item >= 0)
    predictor = replace(predictor, model=model, users=users, offsets=offsets, measured=measured)
    jitter = old.jitter and replace(old.jitter, variances=old.jitter.variances[np.append(item, -1)])
    return ColumnFit(predictor, old.drift, jitter)


def _undated(data: Shards, column: int, predictor: Predictor | None) -> ColumnFit:
    """Without times, drift only follows later calls. Pairs differ as much as the fit found."""
    dynamics = Dynamics.start(data.schema, column)
    if predictor and (transform := predictor.model.transform).is_measurement:
        dynamics.numbers[LASTING] = transform.spread**2 / predictor.model.precision
    return ColumnFit(predictor, Drift(dynamics), predictor and Jitter.of(data, predictor))


def _has_failure(part: Interactions) -> bool:
    return bool((part.values < 0).any())


def _factorize(
    data: Events,
    column: int,
    context: Context,
    averages: Averages,
    link: Transform | None,
    adjusted: Adjusted | None,
) -> Predictor:
    """Sweep with some pairs held out, keep the prior if it helps on them, then take them in."""
    source = ValueSource(context.seed, context.fading, adjusted, column == len(data.schema.names))
    rough = link or Transform(column, None, averages.mean[column], averages.spread[column])
    transform, pairs = _standardised(data, source, rough)
    held_out = min(_VALIDATION_SHARE, _MOST_VALIDATION / max(pairs, 1))
    sweeps = min(transform.sweeps, max(_MOST_SWEPT // max(pairs, 1), settings.RATING_SWEEPS))
    if context.fading and data.schema.kind == "ratings":  # Faint pairs teach less in each sweep.
        sweeps *= 2
    first = inference.start(data, source, transform, held_out, context)
    population = partial(Population, source, data.users, tuple(context.user_features))
    starts = [*absorb.starts(context, data.items, first), (first, None)]
    gaussian = sweeps // 2 if transform.is_measurement else sweeps - 1
    runs = [Inference(m, population(), context.item_features, r, gaussian) for m, r in starts]

    run, (value, predicted, scale, _) = _select(runs, data, sweeps, held_out)
    run.converged = True
    run.sweep(data, sweeps // 5 + 1)  # These take in the held-out pairs.
    return _finished(run, data, context, averages, quantiles((value - predicted) / scale))


def _standardised(data: Shards, source: ValueSource, rough: Transform) -> tuple[Transform, int]:
    """A column's transform, and how many pairs have a value.

    `rough` has the link, and a guess at the centre and spread that keeps the sums precise.
    """
    pairs, *sums = summed(data, passes.moments, source, rough)
    mean, square = (float(total) / max(pairs, 1) for total in sums)
    centre, spread = rough.centre + mean * rough.spread, max(square - mean**2, 1e-12) ** 0.5
    if data.schema.kind == "qos":
        spread = max(spread, 0.1)  # Calls that all look alike today may not tomorrow.
    return replace(rough, centre=centre, spread=spread * rough.spread), int(pairs)


def _resume(
    old: Predictor,
    data: Interactions,
    context: Context,
    averages: Averages,
    adjusted: Adjusted | None,
) -> Predictor:
    """Sweep on from a predictor over the same ids, for longer the more the data has changed."""
    model, transform = old.model, old.model.transform
    is_success = transform.column == len(data.schema.names)
    source = ValueSource(context.seed, context.fading, adjusted, is_success)
    population = Population(source, data.users, tuple(context.user_features), old.users)
    shared = absorb.item_likelihood(context.prior, data.items, transform) if old.shared else None
    run = Inference(model, population, context.item_features, shared and shared[0], converged=True)
    change = max(len(data) - old.swept, 1) / len(data)
    run.sweep(data, math.ceil(transform.sweeps * change**0.5))
    return _finished(run, data, context, averages, old.errors)


def _select(
    runs: list[Inference], data: Shards, sweeps: int, held_out: float
) -> tuple[Inference, Floats]:
    """The run with the least held-out loss, and its check. The one alone comes last."""

    def swept(run: Inference, count: int) -> Floats:
        run.sweep(data, count, held_out)
        return np.hstack(list(data.map(passes.validate, run.orders(held_out))))

    def lead(checks: list[Floats]) -> tuple[float, float]:
        """Of the first run over the last, with its standard error."""
        gains = _losses(runs[0].model, checks[-1]) - _losses(runs[0].model, checks[0])
        return gains.sum(), np.sqrt(gains @ gains)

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


def _losses(model: Factorization, check: Floats) -> Floats:
    """Squared errors for ratings, and absolute ones for measurements, in the value's own unit."""
    errors = model.transform.natural(check[0]) - model.transform.natural(check[1])
    return np.abs(errors) if model.transform.is_measurement else errors**2


def _finished(
    run: Inference, data: Events, context: Context, averages: Averages, errors: Floats
) -> Predictor:
    count = len(data.users)
    users = Posterior(new_rows(count), new_rows(count), np.ones(count, dtype=np.float32))
    for ids, rows in data.map(passes.user_rows, run.orders()):
        users.put(data.users.positions(ids), rows)
    model, shared, measured = run.model, run.remote is not None, averages.popularity > 0
    if run.remote:
        measured |= run.remote.precision[:, ITEM_BIAS] > 0.1 * model.item_prior.precision[0, 0]
    weight = 1 - (averages.popularity.sum() / settings.POLISHED_PAIRS) ** 2
    if model.transform.is_measurement and weight > 0:
        model = _polished(run, data, weight)
    limits = _limits(data, model.transform.column, context, averages)
    offsets = _offsets(model, data, context)
    return Predictor(model, users, offsets, errors, limits, shared, len(data), measured)


def _polished(run: Inference, data: Shards, weight: float) -> Factorization:
    """With each item's bias moved toward its median residual (Tukey's median polish).

    A few services are far slower than the rest. On little data, the Gaussian prior shrinks them
    so much that their plain medians would predict better.
    """
    value, predicted, _, item = np.hstack(list(data.map(passes.validate, run.orders())))
    item, mean = item.astype(np.int64), as_rows(run.model.items.mean)
    if run.remote:  # The more other members know of an item, the less its few calls here count.
        ours = np.bincount(item)[item] * run.model.precision
        weight *= ours / (ours + run.remote.precision[item, ITEM_BIAS])
    mean[item, ITEM_BIAS] += weight * group_medians(item, value - predicted)
    return replace(run.model, items=replace(run.model.items, mean=mean))


def _offsets(model: Factorization, data: Shards, context: Context) -> Floats | None:
    if not context.user_features:
        return None
    features = Features([np.zeros((len(data.users), 0)), *context.user_features])
    return features.times(model.user_prior.weights[-len(features.group) :])


def _limits(data: Shards, column: int, context: Context, averages: Averages) -> tuple[float, float]:
    """The range seen, widened to that of an agreement."""
    if column == len(data.schema.names):
        return 0.0, 1.0
    low, high = float(averages.low[column]), float(averages.high[column])
    if context.prior:
        scale = context.prior.scales[column]
        return low if data.schema.kind == "qos" else min(low, scale.low), max(high, scale.high)
    return low, high

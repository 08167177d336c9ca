"""Fitting and updating one value column."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import absorb, inference, passes, settings, tracking
from kinhash.algorithms.factorization.inference import Inference, ItemLikelihood, run_on
from kinhash.algorithms.factorization.passes import Adjusted, Population, ValueSource
from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.predict import Predictor, quantiles
from kinhash.algorithms.factorization.priors import ITEM_BIAS, Features
from kinhash.algorithms.factorization.qos import ColumnFit, Jitter
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.partitions import Partitions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import WIDTH, Floats, as_rows, grouped, new_rows
from kinhash.rounds.context import Context
from kinhash.rounds.releases import Prior

Events = Interactions | Partitions

_FIRST_SWEEPS = 2


def fit(data: Events, column: int, context: Context, averages: Averages) -> ColumnFit:
    """A column of ratings or measurements. The one after the last is QoS's `success`."""
    factorize = partial(_factorize, data, column, context, averages)
    if data.schema.kind != "qos":
        return ColumnFit(factorize(None, None))
    link = run_on(inference.link(data.schema, column), data)
    fails = column < len(data.schema.names) or _has_failures(data, context.prior, column)
    if not (dated := tracking.dated_log(data, link, context.prior)):
        return _undated(data, column, factorize(link, None) if fails else None)
    if not fails:
        return ColumnFit(None, dated[1])
    return ColumnFit(*tracking.fit(*dated, partial(factorize, link)))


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
    return ColumnFit(*tracking.update(dated[0], drift, moved.fitted, resume))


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
    drift = tracking.undated(data.schema, column, predictor)
    return ColumnFit(predictor, drift, Jitter.of(data, predictor) if predictor else None)


def _has_failures(data: Shards, prior: Prior | None, column: int) -> bool:
    """Whether a call has failed, here or elsewhere."""
    return any(data.map(_has_failure)) or absorb.tells_of_failures(prior, column)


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
    source = ValueSource(context.seed, context.fading, adjusted)
    rough = link or Transform(column, None, averages.mean[column], averages.spread[column])
    transform, pairs = run_on(inference.measure(source, data.schema, rough), data)
    random = hyperplanes(data.items, WIDTH, context.seed)
    held_out = min(settings.VALIDATION_SHARE, settings.MOST_VALIDATION / max(pairs, 1))
    if held_out * pairs < settings.LEAST_VALIDATION:
        held_out = 0.0
    embedded = run_on(inference.embed(source, transform, random, held_out), data)
    population = Population(
        source, data.users if context.user_features else None, tuple(context.user_features)
    )
    features = Features([*embedded[0].of_items(), *context.item_features])
    likelihood = inference.likelihood_of(data.schema, transform)
    if pairs >= settings.MANY_PAIRS:
        likelihood = replace(likelihood, sweeps=min(likelihood.sweeps, settings.SWEEPS_OF_MANY))
    if context.fading and data.schema.kind == "ratings":  # Faint pairs teach less in each sweep.
        likelihood = replace(likelihood, sweeps=2 * likelihood.sweeps)
    first = inference.start(likelihood, transform, embedded, random, population, features)
    runs = [Inference(first, population, features)]
    if context.prior and (
        shared := absorb.start(context.prior, data.items, first, context.embedding)
    ):
        runs.insert(0, _inference(*shared, population.anew(), context))

    run, (value, predicted, scale, _) = _select(
        runs, data, likelihood.sweeps, held_out, adjusted is not None
    )
    run.converged = True
    run_on(run.sweeps(likelihood.sweeps // 5 + 1), data)  # These take in the held-out pairs.
    errors = quantiles((value - predicted) / scale if held_out else np.zeros(0))
    return _finished(run, data, context, averages, errors, shared=run is not runs[-1])


def _resume(
    old: Predictor,
    data: Interactions,
    context: Context,
    averages: Averages,
    adjusted: Adjusted | None,
) -> Predictor:
    """Sweep on from a predictor over the same ids, for longer the more the data has changed."""
    source, model = ValueSource(context.seed, context.fading, adjusted), old.model
    population = Population(source, data.users, tuple(context.user_features), old.users)
    remote = (
        absorb.item_likelihood(context.prior, data.items, model)
        if old.shared and context.prior
        else None
    )
    run = _inference(model, remote, True, population, context)
    change = max(len(data) - old.swept, 1) / len(data)
    run_on(run.sweeps(math.ceil(model.likelihood.sweeps * min(1.5 * change**0.5, 1))), data)
    return _finished(run, data, context, averages, old.errors, old.shared)


def _inference(
    model: Factorization,
    remote: ItemLikelihood | None,
    converged: bool,
    population: Population,
    context: Context,
) -> Inference:
    features = Features([*model.feedback.of_items(), *context.item_features])
    model = replace(
        model,
        item_prior=model.item_prior.regrouped(features.group),
        user_prior=model.user_prior.regrouped(inference.user_groups(model.feedback, population)),
    )
    return Inference(model, population, features, remote, converged)


def _select(
    runs: list[Inference], data: Shards, sweeps: int, held_out: float, dated: bool
) -> tuple[Inference, Floats]:
    """The run with the least held-out loss, and its check. The one alone comes last."""

    def swept(run: Inference, count: int) -> Floats:
        run_on(run.sweeps(count // 2 if run.converged else count, held_out), data)
        return np.hstack(list(data.map(passes.validate, run.orders(held_out))))

    if len(runs) > 1 and not runs[0].converged:
        # A prior that is far ahead after the first sweeps spares the fit alone the rest.
        shared, alone = (_losses(one.model, swept(one, _FIRST_SWEEPS)) for one in runs)
        lead, sweeps = alone - shared, sweeps - _FIRST_SWEEPS
        if lead.sum() > 3 * np.sqrt(lead @ lead):
            runs = runs[:1]
    checks = [swept(run, sweeps) for run in runs]
    shared, alone = (_losses(runs[at].model, checks[at]) for at in (0, -1))
    # More data is the better bet, so on few pairs the fit alone must win by a standard error.
    # Dated values were centred on local means, which flatters it, so there it must win by three.
    errors = 3 if dated and runs[0].converged else min(30 / max(len(alone), 1), 1)
    margin = errors * np.sqrt(np.sum((shared - alone) ** 2))
    if runs[0].model.transform.column == len(data.schema.names):
        # A platform that has seen few failures cannot tell that others' warnings are right.
        margin += settings.RAREST_FAILURE * len(alone)
    loses = held_out and alone.sum() + margin < shared.sum()
    best = -1 if loses or _opposed(runs[0].remote, runs[-1].model) else 0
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
    return np.abs(errors) if model.likelihood.inverse_dof else errors**2


def _finished(
    run: Inference,
    data: Events,
    context: Context,
    averages: Averages,
    errors: Floats,
    shared: bool,
) -> Predictor:
    count = len(data.users)
    users = Posterior(new_rows(count), new_rows(count), np.ones(count, dtype=np.float32))
    for ids, rows in data.map(passes.user_rows, run.orders()):
        users.put(data.users.positions(ids), rows)
    model = run.model
    measured = model.item_prior.shares(model.items.variance)[:, ITEM_BIAS] > 0.1
    measured = (measured & shared) | (averages.popularity > 0)
    weight = 1 - (averages.popularity.sum() / settings.POLISHED_PAIRS) ** 2
    if model.likelihood.inverse_dof and weight > 0:
        model, errors = _polished(run, data, weight), errors - weight * np.median(errors)
    limits = _limits(data, model.transform.column, context, averages)
    offsets = _offsets(model, data, context)
    return Predictor(model, users, offsets, errors, limits, shared, len(data), measured)


def _polished(run: Inference, data: Shards, weight: float) -> Factorization:
    """With each item's bias moved toward its median residual (Tukey's median polish).

    A few services are far slower than the rest. On little data, the Gaussian prior shrinks them
    so much that their plain medians would predict better.
    """
    value, predicted, _, item = np.hstack(list(data.map(passes.validate, run.orders())))
    items, order, starts = grouped(item.astype(np.int64))
    residuals, mean = (
        np.split((value - predicted)[order], starts[1:-1]),
        as_rows(run.model.items.mean),
    )
    if run.remote:  # The more other members know of an item, the less its few calls here count.
        theirs = run.remote.precision[items, ITEM_BIAS] / run.model.precision
        weight = weight * np.diff(starts) / (np.diff(starts) + theirs)
    mean[items, ITEM_BIAS] += weight * np.array([np.median(own) for own in residuals])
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

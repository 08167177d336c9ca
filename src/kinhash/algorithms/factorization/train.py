"""Fitting and updating a `Predictor`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kinhash.algorithms.factorization import absorb as released
from kinhash.algorithms.factorization import inference, passes, settings
from kinhash.algorithms.factorization.inference import Inference, run_on
from kinhash.algorithms.factorization.passes import Population, Source, Sweep
from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.predict import Predictor, quantiles
from kinhash.algorithms.factorization.priors import Features
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.partitions import Partitions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import WIDTH, Floats, Ints, new_rows
from kinhash.rounds.context import Context
from kinhash.rounds.releases import Prior

Events = Interactions | Partitions

_FIRST_SWEEPS = 2
_STALE = 0.002  # the share of events that the items may lag behind


def column_count(data: Shards, prior: Prior | None) -> int:
    """How many values to fit. QoS adds `success` once a call has failed, here or elsewhere."""
    count = len(data.schema.names)
    if data.schema.kind != "qos":
        return count if data.schema.kind == "ratings" else 0
    return count + (any(data.map(_has_failure)) or released.tells_of_failures(prior, count))


def _has_failure(part: Interactions) -> bool:
    return bool((part.values < 0).any())


def fit(data: Events, column: int, context: Context, averages: Averages) -> Predictor:
    """Sweep with some pairs held out, keep the prior if it helps on them, then take them in."""
    source, rough = Source(context.seed, context.fading), Transform(column)
    if data.schema.kind == "ratings":
        rough = Transform(column, None, averages.mean[column], averages.spread[column])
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
        shared := released.start(context.prior, data.items, first, context.embedding)
    ):
        runs.insert(0, _inference(*shared, population.anew(), context))

    run, (value, predicted, scale) = _select(runs, data, likelihood.sweeps, held_out)
    run.converged = True
    run_on(run.sweeps(settings.LAST_SWEEPS), data)
    errors = quantiles((value - predicted) / scale)
    limits = _limits(data, column, context, averages)
    return _finished(run, data, context, errors, limits, shared=run is not runs[-1])


def update(
    old: Predictor,
    before: Shards,
    data: Interactions,
    changed: Ints,
    context: Context,
    averages: Averages,
) -> Predictor:
    """Go on from a fit, with what it learned of noise and priors fixed.

    The changed users' rows are renewed at once. The items' are once enough events have gathered, or
    when there is a new item.

    Args:
        old: The fit.
        before: What it was fitted on.
        data: That and the new events.
        changed: The users of the new events.
        context: As for `fit`, over the new ids.
        averages: Of `data`.
    """
    model, change = old.model, max(len(data) - old.swept, 1) / len(data)
    limits = _limits(data, model.transform.column, context, averages)
    known = before.users.positions(data.users)
    users = old.users.take(known)
    users.put(np.flatnonzero(known < 0), old.unknown_user)
    population = Population(
        Source(context.seed, context.fading), data.users, tuple(context.user_features), users
    )
    if change < _STALE and len(data.items) == len(before.items):
        sweep = Sweep(population, model, held_out=0.0, number=1, gaussian=False)
        users.put(changed, passes.user_rows(data.of_users(changed), sweep)[1])
        return replace(old, users=users, offsets=_offsets(model, data, context), limits=limits)

    model, remote = model.of_items(before.items.positions(data.items)), None
    if old.shared and context.prior:
        remote = released.item_likelihood(context.prior, data.items, model)
    run = _inference(model, remote, True, population, context)
    run_on(run.sweeps(math.ceil(model.likelihood.sweeps * min(1.5 * change**0.5, 1))), data)
    return _finished(run, data, context, old.errors, limits, old.shared)


def _inference(
    model: Factorization,
    remote: inference.ItemLikelihood | None,
    converged: bool,
    population: Population,
    context: Context,
) -> Inference:
    features = Features([*model.feedback.of_items(), *context.item_features])
    model = replace(
        model,
        item_prior=model.item_prior.widened(features.group),
        user_prior=model.user_prior.widened(inference.user_groups(model.feedback, population)),
    )
    return Inference(model, population, features, remote, converged)


def _select(
    runs: list[Inference], data: Shards, sweeps: int, held_out: float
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
    losses = [_losses(one.model, check).sum() for one, check in zip(runs, checks, strict=True)]
    if runs[0].model.transform.column == len(data.schema.names):
        # A platform that has seen few failures cannot tell that others' warnings are right.
        losses[-1] += 0.002 * checks[-1].shape[1]
    best = int(np.argmin(losses))
    return runs[best], checks[best]


def _losses(model: Factorization, check: Floats) -> Floats:
    """Squared errors for ratings, and absolute ones for measurements, in the value's own unit."""
    errors = model.transform.natural(check[0]) - model.transform.natural(check[1])
    return np.abs(errors) if model.likelihood.inverse_dof else errors**2


def _finished(
    run: Inference,
    data: Events,
    context: Context,
    errors: Floats,
    limits: tuple[float, float],
    shared: bool,
) -> Predictor:
    count = len(data.users)
    users = Posterior(new_rows(count), new_rows(count), np.ones(count, dtype=np.float32))
    for ids, rows in data.map(passes.user_rows, run.orders()):
        users.put(data.users.positions(ids), rows)
    offsets = _offsets(run.model, data, context)
    return Predictor(run.model, users, offsets, errors, limits, shared, len(data))


def _offsets(model: Factorization, data: Shards, context: Context) -> Floats | None:
    if not context.user_features:
        return None
    features = Features([np.zeros((len(data.users), 0)), *context.user_features])
    return features.times(model.user_prior.weights[-len(features.group) :])


def _limits(data: Shards, column: int, context: Context, averages: Averages) -> tuple[float, float]:
    """Ratings stay on their scale. A measurement may well pass the few seen so far."""
    if column == len(data.schema.names):
        return 0.0, 1.0
    low, high = float(averages.low[column]), float(averages.high[column])
    if data.schema.kind == "qos":
        return low / 10, high * 10
    if context.prior:
        scale = context.prior.scales[column]
        return min(low, scale.low), max(high, scale.high)
    return low, high

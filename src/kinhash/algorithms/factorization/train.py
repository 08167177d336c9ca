"""Fitting and updating a `Valuer`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kinhash.algorithms.factorization import absorb as released
from kinhash.algorithms.factorization import learning, passes
from kinhash.algorithms.factorization.factors import RATINGS, Factors, Side, Style
from kinhash.algorithms.factorization.layout import TASTES
from kinhash.algorithms.factorization.learning import FEW_PAIRS, Learner, answered
from kinhash.algorithms.factorization.passes import Crowd, Source, Sweep
from kinhash.algorithms.factorization.predict import Valuer, quantiles
from kinhash.algorithms.factorization.regression import Features
from kinhash.algorithms.factorization.targets import Target
from kinhash.data.averages import Averages
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.partitions import Partitions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import WIDTH, Floats, Ints, new_rows
from kinhash.rounds.context import Context
from kinhash.rounds.releases import Prior

Events = Interactions | Partitions

_HELD_SHARE, _MOST_HELD = 0.1, 20_000
_LEAST_TO_HOLD = 40  # pairs; with fewer, a check says nothing
_MANY_PAIRS = 2_000_000
_ENOUGH_OVERLAP = 4  # items a user, and users an item
_FIRST_SWEEPS, _LAST_SWEEPS = 2, 3
_STALE = 0.002  # the share of events that the items may lag behind


def column_count(data: Shards, prior: Prior | None) -> int:
    """How many values to fit. QoS adds `success` once a call has failed, here or elsewhere."""
    count = len(data.schema.names)
    if data.schema.kind != "qos":
        return count if data.schema.kind == "ratings" else 0
    return count + (any(data.map(_has_failure)) or released.tells_of_failures(prior, count))


def _has_failure(part: Interactions) -> bool:
    return bool((part.values < 0).any())


def fit(data: Events, column: int, context: Context, averages: Averages) -> Valuer:
    """Sweep with some pairs held out, keep the prior if it helps on them, then take them in."""
    source, rough = Source(context.seed, context.fading), Target(column)
    if data.schema.kind == "ratings":
        rough = Target(column, None, averages.mean[column], averages.spread[column])
    target, pairs = answered(learning.measure(source, data.schema, rough), data)
    random = hyperplanes(data.items, WIDTH, context.seed)
    hidden = min(_HELD_SHARE, _MOST_HELD / pairs) if pairs >= _LEAST_TO_HOLD else 0.0
    surveyed = answered(learning.survey(source, target, random, hidden), data)
    crowd = Crowd(
        source, data.users if context.user_features else None, tuple(context.user_features)
    )
    features = Features([*surveyed[0].of_items(), *context.item_features])
    style = _sized(learning.style_of(data.schema, target), pairs)
    if context.fading and data.schema.kind == "ratings":  # Faint pairs teach less in each sweep.
        style = replace(style, sweeps=2 * style.sweeps)
    first = learning.start(style, target, surveyed, random, crowd, features)
    wary = data.schema.kind == "ratings" and pairs < FEW_PAIRS
    learners = [Learner(_narrowed(first) if wary else first, crowd, features)]
    if context.prior and (
        shared := released.start(context.prior, data.items, first, context.embedding)
    ):
        learners.insert(0, _learner(*shared, crowd.anew(), context))

    learner, (value, predicted, scale) = _race(learners, data, style.sweeps, hidden)
    learner.settled = True
    answered(learner.sweeps(_LAST_SWEEPS), data)
    errors = quantiles((value - predicted) / scale)
    limits = _limits(data, column, context, averages)
    return _finished(learner, data, context, errors, limits, shared=learner is not learners[-1])


def update(
    old: Valuer,
    before: Shards,
    data: Interactions,
    changed: Ints,
    context: Context,
    averages: Averages,
) -> Valuer:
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
    factors, change = old.factors, max(len(data) - old.swept, 1) / len(data)
    limits = _limits(data, factors.target.column, context, averages)
    known = before.users.positions(data.users)
    users = old.users.take(known)
    users.put(np.flatnonzero(known < 0), old.stranger)
    crowd = Crowd(
        Source(context.seed, context.fading), data.users, tuple(context.user_features), users
    )
    if change < _STALE and len(data.items) == len(before.items):
        sweep = Sweep(crowd, factors, hidden=0.0, number=1, plain=False)
        users.put(changed, passes.user_rows(data.of_users(changed), sweep)[1])
        return replace(old, users=users, leans=_leans(factors, data, context), limits=limits)

    factors, anchor = factors.of_items(before.items.positions(data.items)), None
    if old.shared and context.prior:
        anchor = released.anchor(context.prior, data.items, factors)
    learner = _learner(factors, anchor, True, crowd, context)
    answered(learner.sweeps(math.ceil(factors.style.sweeps * min(1.5 * change**0.5, 1))), data)
    return _finished(learner, data, context, old.errors, limits, old.shared)


def _learner(
    factors: Factors, anchor: learning.Anchor | None, settled: bool, crowd: Crowd, context: Context
) -> Learner:
    features = Features([*factors.choices.of_items(), *context.item_features])
    factors = replace(
        factors,
        item_prior=factors.item_prior.widened(features.group),
        user_prior=factors.user_prior.widened(learning.user_groups(factors.choices, crowd)),
    )
    return Learner(factors, crowd, features, anchor, settled)


def _sized(style: Style, pairs: int) -> Style:
    """Few ratings leave little to learn, and a great many pairs teach more in each sweep."""
    if pairs < FEW_PAIRS and style == RATINGS:
        return replace(style, sweeps=8)
    return style if pairs < _MANY_PAIRS else replace(style, sweeps=min(style.sweeps, 16))


def _narrowed(first: Factors) -> Factors:
    """With narrower tastes where a few ratings hardly overlap, or they would fit the noise."""
    popularity = first.choices.popularity
    overlap = min(np.expm1(first.choices.usual_length), popularity @ popularity / popularity.sum())
    narrowing = np.ones(WIDTH, dtype=np.float32)
    narrowing[TASTES] += (_ENOUGH_OVERLAP / overlap) ** 2
    items, users = (
        replace(prior, precision=prior.precision * narrowing)
        for prior in (first.item_prior, first.user_prior)
    )
    return replace(first, item_prior=items, user_prior=users)


def _race(
    learners: list[Learner], data: Shards, sweeps: int, hidden: float
) -> tuple[Learner, Floats]:
    """The learner with the least held-out loss, and its check. The one alone comes last."""

    def swept(learner: Learner, count: int) -> Floats:
        answered(learner.sweeps(count // 2 if learner.settled else count, hidden), data)
        return np.hstack(list(data.map(passes.held_out, learner.orders(hidden))))

    if len(learners) > 1 and not learners[0].settled:
        # A prior that is far ahead after the first sweeps spares the fit alone the rest.
        shared, alone = (_losses(one.factors, swept(one, _FIRST_SWEEPS)) for one in learners)
        lead, sweeps = alone - shared, sweeps - _FIRST_SWEEPS
        if lead.sum() > 3 * np.sqrt(lead @ lead):
            learners = learners[:1]
    checks = [swept(learner, sweeps) for learner in learners]
    losses = [
        _losses(one.factors, check).sum() for one, check in zip(learners, checks, strict=True)
    ]
    if learners[0].factors.target.column == len(data.schema.names):
        # A platform that has seen few failures cannot tell that others' warnings are right.
        losses[-1] += 0.002 * checks[-1].shape[1]
    best = int(np.argmin(losses))
    return learners[best], checks[best]


def _losses(factors: Factors, check: Floats) -> Floats:
    """Squared errors for ratings, and absolute ones for measurements, in the value's own unit."""
    errors = factors.target.natural(check[0]) - factors.target.natural(check[1])
    return np.abs(errors) if factors.style.tails else errors**2


def _finished(
    learner: Learner,
    data: Events,
    context: Context,
    errors: Floats,
    limits: tuple[float, float],
    shared: bool,
) -> Valuer:
    count = len(data.users)
    users = Side(new_rows(count), new_rows(count), np.ones(count, dtype=np.float32))
    for ids, rows in data.map(passes.user_rows, learner.orders()):
        users.put(data.users.positions(ids), rows)
    leans = _leans(learner.factors, data, context)
    return Valuer(learner.factors, users, leans, errors, limits, shared, len(data))


def _leans(factors: Factors, data: Shards, context: Context) -> Floats | None:
    if not context.user_features:
        return None
    features = Features([np.zeros((len(data.users), 0)), *context.user_features])
    return features.times(factors.user_prior.weights[-len(features.group) :])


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

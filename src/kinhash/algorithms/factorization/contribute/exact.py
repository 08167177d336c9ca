"""One value column under "aggregate": the pooled fit itself, with its sums taken securely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from kinhash.algorithms.factorization import inference, settings
from kinhash.algorithms.factorization.contribute.pooled import (
    PooledFit,
    ServiceLevels,
    read_pooled,
)
from kinhash.algorithms.factorization.inference import Inference, Steps, SumRequest
from kinhash.algorithms.factorization.passes import Population, ValueSource
from kinhash.algorithms.factorization.posterior import Factorization, unit_rows
from kinhash.algorithms.factorization.priors import Features
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.hashing.hyperplanes import hyperplanes, project
from kinhash.kernels.arrays import WIDTH, Array, Floats, Ints, scattered
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Part, Requests, Task
from kinhash.rounds.terms import Dates

R = TypeVar("R")

_SHORTEST = 6  # items, in a history that enters exact sums whole


@dataclass(frozen=True)
class _Scope:
    """The items whose rows may be summed, among those that the fit knows."""

    allowed: Ids
    known: Ids
    rows: Ints = field(compare=False)  # of the allowed items among the known


def sum_values(census: Census, schema: Schema, column: int) -> Task:
    """The task for a column. The one after the last is QoS's `success`."""
    items = np.flatnonzero(census.allowed[:, column])
    if not len(items):
        return
    # The fit leaves out the rest of the catalogue, but for the items that earlier syncs reached.
    catalogue = census.earlier.items
    earlier = read_pooled(census.earlier, column, catalogue)
    reached = np.flatnonzero(earlier[0].feedback.popularity if earlier else [])
    known = catalogue.take(np.union1d(items, reached))
    scope = _Scope(catalogue.take(items), known, known.positions(catalogue.take(items)))
    population, remote, converged = Population(ValueSource(census.terms.seed)), None, False
    if earlier := read_pooled(census.earlier, column, known):
        # A fit that has seen more users than this sync has only needs to take them in.
        model, remote, converged = *earlier[:2], census.users < earlier[2]
        sweeps = model.likelihood.sweeps // (4 if converged else 2)
    elif first := (yield from _start(census, schema, column, scope, population)):
        model, sweeps = first, first.likelihood.sweeps
    else:
        return
    run = Inference(model, population, Features(model.feedback.of_items()), remote, converged)
    yield from _exactly(run.sweeps(sweeps), scope)

    request = run.item_likelihood()
    release = partial(PooledFit, column=column, known=known, model=run.model)
    part = Part("item factors", items, request.item_widths[0], None, release=release, kept=True)
    yield [replace(part, summed=partial(_summed, request, scope))], 0.01
    if schema.kind == "qos" and np.isfinite(census.dates.start):
        yield from _share_levels(run.model.transform.unscaled, census.dates, items, scope)


def _share_levels(link: Transform, dates: Dates, items: Ints, scope: _Scope) -> Task:
    """Find each service's level in the period. Reweighting turns the mean into a median."""
    shift, level = link.shift, None
    for _ in range(0 if shift is None else settings.MEDIAN_STEPS):
        (sums,) = yield from _ask(SumRequest(_levels, (link, dates, level), (4,), ()), scope)
        level = sums[:, 2] / sums[:, 1].clip(1e-9)
    summed = partial(_summed, SumRequest(_levels, (link, dates, level), (4,), ()), scope)
    release = partial(ServiceLevels, column=link.column, end=dates.end, link=shift or 0)
    yield [Part("service levels", items, 4, None, 1, release, True, summed=summed)], 0.01


def _start(
    census: Census, schema: Schema, column: int, scope: _Scope, population: Population
) -> Requests[Factorization | None]:
    """The model before a federation's first sweep. None for `success`, if no call failed."""
    source, scales = population.source, census.earlier.scales
    if schema.kind == "qos":
        rough = yield from _exactly(inference.link(schema, column), scope)
    else:
        scale = scales[column]
        rough = Transform(column, None, scale.low, scale.high - scale.low)
    transform, _ = yield from _exactly(inference.measure(source, schema, rough), scope)
    if column == len(scales) and transform.centre == 1:
        return None
    feedback = yield from _exactly(inference.count(source, transform), scope)

    # The walk of subspace iteration is linear in the counts of item pairs, so it is never exact.
    vectors = random = hyperplanes(scope.known, WIDTH, source.seed)
    catalogue, counts = census.earlier.items, feedback.popularity[:, None]
    items = catalogue.positions(scope.allowed)
    for _ in range(settings.SUBSPACE_STEPS):
        walk = partial(_walk, scattered(vectors[scope.rows], items, len(catalogue)))
        part = Part("item embedding", items, WIDTH, walk, blurred=True)
        (total,) = yield [part], 1 / settings.SUBSPACE_STEPS
        # A rare item's total is mostly noise, and is shrunk as if each user added about 1 to it.
        shrunk = total.by(scope.known) * counts**2 / (counts**2 + WIDTH * total.variance + 1e-9)
        vectors, strengths = inference.directions(shrunk, counts)
    feedback = replace(feedback, embedding=vectors * strengths)

    likelihood = inference.likelihood_of(schema, transform)
    likelihood = replace(likelihood, sweeps=min(likelihood.sweeps + 2, settings.EXACT_SWEEPS))
    embedded, features = (feedback, random[:, :0]), Features(feedback.of_items())
    return inference.start(likelihood, transform, embedded, random, population, features)


def _walk(vectors: Floats, events: Interactions) -> tuple[Floats, Floats]:
    """The direction of a user's summed vectors, for each of their items, at a norm of 1 a pair."""
    pairs = events.pairs
    summed = project(replace(pairs, values=np.ones((len(pairs), 1))), vectors)
    return np.sqrt((pairs.lengths - 1) / 2)[pairs.user], unit_rows(summed)


def _levels(
    events: Interactions, link: Transform, dates: Dates, level: Floats | None
) -> tuple[Floats]:
    """The sums of `ServiceLevels`, with robust weights about the `level` found so far."""
    value, age = link.of_events(events), np.nan_to_num(dates.end - events.times)
    weight = ~np.isnan(value) * 0.5 ** (settings.PERIOD_HALVINGS * age / (dates.end - dates.start))
    value = np.nan_to_num(value)
    robust = weight
    if level is not None:
        robust = weight / (settings.MEDIAN_WIDTH + np.abs(value - level[events.item]))
    terms = weight, robust, robust * value, robust * age / 86400
    return (np.stack([np.bincount(events.item, term, len(events.items)) for term in terms], 1),)


def _exactly(steps: Steps[R], scope: _Scope) -> Requests[R]:
    """Run a generator with each of its sums taken over the federation."""
    try:
        request = next(steps)
        while True:
            request = steps.send((yield from _ask(request, scope)))
    except StopIteration as stop:
        return stop.value


def _ask(request: SumRequest, scope: _Scope) -> Requests[Sequence[Floats]]:
    """Send a request's arrays as one flat part, with rows for the allowed items only."""
    shapes = [*((len(scope.rows), width) for width in request.item_widths), *request.other_shapes]
    sizes = [rows * width for rows, width in shapes]
    part = Part("sums of a fit", None, sum(sizes), None, summed=partial(_summed, request, scope))
    (released,) = yield [part], 0.01
    flat = np.split(released.total[0], np.cumsum(sizes)[:-1])
    arrays = [array.reshape(shape) for array, shape in zip(flat, shapes, strict=True)]
    for at in range(len(request.item_widths)):
        arrays[at] = scattered(arrays[at], scope.rows, len(scope.known))
    return arrays


def _summed(request: SumRequest, scope: _Scope, events: Interactions) -> Array:
    arrays = request.work(events.kept(_within, scope), *request.arguments)
    split = len(request.item_widths)
    sent = [*(array[scope.rows] for array in arrays[:split]), *arrays[split:]]
    return np.concatenate([array.ravel() for array in sent])


def _within(events: Interactions, scope: _Scope) -> Interactions:
    """The allowed items' events, with each pair of a short history as a user of its own.

    What a user with a few items adds can be listed for every choice of them, so exact sums of it
    would be linear in the counts of item pairs.
    """
    events = events.over(items=scope.allowed).over(items=scope.known).ordered
    if not len(pairs := events.pairs):
        return events
    apart = (pairs.lengths < _SHORTEST)[pairs.user] | (np.diff(pairs.user, prepend=-1) > 0)
    user = events.by_event(np.cumsum(apart, dtype=np.int32) - 1)
    return replace(events, users=Ids(np.arange(apart.sum())), user=user).ordered

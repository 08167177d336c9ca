"""One value column under "aggregate": the pooled fit itself, with its sums taken securely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import inference, settings
from kinhash.algorithms.factorization.contribute.pooled import PooledFit, read_pooled
from kinhash.algorithms.factorization.inference import Inference, Steps, SumRequest
from kinhash.algorithms.factorization.passes import Population, Source
from kinhash.algorithms.factorization.priors import Features
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import WIDTH, Array, Floats, Ints, scattered
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Part, Requests, Task

_LATER_SWEEPS = 5


@dataclass(frozen=True)
class _Scope:
    """The items whose rows may be summed, among those that the fit knows."""

    allowed: Ids
    known: Ids
    rows: Ints = field(compare=False)  # of the allowed items among the known


def sum_values(census: Census, schema: Schema, column: int, seed: int) -> Task:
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
    steps = _fit(census, schema, column, seed, known)
    try:
        request = next(steps)
        while True:
            request = steps.send((yield from _ask(request, scope)))
    except StopIteration as stop:
        run: Inference | None = stop.value
    if run is not None:
        request = run.item_likelihood()
        release = partial(PooledFit, column=column, known=known, model=run.model)
        part = Part("item factors", items, request.item_widths[0], None, release=release, kept=True)
        yield [replace(part, summed=partial(_summed, request, scope))], 0.01


def _fit(
    census: Census, schema: Schema, column: int, seed: int, items: Ids
) -> Steps[Inference | None]:
    scales, source = census.earlier.scales, Source(seed)
    population, earlier = Population(source), read_pooled(census.earlier, column, items)
    if earlier is not None:
        model, remote, users = earlier
        features = Features(model.feedback.of_items())
        run = Inference(model, population, features, remote, converged=census.users < users)
        yield from run.sweeps(_LATER_SWEEPS if run.converged else model.likelihood.sweeps // 2)
        return run
    if schema.kind == "qos":
        rough = yield from inference.link(schema, column)
    else:
        rough = Transform(
            column, None, scales[column].low, scales[column].high - scales[column].low
        )
    transform, _ = yield from inference.measure(source, schema, rough)
    if schema.kind == "qos" and transform.shift is None and transform.centre == 1:
        return None  # No call failed.
    random = hyperplanes(items, WIDTH, seed)
    embedded = yield from inference.embed(source, transform, random)
    features = Features(embedded[0].of_items())
    likelihood = inference.likelihood_of(schema, transform)
    likelihood = replace(likelihood, sweeps=min(likelihood.sweeps + 2, settings.EXACT_SWEEPS))
    first = inference.start(likelihood, transform, embedded, random, population, features)
    run = Inference(first, population, features)
    yield from run.sweeps(likelihood.sweeps)
    return run


def _ask(request: SumRequest, scope: _Scope) -> Requests[Sequence[Floats]]:
    """Send a request's arrays as one flat part, with rows for the allowed items only."""
    shapes = [(len(scope.rows), width) for width in request.item_widths] + list(
        request.other_shapes
    )
    sizes = [rows * width for rows, width in shapes]
    part = Part("sums of a fit", None, sum(sizes), None, summed=partial(_summed, request, scope))
    (released,) = yield [part], 0.01
    flat = np.split(released.total[0], np.cumsum(sizes)[:-1])
    arrays = [array.reshape(shape) for array, shape in zip(flat, shapes, strict=True)]
    split = len(request.item_widths)
    return [scattered(sent, scope.rows, len(scope.known)) for sent in arrays[:split]] + arrays[
        split:
    ]


def _summed(request: SumRequest, scope: _Scope, events: Interactions) -> Array:
    arrays = request.work(events.kept(_within, scope), *request.arguments)
    split = len(request.item_widths)
    sent = [*(array[scope.rows] for array in arrays[:split]), *arrays[split:]]
    return np.concatenate([array.ravel() for array in sent])


def _within(events: Interactions, scope: _Scope) -> Interactions:
    return events.over(items=scope.allowed).over(items=scope.known).ordered

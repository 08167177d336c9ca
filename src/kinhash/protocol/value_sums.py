"""One value column under "aggregate": the pooled fit itself, with its sums taken securely."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from kinhash.data.arrays import Array, Floats, Ints
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.packing import to_tensors
from kinhash.data.prior import Release
from kinhash.factoring import learning
from kinhash.factoring.layout import WIDTH
from kinhash.factoring.learning import Learner, Request, Steps
from kinhash.factoring.passes import Crowd, Source
from kinhash.factoring.pooled import pooled_name, read_pooled
from kinhash.factoring.regression import Features
from kinhash.factoring.targets import Target
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.protocol.census import Census
from kinhash.protocol.rounds import Part, Task

_MOST_SWEEPS = 20  # of two rounds each
_LATER_SWEEPS = 5


def sum_values(census: Census, schema: Schema, column: int, seed: int) -> Task:
    """The task for a column. The one after the last is QoS's `success`."""
    items = np.flatnonzero(census.allowed[:, column])
    if not len(items):
        return
    steps, name = _fit(census, schema, column, seed), pooled_name(column)
    try:
        request = next(steps)
        for step in count():
            request = steps.send((yield from _ask(request, f"{name}/{step}", census, items)))
    except StopIteration as stop:
        learner: Learner | None = stop.value
    if learner is not None:
        # Items that only earlier syncs reached keep their rows too.
        known = np.union1d(items, np.flatnonzero(learner.factors.choices.popularity))
        basis = to_tensors((census.earlier.items.take(known), learner.factors.of_items(known)))
        request = learning.likelihood(learner)
        summed = partial(_summed, request, items)
        yield [Part(name, items, request.item_widths[0], None, basis=basis, summed=summed)], 0.01


def _fit(census: Census, schema: Schema, column: int, seed: int) -> Steps[Learner | None]:
    catalogue, scales = census.earlier.items, census.earlier.scales
    source = Source(seed, items=census.allowed[:, column])
    crowd, earlier = Crowd(source), read_pooled(census.earlier, column, catalogue)
    if earlier is not None:
        factors, anchor, users = earlier
        features = Features(factors.choices.of_items())
        learner = Learner(factors, crowd, features, anchor, settled=census.users < users)
        yield from learner.sweeps(_LATER_SWEEPS if learner.settled else factors.style.sweeps // 2)
        return learner
    rough = Target(column)
    if schema.kind == "ratings":
        rough = Target(column, None, scales[column].low, scales[column].high - scales[column].low)
    target, _ = yield from learning.measure(source, schema, rough)
    if schema.kind == "qos" and target.shift is None and target.centre == 1:
        return None  # No call failed.
    random = hyperplanes(catalogue, WIDTH, seed)
    choices = yield from learning.survey(source, target, random)
    features = Features(choices.of_items())
    style = learning.style_of(schema, target)
    style = replace(style, sweeps=min(style.sweeps + 2, _MOST_SWEEPS))
    first = learning.start(style, target, choices, random, crowd, features)
    learner = Learner(first, crowd, features)
    yield from learner.sweeps(style.sweeps)
    return learner


def _ask(
    request: Request, name: str, census: Census, items: Ints
) -> Generator[tuple[list[Part], float], dict[str, Release], Sequence[Floats]]:
    """Send a request's arrays as one flat part, with rows for the allowed items only."""
    shapes = [(len(items), width) for width in request.item_widths] + list(request.other_shapes)
    sizes = [rows * width for rows, width in shapes]
    part = Part(name, None, sum(sizes), None, kept=False, summed=partial(_summed, request, items))
    released = yield [part], 0.01
    flat = np.split(released[name].total[0], np.cumsum(sizes)[:-1])
    arrays = [array.reshape(shape) for array, shape in zip(flat, shapes, strict=True)]
    for at, width in enumerate(request.item_widths):
        sent, arrays[at] = arrays[at], np.zeros((len(census.earlier.items), width))
        arrays[at][items] = sent
    return arrays


def _summed(request: Request, items: Ints, events: Interactions) -> Array:
    arrays, split = request.work(events, *request.arguments), len(request.item_widths)
    return np.concatenate(
        [a[items].ravel() for a in arrays[:split]] + [a.ravel() for a in arrays[split:]]
    )

"""The fit, as generators that ask for sums over all users.

One platform answers from its own parts, and a federation with exact sums answers by secure sum, so
both reach the same factors. The method is mean-field variational Bayes. A sweep solves for the
users, then moves the items and their prior together, with an exact line search.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinhash.algorithms.factorization import passes
from kinhash.algorithms.factorization.factors import (
    MEASUREMENTS,
    RATINGS,
    SUCCESSES,
    Choices,
    Factors,
    Side,
    Style,
    principal_axes,
    unit_rows,
)
from kinhash.algorithms.factorization.layout import ITEM_BIAS, TASTES, USER_BIAS
from kinhash.algorithms.factorization.passes import Crowd, Source, Sweep
from kinhash.algorithms.factorization.regression import Evidence, Features, Regression, column_sums
from kinhash.algorithms.factorization.targets import Target
from kinhash.data.interactions import Schema, Shards
from kinhash.kernels.arrays import WIDTH, Floats, as_rows

R = TypeVar("R")

_WALKS = 3  # steps of subspace iteration for the embedding
_VALUED_TASTES = 8  # those that start from the values
FEW_PAIRS = 30_000
_WARM_UP = 3  # sweeps before the priors' widths are learned
_MOMENTUM = 0.3
_SHIFT = 0.6  # times the geometric mean
_TINY = 1e-20


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for the sum over parts of `work(part, *arguments)`, which is a tuple of 2-D arrays."""

    work: Callable[..., tuple[Floats, ...]]
    arguments: tuple[Any, ...]
    item_widths: tuple[int, ...]  # the first arrays have a row for each item
    other_shapes: tuple[tuple[int, int], ...]


Steps: TypeAlias = Generator[Request, Sequence[Floats], R]


@dataclass(frozen=True, eq=False)
class Anchor:
    """What users who are not at hand say of the items, as a Gaussian likelihood for each place."""

    lean: Floats  # (items, WIDTH), curvature x the mean that they favour
    curvature: Floats  # (items, WIDTH)
    errors: Floats  # (items, 2), their squared errors and their number

    @staticmethod
    def of(columns: Floats) -> Anchor:
        """From the three arrays side by side."""
        parts = np.split(columns.astype(np.float32), [WIDTH, 2 * WIDTH], axis=1)
        return Anchor(*map(np.ascontiguousarray, parts))


def answered(steps: Steps[R], data: Shards) -> R:
    """Run a generator against one platform's data."""
    try:
        request = next(steps)
        while True:
            parts = data.map(request.work, *request.arguments)
            request = steps.send(reduce(lambda a, b: tuple(map(np.add, a, b)), parts))
    except StopIteration as stop:
        return stop.value


def measure(source: Source, schema: Schema, rough: Target) -> Steps[tuple[Target, int]]:
    """A column's target, and how many pairs have a value.

    `rough` is a guess at the centre and spread, which keeps the sums within their precision.
    """
    if schema.kind == "qos" and rough.column < len(schema.names):
        count, logs = (yield Request(passes.logs, (rough.column,), (), ((1, 2),)))[0][0]
        # Plain logarithms would spend the fit on the gaps between values that are all small.
        rough = Target(rough.column, _SHIFT * float(np.exp(logs / max(count, 1))))
    count, *sums = (yield Request(passes.moments, (source, rough), (), ((1, 3),)))[0][0].tolist()
    mean, square = (total / max(count, 1) for total in sums)
    centre, spread = rough.centre + mean * rough.spread, max(square - mean**2, 1e-12) ** 0.5
    if schema.kind == "qos":
        spread = max(spread, 0.1)  # Calls that all look alike today may not tomorrow.
    return replace(rough, centre=centre, spread=spread * rough.spread), round(count)


def survey(
    source: Source, target: Target, random: Floats, hidden: float = 0.0
) -> Steps[tuple[Choices, Floats]]:
    """Embed the items by who chose them, and give their first tastes by who valued them how.

    Both start from (items, WIDTH) random numbers. The `hidden` share of the values is not read.
    """
    counts, totals = yield Request(passes.census, (source, target), (1,), ((1, 2),))
    chosen = rated = random.astype(np.float32)
    for _ in range(_WALKS):
        arguments = source, target, hidden, chosen, rated
        walked = yield Request(passes.walk, arguments, (WIDTH, WIDTH), ())
        (chosen, of_choice), (rated, of_value) = (_directions(sums, counts) for sums in walked)
    usual = (
        np.log1p(counts).sum() / max(np.count_nonzero(counts), 1),
        totals[0, 1] / max(totals[0, 0], 1),
    )
    choices = Choices(counts[:, 0], chosen * of_choice, *map(float, usual))
    return choices, (rated * of_value**2)[:, :_VALUED_TASTES]


def _directions(walked: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """A walk's sums as uncorrelated columns of variance 1, and their strengths, from 1 down."""
    weights = (counts / max(counts.sum(), 1)).astype(np.float32)
    vectors = (walked / counts.clip(1)).astype(np.float32)
    vectors = (vectors - weights.T @ vectors) * (counts > 0)
    values, turn = principal_axes(((vectors * weights).T @ vectors).astype(np.float64))
    real = values > 1e-5 * values[0] + 1e-12
    vectors = vectors @ (turn * real / np.sqrt(values.clip(_TINY))).astype(np.float32)
    return vectors, ((values * real / max(values[0], _TINY)) ** 0.25).astype(np.float32)


def style_of(schema: Schema, target: Target) -> Style:
    """How a column is fitted."""
    if schema.kind != "qos":
        return RATINGS
    return SUCCESSES if target.shift is None else MEASUREMENTS


def start(
    style: Style,
    target: Target,
    surveyed: tuple[Choices, Floats],
    random: Floats,
    crowd: Crowd,
    items: Features,
) -> Factors:
    """The factors before the first sweep. Tastes start from the values, then from the choices."""
    choices, tastes = surveyed
    item_prior = Regression.start(USER_BIAS, items.group)
    side = Side.unseen(item_prior, item_prior.expected(items))
    side.variance[:] = 0
    pairs = max(float(choices.popularity.sum()), 1)
    if style.tails and pairs >= FEW_PAIRS:
        tastes = tastes[:, :0]  # They would take over the wide gaps between items from the biases.
    others = 0.55 * unit_rows(choices.embedding) + 0.05 * random
    side.mean[:, TASTES] = np.hstack([tastes, others])[:, : WIDTH - 2]
    user_prior = Regression.start(ITEM_BIAS, user_groups(choices, crowd))
    # Few pairs must first be taken as nearly exact, or one sweep would shrink all tastes away.
    precision = float(np.clip(16 * FEW_PAIRS / pairs, 1.5, 12))
    return Factors(target, style, choices, side, item_prior, user_prior, precision)


def user_groups(choices: Choices, crowd: Crowd) -> Floats:
    """The group of each user feature."""
    none = choices.of_users(np.zeros(0, dtype=np.int64), choices.embedding[:0])
    return Features([*none, *(group[:0] for group in crowd.attributes)]).group


class Learner:
    """Sweeps from some factors on. `factors` is replaced after each sweep, never changed.

    Args:
        factors: The start.
        crowd: The users.
        features: The items'.
        anchor: What other users say of the items.
        settled: The factors are a finished fit. The noise, the priors' widths and what choices say
            of a user then stay as they are, since the users at hand may be few.
    """

    def __init__(
        self,
        factors: Factors,
        crowd: Crowd,
        features: Features,
        anchor: Anchor | None = None,
        settled: bool = False,
    ) -> None:
        self.factors, self.settled = factors, settled
        self._crowd, self._features, self._anchor = crowd, features, anchor
        self._number = _WARM_UP if settled else 0
        self._expected = factors.item_prior.expected(features)
        self._last_moves: Any = 0

    def orders(self, hidden: float = 0.0) -> Sweep:
        """What the parts need for the next sweep."""
        plain = not self.settled and self._number < self.factors.style.plain_sweeps
        return Sweep(self._crowd, self.factors, hidden, self._number, plain)

    def ask(self, hidden: float = 0.0) -> Request:
        """The request for the likelihood at the present factors."""
        by_feature = len(self.factors.user_prior.group), WIDTH
        shapes = by_feature, by_feature, (1, WIDTH)
        return Request(passes.gradients, (self.orders(hidden),), (WIDTH, WIDTH, 2), shapes)

    def sweeps(self, count: int, hidden: float = 0.0) -> Steps[None]:
        """Sweep, with a share of the pairs held out."""
        for _ in range(count):
            yield from self._sweep(hidden)
            self._number += 1

    def _sweep(self, hidden: float) -> Steps[None]:
        old, anchor, features = self.factors, self._anchor, self._features
        prior, mean = old.item_prior, old.items.mean
        sums = yield self.ask(hidden)
        pull, curvature, errors, *of_users = (np.asarray(s, dtype=np.float32) for s in sums)
        if anchor is not None:
            pull = pull + anchor.lean - anchor.curvature * mean
            curvature, errors = curvature + anchor.curvature, errors + anchor.errors

        # A Newton step for each item as if its places were independent, and one for their prior.
        variance = as_rows(prior.free / (curvature + prior.precision))
        gaps, shares = mean - self._expected, prior.shares(variance)
        moves = variance * (pull - prior.precision * gaps)
        item_evidence = Evidence.of(features, gaps + moves, shares)
        gradient, step = prior.direction(item_evidence)
        shifts = features.times(step)
        fit = column_sums(shares * shifts * shifts) * prior.precision
        length = _line_search(prior, gradient, step, fit)
        step, shifts = step * length, shifts * length
        moves += (prior.free - shares) * shifts + np.float32(_MOMENTUM) * self._last_moves

        user_evidence = Evidence(*of_users)
        user_gradient, user_step = old.user_prior.direction(user_evidence)
        if self.settled:
            user_step[old.user_prior.group < len(old.choices.of_items())] = 0
        arguments = self.orders(hidden), moves, user_step
        bends, user_fit = yield Request(passes.bends, arguments, (1,), ((1, WIDTH),))
        bends = bends[:, 0].astype(np.float32)
        if anchor is not None:
            bends += _dots(anchor.curvature * moves, moves)

        # The places are not independent, so the true curvature sets how far the prior goes...
        apart = moves - shifts
        slope = np.vdot(pull, moves) - np.vdot(prior.precision * gaps, apart)
        slope -= np.vdot(prior.ridge * prior.weights, step)
        bend = (
            bends.sum()
            + np.vdot(prior.precision * apart, apart)
            + np.vdot(prior.ridge * step, step)
        )
        reach = np.float32(np.clip(slope / (bend + _TINY), 0, 1.5))
        self._expected += reach * shifts
        # ...and then how far each item does.
        slopes = _dots(pull - prior.precision * (mean - self._expected), moves)
        lengths = slopes / (bends + _dots(prior.precision * moves, moves) + np.float32(_TINY))
        self._last_moves = moves * lengths[:, None]
        mean = as_rows(mean + self._last_moves)

        # The users' rows are not at hand, so their prior takes an over-relaxed EM step.
        user_fit = user_fit.astype(np.float32) * old.user_prior.precision
        user_step *= 1.5 * _line_search(old.user_prior, user_gradient, user_step, user_fit)
        prior, user_prior = prior.moved(reach * step), old.user_prior
        trust, precision = old.items.trust, old.precision
        doubt, (misses, mass) = old.style.item_doubt, errors.T
        if not self.orders().plain:
            trust = (doubt + mass) / (doubt + misses * np.float32(precision))
        if self._number > 0 and not self.settled:
            precision = float(mass.sum() + 1) / float(misses @ trust + 1)
        if self._number >= _WARM_UP and not self.settled:
            gaps = mean - self._expected
            prior = prior.tuned(replace(item_evidence, squares=column_sums(gaps * gaps)))
            user_prior = user_prior.tuned(user_evidence)
        items = Side(mean, variance, trust)
        self.factors = replace(
            old,
            items=items,
            item_prior=prior,
            user_prior=user_prior.moved(user_step),
            precision=precision,
        )


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)


def _line_search(prior: Regression, gradient: Floats, step: Floats, fit: Floats) -> Floats:
    """For each place, the best multiple of a step whose curvature in the rows is `fit`."""
    bend = fit + (prior.ridge * step * step).sum(axis=0) + np.float32(_TINY)
    return (gradient * step).sum(axis=0) / bend


def likelihood(learner: Learner) -> Request:
    """Asks for the (items, 2 * WIDTH + 2) array that `Anchor.of` reads."""
    return Request(passes.likelihood, (learner.orders(),), (2 * WIDTH + 2,), ())

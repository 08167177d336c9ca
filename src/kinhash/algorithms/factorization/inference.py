"""Variational inference, as generators that ask for sums over all users.

One platform answers from its own parts, and a federation with exact sums answers by secure sum. A
sweep solves for the users, moves the items and their prior together with an exact line search, and
then updates the noise and the priors' precisions.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinhash.algorithms.factorization import passes, settings
from kinhash.algorithms.factorization.passes import Population, Sweep, ValueSource
from kinhash.algorithms.factorization.posterior import (
    Factorization,
    ImplicitFeedback,
    Posterior,
    unit_rows,
)
from kinhash.algorithms.factorization.priors import (
    FACTORS,
    ITEM_BIAS,
    USER_BIAS,
    Features,
    PriorStatistics,
    RegressionPrior,
    column_sums,
)
from kinhash.algorithms.factorization.settings import Likelihood
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.interactions import Schema, Shards
from kinhash.kernels.arrays import WIDTH, Floats, as_rows
from kinhash.kernels.subspace import principal_axes

R = TypeVar("R")

_TINY = 1e-20


@dataclass(frozen=True, eq=False)
class SumRequest:
    """Asks for the sum over parts of `work(part, *arguments)`, which is a tuple of 2-D arrays."""

    work: Callable[..., tuple[Floats, ...]]
    arguments: tuple[Any, ...]
    item_widths: tuple[int, ...]  # the first arrays have a row for each item
    other_shapes: tuple[tuple[int, int], ...]


Steps: TypeAlias = Generator[SumRequest, Sequence[Floats], R]


@dataclass(frozen=True, eq=False)
class ItemLikelihood:
    """What users who are not at hand say of the items, as a Gaussian likelihood for each entry."""

    natural: Floats  # (items, WIDTH): the natural parameter, precision x mean
    precision: Floats  # (items, WIDTH)
    errors: Floats  # (items, 2): their squared errors and their number

    @staticmethod
    def of(columns: Floats) -> ItemLikelihood:
        """From the three arrays side by side."""
        parts = np.split(columns.astype(np.float32), [WIDTH, 2 * WIDTH], axis=1)
        return ItemLikelihood(*map(np.ascontiguousarray, parts))


def run_on(steps: Steps[R], data: Shards) -> R:
    """Run a generator against one platform's data."""
    try:
        request = next(steps)
        while True:
            parts = data.map(request.work, *request.arguments)
            request = steps.send(reduce(lambda a, b: tuple(map(np.add, a, b)), parts))
    except StopIteration as stop:
        return stop.value


def link(schema: Schema, column: int) -> Steps[Transform]:
    """A QoS column's link."""
    if column == len(schema.names):
        return Transform(column)
    calls, logs = (yield SumRequest(passes.logs, (column,), (), ((1, 2),)))[0][0]
    return Transform(column, settings.LOG_SHIFT * float(np.exp(logs / max(calls, 1))))


def measure(source: ValueSource, schema: Schema, rough: Transform) -> Steps[tuple[Transform, int]]:
    """A column's transform, and how many pairs have a value.

    `rough` has the link, and a guess at the centre and spread that keeps the sums precise.
    """
    pairs, *sums = (yield SumRequest(passes.moments, (source, rough), (), ((1, 3),)))[0][0].tolist()
    mean, square = (total / max(pairs, 1) for total in sums)
    centre, spread = rough.centre + mean * rough.spread, max(square - mean**2, 1e-12) ** 0.5
    if schema.kind == "qos":
        spread = max(spread, 0.1)  # Calls that all look alike today may not tomorrow.
    return replace(rough, centre=centre, spread=spread * rough.spread), round(pairs)


def count(source: ValueSource, transform: Transform) -> Steps[ImplicitFeedback]:
    """The implicit feedback, still without an embedding."""
    counts, totals = yield SumRequest(passes.census, (source, transform), (1,), ((1, 2),))
    popularity = float(np.log1p(counts).sum() / max(np.count_nonzero(counts), 1))
    length = float(totals[0, 1] / max(totals[0, 0], 1))
    return ImplicitFeedback(counts[:, 0], counts[:, :0], popularity, length)


def embed(
    source: ValueSource, transform: Transform, random: Floats, held_out: float = 0.0
) -> Steps[tuple[ImplicitFeedback, Floats]]:
    """The items' eigenvectors by who chose them, and by who valued them how.

    Both come by subspace iteration from (items, WIDTH) random numbers.
    """
    feedback = yield from count(source, transform)
    counts = feedback.popularity[:, None]
    chosen = rated = random.astype(np.float32)
    for _ in range(settings.SUBSPACE_STEPS):
        arguments = source, transform, held_out, chosen, rated
        walked = yield SumRequest(passes.walk, arguments, (WIDTH, WIDTH), ())
        (chosen, of_choice), (rated, of_value) = (directions(sums, counts) for sums in walked)
    feedback = replace(feedback, embedding=chosen * of_choice)
    return feedback, (rated * of_value**2)[:, : settings.SPECTRAL_FACTORS]


def directions(walked: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """A walk's sums as uncorrelated columns of variance 1, and their strengths, from 1 down."""
    weights = (counts / max(counts.sum(), 1)).astype(np.float32)
    vectors = (walked / counts.clip(1)).astype(np.float32)
    vectors = (vectors - weights.T @ vectors) * (counts > 0)
    values, turn = principal_axes(((vectors * weights).T @ vectors).astype(np.float64))
    real = values > 1e-5 * values[0] + 1e-12
    vectors = vectors @ (turn * real / np.sqrt(values.clip(_TINY))).astype(np.float32)
    return vectors, ((values * real / max(values[0], _TINY)) ** 0.25).astype(np.float32)


def likelihood_of(schema: Schema, transform: Transform) -> Likelihood:
    """A column's noise model."""
    if schema.kind != "qos":
        return settings.RATINGS
    return settings.SUCCESSES if transform.shift is None else settings.MEASUREMENTS


def start(
    likelihood: Likelihood,
    transform: Transform,
    embedded: tuple[ImplicitFeedback, Floats],
    random: Floats,
    population: Population,
    items: Features,
) -> Factorization:
    """The model before the first sweep. Factors start from the values, then from the embedding."""
    feedback, spectral = embedded
    item_prior = RegressionPrior.start(USER_BIAS, items.group)
    rows = Posterior.unseen(item_prior, item_prior.expected(items))
    rows.variance[:] = 0
    if likelihood.inverse_dof and feedback.popularity.sum() >= settings.FEW_PAIRS:
        spectral = spectral[:, :0]  # They would take the wide gaps between items from the biases.
    others = settings.EMBEDDING_START * unit_rows(feedback.embedding) + 0.05 * random
    rows.mean[:, FACTORS] = np.hstack([spectral, others])[:, : WIDTH - 2]
    user_prior = RegressionPrior.start(ITEM_BIAS, user_groups(feedback, population))
    precision = settings.FIRST_PRECISION
    return Factorization(transform, likelihood, feedback, rows, item_prior, user_prior, precision)


def user_groups(feedback: ImplicitFeedback, population: Population) -> Floats:
    """The group of each user feature."""
    none = feedback.of_users(np.zeros(0, dtype=np.int64), feedback.embedding[:0])
    return Features([*none, *(group[:0] for group in population.attributes)]).group


class Inference:
    """One run of sweeps. `model` is replaced after each sweep, never changed.

    Args:
        model: The start.
        population: The users.
        features: The items'.
        remote: What other users say of the items.
        converged: The model is a finished fit. Its hyperparameters then stay as they are, since
            the users at hand may be few.
    """

    def __init__(
        self,
        model: Factorization,
        population: Population,
        features: Features,
        remote: ItemLikelihood | None = None,
        converged: bool = False,
    ) -> None:
        self.model, self.converged = model, converged
        self._population, self._features, self.remote = population, features, remote
        self._number = settings.WARM_UP if converged else 0
        self._expected = model.item_prior.expected(features)
        self._last_moves: Any = 0

    def orders(self, held_out: float = 0.0) -> Sweep:
        """What the parts need for the next sweep."""
        gaussian = not self.converged and self._number < self.model.likelihood.gaussian_sweeps
        return Sweep(self._population, self.model, held_out, self._number, gaussian)

    def item_likelihood(self) -> SumRequest:
        """Asks for the (items, 2 * WIDTH + 2) array that `ItemLikelihood.of` reads."""
        return SumRequest(passes.item_likelihood, (self.orders(),), (2 * WIDTH + 2,), ())

    def sweeps(self, number: int, held_out: float = 0.0) -> Steps[None]:
        """Sweep, with a share of the pairs held out."""
        for _ in range(number):
            yield from self._sweep(self.orders(held_out))
            self._number += 1

    def _sweep(self, orders: Sweep) -> Steps[None]:
        old, remote, features = self.model, self.remote, self._features
        prior, mean = old.item_prior, old.items.mean
        by_feature = len(old.user_prior.group), WIDTH
        shapes = by_feature, by_feature, (1, WIDTH)
        sums = yield SumRequest(passes.gradients, (orders,), (WIDTH, WIDTH, 2), shapes)
        gradient, curvature, errors, *of_users = (np.asarray(s, dtype=np.float32) for s in sums)
        if remote is not None:
            gradient = gradient + remote.natural - remote.precision * mean
            curvature, errors = curvature + remote.precision, errors + remote.errors

        # A diagonal Newton step for each item, and one for the weights of their prior.
        variance = as_rows(prior.free / (curvature + prior.precision))
        gaps, shares = mean - self._expected, prior.shares(variance)
        moves = variance * (gradient - prior.precision * gaps)
        item_statistics = PriorStatistics.of(features, gaps + moves, shares)
        step = prior.direction(item_statistics)
        shifts = features.times(step)
        length = prior.best_length(item_statistics, step, column_sums(shares * shifts * shifts))
        step, shifts = step * length, shifts * length
        moves += (prior.free - shares) * shifts + np.float32(settings.MOMENTUM) * self._last_moves

        user_statistics = PriorStatistics(*of_users)
        user_step = old.user_prior.direction(user_statistics)
        if self.converged:
            user_step[old.user_prior.group < len(old.feedback.of_items())] = 0
        arguments = orders, moves, user_step
        along, user_along = yield SumRequest(passes.curvatures, arguments, (1,), ((1, WIDTH),))
        along = along[:, 0].astype(np.float32)
        if remote is not None:
            along += _dots(remote.precision * moves, moves)

        # The Hessian is not diagonal, so the true curvature sets how far the prior goes...
        apart = moves - shifts
        slope = np.vdot(gradient, moves) - np.vdot(prior.precision * gaps, apart)
        slope -= np.vdot(prior.ridge * prior.weights, step)
        total = along.sum() + np.vdot(prior.precision * apart, apart)
        total += np.vdot(prior.ridge * step, step)
        reach = np.float32(np.clip(slope / (total + _TINY), 0, settings.OVER_RELAXATION))
        self._expected += reach * shifts
        # ...and then how far each item does.
        slopes = _dots(gradient - prior.precision * (mean - self._expected), moves)
        lengths = slopes / (along + _dots(prior.precision * moves, moves) + np.float32(_TINY))
        self._last_moves = moves * lengths[:, None]
        mean = as_rows(mean + self._last_moves)

        # The users' rows are not at hand, so their prior takes an over-relaxed EM step.
        prior, user_prior = prior.moved(reach * step), old.user_prior
        length = user_prior.best_length(user_statistics, user_step, user_along.astype(np.float32))
        user_step *= settings.OVER_RELAXATION * length
        item_precision, precision = old.items.noise_precision, old.precision
        pseudo_pairs, (squares, mass) = old.likelihood.item_noise_prior, errors.T
        if not orders.gaussian:
            item_precision = (pseudo_pairs + mass) / (pseudo_pairs + squares * precision)
        if self._number > 0 and not self.converged:
            precision = float(mass.sum() + 1) / float(squares @ item_precision + 1)
        if self._number >= settings.WARM_UP and not self.converged:
            gaps = mean - self._expected
            prior = prior.tuned(replace(item_statistics, squares=column_sums(gaps * gaps)))
            user_prior = user_prior.tuned(user_statistics)
        self.model = replace(
            old,
            items=Posterior(mean, variance, item_precision),
            item_prior=prior,
            user_prior=user_prior.moved(user_step),
            precision=precision,
        )


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)

"""Variational inference from sums over users, which each part of the data supplies.

A sweep solves for the users, moves the items and their prior with an exact line search, and then
updates the noise and the priors' precisions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kinhash.algorithms.factorization import passes, settings
from kinhash.algorithms.factorization.passes import Population, Sweep, ValueSource
from kinhash.algorithms.factorization.posterior import Factorization, ImplicitFeedback, Posterior
from kinhash.algorithms.factorization.priors import (
    FACTORS,
    ITEM_BIAS,
    USER_BIAS,
    Features,
    PriorStatistics,
    RegressionPrior,
    column_sums,
)
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.interactions import Shards
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import WIDTH, Floats, as_rows, new_rows
from kinhash.kernels.subspace import principal_axes

_TINY = np.float32(1e-20)
_SUBSPACE_STEPS = 3  # More change nothing.


class ItemLikelihood(NamedTuple):
    """What other members' users say of the items, as a Gaussian likelihood for each entry."""

    natural: Floats  # (items, WIDTH): the natural parameter, precision x mean
    precision: Floats  # (items, WIDTH)
    rows: Floats  # (items, WIDTH): the posterior means by this alone, from which a fit starts


def summed(data: Shards, work: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Each array of a pass, summed over the parts."""
    return reduce(lambda one, other: tuple(map(np.add, one, other)), data.map(work, *arguments))


def standardised(data: Shards, source: ValueSource, rough: Transform) -> tuple[Transform, int]:
    """A column's transform, and how many pairs have a value, or 1.

    `rough` has the link, and a guess at the centre and spread that keeps the sums precise.
    """
    pairs, *sums = summed(data, passes.moments, source, rough)
    mean, square = (float(total) / max(pairs, 1) for total in sums)
    centre, spread = rough.centre + mean * rough.spread, max(square - mean**2, 1e-12) ** 0.5
    if data.schema.kind == "qos":  # Calls that all look alike today may not tomorrow.
        spread = max(spread, settings.JITTER)
    return replace(rough, centre=centre, spread=spread * rough.spread), max(int(pairs), 1)


def start(
    data: Shards, source: ValueSource, transform: Transform, held_out: float, seed: int
) -> Factorization:
    """The model before the first sweep, with both priors still to be `regrouped` by feature.

    Subspace iteration finds the items' eigenvectors by who chose them, which are features, and by
    who valued them how, from which the factors start.
    """
    counts, sums, mass, users, lengths = summed(data, passes.census, source, transform, held_out)
    chosen = rated = hyperplanes(data.items, WIDTH, seed).astype(np.float32)
    for _ in range(_SUBSPACE_STEPS):
        walked = summed(data, passes.walk, source, transform, held_out, chosen, rated)
        (chosen, of_choice), (rated, of_value) = (_directions(one, counts) for one in walked)
    usual = float(np.log1p(counts).sum() / max(np.count_nonzero(counts), 1))
    feedback = ImplicitFeedback(counts, chosen * of_choice, usual, float(lengths / max(users, 1)))

    mean = new_rows(len(counts))
    mean[:, ITEM_BIAS], mean[:, USER_BIAS] = sums / (mass + 1), 1
    factors = rated * of_value**2 + feedback.embedding / settings.FIRST_PRECISION**0.5
    mean[:, FACTORS] = factors[:, : WIDTH - 2]
    items = Posterior(mean, new_rows(len(mean)), np.ones(len(mean), dtype=np.float32))
    priors = RegressionPrior.start(USER_BIAS), RegressionPrior.start(ITEM_BIAS)
    return Factorization(transform, feedback, items, *priors, settings.FIRST_PRECISION)


def _directions(walked: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """A walk's sums as uncorrelated columns of variance 1, and their strengths, from 1 down."""
    counts = counts[:, None].astype(np.float32)
    weights, vectors = counts / max(counts.sum(), 1), walked / counts.clip(1)
    vectors = (vectors - weights.T @ vectors) * (counts > 0)
    values, turn = principal_axes(((vectors * weights).T @ vectors).astype(np.float64))
    real = values > 1e-5 * values[0] + 1e-12
    vectors = vectors @ (turn * real / np.sqrt(values.clip(_TINY))).astype(np.float32)
    return vectors, ((values * real / max(values[0], _TINY)) ** 0.25).astype(np.float32)


@dataclass(eq=False)
class Inference:
    """One run of sweeps. `model` is replaced after each sweep, never changed."""

    model: Factorization
    population: Population
    attributes: list[Any]  # the items'
    remote: ItemLikelihood | None = None
    gaussian_sweeps: int = 0  # Discounting outliers sooner would hide what explains them.
    # The model is a finished fit, whose hyperparameters stay as they are.
    converged: bool = False

    def __post_init__(self) -> None:
        model, feedback = self.model, self.model.feedback
        self._features = Features([*feedback.of_items(), *self.attributes])
        nobody = feedback.of_users(np.arange(0), feedback.embedding[:0])
        users = Features([*nobody, *(group[:0] for group in self.population.attributes)])
        mean = as_rows(model.items.mean)
        mean[:, USER_BIAS] = 1  # A polish may have damped it.
        self.model = replace(
            model,
            items=replace(model.items, mean=mean),
            item_prior=model.item_prior.regrouped(self._features.group),
            user_prior=model.user_prior.regrouped(users.group),
        )
        self._expected = self.model.item_prior.expected(self._features)
        self._number = int(self.converged)

    def orders(self, held_out: float = 0.0) -> Sweep:
        """What the parts need for the next sweep."""
        gaussian = self._number < self.gaussian_sweeps
        return Sweep(self.population, self.model, held_out, self._number, gaussian)

    def sweep(self, data: Shards, times: int, held_out: float = 0.0) -> None:
        """Sweep some times, with a share of the pairs held out."""
        for _ in range(times):
            self._sweep(data, self.orders(held_out))
            self._number += 1

    def _sweep(self, data: Shards, orders: Sweep) -> None:
        old, features = self.model, self._features
        prior, user_prior, mean = old.item_prior, old.user_prior, old.items.mean
        gradient, curvature, squares, mass, *of_users = summed(data, passes.gradients, orders)
        if self.remote:
            gradient += self.remote.natural - self.remote.precision * mean
            curvature += self.remote.precision

        # A diagonal Newton step for each item, and one for the weights of their prior.
        gaps = mean - self._expected
        tails = prior.tails(gaps, old.items.variance) if data.schema.kind == "qos" else 1
        pull = prior.precision * tails
        variance = as_rows(prior.free / (curvature + pull))
        moves, shares = variance * (gradient - pull * gaps), prior.free - variance * pull
        statistics = PriorStatistics.of(features, (gaps + moves) * tails, shares * tails)
        step = prior.direction(statistics)
        shifts = features.times(step)
        length = prior.best_length(statistics, step, column_sums(shares * shifts * shifts))
        prior, shifts = prior.moved(step * length), shifts * length
        self._expected += shifts
        moves += (prior.free - shares) * shifts

        user_statistics = PriorStatistics(*of_users)
        user_step = user_prior.direction(user_statistics)
        along, user_along = summed(data, passes.curvatures, orders, moves, user_step)
        user_step = user_step * user_prior.best_length(user_statistics, user_step, user_along)

        # The Hessian is not diagonal, so the true curvature sets how far each item goes.
        stiffness = pull + (self.remote.precision if self.remote else 0)
        slopes = _dots(gradient - pull * (mean - self._expected), moves)
        lengths = slopes / (along + _dots(stiffness * moves, moves) + _TINY)
        mean = as_rows(mean + moves * lengths[:, None])

        item_precision, precision = old.items.noise_precision, old.precision
        if self.population.source.is_success:
            # A flaky service's calls are at least as noisy as coin tosses.
            rates = old.transform.natural(mean[:, ITEM_BIAS]).clip(0, 1)
            tosses = precision * rates * (1 - rates) / old.transform.spread**2
            item_precision = (1 / tosses.clip(1)).astype(np.float32)
        elif not orders.gaussian:
            pseudo_pairs = settings.PRIOR_COUNT
            item_precision = (pseudo_pairs + mass) / (pseudo_pairs + squares * precision)
        if self._number > 0 and not self.converged:
            precision = float(mass.sum() + 1) / float(squares @ item_precision + 1)
        if self._number >= settings.PATIENCE and not self.converged:
            gaps = mean - self._expected
            prior = prior.tuned(statistics._replace(squares=column_sums(gaps * gaps * tails)))
            user_prior = user_prior.tuned(user_statistics)
        items, user_prior = Posterior(mean, variance, item_precision), user_prior.moved(user_step)
        self.model = Factorization(old.transform, old.feedback, items, prior, user_prior, precision)


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->i", left, right)

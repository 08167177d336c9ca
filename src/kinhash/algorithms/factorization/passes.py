"""What each part of the users adds up for a fit. Every pass returns arrays to be summed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from kinhash.algorithms.factorization import kernels, settings
from kinhash.algorithms.factorization.matrix import Matrix
from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.priors import Features, PriorStatistics
from kinhash.algorithms.factorization.transform import Transform, freshness, pair_weights
from kinhash.data.fingerprints import fingerprints
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Floats, as_rows, new_rows


@dataclass(frozen=True, eq=False)
class Adjusted:
    """Other values for some calls, in units of the link. NaN keeps a call out of the fit."""

    fingerprints: Array  # ascending
    values: Floats

    def of_events(self, events: Interactions, link: Transform) -> Floats:
        wanted = fingerprints(events.ordered)
        at = np.searchsorted(self.fingerprints, wanted).clip(max=len(self.values) - 1)
        return np.where(self.fingerprints[at] == wanted, self.values[at], link.of_events(events))


@dataclass(frozen=True)
class ValueSource:
    """Which pairs a fit reads. A part keeps its matrix for as long as the token stays."""

    seed: int = 0
    fading: Callable[[Interactions], Floats] | None = field(default=None, compare=False)
    adjusted: Adjusted | None = field(default=None, compare=False)
    is_success: bool = False
    token: UUID = field(default_factory=uuid4)


@dataclass(frozen=True)
class Population:
    """What is known of the users of one run of sweeps. A part keeps their rows between sweeps."""

    source: ValueSource
    ids: Ids | None = field(default=None, compare=False)  # whom the next two describe
    attributes: tuple[Any, ...] = field(default=(), compare=False)
    start: Posterior | None = field(default=None, compare=False)
    token: UUID = field(default_factory=uuid4)


@dataclass(frozen=True, eq=False)
class Sweep:
    """One sweep's orders."""

    population: Population
    model: Factorization
    held_out: float  # the share of pairs held out
    number: int
    gaussian: bool  # all pairs count alike, whatever the likelihood

    @property
    def inverse_dof(self) -> np.float32:
        return np.float32(0 if self.gaussian else self.model.transform.inverse_dof)


def logs(part: Interactions, column: int) -> tuple[int, float]:
    """How many positive measurements there are, and the sum of their logarithms."""
    values = part.values[:, column]
    most = part.schema.bounds[column][1] if part.schema.bounds else np.inf
    values = values[values > 0].clip(max=most)
    return len(values), np.log(values).sum()


def moments(part: Interactions, source: ValueSource, transform: Transform) -> tuple[Any, ...]:
    """The number of pairs with a value, and the values' sum and sum of squares."""
    values, weights = part.kept(_values, source, transform.unscaled)
    values = (values[weights > 0] - transform.centre) / transform.spread
    return len(values), values.sum(), values @ values


def _values(part: Interactions, source: ValueSource, transform: Transform) -> tuple[Floats, Floats]:
    adjusted = source.adjusted.of_events(part, transform) if source.adjusted else None
    return transform.of_pairs(part, source.fading and source.fading(part), adjusted)


class _Values:
    """A part's matrix of one column."""

    def __init__(self, part: Interactions, source: ValueSource, transform: Transform) -> None:
        values, measurements = part.kept(_values, source, transform.unscaled)
        standard = (values - transform.centre) / transform.spread * (measurements > 0)
        self.matrix = Matrix(part.pairs, standard)
        self._for_users = self._for_items = pair_weights(measurements.astype(np.float32))
        if source.fading:
            fresh = freshness(part, source.fading(part))
            self._for_users = pair_weights((measurements / fresh).astype(np.float32))
        self._users = mix(part.users.hashes + np.uint64(source.seed % 2**64))
        self._items, self._held_out = part.items.hashes, -1.0

    def hold_out(self, share: float) -> Matrix:
        """The matrix with a share of its pairs, chosen by their ids, held out."""
        if share != self._held_out:
            pairs, shown = self.matrix.pairs, np.ones(len(self._for_users), dtype=bool)
            if share:
                lots = np.repeat(self._users, pairs.lengths)
                lots *= (self._items | np.uint64(1))[pairs.item]
                shown = (lots >= np.uint64(share * 2**64)) | (self._for_users == 0)
            self._held_out, self.held = share, np.flatnonzero(~shown)
            self.matrix.weigh(self._for_users * shown, self._for_items * shown)
        return self.matrix


def census(
    part: Interactions, source: ValueSource, transform: Transform, held_out: float
) -> tuple[Any, ...]:
    """For each item, its popularity, its weighted sum of values and their weight. Then the number
    of users, and the sum of log(1 + their length)."""
    matrix = part.kept(_Values, source, transform).hold_out(held_out)
    lines, lengths = matrix.by_item, matrix.pairs.lengths
    of_items = lines.rows.lengths, lines.row_sums(lines.value * lines.weight), lines.mass
    return *of_items, np.count_nonzero(lengths), np.log1p(lengths).sum()


def walk(
    part: Interactions,
    source: ValueSource,
    transform: Transform,
    held_out: float,
    chosen: Floats,
    rated: Floats,
) -> tuple[Floats, Floats]:
    """For each item, the sum over its users of the mean of their items' vectors.

    For the vectors `rated`, both steps are weighed by the pairs' values.
    """
    matrix = part.kept(_Values, source, transform).hold_out(held_out)
    lengths = matrix.pairs.lengths.clip(1).astype(np.float32)[:, None]

    def walked(vectors: Floats, valued: bool) -> Floats:
        return matrix.by_item.sums(matrix.by_user.sums(vectors, valued) / lengths, valued)

    return walked(chosen, valued=False), walked(rated, valued=True)


class _Users:
    """A part's users during a run. A worker that lacks them solves for them afresh."""

    def __init__(self, part: Interactions, population: Population) -> None:
        self._population, self._ids = population, part.users
        self.rows: Posterior | None = None
        self.swept = -1

    def begin(self, matrix: Matrix, model: Factorization) -> Posterior:
        population, prior, feedback = self._population, model.user_prior, model.feedback
        at = np.arange(0) if population.ids is None else population.ids.positions(self._ids)
        groups = feedback.of_users(matrix.pairs.lengths, matrix.by_user.sums(feedback.embedding))
        self.features = Features([*groups, *(group[at] for group in population.attributes)])
        self.rows = Posterior.unseen(prior, prior.expected(self.features))
        if population.start is not None:
            self.rows.put(np.arange(len(at)), population.start.take(at))
        self.ridges = new_rows(len(matrix.by_item))
        return self.rows


def _solved(part: Interactions, sweep: Sweep) -> tuple[Matrix, _Users, Posterior, Floats]:
    """The part with its users moved to fit the sweep's items, and the users' prior means."""
    model, prior = sweep.model, sweep.model.user_prior
    matrix = part.kept(_Values, sweep.population.source, model.transform).hold_out(sweep.held_out)
    users, lines = part.kept(_Users, sweep.population), matrix.by_user
    solves = steps = 1  # The items move on in each sweep, so exact users would be wasted.
    if users.rows is None and sweep.number > 0:  # They have missed sweeps, and must catch up.
        solves, steps = (6 if sweep.population.start is None else 2), 2
    rows = users.rows or users.begin(matrix, model)
    expected, squares = prior.expected(users.features), np.empty(len(lines), dtype=np.float32)
    own, pseudo_pairs = rows.arrays, settings.PRIOR_COUNT
    for _ in range(solves):
        task = expected, prior.precision, prior.free, steps, squares
        lines.run(kernels.solve, own, model.item_arrays(), sweep.inverse_dof, task)
        if not sweep.gaussian and not sweep.population.source.is_success:
            rows.noise_precision[:] = (pseudo_pairs + lines.mass) / (pseudo_pairs + squares)
    return matrix, users, rows, expected


def gradients(part: Interactions, sweep: Sweep) -> tuple[Floats, ...]:
    """Solve for the users. Then give the items' likelihood, and the users' prior's statistics."""
    matrix, users, rows, expected = _solved(part, sweep)
    model, lines = sweep.model, matrix.by_item
    slopes, curvatures = new_rows(len(lines)), new_rows(len(lines))
    squares = np.empty(len(lines), dtype=np.float32)
    sides = model.item_arrays(), rows.arrays
    out = slopes, curvatures, users.ridges, squares
    lines.run(kernels.gradients, *sides, sweep.inverse_dof, out)
    users.swept = sweep.number
    shares = model.user_prior.shares(rows.variance)
    found = PriorStatistics.of(users.features, rows.mean - expected, shares)
    return slopes, curvatures, squares, lines.mass, *found


def curvatures(
    part: Interactions, sweep: Sweep, moves: Floats, step: Floats
) -> tuple[Floats, Floats]:
    """The curvature along each item's move, and along a step of the users' prior."""
    users = part.kept(_Users, sweep.population)
    if users.swept != sweep.number:
        gradients(part, sweep)
    assert users.rows is not None
    matrix = part.kept(_Values, sweep.population.source, sweep.model.transform).matrix
    lines, found = matrix.by_item, np.empty(len(moves), dtype=np.float32)
    lines.run(kernels.curvatures_along, users.rows.mean, users.ridges, as_rows(moves), found)
    shifts = users.features.times(step)
    return found, (matrix.by_user.mass[None] > 0).astype(np.float32) @ (shifts * shifts)


def validate(part: Interactions, sweep: Sweep) -> Floats:
    """Four rows for the held-out pairs, or else for all that have a value: their values, their
    predictions, their errors' scales and their items."""
    matrix, _, rows, _ = _solved(part, sweep)
    held = part.kept(_Values, sweep.population.source, sweep.model.transform).held
    held = held if sweep.held_out else np.flatnonzero(matrix.by_user.weight)
    user = np.searchsorted(matrix.pairs.starts, held, side="right") - 1
    users, items = rows.take(user), sweep.model.items.take(matrix.pairs.item[held])
    predicted = np.einsum("ij,ij->i", users.mean, items.mean)
    scale = np.sqrt(sweep.model.variances(users, items).sum(axis=0))
    return np.stack([matrix.by_user.value[held], predicted, scale, matrix.pairs.item[held]])


def user_rows(part: Interactions, sweep: Sweep) -> tuple[Ids, Posterior]:
    """The users' rows for the sweep's items."""
    return part.users, _solved(part, sweep)[2]

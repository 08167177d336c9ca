"""What each part of the users adds up for a fit. Every pass returns arrays to be summed."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kinhash.algorithms.factorization import kernels
from kinhash.algorithms.factorization.factors import Choices, Factors, Side
from kinhash.algorithms.factorization.matrix import Matrix
from kinhash.algorithms.factorization.regression import Evidence, Features
from kinhash.algorithms.factorization.targets import Target, freshness, pair_weights
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints, as_rows, new_rows


def _token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Source:
    """Which pairs a fit reads. A part keeps its matrix for as long as the token stays."""

    seed: int = 0
    fading: Callable[[Interactions], Floats] | None = field(default=None, compare=False)
    token: str = field(default_factory=_token)


@dataclass(frozen=True)
class Crowd:
    """What is known of the users of one run of sweeps. A part keeps their rows between sweeps."""

    source: Source
    ids: Ids | None = field(default=None, compare=False)  # whom the next two describe
    attributes: tuple[Any, ...] = field(default=(), compare=False)
    start: Side | None = field(default=None, compare=False)
    token: str = field(default_factory=_token)

    def anew(self) -> Crowd:
        """The same users, for another run."""
        return replace(self, token=_token())


@dataclass(frozen=True, eq=False)
class Sweep:
    """One sweep's orders."""

    crowd: Crowd
    factors: Factors
    hidden: float  # the share of pairs held out
    number: int
    plain: bool  # all pairs count alike

    @property
    def tails(self) -> np.float32:
        return np.float32(0 if self.plain else self.factors.style.tails)


def logs(part: Interactions, column: int) -> tuple[Floats]:
    """How many positive measurements there are, and the sum of their logarithms."""
    values = part.values[:, column]
    values = values[values > 0]
    return (np.array([[len(values), np.log(values).sum()]]),)


def moments(part: Interactions, source: Source, target: Target) -> tuple[Floats]:
    """The number of pairs with a value, and the values' sum and sum of squares."""
    values, weights = part.kept(_values, source, Target(target.column, target.shift))
    values = (values[weights > 0] - target.centre) / target.spread
    return (np.array([[len(values), values.sum(), values @ values]]),)


def _values(part: Interactions, source: Source, target: Target) -> tuple[Floats, Floats]:
    return target.of_pairs(part, source.fading and source.fading(part))


class _Values:
    """A part's matrix of one target."""

    def __init__(self, part: Interactions, source: Source, target: Target) -> None:
        values, measurements = part.kept(_values, source, Target(target.column, target.shift))
        standard = (values - target.centre) / target.spread * (measurements > 0)
        self.matrix = Matrix(part.pairs, standard)
        self._for_users = self._for_items = pair_weights(measurements.astype(np.float32))
        if source.fading:
            fresh = freshness(part, source.fading(part))
            self._for_users = pair_weights((measurements / fresh).astype(np.float32))
        self._users = mix(part.users.hashes + np.uint64(source.seed % 2**64))
        self._items, self._hidden = part.items.hashes, -1.0
        self.held: Ints = np.arange(0)

    def hide(self, share: float) -> Matrix:
        """The matrix with a share of its pairs, chosen by their ids, held out."""
        if share != self._hidden:
            pairs, shown = self.matrix.pairs, np.ones(len(self._for_users), dtype=bool)
            self._hidden, self.held = share, np.arange(0)
            if share:
                lots = np.repeat(self._users, pairs.lengths)
                lots *= (self._items | np.uint64(1))[pairs.item]
                self.held = np.flatnonzero(
                    (lots < np.uint64(share * 2**64)) & (self._for_users > 0)
                )
            shown[self.held] = False
            self.matrix.weigh(self._for_users * shown, self._for_items * shown)
        return self.matrix


def census(part: Interactions, source: Source, target: Target) -> tuple[Floats, Floats]:
    """Each item's popularity; the number of users, and the sum of log(1 + their length)."""
    matrix = part.kept(_Values, source, target).matrix
    lengths = matrix.pairs.lengths
    totals = [np.count_nonzero(lengths), np.log1p(lengths).sum()]
    return matrix.popularity[:, None].astype(np.float64), np.array([totals])


def walk(
    part: Interactions, source: Source, target: Target, hidden: float, chosen: Floats, rated: Floats
) -> tuple[Floats, Floats]:
    """For each item, the sum over its users of the mean of their items' vectors.

    For the vectors `rated`, both steps are weighed by the pairs' values.
    """
    matrix = part.kept(_Values, source, target).hide(hidden)
    lengths = matrix.pairs.lengths.clip(1).astype(np.float32)[:, None]

    def walked(vectors: Floats, valued: bool) -> Floats:
        return matrix.by_item.sums(matrix.by_user.sums(vectors, valued) / lengths, valued)

    return walked(chosen, valued=False), walked(rated, valued=True)


class _Users:
    """A part's users during a run. A worker that lacks them solves for them afresh."""

    def __init__(self, part: Interactions, crowd: Crowd) -> None:
        self._crowd, self._ids = crowd, part.users
        self.rows: Side | None = None
        self.swept = -1

    def begin(self, matrix: Matrix, choices: Choices, sweep: Sweep) -> Side:
        crowd, prior = self._crowd, sweep.factors.user_prior
        at = np.arange(0) if crowd.ids is None else crowd.ids.positions(self._ids)
        groups = choices.of_users(matrix.pairs.lengths, matrix.by_user.sums(choices.embedding))
        self.features = Features([*groups, *(group[at] for group in crowd.attributes)])
        self.rows = Side.unseen(prior, prior.expected(self.features))
        if crowd.start is not None:
            self.rows.put(np.arange(len(at)), crowd.start.take(at))
        self.blurs = new_rows(len(matrix.by_item))
        return self.rows


def _solved(part: Interactions, sweep: Sweep) -> tuple[Matrix, _Users, Side, Floats]:
    """The part with its users moved to fit the sweep's items, and the users' prior means."""
    factors, prior = sweep.factors, sweep.factors.user_prior
    matrix = part.kept(_Values, sweep.crowd.source, factors.target).hide(sweep.hidden)
    users, lines = part.kept(_Users, sweep.crowd), matrix.by_user
    solves = 1
    if users.rows is None and sweep.number > 0:  # They have missed sweeps, and must catch up.
        solves = 6 if sweep.crowd.start is None else 2
    rows = users.rows or users.begin(matrix, factors.choices, sweep)
    expected, misses = prior.expected(users.features), np.empty(len(lines), dtype=np.float32)
    own, doubt = _kernel_side(rows), factors.style.user_doubt
    for _ in range(solves):
        task = expected, prior.precision, prior.free, 2, misses
        lines.run(kernels.solve, lines.entries, own, factors.against(), sweep.tails, *task)
        if not sweep.plain:
            rows.trust[:] = (doubt + matrix.user_mass) / (doubt + misses)
    return matrix, users, rows, expected


def _kernel_side(side: Side) -> tuple[Floats, Floats, Floats]:
    return side.mean, side.variance, side.trust


def gradients(part: Interactions, sweep: Sweep) -> tuple[Floats, ...]:
    """Solve for the users. Then give the items' likelihood, and the users' prior's evidence."""
    matrix, users, rows, expected = _solved(part, sweep)
    factors, lines = sweep.factors, matrix.by_item
    pulls, curvatures = new_rows(len(lines)), new_rows(len(lines))
    misses = np.empty(len(lines), dtype=np.float32)
    sides = factors.against(), _kernel_side(rows)
    lines.run(
        kernels.gradients,
        lines.entries,
        *sides,
        sweep.tails,
        pulls,
        curvatures,
        users.blurs,
        misses,
    )
    users.swept = sweep.number
    found = Evidence.of(
        users.features, rows.mean - expected, factors.user_prior.shares(rows.variance)
    )
    errors = np.stack([misses, matrix.item_mass], axis=1)
    return pulls, curvatures, errors, found.gaps, found.shares, found.squares


def likelihood(part: Interactions, sweep: Sweep) -> tuple[Floats]:
    """What these users say of the items, in a form that can be added to what others say."""
    pulls, curvatures, errors, *_ = gradients(part, sweep)
    return (np.hstack([pulls + curvatures * sweep.factors.items.mean, curvatures, errors]),)


def bends(part: Interactions, sweep: Sweep, moves: Floats, step: Floats) -> tuple[Floats, Floats]:
    """The curvature along each item's move, and along a step of the users' prior."""
    users = part.kept(_Users, sweep.crowd)
    if users.swept != sweep.number:
        gradients(part, sweep)
    assert users.rows is not None
    matrix = part.kept(_Values, sweep.crowd.source, sweep.factors.target).matrix
    lines, found = matrix.by_item, np.empty(len(moves), dtype=np.float32)
    lines.run(kernels.bends, lines.entries, users.rows.mean, users.blurs, as_rows(moves), found)
    shifts = users.features.times(step)
    return found[:, None], (matrix.user_mass[None] > 0).astype(np.float32) @ (shifts * shifts)


def held_out(part: Interactions, sweep: Sweep) -> Floats:
    """Three rows: the held-out pairs' values, their predictions, and their errors' scales."""
    matrix, _, rows, _ = _solved(part, sweep)
    held = part.kept(_Values, sweep.crowd.source, sweep.factors.target).held
    user = np.searchsorted(matrix.pairs.starts, held, side="right") - 1
    users, items = rows.take(user), sweep.factors.items.take(matrix.pairs.item[held])
    predicted = np.einsum("ij,ij->i", users.mean, items.mean)
    return np.stack([matrix.by_user.value[held], predicted, sweep.factors.spread(users, items)])


def user_rows(part: Interactions, sweep: Sweep) -> tuple[Ids, Side]:
    """The users' rows for the sweep's items."""
    return part.users, _solved(part, sweep)[2]

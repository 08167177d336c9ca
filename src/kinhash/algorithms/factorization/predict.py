"""Predicting one value: a factorisation fitted on the platform's data, alone and with any prior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.transform import Transform, freshness, pair_weights
from kinhash.caching import cached_property
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.threads import in_blocks
from kinhash.schema import stored

# The probabilities at which the errors' distribution is kept.
LEVELS = (np.arange(400) + 0.5) / 400
NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS.tolist()])
Shape: TypeAlias = Callable[[Floats | float], Floats]  # an error's quantile function
_BLOCK = 2048  # pairs whose rows stay in the processor's cache


@stored("model", "users", "offsets", "errors", "limits", "shared", "swept", "measured")
@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted value. All that it gives is standard; `transform` turns it back."""

    model: Factorization
    users: Posterior
    offsets: Floats | None  # (users, WIDTH): what attributes add to a user's prior mean
    errors: Floats  # the quantiles at `LEVELS` of held-out error / its expected scale
    limits: tuple[float, float]  # the least and the greatest value, in its own unit
    shared: bool  # whether the prior passed the check on held-out pairs
    swept: int  # how many events the items have taken in
    measured: Mask  # (items,): whether any value, here or at another member, stands behind it

    @property
    def transform(self) -> Transform:
        return self.model.transform

    @cached_property
    def unknown_user(self) -> Posterior:
        """The row of a user of whom nothing is known."""
        return self.model.fold_in(np.arange(0), np.zeros(0), np.zeros(0))[0]

    @cached_property
    def _new_item(self) -> Posterior:
        return self.model.of_items(np.array([-1])).items

    def visitor(
        self, at: int, events: Interactions, fading: Floats | None, values: Floats | None = None
    ) -> tuple[Posterior, Floats]:
        """`Factorization.fold_in` for one user's events. `at` is their position, or -1."""
        values, measurements = self.transform.of_pairs(events, fading, values)
        offset = self.offsets[at] if self.offsets is not None and at >= 0 else 0
        weights = pair_weights(measurements / freshness(events, fading))
        return self.model.fold_in(events.pairs.item, values, weights, offset)

    def of_pairs(self, user: Ints, item: Ints) -> Floats:
        """Predictions for single pairs, where -1 stands for an unknown user or item."""

        def predicted(user: Ints, item: Ints) -> Floats:
            users, items = self.users.mean.take(user, 0), self.model.items.mean.take(item, 0)
            if min(user.min(), item.min()) < 0:
                users[user < 0], items[item < 0] = self.unknown_user.mean, self._new_item.mean
            return np.einsum("ij,ij->i", users, items)

        return _in_blocks(predicted, user, item, np.empty(len(user)))

    def variances_of_pairs(self, user: Ints, item: Ints) -> Floats:
        """`Factorization.variances` for each of `of_pairs`."""

        def variances(user: Ints, item: Ints) -> Floats:
            users, items = self.users.take(user), self.model.items.take(item)
            if min(user.min(), item.min()) < 0:
                users.put(np.flatnonzero(user < 0), self.unknown_user)
                items.put(np.flatnonzero(item < 0), self._new_item)
            return self.model.variances(users, items)

        return _in_blocks(variances, user, item, np.empty((2, len(user))))


def _in_blocks(work: Callable[[Ints, Ints], Floats], user: Ints, item: Ints, out: Floats) -> Floats:
    def fill(start: int, stop: int) -> None:
        out[..., start:stop] = work(user[start:stop], item[start:stop])

    in_blocks(fill, len(user), _BLOCK)
    return out


@dataclass(frozen=True, eq=False)
class Predictive:
    """The predictive distribution of some cells' next value, in standard units."""

    centre: Floats
    errors: Shape  # of the model's error, which further values would reduce
    error_scale: Floats
    jitter: Shape  # of a call's own noise
    jitter_scale: Floats

    @property
    def scale(self) -> Floats:
        return np.hypot(self.error_scale, self.jitter_scale)

    def quantile(self, level: Floats | float) -> Floats:
        """The two sources' quantiles add as deviations do, which is exact for normal ones."""
        error = self.errors(level) * self.error_scale
        jitter = self.jitter(level) * self.jitter_scale
        square = error * np.abs(error) + jitter * np.abs(jitter)
        return self.centre + np.sign(square) * np.sqrt(np.abs(square))

    def chance_under(self, limit: float) -> Floats:
        """The inverse of `quantile`, by bisection."""
        level = np.full(len(self.centre), 0.5)
        for step in range(2, 13):
            level += np.where(self.quantile(level) <= limit, 1, -1) * 0.5**step
        return level


def at_level(shape: Floats, level: Floats | float) -> Floats:
    """The quantile of a distribution that is kept at `LEVELS`."""
    return np.asarray(np.interp(level, LEVELS, shape))


def between_levels(shapes: Floats, centres: Floats, centre: Floats) -> Shape:
    """For each cell, the mixture of the two shapes whose `centres` enclose its own."""
    share, row = np.modf(np.interp(centre, centres, np.arange(len(centres))))
    below, above = row.astype(np.int64), np.ceil(row + share).astype(np.int64)

    def shape(level: Floats | float) -> Floats:
        column = np.clip(np.multiply(level, len(LEVELS)).astype(np.int64), 0, len(LEVELS) - 1)
        return (1 - share) * shapes[below, column] + share * shapes[above, column]

    return shape


def similarity_vectors(rows: Floats, others: Floats) -> Floats:
    """One side's rows, stretched so that their dot products are those of their predictions."""
    values, vectors = np.linalg.eigh(others.T.astype(np.float64) @ others / len(others))
    return ((rows - rows.mean(axis=0)) @ (vectors * np.sqrt(values.clip(0)))).astype(np.float32)


def group_medians(group: Array, values: Floats) -> Floats:
    """For each value, the median of its group."""
    _, number, counts = np.unique(group, return_inverse=True, return_counts=True)
    ordered, starts = values[np.lexsort((values, number))], np.cumsum(counts) - counts
    return ((ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2)[number]


def quantiles(errors: Floats, groups: int = 1) -> Floats:
    """The errors' quantiles at `LEVELS`, drawn toward the normal ones where the errors are few.

    Several `groups` of errors share that pull, which would else widen each one's shorter tail.
    """
    if not len(errors):
        return NORMAL
    share = len(errors) / (len(errors) + settings.PRIOR_COUNT / groups)
    return share * np.quantile(errors, LEVELS, method="weibull") + (1 - share) * NORMAL

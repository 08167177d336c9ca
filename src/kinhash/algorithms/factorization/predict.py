"""Predicting one value: a factorisation fitted on the platform's data, alone and with any prior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from kinhash.algorithms.factorization.posterior import Factorization, Posterior
from kinhash.algorithms.factorization.transform import freshness, pair_weights
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.threads import in_blocks
from kinhash.schema import stored

# The probabilities at which the errors' distribution is kept.
LEVELS = (np.arange(400) + 0.5) / 400
_BLOCK = 2048  # pairs whose rows stay in the processor's cache


@stored("model", "users", "offsets", "errors", "limits", "shared", "swept")
@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted value. All that it gives is standard; `model.transform` turns it back."""

    model: Factorization
    users: Posterior
    offsets: Floats | None  # (users, WIDTH): what attributes add to a user's prior mean
    errors: Floats  # the quantiles at `LEVELS` of held-out error / its expected scale
    limits: tuple[float, float]  # of any answer, in the value's own unit
    shared: bool  # whether the prior passed the check on held-out pairs
    swept: int  # how many events the items have taken in

    @cached_property
    def unknown_user(self) -> Posterior:
        """The row of a user of whom nothing is known."""
        return self.model.fold_in(np.arange(0), np.zeros(0), np.zeros(0))[0]

    @cached_property
    def _new_item(self) -> Posterior:
        return self.model.of_items(np.array([-1])).items

    def visitor(
        self, at: int, events: Interactions, fading: Floats | None
    ) -> tuple[Posterior, Floats]:
        """`Factorization.fold_in` for one user's events. `at` is their position, or -1."""
        values, measurements = self.model.transform.of_pairs(events, fading)
        offset = self.offsets[at] if self.offsets is not None and at >= 0 else 0
        weights = pair_weights(measurements / freshness(events, fading))
        return self.model.fold_in(events.pairs.item, values, weights, offset)

    def of_all(self, users: Floats) -> Floats:
        """Users x items predictions from the users' means."""
        return users @ self.model.items.mean.T

    def of_pairs(self, user: Ints, item: Ints) -> Floats:
        """Predictions for single pairs, where -1 stands for an unknown user or item."""

        def predicted(user: Ints, item: Ints) -> Floats:
            users, items = self.users.mean.take(user, 0), self.model.items.mean.take(item, 0)
            if min(user.min(), item.min()) < 0:
                users[user < 0], items[item < 0] = self.unknown_user.mean, self._new_item.mean
            return np.einsum("ij,ij->i", users, items)

        return _in_blocks(predicted, user, item)

    def scale_of_pairs(self, user: Ints, item: Ints) -> Floats:
        """The scale of the error of each of `of_pairs`."""

        def scale(user: Ints, item: Ints) -> Floats:
            users, items = self.users.take(user), self.model.items.take(item)
            if min(user.min(), item.min()) < 0:
                users.put(np.flatnonzero(user < 0), self.unknown_user)
                items.put(np.flatnonzero(item < 0), self._new_item)
            return self.model.scale(users, items)

        return _in_blocks(scale, user, item)


def _in_blocks(work: Callable[[Ints, Ints], Floats], user: Ints, item: Ints) -> Floats:
    found = np.empty(len(user))

    def fill(start: int, stop: int) -> None:
        found[start:stop] = work(user[start:stop], item[start:stop])

    in_blocks(fill, len(user), _BLOCK)
    return found


def similarity_vectors(rows: Floats, others: Floats) -> Floats:
    """One side's rows, stretched so that their dot products are those of their predictions."""
    values, vectors = np.linalg.eigh(others.T.astype(np.float64) @ others / len(others))
    return ((rows - rows.mean(axis=0)) @ (vectors * np.sqrt(values.clip(0)))).astype(np.float32)


def quantiles(errors: Floats) -> Floats:
    """The errors' quantiles at `LEVELS`, drawn toward the normal ones where the errors are few."""
    normal = np.array([NormalDist().inv_cdf(level) for level in LEVELS.tolist()])
    if not len(errors):
        return normal
    share = len(errors) / (len(errors) + 30)
    return share * np.quantile(errors, LEVELS, method="weibull") + (1 - share) * normal

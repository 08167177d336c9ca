"""A fitted factorisation, and what can be asked of it in plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.priors import Features, RegressionPrior
from kinhash.algorithms.factorization.transform import Transform
from kinhash.kernels.arrays import Floats, Ints, as_rows
from kinhash.schema import stored


@stored("mean", "variance", "noise_precision")
@dataclass(frozen=True, eq=False)
class Posterior:
    """The variational posterior of users' or items' rows."""

    mean: Floats  # float32 (rows, WIDTH)
    variance: Floats  # float32 (rows, WIDTH)
    noise_precision: Floats  # float32 (rows,): tau_u or tau_i, which multiply the common tau

    @staticmethod
    def unseen(prior: RegressionPrior, expected: Floats) -> Posterior:
        """Rows of which only the prior's means are known."""
        variance = as_rows(np.broadcast_to(prior.free / prior.precision, expected.shape))
        return Posterior(as_rows(expected), variance, np.ones(len(expected), dtype=np.float32))

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats]:
        return self.mean, self.variance, self.noise_precision

    def take(self, rows: Ints) -> Posterior:
        return Posterior(*(array.take(rows, 0) for array in self.arrays))

    def put(self, rows: Ints, source: Posterior) -> None:
        """Overwrite some rows. Only for a posterior that is still being made."""
        self.mean[rows], self.variance[rows], self.noise_precision[rows] = source.arrays


@stored("popularity", "embedding", "usual_popularity", "usual_length")
@dataclass(frozen=True, eq=False)
class ImplicitFeedback:
    """Features from who chose what, whatever the values were, as in SVD++ (Koren 2008)."""

    popularity: Floats  # (items,)
    embedding: Floats  # float32 (items, WIDTH): leading eigenvectors of who chose what
    usual_popularity: float  # the mean of log(1 + popularity)
    usual_length: float  # the mean of log(1 + a user's number of items)

    def of_items(self) -> list[Floats]:
        """Groups of item features."""
        return _groups(self.popularity, self.usual_popularity, self.embedding)

    def of_users(self, lengths: Ints, summed: Floats) -> list[Floats]:
        """Groups of user features, from the sums of their items' embeddings."""
        return _groups(lengths, self.usual_length, summed)


def _groups(counts: Floats, usual: float, vectors: Floats) -> list[Floats]:
    size = (np.log1p(counts) - usual) * (counts > 0)  # Being new says nothing of a row.
    return [np.ones((len(size), 1)), size[:, None], unit_rows(vectors)]


def unit_rows(vectors: Floats) -> Floats:
    """Each row scaled to length 1. A zero row stays."""
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-12))[:, None]


@stored("transform", "feedback", "items", "item_prior", "user_prior", "precision")
@dataclass(frozen=True, eq=False)
class Factorization:
    """All that does not belong to one user: any user's row follows from it and their values."""

    transform: Transform
    feedback: ImplicitFeedback
    items: Posterior
    item_prior: RegressionPrior
    user_prior: RegressionPrior
    precision: float  # tau

    def of_items(self, at: Ints, attributes: Sequence[Any] = ()) -> Factorization:
        """For the items at these positions. One at -1 is new, and starts from the prior."""
        known, old = at >= 0, self.feedback
        feedback = replace(
            old, popularity=old.popularity[at] * known, embedding=old.embedding[at] * known[:, None]
        )
        features = Features([*feedback.of_items(), *attributes])
        items = Posterior.unseen(
            self.item_prior, self.item_prior.regrouped(features.group).expected(features)
        )
        items.put(np.flatnonzero(known), self.items.take(at[known]))
        return replace(self, feedback=feedback, items=items)

    def item_arrays(self) -> tuple[Floats, Floats, Floats]:
        """The items as the kernels take them, with tau in their noise precision."""
        mean, variance, precision = self.items.arrays
        return mean, variance, precision * np.float32(self.precision)

    def variances(self, users: Posterior, items: Posterior) -> Floats:
        """Two rows: for each pair of rows, the variance of their product and that of the noise."""
        noise = 1 / (self.precision * users.noise_precision * items.noise_precision)
        return np.stack([product_variance(users, items), noise])

    def variances_of_all(self, users: Posterior) -> Floats:
        """`variances` as a (2, users, items) array."""
        mean, variance, precision = self.item_arrays()
        product = (users.mean**2 + users.variance) @ variance.T + users.variance @ (mean**2).T
        return np.stack([product, 1 / np.outer(users.noise_precision, precision)])

    def fold_in(
        self, item: Ints, value: Floats, weight: Floats, offset: Floats | float = 0
    ) -> tuple[Posterior, Floats]:
        """One user's row from their pairs, without compiling anything.

        Args:
            item: The user's items.
            value: Their standard values.
            weight: Their weights, 0 for a pair without a value.
            offset: What the user's attributes add to the prior's mean.

        Returns:
            The row, and (pairs, WIDTH) how far each pair moved it from the prior's mean.
        """
        prior, items = self.user_prior, self.items.take(item)
        tails, pseudo_pairs = self.transform.inverse_dof, settings.PRIOR_COUNT
        summed = self.feedback.embedding[item].sum(axis=0, keepdims=True)
        features = Features(self.feedback.of_users(np.array([len(item)]), summed))
        expected, free = prior.expected(features) + offset, prior.free[0]
        means, residual = items.mean * free.astype(np.float64), value - items.mean @ expected[0]
        item_precision, robust, precision = self.precision * items.noise_precision, weight, 1.0
        for _ in range(6 if tails else 2):
            w = robust * item_precision * precision
            ridge = w @ items.variance
            hessian = (means.T * w) @ means + np.diag(ridge + prior.precision[0])
            inverse = np.linalg.inv(hessian)
            mean = expected + inverse @ ((w * residual) @ means - ridge * expected[0] * free)
            user = Posterior(mean, (free / hessian.diagonal())[None], np.array([precision]))
            square = (value - items.mean @ mean[0]) ** 2 + product_variance(user, items)
            square *= item_precision
            robust = weight * (1 + tails) / (1 + tails * precision * square)
            precision = (pseudo_pairs + weight.sum()) / (pseudo_pairs + robust @ square)
        user = Posterior(user.mean.astype(np.float32), user.variance, np.array([precision]))
        return user, (w * residual)[:, None] * means @ inverse


def product_variance(users: Posterior, items: Posterior) -> Floats:
    """The posterior variance of x . v, row by row."""
    variance: Floats = np.einsum("...j,...j->...", users.mean**2 + users.variance, items.variance)
    return variance + np.einsum("...j,...j->...", users.variance, items.mean**2)

"""A fitted factorisation, and what can be asked of it in plain NumPy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.algorithms.factorization.regression import Features, Regression
from kinhash.algorithms.factorization.targets import Target
from kinhash.kernels.arrays import Floats, Ints, as_rows
from kinhash.schema import stored


@stored("tails", "user_doubt", "item_doubt", "sweeps")
@dataclass(frozen=True)
class Style:
    """How noisy a kind of value is taken to be, and how long it takes to learn."""

    tails: float  # 1 / Student's degrees of freedom; 0 is Gaussian
    user_doubt: float  # a user's own noise level counts for as much as the usual at this many pairs
    item_doubt: float
    sweeps: int

    @property
    def plain_sweeps(self) -> int:
        """For this long, all pairs count alike. Doubting outliers sooner hides the patterns that
        would have explained them."""
        return self.sweeps // 2 if self.tails else 2


RATINGS = Style(tails=0.0, user_doubt=30, item_doubt=100, sweeps=10)
MEASUREMENTS = Style(tails=0.15, user_doubt=10, item_doubt=12, sweeps=40)
SUCCESSES = Style(tails=0.0, user_doubt=1e4, item_doubt=1e4, sweeps=16)


@stored("mean", "variance", "trust")
@dataclass(frozen=True, eq=False)
class Side:
    """The posterior of users' or items' rows."""

    mean: Floats  # float32 (rows, WIDTH)
    variance: Floats  # float32 (rows, WIDTH)
    trust: Floats  # float32 (rows,); a factor of the noise's precision

    @staticmethod
    def unseen(prior: Regression, expected: Floats) -> Side:
        """Rows of which only their features are known."""
        variance = as_rows(np.broadcast_to(prior.free / prior.precision, expected.shape))
        return Side(as_rows(expected), variance, np.ones(len(expected), dtype=np.float32))

    def take(self, rows: Ints) -> Side:
        return Side(self.mean.take(rows, 0), self.variance.take(rows, 0), self.trust.take(rows))

    def put(self, rows: Ints, source: Side) -> None:
        """Overwrite some rows. Only for a side that is still being made."""
        self.mean[rows], self.variance[rows] = source.mean, source.variance
        self.trust[rows] = source.trust


@stored("popularity", "embedding", "usual_popularity", "usual_length")
@dataclass(frozen=True, eq=False)
class Choices:
    """What the mere choice of items says, whatever the values were."""

    popularity: Floats  # (items,)
    embedding: Floats  # float32 (items, WIDTH): leading eigenvectors of who chose what
    usual_popularity: float  # the mean of log(1 + popularity)
    usual_length: float  # the mean of log(1 + a user's number of items)

    def of_items(self) -> list[Floats]:
        """Groups of item features."""
        # Nobody has chosen a new item yet, which says nothing of it.
        size = (np.log1p(self.popularity) - self.usual_popularity) * (self.popularity > 0)
        return _groups(size, self.embedding)

    def of_users(self, lengths: Ints, summed: Floats) -> list[Floats]:
        """Groups of user features, from the sums of their items' embeddings."""
        # Having no items says nothing of a user.
        return _groups((np.log1p(lengths) - self.usual_length) * (lengths > 0), summed)


def _groups(size: Floats, vectors: Floats) -> list[Floats]:
    return [np.ones((len(size), 1)), size[:, None], unit_rows(vectors)]


def principal_axes(gram: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors, strongest first, with signs that do not depend on the LAPACK."""
    values, axes = np.linalg.eigh(gram)
    return values[::-1], (axes * np.sign(axes.sum(axis=0)))[:, ::-1]


def unit_rows(vectors: Floats) -> Floats:
    """Each row scaled to length 1. A zero row stays."""
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-12))[:, None]


@stored("target", "style", "choices", "items", "item_prior", "user_prior", "precision")
@dataclass(frozen=True, eq=False)
class Factors:
    """All that does not belong to one user: any user's row follows from it and their values."""

    target: Target
    style: Style
    choices: Choices
    items: Side
    item_prior: Regression
    user_prior: Regression
    precision: float  # of the noise

    def of_items(self, at: Ints) -> Factors:
        """For the items at these positions. One at -1 is new, and starts from the prior."""
        known, old = at >= 0, self.choices
        choices = replace(
            old, popularity=old.popularity[at] * known, embedding=old.embedding[at] * known[:, None]
        )
        features = Features(choices.of_items())
        items = Side.unseen(self.item_prior, self.item_prior.expected(features))
        items.put(np.flatnonzero(known), self.items.take(at[known]))
        return replace(self, choices=choices, items=items)

    def against(self) -> tuple[Floats, Floats, Floats]:
        """The item side as the kernels take it, with the noise's precision in its trust."""
        return self.items.mean, self.items.variance, self.items.trust * np.float32(self.precision)

    def spread(self, users: Side, items: Side) -> Floats:
        """The scale of the error of predicting each pair of rows."""
        noise = 1 / (self.precision * users.trust * items.trust)
        return np.sqrt(noise + _doubt(users, items))

    def spread_of_all(self, users: Side) -> Floats:
        """`spread` as a users x items array."""
        items = self.items
        doubt = (users.mean**2 + users.variance) @ items.variance.T
        doubt += users.variance @ (items.mean**2).T
        return np.sqrt(1 / np.outer(self.precision * users.trust, items.trust) + doubt)

    def fold_in(
        self, item: Ints, value: Floats, weight: Floats, lean: Floats | float = 0
    ) -> tuple[Side, Floats]:
        """One user's row from their pairs, without compiling anything.

        Args:
            item: The user's items.
            value: Their standard values.
            weight: Their weights, 0 for a pair without a value.
            lean: What the user's attributes add to the prior's mean.

        Returns:
            The row, and (pairs, WIDTH) how far each pair moved it from the prior's mean.
        """
        prior, style, items = self.user_prior, self.style, self.items.take(item)
        summed = self.choices.embedding[item].sum(axis=0, keepdims=True)
        features = Features(self.choices.of_users(np.array([len(item)]), summed))
        expected = prior.expected(features) + lean
        user, free, strength = Side.unseen(prior, expected), prior.free[0], prior.precision[0]
        means, surprise = items.mean * free.astype(np.float64), value - items.mean @ expected[0]
        base, share, trust = self.precision * items.trust, weight, 1.0
        for _ in range(6 if style.tails else 2):
            w = share * base * trust
            blur = w @ items.variance
            hessian = (means.T * w) @ means + np.diag(blur + strength)
            inverse = np.linalg.inv(hessian)
            mean = expected + inverse @ ((w * surprise) @ means - blur * expected[0] * free)
            user = Side(mean, (free / hessian.diagonal())[None], np.array([trust]))
            miss = base * ((value - items.mean @ mean[0]) ** 2 + _doubt(user, items))
            share = weight * (1 + style.tails) / (1 + style.tails * trust * miss)
            trust = (style.user_doubt + weight.sum()) / (style.user_doubt + share @ miss)
        user = Side(user.mean.astype(np.float32), user.variance, np.array([trust]))
        return user, (w * surprise)[:, None] * means @ inverse


def _doubt(users: Side, items: Side) -> Any:
    """The variance of the rows' product."""
    squares = users.mean**2 + users.variance
    doubt = np.einsum("...j,...j->...", squares, items.variance)
    return doubt + np.einsum("...j,...j->...", users.variance, items.mean**2)

"""Errors of predictions and quality of lists, on arrays."""

import numpy as np

from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.sparse import Pairs, find
from kinhash.scoring.intervals import Score


def mean_of(values: Floats, user: Ints, users: int) -> Score:
    """The mean of one value a case. `user` gives each case's position among `users` users."""
    return Score(np.bincount(user, values, users), np.bincount(user, minlength=users))


def mae(errors: Floats, user: Ints, users: int) -> Score:
    """The mean absolute error."""
    return mean_of(np.abs(errors), user, users)


def rmse(errors: Floats, user: Ints, users: int) -> Score:
    """The root of the mean squared error."""
    squares = mean_of(np.square(errors), user, users)
    return Score(squares.totals, squares.counts, root=True)


def hits(lists: Ints, relevant: Pairs) -> Mask:
    """Which places of `lists` (users x n, negative for no item) hold one of the user's items."""
    hit, users = np.zeros(lists.shape, dtype=bool), np.flatnonzero(relevant.lengths)
    hit[users] = find(relevant.starts, relevant.item, users[:, None], lists[users]) >= 0
    return hit


def ndcg(hit: Mask, relevant: Ints) -> Score:
    """nDCG with binary gains, over the users whose number of `relevant` items is not 0."""
    places = hit.shape[1]
    discounts = 1 / np.log2(np.arange(places) + 2)
    ideal = np.cumsum(discounts)[relevant.clip(1, places) - 1]
    return Score((hit * discounts).sum(axis=1) / ideal, np.sign(relevant))


def recall(hit: Mask, relevant: Ints) -> Score:
    """The share of a user's `relevant` items that their list holds."""
    return Score(hit.sum(axis=1) / relevant.clip(1), np.sign(relevant))


def coverage(lists: Ints, items: int) -> Score:
    """The share of the catalogue that is in anyone's list. It is kept item by item."""
    return Score(np.sign(np.bincount(lists[lists >= 0], minlength=items)), np.ones(items))

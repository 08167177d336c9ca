"""Similar users and items by an exact scan of the rows, for models with no measure of their own."""

import numpy as np

from kinhash.algorithms.neighbours.settings import SHRINKAGE
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints


def like_user(data: Interactions, events: Interactions) -> Floats:
    """Each user's similarity to the one who has these events, NaN where they share no item."""
    (users, items, values), own = data.kept(_entries), events.wanted().pairs.measured()
    target = own.item, _centred(data, own.values[:, 0])
    return _cosines(users, items, values, target, (len(data.users), len(data.items)))


def like_item(data: Interactions, item: int) -> Floats:
    """Each item's similarity to this one, NaN where they share no user."""
    users, items, values = data.kept(_entries)
    target = users[items == item], values[items == item]
    return _cosines(items, users, values, target, (len(data.items), len(data.users)))


def _entries(data: Interactions) -> tuple[Ints, Ints, Floats]:
    pairs = data.wanted().pairs.measured()
    return pairs.user, pairs.item, _centred(data, pairs.values[:, 0])


def _centred(data: Interactions, values: Floats) -> Floats:
    """Values less the data's mean, or ones where all that counts is who has what."""
    mean = data.kept(_mean)
    return np.ones(len(values)) if mean is None else values - mean


def _mean(data: Interactions) -> float | None:
    values = data.pairs.measured().values
    return None if data.schema.kind == "implicit" or not np.ptp(values) else float(values.mean())


def _cosines(
    row: Ints, column: Ints, values: Floats, target: tuple[Ints, Floats], shape: tuple[int, int]
) -> Floats:
    """Of each row of a sparse matrix with a target's columns and values."""
    (rows, columns), (at, given) = shape, target
    own = np.full(columns, np.nan)
    own[at] = given
    products = own[column] * values
    shared = ~np.isnan(products)
    overlap = np.bincount(row[shared], minlength=rows)
    norms = np.sqrt(np.bincount(row, values**2, rows) * (given @ given)).clip(1e-300)
    cosines = np.bincount(row[shared], products[shared], rows) / norms
    return np.where(overlap > 0, cosines * overlap / (overlap + SHRINKAGE), np.nan)

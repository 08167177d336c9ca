"""Similar users and items by an exact scan of the rows, for models with no measure of their own."""

import numpy as np

from kinhash.algorithms.neighbours.settings import SHRINKAGE
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints


def like_user(data: Interactions, user: int) -> Floats:
    """Each user's similarity to this one, NaN where they share no item."""
    users, items, values = data.kept(_entries)
    return _cosines(users, items, values, user, len(data.users), len(data.items))


def like_item(data: Interactions, item: int) -> Floats:
    """Each item's similarity to this one, NaN where they share no user."""
    users, items, values = data.kept(_entries)
    return _cosines(items, users, values, item, len(data.items), len(data.users))


def _entries(data: Interactions) -> tuple[Ints, Ints, Floats]:
    pairs = data.wanted().pairs.measured()
    values = np.ones(len(pairs))
    if data.schema.kind != "implicit" and np.ptp(pairs.values) > 0:
        values = pairs.values[:, 0] - pairs.values.mean()
    return pairs.user, pairs.item, values


def _cosines(
    row: Ints, column: Ints, values: Floats, target: int, rows: int, columns: int
) -> Floats:
    own = np.full(columns, np.nan)
    own[column[row == target]] = values[row == target]
    products = own[column] * values
    shared = ~np.isnan(products)
    overlap = np.bincount(row[shared], minlength=rows)
    norms = np.sqrt(np.bincount(row, values**2, rows)).clip(1e-150)
    cosines = np.bincount(row[shared], products[shared], rows) / (norms * norms[target])
    return np.where(overlap > 0, cosines * overlap / (overlap + SHRINKAGE), np.nan)

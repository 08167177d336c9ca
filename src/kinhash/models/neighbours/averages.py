"""How a paper's model turns neighbours, biases and released totals into values."""

import numpy as np

from kinhash.algorithms.neighbours.averaging import Links, average
from kinhash.algorithms.neighbours.received import Centring
from kinhash.algorithms.neighbours.refining import from_standard
from kinhash.algorithms.neighbours.settings import AVERAGE_DAMPING, DAMPING
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.models.neighbours.pool import Pools
from kinhash.models.state import State


def as_published(
    state: State[Pools],
    column: int,
    links: Links,
    departure: Floats | float,
    zeros: bool,
    at: Pairs | None,
) -> Floats:
    """The neighbours' mean: targets x items, or a flat array `at` some entries.

    `departure` is what the released profiles add, and `zeros` is `average`'s.
    """
    pool = state.learned.pools[column]
    means = average(links, pool.rows, zeros=zeros, at=at)
    if pool.profiles is None:
        return means
    item = np.arange(len(state.data.items)) if at is None else at.item
    means = np.where(np.isnan(means), state.item_averages(item, column), means)
    return pool.profiles.blend(means, item, departure)


def refined(
    state: State[Pools],
    column: int,
    links: Links,
    departure: Floats | float,
    user_bias: Floats,
    at: Pairs | None,
) -> Floats:
    """The same from the biases and the neighbours' residuals."""
    pool = state.learned.pools[column]
    centring = pool.basis.centring
    assert centring is not None
    standard = average(links, pool.rows, AVERAGE_DAMPING * DAMPING[centring.kind], at=at)
    if pool.profiles is not None:
        standard = np.nan_to_num(standard) + pool.profiles.slope(centring) * departure
    standard += user_bias[:, None] if at is None else user_bias[at.user]
    standard += centring.item_bias if at is None else centring.item_bias[at.item]
    return _values(state, column, centring, standard)


def without_neighbours(state: State[Pools], user: Ints, item: Ints, column: int) -> Floats:
    """The item's average, or with `refine` the biases. An unknown user or item is -1."""
    pool = state.learned.pools[column]
    if (centring := pool.basis.centring) is None or centring.kind == "implicit":
        own = state.item_averages(item, column)
        if pool.profiles is None:
            return own
        return np.where(item >= 0, pool.profiles.blend(own, item, 0.0), own)
    standard = np.append(pool.bias, 0)[pool.rows_of(user)] + np.append(centring.item_bias, 0)[item]
    return _values(state, column, centring, standard)


def _values(state: State[Pools], column: int, centring: Centring, standard: Floats) -> Floats:
    """Standard scores as values, within the range that has been seen or agreed."""
    low, high = state.averages.low[column], state.averages.high[column]
    return from_standard(centring, standard).clip(min(low, centring.low), max(high, centring.high))

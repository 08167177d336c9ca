"""How a paper's model turns neighbours, biases and released totals into values."""

import numpy as np

from kinhash.algorithms.neighbours.averaging import Links, average
from kinhash.algorithms.neighbours.received import Centring
from kinhash.algorithms.neighbours.refining import from_standard
from kinhash.algorithms.neighbours.settings import DAMPING
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.models.neighbours.pool import Pools
from kinhash.models.state import State


def with_neighbours(
    state: State[Pools],
    column: int,
    links: Links,
    user_bias: Floats,
    departure: Floats | float,
    damping: float,
    zeros: bool,
    at: Pairs | None,
) -> Floats:
    """Targets x items predictions, or a flat array of those `at` some entries.

    `departure` is what the released profiles add to each. `damping` is the share of `DAMPING` for
    refined averages, and `zeros` counts a neighbour who lacks an item as a 0.
    """
    pool, implicit = state.learned.pools[column], state.data.schema.kind == "implicit"
    item = np.arange(len(state.data.items)) if at is None else at.item
    if (centring := pool.basis.centring) is None or implicit:
        means = average(links, pool.rows, zeros=implicit or zeros, at=at)
        if pool.profiles is None:
            return means
        means = np.where(np.isnan(means), state.item_averages(item, column), means)
        return pool.profiles.blend(means, item, departure)
    standard = average(links, pool.rows, damping * DAMPING[centring.kind], at=at)
    if pool.profiles is not None:
        standard = np.nan_to_num(standard) + pool.profiles.slope(centring) * departure
    standard += user_bias[:, None] if at is None else user_bias[at.user]
    return _values(state, column, centring, standard + centring.item_bias[item])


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

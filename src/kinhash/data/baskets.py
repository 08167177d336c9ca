"""Which of a user's events form a basket, and in what order the baskets came."""

import numpy as np

from kinhash.kernels.arrays import Array, Floats, Ints


def steps(user: Ints, time: Floats, sequence: Ints | None, order: Array | None) -> Ints:
    """Each event's basket, counted from 0 for its user, from the columns of `Interactions`."""
    time = np.nan_to_num(time, nan=-np.inf)
    keys = [user, time]
    if sequence is not None:
        keys.append(np.where(np.isfinite(time), 0, sequence))
    if order is not None and sequence is not None:
        # An order stands where its first row does.
        basket, named = _ranks([user, order]), order > 0
        keys[1] = np.where(named, _least(basket, time), time)
        keys[2] = np.where(named, _least(basket, sequence), keys[2])
    ranks = _ranks(keys)
    return (ranks - _least(user, ranks)).astype(np.int32)


def joined(parts: list[tuple[Ints, Ints | None]], users: int) -> Ints | None:
    """One sequence from several parts' users and sequences, with -1 for a row that has no place.

    Such rows make one further basket for a user who has an order so far, and otherwise stay
    together. What other users have makes no difference.
    """
    if all(sequence is None for _, sequence in parts):
        return None
    # Each user has their own count, or joining many users' rows again and again would overflow it.
    columns, start = [], np.zeros(users, dtype=np.int64)
    for user, sequence in parts:
        own = np.full(len(user), -1) if sequence is None else sequence
        columns.append(np.where((own >= 0) | (start[user] > 0), start[user] + 1 + own, -1))
        np.maximum.at(start, user, columns[-1] + 1)
    return np.concatenate(columns)


def _ranks(keys: list[Array]) -> Ints:
    """Each row's place among the distinct rows of some columns, of which the first leads."""
    order = np.lexsort(keys[::-1])
    differs = np.zeros(len(order), dtype=bool)
    for key in keys:
        column = key[order]
        differs[1:] |= column[1:] != column[:-1]
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[order] = np.cumsum(differs)
    return ranks


def _least(group: Ints, values: Array) -> Array:
    """For each row, the least value in its group."""
    least = np.full(group.max() + 1, values.max())
    np.minimum.at(least, group, values)
    return least[group]

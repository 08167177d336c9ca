"""The order of events: by pair and time in a table, and basket by basket in a user's history."""

import numpy as np

from kinhash.kernels.arrays import Array, Floats, Ints, Mask, scattered


def stable_order(keys: Ints) -> Ints:
    """A stable `argsort` of numbers from 0 up."""
    bits = len(keys).bit_length()
    if np.count_nonzero(keys[1:] < keys[:-1]) < len(keys) // 16 or keys.max() >> (63 - bits):
        return np.argsort(keys, kind="stable")
    # Sorting numbers is several times faster than sorting positions, so each key carries its own.
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1)


def repeated(keys: Ints) -> Ints:
    """The places of those sorted keys that occur more than once."""
    same = keys[1:] == keys[:-1]
    return np.flatnonzero(np.append(same, False) | np.insert(same, 0, False))


def by_time(pair: Ints, time: Floats, is_return: Mask | None) -> Ints:
    """An order by pair and time. A pair with an undated row stays as it came."""
    dated = ~np.isin(pair, pair[np.isnan(time)])
    # A purchase with the same time as its return counts as earlier.
    ties = [] if is_return is None else [is_return & dated]
    return np.lexsort((*ties, np.where(dated, time, 0), pair))


def given_twice(pair: Ints, time: Floats, values: Floats, order: Array | None) -> Mask:
    """The dated rows that are copies of another."""
    columns = [pair, time, *np.nan_to_num(values, nan=np.inf).T]
    order = np.zeros(len(pair), np.uint64) if order is None else order
    rows = np.lexsort((order, *columns[::-1]))
    alike = ~_differs(columns, rows)
    # Two orders make two events, but a copy that was read without `order=` does not.
    alike &= (np.diff(order[rows]) == 0) | (order[rows[:-1]] == 0)
    return scattered(alike, rows[1:], len(pair))


def steps(user: Ints, time: Floats, sequence: Ints | None, order: Array | None) -> Ints:
    """Each event's basket, counted from 0 for its user, from the columns of `Interactions`."""
    time = np.where(np.isnan(time), -np.inf, time)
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
    ranks = keys[0].astype(np.int64)
    for key in keys[1:]:  # Two plain sorts are quicker than one `lexsort`.
        if key.min() == key.max():
            continue
        places = _places(key, np.argsort(key))
        if ranks.any():  # Otherwise they are of one user.
            places += ranks * (places.max() + 1)
            places = _places(places, stable_order(places))
        ranks = places
    return ranks


def _places(column: Array, rows: Ints) -> Ints:
    """Each row's place among the distinct values of a column, which `rows` sorts."""
    return scattered(np.cumsum(_differs([column], rows)), rows[1:], len(rows))


def _differs(columns: list[Array], rows: Ints) -> Mask:
    """Whether each of these rows but the first differs from the one before it. NaN always does."""
    ordered = (column[rows] for column in columns)
    return np.logical_or.reduce([column[1:] != column[:-1] for column in ordered])


def _least(group: Ints, values: Array) -> Array:
    """For each row, the least value in its group."""
    least = np.full(group.max() + 1, values.max())
    np.minimum.at(least, group, values)
    return least[group]

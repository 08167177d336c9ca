"""The shape of a factor row. A value is predicted as (user's row) . (item's row)."""

import numpy as np

from kinhash.data.arrays import Floats, aligned_zeros

WIDTH = 32

# Users hold 1 where items hold their bias, and the reverse. The other places are tastes.
ITEM_BIAS, USER_BIAS, TASTES = 0, 1, slice(2, None)


def free_places(fixed: int) -> Floats:
    """A (1, WIDTH) mask of the places that one side learns."""
    return (np.arange(WIDTH) != fixed).astype(np.float32)[None]


def new_rows(count: int) -> Floats:
    """Zero rows that each start on a cache line, which halves the time to fetch one."""
    return aligned_zeros(count, WIDTH)


def as_rows(values: Floats) -> Floats:
    """A copy of `values` in `new_rows`."""
    rows = new_rows(len(values))
    rows[:] = values
    return rows

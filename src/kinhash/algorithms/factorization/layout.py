"""The shape of a factor row. A value is predicted as (user's row) . (item's row)."""

import numpy as np

from kinhash.kernels.arrays import WIDTH, Floats

# Users hold 1 where items hold their bias, and the reverse. The other places are tastes.
ITEM_BIAS, USER_BIAS, TASTES = 0, 1, slice(2, None)


def free_places(fixed: int) -> Floats:
    """A (1, WIDTH) mask of the places that one side learns."""
    return (np.arange(WIDTH) != fixed).astype(np.float32)[None]

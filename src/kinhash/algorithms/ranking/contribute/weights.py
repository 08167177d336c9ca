"""How much a user's item counts: by their own preference, and by its released popularity."""

from functools import reduce
from operator import mul

import numpy as np

from kinhash.kernels.arrays import Floats
from kinhash.kernels.sparse import Pairs
from kinhash.rounds.releases import Scale


def preference_of(pairs: Pairs, scales: tuple[Scale, ...]) -> Floats:
    """From 0 to 1: whether an item was chosen, or the square of a rating's place in its range."""
    if not scales:
        return (pairs.values[:, 0] > 0).astype(np.float64)
    places = np.array([scale.to_unit(v) for scale, v in zip(scales, pairs.values.T, strict=True)])
    rated = (~np.isnan(places)).sum(axis=0)
    return (np.nansum(places + 1, axis=0) / (2 * rated.clip(1))).clip(max=1) ** 2


def damped(counts: Floats, least: float, eighths: int) -> Floats:
    """`(counts / least) ** (-eighths / 8)`, at most 1.

    Machines round powers differently, but square roots and products alike.
    """
    return reduce(mul, [np.sqrt(np.sqrt(np.sqrt(least / counts.clip(least))))] * eighths)

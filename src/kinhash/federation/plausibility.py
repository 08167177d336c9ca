"""Whether any set of users could have given a total. It reads nothing local, so all agree."""

import math

import numpy as np

from kinhash.data.limits import ROWS
from kinhash.kernels.arrays import Ints
from kinhash.privacy.noise import Noise
from kinhash.rounds.census import Counts, Users
from kinhash.rounds.parts import Round

# Noise passes this many standard deviations once in 10^19, and a round has at most 10^8 sums. Its
# norm passes sqrt(size) by as many once in 10^17 (Laurent and Massart, 2000).
_DEVIATIONS = 9
_ROUNDING = 1.25  # Rounding toward zero takes a little off each user's count.


def is_possible(round_: Round, total: Ints, noise: Noise, users: Users | None) -> bool:
    """`users` is the number that the sync has released. Its first round begins with that number."""
    # Skellam noise of a small variance has heavier tails than Gaussian noise, hence the 3.
    spread = math.sqrt(noise.variance) + 3 if noise.rate else 0.0
    margin = _DEVIATIONS * spread
    if users is None:
        counted = (int(total[0]) + margin) / round_.unit(round_.parts[0])
    else:
        counted = float(users.total[0, 0]) + _DEVIATIONS * math.sqrt(users.variance)
    most = min(_ROUNDING * counted + 1 if noise.rate else counted, ROWS * noise.members)

    for part, block in zip(round_.parts, round_.blocks(total), strict=True):
        if part.members or part.release in (Users, Counts):
            highest = (noise.members if part.members else most) * round_.unit(part)
            if block.size and not -margin <= block.min() <= block.max() <= highest + margin:
                return False
        if part.cells is not None and (abs(block[~part.cells]) > margin).any():
            return False
    norm = np.linalg.norm(total.astype(np.float64))
    return bool(norm <= most * round_.bound + spread * math.sqrt(round_.size) + margin)


def with_checksum(vector: Ints) -> Ints:
    """The vector and a weighted sum of its entries, modulo 2^64. Exact sums have loose bounds.

    It is linear, so a total ends with its own checksum, and that reveals nothing more. The weights
    are odd, so a change to any one entry shows.
    """
    return np.append(vector, vector @ (2 * np.arange(len(vector)) + 1))

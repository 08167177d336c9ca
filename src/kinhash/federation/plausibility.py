"""Whether any set of users could have given a total. It reads nothing local, so all agree."""

from __future__ import annotations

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
    most = counted if not noise.rate else min(_ROUNDING * counted + 1, ROWS * noise.members)
    if users is None and abs(int(total[0])) > ROWS * noise.members * round_.unit(round_.parts[0]):
        return False
    for part, block in zip(round_.parts, round_.blocks(total), strict=True):
        if part.members or part.release in (Users, Counts):
            highest = (noise.members if part.members else most) * round_.unit(part)
            if block.size and not -margin <= block.min() <= block.max() <= highest + margin:
                return False
    if not noise.rate:  # Users are not clipped, but a sum this large would be about to wrap.
        return bool(total.min(initial=0) > -(2**62) and total.max(initial=0) < 2**62)
    norm = np.linalg.norm(total.astype(np.float64))
    return bool(norm <= most * round_.bound + spread * math.sqrt(round_.size) + margin)

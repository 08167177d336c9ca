"""Skellam noise, shared among the members.

The difference of two Poisson draws of rate r has variance 2r, and a sum of such differences is
another of the same kind. So when t of P members take their own noise out of a total, the Skellam
noise of the other P - t remains, and the rate is chosen so that this alone pays for the round.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from randomgen import ChaCha  # type: ignore[import-untyped]

from kinhash.kernels.arrays import Ints
from kinhash.privacy.accounting import variance_for

# NumPy's sampler works in floating point, and loses the last digits of far larger draws.
_LARGEST_RATE = 10**9


@dataclass(frozen=True)
class Noise:
    """The noise of one round. Exact sums have rate 0."""

    rate: int
    members: int
    colluders: int

    @staticmethod
    def sized(bound: int, cost: int, members: int, colluders: int) -> Noise:
        """The least noise at which a round with this norm bound costs no more than `cost`.

        `members` are those present. Every colluder may be among them, but one member is honest.
        """
        colluders = min(colluders, members - 1)
        rate = variance_for(bound, cost) / (2 * (members - colluders))
        return Noise(math.floor(rate) + 1, members, colluders)

    @property
    def own_variance(self) -> int:
        """Of what one member adds."""
        return 2 * self.rate

    @property
    def variance(self) -> int:
        """Of all the noise in a total."""
        return self.own_variance * self.members

    @property
    def safe_variance(self) -> int:
        """Of the noise that colluders cannot remove."""
        return self.own_variance * (self.members - self.colluders)

    def draw(self, size: int, key: bytes) -> Ints:
        """One member's noise, from ChaCha20 under a 256-bit key that is used for nothing else."""
        generator = np.random.Generator(ChaCha(key=int.from_bytes(key), rounds=20))
        noise = np.zeros(size, dtype=np.int64)
        for drawn in range(0, self.rate, _LARGEST_RATE):
            rate = min(self.rate - drawn, _LARGEST_RATE)
            noise += generator.poisson(rate, size)
            noise -= generator.poisson(rate, size)
        return noise

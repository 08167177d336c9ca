"""What noise buys, counted in rho: a release whose Renyi divergence of order a is at most a * rho.

Skellam noise of variance mu on an integer sum that one user moves by at most D in norm (and D1 in
absolute sum) has divergence at most `a D^2 / (2 mu) + ((2a - 1) D^2 + 6 D1) / (4 mu^2)` at whole
orders a (Agarwal, Kairouz and Liu, 2021). An integer vector has `D1 <= D^2`, and `2a + 5 <= 6a`,
so `rho = D^2 / (2 mu) * (1 + 3 / mu)`. Rhos add, also where a round depends on earlier totals.

Budgets and costs are whole numbers of billionths of rho, so that a ledger adds them exactly.
"""

import math
from functools import lru_cache

import numpy as np

from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints

UNIT = 10**9
BOUND = 2**12  # on the norm of one user's integer vector in a round

_ORDERS = range(2, 257)
# Below this the noise is so large that drawing it takes hours, and nothing survives it.
LEAST_BUDGET = 20_000


def rho_of(bound: int, variance: float) -> float:
    """The cost of one round, from its norm bound and the noise that an attacker cannot remove."""
    return bound**2 / (2 * variance) * (1 + 3 / variance)


def variance_for(bound: int, cost: int) -> float:
    """The variance at which a round costs `cost` billionths: `rho_of`, solved for it."""
    half = bound**2 / (4 * cost / UNIT)
    return half + math.sqrt(half**2 + 6 * half)


def cost_at(norms: Ints, cost: int) -> Ints:
    """What users at these smaller bounds pay of a cost, rounded up: rho goes with the square."""
    whole, part = divmod(cost, BOUND**2)  # apart, so that no product passes 64 bits
    return whole * norms**2 - (-part * norms**2 // BOUND**2)


def norm_for(left: Ints, cost: int) -> Ints:
    """The largest bound at which each user can pay for a cost with what they have left."""
    return np.searchsorted(cost_at(np.arange(1, BOUND + 1), cost), left, side="right")


def epsilon_of(rho: float, delta: float) -> float:
    """The epsilon that holds with `delta` once `rho` is spent."""
    return max(0.0, min(order * rho + _slack(order, delta) for order in _ORDERS)) if rho else 0.0


@lru_cache(maxsize=16)
def budget_for(epsilon: float, delta: float) -> int:
    """The most billionths of rho that stay within (epsilon, delta)."""
    if not 0 < delta < 1:
        raise KinhashError(f"delta is {delta!r}; give a small number above 0, such as 1e-6")
    if not 0 < epsilon <= 1e6:
        raise KinhashError(f"epsilon is {epsilon!r}; give a number above 0 and up to a million")
    budget = math.floor(UNIT * max((epsilon - _slack(order, delta)) / order for order in _ORDERS))
    if budget < LEAST_BUDGET:
        least = math.ceil(1000 * epsilon_of(LEAST_BUDGET / UNIT, delta)) / 1000
        raise KinhashError(f"epsilon {epsilon:g} leaves only noise; give at least {least:g}")
    return budget


def _slack(order: int, delta: float) -> float:
    return math.log(1 - 1 / order) - math.log(delta * order) / (order - 1)

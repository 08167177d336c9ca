import math

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.rdp import RdpAccountant
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import skellam

from kinhash import KinhashError
from kinhash.privacy.accounting import UNIT, budget_for, epsilon_of, rho_of, variance_for


def test_epsilon_four_is_the_known_rho():
    assert budget_for(4, 1e-6) / UNIT == pytest.approx(0.3108, abs=1e-4)


@pytest.mark.parametrize("rhos", [[0.001], [0.05, 0.1, 0.16], [2.0, 3.0]])
@pytest.mark.parametrize("delta", [1e-5, 1e-9])
def test_epsilon_equals_an_independent_accountant(rhos, delta):
    oracle = RdpAccountant(orders=range(2, 257))
    for rho in rhos:
        oracle.compose(GaussianDpEvent(1 / math.sqrt(2 * rho)))
    assert epsilon_of(sum(rhos), delta) == pytest.approx(oracle.get_epsilon(delta))


@given(st.floats(0.2, 1000), st.floats(1e-12, 1e-2))
def test_a_budget_is_the_largest_within_epsilon(epsilon, delta):
    budget = budget_for(epsilon, delta)
    assert epsilon_of(budget / UNIT, delta) <= epsilon * (1 + 1e-12)
    assert epsilon_of((budget + 2) / UNIT, delta) > epsilon


@given(st.integers(1, 2**12), st.integers(1, 10**14))
def test_variance_for_inverts_rho_of(bound, cost):
    assert rho_of(bound, variance_for(bound, cost)) == pytest.approx(cost / UNIT, rel=1e-12)


@pytest.mark.parametrize(("shift", "variance"), [(1, 4), (3, 40), (2, 200)])
@pytest.mark.parametrize("order", [2, 5])
def test_rho_bounds_the_exact_divergence_of_skellam_noise(shift, variance, order):
    points = np.arange(-120, 121)
    here, there = (skellam.logpmf(points - at, variance / 2, variance / 2) for at in (0, shift))
    exact = logsumexp(order * here + (1 - order) * there) / (order - 1)
    assert 0.3 * order * rho_of(shift, variance) < exact <= order * rho_of(shift, variance)


@pytest.mark.parametrize(
    ("epsilon", "delta"),
    [(0, 1e-6), (0.01, 1e-6), (math.nan, 1e-6), (math.inf, 1e-6), (4, 0), (4, 1)],
)
def test_a_budget_that_means_nothing_is_refused(epsilon, delta):
    with pytest.raises(KinhashError, match="give"):
        budget_for(epsilon, delta)

"""What the forecast says would help."""

import numpy as np

import kinhash as kh
from kinhash.data import synthetic
from kinhash.federation.forecast import levers
from kinhash.protocol.forecast import Forecast


def run_of(**terms):
    data = synthetic.implicit(1200, 300, 6000)
    platforms = {str(at): data.of_users(np.arange(at, 1200, 3)) for at in range(3)}
    return kh.simulate(platforms, kh.Agreement(**terms), fit=False)


def test_every_lever_helps_but_epsilon_only_under_dp():
    private, exact = levers(run_of()), levers(run_of(privacy="aggregate"))
    assert all(0 < private["now"] < private[name] < 1 for name in ("members", "history", "epsilon"))
    assert private["now"] < exact["now"] == exact["epsilon"] < exact["members"]


def test_a_pair_in_short_sessions_needs_about_a_dozen_users():
    forecast = Forecast.of(run_of().terms, 100_000, rows=4)
    assert 10 <= forecast.pair_users_needed <= 14
    assert "a pair of items" in str(forecast)

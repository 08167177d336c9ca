import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kinhash.privacy.accounting import UNIT, rho_of
from kinhash.privacy.clipping import BOUND
from kinhash.privacy.keys import digest
from kinhash.privacy.noise import Noise

KEY = digest("a fixed key")


@pytest.mark.parametrize("rate", [1, 1000, 10**8, 10**9 + 1, 7 * 10**9 + 3])
def test_noise_has_the_stated_variance(rate):
    noise = Noise(rate, 5, 2)
    drawn = noise.draw(100_000, KEY)
    assert drawn.var() == pytest.approx(noise.own_variance, rel=0.02)
    assert abs(drawn.mean()) < 4 * np.sqrt(noise.own_variance / len(drawn))
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.015


def test_large_noise_covers_the_lowest_bits():
    drawn = Noise(10**11, 3, 1).draw(8000, KEY)
    assert stats.chisquare(np.bincount(drawn % 16)).pvalue > 0.001


def test_small_noise_is_skellam():
    drawn = Noise(2, 3, 1).draw(200_000, KEY)
    points = np.arange(-6, 7)
    shares = [(drawn == point).mean() for point in points]
    assert shares == pytest.approx(stats.skellam.pmf(points, 2, 2), abs=0.003)


def test_every_bit_of_the_key_counts():
    noise = Noise(10**6, 3, 1)
    keys = [(int.from_bytes(KEY) ^ 1 << bit).to_bytes(32) for bit in range(256)]
    assert len({noise.draw(4, key).tobytes() for key in keys}) == 256


@given(st.integers(1, 10**13), st.integers(2, 200), st.data())
def test_the_noise_left_by_colluders_pays_for_the_round(cost, members, data):
    colluders = data.draw(st.integers(1, members - 1))
    noise = Noise.sized(BOUND, cost, members, colluders)
    assert noise.safe_variance == noise.variance - colluders * noise.own_variance
    assert rho_of(BOUND, noise.safe_variance) <= cost / UNIT * (1 + 1e-14)
    less = Noise(noise.rate - 2, members, colluders)
    assert less.rate < 1 or rho_of(BOUND, less.safe_variance) > cost / UNIT

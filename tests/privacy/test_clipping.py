from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinhash.privacy.clipping import BOUND, Outer, clipped_sum


def one_user(row, key, slots=None, unit=BOUND):
    slot = np.array(range(len(row)) if slots is None else slots, dtype=np.int32)
    arrays = np.array([0, len(row)]), slot, np.array(row, float), np.array([key], float)
    return Outer(*arrays, len(row), unit, BOUND)


numbers = st.lists(st.floats() | st.floats(-2, 2), min_size=1, max_size=30)


@given(numbers, numbers)
def test_no_row_and_key_pass_the_bound(row, key):
    vector = clipped_sum([one_user(row, key)]).tolist()
    assert sum(entry**2 for entry in vector) <= BOUND**2


def test_a_vector_is_scaled_down_and_rounded_toward_zero():
    assert clipped_sum([one_user([30, -40], [1])]).tolist() == [2457, -3276]
    assert clipped_sum([one_user([0.3, -0.4], [1])]).tolist() == [1228, -1638]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_number_makes_the_whole_vector_zero(bad):
    assert not clipped_sum([one_user([0.5], [1]), one_user([0.5], [1, bad])]).any()


def test_two_entries_cannot_share_a_slot():
    assert not clipped_sum([one_user([1, 1], [1], slots=[0, 0])]).any()


def test_the_integer_check_holds_where_the_floating_point_norm_fails():
    # The row's square underflows, so its norm reads as 0 and nothing is scaled down.
    assert not clipped_sum([one_user([1e-162], [1e154], unit=2**40)]).any()


def test_a_bound_of_zero_lets_nothing_through():
    assert clipped_sum([replace(one_user([0.0], [1]), unit=0, bound=0)]).tolist() == [0]

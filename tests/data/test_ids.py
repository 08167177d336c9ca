import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinhash.data.ids import Ids


@given(st.lists(st.text(max_size=20) | st.integers(-5, 2**65)))
def test_ids_are_distinct_by_their_text_and_ordered_by_it(values):
    ids, positions = Ids.encode(values)
    assert ids.texts == sorted(set(map(str, values)), key=lambda text: (len(text), text))
    assert [ids.texts[at] for at in positions] == list(map(str, values))


@pytest.mark.parametrize("values", [["b", "a"], [9, 7]])
def test_arrow_arrays_hold_ids(values):
    for array in (pa.array(values), pa.chunked_array([values])):
        assert Ids.of(array).positions(array).tolist() == [1, 0]


@pytest.mark.parametrize("run", [1, 10])
@pytest.mark.parametrize("distinct", [3, 20_000, 10**9])
def test_a_long_text_column_is_numbered_exactly(distinct, run):
    numbers = np.random.default_rng(0).integers(0, distinct, 150_000 // run).repeat(run)
    ids, positions = Ids.encode("a-rather-long-prefix-" + pl.Series(numbers).cast(pl.String))
    expected, inverse = np.unique(numbers, return_inverse=True)
    assert len(ids) == len(expected)
    assert np.array_equal(positions, inverse)
    assert np.array_equal(Ids.encode(pl.Series(numbers * 1000))[1], inverse)


@pytest.mark.parametrize("more", [0, 2000])
def test_an_id_that_was_stored_with_decimals_is_found_under_either_spelling(more):
    others = [f"user-{number:04}" for number in range(more)]
    stored = Ids(np.array(["8", "7.0", "8.0", *others], dtype=object))
    today = Ids.of(["7", "8", *others])
    assert stored.positions(today)[:2].tolist() == [1, 0]
    assert today.positions(stored)[:3].tolist() == [1, 0, 1]
    assert stored.positions(Ids(stored.values))[:3].tolist() == [0, 1, 2]

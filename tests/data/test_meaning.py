"""Returns, unwanted items, orders, guests and absurd values, apart from any file."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinhash as kh
from kinhash.data import limits, outliers, synthetic
from kinhash.data.fingerprints import fingerprints
from kinhash.data.ids import GUEST, Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.packing import pack, unpack
from kinhash.data.rows import log_of

SALES = Schema("implicit", weights={"view": 1, "buy": 8, "dislike": -1, "scroll": 0})


def log(*rows, orders=None, types=None):
    """From rows of user, item, count and perhaps time."""
    users, items, counts, *time = zip(*rows, strict=True)
    time = np.array(time[0], dtype=float) if time else None
    return log_of(SALES, users, items, np.array(counts, float)[:, None], time, orders, types)


def totals(events):
    pairs = events.pairs
    keys = zip(events.users.values[pairs.user], events.items.values[pairs.item], strict=True)
    return dict(zip(keys, pairs.values[:, 0].tolist(), strict=True))


def test_a_return_takes_from_the_latest_earlier_purchase_of_the_same_user():
    rows = [(7, "mug", 2, 1), (7, "mug", 3, 2), (7, "mug", -4, 3), (7, "mug", 5, 4)]
    events = log(*rows[::-1], (8, "mug", -1, 5), (9, "mug", -1, 6), (9, "mug", 1, 6)).ordered
    assert (events.values[:, 0].tolist(), events.time.tolist()) == ([1, 5], [1, 4])
    assert list(events.trimmed().users) == [7]
    assert totals(log((7, "mug", 1, 1), (7, "mug", 2, 1), (7, "mug", -1, 2))) == {(7, "mug"): 2}


def test_undated_rows_count_in_the_order_that_they_came():
    assert totals(log((7, "mug", -1), (7, "mug", 2), (7, "mug", -1))) == {(7, "mug"): 1}
    assert totals(log((7, "kg", 0.1), (7, "kg", 0.2), (7, "kg", -0.3))) == {}


ROWS = st.tuples(st.sampled_from([1, "b"]), st.sampled_from("xy"), st.sampled_from([-2, -1, 1, 3]))


@given(st.lists(ROWS, min_size=2, max_size=12), st.randoms(), st.data())
def test_dated_rows_settle_alike_however_they_arrive(rows, rng, draws):
    held = {}
    for user, item, count in rows:
        held[user, item] = max(held.get((user, item), 0) + count, 0)
    dated = [(*row, time) for time, row in enumerate(rows)]
    rng.shuffle(dated)
    cut = draws.draw(st.integers(1, len(rows) - 1))
    first = unpack(Interactions, pack(log(*dated[:cut]).settled().trimmed().ordered))
    both = first.extended(log(*dated[cut:]).settled().trimmed())
    again = both.ordered.extended(log(*dated))
    expected = {pair: count for pair, count in held.items() if count}
    assert totals(both) == totals(again) == expected
    assert sorted(fingerprints(again.ordered.log())) == sorted(fingerprints(log(*dated)))


def test_a_return_outside_a_period_cancels_nothing_within_it():
    rows = log((7, "mug", 6, 1), (7, "mug", -6, 40)).settled().trimmed().log()
    assert totals(rows.take(rows.time < 30)) == {(7, "mug"): 6}
    assert totals(rows.take(rows.time >= 30)) == {}


def test_one_users_events_bring_their_returns_and_an_erased_users_go():
    rows = [(7, "mug", 6, 1), (7, "mug", -2, 2), (8, "jar", 1, 1), (8, "jar", -1, 2)]
    events = log(*rows).settled().trimmed()
    assert totals(events.of_users(np.array([0])).extended(log(*rows[:2]))) == {(7, "mug"): 4}
    assert list(events.recorded_users) == [7, 8]
    assert list(events.without(Ids.of([8])).recorded_users) == [7]
    assert b"jar" not in pack(events.without(Ids.of([8])))


def test_a_negative_weight_voids_what_came_before_it():
    rows = [("a", item, 1) for item in "xxyyzzs"]
    events = log(*rows, types=["buy", "Dislike", "dislike", "buy", "dislike", "view", "scroll"])
    assert totals(events) == {("a", "x"): -1, ("a", "y"): 7, ("a", "z"): 0}
    assert totals(events.wanted()) == {("a", "y"): 8}


def test_an_order_is_one_step_and_two_orders_are_two_events():
    rows = [
        ("a", "x", 1, 5),
        ("a", "y", 1, 9),
        ("a", "x", 1, 5),
        ("a", "z", 1, 7),
        ("b", "x", 1, 8),
    ]
    events = log(*rows, orders=["p", "p", "q", None, "p"])
    assert events.steps.tolist() == [0, 0, 1, 2, 0]
    assert totals(events.extended(log(*rows)))["a", "x"] == 2


def test_undated_orders_follow_each_other_and_keep_their_place():
    events = log(("a", "z", 1), ("a", "y", 1), ("a", "x", 1), orders=[9, 2, 9])
    later = events.extended(log(("a", "w", 1), ("a", "v", 1), orders=[1, 2])).ordered
    assert later.time is None
    assert dict(zip(later.items, later.steps.tolist(), strict=True)) == {
        "z": 0, "x": 0, "y": 1, "v": 1, "w": 2
    }  # fmt: skip


def test_rows_without_an_order_follow_only_their_own_users_orders():
    first = log(("a", "x", 1)).extended(log(("b", "x", 1), orders=[1]))
    events = first.extended(log(("a", "y", 1), ("b", "y", 1), ("b", "z", 1)))
    assert events.steps.tolist() == [0, 0, 0, 1, 1]


def test_a_guest_is_no_customer():
    events = log((None, "x", 1), (7, "y", 1), (None, "z", 1), orders=[7, 8, 7])
    assert (events.users.guests.sum(), len(events.users)) == (1, 2)
    assert events.to_frame()["user"].to_list() == [None, 7, None]
    assert totals(events.without_guests()) == {(7, "y"): 1}


@pytest.mark.parametrize("bad", [None, "", GUEST + "7", "é" * limits.ID_BYTES, "\ud800"], ids=ascii)
def test_ids_that_may_not_be_stored_are_refused(bad):
    with pytest.raises(kh.KinhashError, match=r"rows\.1"):
        log(("a", "x", 1), (bad, "x", 1))


def test_a_whole_number_is_one_id_however_it_is_spelled():
    ids = Ids.of(["17850.0", "7.0000000000", "7", "007.0", "1.5", "a"])
    assert ids.texts == ["7", "a", "1.5", "007.0", "17850"]
    for asked in (["17850.0"], [17850.0], ["17850.00"] * 2000):
        assert set(ids.positions(asked)) == {4}


@pytest.mark.parametrize("make", [synthetic.ratings, synthetic.qos])
@pytest.mark.parametrize("sizes", [(), (8, 20, 40)])
def test_only_an_absurd_value_is_clipped(make, sizes):
    clean = make(*sizes)
    values = clean.values.copy()
    values[5] = 1.7e9
    for events, expected in ((clean, 0), (replace(clean, values=values), 1)):
        events = replace(events, schema=outliers.bounded(events))
        assert outliers.beyond(events) == expected
        assert np.count_nonzero(events.pairs.values != clean.pairs.values) == expected
        assert events.pairs.values.max() < 200 * clean.values.max()


def test_posted_rows_take_the_marks_that_their_data_was_read_with():
    schema = kh.read([(7, "x", 4)], guest=0, unrated=0).schema
    events = log_of(schema, [0, 7], ["x", "y"], np.array([[3.0], [0.0]]), orders=[1, 2])
    assert events.to_frame().drop("order").rows() == [(None, "x", 3), (7, "y", None)]

from dataclasses import replace

import numpy as np
import pytest

import kinhash as kh
from kinhash import KinhashError
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.rows import log_of
from kinhash.scoring import splits


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    (users, user), (items, item) = (Ids.encode(rng.integers(0, top, 3000)) for top in (50, 80))
    time = rng.permutation(3000).astype(float)
    return Interactions(users, items, user, item, rng.random((3000, 1)), Schema("ratings"), time)


def pairs(data):
    return set(zip(data.user.tolist(), data.item.tolist(), strict=True))


def test_a_repeated_pair_stays_on_one_side_whatever_the_order_of_the_rows(data):
    train, test = splits.by_pair(data, 0.2, seed=1)
    assert len(train) + len(test) == len(data)
    assert not pairs(train) & pairs(test)
    assert len(test) / len(data) == pytest.approx(0.2, abs=0.03)
    backwards = data.take(np.arange(len(data))[::-1])
    assert pairs(splits.by_pair(backwards, 0.2, seed=1).test) == pairs(test)
    assert pairs(splits.by_pair(data, 0.2, seed=2).test) != pairs(test)


def test_a_time_split_tests_on_later_events_and_never_divides_a_moment(data):
    train, test = splits.by_time(replace(data, time=data.time // 7), 0.25)
    assert train.time.max() < test.time.min()
    assert len(test) == pytest.approx(750, abs=7)


def test_a_density_split_counts_cells_and_tests_only_what_was_trained(data):
    train, test = splits.by_density(data, 0.02)
    assert len(pairs(train)) == int(50 * 80 * 0.02)
    assert set(test.user) <= set(train.user)
    assert set(test.item) <= set(train.item)


def test_platforms_share_out_whole_users(data):
    platforms = splits.to_platforms(data, splits.in_turn(data, 10))
    assert list(platforms)[::9] == ["p01", "p10"]
    assert sum(map(len, platforms.values())) == len(data)
    assert set(platforms["p03"].user) == {2, 12, 22, 32, 42}


@pytest.mark.parametrize(
    ("split", "reason"),
    [
        (lambda data: splits.by_pair(data, 1.0), "between 0 and 1"),
        (lambda data: splits.by_pair(data, seed=-1), "from 0 up"),
        (lambda data: splits.by_pair(data.take([0])), "too few"),
        (lambda data: splits.by_time(replace(data, time=None)), "no times"),
        (lambda data: splits.by_time(replace(data, time=data.time * 0)), "same time"),
        (lambda data: splits.by_density(data, 0.9), "lower density"),
        (lambda data: splits.in_turn(data, 51), "50 users"),
    ],
)
def test_an_impossible_split_is_refused(data, split, reason):
    with pytest.raises(KinhashError, match=reason):
        split(data)


def test_a_stretch_of_time_is_counted_back_from_the_latest_event(data):
    train, test = splits.by_time(data, "10min")
    assert (train.time.max(), len(test)) == (2399, 600)


def test_the_last_basket_is_held_out_whole_and_only_after_an_earlier_one():
    rows = [("a", "x", 1), ("a", "y", 2), ("a", "z", 2), ("b", "x", 5), ("b", "y", 5)]
    test = splits.by_last(kh.read(rows, user=0, item=1, value=[], time=2)).test.to_frame()
    assert test.select("user", "item").rows() == [("a", "y"), ("a", "z")]


def order_lines(*lines):
    """From rows of user, item, quantity, time and order."""
    user, item, quantity, time, order = zip(*lines, strict=True)
    values, time = np.array(quantity, float)[:, None], np.array(time, float)
    return log_of(Schema("implicit"), list(user), list(item), values, time, list(order)).ordered


def test_a_cut_keeps_orders_whole_later_returns_out_of_training_and_guests_out_of_the_test():
    data = order_lines(
        *[("a", "mug", 1, 1, "A"), (None, "mug", 1, 2, "B"), ("b", "cup", 1, 3, "C")],
        *[("a", "jar", 1, 9, "D"), ("a", "pot", 1, 11, "D"), ("b", "cup", -1, 15, "E")],
        (None, "pot", 1, 20, "F"),
    )
    train, test = (part.to_frame().select("user", "item") for part in splits.by_time(data, "10s"))
    assert set(train.rows()) == {("a", "mug"), (None, "mug"), ("b", "cup")}
    assert test.rows() == splits.by_last(data).test.to_frame()[:, :2].rows()
    assert test.rows() == [("a", "jar"), ("a", "pot")]
    assert not splits.by_pair(data, 0.7, seed=1).test.to_frame()["user"].has_nulls()


def test_a_named_split_by_time_tests_no_newcomer(data):
    data = replace(data, time=data.time + 3000 * (data.user == 7))
    assert 7 in splits.by_time(data).test.user
    assert set(splits.hold_out(data, "time").test.user) == set(range(50)) - {7}


def test_lists_without_dates_are_split_by_their_last_item(data):
    lists = replace(data, time=None, sequence=data.time.astype(int))
    assert splits.usual(lists) == "last"
    assert pairs(splits.by_last(lists).test) == pairs(splits.by_last(data).test)

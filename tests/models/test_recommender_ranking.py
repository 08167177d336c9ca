"""The default model's lists, through its public interface."""

import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from ranking_worlds import clubs, events

import kinhash as kh
from kinhash.data import datasets, synthetic
from kinhash.models import held_out
from kinhash.models.baselines.simple import Popularity
from kinhash.scoring import splits

DAY = 86_400.0


def ndcg(model, test):
    return held_out.lists(model, test).ndcg.value


def test_users_and_visitors_get_their_own_clubs_items():
    model = kh.Recommender().fit(clubs())
    lists = model.recommend_all(3)
    assert (lists["user"] % 3 == lists["item"] % 3).all()
    assert {item % 3 for item in model.recommend(history=[1, 4]).ids} == {1}
    assert {reason["item"] % 3 for reason in model.explain(0).reasons} == {0}


def test_a_dozen_rows_are_enough_to_be_personal():
    baskets = {"ann": "ab", "bob": "abc", "cy": "abc", "di": "xy", "ed": "xy", "flo": "x"}
    rows = [(user, item) for user, items in baskets.items() for item in items]
    model = kh.Recommender().fit(pl.DataFrame(rows, ["user", "item"], orient="row"))
    assert model.recommend("ann", 1).ids == ["c"]
    assert model.recommend("flo", 1).ids == ["y"]


def test_ratings_decide_where_everyone_rates_everything_alike():
    user, item = np.nonzero(np.random.default_rng(0).random((150, 60)) < 0.5)
    model = kh.Recommender().fit(events(user, item, 5 - 4 * ((user + item) % 2), "ratings"))
    lists = model.recommend_all(3)
    assert (lists["user"] % 2 == lists["item"] % 2).all()
    assert {item % 2 for item in model.recommend(history={0: 1, 1: 5, 2: 1}, n=5).ids} == {1}
    assert {item % 2 for item in model.recommend(history=[0, 2], n=5).ids} == {0}


def test_counts_matter_where_they_predict_and_their_unit_does_not():
    random, own = np.random.default_rng(0), clubs(600, 120, share=0.25)
    user = np.concatenate([own.user, np.repeat(np.arange(600), 8)])
    item = np.concatenate([own.item, random.integers(120, size=4800)])
    plays = events(user, item, np.where(user % 3 == item % 3, 30, 1))
    model = kh.Recommender().fit(plays)
    assert {item % 3 for item in model.recommend(history={0: 1, 1: 40}, n=5).ids} == {1}
    assert {item % 3 for item in model.recommend(history={0: 40, 1: 1}, n=5).ids} == {0}
    hours = kh.Recommender().fit(replace(plays, values=plays.values / 3600))
    assert hours.recommend_all().equals(model.recommend_all())


def test_recent_events_count_more():
    data = clubs()
    user, item = np.append(data.user, [999] * 8), np.append(data.item, [0, 3, 6, 9, 12, 15, 1, 4])
    time = np.append(np.full(len(data), 100.0), [0] * 6 + [100] * 2)
    moved = events(user, item, time=time)
    assert kh.Recommender().fit(moved).recommend(999, 1).ids[0] % 3 == 0
    assert kh.Recommender(half_life=10).fit(moved).recommend(999, 1).ids[0] % 3 == 1


def shop(baskets):
    """Events from (user, day, items)."""
    rows = [(user, item, DAY * day) for user, day, items in baskets for item in items]
    user, item, time = np.transpose(rows)
    return events(user.astype(int), item.astype(int), time=time)


def test_a_planted_trend_is_found():
    random = np.random.default_rng(0)
    # Item 0 sold best for months, and item 1 has for the last three weeks.
    days = random.integers(200, size=3000)
    hit = np.where(days < 180, 0, 1)
    items = np.where(random.random(3000) < 0.3, hit, random.integers(2, 60, size=3000))
    data = events(random.integers(1500, size=3000), items, time=DAY * days)
    model = kh.Recommender().fit(data)
    assert Popularity().fit(data).recommend(n=1).ids == [0]
    assert model.recommend(n=1).ids == model.recommend(history=[30], n=1).ids == [1]


@pytest.mark.parametrize("dated", [True, False])
def test_a_planted_order_is_found(dated):
    # Everyone walks five steps round a circle of 50 items.
    first, step = np.repeat(np.random.default_rng(0).integers(50, size=600), 5), np.arange(3000) % 5
    data = events(np.arange(3000) // 5, (first + step) % 50, time=DAY * step)
    if not dated:
        data = replace(data, time=None, sequence=(data.time / DAY).astype(np.int64))
    model = kh.Recommender().fit(data)
    assert model.recommend(history=[10, 30], n=1).ids == [31]
    assert model.recommend(history=[30, 10], n=1).ids == [11]
    why = model.explain(history=[10, 30])
    assert (why.reasons[0]["item"], why.reasons[0]["signal"]) == (30, "taken next")
    assert "(taken next x" in why.summary


def test_a_planted_repeat_cycle_is_found():
    # Each user shops weekly, and takes their eight items in turn.
    random = np.random.default_rng(0)
    own = [random.permutation(80)[:8] for _ in range(200)]
    model = kh.Recommender().fit(
        shop((user, 7 * week, [own[user][week % 8]]) for user in range(200) for week in range(36))
    )
    for options in ({"only_seen": True}, {"include_seen": True}):
        first = model.recommend_all(1, **options)["item"]
        assert first.to_list() == [items[36 % 8] for items in own]


@pytest.fixture(scope="module")
def baskets():
    """Users buy a kit of three items a time, and seldom the same kit again."""
    random = np.random.default_rng(0)
    trips = [(user, random.integers(90), random.integers(30)) for user in [*range(200)] * 5]
    return shop((user, day, 3 * kit + np.arange(3)) for user, day, kit in trips)


def test_a_cart_gets_what_goes_with_it(baskets):
    model = kh.Recommender().fit(baskets)
    assert set(model.recommend(basket=[30], n=2).ids) == {31, 32}
    assert model.recommend(5, basket=[30, 31], n=1, include_seen=True).ids == [32]


def test_the_order_of_rows_and_a_shift_by_weeks_change_nothing(baskets):
    shuffled = baskets.take(np.random.default_rng(0).permutation(len(baskets)))
    expected = kh.Recommender().fit(baskets).recommend_all(include_seen=True)
    for data in (shuffled, replace(baskets, time=baskets.time + 7 * 2600 * DAY)):
        assert kh.Recommender().fit(data).recommend_all(include_seen=True).equals(expected)


def test_no_event_after_a_cut_changes_what_is_fitted_before_it(baskets):
    late = baskets.time > 70 * DAY
    other = replace(baskets, item=np.where(late, baskets.item % 7, baskets.item)).ordered
    trains = (splits.by_time(data, "19d")[0] for data in (baskets, other))
    left, right = (kh.Recommender().fit(train).recommend_all() for train in trains)
    assert left.equals(right)


def test_attributes_place_new_users_and_items():
    users = pl.DataFrame({"user": range(123), "club": [f"c{n % 3}" for n in range(123)]})
    items = pl.DataFrame({"item": range(63), "shelf": [f"s{n % 3}" for n in range(63)]})
    model = kh.Recommender().fit(clubs(), users=users, items=items)
    model.update(events([500], [700]))
    lists = model.recommend_all(5, users=[120, 121, 122])
    assert (lists["user"] % 3 == lists["item"] % 3).all()
    assert not lists["fallback"].any()
    for club in range(3):
        assert model.recommend(120 + club, 5).ids == lists["item"][5 * club :][:5].to_list()
        assert model.recommend(club, 1, candidates=[60, 61, 62]).ids == [60 + club]
        assert model.recommend(history=[60 + club], n=1).ids[0] % 3 == club
        assert model.similar_items(60 + club, 1).ids[0] % 3 == club


def test_new_items_get_their_place_from_attributes_and_leave_other_scores_alone():
    data = clubs(300, 90)
    items = pl.DataFrame({"item": range(2, 182, 2), "shelf": [f"s{n % 3}" for n in range(90)]})
    model = kh.Recommender().fit(events(data.user, 2 * data.item + 2), items=items)
    before = model.recommend(1)
    model.update(items=[{"item": item, "shelf": f"s{item // 2}"} for item in (1, 3, 5)])
    assert list(model.recommend(1, exclude=[1, 3, 5])) == list(before)
    for club in range(3):
        assert model.recommend(club, 1, candidates=[1, 3, 5]).ids == [2 * club + 1]
        assert (
            model.recommend(history=[2 * club + 1], n=1, exclude=[1, 3, 5]).ids[0] % 6
            == (2 * club + 2) % 6
        )


def test_an_update_is_about_as_good_as_a_refit():
    train, test = splits.by_pair(synthetic.implicit(3000, 600, 90_000), 0.2, 0)
    late = np.random.default_rng(0).random(len(train)) < 0.1
    updated = kh.Recommender().fit(train.take(~late)).update(train.take(late))
    assert ndcg(updated, test) > 0.99 * ndcg(kh.Recommender().fit(train), test)


def test_without_any_pattern_lists_are_about_as_popular_as_can_be():
    random = np.random.default_rng(0)
    data = events(np.repeat(np.arange(400), 2), (200 * random.random(800) ** 3).astype(int))
    ours, plain = (model.fit(data) for model in (kh.Recommender(), Popularity()))
    shares = [plain.predict(0, model.recommend_all()["item"]).sum() for model in (ours, plain)]
    assert shares[0] > 0.98 * shares[1]


@pytest.mark.parametrize(
    "data",
    [
        events([0], [0]),
        events([0, 0, 0], [0, 1, 2]),
        events([0, 1, 2], [0, 0, 0]),
        events(range(50), range(50)),
        events([0, 0, 1, 1], [0, 1, 1, 2], [0, 0, 0, 0]),
        events(*np.nonzero(np.ones((20, 20)))),
        events(*np.nonzero(np.ones((9, 4))), np.full(36, 1e12), "ratings"),
    ],
)
def test_degenerate_data_gives_finite_scores_and_no_warning(data):
    with warnings.catch_warnings(action="error"):
        model = kh.Recommender().fit(data)
        lists = model.recommend_all(include_seen=True)
        assert np.isfinite(model.similar_users(0).scores).all()
    assert lists["user"].n_unique() == len(data.users)
    assert lists["score"].is_finite().all()


def test_a_saved_model_gives_the_same_list_without_a_compiler(tmp_path):
    model = kh.Recommender().fit(synthetic.implicit())
    model.save(tmp_path / "model")
    top = model.recommend(5)
    script = (
        "import sys, kinhash; model = kinhash.load(sys.argv[1]); model.explain(5); "
        "print(list(model.recommend(5)), {'numba', 'scipy', 'polars'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert printed.strip() == f"{list(top)} set()"
    assert list(kh.load(tmp_path / "model").prepare().recommend(5)) == list(top)


@pytest.mark.parametrize(("name", "least", "floor"), [("ml-1m", 4, 0.335), ("lastfm", 0, 0.25)])
def test_accuracy_on_real_data(real_data, name, least, floor):
    data = datasets.load(name).data
    data = data.take(data.values[:, 0] >= least)
    train, test = splits.by_pair(events(data.user, data.item), 0.2, 0)
    assert ndcg(kh.Recommender().fit(train), test) > floor


def test_a_visitor_with_one_item_is_served_no_worse_than_by_popularity():
    data = synthetic.implicit(2400, 400)
    visitors = data.user >= 2000
    models = [model.fit(data.take(~visitors)) for model in (kh.Recommender(), Popularity())]
    random, hits = np.random.default_rng(0), np.zeros(2)
    for user in range(2000, 2400):
        first, *others = random.permutation(data.items.values[data.pairs.items_of(user)])
        hits += [np.isin(model.recommend(history=[first]).ids, others).sum() for model in models]
    assert hits[0] > 1.05 * hits[1]


def test_a_user_who_has_liked_nothing_gets_what_they_would_like():
    user, item = np.nonzero(np.random.default_rng(0).random((200, 16)) < 0.6)
    rows = [(u, i, 5 if u % 2 == i % 2 else 1) for u, i in zip(user, item, strict=True)]
    model = kh.Recommender().fit([*rows, (999, 0, 1), (999, 2, 1), (999, 4, 1)])
    lists = model.recommend(999, 5).ids
    assert model.recommend_all(5).filter(user=999)["item"].to_list() == lists
    assert {item % 2 for item in lists + model.recommend(history={0: 1}, n=5).ids} == {1}


def test_a_list_follows_each_event_and_no_other_question_changes_it(baskets):
    model = kh.Recommender().fit(baskets)
    before = list(model.recommend(5))
    model.similar_items(30)
    model.similar_users(5)
    assert list(model.recommend(5)) == before
    for day in (100, 101):
        first = model.recommend(5).ids[0]
        model.update(shop([(5, day, [first])]))
        assert first not in model.recommend(5).ids
        assert first in model.recommend(5, n=90, include_seen=True).ids


def test_similar_items_share_their_kind_and_their_users_whatever_their_price():
    item = np.arange(180)
    items = pl.DataFrame({"item": item, "kind": [f"k{n // 12}" for n in item], "price": item % 37})
    model = kh.Recommender().fit(clubs(600, 180), items=items)
    found = np.array([model.similar_items(asked, 2).ids for asked in item])
    assert (found // 12 == item[:, None] // 12).mean() > 0.9
    assert (found % 3 == item[:, None] % 3).mean() > 0.75  # by chance, a third

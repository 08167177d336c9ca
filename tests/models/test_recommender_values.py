"""The default model's predictions of ratings and measurements."""

import subprocess
import sys
import threading
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import datasets, synthetic
from kinhash.models import held_out
from kinhash.scoring import splits


def rmse(model, test):
    return held_out.errors(model, test).rmse.value


def pairs_of(data):
    return data.users.values[data.user], data.items.values[data.item]


def bias_rmse(train, test, damping=5):
    """Damped item and user biases, as the libraries' baselines have them."""
    values, mean = train.values[:, 0], train.values.mean()

    def damped(index, gaps, count):
        return np.bincount(index, gaps, count) / (np.bincount(index, minlength=count) + damping)

    item = damped(train.item, values - mean, len(train.items))
    user = damped(train.user, values - mean - item[train.item], len(train.users))
    return np.sqrt(np.mean((mean + item[test.item] + user[test.user] - test.values[:, 0]) ** 2))


@pytest.fixture(scope="module")
def ratings():
    return splits.by_pair(synthetic.ratings(users=800, items=300, events=50_000), 0.2, 0)


@pytest.fixture(scope="module")
def model(ratings):
    return kh.Recommender().fit(ratings.train)


def test_finds_tastes_beyond_biases(model, ratings):
    assert rmse(model, ratings.test) < 0.96 * bias_rmse(*ratings)


@pytest.mark.parametrize(("users", "items", "events"), [(30, 25, 300), (1500, 200, 3600)])
def test_is_no_worse_than_biases_on_little_data(users, items, events):
    ours = theirs = 0
    for seed in range(12 if events < 1000 else 6):
        data = synthetic.ratings(users=users, items=items, events=events, seed=seed)
        train, test = splits.by_pair(data, 0.2, seed)
        ours += rmse(kh.Recommender().fit(train), test)
        theirs += bias_rmse(train, test)
    assert ours < 1.005 * theirs


def test_ratings_unit_and_offset_do_not_matter(model, ratings):
    moved = kh.Recommender().fit(replace(ratings.train, values=ratings.train.values * 20 - 1000))
    pairs = pairs_of(ratings.test)
    np.testing.assert_allclose(
        (moved.predict(*pairs) + 1000) / 20, model.predict(*pairs), atol=1e-3
    )
    assert moved.recommend_all(5)["item"].equals(model.recommend_all(5)["item"])


def test_a_measurement_s_unit_does_not_matter():
    data = synthetic.qos(users=60, items=200, events=4000)
    seconds = kh.Recommender().fit(data).predict(*pairs_of(data))
    millis = kh.Recommender().fit(replace(data, values=data.values * 1000)).predict(*pairs_of(data))
    np.testing.assert_allclose(millis, seconds * 1000, rtol=1e-3)


@pytest.mark.parametrize("kind", ["ratings", "qos"])
def test_quantiles_enclose_nine_tenths(kind):
    train, test = splits.by_pair(
        getattr(synthetic, kind)(users=400, items=400, events=40_000), 0.2, 0
    )
    model, values = kh.Recommender().fit(train), test.values[:, 0]
    low, high = (model.predict(*pairs_of(test), quantile=level) for level in (0.05, 0.95))
    assert 0.87 <= np.mean((low <= values) & (values <= high)) <= 0.93


def test_update_comes_within_a_hundredth_of_a_refit(model, ratings):
    early, late = splits.by_pair(ratings.train, 0.1, 1)
    updated = kh.Recommender().fit(early).update(late)
    assert rmse(updated, ratings.test) < 1.01 * rmse(model, ratings.test)


def test_a_few_events_move_their_user_at_once_and_the_items_later(ratings):
    model = kh.Recommender().fit(ratings.train)
    items, user = model.data.items.values[:40].tolist(), int(model.data.users.values[0])
    others = model.predict(user, items)
    model.update([("grump", item, 1.0) for item in items[:20]])
    assert model.predict("grump", items[20:]).mean() < others[20:].mean() - 1
    np.testing.assert_array_equal(model.predict(user, items), others)
    model.update([(f"new-{n}", items[0], 1.0) for n in range(len(ratings.train) // 15)])
    assert model.predict(user, items[0]) < others[0]


def test_queries_go_on_during_updates(ratings):
    model, done, answers = kh.Recommender().fit(ratings.test), threading.Event(), []
    user = int(model.data.users.values[-1])

    def ask():
        while not done.is_set():
            answers.append(len(model.recommend(user)))

    thread = threading.Thread(target=ask)
    thread.start()
    for step in range(5):
        model.update([(f"new{step}", f"item{step}", 4.0)])
    alive = thread.is_alive()
    done.set()
    thread.join()
    assert alive
    assert set(answers) == {10}


def test_a_history_is_answered_as_a_stored_user_is(model, ratings):
    user = int(model.data.users.values[5])
    rows = ratings.train.to_frame().filter(pl.col("user") == user)
    history, by_rating = dict(rows.select(pl.nth(1, 2)).rows()), {ratings.train.schema.names[0]: 1}
    stored, visitor = (
        model.recommend(user, weights=by_rating),
        model.recommend(history=history, weights=by_rating),
    )
    np.testing.assert_allclose(visitor.scores, stored.scores, atol=0.03)
    assert not visitor.fallback


def two_camps(times=False):
    """Even users love even items and hate odd ones, and odd users the reverse."""
    rng = np.random.default_rng(0)
    rows = [
        (user, int(item), 5.0 if (user + item) % 2 == 0 else 1.0, 1e9)
        for user in range(120)
        for item in rng.choice(40, 16, replace=False)
    ]
    frame = pl.DataFrame(rows, schema=["user", "item", "rating", "time"], orient="row")
    return frame if times else frame.drop("time")


def test_attributes_answer_for_new_users_and_items():
    def table(name, count):
        return pl.DataFrame(
            {name: range(count), "camp": [["even", "odd"][n % 2] for n in range(count)]}
        )

    model = kh.Recommender().fit(two_camps(), users=table("user", 122), items=table("item", 42))
    for users, items in [([120, 121], [0, 1]), ([0, 1], [40, 41]), ([120, 121], [40, 41])]:
        assert (model.predict(users, items) > 4).all()
        assert (model.predict(users, items[::-1]) < 2).all()


def test_half_life_follows_a_change_of_taste():
    before = [(999, item, 5.0 if item % 2 == 0 else 1.0, 1e9 - 365 * 86400) for item in range(24)]
    after = [(999, item, 1.0 if item % 2 == 0 else 5.0, 1e9) for item in range(24, 32)]
    camps = two_camps(times=True)
    frame = pl.concat([camps, pl.DataFrame(before + after, schema=camps.schema, orient="row")])
    assert np.diff(kh.Recommender().fit(frame).predict(999, [38, 39])) < 0
    assert np.diff(kh.Recommender(half_life="30d").fit(frame).predict(999, [38, 39])) > 2
    with pytest.raises(kh.KinhashError, match="needs times"):
        kh.Recommender(half_life="30d").fit(two_camps())
    with pytest.raises(kh.KinhashError, match="30d"):
        kh.Recommender(half_life="a while")


def test_explain_names_the_user_s_own_items():
    frame = two_camps()
    own = set(frame.filter(pl.col("user") == 0)["item"])
    item = min(set(range(0, 40, 2)) - own)
    why = kh.Recommender().fit(frame).explain(0, item)
    assert {reason["item"] for reason in why.reasons} <= own
    assert why.prediction > 4.5
    assert sum(reason["effect"] for reason in why.reasons) > 0


def test_weights_choose_among_criteria():
    rows = [(u, i, 1.0 + i % 5, 5.0 - i % 5) for u in range(30) for i in range(20) if (u + i) % 3]
    frame = pl.DataFrame(rows, schema=["user", "item", "food", "price"], orient="row")
    model = kh.Recommender().fit(kh.read(frame, value=["food", "price"]))
    assert model.recommend(0, 1, weights={"food": 0.9, "price": 0.1}).ids[0] % 5 == 4
    assert model.recommend(0, 1, weights={"food": 0.1, "price": 0.9}).ids[0] % 5 == 0
    assert model.predict(0, 9, value="price") == pytest.approx(1, abs=0.1)
    with pytest.raises(kh.KinhashError, match="food, price"):
        model.recommend(0, weights={"view": 1})


def test_a_query_on_a_saved_model_loads_no_compiler(model, tmp_path):
    model.save(tmp_path / "model")
    script = """
import sys, kinhash as kh
model = kh.load(sys.argv[1])
user, item = model.data.users.values[0], model.data.items.values[0]
model.recommend(user), model.recommend(history={item: 5})
model.predict(user, item), model.explain(user)
print(*{"numba", "scipy", "polars", "cryptography", "typer"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"]).strip() == b""
    )


def test_movielens_1m(real_data):
    train, test = splits.by_pair(datasets.load("ml-1m").data, 0.2, 5)
    assert rmse(kh.Recommender().fit(train), test) < 0.838


def steady_tastes(day_of):
    random = np.random.default_rng(0)
    pairs = np.argwhere(random.random((200, 30)) < 0.6).tolist()
    return [(u, i, 5 if u % 2 == i % 2 else 1, 1.7e9 + 86400 * day_of(random)) for u, i in pairs]


@pytest.mark.parametrize(
    "rows",
    [
        steady_tastes(lambda random: random.integers(365)),
        [*steady_tastes(lambda random: 0), (999, 1, 3, 1.7e9 + 86400 * 9000)],
    ],
    ids=["over a year", "with one wrong date"],
)
def test_a_half_life_does_not_fade_tastes_that_never_changed(rows):
    liked, disliked = kh.Recommender(half_life="30d").fit(rows).predict(0, [0, 1])
    assert liked > 4.5
    assert disliked < 1.5


@pytest.mark.parametrize(
    "spelling", ["30 days", "2592000", timedelta(30), np.timedelta64(30, "D"), np.int64(2592000)]
)
def test_a_half_life_has_many_spellings(spelling, tmp_path):
    data = synthetic.ratings(60, 30, times=True)
    kh.Recommender(half_life=spelling, seed=np.int64(0)).fit(data).save(tmp_path / "model")
    usual = kh.Recommender(half_life="30d").fit(data)
    assert kh.load(tmp_path / "model").recommend_all().equals(usual.recommend_all())


@pytest.mark.parametrize(("users", "items", "share"), [(20, 12, 0.6), (200, 200, 0.05)])
@pytest.mark.parametrize(
    "options", [{}, {"kind": "qos", "better": "lower"}], ids=["ratings", "qos"]
)
def test_finds_camps_that_choose_alike_and_value_differently(users, items, share, options):
    shown = np.random.default_rng(0).random((users, items)) < share
    truth = np.where(np.arange(users)[:, None] % 2 == np.arange(items) % 2, 5.0, 1.0)
    user, item = np.nonzero(shown)
    data = kh.read({"user": user, "item": item, "value": truth[shown]}, **options)
    predicted = kh.Recommender().fit(data).predict(*np.nonzero(~shown))
    assert np.abs(predicted - truth[~shown]).mean() < 0.5  # Biases alone miss by 2.

"""Events that have come since a fit."""

import copy
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.data.readers.events import read_like
from kinhash.data.rows import log_of


@cache
def fitted(kind, make=kh.Recommender):
    return make().fit(getattr(synthetic, kind)(200, 60, 4000, times=True))


LSH, SIMHASH = (partial(paper, refine=True) for paper in (kh.SparsityLSH, kh.SimHashCF))


@pytest.fixture(
    params=[("ratings",), ("implicit",), ("qos",), ("ratings", LSH), ("implicit", SIMHASH)]
)
def model(request):
    return copy.copy(fitted(*request.param))


def later(model, *rows):
    """Rows of user, item and value, a minute apart after the fit's last event."""
    start = int(model.data.time.max())
    dated = [(str(u), str(i), v, start + 60 * at) for at, (u, i, v) in enumerate(rows, 1)]
    names = ["user", "item", model.schema.names[0], "time"]
    return read_like(pl.DataFrame(dated, names, orient="row"), model.schema)


def rows_of(events):
    return sorted(events.to_frame().cast({"user": pl.String, "item": pl.String}).rows())


def test_an_event_shapes_its_user_s_answers_without_touching_the_fit(model):
    held, data, before = model._state.data, model.data, model.recommend(3, include_seen=False)
    batches = later(model, (3, before.ids[0], 5.0)), later(model, ("new", 1, 2.0), (3, 2, 1.0))
    for rows in batches:
        model.update(rows)
    assert model._state.data is held
    assert model.unfitted == 3
    assert before.ids[0] not in model.recommend(3, 60, include_seen=False).ids
    assert not model.recommend("new").fallback
    assert not model.estimate("new", 4)[1].any()
    assert not model.explain("new").fallback
    assert model.similar_users("new").ids
    assert len(model.history("new")) == 1
    assert rows_of(model.data) == rows_of(data.extended(batches[0]).extended(batches[1]))


def test_every_way_to_ask_sees_the_same_overlay(model, tmp_path):
    model.update(later(model, ("new", 1, 2.0), (3, 2, 1.0), (4, 9, 4.0)))
    model.update(later(model, (4, "fresh", 3.0)))
    model.save(tmp_path / "model")
    loaded, lists = kh.load(tmp_path / "model"), model.recommend_all(5)
    assert loaded.unfitted == 4
    assert loaded.recommend_all(5).equals(lists)
    for user in ("new", "3", "4", "5"):
        scores = lists.filter(user=user)["score"]
        np.testing.assert_allclose(scores, model.recommend(user, 5).scores, rtol=1e-4, atol=1e-6)
    users, items = ["new", 5, 3, "new"], [7, 7, "fresh", 8]
    singly = [loaded.predict(user, item) for user, item in zip(users, items, strict=True)]
    np.testing.assert_allclose(model.predict(users, items), singly, rtol=1e-4, atol=1e-6)


def test_many_updated_and_unknown_users_get_the_lists_that_each_would_alone(model):
    changed = [*range(0, 60, 2), *(f"new{at}" for at in range(20))]
    model.update(later(model, *((user, at, 2.0) for at, user in enumerate(changed))), refit=False)
    asked = [*range(40), *changed[35:], "nobody", "no one"]
    lists = model.recommend_all(5, users=asked)
    assert lists["user"].n_unique() == len(asked)
    assert lists["user"].rle_id().max() == len(asked) - 1
    for user in asked:
        rows, alone = lists.filter(user=str(user)), model.recommend(user, 5)
        np.testing.assert_allclose(rows["score"], alone.scores, rtol=1e-4, atol=1e-6)
        assert rows["fallback"].all() == alone.fallback


def test_many_updated_users_get_the_predictions_that_each_would_alone(model):
    changed = [*range(0, 60, 2), *(f"new{at}" for at in range(5))]
    model.update(later(model, *((user, at, 2.0) for at, user in enumerate(changed))), refit=False)
    users, items = [*changed[::-1], 1, "nobody", 4, 4], [*range(37), "nothing", 9]
    values, fallback = model.estimate(users, items)
    singly = [model.estimate(user, item) for user, item in zip(users, items, strict=True)]
    np.testing.assert_allclose(values, [value[0] for value, _ in singly], rtol=1e-4, atol=1e-6)
    assert fallback.tolist() == [marked[0] for _, marked in singly]
    assert model.explain(changed[-1], 0).prediction == pytest.approx(values[0], rel=1e-4)


def test_a_new_user_is_most_like_the_one_whose_events_they_repeat(model):
    twin = model.history(3)
    model.update(replace(twin, users=Ids.of(["twin"])), refit=False)
    assert 3 in model.similar_users("twin", 3).ids
    model.update(later(model, (3, 2, 1.0)), refit=False)
    assert 3 not in model.similar_users(3, 200).ids


def test_a_timed_event_given_again_counts_once(model):
    rows = later(model, (3, 2, 1.0), ("new", 1, 2.0))
    once = list(model.update(rows).recommend(3))
    model.update(rows).update(model.data.take(np.arange(5)))
    assert (model.unfitted, list(model.recommend(3))) == (2, once)


def test_the_fit_takes_in_many_events_unless_told_to_wait(model):
    rows = later(model, *((f"new{at}", at % 60, 2.0) for at in range(400)))
    waiting = copy.copy(model).update(rows, refit=False)
    assert (waiting.unfitted, model.update(rows).unfitted) == (400, 0)
    assert rows_of(waiting.refit().data) == rows_of(model.data)
    assert waiting.unfitted == 0


def test_a_forgotten_user_leaves_the_overlay_and_others_events_stay(model, tmp_path):
    model.update(later(model, ("to-be-erased", 1, 2.0), ("stays", 1, 2.0)))
    model.forget("to-be-erased").save(tmp_path / "model")
    assert b"to-be-erased" not in (tmp_path / "model").read_bytes()
    assert len(model.history("stays")) == 1


def test_a_return_cancels_a_purchase_in_the_fit_or_in_the_overlay():
    model = copy.copy(fitted("implicit"))
    bought = model.history(3)
    item, count = int(bought.items.values[bought.pairs.item[0]]), bought.pairs.values[0, 0]
    model.update(later(model, ("new", 1, 2.0), ("new", 2, 1.0), ("gone", 1, 1.0)))
    model.update(later(model, (3, item, -count), ("new", 1, -2.0), ("gone", 1, -1.0)))
    model.update(later(model, ("only-returns", 1, -1.0)))
    for changed in (model, copy.copy(model).refit()):
        assert item not in changed.recommend(3, 60, only_seen=True).ids
        assert changed.recommend("new", only_seen=True).ids == [2]
        assert changed.recommend("gone").fallback
    assert not len(model.forget("only-returns").history("only-returns"))


@pytest.mark.parametrize("way", ["fit", "update", "fold"])
def test_a_time_in_place_of_a_rating_hardly_moves_other_users(way):
    clean = fitted("ratings")
    absurd = later(clean, (3, 2, 1.7e9))
    if way == "fit":
        model = kh.Recommender().fit(clean.data.extended(absurd))
    else:
        model = copy.copy(clean).update(absurd)
    if way == "fold":
        model.update(later(clean, *((f"new{at}", at % 60, 3.0) for at in range(220))))
    frame = clean.data.to_frame()
    errors = [
        m.predict(frame["user"], frame["item"]) - clean.data.values[:, 0] for m in (clean, model)
    ]
    assert errors[1].std() < 1.15 * errors[0].std()


def test_many_small_updates_of_overlapping_users_keep_each_one_s_order():
    lines = [(user, item, f"{user}-{item % 3}") for user in range(12) for item in range(9)]
    frame = pl.DataFrame(lines, ["user", "item", "order"], orient="row")
    model, random = kh.Recommender().fit(kh.read(frame, order="order")), np.random.default_rng(0)
    updates = 0
    for _ in range(120):
        users = random.choice(12, 4, replace=False).tolist()
        model.update(log_of(model.schema, users, [1] * 4, np.ones((4, 1))), refit=False)
        updates += 0 in users
    assert model.history(0).steps.max() == 2 + updates

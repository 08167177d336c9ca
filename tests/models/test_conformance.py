"""What every registered model must do."""

import os
import pickle
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from safetensors import safe_open

import kinhash as kh
from kinhash.data import synthetic
from kinhash.models.registry import MODELS, model_class

VARIANTS = {name: (name, {}) for name in MODELS} | {
    "lsh-refined": ("lsh", {"refine": True}),
    "simhash-refined": ("simhash", {"refine": True}),
}
KINDS = ("ratings", "implicit", "qos")


@cache
def events(kind):
    return getattr(synthetic, kind)(users=90, items=70, events=1800, seed=3)


def new(variant):
    name, settings = VARIANTS[variant]
    return model_class(name)(**settings)


@cache
def fitted(variant, kind):
    return new(variant).fit(events(kind))


def seen(data, user):
    return set(data.to_frame().filter(pl.col("user") == user)["item"])


def grid(data):
    users, items = np.meshgrid(data.users.values, data.items.values)
    return users.ravel(), items.ravel()


def assert_same(left, right):
    pairs = grid(left.data)
    np.testing.assert_allclose(left.predict(*pairs), right.predict(*pairs), rtol=1e-9, atol=1e-9)
    assert left.recommend_all(5).equals(right.recommend_all(5))


@pytest.fixture(params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def model(variant, kind):
    return fitted(variant, kind)


@pytest.fixture
def user(model):
    return int(model.data.users.values[7])


def test_predicts_one_finite_value_a_pair(model, user):
    users, items = grid(model.data)
    values = model.predict(users, items)
    assert values.shape == users.shape
    assert np.isfinite(values).all()
    single = model.predict(users[100], items[100])
    assert isinstance(single, float)
    assert single == pytest.approx(values[100], rel=1e-4, abs=1e-6)
    assert model.predict([], []).shape == (0,)
    values, fallback = model.estimate(["nobody", user], [items[0], "nothing"])
    assert np.isfinite(values).all()
    assert fallback.all()
    with pytest.raises(kh.KinhashError, match="3 users and 2 items"):
        model.predict(users[:3], items[:2])


def test_numbers_and_their_text_are_one_id(model, user):
    assert model.recommend(str(user)).ids == model.recommend(user).ids
    users, items = grid(model.data)
    np.testing.assert_array_equal(
        model.predict(users.astype(str), items), model.predict(users, items)
    )


def test_lists_are_sorted_distinct_and_never_padded(model, kind, user):
    top = model.recommend(user, n=1000)
    assert 0 < len(top) == len(set(top.ids)) == len(top.scores) <= len(model.data.items)
    steps = np.diff(top.scores)
    assert (steps >= 0).all() if kind == "qos" else (steps <= 0).all()
    assert model.recommend(user, n=3).ids == top.ids[:3]
    assert model.recommend(user, n=0).ids == []


def test_seen_items_stay_out_unless_asked_for(model, kind, user):
    own = seen(model.data, user)
    assert not own & set(model.recommend(user, n=1000, include_seen=False).ids)
    assert set(model.recommend(user, candidates=own, include_seen=True).ids) <= own
    assert bool(model.recommend(user, candidates=own).ids) == (kind == "qos")


def test_candidates_and_exclusions_hold_on_every_path(model, user):
    some = model.data.items.values[:20].tolist()
    for who in (user, "nobody"):
        top = model.recommend(
            who, candidates=[*some, "nothing"], exclude=some[:5], include_seen=True
        )
        assert top.ids
        assert set(top.ids) <= set(some[5:])
        assert "candidates" in model.recommend(who, candidates=["nothing"]).note


def test_an_unknown_user_gets_a_fallback_that_says_so(model):
    top = model.recommend("nobody", n=5)
    assert (len(top), top.fallback) == (5, True)
    assert "unknown" in top.note
    assert model.explain("nobody").fallback
    assert model.similar_users("nobody").fallback


def test_all_lists_are_the_single_ones(model):
    frame = model.recommend_all(4)
    assert frame.columns[:4] == ["user", "item", "score", "rank"]
    for user in model.data.users.values[:12].tolist():
        rows, top = frame.filter(pl.col("user") == user), model.recommend(user, n=4)
        assert rows["rank"].to_list() == list(range(1, len(top) + 1))
        np.testing.assert_allclose(rows["score"], top.scores, rtol=1e-4, atol=1e-6)
        assert set(rows["fallback"]) == {top.fallback}


def test_a_history_changes_nothing_and_reports_unknown_items(model, user):
    before, items = model.recommend(user), model.data.items.values[:6].tolist()
    top = model.recommend(history={**dict.fromkeys(items, 4), "nothing": 2}, include_seen=False)
    assert top.ids
    assert top.unknown == ["nothing"]
    assert not set(items) & set(top.ids)
    assert model.recommend(history=items).ids
    assert (
        before.ids[0] not in model.recommend(user, history=before.ids[:1], include_seen=False).ids
    )
    assert model.recommend(user).ids == before.ids


def test_similar_ids_leave_out_the_one_asked_about(model, user):
    item = int(model.data.items.values[model.data.item[0]])
    for top, own in ((model.similar_users(user, 5), user), (model.similar_items(item, 5), item)):
        assert len(top) <= 5
        assert own not in top.ids


def test_explains_the_first_recommendation(model, user):
    why = model.explain(user)
    assert why.item == model.recommend(user).ids[0]
    assert why.prediction == pytest.approx(model.predict(user, why.item))
    assert why.summary in str(why)


def test_update_takes_new_rows_users_and_items(variant, kind):
    model = new(variant).fit(events(kind))
    user = int(model.data.users.values[7])
    liked = model.recommend(user, include_seen=False).ids[0]
    rows = [(user, liked, 4.0), ("Zoë", liked, 3.0), ("Zoë", "fresh", 5.0)]
    model.update(rows)
    assert liked not in model.recommend(user, n=1000, include_seen=False).ids
    assert not {liked, "fresh"} & set(model.recommend("Zoë", n=1000, include_seen=False).ids)
    assert "fresh" in model.data.items
    assert np.isfinite(model.predict(["Zoë", user], ["fresh", "fresh"])).all()
    assert all(isinstance(item, int) or item == "fresh" for item in model.recommend(user, 100).ids)


def test_forget_gives_the_model_fitted_without_them(variant, kind, tmp_path):
    data = events(kind)
    gone = data.users.values[[3, 11]].tolist()
    model = new(variant).fit(data).update([("to-be-erased", int(data.items.values[0]), 3.0)])
    with pytest.raises(kh.KinhashError, match="nobody"):
        model.forget([gone[0], "nobody"])
    model.forget(gone).forget("to-be-erased").save(tmp_path / "model")
    assert_same(model, new(variant).fit(data.take(~np.isin(data.user, [3, 11]))))
    assert b"to-be-erased" not in (tmp_path / "model").read_bytes()


def test_row_order_and_threads_do_not_matter(variant, kind, monkeypatch):
    data = events(kind).ordered
    expected = new(variant).fit(data)
    monkeypatch.setenv("KINHASH_THREADS", "1")
    shuffled = data.take(np.random.default_rng(0).permutation(len(data)))
    assert_same(expected, new(variant).fit(shuffled))


def test_a_saved_model_answers_alike_and_is_private(model, tmp_path):
    path = tmp_path / "model.kinhash"
    model.save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    loaded = kh.load(path)
    assert type(loaded) is type(model)
    assert_same(model, loaded)
    loaded.update([("late", int(model.data.items.values[0]), 3.0)])
    assert loaded.recommend("late").ids


def test_eight_threads_get_the_serial_answers_from_a_cold_model(model, tmp_path):
    users = model.data.users.values[:40].tolist()
    model.save(tmp_path / "model")
    cold, together = kh.load(tmp_path / "model"), threading.Barrier(8)

    def ask(share):
        together.wait()
        return [list(cold.recommend(user)) for user in users[share::8]]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8)))
    assert answers == [[list(model.recommend(user)) for user in users[at::8]] for at in range(8)]


def test_the_questions_of_a_shop(model, kind, user):
    own, items = seen(model.data, user), model.data.items.values.tolist()
    popular = model.recommend()
    assert (popular.ids, popular.fallback) == (model.recommend("nobody").ids, True)
    again = model.recommend(user, 1000, only_seen=True)
    assert again.ids
    assert set(again.ids) <= own
    frame = model.recommend_all(1000, users=[user, items[0] + 10**6, user + 1], only_seen=True)
    assert set(frame.filter(pl.col("user") == user)["item"]) == set(again.ids)
    for who in (None, user):
        top = model.recommend(who, 1000, basket=[*items[:3], "nothing"], include_seen=True)
        assert top.ids
        assert top.unknown == ["nothing"]
        assert not set(items[:3]) & set(top.ids)


def test_a_new_user_among_known_ones_gets_the_marked_fallback(model, user):
    frame = model.recommend_all(3, users=[user, "newcomer"])
    rows = frame.filter(pl.col("user") == "newcomer")
    assert rows["item"].to_list() == model.recommend("newcomer", 3).ids
    assert rows["fallback"].all()
    assert (
        frame.filter(pl.col("user") == str(user))["item"].to_list() == model.recommend(user, 3).ids
    )


def test_unwanted_items_and_guests_stay_out(variant):
    data = events("implicit").to_frame().select(pl.col("user").cast(pl.String), "item")
    user, item = data.row(0)
    rows = [(*row, "buy", None) for row in data.iter_rows()]
    rows += [
        (user, item, "dislike", None),
        (None, item, "buy", "x1"),
        (None, item + 1, "buy", "x1"),
    ]
    frame = pl.DataFrame(
        rows, ["user", "item", "type", "order"], orient="row", infer_schema_length=None
    )
    weights = {"buy": 1, "dislike": -1}
    model = new(variant).fit(kh.read(frame, event="type", events=weights, order="order"))
    for seen_items in ({"include_seen": True}, {"only_seen": True}):
        assert item not in model.recommend(user, 1000, **seen_items).ids
        lists = model.recommend_all(70, **seen_items)
        assert set(lists["user"]) == set(data["user"])
        assert lists.filter(user=user, item=item).is_empty()
    assert set(model.similar_users(user, 1000).ids) <= set(data["user"])


def test_unavailable_items_stay_out_of_every_list(variant):
    data = events("ratings")
    ids = data.items.values
    model = new(variant).fit(data, items=pl.DataFrame({"item": ids, "available": ids % 2 == 0}))
    lists = [model.recommend(who, 100).ids for who in (int(data.users.values[0]), "nobody")]
    lists += [model.recommend_all()["item"].to_list(), model.similar_items(int(ids[0])).ids]
    assert lists[0]
    assert all(item % 2 == 0 for found in lists for item in found)


@pytest.mark.parametrize("rows", [[("a", "x", 3)], [("a", "x", 3), ("b", "y", 3), ("c", "x", 3)]])
def test_the_smallest_data_fits(variant, kind, rows):
    frame = pl.DataFrame(rows, schema=["user", "item", "value"], orient="row")
    model = new(variant).fit(kh.read(frame, kind=kind, better="lower" if kind == "qos" else None))
    assert np.isfinite(model.predict(["a", "nobody"], ["x", "x"])).all()
    assert "x" not in model.recommend("a", include_seen=False).ids
    assert set(model.recommend_all(include_seen=True)["user"]) == {row[0] for row in rows}
    model.similar_users("a"), model.similar_items("x"), model.explain("a", "x")


def test_an_unfitted_model_says_so(variant):
    with pytest.raises(kh.KinhashError, match="not fitted"):
        new(variant).recommend("a")


def test_a_model_of_one_s_own_is_told_of_a_wrong_shape():
    class Flat(kh.Model):
        def _learn(self, inputs, averages):
            return None

        def _score(self, state, query, column):
            return state.averages.item_means[:, column]

    model = Flat().fit(events("ratings"))
    with pytest.raises(kh.KinhashError, match="users x items"):
        model.recommend(int(model.data.users.values[0]))


@dataclass(frozen=True)
class Means:
    items: np.ndarray


@dataclass(kw_only=True, eq=False)
class Shifted(kh.Model):
    name = "shifted"
    Learned = Means

    shift: float = 0.0

    def _learn(self, inputs: kh.Inputs, averages: kh.Averages):
        return Means(averages.item_means + self.shift)

    def _score(self, state: kh.State, query: kh.Query, column: int):
        return np.tile(state.learned.items[:, column], (len(query.users), 1))


def test_a_model_of_one_s_own_is_loaded_by_its_class(tmp_path):
    model, path = Shifted(shift=2).fit(events("ratings")), tmp_path / "model"
    model.save(path)
    for loaded in (kh.load(path), Shifted.load(path)):
        assert (type(loaded), loaded.shift) == (Shifted, 2)
        assert_same(model, loaded)
    script = f"import kinhash; kinhash.load({str(path)!r})"
    elsewhere = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "import its class" in elsewhere.stderr


def test_bad_model_files_are_refused_with_the_reason(tmp_path):
    path = tmp_path / "model"
    fitted("item-mean", "ratings").save(path)
    good = path.read_bytes()
    with safe_open(path, framework="numpy") as file:
        newer = safetensors.numpy.save(
            safetensors.numpy.load(good), file.metadata() | {"version": "99"}
        )
    for contents, reason in [
        (good[: len(good) // 2], "cut short"),
        (good[:-9] + bytes([good[-9] ^ 1]) + good[-8:], "damaged"),
        (newer, "version 99"),
        (pickle.dumps({"a": 1}), "pickle"),
        (b"", "not a kinhash model"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(kh.KinhashError, match=reason):
            kh.load(path)
    with pytest.raises(kh.KinhashError, match="cannot read"):
        kh.load(tmp_path / "absent")


def test_two_processes_with_different_threads_agree():
    script = """
import kinhash as kh
from kinhash.data import synthetic
data = synthetic.ratings(users=3000, items=600, events=220_000, text_ids=True)
for model in kh.Recommender(), kh.SparsityLSH(refine=True), kh.SimHashCF():
    print(model.fit(data).recommend_all(users=data.users.values[:50]).rows())
"""
    names = "KINHASH_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONHASHSEED"
    one, two = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | dict.fromkeys(names, n)
        )
        for n in "12"
    )
    assert one == two

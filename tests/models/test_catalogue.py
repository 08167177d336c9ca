"""Filters on the items' attributes, and changes to them."""

import copy
from collections import Counter
from functools import cache

import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic

ITEMS = 300
TABLE = pl.DataFrame(
    {
        "item": range(ITEMS),
        "shelf": [f"s{item % 50}" for item in range(ITEMS)],
        "price": [None if item == 7 else item % 20 / 2 for item in range(ITEMS)],
        "tags": [f"t{item % 3}|u{item % 2}" for item in range(ITEMS)],
        "score": [item % 4 for item in range(ITEMS)],
    }
)
USER = 5


@cache
def fitted(kind=kh.Recommender):
    return kind().fit(synthetic.implicit(400, ITEMS, 9000), items=TABLE)


@pytest.fixture(params=[kh.Recommender, kh.SparsityLSH])
def model(request):
    return copy.copy(fitted(request.param))


@pytest.mark.parametrize(
    ("where", "meets"),
    [
        ({"shelf": "s3"}, lambda item: item % 50 == 3),
        ({"shelf": ["s3", "s4", "absent"]}, lambda item: item % 50 in (3, 4)),
        ({"price": "<=1"}, lambda item: item % 20 <= 2),
        ({"price": "<1"}, lambda item: item % 20 < 2),
        ({"price": ">3, <=4"}, lambda item: item % 20 in (7, 8) and item != 7),
        (
            {"price": [0.5, "9.50"], "tags": "t1"},
            lambda item: item % 20 in (1, 19) and item % 3 == 1,
        ),
    ],
)
def test_a_filtered_list_is_the_whole_ranking_filtered(where, meets):
    model = fitted()
    for ask in (
        lambda n, **filters: model.recommend(USER, n, **filters),
        lambda n, **filters: model.recommend(n=n, **filters),
        lambda n, **filters: model.similar_items(11, n, **filters),
    ):
        expected = [item for item in ask(ITEMS).ids if meets(item)][:5]
        assert expected
        assert ask(5, where=where).ids == expected
    lists = model.recommend_all(5, users=[USER, 6], where=where)
    assert lists.filter(user=USER)["item"].to_list() == model.recommend(USER, 5, where=where).ids


def test_max_per_takes_the_best_under_each_label(model):
    counts, expected = Counter(), []
    for item in model.recommend(USER, ITEMS).ids:
        labels = [("score", item % 4), ("tags", f"t{item % 3}"), ("tags", f"u{item % 2}")]
        if all(counts[label] < {"score": 2, "tags": 3}[label[0]] for label in labels):
            counts.update(labels)
            expected.append(item)
    caps = {"score": 2, "tags": 3}
    assert model.recommend(USER, 20, max_per=caps).ids == expected
    assert model.recommend_all(4, max_per=caps).filter(user=USER)["item"].to_list() == expected[:4]
    assert len({item % 4 for item in model.similar_items(11, 4, max_per={"score": 1}).ids}) == 4


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"where": {"colour": "red"}}, "shelf, price"),
        ({"where": {"shelf": "<=5"}}, "holds text"),
        ({"where": {"price": "cheap"}}, "holds numbers"),
        ({"where": {"price": "<"}}, "holds numbers"),
        ({"where": {"price": None}}, "text or a finite number"),
        ({"where": "price<5"}, "maps attributes"),
        ({"max_per": {"shelf": 0}}, "max_per"),
        ({"only_seen": True, "include_seen": False}, "leave nothing"),
    ],
)
def test_a_bad_filter_is_refused_with_its_cause(options, reason):
    with pytest.raises(kh.KinhashError, match=reason):
        fitted().recommend(USER, **options)


def test_a_filter_that_nothing_meets_says_so():
    top = fitted().recommend(USER, where={"shelf": "absent"})
    assert (top.ids, "where=" in top.note) == ([], True)


def test_a_frame_has_the_attributes():
    top = fitted().recommend(candidates=[7, 9])
    rows = top.to_frame().sort("item").drop("rank", "score").rows(named=True)
    assert rows == [
        {"item": 7, "shelf": "s7", "price": None, "tags": ["t1", "u1"], "item_score": 3},
        {"item": 9, "shelf": "s9", "price": 4.5, "tags": ["t0", "u1"], "item_score": 1},
    ]
    assert copy.deepcopy(top).columns() == top.columns()


@pytest.mark.parametrize("as_frame", [False, True])
def test_changes_of_stock_and_prices_hold_at_once_and_are_saved(model, as_frame, tmp_path):
    first, second = model.recommend(USER, 2).ids
    changes = (
        [{"item": first, "available": False}],
        [{"item": second, "price": 99, "colour": "red"}],
    )
    for rows in changes:
        model.update(items=pl.DataFrame(rows) if as_frame else rows)
    model.save(tmp_path / "model")
    for changed in (model, kh.load(tmp_path / "model"), copy.copy(model).refit()):
        assert first not in changed.recommend(USER, ITEMS).ids
        top = changed.recommend(USER, where={"price": ">50", "colour": "red"})
        assert (top.ids, top.attributes["shelf"]) == ([second], [f"s{second % 50}"])
    model.update(items=[{"item": first, "available": True}, {"item": second, "price": None}])
    assert model.recommend(USER, 2).attributes["price"][1] is None
    assert model.recommend(USER, 2).ids == [first, second]


def test_a_new_product_can_be_listed_at_once(model):
    model.update(items=[{"item": "new", "shelf": "fresh", "tags": ["t1", "v"]}])
    top = model.recommend(USER, where={"tags": "v"})
    assert (top.ids, top.attributes["shelf"]) == (["new"], ["fresh"])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"price": 1}, 'has no "item"'),
        ({"item": 1, "price": "dear"}, "holds numbers"),
        ({"item": 1, "available": "perhaps"}, "true or false"),
        ({"item": 1, "shelf": {"a": 1}}, "text or a finite number"),
        ({"item": "x" * 5000}, "limit"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(model, row, reason):
    before = model.recommend(USER).columns()
    with pytest.raises(kh.KinhashError, match=reason):
        model.update(items=[{"item": before["item"][0], "available": False}, row])
    assert model.recommend(USER).columns() == before


@pytest.mark.parametrize("words", [(True, False), ("Yes", "No"), (1, 0), ("TRUE", "FALSE")])
def test_true_and_false_match_however_the_table_writes_them(words):
    rows = [{"item": item, "organic": words[item % 2]} for item in range(ITEMS)]
    model = copy.copy(fitted()).update(items=rows)
    for wanted, remainder in ((True, 0), ("true", 0), (False, 1), ([False], 1)):
        top = model.recommend(USER, where={"organic": wanted})
        assert [item % 2 for item in top.ids] == [remainder] * 10


def test_where_may_name_the_available_column():
    first, *rest = fitted().recommend(USER, 4).ids
    assert fitted().recommend(USER, 1, where={"available": True}).ids == [first]
    model = copy.copy(fitted()).update(items=[{"item": first, "available": False}])
    assert model.recommend(USER, 3, where={"available": True}).ids == rest
    none = model.recommend(USER, where={"available": False})
    assert (none.ids, "may be recommended" in none.note) == ([], True)
    with pytest.raises(kh.KinhashError, match="give true or false"):
        model.recommend(USER, where={"available": "soon"})

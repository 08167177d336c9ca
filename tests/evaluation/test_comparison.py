import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.models import held_out
from kinhash.models.baselines.simple import ItemMean, Nothing
from kinhash.scoring import splits

RATINGS = synthetic.ratings(120, 60, times=True)


@dataclass(kw_only=True, eq=False)
class Memory(kh.Model):
    """Knows the rating of any pair that it was shown, and nothing else."""

    name = "memory"
    Learned = Nothing

    def _learn(self, inputs, averages):
        return Nothing()

    def _score(self, state, query, column):
        rows = state.rows(query)
        scores = np.full((rows.user_count, rows.item_count), np.nan)
        scores[rows.user, rows.item] = rows.values[:, column]
        return scores


@pytest.mark.parametrize("split", ["random", "time", "last"])
def test_a_model_of_ones_own_is_never_shown_a_test_pair_and_is_left_as_it_was(split):
    model = Memory().fit(RATINGS)
    figures = kh.compare(RATINGS, [model], split=split).results["memory"]
    assert figures["fallback"].value == figures["list_fallback"].value == 1
    assert len(model.data) == len(RATINGS)


def test_figures_are_those_of_the_seeded_split():
    train, test = splits.by_pair(RATINGS, 0.3, seed=5)
    model = ItemMean().fit(train)
    found = kh.compare(RATINGS, "item-mean", split="random", test=0.3, seed=5, repeats=1, n=4)
    found = found.results["item-mean"]
    assert found["rmse"] == held_out.errors(model, test).rmse.estimate()
    assert found["recall"] == held_out.lists(model, test, 4).recall.estimate()
    assert found["coverage"].value == held_out.lists(model, test, 4).coverage.value


def test_every_figure_has_an_interval_and_differences_are_paired():
    found = kh.compare(RATINGS.to_frame(), {"ours": "wsrec", "chance": "random"}, split="random")
    assert found.to_frame().null_count().sum_horizontal().item() == 0
    assert found.difference("ours", "chance", "mae").high < 0
    assert found.difference("ours", "ours", "mae") == (0, 0, 0)
    assert "chance" in str(found)


def purchases(seed=0):
    """Two hundred days of 60 customers, who buy some items again."""
    rng = np.random.default_rng(seed)
    user = rng.integers(0, 60, 2400)
    item = np.where(
        rng.random(2400) < 0.5, user + rng.integers(0, 3, 2400), rng.zipf(1.3, 2400) % 90
    )
    rows = {"user": user, "item": item, "time": 1.7e9 + 86400 * rng.integers(0, 200, 2400)}
    return kh.read(pl.DataFrame(rows), kind="implicit")


def test_the_default_split_is_the_first_that_the_data_allows():
    data = purchases()
    sessions = replace(data, time=data.time + 1e9 * data.user)
    receipts = replace(data, time=1.0 * data.user)
    cases = data, sessions, receipts, replace(data, time=None)
    found = [kh.compare(one, "random", baselines=False).split for one in cases]
    assert found == ["time", "last", "random", "random"]


def test_a_shop_meets_its_rules_with_repeats_and_new_items_scored_apart():
    found = kh.compare(purchases(), "random", test="30d")
    assert list(found.results) == ["random", "best-sellers", "most-bought", "item-knn"]
    assert found.difference("most-bought", "best-sellers", "ndcg") == (0, 0, 0)
    assert found.difference("most-bought", "best-sellers", "ndcg_repeats").low > 0
    assert found.difference("most-bought", "best-sellers", "ndcg_all").low > 0


def test_a_table_is_tested_on_and_never_learned_from(tmp_path):
    train, test = splits.by_time(RATINGS)
    test.to_frame().write_parquet(tmp_path / "test.parquet")
    expected = held_out.errors(ItemMean().fit(train), test).mae.value
    for data, table in (train, tmp_path / "test.parquet"), (RATINGS.to_frame(), test.to_frame()):
        found = kh.compare(data, "item-mean", test=table)
        assert found.results["item-mean"]["mae"].value == pytest.approx(expected)


def test_no_event_after_the_cut_changes_what_is_fitted_or_scored_before_it():
    data, lists = purchases(), []

    class Watched(kh.Recommender):
        def fit(self, events, **tables):
            super().fit(events, **tables)
            lists.append(self.recommend_all(include_seen=True))
            return self

    cut = data.time.max() - 30 * 86400
    past, other = data.take(data.time <= cut), purchases(seed=1)
    other = replace(other, items=Ids(other.items.values + 40), users=Ids(other.users.values - 9))
    figures = []
    for whole in (data, past.extended(other.take(other.time > cut))):
        kh.compare(whole, Watched(), test="30d", baselines=False)
        before = splits.by_time(whole, "30d").train
        found = kh.compare(before, "factors", test="30d").results
        figures.append([found[name][metric] for name in found for metric in ("ndcg", "ndcg_all")])
    assert lists[1].equals(lists[3])  # The other two are the small fits that warm up.
    assert lists[1].equals(kh.Recommender().fit(past).recommend_all(include_seen=True))
    np.testing.assert_allclose(*figures, rtol=1e-12)


def test_other_processes_give_the_same_figures():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        away, here = (
            kh.compare(RATINGS, ["wsrec", "random"], metrics=["mae"], executor=executor)
            for executor in (pool, None)
        )
    for name in ("wsrec", "random"):
        assert away.results[name]["mae"] == here.results[name]["mae"]


def test_among_very_many_users_a_sample_gets_lists(monkeypatch):
    monkeypatch.setattr(held_out, "_MOST_LISTS", 30)
    scores = kh.compare(RATINGS, "popularity", repeats=1).scores["popularity"]
    assert (
        10 < np.count_nonzero(scores["ndcg"].counts) < 45 < np.count_nonzero(scores["mae"].counts)
    )


@pytest.mark.parametrize(
    ("models", "options", "reason"),
    [
        ([], {}, "no models"),
        ([ItemMean], {}, "give an instance"),
        (["lsh", kh.SparsityLSH(refine=True)], {}, "two models"),
        ("wsrec", {"split": "latest"}, '"last" or "random"'),
        ("wsrec", {"metrics": ["auc"]}, "no metric"),
        ("wsrec", {"test": 1.5}, "between 0 and 1"),
        ("wsrec", {"test": 0}, "between 0 and 1"),
        ("wsrec", {"test": "30d", "split": "last"}, "needs the split by time"),
        ("wsrec", {"test": RATINGS}, "all of the data is in the test table"),
        ("wsrec", {"repeats": 0}, "from 1 up"),
    ],
)
def test_bad_arguments_are_refused(models, options, reason):
    with pytest.raises(kh.KinhashError, match=reason):
        kh.compare(RATINGS, models, **options)

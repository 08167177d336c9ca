import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.evaluation import exam
from kinhash.models import held_out
from kinhash.models.baselines.pairwise import Nothing
from kinhash.models.baselines.simple import ItemMean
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


@pytest.mark.parametrize("split", ["random", "time"])
def test_a_model_of_ones_own_is_never_shown_a_test_pair_and_is_left_as_it_was(split):
    model = Memory().fit(RATINGS)
    figures = kh.compare(RATINGS, [model], split=split).results["memory"]
    assert figures["fallback"].value == figures["list_fallback"].value == 1
    assert len(model.data) == len(RATINGS)


def test_figures_are_those_of_the_seeded_split():
    train, test = splits.by_pair(RATINGS, 0.3, seed=5)
    model = ItemMean().fit(train)
    found = kh.compare(RATINGS, "item-mean", test=0.3, seed=5, repeats=1, n=4).results["item-mean"]
    assert found["rmse"] == held_out.errors(model, test).rmse.estimate()
    assert found["recall"] == held_out.lists(model, test, 4).recall.estimate()
    assert found["coverage"].value == held_out.lists(model, test, 4).coverage


def test_every_figure_has_an_interval_and_differences_are_paired():
    found = kh.compare(RATINGS.to_frame(), {"ours": "wsrec", "chance": "random"})
    assert found.to_frame().null_count().sum_horizontal().item() == 0
    assert found.difference("ours", "chance", "mae").high < 0
    assert found.difference("ours", "ours", "mae") == (0, 0, 0)
    assert "chance" in str(found)


def test_other_processes_give_the_same_figures():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        away, here = (
            kh.compare(RATINGS, ["wsrec", "random"], metrics=["mae"], executor=executor)
            for executor in (pool, None)
        )
    for name in ("wsrec", "random"):
        assert away.results[name]["mae"] == here.results[name]["mae"]


def test_among_very_many_users_a_sample_gets_lists(monkeypatch):
    monkeypatch.setattr(exam, "_MOST_LISTS", 30)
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
        ("wsrec", {"split": "latest"}, '"random" or "time"'),
        ("wsrec", {"metrics": ["auc"]}, "no metric"),
        ("wsrec", {"repeats": 0}, "from 1 up"),
    ],
)
def test_bad_arguments_are_refused(models, options, reason):
    with pytest.raises(kh.KinhashError, match=reason):
        kh.compare(RATINGS, models, **options)

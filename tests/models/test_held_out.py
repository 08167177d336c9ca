from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

import kinhash as kh
from kinhash.data import synthetic
from kinhash.models import held_out
from kinhash.models.baselines.simple import ItemMean, Popularity, WSRec
from kinhash.scoring import splits


def test_errors_are_those_of_predict_with_unknown_users_counted_as_fallbacks():
    train, test = splits.by_pair(synthetic.ratings(60, 40, text_ids=True))
    model, rows = WSRec().fit(train.take(train.user >= 5)), test.to_frame()
    predicted = model.predict(rows["user"], rows["item"])
    found = held_out.errors(model, test)
    assert found.mae.value == pytest.approx(
        reference.mean_absolute_error(rows["rating"], predicted)
    )
    assert found.fallback.value == np.mean([user not in model.data.users for user in rows["user"]])


@pytest.mark.parametrize("make", [synthetic.ratings, synthetic.implicit])
def test_lists_are_scored_as_scikit_learn_scores_those_of_recommend(make):
    train, test = splits.by_pair(make(60, 40, text_ids=True))
    model = Popularity().fit(train.take(train.user >= 5))
    truth, scores = np.zeros((2, len(test.users), len(test.items)))
    truth[test.user, test.item] = test.values[:, 0] >= test.values.mean()
    for at, user in enumerate(test.users):
        scores[at, test.items.positions(model.recommend(user, 5).ids)] = [5, 4, 3, 2, 1]
    some, found = truth.any(axis=1), held_out.lists(model, test, 5)
    assert found.ndcg.value == pytest.approx(reference.ndcg_score(truth[some], scores[some], k=5))
    unknown = model.data.users.positions(test.users) < 0
    assert found.fallback.value == unknown[some].mean() > 0
    assert found.coverage.value == scores[some].any(axis=0).mean()


def test_new_items_repeats_and_both_each_have_their_own_list_and_relevant_items():
    earlier = [("a", "x"), ("b", "x"), ("c", "x"), ("b", "y"), ("c", "y"), ("a", "z")]
    rows = [(*pair, 1) for pair in earlier] + [("a", "z", 9), ("a", "y", 9)]
    train, test = splits.by_time(kh.read(rows, user=0, item=1, value=[], time=2), 0.25)
    model, second = Popularity().fit(train), 1 / np.log2(3)
    found = [held_out.lists(model, test, among=a).ndcg.value for a in ("new", "repeats", "all")]
    assert found == pytest.approx([1, second, (second + 0.5) / (1 + second)])


def test_an_unwanted_item_is_not_relevant():
    data = kh.read([("a", "x"), ("b", "y"), ("b", "z")])
    test = replace(data.take([1, 2]), user=np.zeros(2, np.int32), values=np.array([[1.0], [-1]]))
    assert held_out.relevant_items(data, test, "new").item.tolist() == [1]


@pytest.mark.parametrize("better", ["lower", "higher"])
def test_services_are_chosen_among_those_that_were_held_out(better):
    rows = [(user, service, 1.0 + service) for user in range(30) for service in range(20)]
    train, test = splits.by_pair(kh.read(rows, kind="qos", better=better), 0.5)
    assert held_out.lists(ItemMean().fit(train), test).ndcg.value == pytest.approx(1)


def test_a_rating_error_on_implicit_data_is_refused():
    train, test = splits.by_pair(synthetic.implicit(20, 20))
    with pytest.raises(kh.KinhashError, match="implicit data holds no ratings"):
        held_out.errors(Popularity().fit(train), test)

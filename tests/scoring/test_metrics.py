import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from kinhash.kernels.sparse import Pairs
from kinhash.scoring import metrics
from kinhash.scoring.intervals import Estimate


def test_errors_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth, predicted, user = rng.random(500), rng.random(500), rng.integers(0, 40, 500)
    mae, rmse = (score(predicted - truth, user, 50) for score in (metrics.mae, metrics.rmse))
    assert mae.value == pytest.approx(reference.mean_absolute_error(truth, predicted))
    assert rmse.value == pytest.approx(reference.root_mean_squared_error(truth, predicted))


@pytest.mark.parametrize("n", [1, 5, 30])
def test_list_metrics_agree_with_scikit_learn(n):
    rng = np.random.default_rng(n)
    truth, scores = rng.random((60, 30)) < 0.08, rng.random((60, 30))
    lengths, item = truth.sum(axis=1), np.nonzero(truth)[1]
    relevant = Pairs(np.append(0, lengths.cumsum()), item, np.ones((len(item), 1)), 30)
    lists = np.argsort(-scores)[:, :n]
    listed = np.zeros_like(truth)
    np.put_along_axis(listed, lists, True, axis=1)
    hit, some = metrics.hits(lists, relevant), lengths > 0

    assert not some.all()
    assert metrics.ndcg(hit, lengths).value == pytest.approx(
        reference.ndcg_score(truth[some], scores[some], k=n)
    )
    assert metrics.recall(hit, lengths).value == pytest.approx(
        reference.recall_score(truth[some], listed[some], average="samples")
    )
    assert metrics.coverage(lists, 30).value == listed.any(axis=0).mean()


def test_an_empty_place_is_not_the_last_item_of_the_user_before():
    relevant = Pairs(np.array([0, 1, 1]), np.array([2]), np.ones((1, 1)), 3)
    assert metrics.hits(np.array([[2], [-1]]), relevant).tolist() == [[True], [False]]


def test_with_one_case_a_user_the_intervals_are_students():
    a, b = np.random.default_rng(1).random((2, 12)) + 1
    first, second = (metrics.mean_of(values, np.arange(12), 20) for values in (a, b))
    alone = stats.ttest_1samp(a, 0).confidence_interval()
    assert first.estimate() == pytest.approx((a.mean(), *alone))
    assert Estimate.of_repeats([*a, np.nan]) == pytest.approx((a.mean(), *alone))
    assert first.minus(second)[1:] == pytest.approx(stats.ttest_rel(a, b).confidence_interval())


def test_the_interval_covers_the_truth_when_a_users_errors_go_together():
    rng, covered = np.random.default_rng(2), []
    for _ in range(400):
        user = np.repeat(np.arange(300), rng.integers(1, 20, 300))
        errors = rng.normal(size=300)[user] + rng.normal(size=len(user))
        _, low, high = metrics.rmse(errors, user, 300).estimate()
        covered.append(low < np.sqrt(2) < high)
    assert 0.91 < np.mean(covered) < 0.98


def test_one_user_gives_no_interval_and_none_gives_no_value():
    one = metrics.mae(np.ones(3), np.zeros(3, dtype=int), 2).estimate()
    assert one.value == 1
    assert np.isnan([one.low, one.high]).all()
    assert np.isnan(metrics.mae(np.ones(0), np.zeros(0, dtype=int), 2).estimate()).all()

import numpy as np
import pytest
from scipy import sparse

import kinhash as kh
from kinhash.data import datasets, synthetic


@pytest.mark.parametrize("make", [synthetic.ratings, synthetic.implicit, synthetic.qos])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (10, 10, 100), (400, 50, 400), (300, 2000, 9000)])
def test_the_sizes_are_as_asked(make, sizes):
    data = make(*sizes)
    assert len(data) == len(data.pairs) == sizes[2]
    assert len(data.users) == sizes[0]
    assert len(data.items) <= sizes[1]


def test_the_seed_alone_decides(monkeypatch):
    first = synthetic.ratings(20_000, 500, times=True).to_frame()
    monkeypatch.setenv("KINHASH_THREADS", "1")
    assert first.equals(synthetic.ratings(20_000, 500, times=True).to_frame())
    assert not first.equals(synthetic.ratings(20_000, 500, times=True, seed=1).to_frame())


def test_popularity_and_histories_are_skewed():
    pairs = synthetic.implicit(2000, 2000).pairs
    for counts in (pairs.lengths, np.bincount(pairs.item)):
        assert np.sort(counts)[-len(counts) // 10 :].sum() > 0.3 * len(pairs)


def test_dated_purchases_have_repeats_baskets_and_trends():
    sales = synthetic.implicit(1000, 200, times=True).ordered
    frame = sales.to_frame()
    assert len(sales) == 30_000
    assert 0.4 < len(sales.pairs) / len(sales) < 0.8
    assert frame.select("user", "time").is_duplicated().mean() > 0.25
    by_quarter = np.zeros((4, len(sales.items)))
    np.add.at(by_quarter, (frame["time"].dt.quarter().to_numpy() - 1, sales.item), 1)
    shares = by_quarter / by_quarter.sum(axis=1, keepdims=True)
    best = shares[:, np.argsort(by_quarter.sum(axis=0))[-20:]]
    assert np.median(best.max(axis=0) / best.min(axis=0)) > 1.8  # Chance gives about 1.25.


def shape_of(data):
    """The mean history, the share of one or two items, the top tenth's sales, and pairs' lift."""
    pairs = data.ordered.pairs
    sales = np.sort(np.bincount(pairs.item))[::-1]
    has = pairs.matrix(np.ones(len(pairs)))[pairs.lengths <= 50]
    both, users = sparse.triu(has.T @ has, 1, format="coo"), has.sum(axis=0)
    lifts = both.data * has.shape[0] / (users[both.row] * users[both.col])
    head = sales[: len(sales) // 10].sum() / sales.sum()
    lift = np.median(np.repeat(lifts, both.data.astype(int)))
    return pairs.lengths.mean(), np.mean(pairs.lengths <= 2), head, lift


def test_a_dated_shop_is_shaped_like_real_ones(real_data):
    *sizes, lift = shape_of(synthetic.implicit(20_000, 1500, 130_000, times=True))
    for name in ("bms-webview-2", "diginetica"):
        *real, real_lift = shape_of(datasets.load(name).data)
        assert sizes == pytest.approx(real, rel=0.4)
        assert 4 < lift < real_lift


def test_about_the_asked_share_of_calls_fail():
    calls = synthetic.qos(300, 300, values=["rt", "tp"], failures=0.1)
    assert 0.06 < (calls.values[:, 0] < 0).mean() < 0.14
    assert calls.schema.better == ("lower", "higher")


def test_more_events_than_pairs_are_refused():
    with pytest.raises(kh.KinhashError, match="allow 3 to 6"):
        synthetic.ratings(3, 2, 7)

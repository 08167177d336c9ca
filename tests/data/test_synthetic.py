import numpy as np
import pytest

import kinhash as kh
from kinhash.data import synthetic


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
    assert 0.6 < len(sales.pairs) / len(sales) < 0.8
    assert frame.select("user", "time").is_duplicated().mean() > 0.25
    spring, autumn = (frame.filter(frame["time"].dt.quarter() == q)["item"] for q in (1, 3))
    best = [set(items.value_counts(sort=True)["item"][:10]) for items in (spring, autumn)]
    assert len(best[0] & best[1]) < 5


def test_about_the_asked_share_of_calls_fail():
    calls = synthetic.qos(300, 300, values=["rt", "tp"], failures=0.1)
    assert 0.06 < (calls.values[:, 0] < 0).mean() < 0.14
    assert calls.schema.better == ("lower", "higher")


def test_more_events_than_pairs_are_refused():
    with pytest.raises(kh.KinhashError, match="allow 3 to 6"):
        synthetic.ratings(3, 2, 7)

"""Each baseline against its formula on a dense matrix."""

import numpy as np
import pytest

import kinhash as kh
from kinhash import KinhashError
from kinhash.data import datasets, synthetic
from kinhash.evaluation.papers.simhash import answered
from kinhash.models import held_out
from kinhash.models.baselines import pcc
from kinhash.models.baselines.pcc import IPCC, PPICF, PUIPCC, UPCC
from kinhash.models.baselines.sbt_rec import SBTRec
from kinhash.models.baselines.shop_rules import BestSellers, ItemKNN, MostBought
from kinhash.models.baselines.simple import ItemMean, Popularity, Random, UserMean, WSRec
from kinhash.scoring import splits

DATA = synthetic.qos(users=30, items=40, events=420, seed=3)


def dense(pairs):
    matrix = np.full((pairs.user_count, pairs.item_count), np.nan)
    matrix[pairs.user, pairs.item] = pairs.values[:, 0]
    return matrix


MATRIX = dense(DATA.pairs)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(pcc, "_CELLS", 300)


def predictions(model):
    users, items = np.meshgrid(DATA.users.values, DATA.items.values, indexing="ij")
    values, fallback = model.fit(DATA).estimate(users.ravel(), items.ravel())
    return values.reshape(MATRIX.shape), fallback.reshape(MATRIX.shape)


def cosines(rows):
    found = np.zeros((len(rows), len(rows)))
    for a, b in np.ndindex(found.shape):
        both = ~np.isnan(rows[a] + rows[b])
        norms = np.linalg.norm(rows[a, both]) * np.linalg.norm(rows[b, both])
        if both.sum() >= 2 and norms > 0:
            found[a, b] = rows[a, both] @ rows[b, both] / norms
    return found


def nearest_mean(similarity, rows, k):
    found = np.full(rows.shape, np.nan)
    for u, i in np.ndindex(rows.shape):
        raters = [v for v in np.flatnonzero(~np.isnan(rows[:, i])) if v != u]
        top = sorted((v for v in raters if similarity[u, v] > 0), key=lambda v: -similarity[u, v])
        if top:
            found[u, i] = np.average(rows[top[:k], i], weights=similarity[u, top[:k]])
    return found


@pytest.mark.parametrize(("model", "turn"), [(UPCC, np.asarray), (IPCC, np.transpose)])
def test_pcc_is_its_formula(model, turn):
    mean = np.nanmean(turn(MATRIX), axis=1, keepdims=True)
    rows = turn(MATRIX) - mean
    expected = mean + nearest_mean(cosines(rows), rows, 3)
    values, fallback = predictions(model(neighbours=3))
    assert (expected <= 0).any()
    assert np.array_equal(turn(fallback), ~(expected > 0))
    assert turn(values) == pytest.approx(np.where(expected > 0, expected, mean))


def test_the_means_are_their_formulas():
    users, items = np.nanmean(MATRIX, axis=1, keepdims=True), np.nanmean(MATRIX, axis=0)
    for model, expected in [(UserMean, users), (ItemMean, items), (WSRec, (users + items) / 2)]:
        assert predictions(model())[0] == pytest.approx(np.broadcast_to(expected, MATRIX.shape))


def test_p_uipcc_is_its_formula_on_what_users_sent():
    mean, spread = (f(MATRIX, axis=1, keepdims=True) for f in (np.nanmean, np.nanstd))
    sent = dense(pcc._sent(DATA.pairs, DATA.items, 0)[0])
    noise = (sent - (MATRIX - mean) / spread)[~np.isnan(MATRIX)]
    assert np.abs(noise).max() <= 0.5
    assert noise.var() == pytest.approx(1 / 12, rel=0.15)

    lengths, filled = DATA.pairs.lengths, np.nan_to_num(sent)
    by_users = nearest_mean(filled @ filled.T / np.sqrt(np.outer(lengths, lengths)), sent, 10)
    by_items = nearest_mean(cosines(sent.T), sent.T, 10).T
    expected = mean + spread * (0.9 * np.nan_to_num(by_users) + 0.1 * np.nan_to_num(by_items))
    assert predictions(PUIPCC())[0] == pytest.approx(np.where(expected > 0, expected, mean))


def test_ppicf_segments_add_up_to_item_based_filtering():
    first, second = (predictions(PPICF(seed=seed, neighbours=40))[0] for seed in (0, 1))
    assert np.array_equal(first, second)
    assert np.quantile(np.abs(first - predictions(IPCC(neighbours=40))[0]), 0.99) < 0.005


def test_sbt_rec_averages_the_enemies_of_enemies():
    similarity = cosines(MATRIX - np.nanmean(MATRIX, axis=1, keepdims=True))
    opposed = np.where(similarity <= -0.3, -similarity, 0)
    weights = (opposed[:, :, None] * opposed[None]).max(axis=1)
    expected = nearest_mean(weights, MATRIX, 30)
    values, fallback = predictions(SBTRec(threshold=0.3, enemies=30))
    assert np.array_equal(fallback, np.isnan(expected))
    assert values[~fallback] == pytest.approx(expected[~fallback])
    assert predictions(SBTRec(threshold=0.3, enemies=1))[1].sum() > fallback.sum()


def test_random_is_even_over_the_range_and_follows_the_seed():
    low, high = np.nanmin(MATRIX), np.nanmax(MATRIX)
    first, second = ((predictions(Random(seed=seed))[0] - low) / (high - low) for seed in (0, 1))
    assert np.quantile(first, [0, 0.25, 0.75, 1]) == pytest.approx([0, 0.25, 0.75, 1], abs=0.04)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.1


@pytest.mark.parametrize("data", [DATA, synthetic.ratings(30, 40), synthetic.implicit(30, 40)])
def test_popularity_lists_the_most_used_items_first(data):
    top = Popularity().fit(data).recommend(0, 5, include_seen=True).ids
    counts = np.bincount(data.item)
    assert counts[data.items.positions(top)].tolist() == sorted(counts)[::-1][:5]


@pytest.mark.parametrize(
    "make", [lambda: UPCC(neighbours=0), lambda: SBTRec(threshold=0), lambda: SBTRec(enemies=1.5)]
)
def test_a_bad_setting_is_refused(make):
    with pytest.raises(KinhashError, match="give a"):
        make()


@pytest.mark.parametrize(
    ("model", "published"),
    [(UserMean, 0.876), (ItemMean, 0.702), (UPCC, 0.636), (PUIPCC, 0.643)],
)
def test_ws_dream_errors_at_5_percent_are_near_the_published(real_data, model, published):
    data = answered(datasets.load("wsdream").data)
    train, test = splits.by_density(data, 0.05, cells=339 * 5825)
    assert held_out.errors(model().fit(train), test).mae.value == pytest.approx(published, rel=0.05)


def bought(*rows):
    return kh.read(list(rows), user=0, item=1, value=2, time=3, kind="implicit")


def test_best_sellers_are_recent_and_count_users_and_most_bought_counts_orders():
    old = [(user, "old", 1, 10) for user in "abcde"] + [("a", "bulk", 50, 11)]
    new = [("a", "often", 1, day) for day in (90, 91, 92)] + [(u, "new", 1, 93) for u in "bc"]
    data = bought(*old, *new)
    assert BestSellers(recent=5).fit(data).recommend("x").ids == ["new", "often", "old", "bulk"]
    assert BestSellers(recent=500).fit(data).recommend("x").ids[0] == "old"
    own = MostBought(recent=5).fit(data).recommend("a", include_seen=True)
    assert own.ids == ["often", "old", "bulk", "new"]


def test_item_knn_sums_the_cosines_of_each_items_nearest():
    data = synthetic.implicit(300, 30, seed=1)
    has = np.nan_to_num(dense(data.pairs)) > 0
    similar = (has.T * 1.0 @ has) / np.sqrt(np.outer(has.sum(0), has.sum(0)))
    similar[similar < np.sort(similar)[:, [-5]]] = 0
    users, items = np.meshgrid(data.users.values, data.items.values, indexing="ij")
    found = ItemKNN(neighbours=5).fit(data).predict(users.ravel(), items.ravel())
    np.testing.assert_allclose(found.reshape(has.shape), has @ similar, atol=1e-6)

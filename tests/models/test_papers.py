"""Both papers' models against plain transcriptions of their equations."""

import itertools
import math
import tracemalloc

import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.algorithms.neighbours import searches
from kinhash.algorithms.neighbours.probing import MOST_CANDIDATES
from kinhash.data import synthetic
from kinhash.hashing.hyperplanes import hyperplanes, item_codes
from kinhash.models import held_out
from kinhash.models.neighbours.pool import Pool
from kinhash.scoring import splits

MODELS = [kh.SparsityLSH, kh.SimHashCF]
EVERY_WAY = [(model, refine) for model in MODELS for refine in (False, True)]


def dense(data):
    rows = np.full((len(data.users), len(data.items)), np.nan)
    rows[data.pairs.user, data.pairs.item] = data.pairs.values[:, 0]
    return rows


def personal(model):
    """Users x items predictions, NaN where they are fallbacks."""
    users, items = model.data.users.values, model.data.items.values
    values, fallback = model.estimate(np.repeat(users, len(items)), np.tile(items, len(users)))
    return np.where(fallback, np.nan, values).reshape(len(users), len(items))


def mean_of_raters(rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    present = weights @ ~np.isnan(rows)
    return weights @ np.nan_to_num(rows) / np.where(present > 0, present, np.nan)


def lsh_neighbours(rows, planes, tables, bits, k, depth):
    """For each user, {neighbour: (table, probe depth, Pro)}."""
    distances = np.nan_to_num(rows) @ planes / np.linalg.norm(planes, axis=0)  # eq. 3
    distances = distances.reshape(len(rows), tables, bits)
    flips = [list(f) for n in range(depth + 1) for f in itertools.combinations(range(bits), n)]
    for user, mine in enumerate(distances):
        found = {}
        for table in range(tables):
            candidates = []
            for flip in sorted(flips, key=lambda flip: np.abs(mine[table, flip]).sum()):
                code = mine[table] > 0  # eq. 2
                code[flip] ^= True
                for other in np.flatnonzero(((distances[:, table] > 0) == code).all(axis=1)):
                    if other != user:
                        pro = np.abs(mine[table] - distances[other, table]).sum()  # eq. 4
                        candidates.append((pro, other, len(flip)))
                if len(candidates) >= k:
                    break
            for pro, other, flipped in sorted(candidates)[:k]:
                found.setdefault(other, (table, flipped, pro))
        yield found


def simhash_friends(rows, codes, threshold):
    """For each user, the probable friends and {top friend: (Hamming distance, Pearson)}."""
    hashes = ~np.isnan(rows) @ codes > 0
    deviations = rows - np.nanmean(rows, axis=1, keepdims=True)
    for user in range(len(rows)):
        hamming = (hashes ^ hashes[user]).sum(axis=1)  # eq. 2
        probable = [other for other in np.flatnonzero(hamming < 3) if other != user]
        real = {}
        for other in probable:
            a, b = deviations[[user, other]][:, ~np.isnan(rows[user] + rows[other])]
            if (
                len(a) >= 2 and (pearson := a @ b / np.sqrt((a @ a) * (b @ b))) >= threshold
            ):  # eq. 4
                real[other] = hamming[other], pearson
        yield probable, dict(sorted(real.items(), key=lambda friend: -friend[1][1])[:3])


@pytest.fixture(scope="module")
def ratings():
    return synthetic.ratings(120, 60, 1800).trimmed()


@pytest.mark.parametrize(
    ("tables", "bits", "k", "depth"), [(10, 10, 10, 2), (3, 6, 4, 0), (2, 8, 50, 3)]
)
def test_lsh_is_the_paper_s_method(ratings, tables, bits, k, depth):
    settings = {"tables": tables, "bits": bits, "neighbours": k, "probe_depth": depth, "seed": 5}
    model = kh.SparsityLSH(**settings).fit(ratings)
    literal = personal(kh.SparsityLSH(**settings, literal=True).fit(ratings))
    rows, predicted, ids = dense(ratings), personal(model), ratings.users.values
    planes = hyperplanes(ratings.items, tables * bits, 5)
    for user, found in enumerate(lsh_neighbours(rows, planes, tables, bits, k, depth)):
        assert np.allclose(predicted[user], mean_of_raters(rows[list(found)]), equal_nan=True)
        if found:
            assert np.allclose(
                literal[user], np.nan_to_num(rows[list(found)]).mean(axis=0)
            )  # eq. 5
        reasons = model.explain(ids[user], ratings.items.values[0]).reasons
        steps = {r["neighbour"]: (r["table"], r["probe_depth"], r["pro"]) for r in reasons}
        assert steps == {ids[other]: pytest.approx(step) for other, step in found.items()}


@pytest.mark.parametrize("weighted", [False, True])
def test_simhash_is_the_paper_s_method(weighted):
    data = synthetic.qos(120, 60, 2500).trimmed()
    model = kh.SimHashCF(seed=2, weighted=weighted).fit(data)
    rows, predicted, ids = dense(data), personal(model), data.users.values
    codes, counts = item_codes(data.items, math.ceil(math.log2(60)), 2), model.probable_friends()
    for user, (probable, top) in enumerate(simhash_friends(rows, codes, 0.5)):
        assert counts[user] == len(probable)
        weights = np.array([pearson for _, pearson in top.values()]) if weighted else None
        expected = np.where(
            np.isnan(rows[user]), mean_of_raters(rows[list(top)], weights), rows[user]
        )
        assert np.allclose(predicted[user], expected, equal_nan=True)
        reasons = model.explain(ids[user], data.items.values[0]).reasons
        steps = {r["neighbour"]: (r["hamming_distance"], r["pearson"]) for r in reasons}
        assert steps == {ids[other]: pytest.approx(step) for other, step in top.items()}
    assert (~np.isnan(predicted) & np.isnan(rows)).any()


@pytest.mark.parametrize(("kind", "refine"), EVERY_WAY)
def test_update_hashes_only_changed_users_and_equals_a_rebuild(ratings, monkeypatch, kind, refine):
    later = (ratings.user % 10 == 3) | (ratings.item == 7) | (np.arange(len(ratings)) % 200 == 0)
    model = kind(refine=refine).fit(ratings.take(~later))
    before, hashed, project = model._state.learned.pools[0].basis, [], searches._entries

    def watched(basis, items, rows, *rest):
        hashed.append(rows.user_count)
        return project(basis, items, rows, *rest)

    monkeypatch.setattr(searches, "_entries", watched)
    pool = model.update(ratings.take(later))._state.learned.pools[0]
    assert hashed == [len(np.unique(ratings.user[later]))]
    assert np.array_equal(pool.basis.norms, before.norms)
    rebuilt = Pool.of(model._search, pool.basis, model._state.inputs, 0)
    assert np.array_equal(pool.entries, rebuilt.entries)
    assert np.array_equal(pool.rows.values, rebuilt.rows.values)


@pytest.mark.parametrize("kind", MODELS)
def test_an_update_without_new_items_equals_a_new_fit(ratings, kind):
    later = (ratings.user % 10 == 3) | (np.arange(len(ratings)) % 50 == 0)
    updated = kind().fit(ratings.take(~later)).update(ratings.take(later))
    assert np.array_equal(personal(updated), personal(kind().fit(ratings)), equal_nan=True)


@pytest.mark.parametrize(("kind", "refine"), EVERY_WAY)
def test_lists_and_histories_score_as_predict_does(ratings, kind, refine):
    model = kind(refine=refine).fit(ratings)
    for user in ratings.users.values[:10]:
        top = model.recommend(user)
        assert top.fallback or np.array_equal(top.scores, model.predict(user, top.ids))
        assert model.recommend(user, history={}).ids == top.ids


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("make", [synthetic.ratings, synthetic.qos])
def test_refine_is_more_accurate(kind, make):
    train, test = splits.by_pair(make(300, 150, 9000), 0.2, 0)
    published, refined = (held_out.errors(kind(refine=r).fit(train), test) for r in (False, True))
    assert refined.mae.value < 0.93 * published.mae.value
    assert refined.fallback.value < 0.05


def test_each_value_has_its_own_neighbours():
    both = synthetic.qos(60, 40, 1200, values=("rt", "tp"))
    frame = both.to_frame().drop("rt")
    alone = kh.SimHashCF(refine=True).fit(kh.read(frame, kind="qos", value="tp", better="higher"))
    user, items = both.users.values[0], both.items.values
    together = kh.SimHashCF(refine=True).fit(both).predict(user, items, value="tp")
    assert np.array_equal(together, alone.predict(user, items))


@pytest.mark.parametrize(("kind", "refine"), EVERY_WAY)
def test_100_000_users_need_no_users_x_users_array(kind, refine):
    data = synthetic.ratings(100_000, 1000, 500_000)
    tracemalloc.start()
    kind(refine=refine).fit(data).recommend_all(users=data.users.values[:300])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600e6


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (kh.SparsityLSH, {"tables": 0}),
        (kh.SparsityLSH, {"bits": 64}),
        (kh.SparsityLSH, {"neighbours": 2.5}),
        (kh.SparsityLSH, {"literal": True, "refine": True}),
        (kh.SimHashCF, {"refine": "no"}),
        (kh.SimHashCF, {"threshold": 2}),
        (kh.SimHashCF, {"friends": 0}),
    ],
)
def test_a_bad_setting_is_named(kind, settings):
    with pytest.raises(kh.KinhashError, match=next(iter(settings))):
        kind(**settings)


@pytest.mark.parametrize("model", [kh.SparsityLSH, kh.SimHashCF])
@pytest.mark.parametrize("better", ["lower", "higher"])
def test_refined_lists_count_failed_calls(model, better):
    quick, slow = (0.01, 0.1) if better == "lower" else (2.0, 1.0)
    rows = [(site, "flaky", -1 if call else quick) for site in range(6) for call in range(10)]
    rows += [(site, "sound", slow + site / 100) for site in range(7)]
    rows += [(site, "poor", 1.1 - slow) for site in range(7)]
    calls = kh.read(rows, kind="qos", better=better)
    assert model().fit(calls).recommend(0).ids[0] == "flaky"  # as published
    refined = model(refine=True).fit(calls)
    assert [refined.recommend(site).ids[0] for site in (0, 6, "new")] == ["sound"] * 3


def test_a_query_compares_a_bounded_number_of_the_users_who_share_its_hash():
    users = 3 * MOST_CANDIDATES
    level = 1 + np.random.default_rng(0).permutation(users) / users
    rows = {"user": np.repeat(np.arange(users), 2), "item": [0, 1] * users}
    data = kh.read(pl.DataFrame(rows | {"rating": np.outer(level, [1, 2]).ravel()}))
    assert kh.SimHashCF().fit(data).probable_friends().max() <= MOST_CANDIDATES
    model = kh.SparsityLSH(tables=2).fit(data)
    for user in (int(level.argmin()), 5, int(level.argmax())):
        nearest = np.argsort(np.abs(level - level[user]))[1:11]
        assert set(model.similar_users(user).ids) == set(nearest.tolist())

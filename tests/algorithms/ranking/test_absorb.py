"""What a platform's lists make of a federation's totals."""

from dataclasses import replace

import numpy as np
import pytest
from ranking_worlds import clubs, events

import kinhash as kh
from kinhash.algorithms.ranking.absorb import embedding
from kinhash.algorithms.ranking.absorb.factors import shrunk
from kinhash.algorithms.ranking.absorb.tables import PairTables
from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute.pairs import PairCounts
from kinhash.algorithms.ranking.contribute.sketch import Sketch
from kinhash.data import synthetic
from kinhash.data.interactions import Schema
from kinhash.models import held_out
from kinhash.rounds.census import Counts
from kinhash.rounds.denoising import denoised
from kinhash.scoring import splits

NAMES = ["small", "east", "west"]
DAY = 86_400


def sessions(users, items=400):
    """Each user takes three items from one group of eight."""
    random = np.random.default_rng(0)
    groups = random.integers(items // 8, size=(users, 1))
    chosen = 8 * groups + random.random((users, 8)).argsort(axis=1)[:, :3]
    return events(np.arange(users).repeat(3), chosen.ravel())


def divided(data, small):
    """A platform of the first `small` users, and two large partners."""
    users = np.arange(len(data.users))
    return splits.to_platforms(data, np.where(users < small, 0, 1 + users % 2), NAMES)


@pytest.fixture(scope="module", params=["long histories", "sessions"])
def world(request):
    """The platforms' training events, and the small one's test events."""
    long = request.param == "long histories"
    data = synthetic.implicit(8000, 400, 200_000) if long else sessions(12_000)
    train, test = (divided(side, 100 if long else 200) for side in splits.by_pair(data, 0.2, 0))
    return train, test["small"]


def sync(platforms, **terms):
    terms = kh.Agreement(**{"items": platforms["east"].items, "kind": "implicit"} | terms)
    return kh.simulate(platforms, terms, seed=0, fit=False)


def gain(train, test, prior):
    """Over the platform alone, as a share of its nDCG, with an interval."""
    models = kh.Recommender().fit(train, prior=prior), kh.Recommender().fit(train)
    together, alone = (held_out.lists(model, test).ndcg for model in models)
    return together.minus(alone).times(1 / alone.value)


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
def test_a_small_platform_gains_more_than_counts_alone_give(world, privacy):
    train, test = world[0]["small"], world[1]
    prior = sync(world[0], privacy=privacy).priors["small"]
    counts = replace(prior, releases=tuple(release.stored() for release in prior.of(Counts)))
    assert gain(train, test, prior).value > max(gain(train, test, counts).value, 0) + 0.1


def test_totals_that_are_mostly_noise_change_no_list(world):
    priors = sync(world[0], epsilon=0.1).priors["east"], None
    models = (kh.Recommender().fit(world[0]["east"], prior=prior) for prior in priors)
    together, alone = (model.recommend(history=[3, 50, 51], n=50).ids for model in models)
    assert list(together) == list(alone)


def test_totals_do_no_harm_under_other_item_ids(world):
    moves = np.random.default_rng(0).permutation(400).astype(np.int32)
    sides = world[0]["small"], world[1]
    train, test = (replace(side, item=moves[side.item]).ordered for side in sides)
    assert gain(train, test, sync(world[0]).priors["small"]).high >= 0


def test_a_window_that_says_nothing_new_leaves_popularity_as_it_was():
    """Item 0's season ends within the window, which the platform's own latest days show."""
    random = np.random.default_rng(0)
    item, day = (60 * random.random(36_000) ** 2).astype(int), random.uniform(0, 120, 36_000)
    item[(item == 0) & (day > 110)] = 59
    platforms = divided(events(np.arange(12_000).repeat(3), item, time=day * DAY), 4000)
    priors = sync(platforms).priors["small"], None
    models = (kh.Recommender().fit(platforms["small"], prior=prior) for prior in priors)
    together, alone = (list(model.recommend(n=60).ids).index(0) for model in models)
    assert together >= alone / 2 > 2


def test_both_counts_of_all_syncs_make_one_estimate_for_hashed_pairs_too(monkeypatch):
    monkeypatch.setattr(settings, "HEAD", 100)
    monkeypatch.setattr(settings, "TAIL_CELLS", 40_000)
    data = sessions(24_000)
    first, later = (divided(data.take(data.user // 12_000 == half), 200) for half in (0, 1))
    prior = sync(first).sync(later).prior
    assert len(prior.of(PairCounts)) == 4
    one, other = np.tril_indices(400, -1)
    counts, variances = PairTables.of(prior).at(one, other)
    together = one // 8 == other // 8
    # A group has 480 users, 3 of its 28 pairs each, and adds 1 / sqrt(3) to them.
    assert counts[together].mean() == pytest.approx(480 * 3**0.5 / 28, rel=0.15)
    assert abs(np.median(counts[~together])) < 1.5
    assert variances[together].mean() < 2.2 * prior.of(PairCounts)[0].variance / 2


def test_pairs_across_categories_are_read_at_their_full_size_with_more_noise():
    """Each group of eight items lies in two categories."""
    categories = {at: range(4 * at, 4 * at + 4) for at in range(100)}
    prior = sync(divided(sessions(24_000), 200), categories=categories).prior
    one, other = np.tril_indices(400, -1)
    counts, variances = PairTables.of(prior).at(one, other)
    within, group = one // 4 == other // 4, one // 8 == other // 8
    # The second count favours the heavier pairs once more, which their users' norms even out.
    assert counts[group & ~within].mean() == pytest.approx(counts[within].mean(), rel=0.35)
    assert variances[group & ~within].mean() > 8 * variances[within].mean()


def test_a_late_window_keeps_what_the_platform_has_seen_since():
    """Item 59 catches on after the sync."""
    random = np.random.default_rng(0)
    item, day = (59 * random.random(36_000) ** 2).astype(int), random.uniform(0, 120, 36_000)
    item[(day > 110) & (random.random(36_000) < 0.3)] = 59
    data = events(np.arange(12_000).repeat(3), item, time=day * DAY)
    synced = divided(data.take(data.time < 110 * DAY), 1000)
    prior = sync(synced, items=range(60)).priors["small"]
    models = (kh.Recommender().fit(divided(data, 1000)["small"], prior=p) for p in (prior, None))
    together, alone = (dict(model.recommend(n=60))[59] for model in models)
    assert together > 0.8 * alone > 0.05


def test_denoising_beats_the_noisy_counts_and_their_expectations():
    random = np.random.default_rng(0)
    feature = random.normal(size=50_000)
    truth = np.exp(feature) * (random.random(50_000) < 0.05) * 4
    noisy = truth + random.normal(size=50_000)
    means = denoised(noisy, np.ones(50_000), np.ones(50_000), [feature])
    assert np.mean((means - truth) ** 2) < 0.25 < np.mean((0.2 * np.exp(feature) - truth) ** 2)
    guess = np.exp(feature)
    swamped = denoised(1e4 * (noisy - truth), np.full(50_000, 1e8), guess, [feature])
    assert np.corrcoef(np.log(swamped), feature)[0, 1] > 0.95


def test_shrinking_brings_a_noisy_tables_factor_nearer_to_the_truth():
    random = np.random.default_rng(0)
    counts = 12 / np.arange(1, 501)  # The eigenvalues are about twice the edge of the noise.
    truth = np.sqrt(counts)[:, None] * random.normal(size=(500, 4))
    noise = np.triu(random.normal(size=(500, 500)), 1)
    values, axes = np.linalg.eigh(truth @ truth.T + noise + noise.T)
    found = axes[:, -4:] * np.sqrt(values[-4:])
    before, after = (
        np.linalg.norm((factor @ factor.T - truth @ truth.T)[100:, 100:])
        for factor in (found, shrunk(found, counts, 1))
    )
    assert after < 0.9 * before
    assert not shrunk(found, 0 * counts, 1).any()


def test_the_others_latest_best_seller_rises_where_nobody_has_taken_it_yet():
    def month(number, hit):
        random = np.random.default_rng(number)
        item = (40 * random.random((3000, 3)) ** 2).astype(int)
        item[::2, 0] = hit
        time = (31 * number + random.uniform(1, 25, item.size)) * DAY
        return divided(events(np.arange(3000).repeat(3), item.ravel(), time=time), 100)

    run = sync(month(0, 38), items=range(40), period="month")
    latest = {name: rows for name, rows in month(3, 39).items() if name != "small"}
    run = run.sync(month(1, 38)).sync(latest)
    models = (kh.Recommender().fit(run.data["small"], prior=p) for p in (run.priors["small"], None))
    together, alone = (model.recommend(n=12).ids for model in models)
    assert 39 in together
    assert 39 not in alone


@pytest.mark.parametrize("kind", ["implicit", "ratings"])
def test_an_item_that_came_between_syncs_is_recommended_where_nobody_has_it(kind):
    data, terms = clubs(9000, 120, share=0.5), {"kind": kind}
    if kind == "ratings":
        values = 4.0 + (data.user + data.item)[:, None] % 2
        data, terms["value_range"] = replace(data, values=values, schema=Schema(kind)), (1, 5)
    known = (data.item != 3) | (data.user >= 4500)
    first = divided(data.take(known & (data.user < 4500)), 60)
    run = sync(first, **terms).sync(divided(data.take(data.user >= 4500), 60))

    if kind == "ratings":
        early, late = (r.by(run.prior.items, r.hyperplanes) for r in run.prior.of(Sketch))
        np.testing.assert_array_equal(early, late)
    model = kh.Recommender().fit(first["small"], prior=run.priors["small"])
    assert 3 in model.recommend(history=[0, 6, 9], n=37).ids
    assert 3 not in model.recommend(history=[1, 4, 7], n=37).ids


def test_dated_ratings_share_trends_pairs_and_an_embedding_under_aggregate():
    data = synthetic.ratings(1500, 60, times=True)
    run = kh.simulate(divided(data, 300), kh.Agreement(privacy="aggregate"), fit=False)
    deviations = {
        part.name: one.noise.variance**0.5 / one.round.unit(part)
        for one in run.rounds
        for part in one.round.parts
    }
    assert 1 < deviations["recent counts"] < 30
    assert 1 < deviations["pairs"] < 30
    assert embedding(run.prior, data.items, 20).any()

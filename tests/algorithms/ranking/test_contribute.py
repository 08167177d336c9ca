"""The ranking sketch, and what a platform makes of it."""

from dataclasses import replace

import numpy as np
import pytest
from ranking_worlds import clubs

import kinhash as kh
from kinhash.algorithms.ranking import contribute as tastes
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.sync_plan import SyncPlan
from kinhash.models import held_out
from kinhash.rounds.census import Census, Counts
from kinhash.rounds.releases import Prior
from kinhash.rounds.terms import Dates
from kinhash.scoring import splits


@pytest.fixture(scope="module")
def world():
    """A platform of 100 users, its test events, and two large partners."""
    train, test = splits.by_pair(synthetic.implicit(8000, 400, 200_000), 0.2, 0)
    platform = np.where(np.arange(8000) < 100, 0, 1 + np.arange(8000) % 2)
    names = ["small", "east", "west"]
    return splits.to_platforms(train, platform, names), splits.to_platforms(test, platform, names)


def sync(platforms, **terms):
    terms = kh.Agreement(items=platforms["east"].items, kind="implicit", **terms)
    return kh.simulate(platforms, terms, seed=0, fit=False)


def gain(train, test, prior):
    models = kh.Recommender().fit(train, prior=prior), kh.Recommender().fit(train)
    together, alone = (held_out.lists(model, test).ndcg.value for model in models)
    return together / alone - 1


def rounds(data, terms):
    """A sync's rounds for one member, without noise but planned as if there were some."""
    plan = SyncPlan(terms, terms.prior(), 0)
    while plan.round:
        yield plan.round
        total = plan.round.contribution(data)
        plan.advance(total, plan.round.bound**2 / plan.round.share, 0 * total, 0.0)


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
def test_a_small_platform_gains_more_than_counts_alone_give(world, privacy):
    train, test = (side["small"] for side in world)
    prior = sync(world[0], privacy=privacy).priors["small"]
    counts = replace(prior, releases=tuple(release.stored() for release in prior.of(Counts)))
    assert gain(train, test, prior) > max(gain(train, test, counts), 0) + 0.1


def test_totals_do_no_harm_under_other_item_ids_or_heavy_noise(world):
    train, test = (side["small"] for side in world)
    assert gain(train, test, sync(world[0], epsilon=0.05).priors["small"]) > -0.003
    moves = np.random.default_rng(0).permutation(len(train.items)).astype(np.int32)
    train, test = (replace(side, item=moves[side.item]).ordered for side in (train, test))
    assert gain(train, test, sync(world[0]).priors["small"]) > -0.003


def test_an_item_that_came_between_syncs_is_recommended_where_nobody_has_it():
    data = clubs(9000, 60, share=0.4)
    platform = np.where(np.arange(9000) < 60, 0, 1 + np.arange(9000) % 2)
    known = (data.item != 3) | (data.user >= 4500)
    names = ["small", "east", "west"]
    first = splits.to_platforms(data.take(known & (data.user < 4500)), platform, names)
    later = splits.to_platforms(data.take(data.user >= 4500), platform, names)
    run = sync(first).sync(later)

    early, late = run.prior.of(tastes.Sketch)
    planes = [r.by(run.prior.items, r.hyperplanes) for r in (early, late)]
    np.testing.assert_array_equal(*planes)
    model = kh.Recommender().fit(first["small"], prior=run.priors["small"])
    assert 3 in model.recommend(history=[0, 6, 9], n=17).ids
    assert 3 not in model.recommend(history=[1, 4, 7], n=17).ids


def test_hyperplanes_do_not_depend_on_the_signs_of_eigenvectors(world, monkeypatch):
    data = world[0]["east"].ordered
    terms = kh.Agreement(items=data.items, kind="implicit")
    expected = list(rounds(data, terms))[-1].parts[0].release.keywords["hyperplanes"]
    eigh, random = np.linalg.eigh, np.random.default_rng(0)

    def other_lapack(matrix):
        values, vectors = eigh(matrix)
        return values, vectors * random.choice([-1, 1 + 1e-15], len(values))

    monkeypatch.setattr(np.linalg, "eigh", other_lapack)
    found = list(rounds(data, terms))[-1].parts[0].release.keywords["hyperplanes"]
    assert expected.any()
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("make", [synthetic.implicit, synthetic.ratings])
def test_a_user_adds_the_same_bounded_vector_in_any_company(make):
    data = make(3000, 200).ordered
    scale = {"value_range": (1, 5)} if data.schema.kind == "ratings" else {}
    terms = kh.Agreement(items=data.items, kind=data.schema.kind, **scale)
    groups = [data.of_users(np.array(u, dtype=np.int32)) for u in ([4], [2, 9], [2, 4, 9])]
    sketched = set()
    for planned in rounds(data, terms):
        one, others, together = map(planned.contribution, groups)
        np.testing.assert_array_equal(one, together - others)
        assert 0 < np.linalg.norm(one) <= planned.bound
        sketched |= {part.name for part in planned.parts}
    assert {"head", "tastes"} <= sketched


def census_of(counts, users, exact, allowed=True):
    items = Ids(np.arange(len(counts)))
    release = Counts(items, counts[:, None], 0.0 if exact else 30.0, users, 0)
    allowed = np.broadcast_to(allowed, len(counts))[:, None]
    terms = kh.Agreement(privacy="aggregate" if exact else "dp")
    return Census(terms, Dates(), Prior(items, ()), release, allowed)


def parts_of(census):
    task, released, random = tastes.sketch_tastes(census, seed=0), None, np.random.default_rng(0)
    while True:
        try:
            (part,), share = task.send(released)
        except StopIteration:
            return
        yield part, share
        total = random.normal(size=(part.rows, part.width))
        released = [replace(census.counts, total=total)]


@pytest.mark.parametrize("exact", [False, True])
def test_messages_stay_small_for_a_huge_catalogue(exact):
    parts, shares = zip(*parts_of(census_of(1e8 / np.arange(1, 500_001), 1e8, exact)), strict=True)
    assert max(part.rows * part.width for part in parts) <= tastes.MOST_CELLS
    assert sum(shares) == pytest.approx(1)


def test_exact_sums_cover_only_the_items_that_enough_stand_behind():
    allowed = np.arange(500) % 3 > 0
    parts = [part for part, _ in parts_of(census_of(np.full(500, 9.0), 100, True, allowed))]
    assert {tuple(part.items) for part in parts} == {tuple(np.flatnonzero(allowed))}


@pytest.mark.parametrize("users", [-40, 0, 50])
def test_nothing_is_sketched_when_noise_would_swamp_it(users):
    assert not list(parts_of(census_of(np.full(100, 20.0), users, exact=False)))

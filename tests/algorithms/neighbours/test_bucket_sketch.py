"""The private sketches of the papers' methods, and their use at home."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest

import kinhash as kh
from kinhash.algorithms.neighbours.contribute.estimates import read_syncs
from kinhash.algorithms.neighbours.contribute.releases import BucketSums
from kinhash.algorithms.neighbours.contribute.sketch import _allowed_cells, _Sketch
from kinhash.data import synthetic
from kinhash.models import held_out
from kinhash.models.registry import model_class
from kinhash.rounds.parts import Part
from kinhash.scoring import splits

METHODS = ["lsh", "simhash"]
RANGES = {"ratings": (1, 5), "implicit": None, "qos": {"rt": (0, 30), "tp": (0, 2000)}}


@cache
def federation(kind):
    """A small platform with its test events, and three large ones."""
    options = {"values": ("rt", "tp"), "failures": 0.05} if kind == "qos" else {}
    data = getattr(synthetic, kind)(4500, 150, 200_000, **options)
    train, test = splits.by_pair(data.take(data.user % 150 == 0), 0.3, 0)
    rest = data.take(data.user % 150 > 0)
    others = {f"large-{at}": rest.take(rest.user // 150 % 3 == at).trimmed() for at in range(3)}
    return {"small": train.trimmed(), **others}, test


def terms_for(kind, method, **terms):
    items = federation(kind)[1].items
    return kh.Agreement(items=items, kind=kind, value_range=RANGES[kind], method=method, **terms)


@cache
def synced(kind, method, privacy="dp", epsilon=4):
    terms = terms_for(kind, method, privacy=privacy, epsilon=epsilon)
    return kh.simulate(federation(kind)[0], terms, fit=False)


def loss(model, test):
    if test.schema.kind == "implicit":
        return 1 - held_out.lists(model, test).ndcg.value
    return held_out.errors(model, test).mae.value


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
@pytest.mark.parametrize("kind", list(RANGES))
@pytest.mark.parametrize("method", METHODS)
def test_a_small_platform_gains(method, kind, privacy):
    (platforms, test), prior = federation(kind), synced(kind, method, privacy).priors["small"]
    for refine in (False, True):
        model = model_class(method)(refine=refine)
        alone = loss(model.fit(platforms["small"]), test)
        assert loss(model.fit(platforms["small"], prior=prior), test) < alone


@pytest.mark.parametrize("method", METHODS)
def test_bucket_profiles_add_to_item_levels(method):
    (platforms, test), prior = federation("ratings"), synced("ratings", method).priors["small"]
    models = (model_class(method)(refine=True, profiles=use) for use in (True, False))
    with_profiles, without = (loss(m.fit(platforms["small"], prior=prior), test) for m in models)
    assert with_profiles < without


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_opposite_tastes_and_loud_noise_do_no_harm(method, refine):
    platforms, test = federation("ratings")
    model = model_class(method)(refine=refine)
    opposed = [replace(data, values=6 - data.values) for data in (platforms["small"], test)]
    for epsilon, (train, held) in ((4, opposed), (0.1, (platforms["small"], test))):
        prior = synced("ratings", method, epsilon=epsilon).priors["small"]
        assert loss(model.fit(train, prior=prior), held) < 1.003 * loss(model.fit(train), held)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("kind", ["ratings", "implicit"])
def test_items_that_only_others_have_are_recommended_also_after_saving(kind, refine, tmp_path):
    own = federation(kind)[0]["small"]
    own = own.take(own.item % 3 > 0).trimmed()
    model = kh.SparsityLSH(refine=refine).fit(own, prior=synced(kind, "lsh").priors["small"])
    model.save(tmp_path / "model")
    lists = kh.load(tmp_path / "model").recommend_all()
    assert lists.equals(model.recommend_all())
    assert set(lists["item"]) - set(own.items)
    assert not lists["fallback"].any()

    user, item = own.users.values[0], own.items.values[0]
    assert model.recommend(user, history={}).ids == model.recommend(user).ids
    model.update(kh.read(own.to_frame().head(1).with_columns(user=-1, item=-1)))
    assert np.isfinite(model.predict([-1, user], [item, -1])).all()
    assert "released totals" in model.explain(user).summary


@pytest.mark.parametrize("kind", list(RANGES))
def test_a_user_s_contribution_is_bounded_and_their_own(kind):
    run = synced(kind, "lsh")
    events = federation(kind)[0]["small"].over(items=run.terms.catalogue).ordered
    one, rest = events.of_users(np.arange(1)), events.of_users(np.arange(1, len(events.users)))
    for summed in run.rounds:
        vector, share = (summed.round.contribution(part) for part in (one, rest))
        assert 0 < np.linalg.norm(vector) <= summed.round.bound
        assert np.array_equal(summed.round.contribution(events), vector + share)
    assert sum(summed.round.share for summed in run.rounds) == pytest.approx(1)


def test_aggregate_sends_no_sum_for_a_thin_cell():
    run = synced("ratings", "lsh", "aggregate")
    counting, *last = run.rounds[-3:]
    users, members = (
        r.total for r in counting.round.releases(counting.total, 0, run.terms.catalogue, 0)
    )
    thin = (users < run.terms.min_users) | (members < 3)
    assert (thin & (users > 0)).any()
    for summed in last:  # the counts, and then the residuals before their noise
        for events in run.entered.values():
            vector = summed.round.contribution(events)
            cells = summed.round.blocks(vector)[0]
            assert not cells[thin].any()
        assert cells.any()


def test_a_thin_cell_cannot_be_had_by_subtraction():
    counts = Part("counts", np.arange(2), 3, None)
    steps = _allowed_cells(_Sketch(mock.Mock(terms=kh.Agreement()), 0, np.arange(2), 0), counts)
    users = np.array([[1, 9, 20], [0, 9, 20]])
    blank = synced("ratings", "lsh").prior.releases[0]
    released = [replace(blank, total=users) for _ in next(steps)[0]]
    with pytest.raises(StopIteration) as stop:
        steps.send(released)
    assert stop.value.value.tolist() == [[False, False, True], [False, True, True]]


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
def test_a_later_sync_adds_to_the_first_under_the_same_hyperplanes(privacy):
    platforms = federation("ratings")[0]
    halves = [{name: d.take(d.user % 2 == at) for name, d in platforms.items()} for at in (0, 1)]
    first = kh.simulate(halves[0], terms_for("ratings", "lsh", privacy=privacy), fit=False)
    second = first.sync(halves[1])
    before, after = (read_syncs(run.prior, 0, first.terms.catalogue) for run in (first, second))
    planes = [release.planes for release in second.prior.of(BucketSums, step=2)]
    assert np.array_equal(*planes)
    assert after.profiles.precision.sum() > 1.5 * before.profiles.precision.sum()
    assert after.bias.precision.sum() > 1.5 * before.bias.precision.sum()


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
@pytest.mark.parametrize("kind", list(RANGES))
@pytest.mark.parametrize("users", [1, 8])
def test_a_federation_of_very_few_users_still_answers(kind, privacy, users):
    data = federation(kind)[0]["large-0"]
    platforms = {
        f"p{at}": data.of_users(np.arange(users) + at * users).trimmed() for at in range(3)
    }
    for method in METHODS:
        run = kh.simulate(platforms, terms_for(kind, method, privacy=privacy, refine=True))
        assert np.isfinite(run.models["p0"].recommend_all()["score"].to_numpy()).all()


def test_totals_of_another_kind_are_refused():
    with pytest.raises(kh.KinhashError, match="does not fit implicit"):
        kh.SparsityLSH().fit(
            federation("implicit")[0]["small"], prior=synced("ratings", "lsh").prior
        )

"""Choosing a service from calls, some of which fail."""

import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic


def fit(rows, **options):
    frame = pl.DataFrame(rows, schema=["user", "item", "rt"], orient="row")
    return kh.Recommender(**options).fit(kh.read(frame, kind="qos", better="lower", value="rt"))


def probes(mirrors, sites=6, calls=30, seed=0):
    """`mirrors` gives each one's median, its jitter in logarithms, and every how manyth answers."""
    rng = np.random.default_rng(seed)
    return [
        (f"site-{site}", name, median * rng.lognormal(0, jitter) if call % every == 0 else -1.0)
        for site in range(sites)
        for name, (median, jitter, every) in mirrors.items()
        for call in range(calls)
    ]


@pytest.fixture(scope="module")
def model():
    mirrors = {
        "flaky": (0.005, 0.1, 10),
        "jittery": (0.1, 0.9, 1),
        "steady": (0.15, 0.05, 1),
        "slow": (2, 0.1, 1),
    }
    return fit(probes(mirrors))


@pytest.mark.parametrize("site", ["site-0", "a new site"])
def test_a_fast_mirror_that_mostly_fails_comes_last(model, site):
    assert model.recommend(site).ids[-1] == "flaky"
    assert model.predict(site, "flaky") < 0.02
    np.testing.assert_allclose(
        model.predict(site, ["flaky", "slow"], value="success"), [0.1, 1], atol=0.06
    )


def test_a_mirror_that_never_answers_comes_last():
    rows = probes({"a": (0.1, 0.1, 1), "b": (3, 0.1, 1)}, calls=3)
    assert fit([*rows, ("site-0", "dead", -1.0)]).recommend("site-0").ids == ["a", "b", "dead"]


def test_bounds_take_jitter_and_failures_into_account(model):
    bounds = {"rt": "<=0.2", "success": ">=0.95"}
    assert model.recommend("site-0", require=bounds, confidence=0.5).ids == ["jittery", "steady"]
    assert model.recommend("site-0", require=bounds, confidence=0.9).ids == ["steady"]
    jittery, steady = model.predict("site-0", ["jittery", "steady"], quantile=0.95)
    assert steady < 0.25 < jittery


@pytest.mark.parametrize(
    "wishes",
    [
        {"require": {"rt": "<=0.2", "success": ">=0.95"}, "confidence": 0.9},
        {"require": {"rt": "<=0.2"}, "exclude": ["steady"]},
        {"require": {"rt": "<=0.0001"}},
        {"candidates": ["slow", "flaky", "unheard of"]},
    ],
)
def test_everyones_lists_take_the_options_of_one(model, wishes):
    alone = [
        (user, *entry) for user in model.data.users for entry in model.recommend(user, **wishes)
    ]
    together = model.recommend_all(**wishes)
    assert together.select("user", "item").rows() == [row[:2] for row in alone]
    np.testing.assert_allclose(together["score"], [row[2] for row in alone], rtol=1e-5)


def test_a_failed_call_meets_no_bound(model):
    assert model.recommend("site-0", require={"rt": "<=0.2"}, confidence=0.9).ids == ["steady"]
    assert "flaky" in model.recommend("site-0", require={"rt": "<=0.2", "success": ">=0"}).ids


def test_an_empty_answer_names_the_nearest_miss(model):
    top = model.recommend("site-0", require={"rt": "<=0.08", "success": ">=0.9"}, confidence=0.9)
    assert (top.ids, top.nearest_miss) == ([], "jittery")
    assert "jittery" in top.note


def test_quantiles_of_a_measured_pair_hold_for_later_calls():
    mirrors = {f"m{n}": (0.05 * (n + 1), 0.1 + 0.05 * n, 1) for n in range(12)}
    model, (sites, names, later) = (
        fit(probes(mirrors, calls=8)),
        zip(*probes(mirrors, seed=1), strict=True),
    )
    low, high = (model.predict(sites, names, quantile=level) for level in (0.05, 0.95))
    assert 0.87 <= np.mean((low <= later) & (later <= high)) <= 0.93


def test_a_site_s_own_measurements_weigh_most():
    rows = probes({"a": (0.1, 0.1, 1), "b": (0.4, 0.1, 1), "c": (1, 0.1, 1)}, sites=30, calls=1)
    own = {"a": 0.9, "b": 0.45, "c": 0.2}
    model = fit(rows + [("far", mirror, value) for mirror, value in own.items()])
    assert model.recommend("far").ids == model.recommend(history=own).ids == ["c", "b", "a"]
    np.testing.assert_allclose(model.predict("far", list(own)), list(own.values()), rtol=0.3)
    assert model.explain("far", "c").reasons[0]["item"] == "c"


def test_the_first_failure_counts_at_once():
    model = fit(probes({"a": (0.1, 0.1, 1), "b": (0.3, 0.1, 1)}, calls=2))
    assert model.predict("site-0", "a", value="success") == 1
    assert model.recommend(history={"a": -1, "b": 0.3}).ids == ["b", "a"]
    assert model.update([("site-0", "a", -1.0)] * 9).recommend("site-0").ids == ["b", "a"]


def test_weights_trade_one_value_against_another():
    rows = [
        (s, m, rt, tp) for s in range(8) for m, rt, tp in [("near", 0.1, 5.0), ("wide", 0.8, 90.0)]
    ]
    frame = pl.DataFrame(rows, schema=["user", "item", "rt", "tp"], orient="row")
    model = kh.Recommender().fit(
        kh.read(frame, kind="qos", value=["rt", "tp"], better={"rt": "lower", "tp": "higher"})
    )
    assert model.recommend(0, weights={"rt": 0.7, "tp": 0.3}).ids == ["near", "wide"]
    assert model.recommend(0, weights={"rt": 0.3, "tp": 0.7}).ids == ["wide", "near"]
    assert model.recommend(0, weights={"tp": 1}).scores[0] == pytest.approx(90, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"require": {"rt": "fast"}}, "<=0.2"),
        ({"require": {"cost": "<1"}}, "rt, success"),
        ({"require": {"success": ">=95"}}, "share from 0 to 1"),
        ({"weights": {"rt": -1}}, "from 0 up"),
        ({"weights": {"rt": 0}}, "above 0"),
        ({"confidence": 90}, "between 0 and 1"),
        ({"n": -1}, "whole number"),
        ({"history": {"slow": "quick"}}, "not a number"),
    ],
)
def test_bad_arguments_name_their_cause(model, arguments, cause):
    with pytest.raises(kh.KinhashError, match=cause):
        model.recommend("site-0", **arguments)


def test_a_chance_near_zero_agrees_with_the_quantiles():
    model = kh.Recommender().fit(synthetic.qos(users=12, items=15, events=60))
    site, service = model.data.users.values[0], model.data.items.values[0]
    for level in (0.003, 0.02, 0.3):
        bound = {"rt": f"<={model.predict(site, service, quantile=level):.12f}"}
        for confidence, met in ((level * 0.7, True), (level * 1.4, False)):
            top = model.recommend(site, candidates=[service], require=bound, confidence=confidence)
            assert bool(top.ids) == met
    assert not model.recommend(site, require={"rt": "<=1e-9"}, confidence=1e-4).ids

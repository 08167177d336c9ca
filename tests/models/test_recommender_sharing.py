"""What the default model's predictions make of a federation's totals."""

from dataclasses import replace

import numpy as np
import pytest

import kinhash as kh
from kinhash.algorithms.factorization.contribute.releases import read_syncs
from kinhash.data import synthetic
from kinhash.models import held_out
from kinhash.scoring import splits


def divided(data, platforms):
    train, test = splits.by_pair(data, 0.2, 0)
    place = splits.in_turn(data, platforms)
    names = [str(number) for number in range(platforms)]
    return train, splits.to_platforms(train, place, names), splits.to_platforms(test, place, names)


def error(models, tests, metric="rmse"):
    first, *rest = (getattr(held_out.errors(models[name], tests[name]), metric) for name in models)
    return sum(rest, first).value


def alone(parts):
    return {name: kh.Recommender().fit(part) for name, part in parts.items()}


def terms(data, **more):
    return kh.Agreement(items=data.items, kind="ratings", value_range=(1, 5), **more)


@pytest.fixture(scope="module")
def small():
    return divided(synthetic.ratings(users=1200, items=300, events=48_000), 8)


def test_many_users_let_tastes_through_the_noise():
    train, parts, tests = divided(synthetic.ratings(users=24_000, items=200, events=800_000), 3)
    parts["tiny"], tests["tiny"] = (
        parts["0"].of_users(np.arange(60)),
        tests["0"].over(parts["0"].users.take(np.arange(60))),
    )
    parts["0"] = parts["0"].of_users(np.arange(60, len(parts["0"].users)))
    run = kh.simulate(parts, terms(train), seed=0, fit=False)
    assert read_syncs(run.priors["tiny"], 0, train.items).rank >= 4
    own, shared, pooled = (
        error({"tiny": kh.Recommender().fit(data, prior=prior)}, tests)
        for data, prior in [
            (parts["tiny"], None),
            (parts["tiny"], run.priors["tiny"]),
            (train, None),
        ]
    )
    assert (own - shared) / (own - pooled) > 0.6


def test_blurred_sums_recover_half_of_what_pooling_gains(small, tmp_path):
    train, parts, tests = small
    run = kh.simulate(parts, terms(train, privacy="aggregate"), seed=0)
    pooled = error(dict.fromkeys(parts, kh.Recommender().fit(train)), tests)
    own = error(alone(parts), tests)
    assert own - error(run.models, tests) > 0.5 * (own - pooled) > 0.02

    run.models["0"].save(tmp_path / "model")
    model = kh.load(tmp_path / "model").update([("new", "fresh", 5.0)])
    assert error({"0": model}, tests) == pytest.approx(
        error({"0": run.models["0"]}, tests), abs=0.005
    )


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
def test_opposed_tastes_do_no_harm(small, privacy):
    train, parts, tests = small
    parts, tests = ({**d, "0": replace(d["0"], values=6 - d["0"].values)} for d in (parts, tests))
    run = kh.simulate(parts, terms(train, privacy=privacy), seed=0, fit=False)
    model = kh.Recommender().fit(parts["0"], prior=run.priors["0"])
    assert error({"0": model}, tests) < 1.003 * error(alone({"0": parts["0"]}), tests)


def test_totals_that_are_all_noise_do_no_harm(small):
    train, parts, tests = small
    run = kh.simulate(parts, terms(train, epsilon=0.1), seed=0)
    assert error(run.models, tests) < 1.003 * error(alone(parts), tests)


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
def test_a_later_sync_adds_to_the_first(privacy):
    train, parts, tests = divided(synthetic.ratings(users=1600, items=400, events=40_000), 4)
    few = parts.pop("0").of_users(np.arange(100))
    tests = {"0": tests["0"].over(few.users)}
    early, late = (
        {name: part.take(part.user // 4 % 2 == half) for name, part in parts.items()}
        for half in (0, 1)
    )
    agreed = terms(train, privacy=privacy, epsilon=12)  # So few users are mostly noise at 4.
    first, second = (
        kh.simulate(half | {"0": few}, agreed, seed=0, fit=False) for half in (early, late)
    )
    one, other, both = (
        error({"0": kh.Recommender().fit(few, prior=run.priors["0"])}, tests)
        for run in (first, second, first.sync(late))
    )
    assert both < min(one, other)


def test_exact_sums_warn_a_site_of_a_mirror_that_it_never_called():
    rng = np.random.default_rng(0)

    def site(name, mirrors):
        speeds = {"broken": 0.01, "near": 0.1, "far": 1.0}
        rows = [
            (
                f"{name}{probe}",
                mirror,
                -1.0 if mirror == "broken" and call else speeds[mirror] * rng.lognormal(0, 0.1),
            )
            for probe in range(3)
            for mirror in mirrors
            for call in range(10)
        ]
        return kh.read(rows, kind="qos", better="lower")

    sites = {name: site(name, ["broken", "near", "far"]) for name in "abcd"} | {
        "e": site("e", ["far"])
    }
    agreed = kh.Agreement(
        items=["broken", "near", "far"],
        kind="qos",
        better="lower",
        value_range=(0, 5),
        privacy="aggregate",
    )
    assert kh.simulate(sites, agreed).models["e"].recommend("e0").ids == ["near", "far", "broken"]

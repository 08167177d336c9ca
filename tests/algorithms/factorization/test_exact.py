"""What the value model sends and learns under "aggregate"."""

from dataclasses import replace

import numpy as np
import pytest

import kinhash as kh
from kinhash.algorithms.factorization.contribute.releases import Levels, LevelSum
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.privacy.accounting import UNIT, rho_of
from kinhash.privacy.clipping import BOUND
from kinhash.rounds.parts import BLURRED_BUDGET, BLURRED_NORM
from kinhash.scoring import splits

START, HOUR = 1_700_006_400, 3600
KINDS = {"ratings": {}, "qos": {"failures": 0.1}}


@pytest.fixture(scope="module", params=KINDS)
def run(request):
    """With enough users for factors to be sketched."""
    make = getattr(synthetic, request.param)
    data = make(users=600, items=30, events=9000, **KINDS[request.param])
    parts = splits.to_platforms(data, splits.in_turn(data, 3), list("abc"))
    return kh.simulate(parts, kh.Agreement(privacy="aggregate", recent=None), fit=False)


def test_exact_sums_do_not_depend_on_which_items_share_a_user(run):
    events = run.entered["a"]
    pair = events.by_event(np.arange(len(events.pairs), dtype=np.int32))
    apart = replace(events, users=Ids(np.arange(len(events.pairs))), user=pair).ordered
    for summed in run.rounds[1:]:  # The first counts the users.
        same = np.array_equal(*map(summed.round.contribution, (events, apart)))
        assert same == (not summed.noise.rate), summed.round.name


def test_the_other_sums_blur_one_pair_of_items(run):
    """As the ranking model's do, a user with two items adds a norm of 1 under epsilon 4's noise."""
    noisy = [summed for summed in run.rounds if summed.noise.rate]
    assert "factors" in {part.name for summed in noisy for part in summed.round.parts}
    unit = BOUND // BLURRED_NORM
    assert sum(rho_of(unit, one.noise.safe_variance) for one in noisy) <= BLURRED_BUDGET / UNIT
    two = run.entered["a"].take(run.entered["a"].pair_starts[:2]).trimmed()
    assert (len(two.users), len(two.items)) == (1, 2)
    for summed in noisy:
        added = summed.round.contribution(two.over(items=run.terms.catalogue).ordered)
        assert added @ added <= unit**2


def test_calls_at_the_very_start_of_a_period_count():
    """Logs that hold dates alone have no others."""
    rows = [{"user": user, "item": "m", "rt": 2.0, "time": START} for user in range(6)]
    parts = {str(n): kh.read(rows[n::3], kind="qos", better="lower") for n in range(3)}
    terms = kh.Agreement(privacy="aggregate", period="day", value_range=(0, 20))
    prior = kh.simulate(parts, terms, fit=False).prior
    levels = Levels.of(prior.of(LevelSum, column=0), prior.items)
    assert levels.link.natural(levels.level) == pytest.approx([2], rel=0.01)


@pytest.mark.parametrize("outage", [4.0, -1.0], ids=["slow", "failing"])
def test_other_members_latest_totals_move_a_forecast(outage):
    rng, speeds = np.random.default_rng(0), {f"m{n}": 0.1 * 1.3**n for n in range(6)}

    def period(number, down=False):
        """Platform "d" never calls m0."""
        return {
            name: kh.read(
                [
                    {
                        "user": f"{name}{site}",
                        "item": mirror,
                        "rt": outage if down and mirror == "m0" else rt * rng.lognormal(0, 0.1),
                        "time": START + 2 * HOUR * number + 1800 * step,
                    }
                    for site in range(3)
                    for mirror, rt in speeds.items()
                    for step in range(4)
                    if (name, mirror) != ("d", "m0")
                ],
                kind="qos",
                better="lower",
            )
            for name in "abcd"
        }

    def belief(run):
        model = kh.Recommender().fit(own, prior=run.priors["d"])
        evidence = model.recommend("d0", candidates=["m0"]).evidence
        assert evidence["source"] == ["federation"]
        return evidence["rt"][0], evidence["success"][0]

    terms = kh.Agreement(
        items=list(speeds),
        kind="qos",
        better="lower",
        value_range=(0, 20),
        privacy="aggregate",
        period="2h",
    )
    run, beliefs = kh.simulate(first := period(0), terms, fit=False), []
    own = first["d"]
    for number, down in enumerate([False, True, False], 1):
        run = run.sync(rows := period(number, down))
        own = own.extended(rows["d"])
        beliefs.append(belief(run))
    before, (rt, success), after = beliefs
    assert rt > 1.5 or success < 0.3
    for rt, success in (before, after):
        assert rt < 0.2
        assert success > 0.8


@pytest.mark.parametrize("users", [5, 6, 9, 14])
def test_a_rare_service_has_fewer_sums_than_users_and_no_mean_is_one_users_value(users):
    """Only the first user's call is recent."""
    values = [7.77, *np.random.default_rng(0).lognormal(0, 0.5, users - 1)]
    rows = [
        {"user": user, "item": "m", "rt": value, "time": START + 23 * HOUR * (user == 0)}
        for user, value in enumerate(values)
    ]
    parts = {str(n): kh.read(rows[n::3], kind="qos", better="lower") for n in range(3)}
    terms = kh.Agreement(privacy="aggregate", period="day", value_range=(0, 20))
    run = kh.simulate(parts, terms, fit=False)
    sums = {
        block.item() / one.round.unit(part)
        for one in run.rounds
        for part, block in zip(one.round.parts, one.round.blocks(one.total), strict=True)
        if part.name in ("level weights", "level values")
    }
    assert 2 < len(sums - {users}) < users
    levels = Levels.of(run.prior.of(LevelSum, column=0), run.prior.items)
    assert levels.link.natural(levels.level) < 2


def test_a_level_nears_the_median_though_many_calls_stall():
    rows = [{"user": user, "item": "m", "rt": 20.0 if user < 9 else 0.5} for user in range(25)]
    parts = {str(n): kh.read(rows[n::3], kind="qos", better="lower") for n in range(3)}
    terms = kh.Agreement(privacy="aggregate", value_range=(0, 20))
    prior = kh.simulate(parts, terms, fit=False).prior
    levels = Levels.of(prior.of(LevelSum, column=0), prior.items)
    assert levels.link.natural(levels.level) < 0.95  # Plain reweighting is still at 0.99.


def test_a_member_with_most_of_a_services_users_can_solve_for_the_rest():
    """The agreement's words and the docs admit it."""
    values = {"a": [0.3, 0.5, 0.9], "b": [0.2], "c": [7.77]}
    rows = {n: [(user, "m", rt) for user, rt in enumerate(own)] for n, own in values.items()}
    parts = {name: kh.read(own, kind="qos", better="lower") for name, own in rows.items()}
    run = kh.simulate(parts, kh.Agreement(privacy="aggregate", value_range=(0, 20)), fit=False)
    products = [
        np.exp((one.total - one.vectors["a"])[1] / one.round.unit(one.round.parts[1]))
        for one in run.rounds
        if one.round.parts[0].name == "level weights"
    ]
    # The first two sums give x * y, nearly, and (x + shift) * (y + shift).
    shift = run.prior.of(LevelSum, column=0)[0].shift
    added = (products[1] - products[0] - shift**2) / shift
    assert np.sort(np.roots([1, -added, products[0]])) == pytest.approx([0.2, 7.77], rel=0.01)

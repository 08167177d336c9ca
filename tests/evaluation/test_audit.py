from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import kinhash as kh
from kinhash.data import datasets, synthetic
from kinhash.data.partitions import read_partitions
from kinhash.evaluation.attacks import canary
from kinhash.evaluation.attacks.adversary import Adversary, area_under_curve
from kinhash.privacy.noise import Noise
from kinhash.rounds import census
from kinhash.rounds import parts as rounds
from kinhash.scoring import splits

RATINGS = synthetic.ratings(240, 300, 4800)


def simulated(data=RATINGS, platforms=3, **terms):
    parts = splits.to_platforms(data, splits.in_turn(data, platforms))
    return kh.simulate(parts, kh.Agreement(**terms), fit=False)


def bound(run):
    return canary.epsilon_lower_bound(run, 1000, np.random.default_rng(0))


def test_under_dp_nothing_is_read_and_the_bound_stays_under_epsilon():
    found = kh.audit(simulated(), users=100)
    assert found.rows_disclosed == 0
    assert 0.2 < found.epsilon_lower_bound < 4
    for attacker in (found.member, found.insider):
        assert attacker.history < found.public.history + 0.03
        assert attacker.value_error > 0.95 * found.public.value_error
        assert attacker.presence < 0.8
    assert "verified" not in str(found)


def test_a_tenth_of_the_noise_is_caught_from_what_was_sent(monkeypatch):
    draw = Noise.draw
    with monkeypatch.context() as patch:
        patch.setattr(Noise, "draw", lambda *arguments: draw(*arguments) // 10)
        run = simulated()
        found = kh.audit(run, users=30)
    assert found.epsilon_lower_bound > 4
    assert "The promise is broken" in str(found)
    assert kh.audit(run, users=30).insider.presence > 0.99


@pytest.mark.parametrize("divisor", [10, 10**9])
def test_too_little_noise_in_short_rounds_is_caught_though_the_sampler_is_right(
    divisor, monkeypatch
):
    draw = Noise.draw
    with monkeypatch.context() as patch:
        patch.setattr(Noise, "draw", lambda *arguments: draw(*arguments) // divisor)
        run = simulated(synthetic.ratings(150, 60))
    assert max(summed.round.size for summed in run.rounds) < 1000
    assert bound(run) > 4


def test_one_member_counts_as_honest_when_all_who_are_present_could_collude():
    parts = splits.to_platforms(RATINGS, splits.in_turn(RATINGS, 4), list("abcd"))
    assert bound(kh.simulate(parts, kh.Agreement(colluders=3), absent=["d"], fit=False)) < 4


def test_a_wrong_bound_on_pairs_alone_is_caught(monkeypatch):
    data, scale = synthetic.implicit(30_000, 200, 120_000), rounds.Round._scale

    def loose(round_, part, norm):
        unit, most = scale(round_, part, norm)
        return unit, most * (10 if part.entries else 1)

    assert bound(simulated(data)) < 4
    monkeypatch.setattr(rounds.Round, "_scale", loose)
    assert bound(simulated(data)) > 4


def test_missing_clipping_is_caught(monkeypatch):
    run, clipped = simulated(), rounds.clipped_sum
    assert bound(run) < 4
    monkeypatch.setattr(
        rounds, "clipped_sum", lambda all_: clipped([replace(one, bound=2**30) for one in all_])
    )
    assert bound(run) > 4


def test_the_canary_meets_only_the_noise_that_colluders_cannot_remove():
    run = simulated()
    noise = canary._noise(run, run.rounds[-1], 20_000, np.random.default_rng(0))
    assert noise.var() == pytest.approx(run.rounds[-1].noise.safe_variance, rel=0.05)


def test_the_bound_follows_epsilon():
    assert bound(simulated(epsilon=0.1)) < 0.1 < 2 < bound(simulated(epsilon=16)) < 16


@pytest.mark.parametrize("method", ["factors", "lsh"])
def test_exact_sums_hide_nobody_from_an_insider(method):
    data = synthetic.ratings(150, 60)
    found = kh.audit(simulated(data, privacy="aggregate", method=method), users=20)
    assert (found.rows_disclosed, found.epsilon_lower_bound) == (0, None)
    assert found.insider.history == found.insider.presence == 1
    # Every sum that holds ratings is blurred.
    assert found.insider.value_error > 0.9 * found.public.value_error
    assert found.member.history == pytest.approx(found.public.history, abs=0.1)


def test_an_insider_reads_response_times_from_the_exact_sums_of_their_logarithms():
    found = kh.audit(simulated(synthetic.qos(90, 30), privacy="aggregate"), users=20)
    assert found.insider.value_error < 0.1 * found.public.value_error


def test_exact_sums_over_too_few_users_count_as_disclosed(monkeypatch):
    monkeypatch.setattr(census, "LEAST_MEMBERS", 1)
    run = simulated(privacy="aggregate", method="lsh", min_users=3)
    assert kh.audit(run, users=5).rows_disclosed > 0


def test_the_lsh_index_gives_rows_away():
    found = kh.audit(simulated(method="lsh", privacy="paper"), users=60)
    assert found.hashes.history > found.public.history + 0.3
    assert found.hashes.value_error < 0.01
    assert found.hashes.presence == found.member.presence == 1
    assert found.histories_recovered > 0.9


def test_rows_disclosed_are_those_that_models_received():
    run = simulated(method="simhash", privacy="paper", settings={"radius": 0})
    received = {
        (platform, user): length
        for neighbours in run.neighbours.values()
        for platform, rows in neighbours.received.items()
        for user, length in zip(rows.users, rows.rows.lengths, strict=True)
    }
    found = kh.audit(run)
    assert 0 < found.rows_disclosed == sum(received.values()) / len(RATINGS) < 1
    assert found.member.history > found.hashes.history


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"privacy": "aggregate", "method": "simhash"},
        {"privacy": "paper", "method": "lsh"},
        {"privacy": "paper", "method": "lsh", "refine": True},
        {"privacy": "paper", "method": "simhash", "refine": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "data",
    [
        synthetic.implicit(40, 30, text_ids=True),
        synthetic.qos(40, 30, values=["rt", "tp"], failures=0.3),
        synthetic.ratings(3, 2),
    ],
    ids=["implicit", "qos", "tiny"],
)
@pytest.mark.filterwarnings("error")
def test_every_kind_of_run_can_be_audited(data, terms):
    found = kh.audit(simulated(data, **terms), users=6, trials=50)
    assert 0 <= found.member.history <= 1
    assert np.isnan(found.member.value_error) == (data.schema.kind == "implicit")


def test_a_run_with_nobody_to_attack_is_refused():
    with pytest.raises(kh.KinhashError, match="no user of another platform"):
        kh.audit(simulated(platforms=1))
    with pytest.raises(kh.KinhashError, match="no user of another platform"):
        kh.audit(simulated(privacy="aggregate").sync())
    with pytest.raises(kh.KinhashError, match="no platform"):
        kh.audit(simulated(), member="nobody")


def test_a_run_on_partitions_is_refused(tmp_path):
    RATINGS.to_frame().write_parquet(tmp_path / "all.parquet")
    with ThreadPoolExecutor(1) as pool:
        platforms = {"a": RATINGS, "b": read_partitions(tmp_path, pool, kind="ratings")}
        with pytest.raises(kh.KinhashError, match="cannot read partitions"):
            kh.audit(kh.simulate(platforms, fit=False))


def test_the_area_under_the_curve_agrees_with_scikit_learn():
    from sklearn.metrics import roc_auc_score

    present, absent = np.random.default_rng(0).integers(0, 6, (2, 50)) + np.array([[1], [0]])
    expected = roc_auc_score([1] * 50 + [0] * 50, [*present, *absent])
    assert area_under_curve(present, absent) == pytest.approx(expected)


@pytest.mark.slow
def test_on_movielens_the_lsh_index_tells_twice_what_popularity_does(real_data):
    train = splits.by_pair(datasets.load("ml-1m").data).train
    found = kh.audit(simulated(train, 10, method="lsh", privacy="paper"), users=2000)
    assert found.hashes.history >= 0.73 > 0.38 > found.public.history
    assert found.histories_recovered >= 14 / 25


def test_a_member_unlike_the_others_is_not_misled_by_its_own_users():
    platforms = splits.to_platforms(RATINGS, splits.in_turn(RATINGS, 3))
    parts = {name: p.take(p.item % 2 == (name == "p1")) for name, p in platforms.items()}
    found = kh.audit(kh.simulate(parts, fit=False), member="p1", users=60)
    assert found.member.history > 0.8 * found.public.history


@pytest.mark.parametrize("method", ["factors", "lsh"])
def test_replaying_the_rounds_gives_the_exact_sums_that_were_sent(method):
    """Or else an insider, who subtracts the others' contributions, would be left with noise."""
    run = simulated(synthetic.ratings(150, 60), privacy="aggregate", method=method)
    attack = Adversary(run, "p1", np.random.default_rng(0))
    remainder = attack.received - sum(map(attack.contribution, attack.others.values()))
    assert not remainder[attack.noise_variance == 0].any()

"""The two facts on which the guarantee rests, for the real rounds of every method and kind."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from federation_rig import events_of
from hypothesis import given, settings
from hypothesis import strategies as st

from kinhash import Agreement, simulate
from kinhash.data import synthetic
from kinhash.data.interactions import Interactions
from kinhash.federation.shareable import Shareable
from kinhash.privacy.accounting import UNIT, rho_of
from kinhash.privacy.clipping import BOUND
from kinhash.protocol.periods import Span

SIZES = {"users": 900, "items": 40, "events": 14_000}
CASES = [(m, k) for m in ("factors", "lsh", "simhash") for k in ("ratings", "implicit", "qos")]
every_case = pytest.mark.parametrize(("method", "kind"), CASES)


@cache
def synced(method, kind):
    """A run with so little noise that its plan has every kind of round."""
    extra = {"values": ("rt", "tp"), "failures": 0.1} if kind == "qos" else {}
    data = getattr(synthetic, kind)(**SIZES, **extra)
    platforms = {str(at): data.of_users(np.arange(at, len(data.users), 3)) for at in range(3)}
    return simulate(platforms, Agreement(method=method, epsilon=60), fit=False)


def contributions(run, events):
    shareable = Shareable(run.terms, events, Span())
    chosen = shareable.of(np.ones(len(shareable.survey.users), dtype=bool))
    return [summed.round.contribution(chosen) for summed in run.rounds]


@dataclass
class Halves:
    """`Shards` with two parts."""

    whole: Interactions

    def __post_init__(self):
        self.users, self.items, self.schema = self.whole.users, self.whole.items, self.whole.schema
        self.parts = [self.whole.of_users(np.arange(at, len(self.users), 2)) for at in (0, 1)]

    def map(self, work, *arguments):
        return (work(part, *arguments) for part in self.parts)


values = st.one_of(st.floats(), st.floats(-1, 6), st.sampled_from([0.0, 1.0, 5.0, 1e308, -1.0]))
histories = st.one_of(
    st.lists(st.tuples(st.integers(0, 45), values, values), min_size=1, max_size=120),
    st.tuples(values, values).map(lambda both: [(item, *both) for item in range(46)] * 2),
)


@every_case
@settings(max_examples=15)
@given(history=histories, name=st.sampled_from([0, 31, 10**9, "someone"]))
def test_one_user_adds_at_most_the_bound_and_changes_nobody_else(method, kind, history, name):
    run = synced(method, kind)
    others = run.data["0"].of_users(np.arange(20, 60))
    schema = others.schema
    user = events_of([(name, item, both[: len(schema.names)]) for item, *both in history], schema)
    with np.errstate(all="ignore"):
        sums = [contributions(run, events) for events in (others, user, others.extended(user))]
    for without, alone, together in zip(*sums, strict=True):
        assert int(alone @ alone) <= BOUND**2
        assert np.array_equal(together, without + alone)


@every_case
def test_a_sum_is_the_same_whole_in_parts_and_user_by_user(method, kind):
    run = synced(method, kind)
    events = run.data["1"].of_users(np.arange(12))
    apart = [contributions(run, events.of_users(np.array([user]))) for user in range(12)]
    sums = contributions(run, events), contributions(run, Halves(events)), *apart
    for whole, halves, *users in zip(*sums, strict=True):
        assert whole.any()
        assert np.array_equal(whole, halves)
        assert np.array_equal(whole, sum(users))


@every_case
def test_the_rounds_stay_within_the_budget_and_carry_the_noise_that_they_claim(method, kind):
    run = synced(method, kind)
    spent = sum(rho_of(BOUND, summed.noise.safe_variance) for summed in run.rounds)
    assert 0.5 < spent / (run.terms.budget / UNIT) <= 1
    scaled = [
        (summed.vectors[name] - summed.round.contribution(events)) / summed.noise.own_variance**0.5
        for summed in run.rounds
        for name, events in run.entered.items()
    ]
    noise = np.concatenate(scaled)
    assert noise.var() == pytest.approx(1, abs=5 * np.sqrt(2 / len(noise)))


def test_a_member_with_nobody_eligible_sends_full_noise_on_every_coordinate():
    data = synthetic.ratings(**SIZES)
    terms = Agreement(items=range(4000), kind="ratings", value_range=(1, 5))
    run = simulate({"full": data, "empty": data.take(np.arange(0))}, terms, fit=False)
    census = run.rounds[0]
    assert census.vectors["empty"].var() == pytest.approx(census.noise.own_variance, rel=0.1)
    assert np.count_nonzero(census.vectors["empty"]) > 0.99 * census.round.size


def test_values_are_clamped_but_failed_calls_stay_failed():
    run = synced("factors", "qos")
    terms = replace(run.terms, value_range={"tp": (1, 10), "rt": (0.5, 2)})
    events = events_of([("u", 1, (9, 0)), ("u", 2, (-1, np.nan))], run.data["0"].schema)
    shareable = Shareable(terms, events, Span())
    assert shareable.survey.clamped == 2
    np.testing.assert_equal(shareable.of(np.array([True])).values, [[1, 2], [np.nan, -1]])

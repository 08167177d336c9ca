"""The two facts on which the guarantee rests, for the real rounds of every method and kind."""

from dataclasses import dataclass, replace
from functools import cache
from unittest import mock

import numpy as np
import polars as pl
import pytest
from federation_rig import events_of
from hypothesis import given, settings
from hypothesis import strategies as st

from kinhash import Agreement, read, simulate
from kinhash.algorithms.ranking.contribute import settings as ranking
from kinhash.algorithms.ranking.contribute.pairs import PairCounts
from kinhash.data import synthetic
from kinhash.data.interactions import Interactions
from kinhash.federation.shareable import Shareable, Supply, in_agreed_order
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
    return simulate(platforms, Agreement(method=method, epsilon=60, recent=None), fit=False)


def contributions(run, events, norm=BOUND):
    shareable = Shareable(run.terms, Supply(events, guests=True), Span(), np.inf)
    chosen = shareable.of(np.ones(len(shareable.survey.users), dtype=bool))
    return [summed.round.contribution(chosen, norm) for summed in run.rounds]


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


END, DAY = 1_700_006_400, 86_400
# Between them, these plan every round of the ranking model: users, lines a user, and privacy.
SHOPS = {
    "sessions": (2400, 5, "dp"),
    "long histories": (600, 60, "dp"),
    "few users": (150, 6, "dp"),
    "aggregate": (300, 5, "aggregate"),
    "aggregate, long histories": (150, 60, "aggregate"),
}


def lines_of(rows):
    """From tuples of user, item, quantity, age in days and order. A guest's user is None."""
    types = {"user": str, "item": int, "quantity": int, "age": float, "order": str}
    frame = pl.DataFrame(rows, schema=types, orient="row")
    time = ((END - DAY * pl.col("age")) * 1e6).cast(int).cast(pl.Datetime("us"))
    columns = {"user": "user", "item": "item", "value": "quantity", "time": "time"}
    return read(
        frame.with_columns(time=time).drop("age"), kind="implicit", order="order", **columns
    )


def shop_rows(users, length, seed=0):
    """Orders of two lines, with guests' orders, returns and repeats among them."""
    random = np.random.default_rng(seed)
    return [
        (
            None if user % 10 == 0 and line < 2 else f"u{seed}-{user}",
            int(40 * random.random() ** 1.3),
            -1 if line and random.random() < 0.1 else 1,
            60 * (1 - (line // 2 + user % 7 / 7) / (length // 2 + 1.5)),
            f"o{seed}-{user}-{line // 2}",
        )
        for user in range(users)
        for line in range(length)
    ]


@cache
def shopped(name):
    users, length, privacy = SHOPS[name]
    platforms = {str(at): lines_of(shop_rows(users // 3, length, at)) for at in range(3)}
    terms = Agreement(
        items=range(40), privacy=privacy, **{"epsilon": 60} if privacy == "dp" else {}
    )
    terms = replace(terms, categories={at: range(at, 30, 3) for at in range(3)})
    if name == "few users":  # Otherwise the recent counts would take the whole budget.
        terms = replace(terms, recent=None)
    with mock.patch.multiple(ranking, HEAD=12, TAIL_CELLS=200):  # so that pairs share cells
        return simulate(platforms, terms, guests=True, until=END, fit=False)


def test_these_runs_cover_every_round_of_the_ranking_model():
    runs = [*map(shopped, SHOPS), synced("factors", "ratings")]
    names = {part.name for run in runs for one in run.rounds for part in one.round.parts}
    assert names >= {"recent users", "recent counts", "counts again", "pairs", "probable pairs"}
    assert names >= {"commonest pairs", "sketch"}
    for shop in ("long histories", "aggregate, long histories"):
        (table,) = shopped(shop).prior.of(PairCounts)
        assert (table.tail, table.damping) == (0, 0)


ages = st.one_of(st.none(), st.floats(-5, 70), st.sampled_from([0.0, 1.0, 30.0]))
line = st.tuples(st.integers(0, 45), st.sampled_from([1, 1, 3, -1, 10**9]), ages)


@pytest.mark.parametrize("shop", SHOPS)
@settings(max_examples=20)
@given(
    lines=st.lists(st.tuples(line, st.integers(0, 6)), max_size=100),
    guest=st.booleans(),
    norm=st.sampled_from([BOUND, BOUND // 3]),
)
def test_a_customer_or_guest_adds_at_most_the_bound_and_changes_nobody_else(
    shop, lines, guest, norm
):
    run, others = shopped(shop), shop_rows(12, 6)
    norm = norm if run.terms.privacy == "dp" else BOUND
    # A customer's orders may bear the ids of other customers' orders.
    own = [
        (None, *line, "alone") if guest else ("new", *line, f"o0-{order + 1}-0")
        for line, order in [((1, 1, 2.0), 0), *lines]
    ]
    mixed = others[:30] + own[::2] + others[30:] + own[1::2]
    own = own[::2] + own[1::2]
    sums = [contributions(run, lines_of(rows), norm) for rows in (others, own, mixed)]
    for summed, without, alone, together in zip(run.rounds, *sums, strict=True):
        if summed.noise.rate:
            assert int(alone @ alone) <= norm**2
            assert np.array_equal(together, without + alone)


@pytest.mark.parametrize("shop", SHOPS)
def test_a_shops_sums_are_the_same_whole_in_parts_and_in_small_blocks(shop, monkeypatch):
    run = shopped(shop)
    whole = contributions(run, run.data["1"])
    monkeypatch.setattr("kinhash.algorithms.ranking.contribute.pairs._BLOCK", 50)
    for one, other in zip(whole, contributions(run, Halves(run.data["1"])), strict=True):
        assert one.any()
        assert np.array_equal(one, other)


@pytest.mark.parametrize("shop", SHOPS)
def test_a_shops_rounds_carry_the_noise_that_they_claim(shop):
    run = shopped(shop)
    noisy = [summed for summed in run.rounds if summed.noise.rate]
    bound, budget = (BOUND, run.terms.budget / UNIT) if "aggregate" not in shop else (256, 0.3109)
    assert 0.9 < sum(rho_of(bound, summed.noise.safe_variance) for summed in noisy) / budget <= 1
    assert_noise_is_as_claimed(run, noisy)


@every_case
def test_the_rounds_stay_within_the_budget_and_carry_the_noise_that_they_claim(method, kind):
    run = synced(method, kind)
    spent = sum(rho_of(BOUND, summed.noise.safe_variance) for summed in run.rounds)
    assert 0.5 < spent / (run.terms.budget / UNIT) <= 1
    assert_noise_is_as_claimed(run, run.rounds)


def assert_noise_is_as_claimed(run, rounds):
    scaled = [
        (summed.vectors[name] - summed.round.contribution(events)) / summed.noise.own_variance**0.5
        for summed in rounds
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
    shareable = Shareable(terms, Supply(events), Span(), np.inf)
    assert shareable.survey.clamped == 2
    np.testing.assert_equal(shareable.of(np.array([True])).values, [[1, 2], [np.nan, -1]])


def test_a_time_out_changes_no_contribution():
    run = synced("factors", "qos")
    events = run.data["0"]
    column = events.schema.names.index("rt")
    limit = float(np.median(events.values[:, column]))
    cut_off = events.with_schema(replace(events.schema, timeout=limit, timed=column))
    np.testing.assert_equal(contributions(run, cut_off), contributions(run, events))


def test_a_time_out_stays_with_its_value_in_the_agreements_order():
    rows = [{"user": 1, "item": 1, "rt": 2.0, "jitter": 0.1}]
    events = read(rows, better={"rt": "lower", "jitter": "lower"}, timeout=2)
    schema = in_agreed_order(events, ("jitter", "rt")).schema
    assert (schema.timeout_of(0), schema.timeout_of(1)) == (np.inf, 2)

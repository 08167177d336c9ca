"""What "aggregate" holds back."""

import math
from dataclasses import replace

import numpy as np
import pytest
from federation_rig import ITEMS, Rig, crowd, events_of, play
from ranking_worlds import InParts

import kinhash as kh
from kinhash.algorithms.neighbours.contribute.releases import GAIN_RANGE
from kinhash.data import synthetic
from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.packing import unpack
from kinhash.federation.ledger import Ledger
from kinhash.rounds.parts import BLURRED_NORM


def totals(syncs):
    return [summed.total.tolist() for summed in syncs["b"].summed]


@pytest.mark.parametrize("method", ["factors", "lsh"])
def test_a_rare_services_failures_never_leave(method):
    schema = Schema("qos", ("value",), ("lower",))

    def released(value):
        rows = {}
        for name in "abc":
            common = [(f"{name}{user}", item, 1 + user) for user in range(3) for item in range(4)]
            rows[name] = events_of(common + [("a0", 9, value)] * (name == "a"), schema)
        terms = kh.Agreement(privacy="aggregate", method=method, value_range=(0, 9))
        return [total.tolist() for total in kh.simulate(rows, terms, fit=False).released]

    assert released(-1) == released(2)


@pytest.mark.parametrize("newcomers", [(1, 0, 0), (1, 1, 2), (9, 9, 0)])
def test_a_later_sync_of_too_few_users_or_members_sends_only_their_number(newcomers):
    data = synthetic.implicit(users=120, items=20, events=900)
    first = {str(at): data.of_users(np.arange(at, 90, 3)) for at in range(3)}
    later = {str(at): data.of_users(90 + 10 * at + np.arange(n)) for at, n in enumerate(newcomers)}
    run = kh.simulate(first, kh.Agreement(privacy="aggregate"), fit=False).sync(later)
    (only,) = run.rounds
    users, members = only.round.releases(only.total, 0, run.terms.catalogue, 0)
    assert (users.total.item(), members.total.item()) == (
        sum(newcomers),
        np.count_nonzero(newcomers),
    )


@pytest.mark.parametrize("method", ["lsh", "simhash"])
def test_no_bucket_lists_the_items_of_a_few_users(method):
    """A later sync keeps the hyperplanes, so its few users are spread over many buckets."""
    data = synthetic.ratings(users=1560, items=30, events=24_000)
    first, later = (
        {str(at): data.of_users(np.arange(start + at, stop, 3)) for at in range(3)}
        for start, stop in ((0, 1500), (1500, 1560))
    )
    terms = kh.Agreement(privacy="aggregate", method=method)
    run = kh.simulate(first, terms, fit=False).sync(later)
    exact = run.rounds[-2].round
    (users,) = (part for part in exact.parts if part.name == "users")
    keys = [users.make(users.prepare(events))[1] for events in run.entered.values()]
    by_member = np.vstack([key.sum(axis=0) for key in keys])
    filled = by_member[:, by_member.any(axis=0)]
    assert filled.sum() == 60
    assert (filled.sum(axis=0) >= terms.min_users).all()
    assert filled.all()


@pytest.mark.parametrize("method", ["factors", "lsh"])
def test_a_retry_sums_the_rows_that_the_sync_began_with(method):
    found = []
    for meanwhile in (False, True):
        rig = Rig(privacy="aggregate", method=method)
        rig.stop_at("round 1 total")
        if meanwhile:
            rig.add("a", events_of([("a0", item, 1) for item in range(ITEMS)]))
            rig["a"].forget("somebody else")
        found.append(totals(rig.sync()))
    assert len(found[0]) > 1
    assert found[0] == found[1]


@pytest.mark.parametrize("changed", [False, True])
def test_events_in_parts_are_resumed_only_if_they_are_the_same(changed):
    rig = Rig(privacy="aggregate")
    events = rig.events["a"].ordered
    rig.events["a"] = InParts(events, 2)
    rig.stop_at("round 1 total")
    rig.events["a"] = InParts(events.take(slice(int(changed), None)), 3)
    if changed:
        with pytest.raises(kh.KinhashError, match=r"abandoned, because .* changed"):
            rig.sync()
    else:
        assert rig.sync()["a"].summary["users"] == 8


@pytest.mark.parametrize("crash", [False, True])
def test_erasing_a_user_who_is_in_an_open_sync_ends_it(crash):
    rig = Rig(privacy="aggregate")
    processes = rig.start_all()
    play(processes, lambda: "round 2 total" in rig.steps())
    rig["a"].forget("a0")
    assert not rig["a"].ledger._db.rows("SELECT 1 FROM pinned")
    with pytest.raises(kh.KinhashError, match=r"abandoned, because .* erased"):
        play(rig.start_all() if crash else processes)
    assert "round 3 vector" not in rig.steps()
    assert rig.sync()["a"].summary["users"] == 0
    assert rig["a"].spent("a1") == math.inf


def test_users_who_were_only_counted_take_part_once_there_are_enough():
    rig = Rig(privacy="aggregate")
    rig.events["c"] = None
    assert len(rig.sync()["a"].summed) == 1
    rig.events["c"] = crowd("c")
    assert [rig.sync()["a"].summary["users"] for _ in range(2)] == [8, 0]


def test_the_pinned_rows_name_nobody_and_go_with_the_sync(tmp_path):
    rig = Rig(folder=tmp_path, privacy="aggregate")
    rig.events["a"] = crowd("person-")
    rig.stop_at("round 1 total")
    assert Ledger(tmp_path / "a")._db.value("SELECT length(events) FROM pinned")
    assert b"person-" not in (tmp_path / "a").read_bytes()
    rig.sync()
    assert not rig["a"].ledger._db.rows("SELECT 1 FROM pinned")


def test_the_pinned_rows_keep_their_baskets_but_not_their_orders_ids():
    """A guest has no other id, and the hash of a number can be undone."""
    rig = Rig(privacy="aggregate")
    events = rig.events["a"].ordered
    order = mix(events.item.astype(np.uint64) // 4) * (events.user > 0)
    rig.events["a"] = events = replace(events, order=order, sequence=np.arange(len(events)))
    rig.stop_at("round 1 total")
    pinned = unpack(Interactions, rig.account("a").pinned(1))
    assert np.intersect1d(pinned.order, order).tolist() == [0]
    assert np.array_equal(pinned.steps, events.steps)


def test_rows_enter_one_exact_sync_across_agreements_and_amendments():
    rig = Rig(privacy="aggregate")
    first = rig.terms
    rig.sync()
    for terms in (first.amend(items=["new"]), replace(first, seed=1)):
        rig.accept(terms)
        assert [sync.summary["users"] for sync in rig.sync().values()] == [0, 0, 0]


def test_the_exact_fit_leaves_out_the_catalogue_that_nobody_has():
    data = synthetic.ratings(90, 20)
    platforms = {at: data.of_users(np.arange(at, 90, 3)) for at in range(3)}
    runs = [
        kh.simulate(platforms, kh.Agreement(items=range(size), privacy="aggregate"), fit=False)
        for size in (20, 5000)
    ]
    small, large = (run.released[3:] for run in runs)  # after the three rounds that count
    assert all(np.array_equal(a, b) for a, b in zip(small, large, strict=True))


def couples(partner):
    """Users of two items each. The items' values are the same whichever `partner` an item has."""
    rows = [
        (f"{first} {user}", item, 1 + (item + user) % 5)
        for first in range(4)
        for user in range(3)
        for item in (first, partner(first))
    ]
    return events_of(rows)


@pytest.mark.parametrize("method", ["lsh", "simhash"])
def test_only_blurred_sums_say_which_items_one_user_has(method):
    terms = kh.Agreement(privacy="aggregate", method=method, value_range=(1, 5))
    one, other = couples(lambda item: item + 4), couples(lambda item: 7 - item)
    run = kh.simulate(dict.fromkeys("abc", one), terms, fit=False)
    telling = 0
    for summed in run.rounds:
        difference = summed.round.contribution(one) - summed.round.contribution(other)
        # Even all twelve users' partners together move the totals by less than the noise does.
        assert difference @ difference <= 12 * summed.noise.variance
        telling += difference.any()
    assert telling


@pytest.mark.parametrize("method", ["lsh", "simhash"])
def test_a_user_of_two_items_adds_at_most_1_to_blurred_residuals(method):
    terms = kh.Agreement(privacy="aggregate", method=method, value_range=(1, 5))
    run = kh.simulate(dict.fromkeys("abc", couples(lambda item: item + 4)), terms, fit=False)
    extreme = events_of([(0, 0, 1), (0, 4, 5)]).over(items=run.terms.catalogue)
    last = run.rounds[-1].round
    sums = last.releases(last.contribution(extreme), 0, run.terms.catalogue, 0)[0]
    assert 0.5 < np.linalg.norm(sums.total) <= 1


@pytest.mark.parametrize("kind", ["implicit", "ratings"])
def test_the_papers_sketch_blurs_an_isolated_pair_among_long_histories(kind):
    data = getattr(synthetic, kind)(users=600, items=60, events=16_000)
    platforms = {at: data.of_users(np.arange(at, 600, 3)) for at in range(3)}
    run = kh.simulate(platforms, kh.Agreement(privacy="aggregate", method="lsh"), fit=False)
    by_count = data.items.values[np.argsort(np.bincount(data.item))]
    for items in (by_count[:2], by_count[-2:]):
        pair = events_of([(0, item, data.values.max()) for item in items], data.schema)
        for summed in (one for one in run.rounds if one.noise.rate):
            round_ = summed.round
            added = round_.contribution(pair.over(items=run.terms.catalogue))
            for part, block in zip(round_.parts, round_.blocks(added), strict=True):
                telling = block / round_.unit(part)
                if part.name == "sizes":  # Every user adds the guess, and their number is known.
                    telling -= np.array([0, BLURRED_NORM / GAIN_RANGE]) / np.sqrt(2)
                assert np.linalg.norm(telling) <= 1, part.name

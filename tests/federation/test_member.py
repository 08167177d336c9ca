"""A member's ledger through a federation's life."""

import math
import sqlite3
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from federation_rig import Rig, crowd, events_of, moment, play, recover
from hypothesis import given, settings
from hypothesis import strategies as st

from kinhash import KinhashError
from kinhash.data.ids import Ids
from kinhash.federation.ledger import BehindError, Cap, Ledger
from kinhash.privacy.accounting import UNIT, rho_of
from kinhash.protocol.messages import Message
from kinhash.rounds.parts import Round


def users_in(syncs):
    return [sync.summary["users"] for sync in syncs.values()]


def shared_totals(rig, name):
    prior = rig.account(name).prior("shared")
    return [(release.sync, release.total.tolist()) for release in prior.releases]


def test_nothing_is_sent_under_an_agreement_that_was_not_accepted():
    rig = Rig()
    with pytest.raises(KinhashError, match="has not accepted"):
        rig["a"].sync(replace(rig.terms, seed=1), rig.events["a"])
    with pytest.raises(KinhashError, match="not among"):
        Rig()["a"].accept(rig.terms)


@pytest.mark.parametrize("asked", [{"epsilon": 4.1}, {"delta": 1e-5}, {"period": "year"}])
def test_an_agreement_above_the_cap_is_refused(asked):
    rig = Rig()
    with pytest.raises(KinhashError, match="cap is epsilon 4, delta 1e-06, for life"):
        rig["a"].accept(replace(rig.terms, **asked))
    assert rig["a"].agreement().fingerprint == rig.terms.fingerprint


def test_a_forged_amendment_cannot_change_the_terms():
    rig = Rig()
    with pytest.raises(KinhashError, match="cannot change privacy"):
        rig["a"].accept(replace(rig.terms.amend(items=[99]), privacy="aggregate"))


@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
def test_a_later_sync_takes_only_new_users_even_under_a_generous_cap(privacy):
    rig = Rig(cap=Cap(epsilon=50), privacy=privacy)
    assert users_in(rig.sync()) == [8, 8, 8]
    rig.add("a", crowd("new", users=3))
    rig.add("b", crowd("b", seed=9))
    assert users_in(rig.sync()) == [3, 0, 0]
    assert {release.sync for release in rig["c"].shared(rig.terms).prior.releases} == {1, 2}
    assert rig["a"].spent("a0") <= 4 if privacy == "dp" else rig["a"].spent("a0") == math.inf


def test_users_wait_until_they_have_the_minimum_of_distinct_catalogue_items():
    rig = Rig(min_rows=3)
    rows = [("u", 1, 9), ("u", 1, 3), ("u", 2, 0), ("u", "own brand", 7)]
    rig.events["a"] = events_of(rows)
    preview = rig["a"].preview(rig.terms, rig.events["a"])
    assert (preview.users, preview.eligible, preview.too_few_rows, preview.clamped) == (1, 0, 1, 2)
    assert preview.forecast.verdict == "swamped"
    assert rig.sync()["a"].summary == {"users": 0, "clamped": 2}
    assert (rig["a"].spent("u"), rig["a"].log("u")) == (0, [])
    rig.add("a", events_of([("u", 3, 4)]))
    assert users_in(rig.sync()) == [1, 0, 0]


def test_an_open_sync_keeps_its_budget_from_another_agreement():
    rig = Rig(epsilon=3)  # Two of these pass the cap.
    first = rig.terms
    rig.stop_at("round 1 total")
    rig.accept(replace(first, seed=1))
    assert users_in(rig.sync()) == [8, 8, 8]  # on what the first leaves
    rig.accept(first)
    assert users_in(rig.sync()) == [8, 8, 8]
    assert 3.9 < rig["a"].spent("a0") <= 4


def test_an_abandoned_sync_stays_charged_and_the_next_spends_the_rest():
    rig = Rig()
    rig.stop_at("round 1 total")
    rig["b"].abandon(rig.terms)
    syncs = rig.sync()
    assert (syncs["a"].number, users_in(syncs)) == (2, [8, 8, 8])
    entries = rig["a"].log("a0")
    assert (entries[0].sync, entries[1].sync, entries[0].recipients) == (1, 2, ("b", "c"))
    assert syncs["a"].sending.planned.budget == rig.terms.budget
    assert 0.99 < sum(entry.rho for entry in entries) * UNIT / rig.terms.budget <= 1


def test_an_amendment_brings_a_joiner_level_and_resets_no_budget():
    rig = Rig()
    before, first = rig.sync()["a"].summed[0].noise, rig.terms
    keys = {name: rig.join(name) for name in "def"}
    rig.accept(first.amend(items=["new"], add=keys, remove=["c"]))
    syncs = rig.sync()
    assert users_in(syncs) == [0, 0, 8, 8, 8]
    assert shared_totals(rig, "d") == shared_totals(rig, "a")
    assert {sync for sync, *_ in shared_totals(rig, "d")} == {1, 2}
    assert rig["a"].log()[0].recipients == tuple("bcdef")
    assert rig["a"].log()[-1].recipients == tuple("bdef")
    after = syncs["d"].summed[0].noise
    assert (after.members, after.colluders) == (5, 2)
    assert after.safe_variance == pytest.approx(before.safe_variance)
    with pytest.raises(KinhashError, match="moved on"):
        rig["a"].sync(first, rig.events["a"])


def test_a_stored_vector_is_not_sent_among_other_members():
    rig = Rig("abcd")
    rig.stop_at("round 1 vector")
    stored = rig.account("a").vector(1, 0)
    rig.accept(rig.terms.amend(remove=["d"]))
    syncs = rig.sync()
    assert syncs["a"].number == 2
    assert not np.array_equal(syncs["a"].summed[0].vectors["a"], stored)
    assert [entry.sync for entry in rig["a"].log()][:2] == [1, 2]


def test_each_period_has_its_own_budget_and_its_own_events():
    rig = Rig(cap=Cap(period="3mo"), period="quarter")
    for name in "abc":
        rig.events[name] = crowd(name, at="2025-03-31T23:59:59")
    rig.add("a", crowd("a", users=5, at="2025-04-01"))
    assert users_in(rig.sync("2025-Q1")) == [8, 8, 8]
    assert rig["a"].unused(rig.events["a"]).sum() == 5 * 6
    assert users_in(rig.sync()) == [5, 0, 0]
    assert users_in(rig.sync("2025-02-14")) == [0, 0, 0]
    assert 4 < rig["a"].spent("a0") <= rig["a"].guarantee(rig.terms).epsilon_so_far < 6
    assert rig["a"].spent("a7") <= 4
    rig.accept(replace(rig.terms, period=None))
    assert users_in(rig.sync()) == [0, 0, 0]


def test_members_who_name_different_periods_stop_uncharged():
    rig = Rig(cap=Cap(period="month"), period="month")
    processes = {name: rig.start(name, "2025-01" if name == "a" else None) for name in "abc"}
    with pytest.raises(KinhashError, match="'a' wants 2025-01-01 to 2025-01-31"):
        play(processes)
    assert rig["a"].log() == []


def test_events_that_came_after_a_sync_count_as_unused():
    rig = Rig()
    rig.events["a"] = crowd("a", at="2025-01-01")
    rig.sync()
    rows = [("a0", 1, 3, moment("2025-01-01")), ("a0", 2, 3, moment("2025-01-02"))]
    events = events_of([*rows, ("a0", 3, 3, math.nan), ("new", 1, 3, 0)])
    assert rig["a"].unused(events).tolist() == [False, True, False, True]
    arrived = rig.now + np.array([-1, 1, 1, -1])
    assert rig["a"].unused(events, arrived).tolist() == [False, True, True, True]


@pytest.mark.parametrize("privacy", ["dp", "paper"])
def test_a_forgotten_user_leaves_no_id_and_never_returns(tmp_path, privacy):
    rig = Rig(folder=tmp_path, privacy=privacy)
    rig.events["a"] = crowd("person-")
    rig.sync()
    spent = rig["a"].spent("person-3")
    rig["a"].forget(["person-3", "later-0"])
    assert not any(b"person-3" in path.read_bytes() for path in tmp_path.glob("a*"))
    assert rig["a"].spent("person-3") == spent > 3
    assert rig["a"].forgotten(Ids.of(["person-2", "person-3"])).tolist() == [False, True]
    rig.add("a", crowd("later-", users=2))
    assert users_in(rig.sync())[0] == (1 if privacy == "dp" else 8)


def test_a_restored_backup_sends_nothing_until_it_has_recovered(tmp_path):
    rig = Rig(folder=tmp_path)
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    first, processes = len(rig.log), rig.start_all()
    with pytest.raises(BehindError):
        play(processes)
    with pytest.raises(KinhashError, match="ledger of 'a' is behind"):
        play({"b": processes["b"]})
    assert set(rig.steps(first)) == {"hello", "records"}
    with pytest.raises(BehindError):
        rig.start("a")

    rig.add("a", crowd("old", users=1, at="2025-07-09"))
    rig.add("a", crowd("young", users=2, at="2025-07-11"))
    rig.now = moment("2025-08-01")
    processes = recover(rig, "a")
    assert rig["a"].behind() == []
    assert shared_totals(rig, "a") == shared_totals(rig, "b")
    assert [entry.rho for entry in rig["a"].log("a0")] == [entry.rho for entry in rig["b"].log()]
    processes["a"] = rig.start("a")
    play(processes)
    assert processes["a"].sync.done
    assert processes["a"].sync.summary["users"] == 2


def test_a_backup_from_the_middle_of_a_sync_never_draws_a_round_twice(tmp_path):
    rig = Rig(folder=tmp_path)
    rig.stop_at("round 1 total")
    rig.back_up("a")
    rig.stop_at("round 2 total")
    rig.restore("a")
    recover(rig, "a")
    assert [(entry.sync, entry.round) for entry in rig["a"].log()] == [(1, 1), (1, 2)]
    assert rig.sync()["a"].number == 2
    assert rig["a"].spent("a0") <= 4


def test_replaying_the_past_to_a_restored_member_gets_nothing_from_it(tmp_path):
    rig = Rig(folder=tmp_path)
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    # The relay hides the member's own old messages, and shows the rest as if they were new.
    rig.log[:] = [raw for raw in rig.log if Message.read(raw).sender != "a"]
    with pytest.raises(KinhashError, match="other keys, totals or plans"):
        play({"a": rig.start("a")})
    assert rig["a"].log() == []


def test_being_behind_in_one_federation_holds_back_the_others(tmp_path):
    rig = Rig(folder=tmp_path)
    first, second = rig.terms, replace(rig.terms, seed=1)
    rig.accept(second)
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    rig["a"].ledger.distrust("behind")
    rig.accept(first)
    recover(rig, "a")
    assert [terms.fingerprint for terms in rig["a"].behind()] == [second.fingerprint]
    with pytest.raises(BehindError):
        rig.start("a")
    rig["a"].write_off(second)
    assert users_in(rig.sync())[0] == 0


def test_a_user_with_only_future_events_waits():
    rig = Rig()
    rig.events["a"] = crowd("a", at="2025-08-01")
    assert users_in(rig.sync())[0] == 0
    rig.now = moment("2025-08-02")
    assert users_in(rig.sync())[0] == 8


ACTIONS = ["sync", "round 1 ready", "round 1 total", "round 2 roll call", "abandon", "switch"]
ACTIONS += ["amend", "import", "back up", "restore"]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(ACTIONS), min_size=5, max_size=12))
def test_no_history_takes_a_user_past_the_cap(tmp_path_factory, actions):
    """The tally is kept apart from the ledger: whose rows went in, and under how much noise."""
    rig, tally = Rig(folder=tmp_path_factory.mktemp("ledgers"), epsilon=3), Counter()
    agreements, variances = [rig.terms, replace(rig.terms, seed=1, epsilon=3.5)], []
    for name in "abc":
        rig[name].accept(agreements[1])
    rig.back_up("a")
    contribution = Round.contribution

    def watched(round_, events, norm):
        users = [user for user in events.users if user.startswith("a")]
        tally.update(dict.fromkeys(users, rho_of(norm, variances[-1])))
        return contribution(round_, events, norm)

    def drawn(noise, size, key):
        variances.append(noise.safe_variance)
        return np.zeros(size, dtype=np.int64)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Round, "contribution", watched)
        patch.setattr("kinhash.privacy.noise.Noise.draw", drawn)
        for count, action in enumerate([*actions, "sync"]):
            act(rig, agreements, action, count)
    assert 0 < max(tally.values()) <= rig.cap.budget / UNIT


def act(rig, agreements, action, count):
    if action == "sync":
        rig.sync()
    elif action.startswith("round"):
        play(rig.start_all(), lambda: action in rig.steps(-3))
    elif action == "abandon":
        rig["b"].abandon(rig.terms)
    elif action == "import":
        rig.add("a", crowd(f"a{count}-", users=2))
    elif action == "back up":
        rig.back_up("a")
    elif action == "restore":
        rig.restore("a")
        rig["a"].ledger.distrust("behind")
        for terms in reversed(agreements):
            rig.accept(terms)
            recover(rig, "a")
    else:
        agreements[:] = (
            agreements[::-1] if action == "switch" else [rig.terms.amend(items=[99]), agreements[1]]
        )
        rig.accept(agreements[0])


def test_a_ledger_is_private_versioned_and_never_made_by_accident(tmp_path):
    path = tmp_path / "ledger?.sqlite"
    with pytest.raises(KinhashError, match="cannot use"):
        Ledger(path)
    Ledger.create(path, Cap(2, period="1mo")).close()
    assert path.stat().st_mode & 0o777 == 0o600
    assert Ledger(path).cap == Cap(2, period="month")
    with pytest.raises(KinhashError, match="cannot create"):
        Ledger.create(path, Cap())
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(KinhashError, match=r"version 3.* upgrade"):
        Ledger(path)


def test_a_full_disk_sends_and_charges_nothing(tmp_path):
    rig = Rig(folder=tmp_path, items=range(5000))
    ledger = rig["a"].ledger
    ledger._db.rows(f"PRAGMA max_page_count = {ledger._db.value('PRAGMA page_count') + 2}")
    with pytest.raises(KinhashError, match="full"):
        play(rig.start_all())
    assert rig["a"].log() == []
    assert "round 1 vector" not in rig.steps()
    ledger._db.rows("PRAGMA max_page_count = 1000000")
    assert users_in(rig.sync()) == [8, 8, 8]


def test_a_resumed_sync_leaves_out_events_that_came_meanwhile():
    totals = []
    for meanwhile in (False, True):
        rig = Rig(privacy="aggregate")
        rig.stop_at("round 1 total")
        rig.now = moment("2025-07-12")
        if meanwhile:
            rig.add("a", crowd("a", at="2025-07-11", seed=9))
        totals.append([summed.total.tolist() for summed in rig.sync()["b"].summed])
    assert len(totals[0]) > 1
    assert totals[0] == totals[1]


def test_a_leaver_can_return_after_a_sync_of_which_nobody_heard():
    rig = Rig()
    play(rig.start_all(), lambda: any(rig[name].unfinished(rig.terms) for name in "abc"))
    (leaver,) = (name for name in "abc" if rig[name].unfinished(rig.terms))
    rig[leaver].abandon(rig.terms)
    rig.accept(rig.terms.amend(remove=[leaver]))
    rig.sync()
    rig.accept(rig.terms.amend(add={leaver: rig[leaver].identity.public}))
    assert rig.sync()[leaver].number == 2
    assert shared_totals(rig, "a") == shared_totals(rig, "b") == shared_totals(rig, "c")


def test_a_plan_whose_shares_pass_the_budget_is_stopped_at_the_ledger(monkeypatch):
    rig, price = Rig(), Round.price
    monkeypatch.setattr(Round, "price", lambda one, budget, *rest: price(one, 2 * budget, *rest))
    with pytest.raises(KinhashError, match="does not cover"):
        rig.sync()
    assert 0 < rig["a"].spent("a0") <= 4


def test_events_dated_after_a_sync_stay_out_of_it():
    rig = Rig()
    rig.events["a"] = crowd("a", at="2025-01-01").extended(crowd("a", at="2025-08-01", seed=9))
    assert set(rig.sync()["a"].sending.participants.events.time) == {moment("2025-01-01")}


def test_an_amended_agreement_is_not_accepted_again():
    rig = Rig()
    first = rig.terms
    rig.accept(first.amend(remove=["c"]))
    with pytest.raises(KinhashError, match="amends this agreement"):
        rig["a"].accept(first)
    assert list(rig["a"].agreement().members) == ["a", "b"]

"""Syncs among those present, whoever chooses them."""

import random
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from federation_rig import Rig, crowd, honestly, play, recover, wait_out

from kinhash import KinhashError
from kinhash.data.ids import Ids
from kinhash.data.packing import pack
from kinhash.federation import sending
from kinhash.federation.ledger import Account, BehindError
from kinhash.federation.plausibility import is_possible
from kinhash.federation.totals import releases_in
from kinhash.privacy.accounting import UNIT, rho_of
from kinhash.privacy.keys import Identity, digest, new_secret
from kinhash.privacy.noise import Noise
from kinhash.protocol.messages import Message
from kinhash.rounds.census import Users
from kinhash.rounds.parts import Part, Round

FIVE, SEVEN = "abcde", "abcdefg"


def test_nobody_goes_ahead_before_the_wait_or_without_a_quorum():
    rig = Rig(FIVE)
    processes = rig.start_all(absent="de")
    play(processes)
    wait_out(processes)
    processes["d"] = rig.start("d")
    play(processes)
    for process in processes.values():  # The wait begins with the quorum.
        assert not process.sync.tick(5000) + process.sync.tick(5599)
    assert set(rig.steps()) == {"hello"}
    rig.log += processes["c"].sync.tick(5600)
    play(processes)
    assert [process.sync.absent for process in processes.values()] == [["e"]] * 4
    assert all(process.sync.done for process in processes.values())


def test_an_absent_member_pays_nothing_and_gets_the_totals_at_its_next_contact():
    rig = Rig(FIVE)
    noise = rig.sync(absent="e")["a"].summed[0].noise
    assert (noise.members, noise.colluders, rig["e"].log()) == (4, 2, [])
    assert rig["a"].log()[0].recipients == tuple("bcde")
    syncs = rig.sync(absent="a")
    assert noise.safe_variance == pytest.approx(Rig(FIVE).sync()["a"].summed[0].noise.safe_variance)
    assert (syncs["e"].number, syncs["e"].summary["users"]) == (2, 8)
    assert rig.digests("e") == rig.digests("b") != rig.digests("a")
    assert {entry.sync for entry in rig["e"].log()} == {2}


def with_releases(total, change):
    packed = pack([change(one) for one in releases_in(total.packed)])
    return replace(total, packed=packed, digest=digest(packed))


def rounded(release, by=1e-6):
    """As another machine might have computed its basis."""
    arrays = release._arrays
    floats = {k: a * (1 + by) for k, a in arrays.items() if a.dtype.kind == "f" and a.ndim}
    return replace(release, _arrays=arrays | floats)


def computes(monkeypatch, rig, name, change):
    """Make one member compute other releases from each total than the rest do."""
    keep = Account.keep

    def keeping(account, number, index, total, shared, others):
        odd = account.ledger is rig[name].ledger
        keep(account, number, index, total, list(map(change, shared)) if odd else shared, others)

    monkeypatch.setattr(Account, "keep", keeping)


@pytest.mark.parametrize(
    "change",
    [
        lambda total: with_releases(total, lambda one: replace(one, total=one.total + 1)),
        lambda total: with_releases(total, lambda one: replace(one, _name="counts")),
        lambda total: with_releases(total, rounded),
        lambda total: replace(with_releases(total, rounded), digest=total.digest),
        lambda total: replace(total, signatures=total.signatures[:64] * 4),
        lambda total: replace(total, signatures=total.signatures[:-64]),
    ],
    ids=["numbers", "name", "basis", "basis under its hash", "one signature", "a missing one"],
)
def test_a_total_that_its_holder_changed_is_not_taken(monkeypatch, change):
    rig, export = Rig(FIVE), Account.export
    rig.sync(absent="e")
    monkeypatch.setattr(
        Account, "export", lambda *key: change(export(*key)) if key[2] else export(*key)
    )
    with pytest.raises(KinhashError, match="is not taken"):
        rig.sync()
    assert rig["e"].record(rig.terms) == {}
    assert {release._name for release in rig["e"].shared(rig.terms).prior.releases} == {
        "users",
        "counts",
    }


@pytest.mark.parametrize("odd", "ac")
def test_members_whose_machines_round_differently_all_sign_one_copy(monkeypatch, odd):
    rig = Rig(FIVE)
    computes(monkeypatch, rig, odd, rounded)
    rig.sync(absent="e")
    assert "done copy" in rig.steps()
    assert not any(b"hyperplanes" in raw for raw in rig.log)
    rig.sync()
    for index in range(rig.account("a").sync(1).totals):
        assert len({rig.account(name).export(1, index) for name in FIVE}) == 1


@pytest.mark.parametrize("dies_at", ["done copy", "done again"])
def test_a_member_that_dies_while_they_settle_on_a_copy_finishes_from_the_log(monkeypatch, dies_at):
    rig = Rig()
    computes(monkeypatch, rig, "c", rounded)
    processes = rig.start_all()
    play(processes, lambda: processes["c"].sync.stage == dies_at)
    del processes["c"]
    play(processes)
    processes["c"] = rig.start("c")
    play(processes)
    assert [rig[name].syncs(rig.terms) for name in "abc"] == [1, 1, 1]
    assert rig.digests("a") == rig.digests("c")


FALSE_COPIES = {
    "basis": lambda one: rounded(one, by=0.05),
    "numbers": lambda one: replace(one, total=one.total * (1 + 1e-6)),
    "whole numbers": lambda one: replace(one, _arrays={**one._arrays, "since": np.array(7)}),
}


@pytest.mark.parametrize("change", FALSE_COPIES)
def test_a_false_copy_is_not_signed_and_never_reaches_an_absent_member(monkeypatch, change):
    rig = Rig(FIVE)
    with monkeypatch.context() as patch:
        computes(patch, rig, "a", FALSE_COPIES[change])
        with pytest.raises(KinhashError, match="'a' holds other totals or hyperplanes"):
            rig.sync(absent="e")
    rig.sync()
    record = rig["e"].record(rig.terms)[1]
    assert (record.state, record.totals) == ("abandoned", record.sent - 1)
    assert rig.digests("e") == rig.digests("b")


def test_a_copy_may_differ_by_rounding_only_and_not_at_all_once_it_is_signed():
    (rig := Rig()).sync()
    signed = rig.account("a").export(1, 1)
    assert not signed.can_become(with_releases(signed, rounded).packed)
    own = replace(signed, signatures=b"")
    assert own.can_become(with_releases(own, rounded).packed)

    def ending(end):
        return with_releases(own, lambda one: replace(one, _arrays={"end": np.array(end)}))

    assert ending(np.inf).can_become(ending(np.inf).packed)
    assert not ending(rig.now).can_become(ending(rig.now + 60).packed)


@pytest.mark.parametrize("back", [True, False])
def test_a_crash_costs_budget_only_if_the_member_stays_away(back):
    rig = Rig(FIVE)
    processes = rig.start_all()
    play(processes, lambda: "round 1 vector" in rig.steps(-5))
    del processes["e"]
    play(processes)
    if back:
        processes["e"] = rig.start("e")
    play(processes)
    wait_out(processes)
    assert all(process.sync.done for process in processes.values())
    record = rig["a"].record(rig.terms)
    assert [sync.state for sync in record.values()] == ["abandoned"] * (not back) + ["finished"]
    assert 3.99 < rig["a"].spent("a0") <= 4
    if not back:
        rig.sync()
        assert [entry.sync for entry in rig["e"].log("e0")][:2] == [1, 3]
        assert 3.99 < rig["e"].spent("e0") <= 4


def test_a_latecomer_does_not_change_the_members_of_a_sync_that_has_begun():
    rig = Rig(FIVE)
    processes = rig.start_all(absent="e")
    play(processes)
    wait_out(processes, 1, until=lambda: "round 1 vector" in rig.steps(-5))
    processes["e"] = rig.start("e")
    play(processes)
    assert all(process.sync.done for process in processes.values())
    assert "began before" in processes["e"].sync.left_out
    assert [sync.members for sync in rig["a"].record(rig.terms).values()] == [tuple("abcd")]
    assert rig["e"].log() == []


def test_a_sync_of_which_no_quorum_heard_gives_up_its_number_and_stays_charged():
    rig = Rig(FIVE)
    play(rig.start_all(), lambda: any(rig[name].unfinished(rig.terms) for name in FIVE))
    (early,) = (name for name in FIVE if rig[name].unfinished(rig.terms))
    rig.log.clear()
    rig.sync(absent=early)
    assert rig.sync()[early].number == 2
    assert [entry.sync for entry in rig[early].log()][:2] == [0, 2]
    assert 3.99 < rig[early].spent(f"{early}0") <= 4


@pytest.mark.parametrize("seed", range(5))
def test_a_relay_that_chooses_and_splits_the_members_gets_no_noise_twice(seed, monkeypatch):
    """It shows each member only some senders, and changes its mind at random moments."""
    rig, chance, total = Rig(SEVEN), random.Random(seed), sending.secure_total
    attempts, spent, noises = defaultdict(dict), Counter(), []
    contribution = Round.contribution

    def summing(talk, label, vector, collector):
        attempts[talk.context, tuple(talk.present)][talk.name] = vector.tobytes()
        return total(talk, label, vector, collector)

    def drawn(noise, size, key):
        noises.append(noise)
        return np.random.default_rng(int.from_bytes(key)).integers(-999, 999, size)

    def contributing(round_, events, norm):
        left = 2 * noises[-1].rate * (noises[-1].members - 3)  # t stays that of all seven
        spent.update(dict.fromkeys(events.users, rho_of(norm, left)))
        return contribution(round_, events, norm)

    monkeypatch.setattr(sending, "secure_total", summing)
    monkeypatch.setattr("kinhash.privacy.noise.Noise.draw", drawn)
    monkeypatch.setattr(Round, "contribution", contributing)
    for _ in range(5):
        groups = [set(chance.sample(SEVEN, chance.randint(4, 6))) for _ in range(2)]
        sees = {
            name: chance.choice(groups) if chance.random() < 0.2 else groups[0] for name in SEVEN
        }
        sees |= dict.fromkeys(groups[1] - groups[0], groups[1])
        rig.log.clear()
        processes, cut = rig.start_all(), chance.randint(30, 110)

        def relay(name, raw, sees=sees):
            return honestly(name, raw) if Message.read(raw).sender in sees[name] | {name} else []

        for _ in range(3):
            with suppress(KinhashError):
                wait_out(processes, 2, relay=relay, until=lambda cut=cut: len(rig.log) > cut)
    rig.log.clear()
    for _ in range(2):  # The first may only finish an open sync, among its own members.
        rig.sync()

    totals = defaultdict(set)
    for (_, members), vectors in attempts.items():
        for vector in vectors.values():
            if len(vectors) == len(members):
                totals[vector].add(frozenset(vectors.items()))
    assert {len(found) for found in totals.values()} == {1}
    assert 0.99 < max(spent.values()) * UNIT / rig.terms.budget <= 1
    for name in SEVEN:
        assert rig[name].record(rig.terms) == rig["a"].record(rig.terms)
    assert all(rig.digests(name) == rig.digests("a") for name in SEVEN)


def test_of_two_groups_that_each_see_a_quorum_at_most_one_goes_ahead():
    rig = Rig(SEVEN)
    processes = rig.start_all()

    def relay(name, raw):
        group = "abcde" if name in "abcde" else "cdefg"
        return honestly(name, raw) if Message.read(raw).sender in group else []

    play(processes, relay=relay)
    while processes:
        try:
            wait_out(processes, 1, relay=relay)
            break
        except KinhashError:
            del processes["g" if "g" in processes else "f"]
    assert [bool(rig[name].log()) for name in SEVEN] == [True] * 5 + [False] * 2


def with_another_id(rig, name):
    """Make a member's record of sync 1 say, under its signature, that it stored another vector."""
    sync = rig.account(name).sync(1)
    own = sync.receipts[name]
    other = sync.receipt(1, rig[name].identity, ("00" * 16, *own.ids[1:]), own.at)
    rig.account(name)._write(1, sync.changed(receipts=sync.receipts | {name: other}))


def test_every_record_holds_each_rounds_list_of_ids_even_an_absent_members():
    rig = Rig(FIVE)
    rig.sync(absent="e")
    rig.sync()
    sync = rig.account("e").sync(1)
    lists = [sync.ids(index) for index in range(sync.totals)]
    assert len({one for ids in lists for one in ids}) == 4 * sync.totals > 4
    assert all(rig.account(name).sync(1) == sync for name in "abcd")


def test_records_of_totals_under_different_lists_of_ids_are_not_merged():
    (rig := Rig()).sync()
    before = rig["b"].record(rig.terms)
    with_another_id(rig, "a")
    with pytest.raises(KinhashError, match="contradict each other"):
        rig.sync()
    assert rig["b"].record(rig.terms) == before


def test_a_total_is_taken_only_under_the_list_of_ids_that_was_signed():
    (rig := Rig()).sync()
    total = rig.account("a").export(1, 0)
    total.check(rig.account("a").sync(1), 0)
    with_another_id(rig, "a")
    with pytest.raises(KinhashError, match="is not taken"):
        total.check(rig.account("a").sync(1), 0)


def test_a_retry_is_abandoned_when_a_members_vector_has_another_id():
    rig = Rig()
    rig.stop_at("round 1 total")
    assert len({tuple(rig.account(name).sync(1).ids(0)) for name in "abc"}) == 1
    processes = rig.start_all()
    play(processes, lambda: all(p.sync.stage == "round 1 roll call" for p in processes.values()))
    with_another_id(rig, "c")
    first = len(rig.log)
    with pytest.raises(KinhashError, match="'c' no longer has the vector"):
        play(processes)
    assert "round 1 vector" not in rig.steps(first)


@pytest.mark.parametrize("lost", [False, True])
def test_a_new_key_needs_every_member_unless_the_old_one_signs(lost):
    rig = Rig(FIVE)
    rig.sync()
    old, spent = rig["a"].identity, rig["a"].spent("a0")
    rig["a"].identity = new = Identity(new_secret(), old.tagging)
    rig["a"].ledger.note_key(new)
    rig.accept(rig.terms.with_key("a", new.public, None if lost else old))
    if lost:
        with pytest.raises(KinhashError, match="needs every member; sync again when e"):
            rig.sync(absent="e")
        rig.sync()
    assert rig.sync(absent="e")["a"].summary["users"] == 0
    assert rig["a"].spent("a0") == spent


def test_a_copy_that_lacks_nothing_goes_on_once_it_has_seen_every_record(tmp_path):
    rig = Rig(FIVE, folder=tmp_path)
    rig.back_up("a")
    rig.sync(absent="a")
    rig["a"].ledger.outdate_copies()
    rig.restore("a")
    processes = rig.start_all(absent="e")
    play(processes)
    with pytest.raises(KinhashError, match=r"is a copy.* when e can answer"):
        wait_out({"a": processes["a"]} | processes)
    assert rig["a"].log() == []
    assert rig.sync()["a"].summary["users"] == 8
    assert rig["a"].behind() == []


def test_the_others_go_on_without_a_member_that_was_rolled_back(tmp_path):
    rig = Rig(FIVE, folder=tmp_path)
    rig.back_up("a")
    rig.sync()
    rig.roll_back("a")
    processes = rig.start_all()
    with pytest.raises(BehindError):
        play(processes)
    del processes["a"]
    play(processes)
    assert [process.sync.number for process in processes.values() if process.sync.done] == [2] * 4
    recover(rig, "a")
    assert [entry.sync for entry in rig["a"].log()] == [1] * len(
        rig["a"].record(rig.terms)[1].costs
    )


@pytest.mark.parametrize("method", ["factors", "lsh"])
@pytest.mark.parametrize("privacy", ["dp", "aggregate"])
@pytest.mark.parametrize("corrupt", [0, 1])
def test_an_impossible_total_is_set_aside_by_all_and_stays_charged(
    monkeypatch, method, privacy, corrupt
):
    rig, total = Rig(privacy=privacy, method=method), sending.secure_total
    rig.events = {name: crowd(name, users=400) for name in "abc"}

    def summing(talk, label, vector, collector):
        flip = (talk.name, label) == ("b", f"round {corrupt + 1}")
        return total(talk, label, vector + flip * (np.arange(len(vector)) == 1) * 2**40, collector)

    monkeypatch.setattr(sending, "secure_total", summing)
    processes, stopped = rig.start_all(), []
    for _ in "abc":
        with pytest.raises(KinhashError, match="no set of users could give it") as error:
            play(processes)
        stopped.append(str(error.value))
        processes = {n: p for n, p in processes.items() if p.sync.waiting_for}
    assert len(set(stopped)) == 1
    for name in "abc":
        assert len(rig[name].log()) == corrupt + 1
        assert len(rig.digests(name)) == corrupt
        assert bool(rig[name].shared(rig.terms).prior) == bool(corrupt)


def test_one_wrong_unit_in_an_exact_sum_is_caught_by_its_checksum(monkeypatch):
    rig, total = Rig(privacy="aggregate"), sending.secure_total

    def summing(talk, label, vector, collector):
        flip = (talk.name, label) == ("b", "round 3")
        return total(talk, label, vector + flip * (np.arange(len(vector)) == 0), collector)

    monkeypatch.setattr(sending, "secure_total", summing)
    with pytest.raises(KinhashError, match="no set of users could give it"):
        rig.sync()


def test_an_exact_sum_that_is_no_count_is_held_to_what_its_users_could_add():
    cells = np.array([[True, True, False]])
    round_ = Round("sketch", (Part("sums", None, 3, None, cells=cells),), 0.0, exact=True)
    users, most = Users(Ids.of([]), np.array([[10.0]]), 0.0, 10.0, 1), 10 * round_.bound
    totals = [-most, 0, 0], [-most, most // 100, 0], [0, 0, 1], [-(2**63), 0, 0]
    found = [is_possible(round_, np.array(total), Noise(0, 3, 1), users) for total in totals]
    assert found == [True, False, False, False]

"""A restored ledger in more than one federation."""

import shutil
import sys
from dataclasses import replace

import pytest
from federation_rig import ITEMS, Rig, crowd, events_of, moment, play, recover

from kinhash import KinhashError
from kinhash.federation.ledger import Account, BehindError, Ledger
from kinhash.federation.member import Member


def in_two_federations(folder):
    rig = Rig(folder=folder)
    other = rig.terms
    rig.accept(replace(other, seed=1))
    return rig, other


def test_rounds_missed_in_one_federation_hold_back_another(tmp_path):
    rig, other = in_two_federations(tmp_path)
    missed = rig.terms
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    rig.accept(other)
    assert len(rig["a"].behind()) == 2
    with pytest.raises(BehindError):
        rig.start("a")
    for terms in (missed, other):
        rig.accept(terms)
        recover(rig, "a")
    assert rig.sync()["a"].summary["users"] == 0


@pytest.mark.parametrize(("replaced", "users"), [("2025-07-01", 8), ("2025-07-20", 0)])
def test_a_missed_round_is_charged_to_all_once_older_events_may_be_gone(tmp_path, replaced, users):
    rig = Rig(folder=tmp_path)
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    recover(rig, "a")
    rig.now, rig.events["a"] = moment("2025-08-01"), crowd("a", at="2025-07-15")
    rig.members["a"] = Member(rig["a"].identity, rig["a"].ledger, lambda: rig.now, moment(replaced))
    assert rig.sync()["a"].summary["users"] == users


def test_a_whole_folder_that_was_restored_with_its_dates_is_noticed(tmp_path):
    (folder := tmp_path / "live").mkdir()
    rig, other = in_two_federations(folder)
    shutil.copytree(folder, tmp_path / "backup")
    rig.sync()
    rig["a"].ledger.close()
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    rig["a"].ledger = Ledger(folder / "a")
    with pytest.raises(BehindError):
        rig["a"].sync(other, rig.events["a"])


def test_crashes_and_reopening_are_not_taken_for_a_restore(tmp_path, monkeypatch):
    rig, other = in_two_federations(tmp_path)
    rig.stop_at("round 1 vector")
    monkeypatch.setattr(rig["a"].ledger, "_put", lambda *row: sys.exit())
    with pytest.raises(SystemExit):
        rig["a"].ledger.outdate_copies()
    rig["a"].ledger = Ledger(tmp_path / "a")
    assert rig.sync()["a"].summary["users"] == 8
    rig.accept(other)
    assert rig.sync()["a"].summary["users"] == 0


@pytest.mark.parametrize("found_behind", [False, True])
def test_an_agreement_that_is_accepted_again_after_a_restore_is_checked_too(tmp_path, found_behind):
    rig = Rig(folder=tmp_path)
    rig.back_up("a")
    rig.accept(replace(rig.terms, seed=1))
    rig.sync()
    rig.restore("a")
    if found_behind:
        rig["a"].ledger.distrust("behind")
    rig["a"].accept(rig.terms)
    assert len(rig["a"].behind()) == 2


def test_a_missed_round_is_charged_to_users_whose_old_events_lie_in_another_catalogue(tmp_path):
    rig = Rig(folder=tmp_path)
    rig.events["a"] = crowd("a", at="2025-01-01")
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    rig["a"].ledger.distrust("behind")
    recover(rig, "a")
    rig.now, later = moment("2025-09-01"), moment("2025-08-01")
    rig.add("a", events_of([("a0", ITEMS, 3, later), ("newcomer", ITEMS, 3, later)]))
    rig.accept(replace(rig.terms, items=[ITEMS, ITEMS + 1]))
    assert rig.sync()["a"].summary["users"] == 1


@pytest.mark.parametrize("lie", [{"members": ("b", "c")}, {"colluders": 0}])
def test_a_peer_cannot_begin_a_sync_whose_record_would_hide_a_later_restore(lie):
    rig, honest = Rig(), Rig()
    honest.stop_at("round 1 ready")
    begun = Account(honest["a"].ledger, honest.terms).record()[1]
    false = begun.changed(agreement=rig.terms.fingerprint, costs=(), **lie)
    rig.account("c")._write(1, false)
    with pytest.raises(KinhashError, match="cannot be true"):
        play(rig.start_all())


def test_a_stamp_that_a_crash_left_does_not_vouch_for_a_backup(tmp_path, monkeypatch):
    rig, other = in_two_federations(tmp_path)
    rig.back_up("a")
    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.unlink", lambda path: sys.exit())
        with pytest.raises(SystemExit):
            rig["a"].ledger.outdate_copies()
    rig.sync()
    rig.restore("a")
    with pytest.raises(BehindError):
        rig["a"].sync(other, rig.events["a"])


@pytest.mark.parametrize("written_off", [False, True])
def test_an_open_sync_is_not_resumed_on_a_budget_that_missed_rounds_took(tmp_path, written_off):
    rig = Rig(folder=tmp_path)
    first, second = rig.terms, replace(rig.terms, seed=1)
    rig.accept(second)
    rig.accept(first)
    rig.stop_at("round 2 roll call")
    rig.back_up("a")
    rig["a"].abandon(first)  # Its peers have not heard of this.
    rig.accept(second)
    assert rig.sync()["a"].summary["users"] == 8
    rig.restore("a")
    rig.log = []
    if written_off:
        rig["a"].ledger.begin_recovery()
        rig["a"].write_off(second)
    else:
        recover(rig, "a")
    rig.accept(first)
    recover(rig, "a")
    rig.log = []
    assert rig.sync()["a"].summary["users"] == 0


def test_a_record_that_cannot_be_read_is_refused_as_damage(tmp_path):
    rig = Rig(folder=tmp_path)
    rig["a"].ledger._put("syncs", rig.terms.federation, 1, '{"members": 3}')
    with pytest.raises(KinhashError, match=r"is damaged.*restore"):
        rig.start("a")


def test_a_backup_of_an_attempt_that_never_left_does_not_pass_for_the_one_that_did(tmp_path):
    """Both have a charge for the first round, but for other vectors and other users."""
    rig = Rig(folder=tmp_path)
    rig.back_up("a")
    processes = rig.start_all()
    play(processes, lambda: rig["a"].log())
    shutil.copy(tmp_path / "a", tmp_path / "first attempt")
    rig.roll_back("a")
    rig.log = []
    rig.add("a", crowd("late"))
    rig.stop_at("round 1 total")
    assert rig["a"].spent("late0") > 0
    shutil.copy(tmp_path / "first attempt", tmp_path / "a.backup")
    rig.roll_back("a")
    rig.log = []
    with pytest.raises(BehindError):
        play(rig.start_all())
    recover(rig, "a")
    assert rig["a"].spent("late0") > 0

"""Budgets that are spent in parts, and whose rows and clocks decide it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from federation_rig import Rig, crowd, moment, play, recover

from kinhash import KinhashError
from kinhash.data.ids import Ids
from kinhash.data.interactions import Schema
from kinhash.data.readers.events import understand
from kinhash.data.rows import log_of
from kinhash.federation.ledger import Cap, Ledger
from kinhash.federation.ledger.tables import FROM_VERSION_1
from kinhash.federation.member import Member
from kinhash.federation.methods import METHODS, Method
from kinhash.privacy.accounting import BOUND, UNIT, cost_at, norm_for
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.periods import Span
from kinhash.protocol.record import SyncRecord
from kinhash.protocol.statements import Offer, Statement
from kinhash.protocol.terms import FORMAT_1


def users_at_a(rig, period=None):
    return rig.sync(period)["a"].summary["users"]


@pytest.mark.parametrize("cost", [20_000, 310_838_000, 4 * 10**14])
def test_a_user_pays_for_the_largest_norm_that_they_can_afford(cost):
    left = np.random.default_rng(0).integers(0, 2 * cost, 200)
    norms = norm_for(left, cost)
    assert norms.tolist() == [min(BOUND, math.isqrt(BOUND**2 * int(x) // cost)) for x in left]
    assert (cost_at(norms, cost) <= left).all()


def test_the_users_of_a_pilot_take_part_again_on_what_it_left(monkeypatch):
    rig = Rig(method="factors")
    monkeypatch.setitem(METHODS, "factors", Method(lambda census: {}))  # It ends after the census.
    (census,) = rig.sync()["a"].summed
    rig.add("a", crowd("new", users=3))
    participants = rig.sync()["a"].sending.participants
    reduced = math.floor(BOUND * math.sqrt(1 - census.round.share))
    assert [(norm, len(events.users)) for norm, events in participants.by_norm] == [
        (reduced, 8),
        (BOUND, 3),
    ]
    first, second = (entry.rho for entry in rig["a"].log("a0"))
    assert second == pytest.approx(first * (1 - census.round.share), rel=1e-3)


def test_a_user_with_under_a_twentieth_of_the_cost_left_stays_out():
    for epsilon, users in [(3.87, 8), (3.92, 0)]:
        rig = Rig(epsilon=epsilon)
        rig.sync()
        rig.accept(replace(rig.terms, epsilon=4))
        assert users_at_a(rig) == users
        assert rig["a"].spent("a0") <= 4


@pytest.mark.parametrize("cap", [Cap(), Cap(period="month")])
def test_max_syncs_spreads_one_budget_over_a_users_first_active_periods(cap):
    rig = Rig(cap=cap, period="month", max_syncs=2)
    rig.events["a"] = crowd("regular", 2, "2025-01-05").extended(crowd("rare", 3, "2025-01-05"))
    for month in (2, 3, 4):
        rig.add("a", crowd("regular", 2, f"2025-0{month}-05"))
    rig.add("a", crowd("rare", 3, "2025-04-05"))
    assert [users_at_a(rig, f"2025-0{month}") for month in (1, 2, 3, 4)] == [5, 2, 0, 3]
    assert 3.99 < rig["a"].spent("regular0") == rig["a"].spent("rare0") <= 4
    assert (
        sum(entry.rho for entry in rig["a"].log() if entry.sync == 1) <= rig.terms.budget / UNIT / 2
    )
    assert rig["a"].guarantee(rig.terms).epsilon_so_far <= 4
    with pytest.raises(KinhashError, match="a period has only one"):
        rig.sync("2025-02")
    if cap.period:  # It was charged to every period.
        rig.add("a", crowd("rare", 3, "2025-05-05"))
        rig.accept(replace(rig.terms, max_syncs=None))
        assert users_at_a(rig, "2025-05") == 0


@pytest.mark.parametrize("written_off", [False, True])
def test_under_max_syncs_a_missed_sync_is_charged_whatever_a_users_dates(tmp_path, written_off):
    """The users are imported only later, and without the periods in which they took part."""
    rig = Rig(folder=tmp_path, period="month", max_syncs=1)
    rig.events["a"] = crowd("a", at="2025-06-05")
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    if written_off:
        rig["a"].ledger.begin_recovery()
        rig["a"].write_off(rig.terms)
        rig.accept(replace(rig.terms, seed=1))
    else:
        recover(rig, "a")
    rig.now, rig.events["a"] = moment("2025-09-10"), crowd("a", at="2025-08-05")
    assert users_at_a(rig) == 0


def test_a_peers_clock_decides_neither_who_takes_part_nor_whom_a_recovery_charges(tmp_path):
    rig = Rig(folder=tmp_path)
    rig["b"]._clock = lambda: moment("2035-07-10")
    rig.add("a", crowd("later", users=3, at="2025-08-01"))
    rig.back_up("a")
    sync = rig.sync()["a"]
    assert (sync.summary["users"], sync.sending.planned.until) == (8, rig.now)
    rig.restore("a")
    rig.now = moment("2025-09-01")
    recover(rig, "a")
    assert users_at_a(rig) == 3


@pytest.mark.parametrize("state", ["abandoned", "finished"])
@pytest.mark.parametrize("signed", [True, False])
def test_a_peer_cannot_claim_a_charge_that_a_member_did_not_sign(state, signed):
    rig = Rig()
    rig.sync()
    sync = rig.account("c").sync(1)
    own = sync.receipt(2, rig["c"].identity, sync.receipts["c"].ids, rig.now)
    receipts = dict.fromkeys("abc", own) if signed else {}
    rig.account("c")._write(2, sync.changed(receipts=receipts, totals=0, state=state))
    with pytest.raises(KinhashError, match="cannot be true"):
        rig.sync()
    assert rig["a"].behind() == []


def test_no_claim_without_its_own_key_puts_a_joiner_or_a_new_ledger_behind():
    rig = Rig(version=1, **FORMAT_1)
    plan = {"agreement": rig.terms.fingerprint, "colluders": 1, "span": Span(), "costs": (9,)}
    false = SyncRecord(
        **plan, members=tuple("abc"), budget=rig.terms.budget, sent=1, state="abandoned"
    )
    rig.account("c")._write(1, false)
    with pytest.raises(KinhashError, match=r"an earlier node named|is behind"):
        rig.sync()
    assert [rig[name].behind() + rig[name].log() for name in "ab"] == [[], []]

    false = false.changed(members=("d",), keys=(rig["c"].identity.public,), sent=0)
    false = false.changed(receipts={"d": false.receipt(1, rig["c"].identity, ("00",), rig.now)})
    joiner = Statement(record={}, offer=None, trust="whole", keys=("0d",), from_version_1=False)
    assert not joiner.is_behind("d", {1: false})


@pytest.mark.parametrize("signed", [True, False])
def test_a_new_node_under_a_name_that_has_spent_sends_nothing_until_it_recovers(signed):
    rig = Rig(version=1, **FORMAT_1)
    rig.sync()
    for name in "" if signed else "bc":  # as release 0.1 recorded it
        rig[name].ledger.keep_note(FROM_VERSION_1, "yes")
        old = rig.account(name).sync(1).changed(keys=(), receipts={}, at=rig.now)
        rig.account(name)._write(1, old)
    rig.accept(rig.terms.amend(remove=["a"], add={"a": rig.join("a")}))
    with pytest.raises(KinhashError, match=r"earlier node named 'a'|'a' is behind"):
        rig.sync()
    assert rig["a"].log() == []
    recover(rig, "a")
    assert users_at_a(rig) == 0


def test_a_member_knows_its_signature_under_an_earlier_name(tmp_path):
    rig = Rig(folder=tmp_path)
    rig.back_up("a")
    rig.sync()
    rig.restore("a")
    rig.members["z"], rig.events["z"] = rig["a"], rig.events["a"]
    rig.accept(rig.terms.amend(remove=["a"], add={"z": rig["a"].identity.public}))
    recover(rig, "z")
    assert rig.sync()["z"].summary["users"] == 0


def test_a_claimed_open_sync_gives_a_period_no_second_sync_under_max_syncs():
    rig = Rig(period="month", max_syncs=4)
    rig.sync()
    rig.account("c").note_run(1)
    rig.account("c")._write(2, rig.account("c").sync(1).unbegun().changed(state="open", run=9))
    with pytest.raises(KinhashError, match="a period has only one"):
        rig.sync()


def test_the_guarantee_holds_against_the_fewest_colluders_of_any_sync():
    rig = Rig()
    rig.sync()
    rig.accept(rig.terms.amend(add={name: rig.join(name) for name in "defg"}))
    assert (rig.terms.tolerated, rig["a"].guarantee(rig.terms).colluders) == (3, 1)


def test_a_peer_cannot_open_a_sync_of_a_period_that_the_others_did_not_ask_for():
    rig = Rig(cap=Cap(period="month"), period="month")
    rig.events["a"] = crowd("a", at="2025-01-05")
    rig.sync("2025-03")
    begun = rig.account("c").sync(1).unbegun().changed(state="open")
    january = replace(begun.span, start=moment("2025-01-01"), end=moment("2025-02-01"))
    rig.account("c").note_run(1)
    rig.account("c")._write(2, begun.changed(span=january, until=january.end))
    assert rig.sync()["a"].span.start == moment("2025-06-01")
    assert rig["a"].spent("a0") == 0


def test_windows_end_at_a_date_that_has_passed():
    rig = Rig(cap=Cap(period="month"), period="month")
    with pytest.raises(KinhashError, match="must have passed"):
        rig.start("a", "2025-07")
    july = Span(moment("2025-07-01"), moment("2025-08-01"))
    with pytest.raises(KinhashError, match="must have passed"):
        rig["a"].offer(rig.terms, None, Offer(first=july, last=july, until=0))
    assert rig.sync()["a"].sending.planned.until == moment("2025-07-01")
    rig = Rig()
    with pytest.raises(KinhashError, match="must have passed"):
        rig["a"].sync(rig.terms, None, until="2025-07-11")


def test_a_return_cancels_only_within_its_period_and_guests_need_the_operators_word():
    rig = Rig(cap=Cap(period="month"), period="month", kind="implicit", value_range=None)
    rows = [
        ("kept", 1, 1, "2025-05-30", "o1"),
        ("kept", 1, -1, "2025-06-02", "o2"),
        ("returned", 1, 1, "2025-05-03", "o3"),
        ("returned", 1, -1, "2025-05-09", "o4"),
        (None, 2, 1, "2025-05-09", "o5"),
    ]
    users, items, counts, days, orders = map(list, zip(*rows, strict=True))
    times = np.array([moment(day) for day in days])
    log = log_of(Schema("implicit"), users, items, np.array(counts, float)[:, None], times, orders)
    rig.events = {"a": log.settled(), "b": log, "c": None}
    rig.members["b"] = Member(rig["b"].identity, rig["b"].ledger, lambda: rig.now, guests=True)
    may = rig.sync("2025-05")
    assert list(may["a"].sending.participants.events.users) == ["kept"]
    assert may["b"].summary["users"] == 2
    assert users_at_a(rig, "2025-06") == 0


@pytest.mark.parametrize("equal_order", [[], [[1, 2]]])
def test_an_order_known_only_by_its_items_shows_in_no_later_sync(equal_order):
    def baskets(lines, **options):
        return understand(lines, {"layout": "baskets", **options}, shared=True).data

    rig = Rig(kind="implicit", value_range=None)
    rig.members["a"] = Member(rig["a"].identity, rig["a"].ledger, lambda: rig.now, guests=True)
    rig.events = {"a": baskets([[3, 4], *equal_order]), "b": None, "c": None}
    assert users_at_a(rig) == 1 + len(equal_order)
    rig.add("a", baskets([[1, 2]]))
    rig.add("a", baskets([["o7", 5, 6]], user=0))
    assert list(rig.sync()["a"].sending.participants.events.users) == ["o7"]


def test_a_ledger_is_refused_under_other_keys():
    own, ledger = Identity(secret := new_secret()), Ledger.create(None, Cap())
    Member(own, ledger)
    for other in (Identity(new_secret(), own.tagging), Identity(secret, new_secret())):
        with pytest.raises(KinhashError, match="other keys"):
            Member(other, ledger)


def test_withdrawing_ends_the_open_sync_and_keeps_its_charges_and_totals():
    rig = Rig()
    processes = rig.start_all()
    play(
        processes, lambda: "round 2 roll call" in rig.steps(-3) and rig["a"].shared(rig.terms).prior
    )
    rig["a"].withdraw(rig.terms)
    with pytest.raises(KinhashError, match=r"withdrawn|abandoned"):
        play(processes)
    assert (len(rig["a"].log()), rig["a"].agreements()) == (1, [])
    assert 0 < rig["a"].spent("a0") < 2
    assert rig["a"].shared(rig.terms).prior.releases


@pytest.mark.parametrize("old_ledger", [False, True])
def test_an_id_in_another_unicode_form_gets_no_second_budget(old_ledger, monkeypatch):
    rig, composed, decomposed = Rig(), "Zo\u00eb", "Zoe\u0308"
    rig.events["a"] = crowd(decomposed, users=1)
    with monkeypatch.context() as patch:
        if old_ledger:  # Release 0.1 hashed ids as they were written.
            rig["a"].ledger.keep_note(FROM_VERSION_1, "yes")
            patch.setattr(Identity, "tags", Identity._hashed)
        assert rig.sync()["a"].summary["users"] == 1
    for spelling in (composed, decomposed):
        rig.events["a"] = events = crowd(spelling, users=1)
        assert rig["a"].knows(events.users).all()
        assert not rig["a"].unused(events).any()
        assert rig.sync()["a"].summary["users"] == 0


@pytest.mark.parametrize("stored", ["7.0", f"{7:.18e}"])
def test_a_user_whom_an_old_store_spells_as_a_decimal_gets_no_second_budget(stored):
    rig = Rig()
    rig["a"].ledger.keep_note(FROM_VERSION_1, "yes")
    events = crowd("", users=1)
    rig.events["a"] = replace(events, users=Ids.of([7]))
    assert rig.sync()["a"].summary["users"] == 1
    rig.events["a"] = replace(events, users=Ids(np.array([stored], dtype=object)))
    assert rig.sync()["a"].summary["users"] == 0

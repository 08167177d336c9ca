"""What crashes and a dishonest relay can and cannot do to a sync."""

import random
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from federation_rig import Rig, crowd, honestly, play

from kinhash import KinhashError
from kinhash.privacy.keys import Ephemeral, Identity, digest, new_secret
from kinhash.privacy.noise import Noise
from kinhash.privacy.secure_sum import masked
from kinhash.protocol.conversation import Conversation
from kinhash.protocol.messages import Message, write
from kinhash.protocol.periods import Span
from kinhash.rounds.parts import Round


@pytest.fixture
def draws(monkeypatch):
    """The key of every draw of noise."""
    keys, draw = [], Noise.draw
    monkeypatch.setattr(Noise, "draw", lambda *args: keys.append(args[2]) or draw(*args))
    return keys


def check_totals(syncs):
    """Each total that any member holds is the sum of all members' vectors."""
    rounds = [sync.summed for sync in syncs]
    for index in range(max(map(len, rounds))):
        held = [summed[index] for summed in rounds if index < len(summed)]
        assert all(np.array_equal(one.total, held[0].total) for one in held)
        if len(held) == len(rounds):
            assert np.array_equal(
                held[0].total, sum(v for one in held for v in one.vectors.values())
            )


@pytest.mark.parametrize("names", ["ab", "abc", "abcd", "abcdefghijklmnopq"])
def test_a_total_is_the_sum_of_the_vectors(names):
    syncs = Rig(names).sync()
    assert len(syncs["a"].summed) > 1
    check_totals(list(syncs.values()))


@pytest.mark.parametrize("seed", range(25))
def test_members_that_die_at_random_finish_with_one_charge_and_one_draw(seed, draws):
    rig, chance = Rig(), random.Random(seed)
    processes, deaths = rig.start_all(), 0
    for _ in range(100_000):
        name = chance.choice("abc")
        posted = len(rig.log)
        processes[name].step()
        if deaths < 6 and not processes[name].sync.done and chance.random() < 0.02:
            del rig.log[chance.randint(posted, len(rig.log)) :]  # It dies while posting.
            processes[name], deaths = rig.start(name), deaths + 1
        if all(process.sync.done for process in processes.values()):
            break
    assert [rig[name].syncs(rig.terms) for name in "abc"] == [1, 1, 1]
    rounds = len(rig["a"].log())
    assert len(draws) == len(set(draws)) == 3 * rounds
    digests = [rig.digests(name) for name in "abc"]
    assert digests[0] == digests[1] == digests[2]
    assert len(digests[0]) == rounds
    assert all(rig[name].spent(f"{name}0") <= 4 for name in "abc")


def test_a_retry_sends_the_stored_vector_under_new_masks(draws):
    rig = Rig()
    rig.stop_at("round 1 vector")
    stored = rig.account("a").vector(1, 0)
    rig.stop_at("round 1 total")
    rig.add("a", crowd("late"))
    syncs = rig.sync()
    assert np.array_equal(syncs["a"].summed[0].vectors["a"], stored)
    assert syncs["a"].summary["users"] == 8
    sent = [m for m in map(Message.read, rig.log) if (m.step, m.sender) == ("round 1 vector", "a")]
    words = np.concatenate([np.frombuffer(message.body, np.uint64) for message in sent])
    assert len(sent) > 1
    assert len(np.unique(words)) == len(words)


def test_a_member_that_dies_after_the_others_left_finishes_from_the_log():
    rig = Rig()
    processes = rig.start_all()
    play(
        processes,
        relay=lambda n, raw: (
            [] if (n, Message.read(raw).step) == ("c", "done") else honestly(n, raw)
        ),
    )
    assert [process.sync.done for process in processes.values()] == [True, True, False]
    again = rig.start("c")
    play({"c": again})
    assert again.sync.done
    assert rig["c"].syncs(rig.terms) == 1


def test_nobody_is_charged_while_a_member_is_missing():
    rig = Rig()
    processes = {name: rig.start(name) for name in "ab"}
    play(processes)
    assert (processes["a"].sync.stage, processes["a"].sync.waiting_for) == ("hello", ["c"])
    late = rig.start("c")  # The others have given up, and their greetings lie at the relay.
    play({"c": late})
    assert (late.sync.stage, late.sync.waiting_for) == ("records", ["a", "b"])
    assert [rig[name].log() for name in "abc"] == [[], [], []]


def flipped(raw, chance):
    at = chance.randrange(len(raw))
    return [raw[:at] + bytes([raw[at] ^ 1 << chance.randrange(8)]) + raw[at + 1 :]]


@pytest.mark.parametrize("harm", ["change", "drop", "cut"])
def test_harm_to_any_message_stops_the_sync_without_a_wrong_total(harm):
    chance = random.Random(0)
    for target in range(0, 39, 2 - (harm == "change")):  # the opening and two rounds
        rig = Rig()

        def relay(name, raw, rig=rig, target=target):
            if rig.log.index(raw) != target or not honestly(name, raw):
                return honestly(name, raw)
            return {"change": flipped(raw, chance), "drop": [], "cut": [raw[:-9]]}[harm]

        processes = rig.start_all()
        with suppress(KinhashError):
            play(processes, relay=relay)
        assert not any(process.sync.done for process in processes.values())
        check_totals([process.sync for process in processes.values()])


def test_repeated_reordered_and_old_messages_change_nothing():
    rig, chance = Rig(), random.Random(0)
    rig.sync()
    old = list(rig.log)
    syncs = {name: process.sync for name, process in rig.start_all().items()}
    news = rig.log[len(old) :]
    while news:
        old += news
        batch, news = news * 2 + chance.sample(old, 10), []
        for name, sync in syncs.items():
            chance.shuffle(batch)
            news += sync.receive(raw for raw in batch if honestly(name, raw))
    assert all(sync.done and sync.number == 2 for sync in syncs.values())
    check_totals(list(syncs.values()))


def test_a_misdirected_or_foreign_message_is_refused():
    rig, other = Rig(), Rig()
    with pytest.raises(KinhashError, match="meant for"):
        play(rig.start_all(), relay=lambda name, raw: [raw])
    process = other.start("a")
    header = (other.terms.fingerprint, 9, "hello", "b", "", "")
    stranger = Identity(new_secret())
    for raw, words in [
        (rig.log[0], "another agreement"),
        (write(stranger, header), "wrong signature"),
        (write(stranger, (*header[:3], "z", "", "")), "not a member"),
        (rig.log[0][:7] + b"\x02" + rig.log[0][8:], "version 2"),
        (b"", "damaged"),
    ]:
        with pytest.raises(KinhashError, match=words):
            process.sync.receive([raw])


def test_members_who_are_shown_different_keys_send_no_vector():
    rig = Rig()

    def relay(name, raw):
        m = Message.read(raw)
        if (name, m.sender, m.step) != ("a", "c", "round 1 roll call"):
            return honestly(name, raw)
        header = (m.agreement, m.run, m.step, m.sender, m.recipient, m.context)
        return [write(rig["c"].identity, header, new_secret())]

    with pytest.raises(KinhashError, match="other keys, totals or plans"):
        play(rig.start_all(), relay=relay)
    assert "round 1 vector" not in rig.steps()


def test_members_with_different_plans_stop_before_any_charge(monkeypatch):
    rig, price = Rig(), Round.price
    budgets = iter([10**8, 10**8, 10**7])
    monkeypatch.setattr(Round, "price", lambda one, _, *rest: price(one, next(budgets), *rest))
    with pytest.raises(KinhashError, match="other keys, totals or plans"):
        play(rig.start_all())
    assert [rig[name].log() for name in "abc"] == [[], [], []]


def test_a_vector_stored_for_another_plan_is_never_sent(monkeypatch):
    rig, price = Rig(), Round.price
    rig.stop_at("round 1 vector")
    first = len(rig.log)
    monkeypatch.setattr(Round, "price", lambda one, _, *rest: price(one, 10**8, *rest))
    with pytest.raises(KinhashError, match="abandoned"):
        play(rig.start_all())
    assert "round 1 vector" not in rig.steps(first)
    assert rig.sync()["a"].number == 2


@pytest.mark.parametrize("privacy", ["dp", "aggregate", "paper"])
def test_the_relay_sees_no_id_and_cannot_add_up_a_total(privacy):
    rig = Rig(privacy=privacy)
    rig.events = {name: crowd(f"customer-{name}") for name in "abc"}
    syncs = rig.sync()
    assert not any(b"customer-" in raw for raw in rig.log)
    for number, summed in enumerate(syncs["a"].summed, 1):
        seen = [m for m in map(Message.read, rig.log) if m.step.startswith(f"round {number} ")]
        words = partial(np.frombuffer, dtype=np.int64, count=summed.round.size)
        vectors = sum(words(m.body) for m in seen if m.step.endswith("vector"))
        (padded,) = (words(m.body) for m in seen if m.step.endswith("total"))
        for guess in (vectors, padded, padded - vectors, padded + vectors):
            assert not (guess == summed.total).any()


def test_what_peers_see_of_a_member_does_not_depend_on_its_data(monkeypatch):
    """With keys and random numbers fixed, every byte up to its masked vector is the same."""
    seen = []
    for events in (None, crowd("a", users=300, at="2025-01-01"), crowd("a", at="2030-01-01")):
        chance = random.Random(0)
        monkeypatch.setattr("secrets.token_bytes", chance.randbytes)
        monkeypatch.setattr(
            "kinhash.privacy.keys.X25519PrivateKey.generate",
            lambda chance=chance: X25519PrivateKey.from_private_bytes(chance.randbytes(32)),
        )
        rig = Rig()
        rig.events["a"] = events
        rig.stop_at("round 1 total")
        summed = ("round 1 vector", "a"), ("round 1 total", "b")
        messages = [m for m in map(Message.read, rig.log) if m.step != "round 1 signed"]
        seen.append([m.size if (m.step, m.sender) in summed else m.raw for m in messages])
    assert sum(isinstance(one, int) for one in seen[0]) == 2
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize(
    "lie",
    [{"span": Span(0, 86400)}, {"budget": 10**12}, {"budget": 10**8}, {"totals": 10**9}],
)
def test_a_peers_false_record_cannot_widen_a_sync(lie):
    rig = Rig()
    rig.stop_at("round 1 vector")
    account, first = rig.account("c"), len(rig.log)
    account._write(1, account.record()[1].changed(**lie))
    processes = rig.start_all()
    with pytest.raises(KinhashError, match=r"cannot be true|contradict"):
        play(processes)
    assert set(rig.steps(first)) == {"hello", "records"}


@pytest.mark.parametrize(("theirs", "words"), [("99.0", "'a' .* to kinhash 99.0"), ("0.1", "'b' ")])
def test_members_on_different_releases_are_told_who_must_upgrade(monkeypatch, theirs, words):
    rig = Rig("ab")
    first = rig.start("a")
    monkeypatch.setattr("kinhash.protocol.statements.RELEASE", theirs)
    for process in (first, rig.start("b")):
        with pytest.raises(KinhashError, match=f"^{words}.*must"):
            play({"one": process})
    assert set(rig.steps()) == {"hello"}


def test_real_members_never_repeat_a_key_of_noise(draws):
    for _ in range(2):
        rig = Rig()
        for name in "abc":
            del rig[name]._noise_key
        rig.sync()
    assert len(set(draws)) == len(draws) >= 6
    assert {len(key) for key in draws} == {32}


def test_a_resumed_sync_still_takes_a_members_own_users_out_of_its_prior():
    rig = Rig(privacy="aggregate")
    rig.stop_at("round 3 roll call")
    rig.sync()
    assert {release.users for release in rig["a"].shared(rig.terms).prior.releases} == {16}


def test_a_member_that_shows_anothers_key_does_not_make_a_thirds_masks_cancel():
    rig = Rig()
    talk = Conversation(rig.terms, rig["b"].identity, 1)
    talk._keys = dict.fromkeys("ac", Ephemeral().public)
    secrets = {peer: talk.secret_with(peer, "mask") for peer in "ac"}
    assert masked(np.zeros(100, dtype=np.int64), "b", secrets).all()


def test_no_context_after_the_opening_follows_from_what_the_relay_knows(monkeypatch):
    """Not even if it guesses every total, and so every fact that is bound."""
    bind, guessed = Conversation.bind, []

    def binding(talk, *facts):
        guesses = digest(talk.context, *facts), digest(talk.context, b"", *facts)
        bind(talk, *facts)
        guessed.append((talk.step, talk.context in guesses))

    monkeypatch.setattr(Conversation, "bind", binding)
    Rig(privacy="aggregate").sync()
    assert {step for step, right in guessed if right} == {"hello", "records"}

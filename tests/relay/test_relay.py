import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from node_processes import Forked

from kinhash import Agreement, KinhashError
from kinhash.data.packing import unpack
from kinhash.node import certificate
from kinhash.node.relay_client import RelayClient
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.messages import Message, write
from kinhash.protocol.relaying import ACCESS, Page
from kinhash.relay.mailbox import Limits, Mailbox

KEYS = {name: Identity(new_secret()) for name in ("north", "south", "east")}
STRANGER = Identity(new_secret())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("relay")


@pytest.fixture(scope="module")
def relay(folder):
    with Forked("relay", folder, "--port", 0, "--message-mb", 0.01, "--messages", 5) as process:
        yield process


@pytest.fixture
def terms(relay, folder, request):
    """An agreement of the test's own, which the relay gets while it runs."""
    terms = Agreement(
        items=[request.node.name],
        kind="implicit",
        members={name: key.public for name, key in KEYS.items()},
        relay=relay.url,
        certificate=(folder / "certificate.pem").read_text(),
    )
    terms.save(folder / "agreements" / terms.fingerprint)
    return terms


def call(terms, identity, content=None, **params):
    signature = identity.sign(ACCESS, terms.fingerprint).hex()
    return httpx.request(
        "GET" if content is None else "POST",
        f"{terms.relay}/v1/{terms.fingerprint}/messages",
        content=content,
        params=params,
        headers={"Authorization": f"Bearer {identity.public}.{signature}"},
        verify=certificate.trusting(terms.certificate),
        trust_env=False,
        timeout=60,
    )


def message(terms, sender, to="", body=b"", run=1, key=None):
    return write(key or KEYS[sender], (terms.fingerprint, run, "step", sender, to, ""), body)


def inbox(terms, name, **params):
    return unpack(Page, call(terms, KEYS[name], **params).content)


def carry(terms, identity=KEYS["north"], seconds=60):
    """Have a client post one message."""
    sync = SimpleNamespace(
        start=lambda: [message(terms, "north")], done=True, stage="the start", waiting_for=[]
    )
    RelayClient(terms, identity).carry(sync, time.monotonic(), seconds, id)


def test_a_member_gets_broadcasts_and_its_own_mail_in_order(terms):
    sent = [message(terms, "north", to, b"%d" % at) for at, to in enumerate(["", "south", ""])]
    for raw in sent:
        assert call(terms, KEYS["north"], raw).status_code == 204
    page = inbox(terms, "south")
    assert list(page.messages) == sent
    assert list(inbox(terms, "east").messages) == sent[::2]
    assert inbox(terms, "south", after=page.last) == Page(page.last, ())
    assert not inbox(terms, "south", run=2).messages


def test_a_waiting_member_is_woken_by_a_message(terms):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(inbox, terms, "south", wait=30)
        time.sleep(0.2)
        call(terms, KEYS["north"], raw := message(terms, "north"))
        assert waiting.result().messages == (raw,)


def test_a_stranger_can_neither_post_nor_read(terms):
    posing = SimpleNamespace(public=KEYS["north"].public, sign=STRANGER.sign)
    for content in (None, message(terms, "north")):
        assert call(terms, STRANGER, content).status_code == 403
        assert call(terms, posing, content).status_code == 401
    own = replace(terms, members={"north": STRANGER.public})
    assert call(own, STRANGER, message(own, "north", key=STRANGER)).status_code == 403
    with pytest.raises(KinhashError, match=r"refuses: 403 .*no member"):
        carry(own, STRANGER)
    assert not inbox(terms, "south").messages


def test_a_member_posts_only_what_it_signed_under_this_agreement(terms):
    north = KEYS["north"]
    assert call(terms, north, message(terms, "south")).status_code == 403
    assert call(terms, north, message(replace(terms, seed=1), "north")).status_code == 403
    assert call(terms, north, message(terms, "north", key=STRANGER)).status_code == 422
    assert call(terms, north, b"no message").status_code == 422
    assert not inbox(terms, "south").messages


def test_removing_an_agreement_shuts_its_members_out(terms, folder):
    assert call(terms, KEYS["north"]).status_code == 200
    (folder / "agreements" / terms.fingerprint).write_text("no longer an agreement")
    assert call(terms, KEYS["north"]).status_code == 403


def test_size_and_number_are_limited_for_each_member(terms):
    assert (
        call(terms, KEYS["north"], message(terms, "north", body=bytes(10_000))).status_code == 413
    )
    statuses = [call(terms, KEYS["north"], message(terms, "north")).status_code for _ in range(6)]
    assert statuses == [204] * 5 + [429]
    assert call(terms, KEYS["south"], message(terms, "south")).status_code == 204


def test_a_run_expires_as_a_whole_and_frees_its_room(terms, tmp_path, monkeypatch):
    raws = [message(terms, "north", run=run) for run in (1, 2, 2)]
    mailbox = Mailbox(tmp_path / "messages", Limits(1000, 100, sum(map(len, raws)), seconds=100))
    for now, raw in zip((0, 0, 90), raws, strict=True):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        mailbox.post(Message.read(raw))
    with pytest.raises(KinhashError, match="no room"):
        mailbox.post(Message.read(raws[0]))
    monkeypatch.setattr(time, "time", lambda: 150)
    assert mailbox.expire() == 1
    assert list(mailbox.page(terms.fingerprint, "south", 0, 0).messages) == raws[1:]
    mailbox.post(Message.read(raws[0]))


def test_its_certificate_covers_localhost_and_the_address(terms, folder):
    by_name = replace(terms, relay=terms.relay.replace("127.0.0.1", "localhost"))
    by_name.save(folder / "agreements" / "by name")
    for one in (terms, by_name):
        carry(one)
        assert len(inbox(one, "south").messages) == 1
    assert (folder / "key.pem").stat().st_mode & 0o077 == 0


def test_another_certificate_or_plain_http_is_refused(terms, tmp_path):
    other = certificate.own_certificate(tmp_path, [])[0].read_text()
    with pytest.raises(KinhashError, match="not the one that the agreement pins"):
        carry(replace(terms, certificate=other))
    with pytest.raises(KinhashError, match="not from a known authority"):
        carry(replace(terms, certificate=None))
    with pytest.raises(KinhashError, match="https://"):
        carry(replace(terms, relay=terms.relay.replace("https", "http")))


def test_an_operators_certificate_for_another_name_gives_both_names(terms, tmp_path, monkeypatch):
    monkeypatch.setattr(certificate, "LOOPBACK", ())
    theirs, key = certificate.own_certificate(tmp_path, ["localhost"])
    options = "--port", 0, "--certificate", theirs, "--key", key
    with Forked("relay", tmp_path / "relay", *options) as relay:
        pinned = replace(terms, relay=relay.url, certificate=theirs.read_text())
        with pytest.raises(KinhashError, match=r"is for localhost, .* as 127\.0\.0\.1"):
            carry(pinned)
        right = replace(pinned, relay=relay.url.replace("127.0.0.1", "localhost"))
        right.save(tmp_path / "relay" / "agreements" / "terms.json")
        carry(right)


def test_a_pinned_certificate_is_never_replaced_quietly(tmp_path):
    first = certificate.own_certificate(tmp_path, ["Relay.example.org"])[0].read_text()
    assert certificate.own_certificate(tmp_path, ["relay.example.org"])[0].read_text() == first
    with pytest.raises(KinhashError, match=r"not other\.example\.org"):
        certificate.own_certificate(tmp_path, ["other.example.org"])


def test_a_failing_relay_is_tried_ever_more_slowly_and_when_it_asks(terms, monkeypatch):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)
    answers = [(500, {})] * 9 + [(429, {"Retry-After": "70"}), (503, {"Retry-After": later})]
    answers, pauses = iter([*answers, (204, {}), (429, {})]), []

    def answer(request):
        status, headers = next(answers)
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(b""))

    async def sleep(seconds):
        pauses.append(seconds)

    mock = partial(httpx.AsyncClient, base_url=terms.relay, transport=httpx.MockTransport(answer))
    monkeypatch.setattr(RelayClient, "_client", lambda self: mock())
    monkeypatch.setattr("kinhash.node.relay_client.asyncio.sleep", sleep)
    carry(terms)
    assert pauses[:7] == sorted(pauses[:7])
    assert pauses[0] <= 0.25 < 15 <= pauses[7] != pauses[8] <= 30
    assert 70 < pauses[9] <= 100 < pauses[10] <= 130
    with pytest.raises(KinhashError, match="refuses: 429"):  # Its room for this member is full.
        carry(terms)

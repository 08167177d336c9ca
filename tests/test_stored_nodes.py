"""Nodes, a served model and a relay's mailbox, as each release left them, open whole.

`stored/write_nodes.py`, as it was at that release, wrote the archive and says what is in it.
"""

import hashlib
import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from node_rows import events_of, rows_of

import kinhash as kh
from kinhash.federation.simulation import carry
from kinhash.node.folder import Node
from kinhash.node.monitor import progress_of
from kinhash.node.origin import Origin
from kinhash.privacy.keys import Identity
from kinhash.relay.mailbox import Limits, Mailbox

ARCHIVES = {
    path.name.removesuffix("-nodes.zip"): path
    for path in sorted(Path(__file__).with_name("stored").glob("*-nodes.zip"))
}
EXPECTED = {
    release: json.loads(zipfile.Path(path, "expected.json").read_text())
    for release, path in ARCHIVES.items()
}
FEDERATIONS = [
    (release, name)
    for release, expected in EXPECTED.items()
    for name in expected
    if name not in ("served", "mailbox")
]
ERASED = "u1"

pytestmark = pytest.mark.filterwarnings("ignore::kinhash.errors.RefitWarning")
each_release = pytest.mark.parametrize("release", ARCHIVES)


def unpacked(release, name, folder):
    with zipfile.ZipFile(ARCHIVES[release]) as archive:
        archive.extractall(folder, [one for one in archive.namelist() if one.startswith(name)])
    return folder / name


def nodes_of(release, federation, folder):
    folder, expected = unpacked(release, federation, folder), EXPECTED[release][federation]
    for name, facts in expected.items():
        for file, words in facts.get("keys", {"secret.key": name}).items():
            (folder / name / file).write_bytes(hashlib.sha256(words.encode()).digest())
    return {name: Node.open(folder / name) for name in expected}


def spending(node, users):
    member = node.member()
    return {user: member.spent(user) for user in users}


@pytest.mark.parametrize(("release", "federation"), FEDERATIONS)
def test_nodes_keep_their_events_spending_and_totals(release, federation, tmp_path):
    for name, node in nodes_of(release, federation, tmp_path).items():
        expected, member, terms = EXPECTED[release][federation][name], node.member(), node.terms()
        assert terms.fingerprint == expected["fingerprint"]
        assert (
            terms.fingerprint
            == kh.Agreement.load(node.folder.parent / "agreement.json").fingerprint
        )
        assert rows_of(node.store.contents().events) == list(map(tuple, expected["events"]))
        assert spending(node, expected["spent"]) == pytest.approx(expected["spent"])
        assert len(member.log()) == expected["charged_rounds"]
        assert member.syncs(terms) == expected["syncs"]
        assert member.unfinished(terms) == expected["unfinished"]
        assert progress_of(node)[0].next_sync == expected.get("next_sync")
        assert expected.get("settings", {}).items() <= node.config.model_dump(mode="json").items()
        prior = member.shared(terms).prior
        variances = [release.variance for release in prior.releases] if prior else []
        assert variances == pytest.approx(expected["variances"])
        assert [column.name for column in node.store.tables().items.columns] == ["kind"]
        assert kh.load(node.model_path).recommend(expected["events"][0][0], include_seen=True).ids


@pytest.mark.parametrize(
    ("release", "federation"), [one for one in FEDERATIONS if one[1].endswith(("open", "amended"))]
)
def test_nodes_go_on_syncing_and_no_charge_is_lost(release, federation, tmp_path):
    nodes = nodes_of(release, federation, tmp_path)
    terms = nodes["a"].terms()
    charged = {name: node.member().log() for name, node in nodes.items()}
    carry({name: n.member().sync(terms, n.holdings(terms).events) for name, n in nodes.items()})
    for name, node in nodes.items():
        before, member = EXPECTED[release][federation][name], node.member()
        assert not member.unfinished(terms)
        assert member.log()[: before["charged_rounds"]] == charged[name] != []
        for user, spent in spending(node, before["spent"]).items():
            assert (spent > 0) == (before["spent"][user] > 0)
            assert terms.privacy != "dp" or spent <= node.cap.epsilon * (1 + 1e-9)
        node.refit()
        assert kh.load(node.model_path).recommend(before["events"][0][0], include_seen=True).ids


@pytest.mark.parametrize("spelling", ["7.0", "7.0000", "7.0000000000", f"{7:.18e}", '"7"'])
def test_a_user_whose_id_was_misread_gets_no_second_budget(tmp_path, spelling):
    folder = unpacked("0.1.0", "ranking-synced", tmp_path) / "a"
    tag = Identity(hashlib.sha256(b"a").digest())._hashed([spelling])
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as db, db:
        db.execute("UPDATE cohorts SET tags = ?", (tag.tobytes(),))
    (folder / "secret.key").write_bytes(hashlib.sha256(b"a").digest())
    member = Node.open(folder).member()
    assert (member.spent(7) > 0, member.spent(8)) == (True, 0)
    events = kh.read([(7, "i1"), (8, "i1")])
    assert member.preview(member.agreement(), events).eligible == 1


def test_a_ledger_of_version_1_is_not_opened_under_a_new_key(tmp_path):
    folder = unpacked("0.1.0", "ranking-synced", tmp_path) / "a"
    (folder / "secret.key").write_bytes(bytes(32))
    with pytest.raises(kh.KinhashError, match=r"secret\.key .* backup"):
        Node.open(folder)
    assert nodes_of("0.1.0", "ranking-synced", tmp_path)["a"].member().spent("u1") > 0


@each_release
def test_an_erasure_at_a_node_stays_in_force(release, tmp_path):
    node = nodes_of(release, "erased", tmp_path)["a"]
    assert node.member().spent(ERASED) > 0
    assert node.store.add([events_of([(ERASED, "i1", 3.0, 1.6e9)])]).erased == 1
    node.refit()
    assert ERASED not in kh.load(node.model_path).data.users


@each_release
def test_a_served_model_keeps_its_events_and_its_erasure(release, tmp_path):
    origin = Origin(unpacked(release, "served", tmp_path) / "model.kinhash")
    assert rows_of(origin.store.contents().events) == list(
        map(tuple, EXPECTED[release]["served"]["events"])
    )
    assert origin.store.add([events_of([(ERASED, "i1", 3.0, 1.6e9)])]).erased == 1
    assert ERASED not in origin.current().data.users


@each_release
def test_a_mailbox_keeps_its_messages(release, tmp_path):
    mailbox = Mailbox(
        unpacked(release, "messages.sqlite", tmp_path), Limits(1 << 20, 1000, 1 << 24, 1e12)
    )
    page = mailbox.page(EXPECTED[release]["ranking-open"]["b"]["fingerprint"], "b", 0, 0)
    assert [hashlib.sha256(raw).hexdigest() for raw in page.messages] == EXPECTED[release][
        "mailbox"
    ]

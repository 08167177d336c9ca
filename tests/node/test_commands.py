"""A node by itself."""

import json
import re
import shutil
import stat
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial

import httpx
import polars as pl
import pytest
from node_network import command
from node_processes import TOKEN, Forked, eventually
from node_rows import files_holding

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.ledger import Ledger
from kinhash.federation.simulation import carry
from kinhash.models import held_out
from kinhash.node import keyring, monitor
from kinhash.node.config import Feed
from kinhash.node.folder import Node
from kinhash.node.outside import to_share
from kinhash.node.schedule import Schedule
from kinhash.node.store import Tables
from kinhash.node.syncing import deadline_of
from kinhash.protocol.periods import minute_of, period_at
from kinhash.scoring import splits

SALES = "user,item\nann,a\nann,b\nbob,a\nbob,c\ncarol-to-erase,b\ncarol-to-erase,c\n"


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").write_text(SALES)
    command("node", "init", "north")
    return tmp_path / "north"


@pytest.fixture
def refusal(capsys):
    def refused(*arguments):
        assert main(list(map(str, arguments))) == 2
        return capsys.readouterr().err

    return refused


def accept(node, **terms):
    node = Node.open(node)
    node.member().accept(kh.Agreement(members={node.name: node.identity.public}, **terms))


def client_of(server):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return httpx.Client(base_url=f"{server.url}/v1/", headers=headers, trust_env=False, timeout=120)


def test_only_the_owner_can_read_a_node_also_after_a_careless_copy(node):
    command("node", "import", node, "sales.csv")
    assert {stat.S_IMODE(path.stat().st_mode) for path in node.iterdir()} == {0o600}
    assert stat.S_IMODE(node.stat().st_mode) == 0o700
    node.chmod(0o755)
    command("node", "status", node)
    assert stat.S_IMODE(node.stat().st_mode) == 0o700


def test_a_node_is_never_overwritten_and_a_newer_one_is_refused(node, refusal):
    key = command("node", "status", node)["key"]
    assert "not empty" in refusal("node", "init", node)
    assert json.loads((node / "member.json").read_text()) == {"name": "north", "key": key}
    assert "node init" in refusal("node", "status", "elsewhere")
    settings = json.loads((node / "node.json").read_text())
    (node / "node.json").write_text(json.dumps(settings | {"version": 3}))
    assert "upgrade kinhash" in refusal("node", "status", node)


def test_a_lost_ledger_or_store_is_not_replaced_by_an_empty_one(node, refusal):
    for name in ("events.sqlite", "ledger.sqlite"):
        (node / name).rename("aside")
        assert name in refusal("node", "import", node, "sales.csv")
        shutil.move("aside", node / name)


def test_a_glob_of_undated_files_counts_each_file_once(node, tmp_path):
    for week in (1, 2, 3):
        (tmp_path / f"week{week}.csv").write_text(f"user,item\nann,a\nann,b{week}\nbob,{week}\n")
    assert command("node", "import", node, "week[12].csv")["added"] == 6
    assert command("node", "import", node, "week[23].csv")["added"] == 3
    fitted = (node / "model.kinhash").stat().st_mtime_ns
    assert command("node", "import", node, "week*.csv") == {"added": 0, "repeated": 9, "erased": 0}
    assert (node / "model.kinhash").stat().st_mtime_ns == fitted


def test_one_bad_row_stops_the_whole_import(node, tmp_path, refusal):
    (tmp_path / "a.csv").write_text("user,item,rating\nann,a,4\n")
    (tmp_path / "b.csv").write_text("user,item,rating\nbob,a,4\nbob,b,good\n")
    (tmp_path / "map.csv").write_text("local,catalogue\na,x\n")
    assert "b.csv, line 3" in refusal("node", "import", node, "?.csv", "--item-map", "map.csv")
    assert command("node", "status", node)["events"] == 0
    assert Node.open(node).store.contents().tables.item_map is None


def test_a_wrong_import_can_be_replaced_and_erasures_stay(node, tmp_path):
    (tmp_path / "wrong.csv").write_text("user,item,rating\nann,a,4\nbob,b,2\n")
    command("node", "import", node, "wrong.csv", "--regularly")
    command("node", "forget", node, "carol-to-erase")
    assert command("node", "import", node, "sales.csv", "--replace", "--regularly")["erased"] == 2
    assert command("node", "status", node)["sources"] == [str(tmp_path / "sales.csv")]
    data = kh.load(node / "model.kinhash").data
    assert (data.schema.kind, len(data)) == ("implicit", 4)


def test_an_item_map_by_itself_takes_an_encoding(node, tmp_path):
    (tmp_path / "map.csv").write_text("local;catalogue\ncafé;x\n", encoding="latin-1")
    command("node", "import", node, "--item-map", "map.csv", "--encoding", "latin-1")
    assert Node.open(node).store.contents().tables.item_map.local == ("café",)


def test_undated_events_are_refused_where_the_cap_has_a_period(node, refusal):
    command("node", "init", "south", "--period", "quarter")
    assert "6 events have no time" in refusal("node", "import", "south", "sales.csv")


def test_nothing_is_sent_or_compared_without_an_accepted_agreement(node, refusal):
    for verb in ("sync", "evaluate"):
        assert "agreement accept" in refusal("node", verb, node)
    assert "no events yet" in refusal("serve", node, "--port", 0)
    assert "--erasures" in refusal("node", "recover", node)


def test_status_shows_how_much_matches_the_catalogue(node, tmp_path, capsys):
    accept(node, items=["a", "x"], kind="implicit")
    command("node", "import", node, "sales.csv")
    (standing,) = command("node", "status", node)["agreements"]
    assert (standing["matched"], standing["unmatched"]) == (pytest.approx(2 / 6), ["b", "c"])
    (tmp_path / "map.csv").write_text("local,catalogue\nb,x\n")
    command("node", "import", node, "--item-map", "map.csv")
    assert main(["node", "status", str(node)]) == 0
    assert "66.7% of events match" in capsys.readouterr().out


def test_forgetting_reaches_every_file_and_outlasts_the_export(node, capsys):
    command("node", "import", node, "sales.csv")
    shutil.copy(node / "model.kinhash", node / ".model.kinhash.k1ll3d_x")  # as a kill leaves it
    assert main(["node", "forget", str(node), "carol-to-erase"]) == 0
    assert "Erased 2 events" in capsys.readouterr().out
    assert command("node", "import", node, "sales.csv")["erased"] == 2
    assert not files_holding(node, "carol-to-erase")
    command("node", "forget", node, "ann", "bob")
    assert command("node", "status", node)["model"] == "none"


def test_a_served_node_speaks_local_ids_while_other_commands_change_it(node, tmp_path):
    (tmp_path / "map.csv").write_text("local,catalogue\nc,x\nc-large,x\nd,y\n")
    accept(node, items=["a", "b", "x", "y"], kind="implicit")
    command("node", "import", node, "sales.csv", "--item-map", "map.csv")
    with Forked("serve", node, "--port", 0) as server, client_of(server) as client:

        def ids(**query):
            return client.post("recommend", json=query).raise_for_status().json()["ids"]

        assert ids(user="ann") == ["c"]
        assert ids(user="ann", candidates=["c-large"]) == ["c-large"]
        assert ids(history=["c-large"], exclude=["a"]) == ["b"]
        answer = client.post("predict", json={"users": "ann", "items": ["c", "c-large"]}).json()
        assert answer["fallback"] == [False, False]

        def post(count):
            rows = [{"user": f"web-{count}", "item": "c-large"}]
            client.post("events", json={"rows": rows}).raise_for_status()
            assert "c" not in ids(user=f"web-{count}")

        (tmp_path / "more.csv").write_text("user,item\ndan,d\ndan,a\n")
        with ThreadPoolExecutor(2) as pool:
            posts = pool.map(post, range(20))
            command("node", "import", node, "more.csv")
            command("node", "forget", node, "carol-to-erase")
            list(posts)
        eventually(lambda: "d" in ids(user="ann"))
        assert client.post("forget", json={"users": "web-3"}).json() == {"events": 1}
        assert "c" in ids(user="web-3")
    assert command("node", "status", node)["events"] == 6 + 20 + 2 - 2 - 1
    assert not files_holding(node, "web-3")
    assert not files_holding(node, "carol-to-erase")


def test_served_values_keep_their_names_when_the_agreement_orders_them_otherwise(node, tmp_path):
    synthetic.qos(30, 10, values=("rt", "tp")).to_frame().write_csv("calls.csv")
    ways = "--kind", "qos", "--better", "rt=lower", "--better", "tp=higher"
    command("node", "import", node, "calls.csv", *ways)
    accept(node, items=range(10), kind="qos", value_range={"tp": (0, 1000), "rt": (0, 20)})
    with Forked("serve", node, "--port", 0) as server, client_of(server) as client:
        client.post("events", json={"rows": [{"user": "new", "item": 1, "rt": 0.5, "tp": 30}]})
        query = {"users": "new", "items": 1, "value": "rt"}
        assert client.post("predict", json=query).json()["values"] < 2
    assert Node.open(node).store.contents().events.values[-1].tolist() == [0.5, 30]


def test_the_ledger_knows_of_an_erasure_that_the_disk_cut_short(node, refusal, monkeypatch):
    def full(database):
        raise kh.KinhashError("the disk is full")

    command("node", "import", node, "sales.csv")
    monkeypatch.setattr("kinhash.data.sqlite.Database.rewrite", full)
    assert "full" in refusal("node", "forget", node, "ann")
    assert Node.open(node).member().forgotten(Ids.of(["ann"])).all()


def test_outside_events_follow_the_rules_of_an_import_but_may_be_none(node, tmp_path):
    accept(node, items=["a"], kind="implicit")
    opened, events = Node.open(node), pl.DataFrame({"user": ["ann"], "item": ["a"]})
    terms = replace(opened.terms(), period="month", signatures={})
    with ThreadPoolExecutor(1) as executor:
        read = partial(kh.read_partitions, tmp_path / "part.parquet", executor)
        events.clear().write_parquet(tmp_path / "part.parquet")
        assert len(to_share(opened, terms, read)) == 0
        events.write_parquet(tmp_path / "part.parquet")
        with pytest.raises(kh.KinhashError, match="1 events have no time"):
            to_share(opened, terms, read)


def test_an_erasure_names_the_ids_that_the_node_has_never_seen(node):
    command("node", "import", node, "sales.csv")
    assert command("node", "forget", node, "ann", "b0b")["unknown"] == ["b0b"]
    assert command("node", "forget", node, "ann", "bob")["unknown"] == []


def test_a_dry_run_says_when_no_event_matches(node, capsys):
    command("node", "import", node, "sales.csv")
    accept(node, items=["SKU-1"], kind="implicit")
    assert main(["node", "sync", str(node), "--dry-run"]) == 0
    assert "no event is both in the catalogue" in capsys.readouterr().out


@pytest.mark.parametrize("lost", [False, True])
def test_a_new_key_keeps_spending_and_erasures(node, refusal, lost):
    accept(node, items=["a", "b", "c"], kind="implicit")
    command("node", "import", node, "sales.csv")
    command("node", "forget", node, "carol-to-erase")
    opened = Node.open(node)
    first = opened.terms()
    carry({"north": opened.member().sync(first, opened.holdings(first).events)})
    spent = opened.member().spent("ann")
    if lost:
        (node / "secret.key").unlink()
        assert "rotate-key --lost" in refusal("node", "rotate-key", node)
    rotated = command("node", "rotate-key", node, *["--lost"] * lost)
    (amended,) = map(kh.Agreement.load, rotated["amendments"])
    assert amended.members["north"] == rotated["key"] != first.members["north"]
    assert amended.keeps_parties(first) != lost
    assert json.loads((node / "member.json").read_text())["key"] == rotated["key"]
    assert opened.terms().fingerprint == amended.fingerprint
    assert opened.member().spent("ann") == spent > 0
    assert opened.member().forgotten(Ids.of(["carol-to-erase"])).all()
    assert command("node", "import", node, "sales.csv", "--replace")["erased"] == 2


@pytest.mark.parametrize("dies_in", ["note_key", "load"])
def test_a_rotation_that_is_cut_short_leaves_one_key_or_the_other(node, monkeypatch, dies_in):
    accept(node, items=["a"], kind="implicit")
    old = command("node", "status", node)["key"]
    with monkeypatch.context() as patch:
        patch.setattr(Ledger if dies_in == "note_key" else keyring, dies_in, lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            keyring.rotate(node, Ledger(node / "ledger.sqlite"), lost=True)
    opened = Node.open(node)
    assert opened.terms().members["north"] == opened.identity.public
    assert (opened.identity.public == old) == (dies_in == "note_key")


@pytest.mark.parametrize("name", ["secret.key", "users.key", "node.json"])
def test_a_changed_key_or_setting_is_refused_by_name(node, refusal, name):
    whole = (node / name).read_bytes()
    changed = whole.replace(b"false", b"true") if name == "node.json" else whole[::-1]
    for contents in (changed, whole[:20], b""):
        (node / name).write_bytes(contents)
        assert re.search(f"{name} .*backup", refusal("node", "status", node))


def test_old_events_are_dropped_and_settings_can_be_changed(node, tmp_path, refusal):
    rows = f"user,item,time\nann,a,2001-01-01\nbob,a,{date.today()}\n"
    (tmp_path / "dated.csv").write_text(rows)
    assert "keep is 'ages'" in refusal("node", "configure", node, "--keep", "ages")
    command("node", "configure", node, "--keep", "2y", "--share-guests")
    command("node", "import", node, "dated.csv", "--regularly")
    status = command("node", "status", node)
    assert (status["events"], status["share_guests"]) == (1, True)
    assert status["sources"] == [str(tmp_path / "dated.csv")]
    address = "postgresql://reader:hunter2@localhost/shop"
    assert "env:NAME" in refusal("node", "import", node, address, "--regularly")
    settings = command("node", "configure", node, "--keep", "none", "--no-sources")
    assert (settings["keep"], settings["sources"], settings["share_guests"]) == (None, [], True)


def test_categories_come_from_the_catalogue_and_follow_its_amendments(node, tmp_path, refusal):
    (tmp_path / "items.csv").write_text("item,aisle\nassam,tea\nsencha,tea\nmug,pots\nbag,\n")
    (tmp_path / "more.csv").write_text("item,aisle\nsencha,green|tea\njug,pots\n")
    command("node", "init", "south")
    new = "agreement", "new", "--items", "items.csv", "--kind", "implicit", "-o", "1.json"
    new += "--member", node, "--member", "south"
    assert "they have: aisle" in refusal(*new, "--category", "shelf")
    assert command(*new, "--category", "aisle")["categories"] == 2
    assert kh.Agreement.load("1.json").categories == {"pots": ["mug"], "tea": ["assam", "sencha"]}
    amend = "agreement", "amend", "1.json", "-o", "2.json", "--category", "aisle"
    assert "--items" in refusal(*amend)
    command(*amend, "--items", "more.csv")
    moved = {"green|tea": ["sencha"], "pots": ["jug", "mug"], "tea": ["assam"]}
    assert kh.Agreement.load("2.json").categories == moved

    simulate = "simulate", "sales.csv", "--category", "aisle"
    assert "--items" in refusal(*simulate)
    assert "they have: aisle" in refusal(*simulate, "--items", "items.csv", "--category", "shelf")


def test_a_sync_that_is_overdue_needs_a_person(node, capsys):
    accept(node, items=["a"], kind="implicit", period="month", max_syncs=4)
    assert main(["node", "status", str(node), "--check"]) == 0
    opened = Node.open(node)
    monitor.offer_up_to(opened.ledger, opened.terms(), period_at("month", 1.7e9))
    assert main(["node", "status", str(node), "--check"]) == 1
    assert "due since 2023-12-02 00:00: check that" in capsys.readouterr().out


def test_a_clock_that_ran_fast_makes_the_schedule_skip_neither_a_period_nor_its_import(
    node, monkeypatch
):
    accept(node, items=["a"], kind="implicit", period="month", max_syncs=4)
    opened, imports = Node.open(node), []
    opened.config.changed(sources=(Feed(location="sales", options={}),)).write(node)
    schedule = Schedule(opened, imports.append)
    for now in (2e9, 1.7e9):
        monkeypatch.setattr("time.time", lambda now=now: now)
        schedule.import_if_due()
        schedule.attend(opened.terms().federation)
    (progress,) = monitor.progress_of(opened)
    assert (len(imports), minute_of(progress.next_sync)) == (2, "2023-11-02 00:48")
    assert "relay is missing" in progress.trouble


def test_an_agreement_that_does_not_fit_the_events_needs_a_person(node, tmp_path, capsys):
    (tmp_path / "stars.csv").write_text("user,item,rating\nann,a,4\nbob,b,2\n")
    command("node", "import", node, "stars.csv")
    accept(node, items=["a", "b"], kind="implicit")
    assert main(["node", "status", str(node), "--check"]) == 1
    assert "--replace --kind implicit" in capsys.readouterr().out
    command("node", "import", node, "sales.csv", "--replace")
    assert main(["node", "status", str(node), "--check"]) == 0


def test_a_failed_import_needs_a_person_wherever_syncs_are_shown_and_is_tried_ever_later(
    node, monkeypatch
):
    def failing(source):
        attempts.append(clock)
        raise kh.KinhashError("the database is down")

    accept(node, items=["a"], kind="implicit", period="month", max_syncs=4)
    opened, attempts = Node.open(node), []
    opened.config.changed(sources=(Feed(location="sales", options={}),)).write(node)
    schedule = Schedule(opened, failing)
    with monkeypatch.context() as patch:
        for clock in range(0, 7200, 60):
            patch.setattr("time.monotonic", lambda clock=clock: clock)
            schedule.import_if_due()
    assert 6 <= len(attempts) <= 9
    assert attempts[-1] - attempts[-2] >= 8 * attempts[1]
    schedule.attend(opened.terms().federation)  # It would fail for want of a relay.
    (progress,) = monitor.progress_of(opened)
    assert progress.needs_person
    assert progress.trouble == "the last import failed: the database is down"
    assert opened.ledger.note(f"trouble {opened.terms().federation}") is None


def test_a_deadline_is_a_length_like_any_other(node, refusal):
    assert list(map(deadline_of, ["10min", "90", "0", None])) == [600, 90, 0, None]
    for verb in (["sync"], ["recover", "--no-erasures"]):
        assert "--deadline is 'soon'" in refusal("node", *verb, node, "--deadline", "soon")
    assert not Node.open(node).member().behind()


@pytest.mark.filterwarnings("ignore:the clock has leapt")
def test_a_clock_that_leaps_drops_no_events_until_the_operator_confirms_it(tmp_path, monkeypatch):
    folder, now = tmp_path / "north", time.time()
    command("node", "init", folder, "--keep", "1y")
    node = Node.open(folder)
    monkeypatch.setattr(time, "time", lambda: now + 10 * 365 * 86400)
    node.add([kh.read([{"user": "ann", "item": "a", "time": int(now)}])], Tables(), anew=False)
    node.drop_old()
    assert command("node", "status", folder)["events"] == 1
    command("node", "configure", folder, "--keep", "1y")
    node.drop_old()
    assert command("node", "status", folder)["events"] == 0


def test_a_warning_is_a_line_of_a_running_nodes_log(node, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *handler: None)
    command("node", "import", node, "sales.csv")
    capsys.readouterr()
    with warnings.catch_warnings(action="always"), Schedule(Node.open(node), print).running():
        warnings.warn("the clock has leapt", stacklevel=1)
    lines = list(map(json.loads, capsys.readouterr().err.splitlines()))
    assert [line["text"] for line in lines if line["event"] == "warning"] == ["the clock has leapt"]


CALLS = synthetic.qos(60, 30, values=["tp", "rt"])
AGREED = {"items": CALLS.items, "kind": "qos", "value_range": {"rt": (0, 20), "tp": (0, 1000)}}


def test_a_node_is_judged_on_each_value_whatever_order_the_agreement_lists_them_in(node):
    accept(node, **AGREED)
    opened = Node.open(node)
    opened.add([CALLS], Tables(), anew=False)
    train, test = splits.by_pair(CALLS)
    model = opened.fit(opened.terms(), opened.holdings(opened.terms()), train)
    assert model.schema.names == ("rt", "tp")
    theirs = held_out.headline(kh.Recommender().fit(train), test)
    for metric, score in held_out.headline(model, test).items():
        assert score.value == pytest.approx(theirs[metric].value, rel=0.1)


def test_the_timeout_and_the_marks_outlast_the_agreements_order_of_values(node):
    accept(node, **AGREED)
    CALLS.to_frame().write_csv("calls.csv")
    values = "--better", "tp=higher", "--better", "rt=lower"
    command("node", "import", node, "calls.csv", *values, "--timeout", 20, "--guest", "nobody")
    schema = Node.open(node).current().schema
    assert (schema.names, schema.timeout_of(0)) == (("rt", "tp"), 20)
    assert json.loads(schema.reading)["guest"] == ["nobody"]


def test_commands_say_that_a_node_with_an_item_map_answers_in_the_catalogues_ids(node, capsys):
    command("node", "import", node, "sales.csv")
    command("similar", node, "a")
    assert "catalogue's ids" not in capsys.readouterr().err
    (node.parent / "map.csv").write_text("local,catalogue\na,b\nb,a\n")
    command("node", "import", node, "--item-map", "map.csv")
    command("similar", node, "a")
    assert "catalogue's ids" in capsys.readouterr().err


def test_a_lone_member_gets_a_preview(node):
    accept(node, items=["a", "b", "c"], kind="implicit")
    command("node", "import", node, "sales.csv")
    assert command("node", "sync", node, "--dry-run")["forecast"]["verdict"] == "swamped"

"""`kill -9` at random moments. KINHASH_SLOW=1 adds more trials, and a hundred kills in syncs."""

import itertools
import random
import threading
import time
from collections import Counter

import httpx
import numpy as np
import polars as pl
import pytest
from node_network import NAMES, RHO, Network
from node_processes import PATIENCE, TOKEN
from node_rows import rows_of
from node_unattended import Unattended, generated

import kinhash as kh
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms

DATA = synthetic.implicit(300, 30, times=True, text_ids=True)
PARTS = to_platforms(DATA, in_turn(DATA, 3), NAMES)
TERMS = {"items": DATA.items, "kind": "implicit"}


def kill_when(process, moment, jitter):
    """Kill a process a little after `moment()` first holds, unless it has ended by then."""
    end = time.monotonic() + PATIENCE
    while process.running and not moment():
        assert time.monotonic() < end
        time.sleep(0.002)
    time.sleep(jitter)
    process.kill()


def an_import(network, chance):
    network.join("north", PARTS["north"].to_frame())
    more = synthetic.implicit(2000, 300, times=chance.random() < 0.5, seed=1)
    more.to_frame().write_parquet(path := network.folder / "more.parquet")
    folder = network.folder / "north"
    importing = network.start("node", "import", folder, path)
    moment, longest = chance.choice(
        [
            ((folder / "events.sqlite-journal").exists, 0.01),
            ((folder / "events.sqlite-journal").exists, 0.5),
            (lambda: any(folder.glob(".model*")), 0.005),
        ]
    )
    kill_when(importing, moment, chance.uniform(0, longest))

    before, after = len(PARTS["north"]), len(PARTS["north"]) + len(more)
    allowed = [after] if "Added" in importing.output else [before, after]
    assert network.run("status", "north")["events"] in allowed
    assert len(kh.load(folder / "model.kinhash").data) in (before, after)
    network.run("import", "north", path)
    assert network.run("status", "north")["events"] == after
    assert len(kh.load(folder / "model.kinhash").data) == after


def a_sync(network, chance, victim):
    network.start_relay()
    for name in NAMES:
        network.join(name, PARTS[name].to_frame())
    network.agree(NAMES, **TERMS)
    messages = chance.randint(1, len(kh.simulate(PARTS, network.terms, fit=False).messages))
    syncs = {name: network.start_sync(name) for name in NAMES}

    def moment():
        ended = not any(process.running for process in syncs.values())  # Noise can shorten a plan.
        return ended or network.posted >= messages

    kill_when(syncs.get(victim, network.relay), moment, chance.uniform(0, 0.05))
    if victim == "relay":
        network.restart_relay()
    else:
        status = network.run("status", victim)
        del syncs[victim]
        if not status["agreements"][0]["syncs"] or status["model"] != "current":
            syncs[victim] = network.start_sync(victim)
    for process in syncs.values():
        process.finish()

    for name in NAMES:
        sent, log = network.tally(name), network.run("log", name)
        assert Counter(vector["round"] for vector in sent) == Counter(
            f"round {entry['round']}" for entry in log
        )
        assert {entry["sync"] for entry in log} == {1}
        assert 0 < sum(max(rho for *_, rho in vector["users"]) for vector in sent) <= RHO
        assert 0 < sum(entry["rho"] for entry in log) <= RHO
        assert network.run("status", name)["model"] == "current"
        for ours, theirs in zip(network.releases(name), network.releases("north"), strict=True):
            assert np.array_equal(ours.total, theirs.total)


def a_nodes_sync(network, chance):
    a_sync(network, chance, chance.choice(NAMES))


def the_relay(network, chance):
    a_sync(network, chance, "relay")


def a_member_for_good(network, chance):
    """The other three have a quorum, and finish on what the lost rounds have left."""
    names = [*NAMES, "west"]
    network.start_relay()
    for name in names:
        network.join(name, PARTS.get(name, PARTS["east"]).to_frame())
    network.agree(names, wait="5s", **TERMS)
    syncs, messages = {name: network.start_sync(name) for name in names}, chance.randint(1, 45)

    def moment():
        return network.posted >= messages

    kill_when(syncs.pop(chance.choice(names)), moment, chance.uniform(0, 0.05))
    for name, process in syncs.items():
        process.finish()
        spent = Counter()
        for vector in network.tally(name):
            spent.update({(user, month): rho for user, month, rho in vector["users"]})
        assert 0 < max(spent.values()) <= RHO
        assert network.run("status", name)["agreements"][0]["syncs"] == 1


def post(url, writer, acknowledged, refused, pause=0):
    """Send each new user's two events, until the server is gone."""
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(headers=headers, trust_env=False, timeout=PATIENCE) as client:
        for count in itertools.count():
            rows = [{"user": f"web-{writer}-{count}", "item": item} for item in ("i1", "i2")]
            try:
                response = client.post(f"{url}/v1/events", json={"rows": rows})
            except httpx.TransportError:
                return
            (acknowledged if response.is_success else refused).append(rows[0]["user"])
            time.sleep(pause)


def assert_all_stored(node, acknowledged):
    stored = Counter(row[0] for row in rows_of(node.store.contents().events))
    assert all(stored[user] == 2 for user in acknowledged)
    assert all(count == 2 for user, count in stored.items() if user.startswith("web-"))


def a_server(network, chance):
    network.join("north", PARTS["north"].to_frame())
    server = network.start("serve", network.folder / "north", "--port", 0)
    acknowledged, refused = [], []
    writers = [
        threading.Thread(target=post, args=(server.url, name, acknowledged, refused))
        for name in "abc"
    ]
    for writer in writers:
        writer.start()
    wanted = chance.randint(1, 250)
    kill_when(server, lambda: len(acknowledged + refused) >= wanted, chance.uniform(0, 0.01))
    for writer in writers:
        writer.join()

    assert not refused
    assert_all_stored(network.node("north"), acknowledged)
    again = network.start("serve", network.folder / "north", "--port", 0)
    query = {"users": acknowledged, "items": "i3"}
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "trust_env": False, "timeout": 60}
    answer = httpx.post(f"{again.url}/v1/predict", json=query, **options)
    assert not any(answer.json()["fallback"])


TARGETS = (a_nodes_sync, an_import, the_relay, a_server, a_member_for_good)


@pytest.mark.parametrize(
    "trial", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (0, *range(2, 20)))]
)
def test_a_kill_loses_nothing_and_charges_nothing_twice(tmp_path, trial):
    with Network(tmp_path, watched=True) as network:
        TARGETS[trial % len(TARGETS)](network, random.Random(trial))


def await_posts(network, count):
    """Until the relay has had so many more messages. Each month ends once the last is synced."""
    goal, nodes = network.posted + count, [network.node(name) for name in network.names]
    seen, since = network.posted, time.monotonic()
    for look in itertools.count():
        if (posted := network.posted) >= goal:
            return
        if posted > seen:
            seen, since = posted, time.monotonic()
        quiet = time.monotonic() - since
        assert quiet < PATIENCE, "the sync neither goes on nor ends"
        month = str(network.month - 1)
        if quiet > 1 and look % 20 == 0 and all(month in network.synced(one) for one in nodes):
            network.end_month()
        time.sleep(0.005 if quiet < 1 else 0.02)


@pytest.mark.slow
def test_a_hundred_kills_of_running_nodes_and_their_relay_in_the_middle_of_syncs(tmp_path):
    chance, steps, refused = random.Random(0), Counter(), []
    year = generated(2000, 20_000, "2025-01", "2026-01")
    events = pl.concat(year.with_columns(pl.col("time").dt.offset_by(f"{n}y")) for n in range(6))
    with Unattended(tmp_path, events, "2025-01", "30s") as network:
        network.start_relay()
        network.enrol()
        network.found()
        network.await_sync()
        acknowledged, in_a_sync = {name: [] for name in network.names}, network.posted
        for kill in range(100):
            if (victim := chance.choice([*network.names, "relay"])) == "relay":
                await_posts(network, chance.randint(1, in_a_sync * 2 // 3))
                steps[network.last_step()] += 1
                network.restart_relay()
                continue
            node = network.running[victim]
            writing = node.url, kill, acknowledged[victim], refused, 0.2
            (writer := threading.Thread(target=post, args=writing)).start()
            await_posts(network, chance.randint(1, in_a_sync * 2 // 3))
            time.sleep(chance.uniform(0, 0.02))
            assert node.running, node.errors
            node.kill()
            steps[network.last_step()] += 1
            writer.join()
            network.switch_on(victim)
        network.months(1)

        months = np.arange(np.datetime64("2025-01"), network.month).astype(str).tolist()
        print(len(months), "syncs;", sum(map(len, acknowledged.values())), "writes;", steps)
        assert len(steps) > 8
        assert not refused
        for name in network.names:
            assert list(network.synced(network.node(name))) == months
            assert_all_stored(network.node(name), acknowledged[name])
            network.start_node("status", name, "--check").finish(0)
            for ours, theirs in zip(network.releases(name), network.releases("a"), strict=True):
                assert np.array_equal(ours.total, theirs.total)
        network.check_spending()
        network.check_ledgers()

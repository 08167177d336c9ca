"""`kill -9` at random moments. KINHASH_KILL_TRIALS=100 runs a hundred trials instead of two."""

import itertools
import os
import random
import threading
import time
from collections import Counter

import httpx
import numpy as np
import pytest
from node_network import NAMES, RHO, Network
from node_processes import PATIENCE, TOKEN
from node_rows import rows_of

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
        time.sleep(0.0005)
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
        return ended or network.relay.errors.count('"posted"') >= messages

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
        return network.relay.errors.count('"posted"') >= messages

    kill_when(syncs.pop(chance.choice(names)), moment, chance.uniform(0, 0.05))
    for name, process in syncs.items():
        process.finish()
        spent = Counter()
        for vector in network.tally(name):
            spent.update({(user, month): rho for user, month, rho in vector["users"]})
        assert 0 < max(spent.values()) <= RHO
        assert network.run("status", name)["agreements"][0]["syncs"] == 1


def a_server(network, chance):
    network.join("north", PARTS["north"].to_frame())
    server = network.start("serve", network.folder / "north", "--port", 0)
    url, acknowledged, refused = server.url, [], []

    def post(writer):
        with httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as client:
            for count in itertools.count():
                rows = [{"user": f"{writer}-{count}", "item": item} for item in ("i1", "i2")]
                try:
                    response = client.post(f"{url}/v1/events", json={"rows": rows}, timeout=60)
                except httpx.TransportError:
                    return
                (acknowledged if response.is_success else refused).append(rows[0]["user"])

    writers = [threading.Thread(target=post, args=(name,)) for name in "abc"]
    for writer in writers:
        writer.start()
    wanted = chance.randint(1, 250)
    kill_when(server, lambda: len(acknowledged + refused) >= wanted, chance.uniform(0, 0.01))
    for writer in writers:
        writer.join()

    assert not refused
    stored = Counter(row[0] for row in rows_of(network.node("north").store.contents().events))
    assert all(stored[user] == 2 for user in acknowledged)
    assert all(count == 2 for user, count in stored.items() if "-" in user)
    again = network.start("serve", network.folder / "north", "--port", 0)
    query = {"users": acknowledged, "items": "i3"}
    options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "trust_env": False, "timeout": 60}
    answer = httpx.post(f"{again.url}/v1/predict", json=query, **options)
    assert not any(answer.json()["fallback"])


TARGETS = (a_nodes_sync, an_import, the_relay, a_server, a_member_for_good)


@pytest.mark.parametrize("trial", range(int(os.environ.get("KINHASH_KILL_TRIALS", 2))))
def test_a_kill_loses_nothing_and_charges_nothing_twice(tmp_path, trial):
    with Network(tmp_path, watched=True) as network:
        TARGETS[trial % len(TARGETS)](network, random.Random(trial))

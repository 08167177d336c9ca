"""Real nodes and a real relay, each in a process of its own."""

import itertools

import numpy as np
import polars as pl
import pytest
from dask_cluster import partitioned, started
from node_network import NAMES, Network, command
from node_rows import files_holding

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms

DATA = synthetic.ratings(240, 40, text_ids=True)
TERMS = {"items": DATA.items, "kind": "ratings", "value_range": (1, 5)}
FRAMES = {
    name: events.to_frame().with_columns(user="customer-" + pl.col("user"))
    for name, events in to_platforms(DATA, in_turn(DATA, 3), NAMES).items()
}


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        network.start_relay()
        for name in NAMES:
            network.join(name, FRAMES[name])
        yield network


def assert_same_answers(network, run):
    for name in NAMES:
        real, simulated = kh.load(network.folder / name / "model.kinhash"), run.models[name]
        assert real.recommend_all(5).equals(simulated.recommend_all(5))
        user, items = real.data.users.values[0], real.data.items.values
        assert np.array_equal(real.predict(user, items), simulated.predict(user, items))


def assert_relay_learns_nothing(network):
    """No id, and no sum of a round's vectors, with or without the collector's, is a total."""
    assert not files_holding(network.folder / "relay", "customer-")
    rounds = {}
    for message in network.relayed():
        if message.step.endswith(("vector", "total")):
            words = np.frombuffer(message.body, np.int64)
            rounds.setdefault(message.step.rpartition(" ")[0], []).append(words)
    assert len(rounds) == len(network.run("log", "north"))
    for vectors in rounds.values():
        for signs in itertools.product((-1, 0, 1), repeat=len(vectors)):
            if any(signs):
                # A total here is below 2^48. A random word is that small once in 30,000.
                combined = sum(sign * words for sign, words in zip(signs, vectors, strict=True))
                small = np.count_nonzero(np.abs(combined) < 2**48)
                assert small < min(len(combined), 3 + len(combined) / 100)


@pytest.mark.slow
def test_exact_sums_equal_the_simulations(network):
    network.agree(NAMES, privacy="aggregate", **TERMS)
    network.sync(NAMES)
    run = kh.simulate(FRAMES, network.terms)
    assert max(np.abs(total).max() for total in run.released) < 2**48
    for name in NAMES:
        for real, simulated in zip(network.releases(name), run.prior.releases, strict=True):
            assert np.array_equal(real.total, simulated.total)
    assert_same_answers(network, run)
    assert_relay_learns_nothing(network)


@pytest.mark.parametrize("method", ["lsh", "simhash"])
@pytest.mark.slow
def test_a_papers_protocol_gives_the_simulations_answers_and_later_sends_changes(network, method):
    network.agree(NAMES, privacy="paper", method=method, **TERMS)
    network.sync(NAMES)
    run = kh.simulate(FRAMES, network.terms)
    assert_same_answers(network, run)

    first = len(network.relayed())
    more = pl.DataFrame({"user": "customer-new", "item": ["i1", "i2"], "rating": [5.0, 1.0]})
    network.feed("north", more)
    network.sync(NAMES)
    assert_same_answers(network, run.sync({"north": more}))
    before, after = (
        sum(message.body.nbytes for message in messages if "index" in message.step)
        for messages in (network.relayed()[:first], network.relayed()[first:])
    )
    assert 0 < after < before / 2

    assert any(
        "hashes" in line for line in network.run("forget", "north", "customer-new")["remains"]
    )
    assert not files_holding(network.folder / "north", "customer-new")


def test_a_private_sync_is_logged_and_leaves_out_a_user_erased_while_it_waits(network):
    network.agree(NAMES, **TERMS)
    assert network.run("sync", "north", "--dry-run")["eligible"] == 80
    assert not network.relayed()

    gone = FRAMES["north"]["user"][0]
    early = network.start_sync("north")
    early.await_line("waiting for east, south")
    assert "another kinhash command" in network.start_sync("north").finish(2).errors
    network.run("forget", "north", gone)
    network.sync(["east", "south"])
    assert "79 of your users" in early.finish().output

    assert not files_holding(network.folder / "north", f'"{gone}"')
    assert network.run("log", "north", "--user", gone) == []
    entries = network.run("log", "north", "--user", FRAMES["north"]["user"][-1])
    assert entries[-1]["recipients"] == ["east", "south"]
    assert 0 < entries[-1]["epsilon"] <= 4
    again = network.run("sync", "north", "--dry-run")
    assert again["eligible"] == again["reduced"]  # Noise decides how much the sync has left.
    assert_relay_learns_nothing(network)


def test_a_missing_member_or_relay_is_named_at_the_deadline_and_nothing_is_charged(network):
    network.agree(NAMES, **TERMS)
    for process in [network.start_sync(name, "--deadline", 3) for name in ("east", "north")]:
        last = process.finish(2).errors.splitlines()[-1]
        assert "nothing valid came from" in last
        assert "south" in last
    network.relay.kill()
    assert (
        f"the relay at {network.url}"
        in network.start_sync("east", "--deadline", 1).finish(2).errors
    )
    assert network.run("log", "east") == []


@pytest.mark.slow
def test_a_member_on_a_cluster_shares_its_partitions_but_not_an_erased_user(tmp_path, capsys):
    gone = FRAMES["north"]["user"][0]
    remaining = FRAMES["north"].filter(pl.col("user") != gone)
    folder, node, saved = tmp_path / "events", tmp_path / "north", tmp_path / "model"
    partitioned(FRAMES["north"], folder)
    with Network(tmp_path) as network, started(2) as client:
        network.start_relay()
        for name in NAMES:
            network.join(name, None if name == "north" else FRAMES[name])
        network.agree(NAMES, privacy="aggregate", method="lsh", **TERMS)
        network.run("forget", "north", gone)
        on_cluster = folder, "--scheduler", client.scheduler.address
        preview = network.run("sync", "north", *on_cluster, "--dry-run")
        assert preview["eligible"] == preview["users"] - 1 == remaining["user"].n_unique()
        syncs = [network.start_sync(name, *on_cluster * (name == "north")) for name in NAMES]
        for process in syncs:
            process.finish()
        releases = network.releases("north")

    run = kh.simulate(FRAMES | {"north": remaining}, network.terms)
    for real, simulated in zip(releases, run.prior.releases, strict=True):
        assert np.array_equal(real.total, simulated.total)
    assert main(["fit", str(folder), "--node", str(node), "-o", str(saved)]) == 2
    assert "1 of this node's erased users" in capsys.readouterr().err
    command("fit", partitioned(remaining, folder), "--node", node, "-o", saved)
    assert kh.load(saved).recommend_all(5).equals(run.models["north"].recommend_all(5))


def test_a_member_whose_events_cannot_be_fitted_still_joins_each_sync(tmp_path):
    with Network(tmp_path) as network:
        network.start_relay()
        for name in ("east", "north"):
            network.join(name)
        network.agree(["east", "north"], items=["a", "b"], kind="qos", value_range=(0, 9))
        failed = kh.read([("site", "a", -1)], kind="qos", better="lower")
        network.node("north").store.add([failed])
        for _ in range(2):
            east = network.start_sync("east")
            assert main(["node", "sync", str(tmp_path / "north"), "--deadline", "60"]) == 2
            east.finish()
        assert network.run("status", "east")["agreements"][0]["syncs"] == 2

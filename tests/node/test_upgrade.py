"""Real processes of release 0.1.0, which is taken from the repository's history, are upgraded."""

import json
import os
import subprocess
import tarfile
from collections import Counter
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from node_network import RHO, Network, accept, command
from node_processes import KINHASH
from node_unattended import generated

import kinhash as kh

RELEASE = "d67476b"
NAMES = "abcd"
READ_BACK = """
import json, sys
from kinhash.node.folder import Node
node = Node.open(sys.argv[1])
member, users = node.member(), node.store.contents().events.users.texts
totals = [one.total.tolist() for one in member.shared(node.terms()).prior.releases]
print(json.dumps({"spent": {user: member.spent(user) for user in users}, "totals": totals}))
"""


@pytest.fixture
def released(tmp_path):
    """The environment of a process of 0.1.0. KINHASH_RELEASED may name its source folder."""
    if not (source := os.environ.get("KINHASH_RELEASED")):
        archive = "git", "archive", RELEASE, "src"
        found = subprocess.run(archive, cwd=Path(__file__).parents[2], capture_output=True)
        if found.returncode:
            pytest.skip("the repository's history is not here")
        with tarfile.open(fileobj=BytesIO(found.stdout)) as files:
            files.extractall(tmp_path / "released", filter="data")
        source = str(tmp_path / "released" / "src")
    return {"PYTHONPATH": source}


@pytest.mark.slow
def test_nodes_are_told_who_must_upgrade_and_then_sync_with_their_past_whole(tmp_path, released):
    events = generated(2000, 30_000, "2025-01", "2025-10")
    with Network(tmp_path, watched=True) as network:

        def old(*arguments):
            return network.start(*arguments, env=released)

        def old_sync(name, period):
            return old("node", "sync", tmp_path / name, "--period", period, "--deadline", 240)

        def read_back(name, env=None):
            reading = network.start("-c", READ_BACK, tmp_path / name, program=KINHASH[:1], env=env)
            return json.loads(reading.finish().output)

        assert "0.1.0" in old("--version").finish().output
        network.start_relay(env=released)
        for name in NAMES:
            rows = events.filter(platform=name).select("user", "item", "time")
            rows.write_parquet(export := tmp_path / f"{name}.parquet")
            old("node", "init", tmp_path / name, "--period", "quarter").finish()
            old("node", "import", tmp_path / name, export).finish()
        (items := tmp_path / "items.txt").write_text("\n".join(set(events["item"])))
        path, certificate = tmp_path / "relay/agreements/1.json", tmp_path / "relay/certificate.pem"
        terms = "--items", items, "--kind", "implicit", "--period", "quarter"
        relay = "--relay", network.url, "--relay-certificate", certificate
        members = [f"--member={tmp_path / name}" for name in NAMES]
        old("agreement", "new", "-o", path, *terms, *relay, *members).finish()
        for name in NAMES:
            old("agreement", "accept", tmp_path / name, path).finish()
        for process in [old_sync(name, "2025-Q1") for name in NAMES]:
            process.finish()
        network.terms = kh.Agreement.load(path)
        assert network.terms.version == 1
        before = {name: read_back(name, released) for name in NAMES}
        old_log = old("node", "log", tmp_path / "d", "--json").finish().output
        assert len(json.loads(old_log)) > 1

        # Three upgrade. Each side is told, whichever calls first, and nobody is charged.
        def start(name):
            if name == "d":
                return old_sync(name, "2025-Q2")
            return network.start_sync(name, "--period", "2025-Q2")

        for first, *others in ("abcd", "dcba"):
            syncs = {first: start(first)}
            syncs[first].await_line("waiting for")
            syncs |= {name: start(name) for name in others}
            told = {name: one.finish(2).errors.splitlines()[-1] for name, one in syncs.items()}
            print(told)
            assert "runs kinhash '0.2' and this member runs 0.1" in told.pop("d")
            assert all("'d' (on 0.1) must upgrade to kinhash 0.2" in one for one in told.values())
        status = network.start("node", "status", tmp_path / "a", "--check").finish(1)
        assert "must upgrade" in status.output
        assert old("node", "log", tmp_path / "d", "--json").finish().output == old_log
        assert not list(tmp_path.glob("*.tally"))

        network.restart_relay()
        for name in NAMES:
            after = read_back(name)
            assert after["spent"] == pytest.approx(before[name]["spent"])
            assert after["totals"] == before[name]["totals"]
        first_cost = sum(entry["rho"] for entry in json.loads(old_log))
        network.sync(NAMES, "--period", "2025-Q1")  # Its users have at most a remainder to spend.
        network.sync(NAMES, "--period", "2025-Q2")

        # With a quorum, which needs format 2 and everyone once, three can go ahead.
        amended = path.with_name("2.json")
        command("agreement", "amend", path, "-o", amended, "--quorum", 3, "--wait", "20s")
        for name in NAMES:
            accept(tmp_path / name, amended)
        network.terms = kh.Agreement.load(amended)
        network.sync(NAMES, "--period", "2025-Q3")
        network.sync("abc", "--period", "2025-Q4")

        for name in NAMES:
            own = events.filter(pl.col("time").dt.quarter() == 1, platform=name)
            spent = Counter({(user, 0): first_cost for user in own["user"]})
            for vector in network.tally(name):
                spent.update({(u, month % 12 // 3): rho for u, month, rho in vector["users"]})
            assert {quarter for _, quarter in spent} == {0, 1, 2}
            assert max(spent.values()) <= RHO
            totals = read_back(name)["totals"]
            assert totals[: len(before[name]["totals"])] == before[name]["totals"] != totals
            status = network.run("status", name, "--check")
            assert (status["agreements"][0]["syncs"], status["model"]) == (
                5 - (name == "d"),
                "current",
            )
        for ours, theirs in zip(network.releases("a"), network.releases("c"), strict=True):
            assert np.array_equal(ours.total, theirs.total)

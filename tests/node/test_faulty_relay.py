"""A relay that misbehaves stops a sync. It never changes a total."""

import json
import shutil
from collections import defaultdict

import faulty_relay
import numpy as np
import pytest
from node_network import NAMES, RHO, Network

import kinhash as kh
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms

DATA = synthetic.implicit(90, 20)
FRAMES = {
    name: part.to_frame() for name, part in to_platforms(DATA, in_turn(DATA, 3), NAMES).items()
}
DEADLINE = 12


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param(
            "drop", "round 1 total: nothing valid came from north", marks=pytest.mark.slow
        ),
        pytest.param(
            "delay", "round 1 total: nothing valid came from north", marks=pytest.mark.slow
        ),
        pytest.param(
            "replay", "round 1 total: nothing valid came from north", marks=pytest.mark.slow
        ),
        ("alter", "'north' has a wrong signature"),
        pytest.param("split", "cannot be decrypted|has seen other keys", marks=pytest.mark.slow),
    ],
    ids=lambda text: text if " " not in text else "",
)
def test_the_sync_stops_clearly_and_resumes_to_the_right_totals(tmp_path, fault, cause):
    with Network(tmp_path) as network:
        network.start_relay(program=faulty_relay.PROGRAM, env={"FAULT": str(tmp_path / "fault")})
        for name in NAMES:
            network.join(name, FRAMES[name])
        network.agree(NAMES, items=DATA.items, kind="implicit", privacy="aggregate")
        expected = kh.simulate(FRAMES, network.terms, fit=False).prior.releases

        # Another first message that north really signed, as after a restored backup.
        shutil.copytree(tmp_path / "north", tmp_path / "copy")
        (other_hello,) = network.node("copy").member().sync(network.terms, None).start()
        (tmp_path / "fault").write_bytes(f"{fault} ".encode() + other_hello)

        others = [network.start_sync(name) for name in ("east", "north")]
        for process in others:
            process.await_line("waiting for")
        deadline = ["--deadline", DEADLINE] * ("nothing valid" in cause)
        victim = network.start_sync("south", *deadline).finish(2)
        assert "struck" in network.relay.errors
        assert any(part in victim.errors.splitlines()[-1] for part in cause.split("|"))
        assert not network.releases("south")
        assert not any(network.node(name).member().syncs(network.terms) for name in NAMES)

        (tmp_path / "fault").unlink()
        if fault == "split":  # The others may have seen the mismatch too.
            for process in others:
                process.kill()
            others = [network.start_sync(name) for name in ("east", "north")]
        resumed = [*others, network.start_sync("south")]
        for process in resumed:
            process.finish()
        for name in NAMES:
            for real, simulated in zip(network.releases(name), expected, strict=True):
                assert np.array_equal(real.total, simulated.total)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("groups", "ahead"),
    [
        ({"abcdefg": "abcde"}, "abcde"),
        ({"abcde": "abcde", "fg": "cdefg"}, "abcde"),
        ({"abcd": "abcde", "efg": "cdefg"}, ""),
        ({"abcd": "abcd", "efg": "efg"}, ""),
    ],
    ids=["chooses", "two quorums", "different sets", "splits"],
)
def test_a_relay_that_chooses_who_is_present_gets_no_less_noise(tmp_path, groups, ahead):
    names, sees = "abcdefg", {name: seen for group, seen in groups.items() for name in group}
    with Network(tmp_path, watched=True) as network:
        network.start_relay(program=faulty_relay.PROGRAM, env={"FAULT": str(tmp_path / "fault")})
        for name in names:
            network.join(name, FRAMES["north"])
        network.agree(names, items=DATA.items, kind="implicit", wait="10s")
        (tmp_path / "fault").write_text(f"choose {json.dumps(sees)}")
        syncs = {
            name: network.start_sync(name, "--deadline", 90 if name in ahead else 30)
            for name in names
        }
        for name, process in syncs.items():
            process.finish(0 if name in ahead else 2)
        assert "".join(name for name in names if network.run("log", name)) == ahead
        (tmp_path / "fault").unlink()
        network.sync(names)

    drawn = {one["vector"]: one for name in names for one in network.tally(name)}
    costs = defaultdict(float)
    for vectors in network.check_noise(names):
        # What is left when the three members with the most noise remove theirs.
        left = sum(sorted(drawn[vector]["own_variance"] for _, vector in vectors)[:-3])
        for name, vector in vectors:
            assert left == drawn[vector]["variance"]
            costs[name] += max((rho for *_, rho in drawn[vector]["users"]), default=0)
    assert 0 < max(costs.values()) <= RHO

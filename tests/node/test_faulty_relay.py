"""A relay that misbehaves stops a sync. It never changes a total."""

import shutil

import faulty_relay
import numpy as np
import pytest
from node_network import NAMES, Network

import kinhash as kh
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms

DATA = synthetic.implicit(90, 20)
FRAMES = {
    name: part.to_frame() for name, part in to_platforms(DATA, in_turn(DATA, 3), NAMES).items()
}
DEADLINE = 6


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("drop", "round 1 total: nothing valid came from north"),
        ("delay", "round 1 total: nothing valid came from north"),
        ("replay", "round 1 total: nothing valid came from north"),
        ("alter", "'north' has a wrong signature"),
        ("split", "cannot be decrypted|has seen other keys"),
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
        victim = network.start_sync("south", "--deadline", DEADLINE).finish(2)
        assert "struck" in network.relay.errors
        assert any(part in victim.errors.splitlines()[-1] for part in cause.split("|"))
        assert not network.releases("south")
        assert not any(network.node(name).member().syncs(network.terms) for name in NAMES)

        (tmp_path / "fault").unlink()
        resumed = [*others, network.start_sync("south")]
        for process in resumed:
            process.finish()
        for name in NAMES:
            for real, simulated in zip(network.releases(name), expected, strict=True):
                assert np.array_equal(real.total, simulated.total)

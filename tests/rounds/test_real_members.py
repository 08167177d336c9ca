"""Real nodes, one of them on Dask, count the pairs that `simulate` counts."""

import numpy as np
import watched_node
from dask_cluster import partitioned, started
from node_network import NAMES, Network
from node_processes import PATIENCE

import kinhash as kh
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms

UNTIL = "2026-01-01"


def test_nodes_and_a_cluster_give_the_simulations_totals_and_lists(tmp_path):
    data = synthetic.implicit(6000, 60, 30_000, times=True, text_ids=True)
    frames = {n: one.to_frame() for n, one in to_platforms(data, in_turn(data, 3), NAMES).items()}
    with Network(tmp_path) as network, started(1) as client:
        network.start_relay()
        for name in NAMES:
            network.join(name, None if name == "north" else frames[name])
        categories = {at: data.items.texts[at::5] for at in range(4)}
        terms = {"ordered": True, "recent": "200d", "categories": categories}
        network.agree(NAMES, items=data.items, kind="implicit", **terms)
        folder = partitioned(frames["north"], tmp_path / "events", files=3)
        processes = []
        for name in NAMES:
            options = ["--deadline", PATIENCE, "--until", UNTIL]
            options += [folder, "--scheduler", client.scheduler.address] * (name == "north")
            # That program draws the noise that `simulate` does.
            command = "node", "sync", tmp_path / name, *options
            processes.append(network.start(*command, program=watched_node.PROGRAM))
        for process in processes:
            process.finish()
        releases = {name: network.releases(name) for name in NAMES}

    run = kh.simulate(frames, network.terms, until=UNTIL)
    names = [part.name for summed in run.rounds for part in summed.round.parts]
    assert names[-3:] == ["recent counts", "pairs", "probable pairs"]
    for held in releases.values():
        for real, simulated in zip(held, run.prior.releases, strict=True):
            assert np.array_equal(real.total, simulated.total)
    lists = kh.load(tmp_path / "east" / "model.kinhash").recommend_all(5)
    assert lists.equals(run.models["east"].recommend_all(5))
    assert not lists.equals(kh.Recommender().fit(frames["east"]).recommend_all(5))

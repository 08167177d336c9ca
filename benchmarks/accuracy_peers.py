"""nDCG@10 of the default model, the simple rules and tuned peers, on the same splits in one run.

    python benchmarks/accuracy_peers.py [DATA ...] [--tune [PEER ...]] [--sasrec FOLDER]

The peers' settings are in `peer_settings.json`. `--tune` chooses them again, for each data set and
task, on its validation split. FOLDER is where `sasrec_peer.py` has trained.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
import protocols
import ranking_peers

import kinhash as kh
from kinhash.models import held_out
from kinhash.models.registry import model_class
from kinhash.scoring import metrics

SETTINGS = Path(__file__).with_name("peer_settings.json")
# Each peer with its settings' values, in order. A search starts from the middle ones.
PEERS = {
    "implicit ALS": (
        ranking_peers.als,
        {"regularization": [1, 3, 10, 30, 100, 300, 1000], "alpha": [1, 2, 5, 15, 50, 150, 500]},
    ),
    "implicit kNN": (
        ranking_peers.item_knn,
        {"weighting": ["cosine", "bm25"], "neighbours": [1, 5, 20, 100, 400, 1600]},
    ),
    "TIFU-KNN": (
        ranking_peers.TifuKnn,
        {
            "alpha": [0.1, 0.3, 0.5, 0.7, 0.9],
            "neighbours": [30, 100, 300, 900, 2000],
            "group_decay": [0.4, 0.6, 0.7, 0.8, 1],
            "basket_decay": [0.7, 0.9, 1],
            "groups": [1, 3, 7, 15],
        },
    ),
}


def ndcg(task, among, lists_of):
    """The score of `lists_of(users, include_seen)`."""
    relevant = held_out.relevant_items(task.train, task.test, among)
    users = np.flatnonzero(relevant.lengths)
    lists = np.full((relevant.user_count, ranking_peers.N), -1)
    lists[users] = lists_of(users, among == "all")
    return metrics.ndcg(metrics.hits(lists, relevant), relevant.lengths)


def peers_for(task):
    for name, (make, grid) in PEERS.items():
        if task.repeats:
            yield name, make, grid if name == "TIFU-KNN" else grid | {"counts": [False, True]}
        elif name != "TIFU-KNN":
            yield name, make, grid


def tasks_of(task):
    return ["new", "all"] if task.repeats else ["new"]


def tune(task, make, grid):
    """For each task, climb one setting at a time until no step along any of them helps."""

    def settings(point):
        return {name: values[at] for (name, values), at in zip(grid.items(), point, strict=True)}

    @cache
    def scores(point):
        peer = make(**settings(point)).fit(task.train)
        return {among: ndcg(task, among, peer.lists).value for among in tasks_of(task)}

    sizes = np.array([len(values) for values in grid.values()])
    axes = np.eye(len(sizes), dtype=int)
    directions = [*axes, axes[0] + axes[1]]  # ALS's best settings lie along that diagonal.

    def climb(among):
        point, start = tuple(sizes // 2), None
        while point != start:
            start = point
            for step in (sign * direction for direction in directions for sign in (-1, 1)):
                while ((moved := point + step) >= 0).all() and (moved < sizes).all():
                    if scores(tuple(moved))[among] <= scores(point)[among]:
                        break
                    point = tuple(moved)
        return settings(point)

    return {among: climb(among) for among in tasks_of(task)}


def measure(name, task, settings, sasrec):
    kh.Recommender().fit(task.train.take(task.train.user < 500))  # compiles
    start = time.process_time()
    ours = kh.Recommender().fit(task.train)
    print(f"{name}: kinhash fits in {time.process_time() - start:.2f} s of CPU time")
    rules = {rule: model_class(rule)().fit(task.train) for rule in held_out.RULES["implicit"]}
    for among in tasks_of(task):
        own = held_out.lists(ours, task.test, among=among).ndcg
        others = {rule: held_out.lists(m, task.test, among=among).ndcg for rule, m in rules.items()}
        for peer, make, _ in peers_for(task):
            others[peer] = ndcg(task, among, make(**settings[peer][among]).fit(task.train).lists)
        if sasrec and name == "Amazon Beauty":
            done = json.loads((sasrec / "progress.json").read_text())
            label = "SASRec, {epochs} epochs in {cpu_seconds:.0f} s of CPU time".format(**done)
            others[label] = ndcg(task, among, lambda users, _: np.load(sasrec / "lists.npy")[users])
        print(f"  {among} items: kinhash {own.value:.4f}")
        for other, score in others.items():
            _, low, high = own.minus(score)
            print(f"    {other} {score.value:.4f}; ahead by {low:+.4f} to {high:+.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(protocols.RANKING))
    parser.add_argument("--tune", nargs="*", metavar="PEER")
    parser.add_argument("--sasrec", type=Path)
    asked = parser.parse_args()
    chosen = json.loads(SETTINGS.read_text())
    for name in asked.data:
        task = protocols.RANKING[name]()
        if asked.tune is None:
            measure(name, task, chosen[name], asked.sasrec)
            continue
        for peer, make, grid in peers_for(task):
            if peer in (asked.tune or PEERS):
                chosen.setdefault(name, {})[peer] = tune(task.validation(), make, grid)
                SETTINGS.write_text(json.dumps(chosen, indent=1) + "\n")

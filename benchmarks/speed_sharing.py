"""Syncs that count pairs: on real sessions with every platform's fit, and at the largest size."""

import time

import harness
import protocols
from harness import Row

import kinhash as kh
from kinhash.data import synthetic
from kinhash.scoring.splits import in_turn, to_platforms


def measured(platforms, terms, fit):
    runs, start = [], time.perf_counter()
    peak = harness.peak(lambda: runs.append(kh.simulate(platforms, terms, fit=fit)))
    return runs[0], time.perf_counter() - start, peak


def sessions():
    task = protocols.diginetica()
    tasks = task.platforms(10)
    platforms = {name: one.train for name, one in tasks.items()}
    run, seconds, peak = measured(platforms, kh.Agreement(items=task.train.items), fit=True)
    ndcg = protocols.score_platforms(tasks, run.models)["ndcg"]
    work = "Simulate 10 platforms, with their fits"
    yield Row(work, "Diginetica", seconds, accuracy=f"nDCG {ndcg:.4f}", megabytes=peak)


def million():
    data = synthetic.implicit(users=10**6, items=10**6, events=5 * 10**6)
    platforms = to_platforms(data, in_turn(data, 3))
    run, seconds, peak = measured(platforms, kh.Agreement(items=range(10**6)), fit=False)
    sums = f"{max(summed.round.size for summed in run.rounds):,} sums in the largest round"
    yield Row("Sync 3 members", "A million users and items", seconds, accuracy=sums, megabytes=peak)


def rows():
    yield from sessions()
    yield from million()


if __name__ == "__main__":
    harness.main(rows)

"""Simulating a federation, against fitting its pooled data; and how that grows with the data."""

import sys

import harness
import protocols
from harness import Row

import kinhash as kh
from kinhash.data import synthetic
from kinhash.privacy.accounting import budget_for
from kinhash.privacy.clipping import BOUND
from kinhash.privacy.keys import new_secret
from kinhash.privacy.noise import Noise
from kinhash.privacy.secure_sum import masked
from kinhash.scoring.splits import in_turn, to_platforms


def against_pooling():
    task = protocols.movielens(0)
    parts = task.platforms(50)
    platforms = {name: part.train for name, part in parts.items()}
    terms = kh.Agreement(items=task.train.items, kind="ratings", value_range=(1, 5))
    times, results = harness.race(
        {
            "simulate": lambda: kh.simulate(platforms, terms),
            "pooled": lambda: kh.Recommender().fit(task.train),
        }
    )
    shared = protocols.score_platforms(parts, results["simulate"].models)["rmse"]
    pooled = task.score(results["pooled"])["rmse"]
    yield Row(
        "Simulate 50 platforms, with their fits",
        "MovieLens-1M",
        times["simulate"],
        "one pooled fit",
        times["pooled"],
        goal=0.1,
        accuracy=f"RMSE {shared:.3f}, {pooled:.3f}",
    )
    seconds, _ = harness.timed(lambda: kh.simulate(platforms, terms, fit=False), warm=False)
    yield Row("Sync 50 members in one process", "MovieLens-1M", seconds)


def growth():
    def measured(scale):
        data = synthetic.ratings(users=10_000 * scale, items=2000 * scale, events=400_000 * scale)
        platforms = to_platforms(data, in_turn(data, 10))
        seconds, _ = harness.timed(lambda: kh.simulate(platforms), repeats=1, warm=scale == 1)
        return seconds, harness.peak(lambda: kh.simulate(platforms))

    (small, small_peak), (large, large_peak) = measured(1), measured(10)
    work = "Simulate 10 platforms, with their fits"
    yield Row(work, "400,000 generated ratings", small, megabytes=small_peak)
    yield Row(
        work, "4 million", large, "a tenth of the data", small, goal=1 / 13, megabytes=large_peak
    )


def sessions():
    """The whole command, which also fits and scores the simple rules, alone and pooled."""
    seconds, peak, _ = harness.command(sys.executable, "-m", "kinhash", "simulate", "diginetica")
    yield Row("`kinhash simulate`, 10 platforms", "Diginetica", seconds, megabytes=peak)


def one_round():
    """What a member of a large federation pays for a round, beside summing its users."""
    size, members = 5_000_000, 100
    noise = Noise.sized(BOUND, budget_for(4, 1e-6) // 8, members, (members - 1) // 2)
    seconds, vector = harness.timed(lambda: noise.draw(size, new_secret()), warm=False)
    yield Row("Draw a round's noise", "5 million sums", seconds)
    secrets = {str(peer): new_secret() for peer in range(members - 1)}
    seconds, _ = harness.timed(lambda: masked(vector, "50", secrets), warm=False)
    yield Row("Mask a round for 99 peers", "5 million sums", seconds)


def rows():
    yield from one_round()
    yield from against_pooling()
    yield from sessions()
    yield from growth()


if __name__ == "__main__":
    harness.main(rows)

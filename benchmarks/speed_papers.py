"""The papers' models: against Surprise's neighbourhood model, and as the data grows."""

import os
from functools import partial

import harness
import numpy as np
import protocols
import surprise

import kinhash as kh
from kinhash.data import synthetic

WAYS = {
    f"{model.__name__}({'refine=True' if refine else ''})": partial(model, refine=refine)
    for model in (kh.SparsityLSH, kh.SimHashCF)
    for refine in (False, True)
}


def ids(data):
    return data.users.values[data.user], data.items.values[data.item]


def knn_baseline(task):
    """Seconds and predictions. Building its training set is left out, as our reading is."""
    columns = (column.tolist() for column in (*ids(task.train), task.train.values[:, 0]))
    rows = [(*row, None) for row in zip(*columns, strict=True)]
    train = surprise.Dataset(surprise.Reader()).construct_trainset(rows)
    pairs = list(zip(*(column.tolist() for column in ids(task.test)), strict=True))

    def run():
        model = surprise.KNNBaseline(verbose=False).fit(train)
        return np.array([model.predict(*pair).est for pair in pairs])

    return harness.timed(run, repeats=1, warm=False)


def against_surprise():
    task = protocols.movielens()
    peer_seconds, theirs = knn_baseline(task)
    for name, model in WAYS.items():

        def run(model=model):
            return model().fit(task.train).predict(*ids(task.test))

        seconds, ours = harness.timed(run)
        errors = (
            f"{np.abs(found - task.test.values[:, 0]).mean():.3f}" for found in (ours, theirs)
        )
        yield harness.Row(
            f"Fit and predict, `{name}`",
            "MovieLens-1M, one thread",
            seconds,
            "Surprise KNNBaseline",
            peer_seconds,
            50 if "LSH" in name else None,
            "MAE " + ", ".join(errors),
            harness.peak(run),
        )


def growth():
    sizes = [synthetic.ratings(20_000 * n, 2000 * n, 400_000 * n).ordered for n in (1, 10)]
    for name, model in WAYS.items():
        small, large = (partial(lambda make, data: make().fit(data), model, data) for data in sizes)
        times = harness.race({"small": small, "large": large})[0]
        yield harness.Row(
            f"Fit `{name}` on ten times the data",
            "4,000,000 generated ratings",
            times["large"],
            "itself on a tenth",
            times["small"],
            1 / 13,
            megabytes=harness.peak(large),
        )


def rows():
    yield from growth()
    os.environ["KINHASH_THREADS"] = "1"  # Surprise has one thread.
    yield from against_surprise()


if __name__ == "__main__":
    harness.main(rows)

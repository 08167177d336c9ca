"""Fitting and predicting ratings, against Surprise and LensKit."""

from functools import partial

import harness
import protocols
import surprise
from harness import Row
from rating_peers import LensKit, Surprise, error, pairs_of

import kinhash as kh


def compare(name, task):
    peers = {
        "Surprise SVD": Surprise(task.train, surprise.SVD(random_state=0)),
        "LensKit biased MF": LensKit(task.train),
    }

    def fit():
        # A new copy each time, so that nothing derived from the events is left from the last.
        return kh.Recommender().fit(task.train.take(slice(None)))

    fits, models = harness.race({"kinhash": fit} | {n: peer.fit for n, peer in peers.items()})
    *pairs, values = pairs_of(task.test)
    batches, found = harness.race(
        {n: partial(model.predict, *pairs) for n, model in models.items()}
    )
    errors = {n: error(predicted, values) for n, predicted in found.items()}

    def row(work, times, peer, goal, megabytes=None):
        accuracy = f"RMSE {errors['kinhash']:.3f} / {errors[peer]:.3f}"
        return Row(work, name, times["kinhash"], peer, times[peer], goal, accuracy, megabytes)

    yield row("Fit ratings", fits, min(peers, key=fits.get), 2, harness.peak(fit))
    yield row("Predict a batch", batches, "LensKit biased MF", 2)
    yield row("Predict a batch", batches, "Surprise SVD", 20)


def rows():
    yield from compare("MovieLens-1M", protocols.movielens())
    yield from compare("MovieLens-100K", protocols.movielens_100k())


if __name__ == "__main__":
    harness.main(rows)

"""The default model on implicit data beside implicit's tuned ALS, and similar users."""

import itertools

import harness
import numpy as np
import protocols
from harness import Row
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import kinhash as kh
from kinhash.data import synthetic
from kinhash.kernels.threads import thread_count
from kinhash.models.recommender import user_directions
from kinhash.scoring import metrics

# Each with the regularisation and alpha at which ALS does best on it.
DATA = {"MovieLens-1M": (protocols.movielens_top_n, 80, 7), "Last.fm": (protocols.lastfm, 200, 50)}
PEER = "implicit ALS-64"


def beside_als(name, task, regularization, alpha):
    data, pairs = task.train, task.train.pairs
    shape = len(data.users), len(data.items)
    matrix = sparse.csr_matrix((np.ones(len(pairs), np.float32), pairs.item, pairs.starts), shape)
    everyone, ids = np.arange(shape[0]), data.users.values.tolist()

    def fit_als():
        with threadpool_limits(1, "blas"):  # as implicit advises
            als = AlternatingLeastSquares(
                64, regularization, alpha, iterations=15, num_threads=thread_count(), random_state=0
            )
            als.fit(matrix, show_progress=False)
        return als

    def row(work, ours, theirs, calls=1, goal=2):
        times, results = harness.race({"ours": ours, "theirs": theirs}, calls=calls)
        return Row(work, name, times["ours"], PEER, times["theirs"], goal), results

    fitting, models = row("Fit implicit data", lambda: kh.Recommender().fit(data), fit_als)
    model, als = models["ours"], models["theirs"]
    listing, lists = row("All lists", model.recommend_all, lambda: als.recommend(everyone, matrix))
    relevant = task.test.pairs
    theirs = metrics.ndcg(metrics.hits(lists["theirs"][0], relevant), relevant.lengths).value
    fitting.accuracy = f"nDCG@10 {task.score(model)['ndcg']:.3f}, {theirs:.3f}"
    yield from (fitting, listing)

    users, positions = itertools.cycle(ids), itertools.cycle(everyone.tolist())

    def one_from_als():
        user = next(positions)
        return als.recommend(user, matrix[user])

    yield row("One list", lambda: model.recommend(next(users)), one_from_als, 1000)[0]
    history, own = data.items.values[pairs.items_of(0)].tolist(), matrix[0]
    yield row(
        "A visitor's list",
        lambda: model.recommend(history=history),
        lambda: als.recommend(0, own, recalculate_user=True),
        300,
        None,
    )[0]


def similar_users(users=1_000_000):
    model = kh.Recommender().fit(synthetic.implicit(users, 20_000, users * 15))
    asked = range(0, users, users // 50)
    ids = model.data.users.values
    model.similar_users(ids[0])
    directions = model._state.kept(user_directions, model.seed)
    times, found = harness.race(
        {
            "hashed": lambda: [model.similar_users(ids[user]).ids for user in asked],
            "exact": lambda: [ids[directions.scan(user, 10)[0]] for user in asked],
        }
    )
    recall = np.mean([np.isin(b, a) for a, b in zip(found["hashed"], found["exact"], strict=True)])
    hashed, exact = (seconds / len(asked) for seconds in times.values())
    accuracy = f"recall@10 {recall:.3f}, 1"
    return Row("Similar users", f"{users:,} users", hashed, "exact scan", exact, 4, accuracy)


def rows():
    for name, (make, *settings) in DATA.items():
        yield from beside_als(name, make(), *settings)
    yield similar_users()


if __name__ == "__main__":
    harness.main(rows)

"""The default model on implicit data beside implicit's tuned ALS, and similar users."""

import itertools
import json
import sys
from pathlib import Path

import harness
import numpy as np
import protocols
import ranking_peers
from harness import Row

import kinhash as kh
from kinhash.data import synthetic
from kinhash.hashing.nearest import Directions
from kinhash.models.recommender import user_directions

DATA = "Amazon Beauty", "Complete Journey", "MovieLens-1M"
PEER = "implicit ALS-64"
TUNED = json.loads(Path(__file__).with_name("peer_settings.json").read_text())


def beside_als(name):
    data = protocols.RANKING[name]().train.trimmed().ordered
    peer = ranking_peers.als(**TUNED[name]["implicit ALS"]["new"]).fit(data)
    als, matrix, everyone = peer.model, peer.user_items, np.arange(len(data.users))

    def row(work, ours, theirs, goal, **options):
        times, results = harness.race({"ours": ours, "theirs": theirs}, **options)
        return Row(work, name, times["ours"], PEER, times["theirs"], goal), results["ours"]

    def fit_als():
        als.user_factors = als.item_factors = None
        peer.fit(data)

    kh.Recommender().fit(synthetic.implicit())  # loads the kernels
    # `trimmed` makes a new object, which has worked nothing out yet.
    fitting, model = row(
        "Fit", lambda: kh.Recommender().fit(data.trimmed()), fit_als, None, warm=False
    )
    listing, _ = row(
        "All lists", model.recommend_all, lambda: als.recommend(everyone, matrix), None
    )
    ours, theirs = fitting.seconds + listing.seconds, fitting.peer_seconds + listing.peer_seconds
    yield from (fitting, listing, Row("Fit and all lists", name, ours, PEER, theirs, 2))

    asked = np.random.default_rng(0).permutation(everyone)[:1000]
    users, positions = itertools.cycle(data.users.values[asked].tolist()), itertools.cycle(asked)

    def one_from_als():
        user = next(positions)
        return als.recommend(user, matrix[user])

    yield row("One list", lambda: model.recommend(next(users)), one_from_als, 1, calls=1000)[0]
    history, own = data.items.values[data.pairs.items_of(0)].tolist(), matrix[0]
    yield row(
        "A visitor's list",
        lambda: model.recommend(history=history),
        lambda: als.recommend(0, own, recalculate_user=True),
        None,
        calls=30,
    )[0]


def similar_users(users=1_000_000):
    model = kh.Recommender().fit(synthetic.implicit(users, 20_000, users * 15))
    asked = range(0, users, users // 50)
    ids = model.data.users.values
    model.similar_users(ids[0])
    directions = model._state.kept(user_directions, model.seed)
    exact = Directions(directions.vectors)  # without an index
    times, found = harness.race(
        {
            "hashed": lambda: [model.similar_users(ids[user]).ids for user in asked],
            "exact": lambda: [ids[exact.nearest(user, 10)[0]] for user in asked],
        }
    )
    recall = np.mean([np.isin(b, a) for a, b in zip(found["hashed"], found["exact"], strict=True)])
    hashed, scanned = (seconds / len(asked) for seconds in times.values())
    accuracy = f"recall@10 {recall:.3f}, 1"
    return Row("Similar users", f"{users:,} users", hashed, "exact scan", scanned, 4, accuracy)


def rows():
    """Words on the command line choose data sets."""
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    for name in DATA:
        if not words or any(word in name for word in words):
            yield from beside_als(name)
    if not words:
        yield similar_users()


if __name__ == "__main__":
    harness.main(rows)

"""Every operation of each model on generated data, through the library and the command line."""

import itertools
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import polars as pl
from harness import Row

import kinhash as kh
from kinhash.data import synthetic

KINHASH = Path(sys.executable).with_name("kinhash")
INPUTS = {
    "5,000 ratings, number ids": {"users": 200, "items": 150, "events": 5000},
    "2 million ratings, text ids": {
        "users": 40_000,
        "items": 8000,
        "events": 2_000_000,
        "text_ids": True,
    },
}
MODELS = {
    "Recommender": kh.Recommender,
    "SparsityLSH": lambda: kh.SparsityLSH(refine=True),
    "SimHashCF": lambda: kh.SimHashCF(refine=True),
}


def library(name, size, data, path):
    def fit():
        return MODELS[name]().fit(data.take(slice(None)))

    seconds, model = harness.timed(fit, repeats=1)
    yield Row(f"{name}: fit", size, seconds, megabytes=harness.peak(fit))
    rng = np.random.default_rng(0)
    users, items = (rng.choice(ids.values, 100_000) for ids in (data.users, data.items))
    someone, history = itertools.cycle(users[:300].tolist()), dict.fromkeys(items[:20].tolist(), 4)
    for work, run, calls in [
        ("predict 100,000 pairs", lambda: model.predict(users, items), 1),
        ("one list", lambda: model.recommend(next(someone)), 100),
        ("all lists", model.recommend_all, 1),
        ("`history=`", lambda: model.recommend(history=history), 20),
        ("similar users", lambda: model.similar_users(next(someone)), 20),
        ("save", lambda: model.save(path), 1),
        ("load", lambda: kh.load(path), 1),
        ("update with one event", lambda: model.update([(next(someone), items[0], 4)]), 1),
    ]:
        yield Row(
            f"{name}: {work}", size, harness.timed(run, repeats=1 + 2 * (calls > 1), calls=calls)[0]
        )


def shop(size, shape):
    """The questions that only a shop asks, on dated purchases with a table of products."""
    data = synthetic.implicit(**shape, times=True, seed=11)
    users, items = data.users.values.tolist(), data.items.values.tolist()
    table = pl.DataFrame({"item": items, "shelf": np.arange(len(items)) % 100})
    model = kh.Recommender().fit(data, items=table)
    someone, new = itertools.cycle(users[:300]), itertools.count(10**9)
    for work, run, calls in [
        ("popular now", model.recommend, 20),
        ("one list", lambda: model.recommend(next(someone)), 100),
        ("`only_seen=`", lambda: model.recommend(next(someone), only_seen=True), 100),
        ("`basket=`", lambda: model.recommend(basket=items[:3]), 20),
        ("`where=`, 1% of items", lambda: model.recommend(next(someone), where={"shelf": 3}), 100),
        ("`max_per=`", lambda: model.recommend(next(someone), max_per={"shelf": 1}), 100),
        ("similar items", lambda: model.similar_items(items[5]), 20),
        ("explain", lambda: model.explain(next(someone)), 20),
        (
            "change of stock",
            lambda: model.update(items=[{"item": items[9], "available": False}]),
            20,
        ),
        ("new product", lambda: model.update(items=[{"item": next(new), "shelf": 3}]), 1),
    ]:
        yield Row(f"Shop: {work}", size, harness.timed(run, calls=calls)[0])


def commands(size, data, folder):
    ratings, pairs, model = folder / "ratings.csv", folder / "pairs.csv", folder / "model"
    data.to_frame().write_csv(ratings)
    data.to_frame().select("user", "item").head(100_000).write_csv(pairs)
    for command in [
        ("inspect", ratings),
        ("fit", ratings, "-o", model),
        ("predict", model, pairs),
        ("explain", model, data.users.values[0]),
    ]:
        seconds, megabytes, _ = min(harness.command(KINHASH, *command) for _ in range(2))
        yield Row(f"`kinhash {command[0]}`", size, seconds, megabytes=megabytes)


def cold_start(folder):
    cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    (first, megabytes, _), (second, *_) = (
        harness.command(KINHASH, "demo", env=cache) for _ in "12"
    )
    yield Row(
        "The first `kinhash demo`",
        "nothing compiled",
        first,
        "the second",
        second,
        0.1,
        "",
        megabytes,
    )


def rows():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for size, shape in INPUTS.items():
            data = synthetic.ratings(**shape, seed=11)
            for name in MODELS:
                yield from library(name, size, data, folder / "model")
            yield from shop(size.replace("ratings", "purchases"), shape)
            yield from commands(size, data, folder)
        yield from cold_start(folder)


if __name__ == "__main__":
    harness.main(rows)

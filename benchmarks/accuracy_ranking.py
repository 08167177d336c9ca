"""nDCG@10 of the default model beside the best of a shop's own rules.

    python benchmarks/accuracy_ranking.py [tests] [windows] [small] [carts] [NAME...]

`tests` scores each protocol's test events, `windows` three earlier windows of each shop, `small`
samples of a few thousand events, and `carts` the rest of a basket from half of it. A NAME such as
"Beauty" keeps the data sets that match. `--validation` scores within the training events instead.
"""

import sys
from dataclasses import replace

import numpy as np
import protocols

import kinhash as kh
from kinhash.models.baselines.shop_rules import BestSellers, MostBought
from kinhash.models.baselines.simple import Popularity
from kinhash.scoring import metrics

SHOPS = [name for name in protocols.RANKING if name.startswith(("Online", "Complete", "XMarket"))]
RANDOM = "MovieLens-1M", "Last.fm"


def chosen(names):
    words = [word for word in sys.argv[1:] if word not in PARTS and not word.startswith("--")]
    return [name for name in names if not words or any(word in name for word in words)]


def task_of(name, *seed):
    task = (protocols.RANKING | protocols.SESSIONS)[name](*seed)
    return task.validation() if "--validation" in sys.argv else task


def ndcg(task, model, **tables):
    scores = task.score(model.fit(task.train, **tables))
    return np.array([scores[key] for key in ("ndcg", "ndcg_all") if key in scores])


def beside_rules(task):
    """The default model's figures, and the best rule's for each."""
    rules = [Popularity()]
    if task.train.time is not None:
        rules.append(BestSellers())
    if task.repeats:
        rules.append(MostBought())
    return ndcg(task, kh.Recommender()), np.max([ndcg(task, rule) for rule in rules], axis=0)


def show(label, ours, rule):
    for kind, one, other in zip(("new items", "all purchases"), ours, rule, strict=False):
        print(f"| {label}, {kind} | {one:.4f} | {other:.4f} | {one / other - 1:+.0%} |", flush=True)


def tests():
    for name in chosen(protocols.RANKING | protocols.SESSIONS):
        tasks = (
            [task_of(name, seed) for seed in protocols.SEEDS] if name in RANDOM else [task_of(name)]
        )
        ours, rule = np.mean([beside_rules(task) for task in tasks], axis=0)
        show(name, ours, rule)
        if name not in RANDOM and (task := tasks[0]).items is not None:
            show(f"{name} with attributes", ndcg(task, kh.Recommender(), items=task.items), rule)


def windows():
    for name in chosen(SHOPS):
        for number, task in enumerate(task_of(name).windows(3), 1):
            show(f"{name}, window -{number}", *beside_rules(task))


def sampled(task, events, seed):
    """Random users who have about this many training events between them."""
    train = task.train.ordered
    users = np.random.default_rng(seed).permutation(len(train.users))
    kept = np.zeros(len(users), dtype=bool)
    kept[users[: np.cumsum(np.diff(train.starts)[users]).searchsorted(events) + 1]] = True
    test = task.test.over(train.users)
    return replace(task, train=train.take(kept[train.user]), test=test.take(kept[test.user]))


def small():
    for name in chosen(protocols.RANKING | protocols.SESSIONS):
        task = task_of(name)
        samples = [sampled(task, 3000, seed) for seed in range(20)]
        models = kh.Recommender, Popularity
        found = [[ndcg(one, model()) for model in models] for one in samples if len(one.test)]
        show(f"{name}, 3,000 events", *np.nanmean(found, axis=0))


def carts():
    """Against the same half as a history, for a visitor. The baskets are the test's first 1,000."""
    for name in chosen(SHOPS[:2]):
        task = task_of(name)
        model, random = kh.Recommender().fit(task.train), np.random.default_rng(0)
        baskets = task.test.to_frame().group_by("user", "time").agg("item").sort("time", "user")
        baskets = [sorted(set(items)) for items in baskets["item"].to_list() if len(set(items)) > 1]
        gains = []
        for items in map(random.permutation, baskets[:1000]):
            cart, rest = np.split(items, [len(items) // 2])
            lists = (
                model.recommend(basket=cart.tolist()),
                model.recommend(history=set(cart.tolist())),
            )
            hits = np.array([np.isin(top.ids, rest) for top in lists])
            gains.append([metrics.ndcg(row[None], np.array([len(rest)])).value for row in hits])
        show(f"{name}, half a cart", *np.mean(gains, axis=0)[:, None])


PARTS = {part.__name__: part for part in (tests, windows, small, carts)}

if __name__ == "__main__":
    print("| Data | Recommender | Compared with | Lead |\n|---|---|---|---|")
    for key in [key for key in PARTS if key in sys.argv] or PARTS:
        PARTS[key]()

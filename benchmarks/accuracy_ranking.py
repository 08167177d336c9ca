"""nDCG@10 of the default model: alone, after `update`, and across platforms.

    python benchmarks/accuracy_ranking.py [pooled] [small] [update] [shared] [harm]

Each figure is the mean of three splits. `--validation` scores within the training rows instead.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
import protocols

import kinhash as kh
from kinhash.models import held_out
from kinhash.models.baselines.simple import Popularity

DATA = {"MovieLens-1M": protocols.movielens_top_n, "Last.fm": protocols.lastfm}


def tasks(make, seeds=protocols.SEEDS):
    for seed in seeds:
        yield seed, make(seed).validation() if "--validation" in sys.argv else make(seed)


def show(label, rows):
    means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    print(
        f"{label:44}", "  ".join(f"{name} {mean:.4f}" for name, mean in means.items()), flush=True
    )


def ndcg(task, model):
    return held_out.lists(model, task.test, liked=4 if task.test.schema.kind == "ratings" else None)


def against_popularity(task):
    models = {"Recommender": kh.Recommender(), "popularity": Popularity()}
    return {name: ndcg(task, model.fit(task.train)).ndcg.value for name, model in models.items()}


def pooled():
    for name, make in (DATA | {"MovieLens-1M, ratings": protocols.movielens}).items():
        show(name, [against_popularity(task) for _, task in tasks(make)])


def thinned(task, users, each, seed):
    """Some users, each with only a few of their training rows."""
    random, train = np.random.default_rng(seed), task.train.ordered
    chosen = random.permutation(len(train.users)) < users
    order = np.lexsort((random.random(len(train)), train.user))
    kept = order[(np.arange(len(train)) - train.starts[train.user] < each) & chosen[train.user]]
    return replace(task, train=train.take(kept), test=task.test.take(chosen[task.test.user]))


def small():
    for name, make in DATA.items():
        for users, each in ((30, 10), (150, 2), (100, 5), (2000, 2)):
            cases = [thinned(task, users, each, n) for _, task in tasks(make) for n in range(5)]
            show(f"{name}, {users} users, {each} rows each", list(map(against_popularity, cases)))


def update():
    for name, make in DATA.items():
        rows = []
        for seed, task in tasks(make):
            late = np.random.default_rng(seed + 10).random(len(task.train)) < 0.1
            updated = kh.Recommender().fit(task.train.take(~late)).update(task.train.take(late))
            models = {"updated": updated, "refitted": kh.Recommender().fit(task.train)}
            rows.append({key: task.score(model)["ndcg"] for key, model in models.items()})
        show(name, rows)


def together(platforms, seed, scored=None, **terms):
    """The scored platforms' nDCG alone, and after a sync among all."""
    data = {name: task.train for name, task in platforms.items()}
    first = next(iter(data.values()))
    terms = kh.Agreement(items=first.items, kind="implicit", **terms)
    run = kh.simulate(data, terms, seed=seed, fit=False)
    scored = {name: platforms[name] for name in scored or platforms}
    return {
        label: protocols.score_platforms(
            scored, {n: kh.Recommender().fit(data[n], prior=priors.get(n)) for n in scored}
        )["ndcg"]
        for label, priors in (("alone", {}), ("together", run.priors))
    }


def shared():
    for count in (10, 50):
        for terms in ({"epsilon": 4}, {"privacy": "aggregate"}):
            splits = tasks(protocols.movielens_top_n)
            rows = [together(task.platforms(count), seed, **terms) for seed, task in splits]
            show(f"{count} platforms, {terms}", rows)


def permuted(task, random):
    moves = random.permutation(len(task.train.items)).astype(np.int32)
    train, test = (replace(d, item=moves[d.item]) for d in (task.train, task.test))
    return replace(task, train=train.ordered, test=test.ordered)


def opposed(seed):
    """The same split with the ratings of 1 and 2 as what users chose."""
    task = protocols.movielens(seed)
    train, test = (protocols._clicks(d.take(d.values[:, 0] <= 2)) for d in (task.train, task.test))
    return replace(task, train=train, test=test)


def harm():
    """Five of 50 platforms are odd in some way, and only they are scored."""
    rows = defaultdict(list)
    seeds = protocols.MORE_SEEDS
    splits = zip(tasks(protocols.movielens_top_n, seeds), tasks(opposed, seeds), strict=True)
    for (seed, task), (_, contrary) in splits:
        platforms, random = task.platforms(50), np.random.default_rng(seed)
        some = list(platforms)[:5]
        changes = {
            "permuted item ids": {name: permuted(platforms[name], random) for name in some},
            "opposed tastes": contrary.platforms(50),
            "5 users": dict(list(task.platforms(1200).items())[:5]),
        }
        rows["epsilon 0.1, all platforms"].append(together(platforms, seed, epsilon=0.1))
        for label, changed in changes.items():
            odd = dict(zip(some, changed.values(), strict=False))
            rows[label].append(together(platforms | odd, seed, some))
    for label, found in rows.items():
        show(label, found)


if __name__ == "__main__":
    for part in (pooled, small, update, shared, harm):
        if part.__name__ in sys.argv or all(word.startswith("--") for word in sys.argv[1:]):
            part()

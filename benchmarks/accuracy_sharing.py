"""What collaboration does for the default model's errors.

python accuracy_sharing.py            # on the real data sets, as means of three splits
python accuracy_sharing.py curve      # on 5,000 to 500,000 drawn users; needs 16 GB
"""

import sys
from dataclasses import replace

import numpy as np
import population
import protocols

import kinhash as kh
from kinhash.scoring import splits

SCORED = 5  # platforms whose models are fitted for the curve; all 50 take part


def terms_for(task, **more):
    if task.train.schema.kind == "qos":
        more |= {"kind": "qos", "value_range": (0, 20), "better": "lower"}
    return kh.Agreement(items=task.train.items, **{"kind": "ratings", "value_range": (1, 5)} | more)


def errors(task, platforms, scored, terms, seed):
    """Alone, with collaboration and pooled, over the test cells of the scored platforms."""
    metric = "mae" if task.train.schema.kind == "qos" else "rmse"
    run = kh.simulate({n: p.train for n, p in platforms.items()}, terms, seed=seed, fit=False)
    tasks = {name: platforms[name] for name in scored}
    models = (
        {n: kh.Recommender().fit(p.train) for n, p in tasks.items()},
        {n: kh.Recommender().fit(p.train, prior=run.priors[n]) for n, p in tasks.items()},
        dict.fromkeys(tasks, kh.Recommender().fit(task.train)),
    )
    return [protocols.score_platforms(tasks, each)[metric] for each in models]


def everyone(task, by, seed, **more):
    platforms = task.platforms(by)
    return errors(task, platforms, platforms, terms_for(task, **more), seed)


def odd_one(task, change, seed):
    """Ten platforms, of which the first is changed and scored."""
    platforms = task.platforms(10)
    name, first = next(iter(platforms.items()))
    platforms[name] = replace(first, train=change(first.train), test=change(first.test))
    return errors(task, platforms, [name], terms_for(task), seed)


def tiny(data):
    return data.take(data.users.values[data.user] <= 100)


def opposed(data):
    return replace(data, values=6 - data.values)


def cases(seed):
    films, calls = protocols.movielens(seed), protocols.wsdream(0.05, seed)
    for count in (10, 50):
        yield f"MovieLens-1M, {count} platforms, epsilon 4", everyone(films, count, seed)
        yield (
            f"MovieLens-1M, {count} platforms, aggregate",
            everyone(films, count, seed, privacy="aggregate"),
        )
    yield "MovieLens-1M, 10 platforms, epsilon 0.1", everyone(films, 10, seed, epsilon=0.1)
    yield "A platform of 10 users among 10, epsilon 4", odd_one(films, tiny, seed)
    yield "A platform with reversed ratings among 10, epsilon 4", odd_one(films, opposed, seed)
    yield "WS-DREAM at 5%, by country, epsilon 4 (MAE)", everyone(calls, "country", seed)
    yield (
        "WS-DREAM at 5%, by country, aggregate (MAE)",
        everyone(calls, "country", seed, privacy="aggregate"),
    )


def curve(sizes):
    real = protocols.movielens().train
    for users in sizes:
        task = protocols.Task(*splits.by_pair(population.draw(real, users), 0.2, 0))
        platforms = task.platforms(50)
        yield (
            f"{users:,} users",
            errors(task, platforms, list(platforms)[:SCORED], terms_for(task), 0),
        )


def show(rows):
    print("| Case | Alone | Together | Pooled | Gain recovered |\n" + "|---" * 5 + "|")
    for name, (alone, together, pooled) in rows:
        gain = f"{(alone - together) / (alone - pooled):.0%}" if pooled < alone else ""
        print(f"| {name} | {alone:.4f} | {together:.4f} | {pooled:.4f} | {gain} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["curve"]:
        show(curve(list(map(int, sys.argv[2:])) or [5_000, 20_000, 50_000, 100_000, 500_000]))
    else:
        runs = [dict(cases(seed)) for seed in protocols.SEEDS]
        show((name, np.mean([run[name] for run in runs], axis=0)) for name in runs[0])

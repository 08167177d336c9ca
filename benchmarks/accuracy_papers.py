"""The figures in docs/papers.md. Name sections to run only those: alone, dp, aggregate, harm."""

import sys
from dataclasses import replace

import numpy as np
import protocols

import kinhash as kh
from kinhash.models.registry import model_class

WAYS = [(method, refine) for method in ("lsh", "simhash") for refine in (False, True)]
DATA = {
    "MovieLens-1M, MAE": protocols.movielens,
    "WS-DREAM at 3%, MAE": lambda seed: protocols.wsdream(0.03, seed),
    "MovieLens-1M top-N, nDCG@10": protocols.movielens_top_n,
    "Last.fm, nDCG@10": protocols.lastfm,
}
RANGES = {"ratings": (1, 5), "qos": (0, 20), "implicit": None}


def show(*cells):
    print("| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells) + " |")


def label(method, refine):
    return f"`{model_class(method).__name__}({'refine=True' if refine else ''})`"


def figure(scores):
    return scores.get("mae", scores.get("ndcg"))


def alone():
    show("Data", "Model", "Figure", "Answered by neighbours")
    for name, load in DATA.items():
        tasks = [load(seed) for seed in protocols.SEEDS]
        for method, refine in WAYS:
            found = [t.score(model_class(method)(refine=refine).fit(t.train)) for t in tasks]
            answered = 1 - np.mean([scores["fallback"] for scores in found])
            show(name, label(method, refine), np.mean(list(map(figure, found))), f"{answered:.1%}")


def together(name, task, by, judged=None, **terms):
    """Each model alone, with the released item levels, and with the bucket profiles as well."""
    tasks, schema = task.platforms(by) if judged is None else by, task.train.schema
    for method in ("lsh", "simhash"):
        agreement = kh.Agreement(
            items=task.train.items,
            kind=schema.kind,
            value_range=RANGES[schema.kind],
            method=method,
            **terms,
        )
        priors = kh.simulate({n: t.train for n, t in tasks.items()}, agreement, fit=False).priors
        scored = {n: tasks[n] for n in judged or tasks}
        for refine in (False, True):
            figures = []
            for shared, profiles in ((False, False), (True, False), (True, True)):
                model = model_class(method)
                models = {
                    n: model(refine=refine, profiles=profiles).fit(
                        t.train, prior=priors[n] if shared else None
                    )
                    for n, t in scored.items()
                }
                figures.append(figure(protocols.score_platforms(scored, models)))
            show(name, label(method, refine), *figures)


def dp():
    together("MovieLens-1M, 10 platforms, MAE", protocols.movielens(), 10)
    together("MovieLens-1M, 50 platforms, MAE", protocols.movielens(), 50)
    together("Top-N, 10 platforms, nDCG@10", protocols.movielens_top_n(), 10)
    together("WS-DREAM at 5%, by country, MAE", protocols.wsdream(), "country")


def aggregate():
    terms = {"privacy": "aggregate"}
    together("MovieLens-1M, 10 platforms, MAE", protocols.movielens(), 10, **terms)
    together("WS-DREAM at 5%, by country, MAE", protocols.wsdream(), "country", **terms)


def harm():
    task = protocols.movielens()
    together("Epsilon 0.1, 10 platforms", task, 10, epsilon=0.1)
    tasks = task.platforms(10)
    first = next(iter(tasks))
    own = tasks[first]
    flipped = [replace(part, values=6 - part.values) for part in (own.train, own.test)]
    opposed = tasks | {first: replace(own, train=flipped[0], test=flipped[1])}
    together("A platform of opposite tastes", task, opposed, [first])
    users = own.train.trimmed().users.values
    for at in range(10):
        few = [
            d.take(np.isin(d.users.values[d.user], users[3 * at : 3 * at + 3]))
            for d in (own.train, own.test)
        ]
        tasks[f"tiny-{at}"] = replace(own, train=few[0], test=few[1])
    del tasks[first]
    together("Ten platforms of 3 users", task, tasks, [f"tiny-{at}" for at in range(10)])


if __name__ == "__main__":
    for section in (alone, dp, aggregate, harm):
        if section.__name__ in (sys.argv[1:] or [section.__name__]):
            print(f"\n{section.__name__}")
            if section is not alone:
                show("Data", "Model", "Alone", "Item levels", "With bucket profiles")
            section()

"""The splits on which every accuracy figure is measured.

    task = protocols.movielens(seed=0)
    task.score(kinhash.Recommender().fit(task.train))     # {"mae": ..., "rmse": ..., ...}

Choose constants on `task.validation()`, which never touches the test cells.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kinhash.data import datasets
from kinhash.data.interactions import Interactions, Schema
from kinhash.evaluation import wsdream as qos
from kinhash.evaluation.platforms import by_attribute
from kinhash.models import held_out
from kinhash.scoring import splits

SEEDS = (0, 1, 2)
# For differences of under 1%, which three splits cannot tell from chance.
MORE_SEEDS = range(100, 112)

_load = cache(datasets.load)


@dataclass(frozen=True, eq=False)
class Task:
    """Training and test events over the same ids, and the data set's attribute tables."""

    train: Interactions
    test: Interactions
    users: object = None
    items: object = None

    def validation(self, seed=0):
        """The same task within the training rows, with a tenth of them held out."""
        train, test = splits.by_pair(self.train, 0.1, seed + 1000)
        return replace(self, train=train, test=test)

    def platforms(self, by):
        """A task for each platform. `by` is their number, or a user attribute such as "country"."""
        if isinstance(by, str):
            platform, names = by_attribute(self.train.users, self.users, by)
        else:
            platform, names = splits.in_turn(self.train, by), None
        train, test = (splits.to_platforms(d, platform, names) for d in (self.train, self.test))
        nothing = self.test.take(np.arange(0))
        return {n: replace(self, train=train[n], test=test.get(n, nothing)) for n in train}

    def scores(self, model):
        """Each metric of a fitted model, as a `Score` that can give intervals."""
        if self.test.schema.kind == "implicit":
            found = held_out.lists(model, self.test)
            return {"ndcg": found.ndcg, "recall": found.recall, "fallback": found.fallback}
        return vars(held_out.errors(model, self.test))

    def score(self, model):
        """Each metric of a fitted model, as a number."""
        return {name: score.value for name, score in self.scores(model).items()}


def score_platforms(tasks, models):
    """Each metric over all platforms' test events, each answered by its platform's model."""
    first, *rest = (task.scores(models[name]) for name, task in tasks.items())
    return {name: sum((one[name] for one in rest), first[name]).value for name in first}


def movielens(seed=0):
    """MovieLens-1M, each rating in the training set with probability 0.8."""
    return _random("ml-1m", seed)


def movielens_top_n(seed=0):
    """The same split's ratings of 4 and 5, as implicit data."""
    task = movielens(seed)
    train, test = (_clicks(d.take(d.values[:, 0] >= 4)) for d in (task.train, task.test))
    return replace(task, train=train, test=test)


def lastfm(seed=0):
    """Last.fm, with each user's artists counting 1."""
    task = _random("lastfm", seed)
    return replace(task, train=_clicks(task.train), test=_clicks(task.test))


def itm_rec(seed=0):
    """ITM-Rec. The overall rating is scored; a repeated pair stays on one side."""
    return _random("itm-rec", seed)


def movielens_100k():
    """The official `u1` split, whose test set is the first 20,000 lines of `u.data`."""
    found = _load("ml-100k")
    early = np.arange(len(found.data)) < 20_000
    train, test = found.data.take(~early).ordered, found.data.take(early).ordered
    return Task(train, test, found.users, found.items)


def wsdream(density=0.05, seed=0, name="wsdream"):
    """WS-DREAM's response times. For throughput use "wsdream-tp"; its sample allows under 5%."""
    found = _load(name)
    data = qos.answered(found.data)
    train, test = splits.by_density(data, density, seed, qos.USERS * qos.SERVICES)
    return Task(train, test, found.users, found.items)


def _random(name, seed):
    found = _load(name)
    return Task(*splits.by_pair(found.data, 0.2, seed), found.users, found.items)


def _clicks(data):
    return replace(data, values=np.ones((len(data), 1)), schema=Schema("implicit"))

"""What a paper's experiments consist of, how a point of them is measured, and their numbers."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.models.base import Model
from kinhash.scoring.intervals import Estimate
from kinhash.scoring.splits import Split

COLUMNS = ("sweep", "x", "repeat", "method", "metric", "value")

_REQUESTS = 15  # timed for each model


class Point(NamedTuple):
    """One point of a sweep: the sizes of its data, and the methods that are compared on it."""

    sweep: str
    x: int
    users: int
    items: int
    methods: Mapping[str, Callable[..., Model[Any]]]


class Finding(NamedTuple):
    """Whether the numbers bear something out, and which numbers."""

    held: bool
    evidence: str


@dataclass(frozen=True, eq=False)
class Measurements:
    """Every figure of every repeat, as a frame of `COLUMNS`."""

    frame: pl.DataFrame

    def methods(self, sweep: str, metric: str) -> list[str]:
        """The methods that were measured so, in their order."""
        found = self.frame.filter(sweep=sweep, metric=metric)
        return found["method"].unique(maintain_order=True).to_list()

    def table(self, sweep: str, method: str, metric: str) -> tuple[Ints, Floats]:
        """The sweep's points, and the figures as points x repeats."""
        found = self.frame.filter(sweep=sweep, method=method, metric=metric).sort("x", "repeat")
        points = found["x"].unique().sort().to_numpy()
        return points, found["value"].to_numpy().reshape(len(points), -1)

    def summary(self) -> pl.DataFrame:
        """Each figure's mean over the repeats, with its 95% interval."""
        keys = ["sweep", "x", "method", "metric"]
        groups = self.frame.group_by(keys, maintain_order=True).agg("value").iter_rows()
        rows = [(*key, *Estimate.of_repeats(values)) for *key, values in groups]
        return pl.DataFrame(rows, [*keys, *Estimate._fields], orient="row").fill_nan(None)


@dataclass(frozen=True)
class Paper:
    """A paper's data, experiments, figures and claims."""

    dataset: str
    kind: str
    events: int  # A copy of the data set with fewer is a sample.
    repeats: int
    points: Callable[[int, int, bool], list[Point]]  # given the users and items, and `quick`
    split: Callable[..., Split]  # of a point's data, given `seed=`
    score: Callable[[Model[Any], Interactions, Point], dict[str, float]]  # on the test events
    figures: dict[str, list[tuple[str, str]]]  # by title, each panel's sweep and metric
    labels: dict[str, str]  # of the sweeps and metrics
    claims: Callable[[Measurements], dict[str, dict[str, Finding]]]  # by figure and text

    def measure(self, data: Interactions, seed: int, job: tuple[int, Point]) -> list[Any]:
        """The rows of one repeat at one point. Every method gets the same data and split."""
        (repeat, point), rows = job, []
        seed += repeat
        train, test = self.split(subset(data, point.users, point.items, seed), seed=seed)
        for name, make in point.methods.items():
            model = make(seed=seed)
            figures = _timed_fit(model, train) | self.score(model, test, point)
            rows += [(point.sweep, point.x, repeat, name, *figure) for figure in figures.items()]
        return rows


def subset(data: Interactions, users: int, items: int, seed: int) -> Interactions:
    """The events of some users and items at random. With one seed, larger subsets hold smaller."""
    random = np.random.default_rng([seed, 1])
    some_users = data.users.take(random.permutation(len(data.users)) < users)
    return data.over(some_users, data.items.take(random.permutation(len(data.items)) < items))


def within(sizes: Sequence[int], available: int) -> list[int]:
    """The sizes of a sweep, scaled down if there are not enough users or items."""
    scale = min(1, available / max(sizes))
    return sorted({max(1, round(size * scale)) for size in sizes})


def _timed_fit(model: Model[Any], train: Interactions) -> dict[str, float]:
    """The seconds to fit the model, and the median milliseconds to recommend one item.

    Both are processor time, which depends little on the number of cores and on other programs.
    """
    start = time.process_time()
    model.fit(train)
    fitting, users, requests = time.process_time() - start, model.data.users.values, []
    for user in users[:: -(-len(users) // _REQUESTS)]:
        start = time.process_time()
        model.recommend(user, 1, include_seen=False)
        requests.append(time.process_time() - start)
    return {"fit_seconds": fitting, "request_ms": 1000 * float(np.median(requests))}

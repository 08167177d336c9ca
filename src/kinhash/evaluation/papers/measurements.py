"""The numbers of a paper's experiments, and what the experiments have in common."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints
from kinhash.models.base import Model
from kinhash.scoring.intervals import Estimate

_REQUESTS = 15


class Cell(NamedTuple):
    """One repeat of one point of a sweep."""

    sweep: str
    x: int
    repeat: int


# For each method, its figures by metric.
Figures = dict[str, dict[str, float]]


@dataclass(frozen=True, eq=False)
class Measurements:
    """Every figure of every repeat: a frame of sweep, x, repeat, method, metric and value."""

    frame: pl.DataFrame

    @staticmethod
    def of(cells: Sequence[Cell], figures: Sequence[Figures]) -> Measurements:
        rows = [
            (*cell, method, metric, float(value))
            for cell, by_method in zip(cells, figures, strict=True)
            for method, by_metric in by_method.items()
            for metric, value in by_metric.items()
        ]
        columns = [*Cell._fields, "method", "metric", "value"]
        return Measurements(pl.DataFrame(rows, columns, orient="row"))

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


def subset(data: Interactions, users: int, items: int, seed: int) -> Interactions:
    """The events of some users and items at random. With one seed, larger subsets hold smaller."""
    random = np.random.default_rng([seed, 1])
    chosen = (
        random.permutation(len(data.users)) < users,
        random.permutation(len(data.items)) < items,
    )
    return data.over(data.users.take(chosen[0]), data.items.take(chosen[1]))


def within(sizes: Sequence[int], available: int) -> list[int]:
    """The sizes of a sweep, scaled down if there are not enough users or items."""
    scale = min(1, available / max(sizes))
    return sorted({max(1, round(size * scale)) for size in sizes})


def timed(
    make: Callable[[], Model[Any]], train: Interactions
) -> tuple[Model[Any], dict[str, float]]:
    """A fitted model, the seconds that took, and the median milliseconds to recommend one item.

    Both are processor time, which depends little on the number of cores and on other programs.
    """
    start = time.process_time()
    model = make().fit(train)
    fitting, users, requests = time.process_time() - start, model.data.users.values, []
    for user in users[:: -(-len(users) // _REQUESTS)]:
        start = time.process_time()
        model.recommend(user, 1, include_seen=False)
        requests.append(time.process_time() - start)
    return model, {"fit_seconds": fitting, "request_ms": 1000 * float(np.median(requests))}

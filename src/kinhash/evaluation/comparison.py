"""Comparing models on held-out events."""

from __future__ import annotations

import copy
import operator
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.data.readers.events import read
from kinhash.errors import KinhashError
from kinhash.evaluation.exam import Exam, Marks, metrics_for
from kinhash.evaluation.grid import Advance, run_grid, silent
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.scoring import splits
from kinhash.scoring.intervals import Estimate, Score

_WARM_UP = 2000  # events


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` measured.

    Attributes:
        results: For each model by name, each figure with its 95% interval. Besides the metrics
            there are `fallback` and `list_fallback` (the shares of predictions and of lists that
            were not personal), `coverage`, `fit_seconds` and `answer_seconds`.
        scores: The metrics user by user, for `difference`.
    """

    results: dict[str, dict[str, Estimate]]
    scores: dict[str, dict[str, Score]]

    def __str__(self) -> str:
        with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=3, tbl_hide_dataframe_shape=True):
            return str(self.to_frame().pivot("method", index="metric", values="value"))

    def difference(self, first: str, second: str, metric: str) -> Estimate:
        """The first model's metric less the second's, with an interval over paired users."""
        for name in (first, second):
            if metric not in self.scores.get(name, ()):
                raise KinhashError(f'this comparison has no "{metric}" of "{name}"; print it')
        return self.scores[first][metric].minus(self.scores[second][metric])

    def to_frame(self) -> pl.DataFrame:
        """A Polars frame of `method`, `metric`, `value`, `low` and `high`."""
        rows = [
            (name, metric, *estimate)
            for name, figures in self.results.items()
            for metric, estimate in figures.items()
        ]
        columns = ["method", "metric", *Estimate._fields]
        return pl.DataFrame(rows, columns, orient="row").fill_nan(None)


def compare(
    data: Any,
    models: Mapping[str, Model[Any] | str] | Iterable[Model[Any] | str],
    *,
    split: str = "random",
    test: float = 0.2,
    metrics: Sequence[str] | None = None,
    n: int = 10,
    repeats: int = 3,
    seed: int = 0,
    users: Any = None,
    items: Any = None,
    executor: Executor | None = None,
    advance: Advance = silent,
) -> Comparison:
    """Fit copies of some models on the same training events, and score them on the rest.

    Args:
        data: What `read` returns, or anything that it takes.
        models: Models, which may be of your own `Model` subclass, or the names of built-in ones.
            A mapping gives them other names.
        split: "random" holds out pairs, and "time" the latest events.
        test: The share to hold out.
        metrics: Any of "rmse", "mae", "ndcg" and "recall". By default all that suit the data.
        n: The length of the lists.
        repeats: How often to split and fit.
        seed: Of the random splits.
        users: A table of users' attributes.
        items: The same for items.
        executor: Runs the fits. By default they take turns.
        advance: Told of progress, as `advance(steps, total=)`.
    """
    named = _named(models)
    whole("n", n, least=1)
    whole("repeats", repeats, least=1)
    events = read(data).ordered
    metrics = metrics_for(events.schema.kind, metrics)
    trial = _Trial(events, split, test, metrics, min(n, len(events.items)), users, items)
    cells = [(model, seed + repeat) for model in named.values() for repeat in range(repeats)]
    outcomes = run_grid(partial(_run, trial), cells, executor, advance)

    results, scores = {}, {}
    for at, name in enumerate(named):
        marks, fitting, answering = zip(*outcomes[at * repeats : (at + 1) * repeats], strict=True)
        scores[name] = {
            metric: reduce(operator.add, (one.scores[metric] for one in marks))
            for metric in marks[0].scores
        }
        results[name] = {metric: score.estimate() for metric, score in scores[name].items()}
        repeated = {"fit_seconds": fitting, "answer_seconds": answering}
        if "list_fallback" in scores[name]:
            repeated = {"coverage": tuple(one.coverage for one in marks)} | repeated
        results[name] |= {key: Estimate.of_repeats(values) for key, values in repeated.items()}
    return Comparison(results, scores)


@dataclass(frozen=True, eq=False)
class _Trial:
    data: Interactions
    split: str
    test: float
    metrics: list[str]
    n: int
    users: Any
    items: Any


def _run(trial: _Trial, cell: tuple[Model[Any], int]) -> tuple[Marks, float, float]:
    model, seed = copy.copy(cell[0]), cell[1]
    train, test = splits.hold_out(trial.data, trial.split, trial.test, seed)
    # A first small fit keeps compilation out of the times. It may have too little data.
    with suppress(KinhashError):
        few = splits.by_pair(train.take(np.arange(min(len(train), _WARM_UP))).trimmed())
        Exam(few.test, trial.metrics, trial.n).mark(copy.copy(model).fit(few.train))
    start = time.perf_counter()
    model.fit(train, users=trial.users, items=trial.items)
    fitted = time.perf_counter()
    marks = Exam(test, trial.metrics, trial.n).mark(model)
    return marks, fitted - start, time.perf_counter() - fitted


def _named(models: Any) -> dict[str, Model[Any]]:
    models = [models] if isinstance(models, str | Model) else models
    given = models.items() if isinstance(models, Mapping) else [(None, one) for one in models]
    named: dict[str, Model[Any]] = {}
    for name, model in given:
        model = model_class(model)() if isinstance(model, str) else model
        if not isinstance(model, Model):
            raise KinhashError(f"{model!r} is not a model; give an instance, as in Recommender()")
        name = str(name or getattr(model, "name", type(model).__name__))
        if name in named:
            raise KinhashError(f'two models are called "{name}"; pass a dict that names each')
        named[name] = model
    if not named:
        raise KinhashError("there are no models to compare; give at least one")
    return named

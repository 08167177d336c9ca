"""Comparing models on held-out events."""

import copy
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from kinhash.data.interactions import Kind
from kinhash.data.limits import whole
from kinhash.data.readers.events import read
from kinhash.errors import KinhashError
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.scoring import splits
from kinhash.scoring.intervals import Estimate, Scores, total

# Called with the steps just done, and with `total=` or `description=` when they change.
Advance: TypeAlias = Callable[..., None]

_WARM_UP = 2000  # events


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` measured.

    Attributes:
        results: For each model by name, each figure with its 95% interval. Besides the metrics
            there are `fallback` and `list_fallback` (the shares of predictions and of lists that
            were not personal), `coverage`, `fit_seconds` and `answer_seconds`. "ndcg" and "recall"
            are over items that are new to the user. Where users take items again, "ndcg_repeats"
            is over those and "ndcg_all" over both, and likewise for "recall".
        scores: The metrics user by user, for `difference`.
        split: "time", "last" or "random"; or "given", for a table of test events.
    """

    results: dict[str, dict[str, Estimate]]
    scores: dict[str, Scores]
    split: str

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


def silent(*_: object, **__: object) -> None:
    """The `Advance` that shows nothing."""


def compare(
    data: Any,
    models: Mapping[str, Model[Any] | str] | Iterable[Model[Any] | str],
    *,
    split: str | None = None,
    test: Any = None,
    baselines: bool = True,
    metrics: Sequence[str] | None = None,
    n: int = 10,
    repeats: int | None = None,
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
        split: "time" holds out the latest events, "last" each user's last item or basket, and
            "random" pairs. By default the first of these that the data allows.
        test: The share to hold out: 0.2 of the events, or for "last" all of the users. Or a last
            stretch of time, such as "30d". Or the test events, as anything that `read` takes.
        baselines: On implicit data, add best sellers, the user's most-bought and item kNN.
        metrics: Any of "rmse", "mae", "ndcg" and "recall". By default all that suit the data.
        n: The length of the lists.
        repeats: How often to split and fit. By default 3 for random splits, and otherwise 1.
        seed: Of the random splits.
        users: A table of users' attributes.
        items: The same for items.
        executor: Runs the fits. By default they take turns.
        advance: Told of progress, as `advance(steps, total=)`.
    """
    named = _named(models)
    whole("n", n, least=1)
    events = read(data).ordered
    kind = events.schema.kind
    if baselines and kind == "implicit":
        named |= {name: model_class(name)() for name in held_out.RULES[kind] if name not in named}
    how, first = splits.as_asked(events, split, test, seed)
    usual = 3 if how == "random" else 1
    repeats = whole("repeats", usual if repeats is None else repeats, least=1)
    others = [splits.as_asked(events, split, test, seed + at)[1] for at in range(1, repeats)]
    metrics = _metrics(kind, metrics, held_out.has_repeats(*first))
    work = partial(_run, metrics, min(n, len(first.test.items)), {"users": users, "items": items})
    outcomes = run_all(work, list(product(named.values(), [first, *others])), executor, advance)

    results, scores = {}, {}
    for at, name in enumerate(named):
        scored, figures = zip(*outcomes[at * repeats : (at + 1) * repeats], strict=True)
        scores[name] = total(scored)
        results[name] = {metric: score.estimate() for metric, score in scores[name].items()}
        results[name] |= {key: Estimate.of_repeats(f[key] for f in figures) for key in figures[0]}
    return Comparison(results, scores, how)


def run_all(
    work: Callable[[Any], Any], jobs: Sequence[Any], executor: Executor | None, advance: Advance
) -> list[Any]:
    """Without an executor, jobs take turns, so that each has all threads and can be timed."""
    results = []
    advance(0, total=len(jobs))
    for result in executor.map(work, jobs) if executor else map(work, jobs):
        results.append(result)
        advance(1)
    return results


def _run(
    metrics: list[str], n: int, tables: dict[str, Any], job: tuple[Model[Any], splits.Split]
) -> tuple[Scores, dict[str, float]]:
    """One model's scores on one split, and the figures that have no users behind them."""
    model, (train, test) = copy.copy(job[0]), job[1]
    # A first small fit keeps compilation out of the times. It may have too little data.
    with suppress(KinhashError):
        few = splits.by_pair(train.take(np.arange(min(len(train), _WARM_UP))).trimmed())
        held_out.scores(copy.copy(model).fit(few.train), few.test, metrics, n)
    start = time.perf_counter()
    model.fit(train, **tables)
    fitted = time.perf_counter()
    scores = held_out.scores(model, test, metrics, n)
    times = {"fit_seconds": fitted - start, "answer_seconds": time.perf_counter() - fitted}
    coverage = {"coverage": scores.pop("coverage").value} if "coverage" in scores else {}
    return scores, coverage | times


def _metrics(kind: Kind, asked: Sequence[str] | None, repeats: bool) -> list[str]:
    """The metrics asked for, or all that suit the data, with those over `repeats` if it has any."""
    known = held_out.ERRORS + held_out.LISTS
    for metric in asked or ():
        if metric not in known:
            raise KinhashError(f'there is no metric "{metric}"; choose from: {", ".join(known)}')
        if metric in held_out.ERRORS:
            held_out.check_values(kind)
    asked = asked or (held_out.LISTS if kind == "implicit" else known)
    return [metric + end for end in (held_out.SUFFIXES if repeats else [""]) for metric in asked]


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

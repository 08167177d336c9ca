"""A test set, with the metrics by which every model is scored on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from kinhash.data.interactions import Interactions, Kind
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Mask
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.scoring.intervals import Score

Scores: TypeAlias = dict[str, Score]

ERRORS, LISTS = ("rmse", "mae"), ("ndcg", "recall", "hits")

# What ends the name of a list metric, and the items that it is over.
_SUFFIXES: dict[str, held_out.Among] = {"": "new", "_repeats": "repeats", "_all": "all"}
# A list costs a pass over the catalogue, and more users than this hardly narrow an interval.
_MOST_LISTS = 20_000


@dataclass(frozen=True, eq=False)
class Task:
    """What to ask of a model. The first value is the one that is judged."""

    test: Interactions
    metrics: Sequence[str]
    n: int = 10

    def score(self, model: Model[Any], part: Interactions | None = None) -> tuple[Scores, float]:
        """A fitted model's scores on the test events or a `part` of them, and its coverage."""
        part = self.test if part is None else part
        found: Scores = {}
        coverage = np.nan
        if asked := [metric for metric in ERRORS if metric in self.metrics]:
            errors = vars(held_out.errors(model, part))
            found |= {name: errors[name] for name in (*asked, "fallback")}
        for suffix, among in _SUFFIXES.items():
            if asked := [metric for metric in LISTS if metric + suffix in self.metrics]:
                sample, liked = part.take(self._listed[part.user]), held_out.mean_value(self.test)
                lists = held_out.lists(model, sample, self.n, liked, among)
                found |= {metric + suffix: getattr(lists, metric) for metric in asked}
                if among == "new":
                    found["list_fallback"], coverage = lists.fallback, lists.coverage
        return found, coverage

    @cached_property
    def _listed(self) -> Mask:
        """The users who get a list: all, or a sample that depends on their ids alone."""
        share = _MOST_LISTS / np.count_nonzero(self.test.pairs.lengths)
        return self.test.users.hashes / 2.0**64 <= share


def total(parts: Sequence[Scores]) -> Scores:
    """Each metric over the cases of several platforms or splits."""
    return {key: sum((part[key] for part in parts[1:]), score) for key, score in parts[0].items()}


def metrics_for(kind: Kind, asked: Sequence[str] | None, repeats: bool) -> list[str]:
    """The metrics asked for, or all that suit the data, with those over `repeats` if it has any."""
    for metric in asked or ():
        if metric not in ERRORS + LISTS:
            choices = ", ".join(ERRORS + LISTS)
            raise KinhashError(f'there is no metric "{metric}"; choose from: {choices}')
        if metric in ERRORS:
            held_out.check_values(kind)
    metrics = asked or (LISTS if kind == "implicit" else ERRORS + LISTS)
    return [metric + suffix for suffix in (_SUFFIXES if repeats else [""]) for metric in metrics]


def label(figure: str, n: int = 10) -> str:
    """A figure's name for people."""
    if figure in ERRORS:
        return figure.upper()
    metric = figure.partition("_")[0]
    names = {
        "ndcg": f"nDCG@{n}",
        "recall": f"recall@{n}",
        "hits": f"hit rate@{n}",
        "list": "fallback",
    }
    return names.get(metric, metric)

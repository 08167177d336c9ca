"""A test set, with the questions that every model is asked about it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions, Kind
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Mask
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.scoring.intervals import Score

ERRORS, LISTS = ("rmse", "mae"), ("ndcg", "recall")

# A list costs a pass over the catalogue, and more users than this hardly narrow an interval.
_MOST_LISTS = 20_000


@dataclass(frozen=True, eq=False)
class Marks:
    """A model's scores by metric, and the share of the catalogue in its lists."""

    scores: dict[str, Score] = field(default_factory=dict)
    coverage: float = np.nan


@dataclass(frozen=True, eq=False)
class Exam:
    """What to ask of a model. The first value is the one that is judged."""

    test: Interactions
    metrics: Sequence[str]
    n: int = 10

    def mark(self, model: Model[Any], part: Interactions | None = None) -> Marks:
        """Score a fitted model on the test events, or on a `part` of them."""
        part = self.test if part is None else part
        found: dict[str, Score] = {}
        coverage = np.nan
        if any(metric in ERRORS for metric in self.metrics):
            errors = held_out.errors(model, part)
            found |= {"rmse": errors.rmse, "mae": errors.mae, "fallback": errors.fallback}
        if any(metric in LISTS for metric in self.metrics):
            sample = part.take(self.test.kept(_sampled)[part.user])
            lists = held_out.lists(model, sample, self.n, self.test.kept(held_out.mean_value))
            found |= {"ndcg": lists.ndcg, "recall": lists.recall, "list_fallback": lists.fallback}
            coverage = lists.coverage
        unasked = {*ERRORS, *LISTS} - set(self.metrics)
        return Marks({name: one for name, one in found.items() if name not in unasked}, coverage)


def _sampled(test: Interactions) -> Mask:
    """The users who get a list: all, or a sample that depends on their ids alone."""
    share = _MOST_LISTS / np.count_nonzero(test.pairs.lengths)
    return test.users.hashes / 2.0**64 <= share


def metrics_for(kind: Kind, asked: Sequence[str] | None) -> list[str]:
    """The metrics asked for, or all that suit the data."""
    for metric in asked or ():
        if metric not in ERRORS + LISTS:
            choices = ", ".join(ERRORS + LISTS)
            raise KinhashError(f'there is no metric "{metric}"; choose from: {choices}')
        if metric in ERRORS:
            held_out.check_values(kind)
    return list(asked or (LISTS if kind == "implicit" else ERRORS + LISTS))


def label(figure: str, n: int = 10) -> str:
    """A figure's name for people."""
    if figure in ERRORS:
        return figure.upper()
    names = {"ndcg": f"nDCG@{n}", "recall": f"recall@{n}", "list_fallback": "fallback"}
    return names.get(figure, figure.removesuffix("_seconds"))

"""What each platform gains: alone, with collaboration, and as if all data were pooled."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.evaluation.exam import ERRORS, Exam
from kinhash.federation.home import unfitted
from kinhash.federation.simulation import Run, simulate
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import each
from kinhash.models.base import Model
from kinhash.protocol.agreement import Agreement
from kinhash.scoring import splits
from kinhash.scoring.intervals import Estimate, Score

Scores: TypeAlias = dict[str, Score]

_METRICS = {"ratings": ("rmse", "ndcg"), "implicit": ("ndcg",), "qos": ("mae",)}


@dataclass(frozen=True)
class Gain:
    """One metric three ways. Changes are shares of `alone`, and positive where they are better."""

    alone: float
    together: float
    pooled: float
    change: Estimate
    pooled_change: float


@dataclass(frozen=True)
class Platform:
    """One platform's gains by metric, or those of all platforms."""

    name: str
    users: int
    gains: dict[str, Gain]
    bytes_sent: int


@dataclass(frozen=True, eq=False)
class Study:
    """One simulated run, judged on held-out events."""

    run: Run
    metrics: tuple[str, ...]
    platforms: list[Platform]
    overall: Platform
    # For a paper's method: its change against the default model fitted alone, by metric.
    against_default: dict[str, Estimate]


@dataclass(frozen=True, eq=False)
class Scenario:
    """Users divided among platforms, with some of their events held out.

    Attributes:
        split: The training and test events, over the same ids.
        platform: Each user's platform, as a position in `names`.
        names: The platforms' names.
        seed: Of the noise.
        users: A table of all users' attributes. Each platform sees its own users' rows.
        items: A table of items' attributes.
        executor: Runs the fits.
    """

    split: splits.Split
    platform: Ints
    names: list[str]
    seed: int = 0
    users: Attributes | None = None
    items: Attributes | None = None
    executor: Executor | None = None

    @cached_property
    def training(self) -> dict[str, Interactions]:
        """What each platform holds."""
        parts = splits.to_platforms(self.split.train, self.platform, self.names)
        if len(parts) < 2:
            raise KinhashError("collaboration needs at least two platforms with events")
        return {name: part.trimmed() for name, part in parts.items()}

    @cached_property
    def _tests(self) -> dict[str, Interactions]:
        parts = splits.to_platforms(self.split.test, self.platform, self.names)
        if not (parts := {name: part for name, part in parts.items() if name in self.training}):
            raise KinhashError("no platform has enough events to both train and test on")
        return parts

    @cached_property
    def _exam(self) -> Exam:
        return Exam(self.split.test, _METRICS[self.split.test.schema.kind])

    @cached_property
    def _unshared(self) -> dict[tuple[str, bool], Scores]:
        """Scores alone and pooled, by model. They are the same under every privacy setting."""
        return {}

    def study(self, terms: Agreement) -> Study:
        """Simulate a sync under these terms, and compare its models with those fitted without."""
        run = simulate(
            self.training,
            terms,
            self.seed,
            users=self.users,
            items=self.items,
            executor=self.executor,
        )
        together = self._scores(run.models)
        alone, pooled = (self._without_sharing(terms, pool) for pool in (False, True))
        metrics, sent = tuple(self._exam.metrics), run.bytes_sent

        def judged(name: str, users: Ints, size: int) -> Platform:
            three = {m: [s[m].among(users) for s in (alone, together, pooled)] for m in metrics}
            return Platform(name, len(users), {m: _gain(m, *three[m]) for m in metrics}, size)

        platforms = [
            judged(name, np.flatnonzero(self.platform == at), sent[name])
            for at, name in enumerate(self.names)
            if name in self.training
        ]
        overall = judged("all", np.arange(len(self.platform)), sum(sent.values()))
        against_default = {}
        if terms.method != "factors":
            default = self._without_sharing(Agreement(seed=terms.seed), False)
            against_default = {m: _change(m, default[m], together[m]) for m in metrics}
        return Study(run, metrics, platforms, overall, against_default)

    def _without_sharing(self, terms: Agreement, pool: bool) -> Scores:
        key = repr(unfitted(terms)), pool
        if key not in self._unshared:
            fit = partial(_fit, replace(terms, items=None), self.items)
            if pool:
                models = dict.fromkeys(self.training, fit((self.split.train, self.users)))
            else:
                own = [(self.training[name], self._own_users(name)) for name in self.training]
                models = dict(zip(self.training, each(fit, own, self.executor), strict=True))
            self._unshared[key] = self._scores(models)
        return self._unshared[key]

    def _own_users(self, name: str) -> Attributes | None:
        if self.users is None:
            return None
        everyone = self.split.train.users
        return self.users.without(everyone.take(self.platform != self.names.index(name)))

    def _scores(self, models: Mapping[str, Model[Any]]) -> Scores:
        """Each platform's model answers for that platform's users."""
        marks = (self._exam.mark(models[name], test).scores for name, test in self._tests.items())
        return reduce(lambda a, b: {key: a[key] + b[key] for key in a}, marks)


def _fit(
    terms: Agreement, items: Attributes | None, own: tuple[Interactions, Attributes | None]
) -> Model[Any]:
    return unfitted(terms).fit(own[0], users=own[1], items=items)


def _gain(metric: str, alone: Score, together: Score, pooled: Score) -> Gain:
    change, best = (_change(metric, alone, other) for other in (together, pooled))
    return Gain(alone.value, together.value, pooled.value, change, best.value)


def _change(metric: str, before: Score, after: Score) -> Estimate:
    better = before.minus(after) if metric in ERRORS else after.minus(before)
    return better.times(1 / before.value if before.value else np.nan)

"""What each platform gains: alone, with collaboration, and as if all data were pooled."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.evaluation.splitting import split_as_asked
from kinhash.evaluation.task import ERRORS, Scores, Task, total
from kinhash.federation.home import unfitted
from kinhash.federation.simulation import Run, simulate
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import each
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.protocol.agreement import Agreement
from kinhash.scoring import splits
from kinhash.scoring.intervals import Estimate, Score

_METRICS = {"ratings": ["rmse", "ndcg"], "implicit": ["ndcg"], "qos": ["mae"]}


@dataclass(frozen=True)
class Gain:
    """One metric four ways. Changes are shares of `alone`, and positive where they are better."""

    rule: float  # under the best simple rule, with nothing shared
    alone: float
    together: float
    pooled: float
    margins: dict[str, float]  # half the width of each of those figures' 95% intervals
    change: Estimate
    pooled_change: float
    pooling_helps: bool  # clearly
    over_rule: Estimate  # of `together`, as a share of `rule`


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
    metrics: list[str]
    platforms: list[Platform]
    overall: Platform
    # The rest are by metric, over all platforms.
    rules: dict[str, dict[str, float]]  # each simple rule's figure, the best first
    hit_rates: dict[str, Gain]  # the share of users whose list holds an item that they then took
    against_default: dict[str, Estimate]  # a paper's method, against the default model alone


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
    how: str = "random"  # the split's name

    @staticmethod
    def of(
        data: Interactions, platform: Ints, names: list[str], how: str | None, test: Any, seed: int
    ) -> Scenario:
        """With the split that a caller asks for. Users who are not in `data` have no platform."""
        how, parts = split_as_asked(data, how, test, seed)
        split = splits.Split(*(part.over(data.users) for part in parts))
        return Scenario(split, platform, names, seed, how=how)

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
    def _metrics(self) -> list[str]:
        repeats = ["ndcg_repeats"] if held_out.has_repeats(*self.split) else []
        return _METRICS[self.split.test.schema.kind] + repeats

    @cached_property
    def _hits(self) -> dict[str, str]:
        """The hit rate that goes with each metric of lists."""
        return {m: m.replace("ndcg", "hits") for m in self._metrics if m not in ERRORS}

    @cached_property
    def _task(self) -> Task:
        return Task(self.split.test, [*self._metrics, *self._hits.values()])

    @cached_property
    def _rules(self) -> dict[str, Scores]:
        rules = held_out.RULES[self.split.test.schema.kind]
        return {rule: self._alone(model_class(rule)()) for rule in rules}

    @cached_property
    def _unshared(self) -> dict[tuple[str, bool], Scores]:
        """Scores alone and pooled, by model. They are the same under every privacy setting."""
        return {}

    def study(self, terms: Agreement) -> Study:
        """Simulate a sync under these terms, and compare its models with those fitted without."""
        tables: dict[str, Any] = {"users": self.users, "items": self.items}
        run = simulate(self.training, terms, self.seed, executor=self.executor, **tables)
        together, metrics, sent = self._scores(run.models), self._metrics, run.bytes_sent
        alone, pooled = (self._without_sharing(terms, pool) for pool in (False, True))
        rules = {metric: self._best_first(metric) for metric in metrics}
        everyone = np.arange(len(self.platform))

        def gain(metric: str, users: Ints, ranked_by: str) -> Gain:
            ways = self._rules[next(iter(rules[ranked_by]))], alone, together, pooled
            return _gain(metric, *(scores[metric].among(users) for scores in ways))

        def judged(name: str, users: Ints, size: int) -> Platform:
            customers = np.count_nonzero(~self.split.train.users.guests[users])
            return Platform(name, int(customers), {m: gain(m, users, m) for m in metrics}, size)

        platforms = [
            judged(name, np.flatnonzero(self.platform == at), sent[name])
            for at, name in enumerate(self.names)
            if name in self.training
        ]
        overall = judged("all", everyone, sum(sent.values()))
        hit_rates = {metric: gain(hits, everyone, metric) for metric, hits in self._hits.items()}
        against_default = {}
        if terms.method != "factors":
            default = self._without_sharing(Agreement(seed=terms.seed), False)
            against_default = {m: _change(m, default[m], together[m]) for m in metrics}
        return Study(run, metrics, platforms, overall, rules, hit_rates, against_default)

    def _best_first(self, metric: str) -> dict[str, float]:
        figures = [(rule, scores[metric].value) for rule, scores in self._rules.items()]
        return dict(sorted(figures, key=lambda pair: pair[1], reverse=metric not in ERRORS))

    def _without_sharing(self, terms: Agreement, pool: bool) -> Scores:
        model = unfitted(terms)
        if (key := (repr(model), pool)) not in self._unshared:
            if pool:
                model.fit(self.split.train, users=self.users, items=self.items)
                self._unshared[key] = self._scores(dict.fromkeys(self._tests, model))
            else:
                self._unshared[key] = self._alone(model)
        return self._unshared[key]

    def _alone(self, model: Model[Any]) -> Scores:
        own = [(self.training[name], self._own_users(name)) for name in self._tests]
        models = each(partial(_fit, model, self.items), own, self.executor)
        return self._scores(dict(zip(self._tests, models, strict=True)))

    def _own_users(self, name: str) -> Attributes | None:
        if self.users is None:
            return None
        everyone = self.split.train.users
        return self.users.without(everyone.take(self.platform != self.names.index(name)))

    def _scores(self, models: Mapping[str, Model[Any]]) -> Scores:
        """Each platform's model answers for that platform's users."""
        return total([self._task.score(models[n], test)[0] for n, test in self._tests.items()])


def _fit(
    model: Model[Any], items: Attributes | None, own: tuple[Interactions, Attributes | None]
) -> Model[Any]:
    return replace(model).fit(own[0], users=own[1], items=items)


def _gain(metric: str, rule: Score, alone: Score, together: Score, pooled: Score) -> Gain:
    ways = {"rule": rule, "alone": alone, "together": together, "pooled": pooled}
    pooling = _change(metric, alone, pooled)
    return Gain(
        **{way: score.value for way, score in ways.items()},
        margins={way: score.estimate().high - score.value for way, score in ways.items()},
        change=_change(metric, alone, together),
        pooled_change=pooling.value,
        pooling_helps=pooling.low > 0,
        over_rule=_change(metric, rule, together),
    )


def _change(metric: str, before: Score, after: Score) -> Estimate:
    better = before.minus(after) if metric in ERRORS else after.minus(before)
    return better.times(1 / before.value if before.value else np.nan)

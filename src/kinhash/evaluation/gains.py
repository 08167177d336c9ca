"""What each platform gains: alone, with collaboration, and as if all data were pooled."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.evaluation.platforms import Division
from kinhash.federation.home import unfitted
from kinhash.federation.platforms import own_users, tables_of
from kinhash.federation.simulation import Run, simulate
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import each
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.models.held_out import ERRORS
from kinhash.models.registry import model_class
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import LAST_DATE, day_of
from kinhash.scoring import splits
from kinhash.scoring.intervals import Estimate, Score, Scores, total

_METRICS = {"ratings": ["rmse", "ndcg"], "implicit": ["ndcg"], "qos": ["mae"]}


@dataclass(frozen=True)
class Gain:
    """One metric four ways. Changes are shares of `alone`, and positive where they are better."""

    tested: int  # users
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
    against_default: dict[str, Estimate]  # a paper's method, against the default model alone
    warnings: list[str]  # what in the data limits the study, in words


class Simulation:
    """Platforms with some of their events held out, on which any terms can be studied.

    `split` and `test` are as for `compare`. Of the `users`' attributes, each platform sees its own.
    """

    def __init__(
        self,
        division: Division,
        split: str | None = None,
        test: Any = None,
        seed: int = 0,
        users: Attributes | None = None,
        items: Attributes | None = None,
        executor: Executor | None = None,
    ) -> None:
        data, self._platform, self._names = division
        self._seed, self._users, self._items, self._executor = seed, users, items, executor
        self.how, parts = splits.as_asked(data, split, test, seed)
        # A test table may have users who are not in the data, and so on no platform.
        self.train, tested = (part.over(data.users) for part in parts)
        trained = np.isin(self._platform, self._platform[self.train.user])
        self.test = tested.take(trained[tested.user]).ordered
        held, self._tests = (
            splits.to_platforms(events, self._platform, self._names)
            for events in (self.train, self.test)
        )
        self._held = {name: events.trimmed() for name, events in held.items()}
        if len(held) < 2:
            raise KinhashError("collaboration needs at least two platforms with events")
        if not self._tests:
            raise KinhashError("no platform has enough events to both train and test on")
        self._own_users = own_users(tables_of(users, self._held), self._held)
        repeats = ["ndcg_repeats"] if held_out.has_repeats(self.train, self.test) else []
        self._metrics = _METRICS[data.schema.kind] + repeats
        self._score = partial(held_out.scores, test=self.test, asked=self._metrics)
        self._unshared: dict[tuple[str, bool], Scores] = {}

    @property
    def tested(self) -> str:
        """The test events in words, with their dates if the split is by time."""
        words, times = splits.HELD_OUT[self.how], self.test.times
        if self.how == "time" and 0 <= times.min() <= times.max() < LAST_DATE:
            return f"{words}, from {day_of(times.min())} to {day_of(times.max())}"
        return words

    def study(self, terms: Agreement) -> Study:
        """Simulate a sync under these terms, and compare its models with those fitted without."""
        tables: dict[str, Any] = {"users": self._users, "items": self._items}
        run = simulate(self._held, terms, self._seed, executor=self._executor, **tables)
        together, metrics, sent = self._scores(run.models), self._metrics, run.bytes_sent
        alone, pooled = (self._without_sharing(unfitted(terms), pool) for pool in (False, True))
        names = held_out.RULES[self.test.schema.kind]
        rules = {name: self._without_sharing(model_class(name)()) for name in names}
        ranked = {metric: _best_first(metric, rules) for metric in metrics}

        def judged(name: str, users: Ints, size: int) -> Platform:
            gains = {}
            for metric, best_first in ranked.items():
                ways = rules[next(iter(best_first))], alone, together, pooled
                gains[metric] = _gain(metric, *(scores[metric].among(users) for scores in ways))
            return Platform(name, int(np.sum(~self.train.users.guests[users])), gains, size)

        everyone = np.arange(len(self._platform))
        platforms = [
            judged(name, everyone[self._platform == self._names.index(name)], sent[name])
            for name in self._held
        ]
        overall = judged("all", everyone, sum(sent.values()))
        against_default = {}
        if terms.method != "factors":
            default = self._without_sharing(unfitted(Agreement(seed=terms.seed)))
            against_default = {m: _change(m, default[m], together[m]) for m in metrics}
        return Study(run, metrics, platforms, overall, ranked, against_default, [*self._warnings()])

    def _warnings(self) -> Iterator[str]:
        if untested := ", ".join(name for name in self._names if name not in self._tests):
            yield f"These lack events to train or to test on, and were not judged: {untested}."
        if guests := np.count_nonzero(self.train.users.guests[np.unique(self.train.user)]):
            yield f"{guests:,} guests' orders were not shared, as is a node's default."
        item, platforms = self.train.item, len(self._names)
        stocked = np.unique(item.astype(np.int64) * platforms + self._platform[self.train.user])
        if (alone := np.mean(np.bincount(stocked // platforms)[item] == 1)) > 0.5:
            yield (
                f"{alone:.0%} of the events are of items that no other platform has. Only common "
                "items can gain, so check that the platforms use the same ids."
            )

    def _without_sharing(self, model: Model[Any], pool: bool = False) -> Scores:
        """A model's scores alone or pooled. They are kept, since no privacy term changes them."""
        if (key := (repr(model), pool)) not in self._unshared:
            fit = partial(_fit, model, self._items)
            if pool:
                self._unshared[key] = self._score(fit((self.train, self._users)))
            else:
                own = [(self._held[name], self._own_users.get(name)) for name in self._tests]
                models = dict(zip(self._tests, each(fit, own, self._executor), strict=True))
                self._unshared[key] = self._scores(models)
        return self._unshared[key]

    def _scores(self, models: Mapping[str, Model[Any]]) -> Scores:
        """Each platform's model answers for that platform's users."""
        return total([self._score(models[name], part=part) for name, part in self._tests.items()])


def _best_first(metric: str, rules: dict[str, Scores]) -> dict[str, float]:
    figures = [(rule, scores[metric].value) for rule, scores in rules.items()]
    return dict(sorted(figures, key=lambda pair: pair[1], reverse=metric not in ERRORS))


def _fit(
    model: Model[Any], items: Attributes | None, own: tuple[Interactions, Attributes | None]
) -> Model[Any]:
    return replace(model).fit(own[0], users=own[1], items=items)


def _gain(metric: str, rule: Score, alone: Score, together: Score, pooled: Score) -> Gain:
    ways = {"rule": rule, "alone": alone, "together": together, "pooled": pooled}
    pooling = _change(metric, alone, pooled)
    return Gain(
        tested=int(np.count_nonzero(alone.counts)),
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

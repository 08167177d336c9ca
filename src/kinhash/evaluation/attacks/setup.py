"""Who attacks, whom, with what public knowledge, and how a guess is scored."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.top_k import best

NAMED = 10

# Attacks look at this many of the most popular items, which bounds their time and memory.
_WATCHED = 5000
_DAMPING = 3


@dataclass(frozen=True)
class Findings:
    """How well one attacker does against users of other platforms.

    Attributes:
        history: Of 10 items named for a user (fewer for a short history), the share that are right.
        value_error: The mean absolute error in guessing a user's values, told which items they
            have. NaN for implicit data.
        presence: The chance of telling a run with a user from one without, told their history
            (the area under the ROC curve). 0.5 is a coin's toss.
    """

    history: float
    value_error: float
    presence: float


@dataclass(frozen=True, eq=False)
class Target:
    """One user who took part."""

    platform: str
    events: Interactions  # over the catalogue

    @property
    def items(self) -> Ints:
        return self.events.pairs.item

    @property
    def values(self) -> Floats:
        """The first value of each of `items`, NaN where there is none."""
        return self.events.pairs.values[:, 0]


@dataclass(frozen=True, eq=False)
class AttackSetup:
    """A run as one member sees it. Items' popularity and mean values count as public."""

    run: Run
    member: str
    random: np.random.Generator

    @cached_property
    def outside(self) -> dict[str, Interactions]:
        """The events with which the other platforms took part."""
        return {name: events for name, events in self.run.entered.items() if name != self.member}

    @property
    def own(self) -> Interactions:
        return self.run.entered[self.member]

    @cached_property
    def received(self) -> Ints:
        """The other members' part of the totals, with all rounds laid end to end."""
        return np.concatenate([s.total - s.vectors[self.member] for s in self.run.rounds])

    @cached_property
    def noise_variance(self) -> Floats:
        """Of each entry of `received`."""
        variances = [float(s.noise.variance - s.noise.own_variance) for s in self.run.rounds]
        return np.repeat(variances, [summed.round.size for summed in self.run.rounds])

    def contribution(self, events: Interactions) -> Ints:
        """What these users add to every round, before noise."""
        vector = np.concatenate([summed.round.contribution(events) for summed in self.run.rounds])
        events.release()
        return vector

    @cached_property
    def popularity(self) -> Floats:
        """The share of all users who have each item."""
        parts = self.run.entered.values()
        counts = sum(np.bincount(p.pairs.item, minlength=len(p.items)) for p in parts)
        return np.asarray(counts) / max(1, sum(len(part.users) for part in parts))

    @cached_property
    def watched(self) -> Ints:
        """The items that attacks look at, the most popular first."""
        return best(self.popularity, _WATCHED)

    @cached_property
    def _values(self) -> tuple[Floats, Floats, float, float]:
        parts = [events.pairs.measured() for events in self.run.entered.values()]
        item = np.concatenate([part.item for part in parts])
        values = np.concatenate([part.values[:, 0] for part in parts])
        mean, spread = (float(values.mean()), float(values.std())) if len(values) else (0.0, 0.0)
        size = len(self.popularity)
        sums, counts = np.bincount(item, values, size), np.bincount(item, minlength=size)
        return sums + _DAMPING * mean, counts + _DAMPING, mean, spread

    @property
    def item_means(self) -> Floats:
        return self._values[0] / self._values[1]

    @property
    def spread(self) -> float:
        """The standard deviation of all values."""
        return self._values[3]

    def expected_values(self, target: Target) -> Floats:
        """Other users' mean for each of a target's items. Their own value would be a giveaway."""
        sums, counts = self._values[:2]
        return (sums[target.items] - target.values) / (counts[target.items] - 1)

    def sample(self, platforms: dict[str, Interactions], count: int, most: int = 0) -> list[Target]:
        """Up to `count` users at random, or of those with at `most` so many items."""
        lengths = [events.pairs.lengths for events in platforms.values()]
        users = [np.flatnonzero((n > 0) & (n <= (most or n))) for n in lengths]
        home = np.repeat(np.arange(len(users)), [len(some) for some in users])
        user, names = np.concatenate(users), list(platforms)
        return [
            Target(names[home[at]], platforms[names[home[at]]].of_users(user[[at]]))
            for at in np.sort(self.random.permutation(len(user))[:count])
        ]

    def score(
        self, targets: list[Target], likely: list[Floats], values: list[Floats], presence: float
    ) -> Findings:
        """Judge, for each target, scores of the `watched` items and guesses of their values."""
        right, errors = [], []
        for target, scores, guesses in zip(targets, likely, values, strict=True):
            count = min(NAMED, len(target.items))
            named = self.watched[best(scores, count)]
            right.append(np.isin(named, target.items).mean())
            errors.append(np.abs(guesses - target.values)[~np.isnan(target.values)])
        error = np.concatenate(errors)
        has_values = len(error) and self.run.terms.kind != "implicit"
        return Findings(
            float(np.mean(right)), float(error.mean()) if has_values else np.nan, presence
        )

    def public_guess(self, targets: list[Target]) -> Findings:
        """What popularity and means alone tell. They are the same with a user as without."""
        likely = [self.popularity[self.watched]] * len(targets)
        return self.score(
            targets, likely, [self.expected_values(target) for target in targets], 0.5
        )


def area_under_curve(present: Floats, absent: Floats) -> float:
    """The chance that a random score of the first kind is above one of the second."""
    absent = np.sort(absent)
    below = np.searchsorted(absent, present) + np.searchsorted(absent, present, side="right")
    return float(below.mean()) / (2 * len(absent))

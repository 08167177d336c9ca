"""Who attacks, whom, with what public knowledge, and how a guess is scored."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.interactions import Interactions
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.top_k import best

_NAMED = 10  # items of each user
_WATCHED = 5000  # Attacks look at the most popular items, which bounds their time and memory.
_DAMPING = 3  # An item's mean starts from this many imagined values at the overall mean.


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


class Target(NamedTuple):
    """One user who took part."""

    platform: str
    events: Interactions  # over the catalogue
    items: Ints
    values: Floats  # the first value of each item, NaN where there is none
    expected: Floats  # other users' mean for each item; their own value would give the answer away


class Adversary:
    """A run as one member sees it. Items' popularity and mean values count as public."""

    def __init__(self, run: Run, member: str, random: np.random.Generator) -> None:
        self.run, self.member, self.random = run, member, random
        self.own: Interactions = run.entered[member]
        self.others = {name: events for name, events in run.entered.items() if name != member}
        everyone, size = [events.pairs for events in run.entered.values()], len(self.own.items)
        item = np.concatenate([pairs.item for pairs in everyone])
        users = sum(pairs.user_count for pairs in everyone)
        self.popularity = np.bincount(item, minlength=size) / max(users, 1)
        self.watched = best(self.popularity, _WATCHED)  # the most popular first

        values = np.concatenate([pairs.values[:, 0] for pairs in everyone])
        item, values = item[~np.isnan(values)], values[~np.isnan(values)]
        mean = values.mean() if len(values) else 0.0
        self.spread = float(values.std()) if len(values) else 0.0
        self._sums = np.bincount(item, values, size) + _DAMPING * mean
        self._counts = np.bincount(item, minlength=size) + _DAMPING
        self.item_means = self._sums / self._counts

    @cached_property
    def received(self) -> Ints:
        """The other members' part of the totals."""
        return self._end_to_end([s.total - s.vectors[self.member] for s in self.run.rounds])

    @cached_property
    def noise_variance(self) -> Floats:
        """Of each entry of `received`."""
        variances = [float(s.noise.variance - s.noise.own_variance) for s in self.run.rounds]
        return np.repeat(variances, [summed.round.size for summed in self.run.rounds])

    def contribution(self, events: Interactions) -> Ints:
        """What these users add to every round, before noise."""
        vectors = [summed.round.contribution(events) for summed in self.run.rounds]
        events.release()
        return self._end_to_end(vectors)

    def _end_to_end(self, vectors: list[Ints]) -> Ints:
        """All rounds as one vector. Counts of members are zeroed, as they are not users' sums."""
        for summed, vector in zip(self.run.rounds, vectors, strict=True):
            for part, block in zip(summed.round.parts, summed.round.blocks(vector), strict=True):
                if part.members:
                    block[:] = 0
        return np.concatenate(vectors)

    def sample(self, platforms: dict[str, Interactions], count: int, most: int = 0) -> list[Target]:
        """Up to `count` users at random, or of those with at `most` so many items."""
        lengths = [events.pairs.lengths for events in platforms.values()]
        users = [np.flatnonzero((n > 0) & (n <= (most or n))) for n in lengths]
        home = np.repeat(list(platforms), [len(some) for some in users])
        user, targets = np.concatenate(users), []
        for at in np.sort(self.random.permutation(len(user))[:count]):
            events = platforms[home[at]].of_users(user[[at]])
            items, values = events.pairs.item, events.pairs.values[:, 0]
            expected = (self._sums[items] - values) / (self._counts[items] - 1)
            targets.append(Target(home[at], events, items, values, expected))
        return targets

    def score(
        self, targets: list[Target], likely: list[Floats], values: list[Floats], presence: float
    ) -> Findings:
        """Judge, for each target, scores of the `watched` items and guesses of their values."""
        right, errors = [], []
        for target, scores, guesses in zip(targets, likely, values, strict=True):
            named = self.watched[best(scores, min(_NAMED, len(target.items)))]
            right.append(np.isin(named, target.items).mean())
            errors += np.abs(guesses - target.values)[~np.isnan(target.values)].tolist()
        error = np.mean(errors) if errors and self.run.terms.kind != "implicit" else np.nan
        return Findings(float(np.mean(right)), float(error), presence)

    def public_guess(self, targets: list[Target]) -> Findings:
        """What popularity and means alone tell. They are the same with a user as without."""
        likely = [self.popularity[self.watched]] * len(targets)
        return self.score(targets, likely, [target.expected for target in targets], 0.5)


def area_under_curve(present: Floats, absent: Floats) -> float:
    """The chance that a random score of the first kind is above one of the second."""
    absent = np.sort(absent)
    below = np.searchsorted(absent, present) + np.searchsorted(absent, present, side="right")
    return float(below.mean()) / (2 * len(absent))

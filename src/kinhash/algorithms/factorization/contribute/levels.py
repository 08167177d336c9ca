"""Each service's level under "aggregate": the median of its calls, or the share that it answered.

These sums are exact. Each term reads one user's calls to one service, so no sum says which services
the same user called. Recent calls weigh more, but no user's age gives them more of a mean than one
of `min_users` equal users has. A service gets fewer different sums than it has users, so that they
cannot be solved for those users' values.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.releases import Levels, LevelSum
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Part, Requests
from kinhash.rounds.terms import Dates

_MEDIAN_STEPS = 6  # of reweighting; each is one more secure sum
# A step gives two more sums of a service's values. It takes twice as many users to pay for them.
_USERS_A_STEP = 4


class _About(NamedTuple):
    """What a step of reweighting knows of each service."""

    level: Floats
    least_weight: Floats  # of a user whose calls are old, against 1 for one whose calls are new


def sum_levels(census: Census, column: int) -> Requests[Levels]:
    """The levels of a column. Reweighting turns each service's mean into its median."""
    catalogue, items = census.earlier.items, np.flatnonzero(census.allowed[:, column])
    end = census.dates.end if np.isfinite(census.dates.start) else np.inf

    def summed(link: Transform, about: _About | None, kept: bool = False) -> Requests[Levels]:
        terms = partial(_terms, link, census.dates, about)
        public: dict[str, Any] = {"column": column, "shift": link.shift or 0, "end": end}
        parts = []
        for step, name in enumerate(["weights", "values", "ages"][: 2 + kept]):
            release, make = partial(LevelSum, step=step, **public), partial(_term, step)
            parts.append(Part(f"level {name}", items, 1, make, 1, release, kept, prepare=terms))
        return Levels.of((yield parts, 0.0), catalogue)

    if column == len(census.earlier.scales):
        return (yield from summed(Transform(column), None, kept=True))
    # Every sync keeps the link of the first, so that their releases add up.
    if earlier := census.earlier.of(LevelSum, column=column):
        shift = earlier[0].shift
    else:
        least = census.earlier.scales[column].high * 1e-6  # keeps a measured 0 finite
        logs = yield from summed(Transform(column, least), None)
        shift = settings.LOG_SHIFT * float(np.exp(logs.mean))
    link = Transform(column, shift)
    means = yield from summed(link, None)
    # A service that has had its steps repeats the last one, which reveals nothing new.
    fewest = census.terms.min_users
    about = _About(means.level, (fewest - 1) / (means.weight.clip(fewest) - 1).clip(1))
    for step in range(1, _MEDIAN_STEPS):
        level = (yield from summed(link, about)).level
        goes_on = means.weight >= fewest + step * _USERS_A_STEP
        # Reweighting creeps. Twice its step is the most that cannot raise the loss.
        about = about._replace(level=about.level + 2 * goes_on * (level - about.level))
    return (yield from summed(link, about, kept=True))


def _terms(
    link: Transform, dates: Dates, about: _About | None, events: Interactions
) -> tuple[Floats, int]:
    """For each pair, the three terms of `LevelSum`; and the number of users."""
    age, fading = np.zeros(len(events)), None
    if np.isfinite(dates.start):  # A period's end says most of what follows it.
        age = dates.end - events.times
        fading = (1 - age / (dates.end - dates.start)).clip(0.01)
    value, calls = link.of_pairs(events, fading)
    weight = (calls > 0).astype(np.float64)
    if about is not None:
        level, least_weight = (array[events.pairs.item] for array in about)
        weight *= calls.clip(least_weight, 1) / (1 + np.abs(value - level) / settings.JITTER)
    days = link.of_pairs(events, fading, age / 86400)[0]
    return np.stack([weight, weight * value, weight * days]), len(events.users)


def _term(step: int, prepared: tuple[Floats, int]) -> tuple[Floats, Floats]:
    terms, users = prepared
    return terms[step], np.ones(users)

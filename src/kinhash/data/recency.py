"""How much less an old event counts than a new one."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real

import numpy as np

from kinhash.data.interactions import Interactions, Shards, latest_time
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats
from kinhash.schema import stored

_DAY = 86400
_UNITS = {
    "s second": 1,
    "min minute": 60,
    "h hour": 3600,
    "d day": _DAY,
    "w week": 7 * _DAY,
    "mo month": 30.4375 * _DAY,
    "y year": 365.25 * _DAY,
}
_SECONDS = {name: length for names, length in _UNITS.items() for name in names.split()}
_DURATION = re.compile(rf"\s*(\d+\.?\d*)\s*(?:({'|'.join(_SECONDS)})(?:(?<=\w{{3}})s)?)?\s*")
# No event fades to nothing, so a user who has been away keeps their history.
_FLOOR = 1e-6
# A wrong date must not age all other events, so the latest hundredth of them lie at most this many
# half-lives after the rest.
_MOST_AHEAD, _LATEST_SHARE = 6, 0.01


def seconds(half_life: object) -> float:
    """A duration such as "30d" or "30 days", a `timedelta`, or a number in the times' own unit."""
    length: object = half_life
    if isinstance(half_life, str) and (match := _DURATION.fullmatch(half_life.lower())):
        length = float(match[1]) * _SECONDS[match[2] or "s"]
    elif isinstance(half_life, timedelta):
        length = half_life.total_seconds()
    elif isinstance(half_life, np.timedelta64):
        length = half_life / np.timedelta64(1, "s")
    if isinstance(length, bool) or not isinstance(length, Real) or not 0 < float(length) < np.inf:
        units = ", ".join(names.split()[0] for names in _UNITS)
        raise KinhashError(f'half_life is {half_life!r}; write it as "30d", with one of: {units}')
    return float(length)


@stored("half_life", "latest", "gain")
@dataclass(frozen=True)
class Recency:
    """Halves an event's weight for each `half_life` before `latest`. Undated events weigh 1."""

    half_life: float
    latest: float
    gain: float = 1.0  # in a fit, so that the weights add up to what they are worth

    @staticmethod
    def of(data: Shards, half_life: str | float) -> Recency:
        latest, length = latest_time(data), seconds(half_life)
        if latest == -np.inf:
            raise KinhashError("half_life needs times, and the data has none; read it with time=")
        count = int(_LATEST_SHARE * sum(data.map(len))) + 1
        usual = np.sort(np.concatenate(list(data.map(_latest_times, count))))[-count:][0]
        recency = Recency(length, min(latest, float(usual) + _MOST_AHEAD * length))
        total, squares = np.sum(list(data.map(_weight_sums, recency)), axis=0)
        return replace(recency, gain=round(float(total / squares), 6))  # Kish's effective size

    def of_events(self, events: Interactions) -> Floats:
        """A weight in (0, 1] for each of the ordered events."""
        if (time := events.ordered.time) is None:
            return np.ones(len(events.ordered))
        age = np.nan_to_num(self.latest - time).clip(0)
        return np.exp2(-age / self.half_life).clip(_FLOOR)

    def in_a_fit(self, events: Interactions) -> Floats:
        """`of_events`, with the gain."""
        return self.gain * self.of_events(events)


def _latest_times(part: Interactions, count: int) -> Floats:
    times = part.times[~np.isnan(part.times)]
    return np.partition(times, -count)[-count:] if len(times) > count else times


def _weight_sums(part: Interactions, recency: Recency) -> tuple[float, float]:
    weights = recency.of_events(part)
    return weights.sum(), np.square(weights).sum()

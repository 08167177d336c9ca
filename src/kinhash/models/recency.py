"""How much less an old event counts than a new one."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from kinhash.data.arrays import Floats
from kinhash.data.interactions import Interactions, Shards, latest_time
from kinhash.errors import KinhashError

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800, "mo": 2629800, "y": 31557600}
_DURATION = re.compile(rf"\s*(\d+\.?\d*)\s*({'|'.join(_SECONDS)})\s*")
# No event fades to nothing, so a user who has been away keeps their tastes.
_FLOOR = 1e-6


def seconds(half_life: str | float) -> float:
    """A duration such as "30d", or a number in the times' own unit."""
    match = _DURATION.fullmatch(str(half_life).lower())
    length = float(match[1]) * _SECONDS[match[2]] if match else half_life
    if not isinstance(length, int | float) or not 0 < length < np.inf:
        units = ", ".join(_SECONDS)
        raise KinhashError(f'half_life is {half_life!r}; write it as "30d", with one of: {units}')
    return float(length)


@dataclass(frozen=True)
class Recency:
    """Halves an event's weight for each `half_life` before `latest`. Undated events weigh 1."""

    half_life: float
    latest: float

    @staticmethod
    def of(data: Shards, half_life: str | float) -> Recency:
        latest = latest_time(data)
        if latest == -np.inf:
            raise KinhashError("half_life needs times, and the data has none; read it with time=")
        return Recency(seconds(half_life), latest)

    def of_events(self, events: Interactions) -> Floats:
        """A weight in (0, 1] for each of the ordered events."""
        if (time := events.ordered.time) is None:
            return np.ones(len(events.ordered))
        age = np.nan_to_num(self.latest - time).clip(0)
        return np.exp2(-age / self.half_life).clip(_FLOOR)

    def of_pairs(self, events: Interactions) -> Floats:
        """For each pair, the weight of its latest event."""
        weights = self.of_events(events)
        return np.maximum.reduceat(weights, events.pair_starts) if len(weights) else weights

"""Which calls stand behind a forecast of service quality: how many, whose and how old."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.schema import stored


@stored("calls", "latest")
@dataclass(frozen=True, eq=False)
class Tally:
    """For each item, how many calls there were, and the time of the latest or NaN."""

    calls: Ints
    latest: Floats

    @staticmethod
    def of(data: Shards) -> Tally:
        return reduce(Tally.joined, data.map(_tally))

    def joined(self, other: Tally) -> Tally:
        return Tally(self.calls + other.calls, np.fmax(self.latest, other.latest))

    def moved(self, at: Ints) -> Tally:
        """For the items at these positions, where -1 is a new one."""
        return Tally(np.append(self.calls, 0)[at], np.append(self.latest, np.nan)[at])


def _tally(part: Interactions) -> Tally:
    called, latest = ~np.isnan(part.values).all(axis=1), np.full(len(part.items), np.nan)
    if part.time is not None:
        np.fmax.at(latest, part.item[called], part.time[called])
    return Tally(np.bincount(part.item[called], minlength=len(latest)), latest)


def columns(everyone: Tally, own: Tally, measured: Mask, now: float) -> dict[str, Array]:
    """For every item. Ages are in the times' unit before `now`, the time of the latest call."""
    others = everyone.calls - own.calls
    nearest = [own.calls > 0, others > 0, measured]
    return {
        "measured": measured,
        "source": np.select(nearest, ["own", "other sites", "federation"], "attributes"),
        "own_calls": own.calls,
        "other_calls": others,
        "own_age": (now - own.latest).clip(0),
        "age": (now - everyone.latest).clip(0),
    }

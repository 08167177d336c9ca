"""Counts of each item's users: within the latest window, or all of them once more."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Mask
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Part
from kinhash.rounds.releases import Release


@dataclass(frozen=True, eq=False)
class RecentCounts(Release):
    """Each item's users in a window. Under "dp" a user with n items there adds 1 / sqrt(n)."""

    stored_as = "recent counts"
    stored_arrays: ClassVar = {"start": "start", "end": "end", "window": "window"}

    start: float  # seconds since 1970
    end: float  # the first moment after the window
    window: float  # its agreed length, which a shorter period cuts


def recent_parts(census: Census) -> tuple[Part, Part] | None:
    """The number of users in the window, and of each item's. None if there is no window."""
    length, end = census.terms.window, census.dates.end
    if length is None or end == np.inf:
        return None
    start, items = max(end - length, census.dates.start), np.flatnonzero(census.allowed.any(axis=1))
    users = Part("recent users", None, 1, partial(_any_within, start, end))
    release = partial(RecentCounts, start=start, end=end, window=length)
    counts = Part("recent counts", items, 1, partial(_all_within, start, end), release=release)
    # A window may hold a single user, whose basket exact counts would be.
    return replace(users, blurred=True), replace(counts, kept=True, blurred=True)


def _within(start: float, end: float, events: Interactions) -> Mask:
    """For each pair, whether it has an event in the window."""
    inside = (start <= events.times) & (events.times < end)
    return np.logical_or.reduceat(inside, events.pair_starts)


def _any_within(start: float, end: float, events: Interactions) -> tuple[None, Floats]:
    pairs = events.pairs
    return None, np.bincount(pairs.user, _within(start, end, events), pairs.user_count).clip(max=1)


def _all_within(start: float, end: float, events: Interactions) -> tuple[Floats, Floats]:
    return _within(start, end, events).astype(np.float64), np.ones(len(events.users))

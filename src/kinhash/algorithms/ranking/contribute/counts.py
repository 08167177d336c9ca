"""Counts of each item's users: within the latest window, or all of them once more."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Mask
from kinhash.rounds.census import LEAST_MEMBERS, Census
from kinhash.rounds.parts import Part, Requests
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
    # Exact counts, less those over all time, would be the basket of a lone user outside the window.
    return replace(users, blurred=True), replace(counts, kept=True, blurred=True)


def with_rare_withheld(census: Census, counts: Part) -> Requests[Part]:
    """For "aggregate": nothing is sent for an item with too few members or users in the window.

    A count of those users would be the very sum that must not rest on few. So the members are
    counted instead, each where it has its part of `min_users`, and never for a single user. A
    withheld item reads as zero: leaving it out would hide that it has stopped selling.
    """
    each = max(2, math.ceil(census.terms.min_users / LEAST_MEMBERS))
    (members,) = yield [Part("recent members", counts.items, 1, counts.make, members=each)], 0.0
    return replace(counts, cells=members.total >= LEAST_MEMBERS)


def _within(start: float, end: float, events: Interactions) -> Mask:
    """For each pair, whether it has an event in the window."""
    inside = (start <= events.times) & (events.times < end)
    return np.logical_or.reduceat(inside, events.pair_starts)


def _any_within(start: float, end: float, events: Interactions) -> tuple[None, Floats]:
    pairs = events.pairs
    return None, np.bincount(pairs.user, _within(start, end, events), pairs.user_count).clip(max=1)


def _all_within(start: float, end: float, events: Interactions) -> tuple[Floats, Floats]:
    return _within(start, end, events).astype(np.float64), np.ones(len(events.users))

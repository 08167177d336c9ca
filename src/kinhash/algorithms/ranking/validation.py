"""Holding events out, so that the blend is learned on what its signals have not seen.

Dated events are cut at a time. Otherwise some users lose their last basket or, where hardly anybody
has two, a part of their one. What is held out follows from times and ids, not from how users are
partitioned.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.histories import Encoding, Histories
from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Array, Floats, Ints, Mask

_FOLDS = 6
# Quantiles of time come from a sample of about this many events.
_SAMPLE = 50_000


@dataclass(frozen=True)
class Fold:
    """Which events signals are built from. By default, all."""

    encoding: Encoding
    seed: int
    ordered: bool  # whether any user has two baskets, or the dates differ
    baskets: bool  # whether a basket is usually one of several, and has several items
    returning: bool  # whether enough users have a second basket to learn from those
    length: float  # a user's mean number of events
    window: tuple[float, float] | None = None  # held out; later events are left out altogether
    tested: float = 0.0  # without a window, the share of users who have events held out
    number: int = 0

    @property
    def usual(self) -> dict[str, float]:
        """By view, the usual weights of a table of neighbours."""
        views = ("recent", "last") if self.ordered else ("all",)
        return dict.fromkeys(views, settings.USUAL_INPUT_WEIGHT)

    @property
    def neighbours(self) -> int:
        """How many an item keeps. Long histories reach as far with fewer."""
        most = settings.NEIGHBOURS
        return int(np.clip(most * (most / self.length) / 2, most / 4, most))

    def lots(self, hashes: Array) -> Floats:
        """For each hash, a number in [0, 1) that follows from the seed."""
        return mix(hashes ^ np.uint64(self.seed % 2**64)) / 2.0**64

    def pair_lots(self, part: Interactions, user: Ints, item: Ints) -> Floats:
        return self.lots(mix(part.users.hashes)[user] + part.items.hashes[item])


def training(part: Interactions, fold: Fold) -> Histories:
    """The events that signals are built from. Pass it to `part.kept`, to work it out once."""
    events = _events(part, fold)
    if fold.window:
        return events.take(~(part.times >= fold.window[0]))
    return events.take(~_held_out(part, fold, events)) if fold.tested else events


def _events(part: Interactions, fold: Fold) -> Histories:
    """With times in every part or in none."""
    return replace(fold.encoding.histories(part), time=part.times if fold.encoding.unit else None)


def _held_out(part: Interactions, fold: Fold, events: Histories) -> Mask:
    """The events that are to be predicted from their users' others."""
    user = events.event_user
    if fold.window and events.time is not None:
        late = events.time >= fold.window[0]
        # A user with nothing before the window is tested as if there were no dates.
        held, tested = late & events.greatest(~late)[user], late
    else:
        lots = fold.lots(part.users.hashes) / fold.tested
        turn = (lots * 2).astype(int) == fold.number if fold.returning else lots < 1
        held, tested = np.zeros(len(user), dtype=bool), turn[user]
    # The rest of a basket is far easier to guess than the next one, and a blend that learned from
    # it would trust histories too much. So baskets are split only where there is nothing else.
    if fold.returning:
        return held | (tested & (events.steps_ago == 0) & (events.step > 0))
    lots = fold.pair_lots(part, user[tested], events.event_item[tested])
    held[tested] |= (lots * _FOLDS).astype(int) == fold.number
    return held


@dataclass(frozen=True, eq=False)
class Cases:
    """Some users' histories, and what they took next."""

    shown: Histories
    hidden: Histories
    counts: Floats  # (items,), of the held-out pairs of all users

    @staticmethod
    def of(data: Shards, fold: Fold) -> Cases:
        parts, lots, hidden, counts = zip(*data.map(_cases, fold), strict=True)
        columns = {n: np.concatenate([p.columns[n] for p in parts]) for n in parts[0].columns}
        lot, held = np.concatenate(lots), np.concatenate(hidden)
        order = np.argsort(lot, kind="stable")
        order = order[lot[order] <= _last_lot(lot[held])]
        users, user = np.unique(lot[order], return_inverse=True)
        events = replace(parts[0], **columns).take(order)
        events = replace(events, user_count=len(users), event_user=user.astype(np.int32))
        return Cases(events.take(~held[order]), events.take(held[order]), np.sum(counts, axis=0))


def _cases(part: Interactions, fold: Fold) -> tuple[Histories, Floats, Mask, Floats]:
    events = _events(part, fold)
    if fold.window:
        events = events.take(~(part.times >= fold.window[1]))
    held = _held_out(part, fold, events)
    late = events.take(np.asarray(events.time) >= fold.window[0] if fold.window else held)
    counts = np.bincount(late.item, late.preference, late.item_count)
    lot = fold.lots(part.users.hashes)[events.event_user]
    usable = (events.greatest(held) & events.greatest(~held))[events.event_user]
    usable &= lot <= _last_lot(lot[held & usable])
    return events.take(usable), lot[usable], held[usable], counts


def _last_lot(held: Floats) -> float:
    """Users are taken in the order of their lots, up to this one. `held` has one an event."""
    lots, counts = np.unique(held, return_counts=True)
    last = np.cumsum(np.sqrt(counts)).searchsorted(settings.MOST_CASES)
    return float(lots[last]) if last < len(lots) else 1.0


def folds(data: Shards, encoding: Encoding, seed: int) -> Iterator[Fold]:
    """First the fold of all events, and then those that hold some out, the most telling first."""
    events, users, steps, later = np.sum(list(data.map(_sizes)), axis=0).tolist()
    baskets, returning = later > 0 and events > 1.5 * steps, later > settings.HELD_SHARE * users
    whole = Fold(encoding, seed, later > 0, baskets, returning, events / users)
    times = np.sort(np.concatenate(list(data.map(_sampled_times, whole, _SAMPLE / events))))
    # Dates count if most events have one, and they differ.
    if len(times) > min(events, _SAMPLE) / 2 and times[0] < times[-1]:
        whole, stop = replace(whole, ordered=True), np.inf
        yield _until(data, whole, times, stop)
        # Large data can afford a short window, which is more like the near future.
        share = min(settings.HELD_SHARE, (settings.MOST_CASES / events) ** 0.5)
        for number in range(_FOLDS // 2):
            start = times[int(len(times) * (1 - share))]
            start = float(max(start, times[times.searchsorted(times[0], "right")]))
            times = times[times < start]
            yield replace(_until(data, whole, times, start), window=(start, stop), number=number)
            if times[0] == times[-1]:
                return
            stop = start
        return
    yield whole
    turns = 2 if returning else _FOLDS
    # No more users are tested than make a fold's cases, since the signals lose what they hide.
    cases = users / turns if returning else users * (whole.length / turns) ** 0.5
    tested = min(settings.MOST_CASES / cases, 1.0)
    yield from (replace(whole, tested=tested, number=number) for number in range(turns))


def _until(data: Shards, fold: Fold, times: Floats, stop: float) -> Fold:
    """With the clock of the events before `stop`, of which `times` are a sorted sample."""
    median, late = times[len(times) // 2], times[int(0.99 * len(times))]
    # A few wrong dates far ahead must not age all other events.
    now = max(data.map(_latest_before, min(stop, late + (late - median) / 4 + 1)))
    unit = float(now - median or now - times[0] or 1)
    return replace(fold, encoding=replace(fold.encoding, now=now, unit=unit))


def _sizes(part: Interactions) -> tuple[int, int, int, int]:
    """The numbers of events, users with any, baskets, and baskets after a user's first."""
    firsts = part.starts[:-1][np.diff(part.starts) > 0]
    later = int(np.maximum.reduceat(part.steps, firsts).sum()) if len(part) else 0
    return len(part), len(firsts), len(firsts) + later, later


def _sampled_times(part: Interactions, fold: Fold, share: float) -> Floats:
    if part.time is None:
        return np.empty(0)
    times = part.time[fold.pair_lots(part, part.user, part.item) < share]
    return times[~np.isnan(times)]


def _latest_before(part: Interactions, stop: float) -> float:
    return float(part.times.max(where=part.times < stop, initial=-np.inf))

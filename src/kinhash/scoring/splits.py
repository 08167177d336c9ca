"""Dividing events into training and test sets, and users among platforms.

The parts have the same ids, so scores of different parts line up user by user. No
split depends on the order of the rows, and none tests on guests, who never ask for a list.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from kinhash.data.fingerprints import fingerprints
from kinhash.data.interactions import Interactions
from kinhash.data.limits import whole
from kinhash.data.readers.events import read_like
from kinhash.data.recency import seconds
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, Mask

NAMES = ("time", "last", "random")
HELD_OUT = {
    "time": "the latest events of users who have earlier ones",
    "last": "users' last items",
    "random": "random pairs of a user and an item",
    "given": "the events that you gave",
}

# Where users who come back have less than this share of the latest events, as in a log of
# sessions, a split by time would test on next to nothing.
_LEAST_RETURNING = 0.05


class Split(NamedTuple):
    """Events to learn from, and events to test on."""

    train: Interactions
    test: Interactions


def by_pair(data: Interactions, test: float = 0.2, seed: int = 0) -> Split:
    """Hold out each pair, with all of its events, with probability `test`."""
    check("random", test)
    held_out = _generator(seed).random(len(data.pair_starts)) < test
    return _divide(data.ordered, data.by_event(held_out & ~data.users.guests[data.pairs.user]))


def by_time(data: Interactions, test: float | str = 0.2) -> Split:
    """Hold out about the latest `test` of the events, or the last stretch of time, as in "30d".

    Undated events count as early. An order stays whole, and a later return cancels no purchase
    in the training events.
    """
    rows = data.ordered.log()
    time = rows.times
    if rows.order is not None:
        order = np.unique(rows.order ^ rows.users.hashes[rows.user], return_inverse=True)[1]
        time = np.where(rows.order > 0, _greatest(order, time), time)
    times, counts = np.unique(time[~np.isnan(time)], return_counts=True)
    if len(times) < 2:
        lack = "all events have the same time" if len(times) else "the data has no times"
        raise KinhashError(f"{lack}; name the time column, or split at random")
    if isinstance(test, str):
        return _divide(rows, time > times[-1] - seconds(test))
    check("time", test)
    later = counts.sum() - np.cumsum(counts[:-1])
    return _divide(rows, time > times[np.abs(later - test * len(rows)).argmin()])


def by_last(data: Interactions, test: float = 1.0, seed: int = 0) -> Split:
    """Hold out the last item or basket of `test` of the users who have an earlier one."""
    check("last", test)
    data = data.ordered
    is_last = (data.steps > 0) & (data.steps == _greatest(data.user, data.steps))
    if not is_last.any():
        raise KinhashError("no user has events in order; name the time column, or split at random")
    return _divide(data, is_last & (_generator(seed).random(len(data.users)) < test)[data.user])


def returning(split: Split) -> Split:
    """Without the test events of users who have no training event, whom no model can know."""
    known = np.bincount(split.train.user, minlength=len(split.train.users)) > 0
    return Split(split.train, split.test.take(known[split.test.user]))


def check(how: str, test: float | str | None) -> None:
    """Refuse a split that no data allows."""
    if how not in NAMES:
        raise KinhashError(f'split is {how!r}; give "time", "last" or "random"')
    if isinstance(test, str):
        if how != "time":
            raise KinhashError("a test of a duration needs the split by time; give a share")
    elif test is not None and (how, test) != ("last", 1):
        _check_share("the test share", test)


def named(data: Interactions, how: str, test: float | str, seed: int) -> Split:
    """One of the three splits, by its name in `NAMES`."""
    check(how, test)
    if how == "time":
        return by_time(data, test)
    return (by_last if how == "last" else by_pair)(data, float(test), seed)


def hold_out(data: Interactions, how: str, test: float | str | None = None, seed: int = 0) -> Split:
    """The split that a user names. By time, only users with earlier events are tested."""
    split = named(data, how, (1 if how == "last" else 0.2) if test is None else test, seed)
    if how == "time" and not len((split := returning(split)).test):
        raise KinhashError('no user has events on both sides of the cut; use the split "last"')
    return split


def usual(data: Interactions, test: float | str | None = None) -> str:
    """The default split: by time if the data allows it, or else by last items, or at random."""
    if isinstance(test, str):
        return "time"
    with suppress(KinhashError):
        split = by_time(data, test or 0.2)
        if len(returning(split).test) >= _LEAST_RETURNING * len(split.test):
            return "time"
    with suppress(KinhashError):
        by_last(data)
        return "last"
    return "random"


def as_asked(data: Interactions, how: str | None, test: Any, seed: int) -> tuple[str, Split]:
    """From a caller's `split=` and `test=` to the split, after its name in `HELD_OUT`."""
    size = share_or_duration(test)
    if size is None and test is not None:
        return "given", given(data, read_like(test, data.schema))
    how = usual(data, size) if how is None else how
    return how, hold_out(data, how, size, seed)


def share_or_duration(test: Any) -> float | str | None:
    """`test` as a number or as a duration such as "30d", or None if it is neither."""
    if isinstance(test, Real | str | timedelta):
        with suppress(TypeError, ValueError):
            return float(test)  # type: ignore[arg-type]
        with suppress(KinhashError):
            return f"{seconds(test):f}s"
    return None


def given(train: Interactions, test: Interactions) -> Split:
    """A caller's own test events. Any that are among the training events too leave those."""
    train, test = train.log(), test.without_guests().log()
    if not len(test):
        raise KinhashError("the test table has no events; give some, or a share to hold out")
    both = train.followed_by([test])
    tested = np.arange(len(both)) >= len(train)
    prints = fingerprints(both)
    twice = np.isin(prints, prints[tested])
    if train.schema.kind == "implicit":  # Without a time, the same pair again is a repeat.
        twice &= ~np.isnan(both.times)
    if (tested | twice).all():
        raise KinhashError("all of the data is in the test table; give other events to learn from")
    return Split(both.take(~tested & ~twice).ordered, both.take(tested).ordered)


def by_density(
    data: Interactions, density: float, seed: int = 0, cells: int | None = None
) -> Split:
    """Train on `density` of the matrix's `cells`, by default users x items, as QoS papers do.

    The other pairs are the test set, but for those of users and items with no training value.
    """
    _check_share("the density", density)
    cells = cells or len(data.users) * len(data.items)
    pairs, wanted = len(data.pair_starts), int(cells * density)
    if wanted >= pairs:
        raise KinhashError(f"the data fills {pairs / cells:.1%} of the matrix; use a lower density")
    held_out = _generator(seed).permutation(pairs) >= wanted
    train, test = _divide(data.ordered, data.by_event(held_out))
    return Split(train, test.take(np.isin(test.user, train.user) & np.isin(test.item, train.item)))


def in_turn(data: Interactions, platforms: int) -> Ints:
    """Each user's platform, dealt in the order of their ids."""
    if not 1 <= platforms <= len(data.users):
        raise KinhashError(
            f"cannot deal {len(data.users):,} users to {platforms} platforms; "
            "give a number from 1 up to that of the users"
        )
    return np.arange(len(data.users)) % platforms


def to_platforms(
    data: Interactions, platform: Ints, names: Sequence[str] | None = None
) -> dict[str, Interactions]:
    """Each platform's events, given each user's `platform` as a position in `names`.

    The names default to p1, p2 and so on. A platform with no event is left out.
    """
    names = names or numbered(int(platform.max()) + 1)
    order = np.argsort(platform[data.user], kind="stable")
    starts = np.searchsorted(platform[data.user][order], np.arange(len(names) + 1))
    parts = zip(names, starts[:-1], starts[1:], strict=True)
    return {name: data.take(order[start:stop]) for name, start, stop in parts if stop > start}


def numbered(platforms: int) -> list[str]:
    """Names for platforms, which sort as their numbers do."""
    return [f"p{number:0{len(str(platforms))}}" for number in range(1, platforms + 1)]


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole("seed", seed))


def _check_share(name: str, share: float) -> None:
    if not 0 < share < 1:
        raise KinhashError(f"{name} is {share}; give a number between 0 and 1, such as 0.2")


def _greatest(group: Ints, values: Floats) -> Floats:
    """For each row, the greatest value in its group, or NaN if it has none."""
    greatest = np.full(group.max(initial=0) + 1, np.nan)
    np.fmax.at(greatest, group, values.astype(np.float64))
    return greatest[group]


def _divide(rows: Interactions, held_out: Mask) -> Split:
    guests = rows.users.guests[rows.user]
    if len(rows) and guests.all():
        raise KinhashError("all orders are guests'; to test on them, read the orders as the users")
    train, test = rows.take(~held_out).ordered, rows.take(held_out & ~guests).ordered
    if not len(train) or not len(test):
        raise KinhashError(f"{len(rows):,} events are too few to both train and test on")
    return Split(train, test)

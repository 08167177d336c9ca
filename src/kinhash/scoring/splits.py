"""Dividing events into training and test sets, and users among platforms.

Every part keeps the ids of the whole, so scores of different parts line up user by user. No
split depends on the order of the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.data.recency import seconds
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, Mask


class Split(NamedTuple):
    """Events to learn from, and events to test on."""

    train: Interactions
    test: Interactions


def by_pair(data: Interactions, test: float = 0.2, seed: int = 0) -> Split:
    """Hold out each pair, with all of its events, with probability `test`."""
    _check_share("the test share", test)
    held_out = _generator(seed).random(len(data.pair_starts)) < test
    return _divide(data.ordered, data.by_event(held_out))


def by_time(data: Interactions, test: float | str = 0.2) -> Split:
    """Hold out about the latest `test` of the events, or the last stretch of time, as in "30d".

    Undated events count as early.
    """
    data = data.ordered
    times, counts = np.unique(data.times[~np.isnan(data.times)], return_counts=True)
    if not len(times):
        raise KinhashError("the data has no times; name the time column, or split at random")
    if len(times) < 2:
        raise KinhashError("all events have the same time; split at random")
    if isinstance(test, str):
        return _divide(data, data.times > times[-1] - seconds(test))
    _check_share("the test share", test)
    later = counts.sum() - np.cumsum(counts[:-1])
    return _divide(data, data.times > times[np.abs(later - test * len(data)).argmin()])


def by_last(data: Interactions, test: float = 1.0, seed: int = 0) -> Split:
    """Hold out the last item or basket of `test` of the users who have an earlier one."""
    if test != 1:
        _check_share("the test share", test)
    data = data.ordered
    last = np.full(len(data.users), -np.inf)
    np.fmax.at(last, data.user, data.times)
    is_last = data.times == last[data.user]
    chosen = np.bincount(data.user[~is_last], minlength=len(last)) > 0
    if not (is_last & chosen[data.user]).any():
        raise KinhashError(
            "no user has events in an order; name the time column, or split at random"
        )
    chosen &= _generator(seed).random(len(last)) < test
    return _divide(data, is_last & chosen[data.user])


def returning(split: Split) -> Split:
    """Without the test events of users who have no training event, whom no model can know."""
    known = np.bincount(split.train.user, minlength=len(split.train.users)) > 0
    return Split(split.train, split.test.take(known[split.test.user]))


def hold_out(data: Interactions, how: str, test: float = 0.2, seed: int = 0) -> Split:
    """The split that a user names: "random" or "time"."""
    if how not in ("random", "time"):
        raise KinhashError(f'split is {how!r}; give "random" or "time"')
    return by_time(data, test) if how == "time" else by_pair(data, test, seed)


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
    if seed < 0:
        raise KinhashError(f"seed is {seed}; give a whole number from 0 up")
    return np.random.default_rng(seed)


def _check_share(name: str, share: float) -> None:
    if not 0 < share < 1:
        raise KinhashError(f"{name} is {share}; give a number between 0 and 1, such as 0.2")


def _divide(data: Interactions, held_out: Mask) -> Split:
    if held_out.all() or not held_out.any():
        raise KinhashError(f"{len(data):,} events are too few to both train and test on")
    return Split(data.take(~held_out), data.take(held_out))

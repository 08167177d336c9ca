"""Users' events as the ranking model reads them: with a preference, an age and a place in order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.caching import cached_property
from kinhash.data.interactions import Interactions
from kinhash.data.keeping import Keeping
from kinhash.data.recency import Recency
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.sparse import csr
from kinhash.schema import stored

# The standard score of an item that is listed without a rating, and under which one is poor.
_UNRATED, _POOR = 0.5, -0.4
# A pair's weight in the views that follow order. Each ends in 0, which spares much work.
_BY_BASKETS_SINCE = {
    "recent": np.append(settings.DECAY ** np.arange(10), 0),
    "last": np.array([1.0, 0.0]),
    "cart": np.array([1.0, 0.0]),
}


@stored("means", "spreads")
@dataclass(frozen=True)
class RatingScale:
    """Turns ratings into standard scores, which depend on neither their unit nor their offset."""

    means: tuple[float, ...]  # of each column
    spreads: tuple[float, ...]

    def standard(self, ratings: Floats) -> Floats:
        """Each row's mean standard score over the columns that it has."""
        standard = (ratings - self.means) / self.spreads
        rated = ~np.isnan(standard)
        total, columns = np.where(rated, standard, 0).sum(axis=1), rated.sum(axis=1)
        return _rounded(np.where(columns > 0, total / columns.clip(1), _UNRATED))


def preference_of(standard: Floats) -> Floats:
    """How surely a rating with this standard score says "liked", from 0 to 1."""
    return 0.5 + 0.5 * np.tanh(standard)


@stored("scale", "recency", "now", "unit")
@dataclass(frozen=True)
class Encoding:
    """What a fit has settled about values and times. It reads stored users and visitors alike."""

    scale: RatingScale | None  # None for implicit data
    recency: Recency | None  # from `half_life=`
    now: float = 0.0  # the end of the training events
    unit: float = 0.0  # their median age in seconds; 0 where dates say nothing

    def histories(self, events: Interactions) -> Histories:
        events = events.ordered
        value = events.values[:, 0]
        if self.scale:
            value = events.by_event(self.scale.standard(events.pairs.values))
        fading = self.recency.in_a_fit(events) if self.recency else None
        columns = events.user, events.item, events.steps, value, events.time, fading
        return Histories(self, len(events.users), len(events.items), *columns)


@dataclass(frozen=True, eq=False)
class Histories(Keeping):
    """Events sorted by user and item. A pair is one user's events with one item."""

    encoding: Encoding
    user_count: int
    item_count: int
    event_user: Ints
    event_item: Ints
    step: Ints  # the number of the event's basket in its user's history
    value: Floats  # a count, or the standard score of the pair's rating
    time: Floats | None
    fading: Floats | None
    cart: bool = False  # whether the last basket is still being filled

    def take(self, events: Mask | Ints) -> Histories:
        """Some of the events. Users keep their positions."""
        columns: dict[str, Any] = {name: column[events] for name, column in self.columns.items()}
        return replace(self, **columns)

    def of_users(self, chosen: Mask) -> Histories:
        """The histories of some users, who are numbered anew."""
        some, places = self.take(chosen[self.event_user]), np.cumsum(chosen, dtype=np.int32) - 1
        return replace(some, user_count=int(chosen.sum()), event_user=places[some.event_user])

    @property
    def columns(self) -> dict[str, Array]:
        """The fields that have an entry for each event."""
        names = "event_user", "event_item", "step", "value", "time", "fading"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @cached_property
    def _firsts(self) -> Ints:
        """Where each pair's events begin."""
        user, item = self.event_user, self.event_item
        first = np.ones(len(user), dtype=bool)
        first[1:] = (item[1:] != item[:-1]) | (user[1:] != user[:-1])
        return first.nonzero()[0]

    def of_pairs(self, reduction: np.ufunc, by_event: Array) -> Array:
        """Reduce each pair's events, as with `np.add` or `np.minimum`."""
        single = len(self._firsts) == len(by_event)
        return by_event if single else reduction.reduceat(by_event, self._firsts)

    def greatest(self, by_event: Array) -> Array:
        """For each user, the greatest of their events' entries, and at least 0."""
        found = np.zeros(self.user_count, dtype=by_event.dtype)
        np.maximum.at(found, self.event_user, by_event)
        return found

    def sums(self, by_pair: Array) -> Floats:
        """For each user, the sum over their pairs."""
        return np.bincount(self.user, by_pair, self.user_count)

    @cached_property
    def user(self) -> Ints:
        """Each pair's user."""
        return self.event_user[self._firsts]

    @cached_property
    def item(self) -> Ints:
        """Each pair's item."""
        return self.event_item[self._firsts]

    @cached_property
    def starts(self) -> Ints:
        """Where each user's pairs begin, and where the last user's end."""
        return self.user.searchsorted(np.arange(self.user_count + 1, dtype=np.int32))

    @cached_property
    def times(self) -> Ints:
        """Each pair's number of events."""
        return np.diff(self._firsts, append=len(self.step))

    def matrix(self, by_pair: Floats) -> Any:
        """A SciPy CSR array of users x items, without the zeros."""
        kept = np.flatnonzero(by_pair)
        entries = by_pair[kept].astype(np.float32), self.item[kept], kept.searchsorted(self.starts)
        return csr(*entries, (self.user_count, self.item_count))

    @cached_property
    def preference(self) -> Floats:
        """How surely each pair says "chosen and liked", from 0 to 1."""
        if self.encoding.scale:
            return preference_of(self.value[self._firsts])
        return (self.of_pairs(np.add, self.value) > 0).astype(np.float64)

    @cached_property
    def intensity(self) -> Floats:
        """A rating's standard score, or the logarithm of a count over the user's usual one."""
        if self.encoding.scale:
            return self.value[self._firsts]
        counts, wanted = self.of_pairs(np.add, self.value), self.preference
        logs = np.log(np.where(wanted, counts, 1))
        usual = self.sums(logs) / np.maximum(self.sums(wanted), 1)
        return _rounded(np.where(wanted, logs - usual[self.user], -1))

    @property
    def displeased(self) -> Mask:
        """The users who have rated items, and all of them poorly."""
        if not self.encoding.scale:
            return np.zeros(self.user_count, dtype=bool)
        return ~self.greatest(self.value >= _POOR) & self.greatest(self.value < _POOR)

    @cached_property
    def weight(self) -> Floats:
        """What each pair counts for in training."""
        if self.fading is None:
            return self.preference
        return self.preference * self.of_pairs(np.maximum, self.fading)

    @cached_property
    def steps_ago(self) -> Ints:
        """For each event, how many of its user's baskets came later."""
        return self.greatest(self.step)[self.event_user] - self.step

    @cached_property
    def age(self) -> Floats:
        """Each event's age in `Encoding.unit`, at the end of training or its user's last event."""
        if self.time is None or not self.encoding.unit:
            return self.steps_ago * (1 - settings.DECAY)  # The unit is a basket's mean life.
        ahead = (self.time - self.encoding.now) / self.encoding.unit
        ahead[np.isnan(ahead)] = -1  # An undated event is as old as the median one.
        return self.greatest(ahead)[self.event_user] - ahead

    @cached_property
    def baskets_since(self) -> Ints:
        """For each pair, how many of its user's baskets came after its last."""
        return self.of_pairs(np.minimum, self.steps_ago)

    def views(self, names: tuple[str, ...]) -> Floats:
        """Views x pairs: the weights with which signals read each history."""
        found = np.zeros((len(names), len(self.item)), dtype=np.float32)
        fading = 1.0 if self.fading is None else self.of_pairs(np.maximum, self.fading)
        for row, view in zip(found, names, strict=True):
            if view == "cart" and not self.cart:
                continue
            if view in _BY_BASKETS_SINCE:
                share = _BY_BASKETS_SINCE[view].take(self.baskets_since, mode="clip") * fading
            else:
                share = np.full(len(row), fading)
            norms = np.sqrt(self.sums(share * share)) + 1e-30
            value = self.intensity if view == "intensity" else self.preference
            row[:] = value * share / norms.take(self.user)
        return found


def _rounded(scores: Floats) -> Floats:
    """So that a change of unit leaves no trace in the last digits."""
    return np.minimum(np.maximum(scores, -2), 2).round(4)

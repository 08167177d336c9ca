"""The events since a fit, kept as the whole history of each user who has had one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.fingerprints import fingerprints
from kinhash.data.ids import Ids, id_key
from kinhash.data.interactions import Interactions

# A change copies one shard and shares the others, so its cost does not grow with the overlay.
_SHARDS = 256


@dataclass(frozen=True, eq=False)
class _Place:
    """Where a user's history lies: among those of the users who were updated with them."""

    histories: Interactions
    at: int

    @cached_property
    def history(self) -> Interactions:
        return _parts([self])[0]


@dataclass(frozen=True, eq=False)
class Overlay:
    """An immutable map from users to their ordered events, over the fit's items."""

    shards: tuple[dict[str, _Place], ...] = ({},) * _SHARDS
    added: int = 0  # how many rows the fit has not seen

    def __bool__(self) -> bool:
        return self.added > 0

    def _place(self, user: object) -> _Place | None:
        key = id_key(user)
        return self.shards[_shard(key)].get(key)

    def history(self, user: object) -> Interactions | None:
        """A user's events, or None if the fit has them all.

        It is one object until their next event, so a model may keep things with it.
        """
        place = self._place(user) if self else None
        return None if place is None else place.history

    def with_histories(self, histories: Interactions, added: int) -> Overlay:
        """With these users' whole histories in place of their earlier ones."""
        shards = list(self.shards)
        for at, user in enumerate(map(id_key, histories.users)):
            number = _shard(user)
            if shards[number] is self.shards[number]:
                shards[number] = dict(shards[number])
            shards[number][user] = _Place(histories, at)
        return Overlay(tuple(shards), self.added + added)

    def extended(self, fitted: Interactions, rows: Interactions) -> tuple[Overlay, Interactions]:
        """With a log of further rows, over the fit's items. Also gives those that were new."""
        places = [self._place(user) for user in rows.users]
        stored = fitted.users.positions(list(rows.users))
        stored = stored[(stored >= 0) & np.array([place is None for place in places])]
        parts = _parts(filter(None, places))
        if len(stored) or not parts:
            parts.append(fitted.of_users(np.sort(stored)))
        before = _joined(parts)
        after = before.extended(rows).ordered
        earlier = before.log()
        added = len(after.log()) - len(earlier)
        if added < len(rows):  # A timed event that is there already changes nothing.
            known = np.isin(fingerprints(rows), fingerprints(earlier))
            rows = rows.take(~known | np.isnan(rows.times))
        if added:
            after = after.over(after.recorded_users).ordered
        return self.with_histories(after, added) if added else self, rows

    def events(self, users: Ids | None = None) -> Interactions | None:
        """Every history in it, or those of some users."""
        if users is None:
            parts = _parts(place for shard in self.shards for place in shard.values())
        else:
            parts = _parts(filter(None, map(self._place, users)))
        return _joined(parts) if parts else None

    def over(self, items: Ids) -> Overlay:
        """The same over more items."""
        if (events := self.events()) is None:
            return self
        return Overlay().with_histories(events.over(items=items).ordered, self.added)


def _shard(user: str) -> int:
    return crc32(user.encode(errors="replace")) % _SHARDS


def _parts(places: Iterable[_Place]) -> list[Interactions]:
    wanted: dict[Interactions, list[int]] = {}
    for place in places:
        wanted.setdefault(place.histories, []).append(place.at)
    return [
        histories if len(users) == len(histories.users) else histories.of_users(np.sort(users))
        for histories, users in wanted.items()
    ]


def _joined(parts: list[Interactions]) -> Interactions:
    """The histories of different users as one value."""
    if len(parts) == 1:
        return parts[0]
    users, items = Ids.of([user for part in parts for user in part.users]), parts[0].items
    logs = [part.log() for part in parts]
    # An item of which only returned purchases are left need not be among the fit's.
    named = items.union(Ids.of([i for part in parts if part.returns for i in part.returns.items]))
    nothing = replace(Interactions.empty(parts[0].schema), users=users, items=items)
    return nothing.extended(replace(nothing, items=named).followed_by(logs)).ordered

"""The event store's memory of erasures, which keeps an old export from bringing a user back."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.privacy.keys import Identity

# The times of erased events that lay in the future, which their user's erasure does not cover.
TABLE = "CREATE TABLE misdated (user INTEGER, time REAL, PRIMARY KEY (user, time))"


@dataclass(frozen=True)
class Erasures:
    """Within one transaction. Users appear only as keyed hashes."""

    db: sqlite3.Connection
    key: bytes  # empty until the first erasure
    since_version_1: bool  # which may have erased a user as it misread their id

    def add(self, users: Ids, now: float) -> None:
        """Bar these users' events that are undated or dated before now."""
        rows = [(tag, now) for tag in self._tags(users).tolist()]
        self.db.executemany("REPLACE INTO erased VALUES (?, ?)", rows)

    def add_misdated(self, events: Interactions, now: float) -> None:
        """Bar those of some erased events that are dated later than now."""
        ahead = events.take(events.times > now).trimmed()
        marks = zip(self._tags(ahead.users)[ahead.user].tolist(), ahead.times.tolist(), strict=True)
        self.db.executemany("INSERT OR IGNORE INTO misdated VALUES (?, ?)", marks)

    def until(self, users: Ids) -> Floats:
        """When each user was erased, or minus infinity."""
        until = np.full(len(users), -np.inf)
        query = "SELECT key, until FROM json_each(?) CROSS JOIN erased ON user = value"
        for at, tags in self._all_tags(users):
            for row, moment in self.db.execute(query, (json.dumps(tags.tolist()),)):
                until[at[row]] = max(until[at[row]], moment)
        return until

    def barred(self, events: Interactions, margin: float = 0.0) -> Mask:
        """The events that may date from before their user's erasure."""
        until = self.until(events.users)
        barred: Mask = np.isfinite(until)[events.user]
        if barred.any():
            later = np.flatnonzero(barred & (events.times > until[events.user] + margin))
            barred[later] = self._are_misdated(events.take(later).trimmed())
        return barred

    def _are_misdated(self, events: Interactions) -> list[bool]:
        owners = {
            tag: user
            for at, tags in self._all_tags(events.users)
            for user, tag in zip(at.tolist(), tags.tolist(), strict=True)
        }
        rows = self.db.execute("SELECT * FROM misdated")
        misdated = {(owners.get(tag), time) for tag, time in rows}
        return [row in misdated for row in zip(events.user, events.times, strict=True)]

    def _tags(self, users: Ids) -> Array:
        return Identity(self.key).tags(users.texts).view(np.int64)

    def _all_tags(self, users: Ids) -> Iterator[tuple[Ints, Array]]:
        """Some users' positions and tags, for each spelling under which they may be erased."""
        if self.key:
            yield np.arange(len(users)), self._tags(users)
        if self.since_version_1:
            for at, tags in Identity(self.key).former_tags(users.texts):
                yield at, tags.view(np.int64)

"""The event store's memory of erasures, which keeps an old export from bringing a user back."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Mask
from kinhash.privacy.keys import Identity

# The times of erased events that lay in the future, which their user's erasure does not cover.
MISDATED = "CREATE TABLE misdated (user INTEGER, time REAL, PRIMARY KEY (user, time))"
_FEW = 500  # users who are quicker asked for by name


def cut_back(db: sqlite3.Connection) -> None:
    """In version 1, an erasure lasted until its user's latest event, however far ahead that was."""
    db.execute("INSERT INTO misdated SELECT * FROM erased WHERE until > ?", (now := time.time(),))
    db.execute("UPDATE erased SET until = min(until, ?)", (now,))


class Erasures:
    """Within one transaction. Users appear only as hashes under `key`, which is None until then."""

    def __init__(self, db: sqlite3.Connection, key: bytes | None, since_version_1: bool) -> None:
        self._db, self._key, self._since_version_1 = db, key, since_version_1

    def add(self, users: Ids, now: float) -> None:
        """Bar these users' events that are undated or dated before now."""
        rows = [(tag, now) for tag in self._tags(users.texts)]
        self._db.executemany("REPLACE INTO erased VALUES (?, ?)", rows)

    def add_misdated(self, events: Interactions, now: float) -> None:
        """Bar those of some erased events that are dated later than now."""
        marks = self._marks(events.take(events.times > now))
        self._db.executemany("INSERT OR IGNORE INTO misdated VALUES (?, ?)", marks)

    def until(self, users: Ids) -> Floats:
        """When each user was erased, or minus infinity."""
        if self._key is None:
            return np.full(len(users), -np.inf)
        until = self._until(self._tags(users.texts))
        if self._since_version_1:  # It may have erased a user as it misread their id.
            for at, tags in Identity(self._key).former_tags(users.texts):
                until[at] = np.maximum(until[at], self._until(tags.view(np.int64).tolist()))
        return until

    def _until(self, tags: list[int]) -> Floats:
        if len(tags) <= _FEW:
            marks = ", ".join("?" * len(tags))
            rows = self._db.execute(f"SELECT * FROM erased WHERE user IN ({marks})", tags)
        else:
            rows = self._db.execute("SELECT * FROM erased")
        until = dict(rows)
        return np.array([until.get(tag, -np.inf) for tag in tags], dtype=np.float64)

    def barred(self, events: Interactions, margin: float = 0.0) -> Mask:
        """The events that may date from before their user's erasure."""
        until = self.until(events.users)[events.user]
        barred: Mask = np.isfinite(until) & ~(events.times > until + margin)
        if len(later := np.flatnonzero(np.isfinite(until) & ~barred)):
            misdated = set(self._db.execute("SELECT * FROM misdated"))
            barred[later] = [mark in misdated for mark in self._marks(events.take(later))]
        return barred

    def _tags(self, ids: Iterable[str]) -> list[int]:
        assert self._key is not None
        return Identity(self._key).tags(ids).view(np.int64).tolist()

    def _marks(self, events: Interactions) -> list[tuple[int, float]]:
        """Each event's user, as a keyed hash, and its time."""
        events = events.trimmed()
        tags = np.array(self._tags(events.users.texts), dtype=np.int64)
        return list(zip(tags[events.user].tolist(), events.times.tolist(), strict=True))

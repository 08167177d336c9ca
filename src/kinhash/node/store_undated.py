"""Telling undated events that were imported before from new ones.

Two undated clicks may be alike and both real, so they are known only by their company. For each
user of each file the store keeps the sum of their events' fingerprints. In a later file, those of
a user's events that come to such a sum are old: all of them, or the first ones if the file grew.
No other user's rows have a say in it.
"""

from __future__ import annotations

import sqlite3

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, fingerprints
from kinhash.kernels.arrays import Array, Ints, Mask

# Pairs of uint64: the hash of a user's id, and one such sum.
SUMS = "CREATE TABLE undated (number INTEGER PRIMARY KEY, sums BLOB)"
_PAIRS = 1 << 22  # in one row


def imported_before(db: sqlite3.Connection, events: Interactions) -> Mask:
    """Which of a file's undated events are old. The file is noted for the next time."""
    import polars as pl

    known = [_pairs(blob)[:, 1] for (blob,) in db.execute("SELECT sums FROM undated")]
    old = np.zeros(len(events), dtype=bool)
    if known:
        order = np.argsort(events.user, kind="stable")
        user, running = events.user[order], np.cumsum(fingerprints(events)[order])
        first = np.searchsorted(user, np.arange(len(events.users)))
        own = running - np.insert(running, 0, 0)[first][user]
        matches = np.flatnonzero(pl.Series(own).is_in(pl.Series([np.concatenate(known)])))
        last = np.full(len(events.users), -1)
        np.maximum.at(last, user[matches], matches)
        old[order] = np.arange(len(events)) <= last[user]
    note_file(db, events, np.unique(events.user[~old]))
    return old


def note_file(db: sqlite3.Connection, events: Interactions, users: Ints) -> None:
    """Keep the sums of some users' events."""
    sums = np.zeros(len(events.users), dtype=np.uint64)
    np.add.at(sums, events.user, fingerprints(events))
    pairs = np.stack([events.users.hashes, sums], axis=1)[users].astype("<u8")
    for start in range(0, len(pairs), _PAIRS):
        db.execute("INSERT INTO undated (sums) VALUES (?)", (pairs[start:][:_PAIRS].tobytes(),))


def forget_sums(db: sqlite3.Connection, users: Ids) -> None:
    for number, blob in db.execute("SELECT * FROM undated").fetchall():
        if (theirs := np.isin((pairs := _pairs(blob))[:, 0], users.hashes)).any():
            db.execute("REPLACE INTO undated VALUES (?, ?)", (number, pairs[~theirs].tobytes()))


def _pairs(blob: bytes) -> Array:
    return np.frombuffer(blob, dtype="<u8").reshape(-1, 2)

"""Telling the events of a file that were imported before from new ones.

A dated event is known by its fingerprint. Two undated clicks may be alike and both real, so they
are known only by their company. For each user of each file the store keeps the sum of their undated
events' fingerprints. In a later file, those of a user's events that come to such a sum are old: all
of them, or the first ones if the file grew. No other user's rows have a say in it.
"""

from __future__ import annotations

import sqlite3

import numpy as np

from kinhash.data.fingerprints import fingerprints
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array, Ints, Mask
from kinhash.kernels.compiling import kernel
from kinhash.node import batches

# Pairs of uint64: the hash of a user's id, and one such sum.
TABLE = "CREATE TABLE undated (number INTEGER PRIMARY KEY, sums BLOB)"
_PAIRS = 1 << 22  # in one row


def unseen(db: sqlite3.Connection, events: Interactions) -> Mask:
    """The events of a file that the store does not hold yet. The file's sums are kept."""
    new, undated = np.ones(len(events), dtype=bool), np.isnan(events.times)
    for rows, find in ((undated, _unseen_undated), (~undated, _unseen_dated)):
        if rows.any():
            new[rows] = find(db, events if rows.all() else events.take(rows))
    return new


def _unseen_dated(db: sqlite3.Connection, events: Interactions) -> Mask:
    span = events.times.min(), events.times.max()
    held = batches.read(db, "latest >= ? AND earliest <= ?", *span)
    stored = np.concatenate([np.empty(0, np.uint64), *map(fingerprints, held)])
    prints, both = fingerprints(events), min(len(stored), len(events))
    # An export that is read again mostly begins as it did before.
    new = np.append(prints[:both] != stored[:both], np.ones(len(prints) - both, dtype=bool))
    if new.any():
        new[new] = _first_seen(prints[new], stored)
    return new


def _first_seen(prints: Array, stored: Array) -> Mask:
    """Those that are neither stored nor copies of an earlier one. Sorting beats hashing so many."""
    fresh = np.sort(prints)
    if len(stored):
        stored.sort()
        fresh = fresh[stored.take(stored.searchsorted(fresh), mode="clip") != fresh]
    new = np.ones(len(prints), dtype=bool) if len(fresh) == len(prints) else _among(prints, fresh)
    copied = np.flatnonzero(_among(prints, fresh[1:][fresh[1:] == fresh[:-1]]))
    new[np.delete(copied, np.unique(prints[copied], return_index=True)[1])] = False
    return new


def _unseen_undated(db: sqlite3.Connection, events: Interactions) -> Mask:
    stored = [_pairs(blob)[:, 1] for (blob,) in db.execute("SELECT sums FROM undated")]
    known = np.concatenate([np.empty(0, np.uint64), *stored])
    prints, sums = fingerprints(events), np.zeros(len(events.users), dtype=np.uint64)
    np.add.at(sums, events.user, prints)
    changed = (sums != 0) & ~_among(sums, known)
    new = changed[events.user]
    if stored and changed.any():  # Their first events may still be old.
        running = _running_sums(events.user, prints, np.zeros_like(sums))
        matches = np.flatnonzero(_among(running, known))
        last_old = np.full(len(sums), -1)
        np.maximum.at(last_old, events.user[matches], matches)
        new = np.arange(len(events)) > last_old[events.user]
    pairs = np.stack([events.users.key_hashes, sums], axis=1)[changed].astype("<u8")
    for start in range(0, len(pairs), _PAIRS):
        db.execute("INSERT INTO undated (sums) VALUES (?)", (pairs[start:][:_PAIRS].tobytes(),))
    return new


def _among(numbers: Array, wanted: Array) -> Mask:
    """`np.isin`, by hashing, which is quicker where few are wanted."""
    import polars as pl

    if not len(wanted):
        return np.zeros(len(numbers), dtype=bool)
    return pl.Series(numbers).is_in(pl.Series([wanted])).to_numpy(writable=True)


@kernel
def _running_sums(user: Ints, prints: Array, sums: Array) -> Array:
    """For each event, the sum of its user's fingerprints so far. `sums` comes in as zeros."""
    running = np.empty_like(prints)
    for at in range(len(user)):
        sums[user[at]] += prints[at]
        running[at] = sums[user[at]]
    return running


def forget_sums(db: sqlite3.Connection, users: Ids) -> None:
    for number, blob in db.execute("SELECT * FROM undated").fetchall():
        if (theirs := np.isin((pairs := _pairs(blob))[:, 0], users.key_hashes)).any():
            db.execute("REPLACE INTO undated VALUES (?, ?)", (number, pairs[~theirs].tobytes()))


def _pairs(blob: bytes) -> Array:
    return np.frombuffer(blob, dtype="<u8").reshape(-1, 2)

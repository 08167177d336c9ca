"""The ledger's tables, and the migration from version 1."""

import sqlite3

from kinhash.data.sqlite import Format

FROM_VERSION_1 = "from version 1"  # the name of a note

_SINCE_1 = """
CREATE TABLE cap (epsilon REAL NOT NULL, delta REAL NOT NULL, period TEXT);
CREATE TABLE agreements (
    fingerprint TEXT PRIMARY KEY, federation TEXT NOT NULL, file TEXT NOT NULL);
CREATE TABLE runs (
    fingerprint TEXT PRIMARY KEY, run INTEGER NOT NULL,
    closing BLOB);  -- the run's context and salt, once only the last signatures are missing
CREATE TABLE unchecked (federation TEXT PRIMARY KEY);  -- whose charges the ledger may lack
CREATE TABLE stamp (name TEXT, changed INTEGER);  -- of the file that tells a copy
CREATE TABLE syncs (
    federation TEXT, sync INTEGER, record TEXT NOT NULL, PRIMARY KEY (federation, sync));
CREATE TABLE cohorts (  -- a negative sync is a charge that the public record does not have
    federation TEXT, sync INTEGER, privacy TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL,
    at REAL NOT NULL, budget INTEGER NOT NULL,
    tags BLOB,  -- NULL where a restored backup has lost who took part
    PRIMARY KEY (federation, sync));
CREATE TABLE charges (
    federation TEXT, sync INTEGER, round INTEGER, cost INTEGER NOT NULL, at REAL NOT NULL,
    latest REAL,  -- the time of the newest event then held; NULL for a missed round
    contents TEXT NOT NULL, PRIMARY KEY (federation, sync, round));
CREATE TABLE vectors (  -- of open syncs
    federation TEXT, sync INTEGER, round INTEGER, plan BLOB NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (federation, sync, round));
CREATE TABLE pinned (  -- an open exact sync's rows without their users' ids, or their checksum
    federation TEXT, sync INTEGER, events BLOB NOT NULL, PRIMARY KEY (federation, sync));
CREATE TABLE totals (  -- of open syncs
    federation TEXT, sync INTEGER, round INTEGER, total BLOB NOT NULL,
    PRIMARY KEY (federation, sync, round));
CREATE TABLE releases (
    federation TEXT, sync INTEGER, round INTEGER,
    view TEXT,  -- 'shared', as every member holds them, or 'others', less this member's part
    digest BLOB NOT NULL, packed BLOB NOT NULL, PRIMARY KEY (federation, sync, round, view));
CREATE TABLE outcomes (  -- of the papers' protocols
    federation TEXT PRIMARY KEY, neighbours BLOB NOT NULL, memory BLOB);
CREATE TABLE forgotten (tag BLOB PRIMARY KEY);
"""

_SINCE_2 = (
    "ALTER TABLE unchecked ADD state TEXT NOT NULL DEFAULT 'behind'",
    "ALTER TABLE cohorts ADD norms BLOB",  # NULL where every user has the whole bound
    "ALTER TABLE charges ADD counts_only INTEGER NOT NULL DEFAULT 0",
    # The node's public keys, oldest first, each with a tag that tells its key for users' ids.
    "CREATE TABLE keys (number INTEGER PRIMARY KEY, public TEXT NOT NULL, tag BLOB NOT NULL)",
    "CREATE TABLE withdrawn (federation TEXT PRIMARY KEY)",
    # Of each common total, by all members of its round. Its list of ids is in the sync's record.
    "CREATE TABLE signatures (federation TEXT, sync INTEGER, round INTEGER, salt BLOB NOT NULL,"
    " signatures BLOB NOT NULL, PRIMARY KEY (federation, sync, round))",
    "CREATE TABLE notes (name TEXT PRIMARY KEY, note TEXT NOT NULL)",
)


def _to_version_2(db: sqlite3.Connection) -> None:
    for statement in _SINCE_2:
        db.execute(statement)
    db.execute("UPDATE runs SET closing = NULL")  # A sync of release 0.1 cannot be resumed.
    db.execute("INSERT INTO notes VALUES (?, 'yes')", (FROM_VERSION_1,))


FORMAT = Format(
    _SINCE_1 + ";".join(_SINCE_2),
    "restore the node's folder from a backup, and run `kinhash node recover`",
    (_to_version_2,),
)

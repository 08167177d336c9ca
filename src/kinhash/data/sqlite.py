"""SQLite files with a format version and a checksum, and locks that end with their process."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinhash.data import checksums
from kinhash.data.files import StorageError as StorageError
from kinhash.data.files import write_private
from kinhash.errors import KinhashError

Step = Callable[[sqlite3.Connection], object]

_PATIENCE = 600  # seconds to wait for another process's transaction
_CHECKED_FOR = 60  # seconds
_PRAGMAS = """
PRAGMA synchronous = EXTRA;
PRAGMA fullfsync = ON;  -- On macOS a plain fsync leaves the data in the drive's cache.
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;  -- Otherwise VACUUM and large sorts copy rows to the system's folder.
PRAGMA recursive_triggers = ON;  -- so that the checksum sees the rows that REPLACE removes
PRAGMA cell_size_check = ON"""
# What SQLite answers when the file is not as it was written. The statements are ours, and valid.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class BusyError(KinhashError):
    """Another process holds a lock."""


@dataclass(frozen=True)
class Format:
    """One kind of file. Every version after the first keeps a checksum of all its rows."""

    tables: str  # the script that makes the tables of the newest version
    way_back: str  # what the operator does about a damaged file
    # The first takes version 1 to 2, and so on. They run in one transaction: no `executescript`.
    migrations: tuple[Step, ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1


class Database:
    """A file that only its owner can read, or without a path, a database in memory.

    Threads may share one, and processes may each open the same file. Its first use checks and
    migrates the file. A missing or empty one is an error: only `create` makes a file.
    """

    def __init__(self, path: Path | None, layout: Format) -> None:
        self.path, self._format = path, layout
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        self._inode, self._checked = 0, 0.0

    def create(self, fill: Step | None = None) -> bool:
        """Make the file in one step, with the rows that `fill` adds. False if there is one."""
        if self.path is None:
            self._db = self._in_memory(fill)
            return True
        with locked(self.path.parent):
            if self.path.exists():
                return False
            for log in ("-wal", "-journal"):  # A deleted file's would be replayed into this one.
                Path(f"{self.path}{log}").unlink(missing_ok=True)
            checksums.write(db := self._in_memory(fill))
            write_private(self.path, db.serialize())
        return True

    def _in_memory(self, fill: Step | None) -> sqlite3.Connection:
        db = self._connect(":memory:")
        db.executescript(f"{self._format.tables}; PRAGMA user_version = {self._format.version}")
        if fill is not None:
            fill(db)
        return db

    def _connect(self, uri: str) -> sqlite3.Connection:
        db = sqlite3.connect(
            uri, _PATIENCE, isolation_level=None, check_same_thread=False, uri=True
        )
        db.create_function("row_crc", -1, checksums.row_crc, deterministic=True)
        weakref.finalize(self, db.close)
        return db

    def close(self) -> None:
        """Let go of the file. The next use opens and checks it anew."""
        with self._lock:
            if self._db is not None:
                self._db.close()
            self._db = None

    def recheck(self) -> None:
        """Have the next use check the whole file again, unless that was done a moment ago."""
        if time.monotonic() > self._checked + _CHECKED_FOR:
            self.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One view of the file. What is written is on disk when the block ends, or not at all.

        A block inside another is part of it. `sqlite3.IntegrityError` is left to the caller.
        """
        with self._connection() as db:
            if db.in_transaction:
                yield db
                return
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with db:
                self._check_version(db, self._format.version)
                yield db

    def rows(self, statement: str, *values: object) -> list[Any]:
        """Run one statement, in the open transaction or else in its own."""
        with self._connection() as db:
            return db.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first value that a query gives, or None."""
        return next((row[0] for row in self.rows(statement, *values)), None)

    def write_ahead(self) -> bool:
        """Commit to a log beside the file from now on, which is quicker and stalls no reader.

        False if that cannot begin just now. SQLite does not wait for another writer here.
        """
        with self._connection() as db, suppress(sqlite3.OperationalError):
            return db.execute("PRAGMA journal_mode = WAL").fetchone()[0] == "wal"
        return False

    def checkpoint(self, empty: bool = True) -> bool:
        """Move what that log holds into the file, unless another process uses it.

        A log that is not emptied is overwritten, which is quicker than making it grow again.
        """
        with self._connection() as db:
            db.execute("PRAGMA busy_timeout = 0")
            mode = "TRUNCATE" if empty else "PASSIVE"
            try:
                return not db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]
            finally:
                db.execute(f"PRAGMA busy_timeout = {_PATIENCE * 1000}")

    def rewrite(self) -> None:
        """Copy the rows to new pages: moving a row within the file can leave a stale copy."""
        self.rows("VACUUM")
        end = time.monotonic() + _PATIENCE
        while not self.checkpoint():
            if time.monotonic() > end:
                raise BusyError(f"another process is reading {self.path}; try again when it ends")
            time.sleep(0.005)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone, with SQLite's errors put in plain words."""
        with self._lock:
            try:
                yield self._current()
            except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
                raise
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", _DAMAGE[0]) & 0xFF in _DAMAGE:
                    raise self._damaged(error) from error
                raise StorageError(
                    f"cannot use {self.path}: {error}. Check the disk's free space and the file's "
                    f"owner; if they are right, {self._format.way_back}"
                ) from error

    def _damaged(self, sign: object) -> StorageError:
        return StorageError(f"{self.path} is damaged ({sign}); {self._format.way_back}")

    def _check_version(self, db: sqlite3.Connection, oldest: int) -> int:
        if (version := checksums.version_of(db)) < oldest:
            raise self._damaged("it was emptied or overwritten")
        if version > (newest := self._format.version):
            raise StorageError(
                f"{self.path} has format version {version}, newer than the {newest} that this "
                f"kinhash reads; upgrade kinhash, or if no newer one ran, {self._format.way_back}"
            )
        return version

    def _current(self) -> sqlite3.Connection:
        """The connection to the file that now has this path."""
        if self.path is None or (self._db is not None and self._db.in_transaction):
            assert self._db is not None, "a database in memory needs create()"
            return self._db
        try:
            inode = self.path.stat().st_ino
        except OSError as error:
            raise StorageError(
                f"cannot use {self.path}: {error.strerror}; {self._format.way_back}"
            ) from error
        if self._db is None or inode != self._inode:
            self.close()
            db = self._connect(f"{self.path.resolve().as_uri()}?mode=rw")
            try:
                self._open(db)
            except BaseException as error:
                db.close()
                if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes the damage.
                    raise self._damaged("its tables cannot be read") from error
                raise
            self._db, self._inode, self._checked = db, inode, time.monotonic()
        return self._db

    def _open(self, db: sqlite3.Connection) -> None:
        """Check the whole file, bring it to the newest version, and keep its checksum current."""
        newest = self._format.version
        db.executescript(_PRAGMAS)
        db.execute("BEGIN IMMEDIATE" if 0 < checksums.version_of(db) < newest else "BEGIN")
        with db:
            version = self._check_version(db, 1)
            if newest == 1:
                return
            if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise self._damaged("its pages do not fit together")
            if version > 1 and not checksums.matches(db):
                raise self._damaged("its checksum does not match")
            if version < newest:
                for migrate in self._format.migrations[version - 1 :]:
                    migrate(db)
                db.execute(f"PRAGMA user_version = {newest}")
                checksums.write(db)
        checksums.keep_current(db)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock that this file or folder stands for, against other processes and threads."""
    try:
        handle = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o600)
    except OSError as error:
        raise StorageError(f"cannot use {path}: {error.strerror}") from error
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise BusyError(
                f"another kinhash command is at work on {path.parent}; try again when it ends"
            ) from None
        yield
    finally:
        os.close(handle)


def make_private(folder: Path, empty: bool = False) -> None:
    """Make sure of a folder that only its owner can enter."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if empty and any(folder.iterdir()):
            raise KinhashError(f"{folder} is not empty; name a new folder, so that no key is lost")
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    except OSError as error:
        raise KinhashError(f"cannot use the folder {folder}: {error.strerror}") from error

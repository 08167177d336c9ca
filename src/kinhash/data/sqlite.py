"""SQLite files with a format version and a checksum, and locks that end with their process."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinhash.data.files import write_private
from kinhash.errors import KinhashError

Step = Callable[[sqlite3.Connection], object]

_PATIENCE = 600  # seconds to wait for another process's transaction
_CHECKED_FOR = 60  # seconds
_PRAGMAS = (
    "synchronous = EXTRA",
    "fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
    "secure_delete = ON",
    "temp_store = MEMORY",  # Otherwise VACUUM and large sorts copy rows to the system's folder.
    "recursive_triggers = ON",  # so that the checksum sees the rows that REPLACE removes
    "cell_size_check = ON",
)
# What SQLite answers when the file is not as it was written. The statements are ours, and valid.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class StorageError(KinhashError):
    """The disk is at fault, not the request."""


class DamagedError(StorageError):
    """A file is missing, or no longer holds what was written to it."""


class BusyError(KinhashError):
    """Another process holds a lock."""


@dataclass(frozen=True)
class Format:
    """One kind of file.

    Attributes:
        tables: The script that makes the tables of the newest version.
        way_back: What the operator does about a damaged file.
        migrations: The first takes version 1 to 2, and so on. Those that a file needs run in one
            transaction, so they use `execute`, never `executescript`.
        checksum_since: The first version that keeps a checksum of all its rows, if any does.
    """

    tables: str
    way_back: str
    migrations: tuple[Step, ...] = ()
    checksum_since: int | None = None

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def has_checksum(self, version: int) -> bool:
        return self.checksum_since is not None and version >= self.checksum_since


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
            self._db = self._new(fill)
            weakref.finalize(self, self._db.close)
            return True
        with locked(self.path.parent):
            if self.path.exists():
                return False
            for log in ("-wal", "-journal"):  # A deleted file's would be replayed into this one.
                Path(f"{self.path}{log}").unlink(missing_ok=True)
            with closing(self._new(fill)) as db:
                if self._format.has_checksum(self._format.version):
                    _write_checksum(db)
                try:
                    write_private(self.path, db.serialize())
                except KinhashError as error:
                    raise StorageError(str(error)) from error
        return True

    def _new(self, fill: Step | None) -> sqlite3.Connection:
        db = _connect(":memory:")
        db.executescript(f"{self._format.tables}; PRAGMA user_version = {self._format.version}")
        if fill is not None:
            fill(db)
        return db

    def close(self) -> None:
        """Let go of the file. The next use opens and checks it anew."""
        with self._lock:
            if self._db is not None:
                self._db.close()
            self._db = None

    def recheck(self) -> None:
        """Have the next use check the whole file again, unless that was done a moment ago."""
        with self._lock:
            if self.path is not None and time.monotonic() > self._checked + _CHECKED_FOR:
                self.close()

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One view of the file. What is written is on disk when the block ends, or not at all.

        A block inside another is part of it. `sqlite3.IntegrityError` is left to the caller.
        """
        with self.connection() as db:
            if db.in_transaction:
                yield db
                return
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with db:
                if (version := _version(db)) != self._format.version:
                    raise self._unreadable(version)
                yield db

    def rows(self, statement: str, *values: object) -> list[Any]:
        """Run one statement, in the open transaction or else in its own."""
        with self.connection() as db:
            return db.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first value that a query gives, or None."""
        return next((row[0] for row in self.rows(statement, *values)), None)

    def write_ahead(self) -> bool:
        """Commit to a log beside the file from now on, which is quicker and stalls no reader.

        False if that cannot begin just now. SQLite does not wait for another writer here.
        """
        with self.connection() as db, suppress(sqlite3.OperationalError):
            return bool(db.execute("PRAGMA journal_mode = WAL").fetchone()[0] == "wal")
        return False

    def checkpoint(self) -> bool:
        """Move what that log holds into the file and empty it, unless another process uses it."""
        with self.connection() as db:
            db.execute("PRAGMA busy_timeout = 0")
            try:
                return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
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
    def connection(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone, with SQLite's errors put in plain words."""
        with self._lock:
            try:
                yield self._current()
            except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
                raise
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", _DAMAGE[0]) & 0xFF in _DAMAGE:
                    raise self.damaged(error) from error
                raise StorageError(
                    f"cannot use {self.path}: {error}. Check the disk's free space and the file's "
                    f"owner; if they are right, {self._format.way_back}"
                ) from error

    def damaged(self, sign: object) -> DamagedError:
        """The error that names the file and the way back."""
        return DamagedError(f"{self.path} is damaged ({sign}); {self._format.way_back}")

    def _unreadable(self, version: int) -> StorageError:
        if version < self._format.version:
            return self.damaged("it was emptied or overwritten")
        return StorageError(
            f"{self.path} has format version {version}, newer than the {self._format.version} that "
            f"this kinhash reads; upgrade kinhash, or if no newer one ran, {self._format.way_back}"
        )

    def _current(self) -> sqlite3.Connection:
        """The connection to the file that now has this path."""
        if self.path is None or (self._db is not None and self._db.in_transaction):
            assert self._db is not None, "a database in memory needs create()"
            return self._db
        try:
            inode = self.path.stat().st_ino
        except OSError as error:
            raise DamagedError(
                f"cannot use {self.path}: {error.strerror}; {self._format.way_back}"
            ) from error
        if self._db is None or inode != self._inode:
            self.close()
            db = _connect(f"{self.path.resolve().as_uri()}?mode=rw")
            weakref.finalize(self, db.close)
            try:
                self._open(db)
            except BaseException as error:
                db.close()
                if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes the damage.
                    raise self.damaged("its tables cannot be read") from error
                raise
            self._db, self._inode, self._checked = db, inode, time.monotonic()
        return self._db

    def _open(self, db: sqlite3.Connection) -> None:
        """Check the whole file, bring it to the newest version, and keep its checksum current."""
        layout = self._format
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        db.execute("BEGIN IMMEDIATE" if 0 < _version(db) < layout.version else "BEGIN")
        with db:
            if not 0 < (version := _version(db)) <= layout.version:
                raise self._unreadable(version)
            if layout.checksum_since and db.execute("PRAGMA integrity_check(1)").fetchone() != _OK:
                raise self.damaged("its pages do not fit together")
            summed = layout.has_checksum(version) or "checksum" in _columns(db)
            if summed and db.execute("SELECT * FROM checksum").fetchall() != [(_checksum(db),)]:
                raise self.damaged("its checksum does not match")
            if version < layout.version:
                for migrate in layout.migrations[version - 1 :]:
                    migrate(db)
                db.execute(f"PRAGMA user_version = {layout.version}")
                if layout.has_checksum(layout.version):
                    _write_checksum(db)
        if layout.has_checksum(layout.version):
            _keep_checksum(db)


def _connect(address: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        address, _PATIENCE, isolation_level=None, check_same_thread=False, uri=True
    )
    db.create_function("row_crc", -1, _row_crc, deterministic=True)
    return db


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


# SQLite has no checksums of its own. This one is the sum of every row's CRC-32, so a trigger can
# keep it current at the cost of the rows that change, and a row that goes missing shows too.

_OK = ("ok",)


def _row_crc(*cells: object) -> int:
    crc = 0
    for cell in cells:
        # SQLite may hold 1.0 as 1, depending on where in a statement it is seen.
        plain = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        crc = zlib.crc32(plain if isinstance(plain, bytes) else f"{plain!a},".encode(), crc)
    return crc


def _columns(db: sqlite3.Connection) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for table, column in db.execute(
        "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
        " WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' ORDER BY t.name, c.cid"
    ):
        found.setdefault(table, []).append(column)
    return found


def _row_crcs(db: sqlite3.Connection) -> Iterator[tuple[str, str]]:
    """Each table, and the expression for the CRC of its row `{0}`."""
    for table, columns in _columns(db).items():
        if table != "checksum":
            cells = ", ".join(f'{{0}}."{column}"' for column in columns)
            yield table, f"row_crc('{table}', {cells})"


def _checksum(db: sqlite3.Connection) -> int:
    sums = [f'SELECT sum({crc.format("t")}) FROM "{table}" t' for table, crc in _row_crcs(db)]
    sums.append("SELECT sum(row_crc(sql)) FROM sqlite_schema WHERE sql NOT NULL")
    return _version(db) + sum(db.execute(query).fetchone()[0] or 0 for query in sums)


def _write_checksum(db: sqlite3.Connection) -> None:
    db.execute("DROP TABLE IF EXISTS checksum")
    db.execute("CREATE TABLE checksum (sum INTEGER)")
    db.execute("INSERT INTO checksum VALUES (?)", (_checksum(db),))


def _keep_checksum(db: sqlite3.Connection) -> None:
    for table, crc in list(_row_crcs(db)):
        added, removed = f" + {crc.format('new')}", f" - {crc.format('old')}"
        for change, terms in (("INSERT", added), ("DELETE", removed), ("UPDATE", added + removed)):
            db.execute(
                f'CREATE TEMP TRIGGER "{change} {table}" AFTER {change} ON main."{table}"'
                f" BEGIN UPDATE checksum SET sum = sum{terms}; END"
            )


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

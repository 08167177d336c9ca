"""Private folders, SQLite files with a format version, and locks that end with their process."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kinhash.errors import KinhashError

_PATIENCE = 600  # seconds to wait for another process's transaction


@dataclass(frozen=True)
class Database:
    """A file that only its owner can read. Each use opens it anew, so threads share nothing."""

    path: Path
    version: int
    schema: str  # the statements that make its tables

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            # Closing any descriptor of the file would drop this process's locks on it.
            if not self.path.exists():
                self.path.touch(0o600)
            with closing(sqlite3.connect(self.path, _PATIENCE, isolation_level=None)) as db:
                # The rollback journal is deleted at each commit, so no old page outlives it.
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("PRAGMA secure_delete = ON")
                yield db
        except (sqlite3.Error, OSError) as error:
            raise StorageError(
                f"cannot use {self.path}: {error}; it is left whole. Check the disk's "
                "free space and the file's owner, or restore it from a backup"
            ) from error

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One view of the file. What is written is on disk when the block ends, or not at all."""
        with self._connected() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > self.version:
                raise KinhashError(
                    f"{self.path} has format version {version}, newer than the {self.version} "
                    "that this kinhash reads; upgrade kinhash"
                )
            db.execute("BEGIN IMMEDIATE" if write or not version else "BEGIN")
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                for statement in self.schema.split(";"):
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {self.version}")
            yield db
            db.execute("COMMIT")

    def rewrite(self) -> None:
        """Copy the rows to new pages: moving a row within the file can leave a stale copy."""
        with self._connected() as db:
            db.execute("VACUUM")


class StorageError(KinhashError):
    """The disk is at fault, not the request."""


class BusyError(KinhashError):
    """Another process holds a lock."""


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock that this file stands for, against other processes and threads."""
    try:
        handle = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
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

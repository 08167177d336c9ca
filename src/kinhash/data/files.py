"""Writing a file so that a crash never leaves half of it."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from kinhash.errors import KinhashError


class StorageError(KinhashError):
    """The disk is at fault, not the request."""


def write_private(path: Path, contents: bytes) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    try:
        handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(contents)
                file.flush()
                _sync(handle)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from error
    with suppress(OSError):  # Some systems cannot open or sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            _sync(folder)  # The new name must outlast a power cut too.
        finally:
            os.close(folder)


def _sync(handle: int) -> None:
    os.fsync(handle)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # A network drive may not offer it.
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)


def check_output(path: Path | None, *inputs: str | Path | None) -> None:
    """Refuse, before any long work, a file that cannot be written or that is one of the inputs."""
    if path is None:
        return
    if not path.parent.is_dir() or path.is_dir():
        raise KinhashError(f"cannot write {path}: name a file in a folder that exists")
    for source in filter(None, inputs):
        with suppress(OSError, ValueError):
            if path.samefile(source):
                raise KinhashError(f"{path} is also an input; write to another file")


def stamp_of(path: Path) -> tuple[int, ...]:
    """Numbers that change whenever the file does. A missing file has none."""
    try:
        file = path.stat()
    except OSError:
        return ()
    return file.st_ino, file.st_mtime_ns, file.st_size

"""Writing a file so that a crash never leaves half of it."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from kinhash.errors import KinhashError


def write_private(path: Path, contents: bytes) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    try:
        handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(contents)
                file.flush()
                os.fsync(handle)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise KinhashError(f"cannot write {path}: {error.strerror}") from error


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

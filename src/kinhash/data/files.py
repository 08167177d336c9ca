"""Writing a file so that a crash never leaves half of it."""

import os
import tempfile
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

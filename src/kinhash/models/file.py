"""The model file: safetensors, with the format, its version and a checksum as metadata."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from kinhash.data.files import write_private
from kinhash.data.packing import from_tensors, to_tensors
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array

FORMAT = "kinhash-model"
VERSION = 2


@dataclass(frozen=True)
class ModelFile:
    """A file's checked contents, in memory."""

    path: Path
    version: int
    model: str  # the model's name
    fit_version: str  # of the layout of what it has learned
    tensors: dict[str, Array]

    def contents(self, shape: Any) -> Any:
        try:
            return from_tensors(shape, self.tensors)
        except (ValueError, TypeError) as error:
            raise KinhashError(f"{self.path} is damaged: {error}; save the model again") from error


def write(path: str | os.PathLike[str], model: str, fit_version: str, contents: object) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    tensors = to_tensors(contents)
    header = {"format": FORMAT, "version": str(VERSION), "model": model, "fit": fit_version}
    header["crc"] = _checksum(tensors, header)
    write_private(_as_path(path), safetensors.numpy.save(tensors, header))


def read(path: str | os.PathLike[str]) -> ModelFile:
    """Read a file whole, a tensor at a time, so that other threads run in between.

    Mapping its tensors would crash the process if the file were then overwritten.
    """
    path = _as_path(path)
    try:
        with path.open("rb") as file:
            start = file.read(9)  # the header's length, and its opening brace
        with safe_open(path, "np", backend="pread") as opened:
            header = opened.metadata() or {}
            tensors = {name: opened.get_tensor(name) for name in opened.offset_keys()}
    except IsADirectoryError as error:
        raise KinhashError(f"{path} is a folder; a node's model is its model.kinhash") from error
    except OSError as error:
        raise KinhashError(f"cannot read {path}: {error.strerror or error}") from error
    except (SafetensorError, LookupError) as error:
        if start[8:] == b"{":
            raise KinhashError(
                f"{path} is cut short or damaged ({error}); copy it again"
            ) from error
        pickled = "; it looks like a pickle, which is never loaded" * start.startswith(b"\x80")
        raise KinhashError(f"{path} is not a kinhash model file{pickled}") from error
    if header.get("format") != FORMAT:
        raise KinhashError(f"{path} is not a kinhash model file")
    if (version := header.get("version")) not in ("1", str(VERSION)):
        raise KinhashError(
            f"{path} has format version {version}, newer than the {VERSION} that this kinhash "
            "reads; upgrade kinhash"
        )
    if header.pop("crc", None) != _checksum(tensors, header if version != "1" else {}):
        raise KinhashError(f"{path} is damaged: its checksum does not match; save the model again")
    return ModelFile(path, int(version), header.get("model", ""), header.get("fit", "1"), tensors)


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise KinhashError(f"a model's file is given by its path, not as {type(path).__name__}")
    return Path(path)


def _checksum(tensors: dict[str, Array], header: dict[str, str]) -> str:
    # Kernels do not check bounds, so a flipped bit must not reach them.
    crc = zlib.crc32("".join(f"{key}={header[key]};" for key in sorted(header)).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{tensor.dtype}{tensor.shape}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).data, crc)
    return str(crc)

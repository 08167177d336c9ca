"""The model file: safetensors, with the format, its version and a checksum as metadata."""

import os
import zlib
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from kinhash.data.files import write_private
from kinhash.data.packing import from_tensors, to_tensors
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array

FORMAT = "kinhash-model"
VERSION = 1


def write(path: str | os.PathLike[str], model: str, contents: object) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    tensors = to_tensors(contents)
    header = {"format": FORMAT, "version": str(VERSION), "model": model, "crc": _checksum(tensors)}
    write_private(_as_path(path), safetensors.numpy.save(tensors, header))


def model_name(path: str | os.PathLike[str]) -> str:
    """Which model a file holds."""
    with _open(path) as file:
        return _header(path, file)["model"]


def read(path: str | os.PathLike[str], model: str, shape: Any) -> Any:
    """The contents of a file that holds this model."""
    with _open(path) as file:
        header = _header(path, file)
        if header["model"] != model:
            raise KinhashError(f'{path} holds a "{header["model"]}" model, not "{model}"')
        try:
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            if _checksum(tensors) != header["crc"]:
                raise ValueError("its checksum does not match")
            return from_tensors(shape, tensors)
        except (ValueError, TypeError, SafetensorError) as error:
            raise KinhashError(f"{path} is damaged: {error}; save the model again") from error


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise KinhashError(f"a model's file is given by its path, not as {type(path).__name__}")
    return Path(path)


def _checksum(tensors: dict[str, Array]) -> str:
    # Kernels do not check bounds, so a flipped bit must not reach them.
    crc = 0
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{tensor.dtype}{tensor.shape}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).data, crc)
    return str(crc)


def _open(path: str | os.PathLike[str]) -> Any:
    try:
        with _as_path(path).open("rb") as file:
            start = file.read(9)
        return safe_open(path, framework="numpy")
    except IsADirectoryError as error:
        raise KinhashError(f"{path} is a folder; a node's model is its model.kinhash") from error
    except OSError as error:
        raise KinhashError(f"cannot read {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        if start[8:] == b"{":
            raise KinhashError(
                f"{path} is cut short or damaged ({error}); copy it again"
            ) from error
        pickled = "; it looks like a pickle, which is never loaded" * start.startswith(b"\x80")
        raise KinhashError(f"{path} is not a kinhash model file{pickled}") from error


def _header(path: str | os.PathLike[str], file: Any) -> dict[str, str]:
    header: dict[str, str] = file.metadata() or {}
    if header.get("format") != FORMAT:
        raise KinhashError(f"{path} is not a kinhash model file")
    if header.get("version") != str(VERSION):
        raise KinhashError(
            f"{path} has format version {header.get('version')}, newer than the {VERSION} that "
            "this kinhash reads; upgrade kinhash"
        )
    return {"model": "", "crc": ""} | header

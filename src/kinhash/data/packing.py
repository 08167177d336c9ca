"""Frozen values as safetensors bytes: arrays as tensors, the rest as JSON. Nothing is pickled."""

import json
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Array
from kinhash.schema import schema_of

T = TypeVar("T")

_TREE = "tree"
_hints = cache(get_type_hints)


def to_tensors(value: object) -> dict[str, Array]:
    """Lay out a dataclass of arrays, ids, numbers, text, tuples, dicts and such dataclasses."""
    tensors: dict[str, Array] = {}
    tree = json.dumps(_flatten(value, tensors))
    # A tensor, because safetensors caps its header at 100 MB and text ids can pass that.
    return tensors | {_TREE: np.frombuffer(tree.encode(), dtype=np.uint8)}


def from_tensors(shape: Any, tensors: dict[str, Array]) -> Any:
    """Rebuild a value. Only `shape`'s annotations choose types; a misfit raises `ValueError`.

    A part whose shape is `None` is passed over, and comes back as `None`.
    """
    try:
        return _rebuild(shape, json.loads(tensors[_TREE].tobytes()), tensors)
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"its contents do not fit: {error}") from error


def pack(value: object) -> bytes:
    """A value as bytes."""
    return safetensors.numpy.save(to_tensors(value))


def unpack(shape: type[T], packed: bytes) -> T:
    """The value that `pack` was given. Other bytes raise `ValueError`."""
    try:
        tensors = safetensors.numpy.load(packed)
    except (SafetensorError, LookupError) as error:
        raise ValueError(f"its arrays cannot be read: {error}") from error
    value: T = from_tensors(shape, tensors)
    return value


def _flatten(value: Any, tensors: dict[str, Array]) -> Any:
    if isinstance(value, Ids):
        return {"values": _flatten(value.values, tensors)} if value.numeric else list(value)
    if isinstance(value, bytes):
        value = np.frombuffer(value, dtype=np.uint8)
    if isinstance(value, np.ndarray):
        name = str(len(tensors))
        tensors[name] = np.asarray(value, order="C")  # safetensors copies raw memory.
        return name
    if is_dataclass(value):
        value = {key: getattr(value, name) for key, name in schema_of(type(value)).items()}
    if isinstance(value, dict):
        return {key: _flatten(entry, tensors) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_flatten(entry, tensors) for entry in value]
    return value.item() if isinstance(value, np.generic) else value


def _rebuild(shape: Any, tree: Any, tensors: dict[str, Array]) -> Any:
    origin, inner = get_origin(shape), get_args(shape)
    if shape is None:
        return None
    if origin in (Union, UnionType):
        if tree is None and NoneType in inner:
            return None
        return _rebuild(type(tree) if type(tree) in inner else inner[0], tree, tensors)
    if np.ndarray in (shape, origin, get_origin(getattr(origin, "__value__", None))):
        return tensors[tree]
    if shape is bytes:
        return tensors[tree].tobytes()
    if shape is Ids:
        return Ids(np.array(tree, object) if isinstance(tree, list) else tensors[tree["values"]])
    if isinstance(shape, type) and is_dataclass(shape):
        hints, schema = _hints(shape), schema_of(shape)
        entries = {schema[key]: entry for key, entry in tree.items()}
        return shape(**{name: _rebuild(hints[name], e, tensors) for name, e in entries.items()})
    if isinstance(shape, dict):  # a shape for each key
        return {key: _rebuild(shape[key], entry, tensors) for key, entry in tree.items()}
    if origin is dict:
        return {key: _rebuild(inner[1], entry, tensors) for key, entry in tree.items()}
    if origin in (tuple, list):
        shapes = inner[:1] * len(tree) if origin is list or inner[-1] is ... else inner
        return origin(_rebuild(*both, tensors) for both in zip(shapes, tree, strict=True))
    kinds = (int, float) if shape is float else (shape,)
    if tree in inner if origin is Literal else type(tree) in kinds:
        return tree
    raise TypeError(f"{tree!r:.40} is not {shape}")

"""Names for the array types that cross module borders, and a few ways to lay arrays out."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]

# How many float32 numbers `simd` holds in one value, and so the width of a row of factors.
WIDTH = 32
_CACHE_LINE = 64


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, dtype=np.uint8)
    first = -memory.ctypes.data % _CACHE_LINE
    return memory[first : first + size].view(dtype).reshape(shape)


def scattered(rows: Array, at: Ints, count: int, filler: float = 0) -> Array:
    """`count` rows, with `rows[i]` at `at[i]` and `filler` in the others."""
    larger = np.full((count, *rows.shape[1:]), filler, dtype=rows.dtype)
    larger[at] = rows
    return larger


def grouped(keys: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct keys, an order that sorts all keys, and where each one's run starts in it."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))
    return ordered[starts], order, np.append(starts, len(keys))


def distinct_numbers(numbers: Array) -> tuple[Array, Ints]:
    """The sorted distinct values of whole numbers from 0 up, and each one's position (int32)."""
    top = int(numbers.max(initial=0))
    if top >= 8 * len(numbers):
        distinct, positions = np.unique(numbers, return_inverse=True)
        return distinct, positions.astype(np.int32)
    seen = np.zeros(top + 1, dtype=bool)
    seen[numbers] = True
    return np.flatnonzero(seen), (np.cumsum(seen, dtype=np.int32) - 1).take(numbers)


def new_rows(count: int) -> Floats:
    """Zero rows that each start on a cache line, which halves the time to fetch one."""
    return aligned_zeros(count, WIDTH)


def as_rows(values: Floats) -> Floats:
    """A copy of `values` in `new_rows`."""
    rows = new_rows(len(values))
    rows[:] = values
    return rows

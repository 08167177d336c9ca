"""What a clean text file can be spared: trimming its cells, and reading its numbers as text."""

from __future__ import annotations

import mmap
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from kinhash.data.readers.names import NAMES, plain
from kinhash.data.readers.sniffing import Expected, Shape, is_number
from kinhash.kernels.threads import in_blocks

Raw: TypeAlias = bytes | mmap.mmap  # A map is of a file that Polars then opens itself.

PADDING, _SIGNS = frozenset([b" ", b"\t", b"\xa0", b'"']), frozenset([b"+", b"-"])
NARROW = 20  # columns
_STRETCH = 1 << 18  # bytes that stay in the processor's cache
_MEASURES = frozenset().union(*NAMES["value"], *NAMES["time"])


def marks(raw: Raw, sought: frozenset[bytes]) -> frozenset[bytes]:
    """Which of some bytes a file holds."""
    absent = sought
    for start in range(0, len(raw), _STRETCH):
        absent -= {mark for mark in absent if raw.find(mark, start, start + _STRETCH) >= 0}
    return sought - absent


def number_types(raw: Raw, separator: str, shape: Shape, expected: Expected) -> dict[str, Any]:
    """The columns of events that start as numbers, and that lose nothing if parsed as such."""
    if shape.start or not expected.events:
        return {}
    floats, wholes = {}, {}
    for at, name in enumerate(shape.rows[0][:NARROW]):
        cells = [row[at] for row in shape.rows[shape.header :] if at < len(row) and row[at]]
        if plain(name) in _MEASURES if shape.header else at >= 2:
            if expected.plain_numbers and separator != ";" and all(map(is_number, cells)):
                floats[str(at)] = pl.Float64
        elif cells and all(map(str.isdecimal, cells)):
            wholes[str(at)] = pl.Int64
    if wholes and (marks(raw, _SIGNS - {separator.encode()}) or _has_leading_zero(raw, separator)):
        return floats
    return floats | wholes


def _has_leading_zero(raw: Raw, separator: str) -> bool:
    """Whether any cell starts as 007 does, which as an id is not the number."""
    if raw[:1] == b"0" and raw[1:2].isdigit():
        return True
    text = np.frombuffer(raw, dtype=np.uint8)

    def holds(start: int, stop: int) -> bool:
        before, zero, after = (text[start + shift : stop + shift] for shift in range(3))
        begins = before <= ord(",")  # So are line ends, tabs, spaces and quotes.
        if separator > ",":
            begins |= before == ord(separator)
        begins &= zero == ord("0")
        return bool(begins.any() and (begins & (after - np.uint8(ord("0")) < 10)).any())

    return any(in_blocks(holds, max(len(text) - 2, 0), _STRETCH))

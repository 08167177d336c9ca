"""The sizes past which input is refused before it can exhaust the machine."""

import math
import os
import sys
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

from kinhash.errors import KinhashError

ROWS = 2**31 - 1  # Positions are 32-bit.
COLUMNS = 100_000
LINE_BYTES = 1 << 22
ID_BYTES = 4096
VALUE = 1e18  # Squares stay finite in single precision.
FEW_ROWS = 100  # are quicker read one by one than as columns
FIRST_UNIX_TIME = 1e8  # In a column with no name, a number this large is a time after 1973.
GZIP_RATIO = 200  # Tables shrink 3 to 20 times.
WORKBOOK_BYTES = 1 << 29  # unpacked; a full sheet of ten columns takes about 400 MB
WORKBOOK_CELLS = 20_000_000

_BYTES_A_CELL = 16  # The least that reading takes at its peak.


def whole(name: str, number: Any, least: int = 0, most: float = math.inf) -> int:
    """A caller's number as an `int`, if it is whole and within the limits."""
    integral = isinstance(number, int | Integral) and not isinstance(number, bool)
    if not integral or not least <= number <= most:
        top = f"to at most {most:,}" if integral and number > most else "up"
        raise KinhashError(f"{name} is {number!r}; give a whole number from {least} {top}")
    return int(number)


def check_rows(name: str, rows: int, columns: int = 3) -> None:
    """Refuse more rows than one process can number or hold."""
    if rows > ROWS:
        raise KinhashError(
            f"{name} has {rows:,} rows, past the limit of {ROWS:,} for one process; {_SPLIT}"
        )
    check_memory(name, rows * columns * _BYTES_A_CELL)


def check_memory(name: str, needed: int) -> None:
    """Refuse work that takes more bytes than this process may have."""
    if needed > (available := _memory()):
        raise KinhashError(
            f"reading {name} needs over {needed / 1e9:.1f} GB of memory, and this process may "
            f"use {available / 1e9:.1f} GB; {_SPLIT}"
        )


_SPLIT = "store it as Parquet partitioned by user, and pass executor= (--scheduler)"


def _memory() -> int:
    """The least of the machine's memory, the container's and the process's own cap."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    caps = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    caps += [resource.getrlimit(cap)[0] for cap in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        caps.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(cap for cap in caps if cap > 0)

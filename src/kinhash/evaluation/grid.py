"""Running many fits."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Called with the steps just done, and with `total=` or `description=` when they change.
Advance: TypeAlias = Callable[..., None]


def silent(*_: object, **__: object) -> None:
    """The `Advance` that shows nothing."""


def run_grid(
    work: Callable[[T], R], cells: Sequence[T], executor: Executor | None, advance: Advance
) -> list[R]:
    """Do every cell, in order.

    Without an executor cells take turns, so that each has all threads and its time means something.
    """
    results = []
    advance(0, total=len(cells))
    for result in executor.map(work, cells) if executor else map(work, cells):
        results.append(result)
        advance(1)
    return results

"""The best few of many scores. NaN is never chosen, and a tie goes to the earlier position."""

from typing import Any

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel

# `offer` keeps a list sorted as it goes, which costs the square of its length.
LONGEST_OFFERED = 2000


def best(scores: Floats, n: int) -> Ints:
    """Positions of the `n` highest scores. Plain NumPy, so that one query compiles nothing."""
    costs = -scores
    worst = np.partition(costs, n - 1)[n - 1] if 0 < n < len(costs) else np.nan
    chosen = np.flatnonzero(costs <= (np.inf if np.isnan(worst) else worst))
    return chosen[np.argsort(costs[chosen], kind="stable")[:n]]


def best_of_rows(scores: Floats, n: int) -> Ints:
    """`best` of each row, with -1 after a short row's end."""
    chosen = np.full((len(scores), min(n, scores.shape[1])), -1, dtype=np.int32)
    if len(scores) == 1 or n > LONGEST_OFFERED:
        for row, top in zip(scores, chosen, strict=True):
            found = best(row, n)
            top[: len(found)] = found
    elif chosen.size:
        _select(np.ascontiguousarray(scores), np.empty(chosen.shape[1], scores.dtype), chosen)
    return chosen


@kernel
def offer(scores: Floats, ids: Ints, held: int, score: Any, id_: Any) -> int:
    """Put one entry into a falling list that has `held` so far, and give its new length.

    A full list drops its last entry, and a tie goes to the lower id. It is for other kernels, which
    save most calls by comparing with a full list's last score first.
    """
    place, high = 0, held
    while place < high:
        middle = (place + high) >> 1
        ahead = scores[middle] > score or (scores[middle] == score and ids[middle] < id_)
        place, high = (middle + 1, high) if ahead else (place, middle)
    if place == len(ids):
        return held
    held += held < len(ids)
    for moved in range(held - 1 - place):
        scores[np.uint64(held - 1 - moved)] = scores[np.uint64(held - 2 - moved)]
    for moved in range(held - 1 - place):
        ids[np.uint64(held - 1 - moved)] = ids[np.uint64(held - 2 - moved)]
    scores[place], ids[place] = score, id_
    return held


@kernel
def _select(scores: Floats, top: Floats, chosen: Ints) -> None:
    for user in range(len(scores)):
        held: Any = np.int64(0)  # Numba would compile `offer` once more for a literal.
        floor = -np.inf
        for item in range(scores.shape[1]):
            if scores[user, item] > floor:
                held = offer(top, chosen[user], held, scores[user, item], np.int32(item))
                floor = top[-1] if held == len(top) else floor

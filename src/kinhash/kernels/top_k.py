"""The best few of many scores. NaN is never chosen, and a tie goes to the earlier position."""

import numpy as np

from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.compiling import kernel

# The kernel keeps a list sorted as it goes, which costs the square of its length.
_LONGEST_INSERTION = 200


def best(scores: Floats, n: int) -> Ints:
    """Positions of the `n` highest scores. Plain NumPy, so that one query compiles nothing."""
    costs = -scores
    worst = np.partition(costs, n - 1)[n - 1] if 0 < n < len(costs) else np.nan
    chosen = np.flatnonzero(costs <= (np.inf if np.isnan(worst) else worst))
    return chosen[np.argsort(costs[chosen], kind="stable")[:n]]


def best_of_rows(scores: Floats, n: int) -> Ints:
    """`best` of each row, with -1 after a short row's end."""
    chosen = np.full((len(scores), min(n, scores.shape[1])), -1, dtype=np.int32)
    if len(scores) == 1 or n > _LONGEST_INSERTION:
        for row, top in zip(scores, chosen, strict=True):
            found = best(row, n)
            top[: len(found)] = found
    elif chosen.size:
        _select(np.ascontiguousarray(scores), chosen)
    return chosen


@kernel
def _select(scores: Floats, chosen: Ints) -> None:
    n = chosen.shape[1]
    for user in range(len(scores)):
        row, top, held, floor = scores[user], chosen[user], 0, -np.inf
        for item in range(len(row)):
            if row[item] > floor:
                at = min(held, n - 1)
                while at > 0 and row[top[at - 1]] < row[item]:
                    top[at] = top[at - 1]
                    at -= 1
                top[at] = item
                held = min(held + 1, n)
                if held == n:
                    floor = row[top[n - 1]]

"""What is left of purchases once their returns are taken off."""

import numpy as np

from kinhash.kernels.arrays import Floats, Ints, Mask

_DECIMALS = 9  # so that a return of 0.3 kg leaves nothing of 0.1 and 0.2


def kept_after_returns(pair: Ints, amounts: Floats, is_return: Mask) -> Floats:
    """Each row's remaining amount, which is 0 for a return. Rows are sorted by pair and time.

    A return takes from its pair's latest earlier purchases first. No sum runs across pairs, so not
    even the rounding of one user's amounts depends on another's.
    """
    kept: list[float] = amounts.tolist()
    purchases: list[int] = []
    firsts = (np.diff(pair, prepend=-1) != 0).tolist()
    for row, (first, returned) in enumerate(zip(firsts, is_return.tolist(), strict=True)):
        if first:
            purchases.clear()
        if not returned:
            if kept[row] > 0:
                purchases.append(row)
            continue
        owed, kept[row] = -kept[row], 0
        while purchases and owed > 0:
            left = round(kept[purchases[-1]] - owed, _DECIMALS)
            kept[purchases[-1]], owed = max(left, 0), -left
            if left <= 0:
                purchases.pop()
    return np.array(kept, dtype=np.float64)

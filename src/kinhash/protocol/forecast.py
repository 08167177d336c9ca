"""Whether noise will swamp the signal, judged before anything is shared.

The yardstick is the first round's count of each item's users. A user with L items adds
1 / sqrt(L) to each. Popularity is taken to fall with the square root of an item's rank.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kinhash.privacy.accounting import UNIT
from kinhash.protocol.agreement import Agreement
from kinhash.rounds import census

USUAL_ROWS = 50.0

_CLEAR_OF_NOISE = 3  # standard deviations
_LEAST_SHARE, _GOOD_SHARE = 0.15, 0.6


@dataclass(frozen=True)
class Forecast:
    """A rough guide. `simulate` on real data measures the gain.

    Attributes:
        users: Assumed to take part, over all members.
        rows: Assumed for each user.
        users_needed: How many users an item needs for its count to stand clear of the noise.
        items: How many items are expected to have them.
        share: Of all rows, those that fall on these items.
        verdict: "swamped", "partial" or "clear".
    """

    users: int
    rows: float
    users_needed: int
    items: int
    share: float
    verdict: Literal["swamped", "partial", "clear"]

    @staticmethod
    def of(terms: Agreement, users: int, rows: float = USUAL_ROWS, budget: int = 0) -> Forecast:
        """For a sync that spends `budget`, by default the whole."""
        size = len(terms.catalogue)
        rows, needed = min(max(rows, 1.0), size), float(terms.min_users)
        if terms.privacy == "dp":
            members = len(terms.members)
            rho = (budget or terms.budget) / UNIT * census.SHARE
            variance = members / (members - terms.tolerated) / (2 * rho)
            needed = _CLEAR_OF_NOISE * math.sqrt(variance * rows)
        popularity = np.arange(1, size + 1) ** -0.5
        popularity /= popularity.sum()
        clear = users * np.minimum(1, rows * popularity) >= needed
        share = float(popularity[clear].sum())
        verdict: Literal["swamped", "partial", "clear"] = (
            "swamped" if share < _LEAST_SHARE else "partial" if share < _GOOD_SHARE else "clear"
        )
        return Forecast(users, rows, math.ceil(needed), int(clear.sum()), share, verdict)

    def __str__(self) -> str:
        figures = (
            f"An item needs about {self.users_needed:,} users to stand out. With {self.users:,} "
            f"users of {self.rows:.0f} items each, expect that of about {self.items:,} items, "
            f"which hold {self.share:.0%} of the rows."
        )
        return f"{figures} {_VERDICTS[self.verdict]}"


_VERDICTS = {
    "swamped": (
        "Noise will swamp the signal. The alternatives: more members, a later sync or a longer "
        "period so that more users take part, a smaller catalogue, a larger epsilon, or "
        'privacy="aggregate", which has no noise and no formal guarantee.'
    ),
    "partial": "The signal will show for popular items only, so small platforms will gain most.",
    "clear": "The signal will stand clear of the noise for most of the data.",
}

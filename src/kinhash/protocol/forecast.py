"""Whether noise will swamp the signal, judged before anything is shared.

The yardsticks are each item's count and, for implicit data, that of its commonest pair. A user adds
1 / sqrt(n) to each of their n items or pairs. Popularity is taken to fall with the square root of
an item's rank.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kinhash.privacy.accounting import UNIT
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.terms import usual_colluders
from kinhash.rounds import census
from kinhash.rounds.parts import BLURRED_BUDGET, BLURRED_NORM

USUAL_ROWS = 50.0

# The chance that another of a user's items is the one that goes best with a given item.
_COMPANION = 0.05
_LEAST_SHARE, _GOOD_SHARE = 0.15, 0.6


@dataclass(frozen=True)
class Forecast:
    """A rough guide. `simulate` on real data measures the gain.

    Attributes:
        users: Assumed to take part, over all members.
        rows: Assumed for each user.
        users_needed: How many users an item needs for its count to stand clear of the noise.
        pair_users_needed: The same for a pair of items. It is 0 unless the data is implicit.
        items: How many items are expected to have enough.
        share: Of the signal in a typical row's counts, how much is left after the noise.
        verdict: "swamped", "partial" or "clear".
    """

    users: int
    rows: float
    users_needed: int
    pair_users_needed: int
    items: int
    share: float
    verdict: Literal["swamped", "partial", "clear"]

    @staticmethod
    def of(
        terms: Agreement, users: int, rows: float = USUAL_ROWS, budget: int = 0, growth: int = 1
    ) -> Forecast:
        """For a sync that spends `budget`, if given, among `growth` times as many members."""
        size, members = len(terms.catalogue), growth * len(terms.members)
        rows = min(max(rows, 1.0), size)
        colluders = growth * terms.colluders if terms.colluders else usual_colluders(members)
        rho = budget or terms.sync_budget or BLURRED_BUDGET
        clear = census.CLEAR * math.sqrt(members / (members - colluders) / (2 * rho / UNIT))
        pairs, exact = math.sqrt(max(rows * (rows - 1) / 2, 1)), terms.privacy != "dp"
        needed = terms.min_users if exact else clear * math.sqrt(rows / census.SHARE)
        for_pair = clear * max(pairs / BLURRED_NORM, 1) if exact else clear * pairs

        popularity = np.arange(1, size + 1) ** -0.5
        popularity /= popularity.sum()
        have = users * np.minimum(1, rows * popularity)
        ratios = [have / needed]
        if ranks := terms.kind == "implicit":
            ratios.append(have * min(_COMPANION * (rows - 1), 0.5) / for_pair)
        share = float(np.mean([popularity @ (ratio**2 / (1 + ratio**2)) for ratio in ratios]))
        verdict: Literal["swamped", "partial", "clear"] = (
            "swamped" if share < _LEAST_SHARE else "partial" if share < _GOOD_SHARE else "clear"
        )
        counted = math.ceil(needed), math.ceil(for_pair) * ranks, int((have >= needed).sum())
        return Forecast(users, rows, *counted, share, verdict)

    def __str__(self) -> str:
        pair = f"; a pair of items needs about {self.pair_users_needed:,}"
        figures = (
            f"This assumes {self.users:,} users with {self.rows:.0f} items each. "
            f"An item stands out from the noise once about {self.users_needed:,} users have it, "
            f"which {self.items:,} of the items should reach"
            f"{pair if self.pair_users_needed else ''}. About {self.share:.0%} of what the shared "
            "counts could tell will survive the noise. That is not a gain in accuracy, which "
            "`kinhash simulate` measures."
        )
        return f"{figures} {_VERDICTS[self.verdict]}"


_VERDICTS = {
    "swamped": (
        "Noise will swamp the signal. The alternatives: more members, a later sync or a longer "
        "period so that more users take part, a smaller catalogue, a larger epsilon, or "
        'privacy="aggregate", which has far less noise and no formal guarantee.'
    ),
    "partial": "The signal will show for popular items only, so small platforms will gain most.",
    "clear": "The signal will stand clear of the noise for most of the data.",
}

"""Which statistics a sync shares for ranking, and with how much of its budget.

A plan uses exact sums, the four operations and square roots only, which every machine rounds alike.
"""

import math
from dataclasses import replace

from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute.counts import recent_parts, with_rare_withheld
from kinhash.algorithms.ranking.contribute.pairs import count_head, count_pairs
from kinhash.algorithms.ranking.contribute.sketch import sketch_rows
from kinhash.rounds.census import SHARE, Census, counts_part
from kinhash.rounds.parts import BLURRED_NORM, Requests, Task

# One number needs little of the budget.
_USERS_SHARE = 0.005


def ranking_task(census: Census, claim: float = 1.0) -> Task:
    """The rounds for ranking, which has `claim` of the budget that the census leaves."""
    if not (left := (yield from _follow_trend(census))):
        return
    # Under "dp" a user adds the root of their length to the counts, and otherwise their length.
    added = math.fsum(census.counts.total[:, 0]) / max(census.users, 1)
    root_length, noise = added, census.noise
    if census.exact:
        root_length, noise = math.sqrt(added), census.blur * added / BLURRED_NORM**2
    deviation = math.sqrt(noise / (claim * left))
    if not census.exact and census.users < settings.LEAST_SNR * deviation:
        return
    if census.terms.scales and not census.exact:
        yield from sketch_rows(census, left, deviation)
    elif not census.exact and census.users < settings.AMPLE_SNR * deviation:
        yield [replace(counts_part(census.earlier, exact=False), name="counts again")], left
    elif root_length > settings.LONG_ROOT:
        yield from count_head(census, left, deviation)
    else:
        yield from count_pairs(census, left)


def _follow_trend(census: Census) -> Requests[float]:
    """Count the window's users, and give their items what they need. Returns the share left."""
    if (parts := recent_parts(census)) is None or not parts[1].rows:
        return 1.0
    users, counts = parts
    if census.exact:
        counts = yield from with_rare_withheld(census, counts)
        if counts.cells is None or not counts.cells.any():
            return 1.0
    (recent,) = yield [users], _USERS_SHARE
    snr, left = recent.total[0, 0] / math.sqrt(recent.variance * _USERS_SHARE), 1 - _USERS_SHARE
    if snr < settings.LEAST_SNR:
        return left
    needed = float(settings.AMPLE_SNR * settings.AMPLE_SNR / (snr * snr))
    # Under "aggregate" a user's items are not scaled down, and ratings need pairs for an embedding.
    needed /= BLURRED_NORM if census.exact else 1
    share = min(max(needed, SHARE), left / 2 if census.terms.scales or census.exact else left)
    yield [counts], share
    return left - share

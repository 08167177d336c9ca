"""Which statistics a sync shares for ranking, and with how much of its budget.

A plan uses exact sums, the four operations and square roots only, which every machine rounds alike.
"""

import math
from dataclasses import replace

from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute.counts import recent_parts
from kinhash.algorithms.ranking.contribute.pairs import count_pairs
from kinhash.algorithms.ranking.contribute.sketch import sketch_rows
from kinhash.rounds.census import Census, counts_part
from kinhash.rounds.parts import Requests, Task

# One number needs little of the budget, and a trend is followed with no less than the second share.
_USERS_SHARE, _LEAST_TREND = 0.005, 0.05
# The most that a trend takes where values need an embedding, or under "aggregate".
_MINOR_TREND = 0.2


def ranking_task(census: Census, claim: float = 1.0) -> Task:
    """The rounds for ranking, which has `claim` of the budget that the census leaves."""
    left = yield from _follow_trend(census)
    if not left:
        return
    root_length = math.fsum(census.counts.total[:, 0]) / max(census.users, 1)
    if census.exact:  # Exact counts add 1 for each of a user's items.
        yield from count_pairs(census, left, long=math.sqrt(root_length) > settings.LONG_ROOT)
        return
    deviation = math.sqrt(census.noise / (claim * left))
    if census.users < settings.LEAST_SNR * deviation:
        return
    if census.terms.scales or root_length > settings.LONG_ROOT:
        yield from sketch_rows(census, left, deviation)
    elif census.users > settings.PAIR_SNR * deviation:
        yield from count_pairs(census, left, long=False)
    else:
        yield [replace(counts_part(census.earlier, exact=False), name="counts again")], left


def _follow_trend(census: Census) -> Requests[float]:
    """Count the window's users, and give their items what they need. Returns the share left."""
    if (parts := recent_parts(census)) is None or not parts[1].rows:
        return 1.0
    users, counts = parts
    (recent,) = yield [users], _USERS_SHARE
    snr, left = recent.total[0, 0] / math.sqrt(recent.variance * _USERS_SHARE), 1 - _USERS_SHARE
    if snr < settings.LEAST_SNR:
        return left
    needed = float(settings.AMPLE_SNR * settings.AMPLE_SNR / (snr * snr))
    most = _MINOR_TREND if census.terms.scales or census.exact else left
    share = min(max(needed, _LEAST_TREND), most)
    yield [counts], share
    return left - share

"""What the ranking model takes from a federation's totals: more signals for its blend.

The totals hold other members' users only, so every one of a platform's own rows can test them.
"""

import numpy as np

from kinhash.algorithms.ranking.absorb import factors, pairs, trends
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.settings import PSEUDO_COUNT
from kinhash.algorithms.ranking.signals import spectrum
from kinhash.algorithms.ranking.signals.kinds import Level, Signals
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.interactions import Shards
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Prior


def shared_signals(
    prior: Prior, data: Shards, fold: Fold, degrees: Floats, own: Signals
) -> Signals:
    """What the totals add to one fold's `own` signals, whose items have these `degrees`."""
    users = max(spectrum.active_users(data, fold), 1)
    size = max(degrees.sum() / users, 1)
    shares = Shares.of(prior, data.items, size)
    if shares is None or not (agreement := shares.agreement(degrees, users)):
        return {}
    leaning, left = shares.leaning(degrees, users, agreement)
    shift = np.log(leaning + PSEUDO_COUNT * left) - np.log(degrees + PSEUDO_COUNT)
    pooled = degrees + (leaning + PSEUDO_COUNT * left / 2) * shares.users / users
    found: Signals = {"shared counts": Level(shift, 1)}
    found |= trends.signals(prior, data.items, fold, own | found, agreement)
    found |= pairs.signals(prior, data.items, own, degrees, pooled, size, agreement)
    return found | factors.signals(prior, data.items, shares, pooled, size, agreement)

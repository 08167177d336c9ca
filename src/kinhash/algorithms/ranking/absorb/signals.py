"""What the ranking model takes from a federation's totals: more signals for its blend.

The totals hold other members' users only, so every one of a platform's own rows can test them.
"""

from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking.absorb import factors, pairs, trends
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.neighbours import scaled
from kinhash.algorithms.ranking.settings import PSEUDO_COUNT
from kinhash.algorithms.ranking.signals import spectrum
from kinhash.algorithms.ranking.signals import trends as own_trends
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Level, LowRank, Signals, of_kind
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.interactions import Shards
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Prior

# The users added to both sides of an item's growth, so that rare items keep their signals, and the
# power of that growth by which a validation fold's signals are cut back.
_STEADY, _SEVERITY = 10, 3
# The most weight for a shared trend, which cannot be validated. A window lags the platform's own
# latest days, and at full weight it did harm where seasons are short.
_TREND = 0.4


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
    overall = leaning + PSEUDO_COUNT * left
    pooled = degrees + (leaning + overall) / 2 * shares.users / users
    found = pairs.signals(prior, data.items, own, degrees, pooled, size, agreement)
    found |= factors.signals(prior, data.items, shares, pooled, size, agreement)
    if not fold.encoding.unit:
        return found | {"shared counts": Level(np.log(overall / (degrees + PSEUDO_COUNT)), 1)}
    if fold.window:
        found = _as_of(found, degrees, own_trends.degrees(data, replace(fold, window=None)))
    shift = trends.shift(prior, data.items, fold, own, overall)
    return found | {"shared trend": Level(shift, min(agreement, _TREND))}


def _as_of(signals: Signals, then: Floats, now: Floats) -> Signals:
    """Roughly what the signals would have been at a fold's cut, by the platform's own degrees.

    The totals know which items sold after it. A blend that learned from that would trust them
    beyond what they know of the real future.
    """
    part = (((then + _STEADY) / (now + _STEADY)) ** _SEVERITY).astype(np.float32)
    found: Signals = {}
    for name, table in of_kind(signals, ItemPairs).items():
        found[name] = replace(table, matrix=scaled(table.matrix, np.ones(len(part)), part))
    for name, latent in of_kind(signals, LowRank).items():
        found[name] = replace(latent, vectors=latent.vectors * part[:, None])
    return found

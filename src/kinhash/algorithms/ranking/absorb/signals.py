"""What the ranking model takes from a federation's totals: more signals for its blend.

The totals hold other members' users only, so every one of a platform's own rows can test them.
"""

from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking.absorb import factors, pairs
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.contribute.settings import HINDSIGHT_POWER
from kinhash.algorithms.ranking.neighbours import scaled
from kinhash.algorithms.ranking.signals import spectrum, trends
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Level, LowRank, Signals, of_kind
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.interactions import Shards
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Counts
from kinhash.rounds.releases import Prior


def shared_signals(
    prior: Prior, data: Shards, fold: Fold, degrees: Floats, own: Signals
) -> Signals:
    """What the totals add to one fold's `own` signals, whose items have these `degrees`."""
    shares = Shares.of(prior.of(Counts), data.items, degrees, spectrum.active_users(data, fold))
    if shares is None or not shares.agreement:
        return {}
    pooled = degrees + shares.posterior * shares.ratio
    found = pairs.signals(prior, data.items, own, shares, pooled)
    found |= factors.signals(prior, data.items, shares, pooled)
    if shares.informative and not fold.encoding.unit:  # With dates, `with_shared_trend` reads them.
        found["shared counts"] = Level(shares.lift, 1)
    if fold.window:
        found = _as_of(found, degrees, trends.degrees(data, replace(fold, window=None)))
    return found


def _as_of(signals: Signals, then: Floats, now: Floats) -> Signals:
    """Roughly what the signals would have been at a fold's cut, by the platform's own degrees.

    The totals know which items sold after it. A blend that learned from that would trust them
    beyond what they know of the real future.
    """
    part = (_part_before(then, now) ** HINDSIGHT_POWER).astype(np.float32)
    found: Signals = {}
    for name, table in of_kind(signals, ItemPairs).items():
        found[name] = replace(table, matrix=scaled(table.matrix, np.ones(len(part)), part))
    for name, latent in of_kind(signals, LowRank).items():
        found[name] = replace(latent, vectors=latent.vectors * part[:, None])
    return found


def _part_before(then: Floats, now: Floats) -> Floats:
    """Each item's share of users who came before the cut, over the usual share, and at most 1.

    It is a beta-binomial posterior mean, fitted by moments. Chance must not count as growth, or
    the very items that are held out would be cut back.
    """
    usual = (then.sum() + 1) / (now.sum() + 2)
    binomial = usual * (1 - usual) * now
    excess = (np.square(then - usual * now) - binomial).sum()
    steady = max(binomial @ (now - 1) / max(excess, 1e-9) - 1, 1)
    return ((then / usual + steady) / (now + steady)).clip(max=1)

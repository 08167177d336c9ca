"""What is selling now, from the other members' counts of recent users. Old windows fade."""

import numpy as np

from kinhash.algorithms.ranking.contribute.counts import RecentCounts
from kinhash.algorithms.ranking.settings import PSEUDO_COUNT
from kinhash.algorithms.ranking.signals.kinds import Level, Signals, of_kind
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats
from kinhash.rounds.denoising import denoised
from kinhash.rounds.releases import Prior

# A window counts half once it is this many times its own length older.
_HALF_LIFE = 1.0


def shift(prior: Prior, items: Ids, fold: Fold, own: Signals, overall: Floats) -> Floats:
    """How far the totals move the logarithm of each item's popularity now.

    `overall` is its popularity over all time and all members. That says little of an item whose
    season is over, so it counts as one more event: it is the mean of an exponential prior.
    """
    # The totals cover the time of the held-out events, which would flatter them. With zeros, their
    # weight stays the usual one.
    if fold.window:
        return np.zeros(len(items))
    levels = of_kind(own, Level).values()
    before = sum(level.usual * level.values for level in levels)
    recent = (np.exp(before) - PSEUDO_COUNT).clip(0)
    expected = overall * (max(recent.sum(), 1) / overall.sum())
    now = np.log((recent + 1) / (1 + 1 / expected) + expected.mean() / 10)
    if releases := prior.of(RecentCounts):
        features = [np.log(overall), *(level.values for level in levels)]
        now += _news(releases, items, fold.encoding.now, now, features)
    return now - before


def _news(
    releases: list[RecentCounts], items: Ids, today: float, known: Floats, features: list[Floats]
) -> Floats:
    """What the recent counts add to the `known` logarithms."""
    latest = max(releases, key=lambda release: release.end)
    half_life = _HALF_LIFE * (latest.end - latest.start)
    counts, variances, covered, news = np.zeros((4, len(items)))
    for release in releases:
        weight = 2 ** ((release.end - latest.end) / half_life) * latest.variance / release.variance
        counts += weight * release.by(items)[:, 0]
        has = release.items.positions(items) >= 0
        variances, covered = variances + weight**2 * release.variance * has, covered + weight * has
    if (at := covered > covered.max() / 2).any():
        shares, counts, variances = np.exp(known[at]), counts[at], variances[at]
        guess = shares * (max(counts.sum(), np.sqrt(variances.sum())) / shares.sum())
        means = denoised(counts, variances, guess, [feature[at] for feature in features])
        news[at] = np.log(means * (guess.sum() / (means.sum() or 1)) / guess + 0.1)
    return news * 2 ** (min(latest.end - today, 0) / half_life)

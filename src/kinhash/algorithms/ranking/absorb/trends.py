"""What is selling now, from the other members' counts of recent users. Old windows fade."""

import numpy as np

from kinhash.algorithms.ranking.absorb.denoising import denoised
from kinhash.algorithms.ranking.contribute.counts import RecentCounts
from kinhash.algorithms.ranking.signals.kinds import Level, Signals, of_kind
from kinhash.algorithms.ranking.validation import Fold
from kinhash.data.ids import Ids
from kinhash.rounds.releases import Prior

# A window counts half once it is this many times its own length older.
_HALF_LIFE = 1.0


def signals(prior: Prior, items: Ids, fold: Fold, known: Signals, agreement: float) -> Signals:
    """How far the recent counts move each item from the popularity that is `known` without them."""
    if not (releases := prior.of(RecentCounts)):
        return {}
    if fold.window:  # Held-out events cannot test a trend that came after them.
        releases = [one for one in releases if one.start < fold.window[0]] or releases
    latest = max(releases, key=lambda release: release.end)
    half_life = _HALF_LIFE * (latest.end - latest.start)
    counts, variances, covered = np.zeros((3, len(items)))
    for release in releases:
        weight = 2 ** ((release.end - latest.end) / half_life) * latest.variance / release.variance
        counts += weight * release.by(items)[:, 0]
        has = release.items.positions(items) >= 0
        variances, covered = variances + weight**2 * release.variance * has, covered + weight * has
    at, levels = covered > covered.max() / 2, of_kind(known, Level).values()
    if not at.any():
        return {}
    before = sum(level.usual * level.values[at] for level in levels)
    shares, counts, variances = np.exp(before - before.max()), counts[at], variances[at]
    guess = shares * (max(counts.sum(), np.sqrt(variances.sum())) / shares.sum())
    means = denoised(counts, variances, guess, [level.values[at] for level in levels])
    shift = np.zeros(len(items))
    shift[at] = np.log(means * (guess.sum() / (means.sum() or 1)) / guess + 0.1)
    age = max(fold.encoding.now - latest.end, 0) if fold.encoding.unit else 0
    return {"shared trend": Level(shift * 2 ** (-age / half_life), agreement)}

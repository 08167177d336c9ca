"""What is selling now, from the other members' counts of users.

The totals cover the dates on which the blend is validated, so it cannot learn their weight. It is
learned without them, and they then correct its forecast by their innovation, as a Kalman filter's
observation does: by what they say of their window beyond all that the platform's own counts say of
that same window. So a window that lags the latest days does no harm, and noise moves nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.contribute.counts import RecentCounts
from kinhash.algorithms.ranking.contribute.settings import TIMELESS_WEIGHT, TREND_FLOOR
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.settings import PSEUDO_COUNT
from kinhash.algorithms.ranking.signals import trends
from kinhash.algorithms.ranking.signals.kinds import Level, of_kind
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Counts
from kinhash.rounds.denoising import denoised, expectations
from kinhash.rounds.releases import Prior, Total


def with_shared_trend(ranker: Ranker, prior: Prior, data: Shards, fold: Fold) -> Ranker:
    """The ranker of all events, with its items' popularity corrected if the events have dates."""
    if not fold.encoding.unit:
        return ranker
    sources = list(_sources(prior, data, fold))
    if not any(shares.agreement for _, shares in sources):
        return ranker
    degrees, shift = trends.degrees(data, fold), np.zeros(len(data.items))
    known = [level.values for level in of_kind(trends.signals(data, fold, degrees), Level).values()]
    known += [np.log(ranker.popularity + 1e-30), *_logarithms(degrees)]
    for weight, shares in sources:
        if weight and shares.informative:
            shift += weight * shares.similarity * _innovation(shares, ranker.popularity, known)
    popularity = ranker.popularity * np.exp(shift)
    popularity *= ranker.popularity.sum() / popularity.sum()
    return replace(ranker, level=ranker.level + shift.astype(np.float32), popularity=popularity)


def _sources(prior: Prior, data: Shards, fold: Fold) -> Iterator[tuple[float, Shares]]:
    """The counts of the latest window and of all time, each with its weight."""

    def between(releases: Sequence[Total], start: float, end: float) -> Shares | None:
        counts, users = zip(*data.map(_own_counts, fold, start, end), strict=True)
        return Shares.of(releases, data.items, np.sum(counts, axis=0), sum(users))

    fresh = 0.0
    if windows := prior.of(RecentCounts):
        latest = max(windows, key=lambda release: release.end)
        start, end = latest.end - latest.window, latest.end
        fresh = 2 ** (min(end - fold.encoding.now, 0) / latest.window)
        if shares := between([_since(start, r) for r in windows if r.end > start], start, end):
            yield fresh, shares
    # Counts over all time take over as the window ages, but they know no seasons.
    if shares := between(prior.of(Counts), -np.inf, np.inf):
        yield (1 - fresh) * TIMELESS_WEIGHT, shares


def _since(start: float, release: RecentCounts) -> Total:
    """A release weighs as the part of its dates that lie after `start`."""
    part = min((release.end - start) / (release.end - release.start), 1)
    return replace(release, variance=release.variance / part**2)


def _own_counts(part: Interactions, fold: Fold, start: float, end: float) -> tuple[Floats, int]:
    """Each item's users between two dates, and the number of all those users."""
    histories = part.kept(training, fold)
    assert histories.time is not None
    inside = histories.of_pairs(np.logical_or, (start <= histories.time) & (histories.time < end))
    counts = np.bincount(histories.item, histories.preference * inside, histories.item_count)
    return counts.round(4), int(np.count_nonzero(histories.sums(inside)))


def _logarithms(counts: Floats) -> list[Floats]:
    """Two, so that a regression can bend at small counts. Its misfit would pass for news."""
    return [np.log(counts + PSEUDO_COUNT), np.log(counts + 2)]


def _innovation(shares: Shares, forecast: Floats, known: list[Floats]) -> Floats:
    """The logarithm of each count's posterior mean over what the `known` features predict."""
    found, at = np.zeros(len(forecast)), np.isfinite(shares.variances)
    counts, variances = shares.counts[at], shares.variances[at] + 1
    # Where the regression has little to go on, the own counts of the same dates stand.
    guess = (shares.own + forecast / forecast.mean() + 0.02)[at]
    guess *= shares.entries / guess.sum()
    features = [feature[at] for feature in (*known, *_logarithms(shares.own))]
    expected = expectations(counts, variances, guess, features)
    means = denoised(counts, variances, expected, []) + 1e-6
    floor = TREND_FLOOR * (means @ means) / means.sum() + np.sqrt(variances)
    found[at] = np.log((means + floor) / (expected * (means.sum() / expected.sum()) + floor))
    return found

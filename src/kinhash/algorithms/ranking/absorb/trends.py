"""What is selling now, from the other members' counts of users.

The totals cover the dates on which the blend is validated, so it cannot learn their weight. It is
learned without them, and they then correct its forecast by their innovation, as a Kalman filter's
observation does: by how far the window's counts lie from what the platform itself expected when
that window ended. So what it has seen since is kept, and noise moves nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.blend import Blend, Evidence
from kinhash.algorithms.ranking.contribute.counts import RecentCounts
from kinhash.algorithms.ranking.contribute.settings import TIMELESS_WEIGHT
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.settings import PSEUDO_COUNT, SHRINKAGE
from kinhash.algorithms.ranking.signals import trends
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats
from kinhash.rounds.census import Counts
from kinhash.rounds.denoising import denoised, expectations
from kinhash.rounds.releases import Prior, Total


def with_shared_trend(
    ranker: Ranker, blend: Blend, prior: Prior, data: Shards, fold: Fold
) -> Ranker:
    """The ranker of all events, with its items' popularity corrected if the events have dates."""

    def between(releases: Sequence[Total], start: float, end: float) -> Shares | None:
        counts, users = zip(*data.map(_own_counts, fold, start, end), strict=True)
        return Shares.of(releases, data.items, np.sum(counts, axis=0), sum(users))

    if not fold.encoding.unit or not (ever := between(prior.of(Counts), -np.inf, np.inf)):
        return ranker
    shift, fresh = np.zeros(len(data.items)), 0.0
    if windows := prior.of(RecentCounts):
        latest = max(windows, key=lambda release: release.end)
        start, end = latest.end - latest.window, latest.end
        fresh = 2 ** (min(end - fold.encoding.now, 0) / latest.window)
        lately = between([_since(start, r) for r in windows if r.end > start], start, end)
        if lately and lately.informative and (lately.agreement or ever.agreement):
            expected = _expected(lately, _forecast_at(end, ranker, blend, data, fold), ever.own)
            shift += fresh * lately.similarity * _innovation(lately, expected)
    # Counts over all time take over as the window ages, but they know no seasons.
    if ever.informative:
        shift += (1 - fresh) * TIMELESS_WEIGHT * ever.similarity * ever.lift
    popularity = ranker.popularity * np.exp(shift)
    popularity *= ranker.popularity.sum() / popularity.sum()
    return replace(ranker, level=ranker.level + shift.astype(np.float32), popularity=popularity)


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


def _forecast_at(end: float, ranker: Ranker, blend: Blend, data: Shards, fold: Fold) -> Floats:
    """The logarithm of each item's share of the coming events, from the own ones until `end`."""
    encoding = replace(fold.encoding, now=min(end, fold.encoding.now))
    then = replace(fold, encoding=encoding, window=(end, np.inf))
    degrees = trends.degrees(data, then)
    evidence = Evidence(then, trends.signals(data, then, degrees), degrees, degrees >= 0)
    # Today's forecast stands in for the part of the events that came later. Otherwise a platform
    # that has just begun would add the others' popularity to its own.
    early = float(degrees.sum() / max(trends.degrees(data, fold).sum(), 1))
    now = np.log(ranker.popularity.clip(1e-30))
    return early * evidence.log_popularity(blend) + (1 - early) * now


def _expected(shares: Shares, forecast: Floats, degrees: Floats) -> Floats:
    """Each covered item's share of the window, up to a factor, as the platform alone would put it.

    A forecast differs from its window by noise where an item has few own users, and by a real
    change where it has many. Only that change must outlast the correction. So the estimate moves
    from the forecast to a regression on the own counts, and at last to the own count itself.
    """
    at = np.isfinite(shares.variances)
    own, forecast = shares.own[at], np.exp(forecast[at])
    guess = own + forecast / forecast.mean()
    guess *= shares.entries / guess.sum()
    features = list(np.log([own + PSEUDO_COUNT, own + 2, degrees[at] + 2]))
    window = expectations(shares.counts[at], shares.variances[at] + 1, guess, features)
    weight = own / (own + SHRINKAGE)
    mixed = (window / window.sum()) ** weight * (forecast / forecast.sum()) ** (1 - weight)
    return mixed * (own + SHRINKAGE**2) / (mixed * own.sum() + SHRINKAGE**2)


def _innovation(shares: Shares, expected: Floats) -> Floats:
    """The logarithm of each item's count among all members' users, over the `expected` one."""
    found, at = np.zeros(len(shares.own)), np.isfinite(shares.variances)
    counts, variances = (shares.counts + shares.own)[at], shares.variances[at] + 1
    expected = expected * ((shares.entries + shares.own.sum()) / expected.sum())
    means, floor = denoised(counts, variances, expected, []), 2 * np.sqrt(variances)
    found[at] = np.log((means + floor) / (expected * (means.sum() / expected.sum()) + floor))
    return found

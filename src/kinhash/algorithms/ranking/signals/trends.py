"""How many users take each item: ever, lately, for the first time, and again.

Popularity over recent windows is far stronger than over all time (Ji et al. 2020, "A re-visit of
the popularity baseline in recommender systems").
"""

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.signals.kinds import Level, Signals
from kinhash.algorithms.ranking.validation import Fold, training
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats


def degrees(data: Shards, fold: Fold) -> Floats:
    """Each item's number of users, by their weights."""
    return _rounded(sum(data.map(_degrees, fold)))


def signals(data: Shards, fold: Fold, degrees: Floats) -> Signals:
    dated = bool(fold.encoding.unit)
    found: Signals = {"users": Level(np.log(degrees + settings.PSEUDO_COUNT), 0 if dated else 1)}
    if not fold.ordered:
        return found
    *by_half_life, first_time, repeats = _rounded(sum(data.map(_recent_counts, fold)))
    recent, damped = by_half_life[::2], by_half_life[1::2]
    for number, counts in enumerate(recent, 1):
        found[f"trend {number}"] = Level(np.log(counts + settings.PSEUDO_COUNT))
    found["first-time users"] = Level(np.log(first_time + settings.PSEUDO_COUNT))
    if dated:
        found["trend"] = Level(np.log(_current_rates(degrees, recent, damped)), 1)
    if repeats.any():
        found["repeat rate"] = Level(np.log((repeats + 1) / (degrees + settings.SHRINKAGE)))
    return found


def _current_rates(degrees: Floats, recent: list[Floats], damped: list[Floats]) -> Floats:
    """Each item's share of the users now, up to a factor, from counts of rising half-lives.

    From the longest half-life down, each count corrects the rate so far by a gamma-Poisson
    posterior mean. So a best seller follows its last days, and a rare item or a small shop keeps
    to the long run. Any single half-life would be too slow for one or too noisy for the other.
    """
    rates = degrees + settings.PSEUDO_COUNT
    for plain, shares in zip(reversed(recent), reversed(damped), strict=True):
        counts, expected = (x * (plain.sum() / (x.sum() or 1)) for x in (shares, rates))
        rates = rates * (counts + settings.SHRINKAGE) / (expected + settings.SHRINKAGE)
    return rates


def _degrees(part: Interactions, fold: Fold) -> Floats:
    histories = part.kept(training, fold)
    return np.bincount(histories.item, histories.weight, histories.item_count)


def _recent_counts(part: Interactions, fold: Fold) -> Floats:
    """By item: each half-life's users, plain and damped; then first-time users, and repeats."""
    histories = part.kept(training, fold)
    rows: list[Floats] = []

    def count(shares: Floats) -> Floats:
        return np.bincount(histories.item, histories.preference * shares, histories.item_count)

    latest = histories.of_pairs(np.minimum, histories.age)
    for half_life in settings.HALF_LIVES:
        shares = np.exp2(latest / -half_life)
        # One user's many items at one time are less evidence than as many users' would be.
        damping = histories.sums(shares).clip(1) ** -settings.DEGREE_POWER
        rows += count(shares), count(shares * damping[histories.user])
    first = histories.of_pairs(np.maximum, histories.age)
    rows += count(np.exp2(first / -settings.HALF_LIVES[-2])), count(histories.times - 1)
    return np.array(rows)


def _rounded(sums: Floats | int) -> Floats:
    """So that the order in which parts were added leaves no trace."""
    return np.asarray(sums, dtype=np.float32).astype(np.float64)

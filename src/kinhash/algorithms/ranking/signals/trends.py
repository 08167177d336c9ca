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
    overall = np.log(degrees + settings.PSEUDO_COUNT)
    if not fold.ordered:
        return {"users": Level(overall, 1)}
    counts = _rounded(sum(data.map(_recent_counts, fold)))
    *recent, first_time = np.log(counts[:-1] + settings.PSEUDO_COUNT)
    usual = 1 / len(recent) if fold.encoding.unit else 0
    found: Signals = {f"trend {at + 1}": Level(level, usual) for at, level in enumerate(recent)}
    found["users"], found["first-time users"] = (
        Level(overall, 1 - usual * len(recent)),
        Level(first_time),
    )
    if counts[-1].any():
        found["repeat rate"] = Level(np.log((counts[-1] + 1) / (degrees + settings.SHRINKAGE)))
    return found


def _degrees(part: Interactions, fold: Fold) -> Floats:
    histories = part.kept(training, fold)
    return np.bincount(histories.item, histories.weight, histories.item_count)


def _recent_counts(part: Interactions, fold: Fold) -> Floats:
    histories, half_lives = part.kept(training, fold), settings.HALF_LIVES
    latest, first = (histories.of_pairs(end, histories.age) for end in (np.minimum, np.maximum))
    shares = [np.exp2(latest / -half_life) for half_life in half_lives]
    shares.append(np.exp2(first / -half_lives[-2]))
    shares.append(histories.times - 1)
    item, count = histories.item, histories.item_count
    return np.array([np.bincount(item, histories.preference * share, count) for share in shares])


def _rounded(sums: Floats | int) -> Floats:
    """So that the order in which parts were added leaves no trace."""
    return np.asarray(sums, dtype=np.float32).astype(np.float64)

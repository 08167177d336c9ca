"""Making room in a fitted ranker for new items, without a refit."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.signals import content
from kinhash.kernels.arrays import Floats, Ints, scattered


def widened(ranker: Ranker, at: Ints, count: int, features: list[Any]) -> Ranker:
    """The ranker over `count` items, among which its own lie `at` these ascending positions.

    A new item is as popular as the least popular one, and gets its vector from its attributes.
    """
    rarest, lists, factors = ranker.popularity.argmin(), ranker.neighbours, ranker.factors

    def moved(by_item: Floats) -> Floats:
        return scattered(by_item, at, count, by_item[rarest])

    vectors = scattered(factors.vectors, at, count)
    normalisers = scattered(factors.normalisers.T, at, count, 1).T.copy()
    if features:
        new = np.flatnonzero(scattered(np.zeros(len(at)), at, count, 1))
        degrees = (normalisers[0] ** (-1 / settings.DEGREE_POWER) - 1).clip(0)  # as at the fit
        vectors[new] = content.imagined(vectors, features, degrees, new)
    # A new item's list is empty: it begins where the next old item's does.
    starts = lists.starts.take(at.searchsorted(np.arange(count + 1)), axis=1)
    return replace(
        ranker,
        level=moved(ranker.level),
        neighbours=replace(lists, starts=starts, item=at.astype(np.int32).take(lists.item)),
        factors=replace(factors, vectors=vectors, normalisers=normalisers),
        repeats=replace(ranker.repeats, level=moved(ranker.repeats.level)),
        popularity=moved(ranker.popularity),
    )

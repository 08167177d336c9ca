"""Making room in a fitted ranker for new items, without a refit."""

from dataclasses import replace
from typing import Any

import numpy as np

from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.signals import content, spectrum
from kinhash.kernels.arrays import Floats, Ints, scattered


def widened(ranker: Ranker, at: Ints, count: int, features: list[Any]) -> Ranker:
    """The ranker over `count` items, among which its own lie `at` these ascending positions.

    A new item is as popular as the least popular one, and gets its vector from its attributes.
    """
    rarest, lists, factors = ranker.popularity.argmin(), ranker.neighbours, []

    def moved(by_item: Floats) -> Floats:
        return scattered(by_item, at, count, by_item[rarest])

    for part in ranker.factors:
        vectors = scattered(part.vectors, at, count)
        if features:
            degrees = scattered(spectrum.degrees_behind(part.normaliser), at, count)
            new = np.setdiff1d(np.arange(count), at, assume_unique=True)
            vectors[new] = content.imagined(vectors, features, degrees, new)
        factors.append(
            replace(part, vectors=vectors, normaliser=scattered(part.normaliser, at, count, 1))
        )
    starts = np.append(0, np.cumsum(scattered(np.diff(lists.starts), at, count)))
    return replace(
        ranker,
        level=moved(ranker.level),
        neighbours=replace(lists, starts=starts, item=at[lists.item].astype(np.int32)),
        factors=tuple(factors),
        repeats=replace(ranker.repeats, level=moved(ranker.repeats.level)),
        popularity=moved(ranker.popularity),
    )

"""One ranker from many signals and a weight for each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.algorithms.ranking.neighbours import merged
from kinhash.algorithms.ranking.ranker import LatentFactors, NeighbourLists, Ranker, RepeatModel
from kinhash.algorithms.ranking.signals import repeats
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Level, LowRank, Signals, of_kind
from kinhash.algorithms.ranking.softmax import LINEAR, Weights
from kinhash.algorithms.ranking.validation import Fold
from kinhash.kernels.arrays import Floats, Mask

POPULAR, LATENT, CARRY = "popular now", "latent", "as a new item"


@dataclass(frozen=True)
class Blend:
    """The weights for what is popular now, for a user's new items, and for their own."""

    popular: Weights
    new: Weights
    again: Weights


@dataclass(frozen=True, eq=False)
class Evidence:
    """The signals of one fold."""

    fold: Fold
    signals: Signals
    degrees: Floats
    # The items that signals know of. Others are in the catalogue only because they are taken later.
    known: Mask

    @cached_property
    def views(self) -> tuple[str, ...]:
        ordered, baskets = ("recent", "last") * self.fold.ordered, ("cart",) * self.fold.baskets
        return "all", *ordered, *baskets, "intensity"

    @cached_property
    def levels(self) -> dict[str, Floats]:
        return {name: level.values for name, level in of_kind(self.signals, Level).items()}

    @cached_property
    def tables(self) -> dict[str, tuple[ItemPairs, float]]:
        """Each with its unit."""
        return {n: (t, t.unit(self.degrees)) for n, t in of_kind(self.signals, ItemPairs).items()}

    @cached_property
    def filters(self) -> list[tuple[LowRank, int, dict[str, Floats]]]:
        """Each low-rank signal in each of its views, with its gains by name.

        The whole history gets a weight for each filter, and another view one for their mean.
        """
        found = []
        for name, signal in of_kind(self.signals, LowRank).items():
            gains = signal.gains(self.degrees)
            found.append((signal, 0, {f"{name} {n + 1}": row for n, row in enumerate(gains)}))
            for at, view in enumerate(self.views):
                if at and view in signal.usual:
                    found.append((signal, at, {f"{name}, {view}": gains.mean(axis=0)}))
        return found

    def usual(self) -> Blend:
        """The weights before any event has been held out."""
        levels = dict.fromkeys(self.levels, 0.0)
        new: Weights = {LINEAR: levels | {POPULAR: 0.5, LATENT: 0.7}, LATENT: {}}
        for view in self.views[:-1]:
            new[LINEAR][view] = 1.0 if view == "cart" else 0.5
            new[view] = {name: table.usual.get(view, 0) for name, (table, _) in self.tables.items()}
        for signal, at, filters in self.filters:
            share = signal.usual.get(self.views[at], 0) / len(filters)
            new[LATENT] |= dict.fromkeys(filters, share)
        popular = {name: level.usual for name, level in of_kind(self.signals, Level).items()}
        return Blend({LINEAR: popular}, new, {LINEAR: levels | repeats.USUAL | {CARRY: 0.3}})

    def _level(self, weights: Weights) -> Floats:
        return np.sum([weights[LINEAR].get(n, 0) * x for n, x in self.levels.items()], axis=0)

    def log_popularity(self, blend: Blend) -> Floats:
        logits = self._level(blend.popular)
        logits -= logits.max()
        return logits - np.log(np.exp(logits)[self.known].sum())

    def ranker(self, blend: Blend) -> Ranker:
        """The signals under some weights. One that the weights do not name gets none."""
        new, views, popular = blend.new, self.views[:-1], self.log_popularity(blend)
        tables, units = zip(*self.tables.values(), strict=True)
        mix = np.array([[new[view].get(name, 0) for view in views] for name in self.tables])
        lists = merged([t.matrix for t in tables], mix / np.array(units)[:, None], self.degrees)
        weights = np.array([new[LINEAR][group] for group in (*views, LATENT)])
        weights[:-1] *= mix.any(axis=0)
        low_rank = of_kind(self.signals, LowRank)
        return Ranker(
            self.fold.encoding,
            self.views,
            weights,
            (self._level(new) + new[LINEAR][POPULAR] * popular).astype(np.float32),
            NeighbourLists(*lists, tuple(self.tables)),
            tuple(self._factors(name, signal, new[LATENT]) for name, signal in low_rank.items()),
            self.repeat_model(blend.again),
            np.exp(popular),
            newcomers=np.zeros(0, dtype=np.uint64),
            newcomer_vectors=np.zeros((0, 0), dtype=np.float32),
        )

    def _factors(self, name: str, signal: LowRank, weights: dict[str, float]) -> LatentFactors:
        gains = np.zeros((len(self.views), signal.vectors.shape[1]))
        for owner, view, filters in self.filters:
            if owner is signal:
                gains[view] = sum(weights.get(key, 0) * row for key, row in filters.items())
        emphasis = np.sqrt(signal.gains(self.degrees)[-1], dtype=np.float32)
        vectors, gains, emphasis = map(_padded, (signal.vectors, gains, emphasis))
        return LatentFactors(name, vectors, signal.normaliser, gains, emphasis)

    def repeat_model(self, again: Weights) -> RepeatModel:
        weights = np.array([again[LINEAR][name] for name in repeats.USUAL])
        return RepeatModel(again[LINEAR][CARRY], weights, self._level(again).astype(np.float32))


def _padded(by_axis: Floats) -> Floats:
    """The scan takes four axes at a time."""
    extra = np.zeros((*by_axis.shape[:-1], -by_axis.shape[-1] % 4), dtype=by_axis.dtype)
    return np.concatenate([by_axis, extra], axis=-1) if extra.size else by_axis

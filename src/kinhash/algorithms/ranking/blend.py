"""One ranker from many signals and a weight for each."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.ranker import LatentFactors, NeighbourLists, Ranker, RepeatModel
from kinhash.algorithms.ranking.signals import repeats
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Level, LowRank, Signals, of_kind
from kinhash.algorithms.ranking.softmax import LINEAR, Weights
from kinhash.algorithms.ranking.validation import Fold
from kinhash.caching import cached_property
from kinhash.kernels.arrays import Floats, Mask, aligned_zeros
from kinhash.kernels.sparse import Csr, csr_arrays

POPULAR, LATENT, CARRY = "popular now", "latent", "as a new item"


@dataclass(frozen=True)
class Blend:
    """The weights for what is popular now, for a user's new items, and for their own."""

    popular: Weights
    new: Weights
    again: Weights

    def __or__(self, other: Blend) -> Blend:
        return Blend(self.popular | other.popular, self.new | other.new, self.again | other.again)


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
        """From the narrowest, so that a view's work is only on the items that it reaches."""
        ordered = ("last", "recent") * self.fold.ordered
        return *("cart",) * self.fold.baskets, *ordered, "all", "intensity"

    @cached_property
    def levels(self) -> dict[str, Floats]:
        return {name: level.values for name, level in of_kind(self.signals, Level).items()}

    @cached_property
    def tables(self) -> dict[str, tuple[Csr, float]]:
        """Each with its unit."""
        tables = of_kind(self.signals, ItemPairs).items()
        return {name: (csr_arrays(t.matrix), t.unit(self.degrees)) for name, t in tables}

    @cached_property
    def latent(self) -> tuple[LatentFactors, dict[str, tuple[int, Floats, float]]]:
        """The factors without any gains, and by name each filter's view, gains and usual weight.

        The whole history gets a weight for each filter, and another view one for their mean.
        """
        signals = of_kind(self.signals, LowRank)
        filters: dict[str, tuple[int, Floats, float]] = {}
        edges = np.cumsum([0, *(signal.vectors.shape[1] for signal in signals.values())])
        vectors = aligned_zeros(len(self.degrees), edges[-1])
        for (name, signal), first, last in zip(signals.items(), edges, edges[1:], strict=False):
            # Half of the widest filter goes into the vectors, which keeps retrieval's bounds tight.
            gains = signal.gains(self.degrees)
            np.multiply(signal.vectors, np.sqrt(gains[-1], dtype="f4"), out=vectors[:, first:last])
            gains = np.pad(gains / gains[-1].clip(1e-30), [(0, 0), (first, edges[-1] - last)])
            for at, view in enumerate(self.views):
                if view in signal.usual:
                    rows = gains if view == "all" else gains.mean(axis=0, keepdims=True)
                    usual = signal.usual[view] / len(rows)
                    filters |= {f"{name}, {view} {n}": (at, x, usual) for n, x in enumerate(rows)}
        normalisers = np.array([signal.normaliser for signal in signals.values()], np.float32)
        none = np.zeros((len(self.views), edges[-1]))
        return LatentFactors(tuple(signals), edges, vectors, normalisers, none), filters

    @cached_property
    def usual(self) -> Blend:
        """The weights before any event has been held out."""
        inner = {(LATENT, name): usual for name, (*_, usual) in self.latent[1].items()}
        for name, table in of_kind(self.signals, ItemPairs).items():
            inner |= {(view, name): w for view, w in table.usual.items() if view in self.views}
        outer = {(LINEAR, group): settings.USUAL_WEIGHT for group, _ in [(POPULAR, ""), *inner]}
        levels = {(LINEAR, name): 0.0 for name in self.levels}
        popular = {(LINEAR, n): level.usual for n, level in of_kind(self.signals, Level).items()}
        again = {(LINEAR, name): w for name, w in repeats.USUAL.items()}
        again[LINEAR, CARRY] = settings.USUAL_WEIGHT / 2
        return Blend(popular, levels | outer | inner, levels | again)

    def ranker(self, blend: Blend) -> Ranker:
        """The signals under some weights. One that they do not name gets its usual weight."""
        blend, (factors, filters) = self.usual | blend, self.latent
        new, gains, logits = blend.new, factors.gains.copy(), self.log_popularity(blend)
        for name, (view, row, _) in filters.items():
            gains[view] += new[LATENT, name] * row
        again = np.array([blend.again[LINEAR, name] for name in repeats.USUAL])
        return Ranker(
            self.fold.encoding,
            self.views,
            np.array([new.get((LINEAR, group), 0) for group in (*self.views, LATENT)]),
            (self._level(new) + new[LINEAR, POPULAR] * logits).astype(np.float32),
            self._neighbours(new),
            replace(factors, gains=gains),
            RepeatModel(blend.again[LINEAR, CARRY], again, self._level(blend.again).astype("f4")),
            np.exp(logits),
            newcomers=np.zeros(0, dtype=np.uint64),
            newcomer_vectors=np.zeros((0, 0), dtype=np.float32),
        )

    def log_popularity(self, blend: Blend) -> Floats:
        """The logarithm of each item's expected share of the coming events."""
        logits = self._level(blend.popular)
        logits -= logits.max()
        return logits - np.log(np.exp(logits)[self.known].sum())

    def _level(self, weights: Weights) -> Floats:
        return np.sum([weights[LINEAR, name] * x for name, x in self.levels.items()], axis=0)

    def _neighbours(self, weights: Weights) -> NeighbourLists:
        """Without the tables that have no weight."""
        names = [n for n in self.tables if any(weights.get((view, n)) for view in self.views)]
        starts = np.empty((len(names), len(self.degrees) + 1), dtype=np.int64)
        mix = np.empty((len(self.views), len(names)))
        items, strengths = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        for at, name in enumerate(names):
            (own_starts, item, strength), unit = self.tables[name]
            starts[at] = own_starts + sum(map(len, items))
            mix[:, at] = [weights.get((view, name), 0) / unit for view in self.views]
            items.append(item)
            strengths.append(strength)
        entries = np.concatenate(items), np.concatenate(strengths)
        return NeighbourLists(tuple(names), starts, *entries, mix)

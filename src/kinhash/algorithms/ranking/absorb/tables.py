"""Reading the released tables of pairs: every count of every sync, as one estimate for a pair."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from kinhash.algorithms.ranking.contribute.pairs import (
    FULL,
    PairCounts,
    cells_of,
    divisors,
    pairs_among,
)
from kinhash.caching import cached_property
from kinhash.data.keeping import Keeping
from kinhash.kernels.arrays import Floats, Ints, scattered
from kinhash.rounds.denoising import denoised
from kinhash.rounds.releases import Prior

# Only this many of the latest syncs are read.
_MOST_SYNCS = 12
_SAMPLE = 1 << 19
# The variance of a pair that no table has.
UNCOUNTED = 2.0**30


@dataclass(frozen=True, eq=False)
class _Sync:
    """One sync's first count, and its second if it has one."""

    first: PairCounts
    second: PairCounts | None
    at: Ints  # the catalogue position of the item at each place, or -1
    places: Ints  # the inverse

    @staticmethod
    def of(prior: Prior, first: PairCounts, second: PairCounts | None = None) -> _Sync:
        at = prior.items.positions(first.items)[first.ranked]
        places = scattered(np.flatnonzero(at >= 0), at[at >= 0], len(prior.items), -1)
        return _Sync(first, second, at, places)

    def cells(self, cells: Ints) -> tuple[Floats, Floats]:
        """Each cell's estimate times its precision, and that precision, in the first's unit."""
        first, second = self.first, self.second
        weighted = self._centred(first, cells)[0] / first.variance
        precision = np.full(len(cells), 1 / first.variance, dtype=np.float32)
        if second is not None:
            totals, gates = self._centred(second, cells)
            weighted += totals * gates * (self._gain / second.variance)
            precision += np.square(gates * self._gain) / second.variance
        return weighted, precision

    @staticmethod
    def _centred(release: PairCounts, cells: Ints) -> tuple[Floats, Floats]:
        """Some cells' totals, less what collisions add on average, and their gates."""
        totals, edge = release.total[0], pairs_among(release.head)
        gates = release.gates if len(release.gates) else np.full(len(totals), FULL, dtype=np.uint8)
        totals = scattered(totals, np.flatnonzero(gates), len(gates))
        collisions = np.float32(totals[edge:].sum() / max(gates[edge:].sum(), 1))
        gates = gates[cells].astype(np.float32)
        return totals[cells] - collisions * gates * (cells >= edge), gates / FULL

    @cached_property
    def _gain(self) -> float:
        """By how much users' cells grew in the second count, since they had fewer to fill."""
        assert self.second is not None
        cells = np.arange(min(pairs_among(self.first.head), _SAMPLE))
        first, variance = self.first.total[0, cells], np.full(len(cells), self.first.variance)
        totals, gates = self._centred(self.second, cells)
        expected = gates * denoised(first, variance, _guess(first, variance), [])
        # A gain of 1 counts as one more observation.
        gain = (totals @ expected + variance[0]) / (expected @ expected + variance[0])
        return max(float(gain), 1)


@dataclass(frozen=True, eq=False)
class PairTables(Keeping):
    """Counts of pairs among all other members' users. Items are positions in the catalogue."""

    syncs: tuple[_Sync, ...]

    @staticmethod
    def of(prior: Prior) -> PairTables | None:
        releases = [release for release in prior.of(PairCounts) if release.users >= 1]
        groups = [list(group) for _, group in groupby(releases, lambda one: (one.sync, one.salt))]
        syncs = tuple(_Sync.of(prior, *group) for group in groups[-_MOST_SYNCS:])
        return PairTables(syncs) if syncs else None

    @property
    def latest(self) -> PairCounts:
        return self.syncs[-1].first

    def pair_weight(self, size: float) -> float:
        """What a user with this many items adds to each of their pairs."""
        return float(min(self.latest.norm * 2**0.5 / size, 1))

    @cached_property
    def head(self) -> Ints:
        """The items whose pairs have a cell each in the largest of the syncs, commonest first."""
        sync = max(reversed(self.syncs), key=lambda sync: sync.first.users)
        return sync.at[: sync.first.head][sync.at[: sync.first.head] >= 0]

    @cached_property
    def weights(self) -> Floats:
        """Each item's weight in the latest table that has it, or 0."""
        weights = np.zeros(len(self.syncs[0].places))
        for sync in self.syncs:
            weights[sync.at[sync.at >= 0]] = sync.first.weights[sync.at >= 0] / FULL
        return weights

    def at(self, one: Ints, other: Ints) -> tuple[Floats, Floats]:
        """Each pair's estimate and its variance."""
        weighted, precision = np.zeros(len(one), "f4"), np.full(len(one), 1 / UNCOUNTED, "f4")
        users = sum(sync.first.users for sync in self.syncs)
        for sync in self.syncs:
            first, places = sync.first, (sync.places[one], sync.places[other])
            has = np.flatnonzero((np.minimum(*places) >= 0) & (one != other))
            places = places[0][has], places[1][has]
            share = first.users / users / divisors(first.categories, *places)
            found = sync.cells(cells_of(first.head, first.tail, first.salt, *places))
            weighted[has] += share * found[0]
            precision[has] += share**2 * found[1]
        return weighted / precision, 1 / precision

    @cached_property
    def clear(self) -> tuple[Ints, Ints, Floats]:
        """The pairs in the head that show by themselves, and their posterior means."""
        one, other = np.tril_indices(len(self.head), -1)
        ranks, (one, other) = np.log((one + 10.0) * (other + 10)), self.head[[one, other]]
        counts, variances = self.at(one, other)
        means = denoised(counts, variances, _guess(counts, variances), [ranks])
        shown = means > np.sqrt(variances.min(initial=np.inf)) / 4
        return one[shown], other[shown], means[shown]


def _guess(counts: Floats, variances: Floats) -> Floats:
    """The counts' mean for each of them, or its standard error if that is more."""
    some = max(len(counts), 1)
    return np.full(len(counts), max(counts.sum() / some, np.sqrt(variances.sum()) / some))

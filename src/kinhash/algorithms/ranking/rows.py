"""Users' rows as the ranking model reads them: a weight for each entry, and some held out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.recency import Recency
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.sparse import Pairs
from kinhash.schema import stored

# A row is divided by its size to this power, so that a busy user does not drown the others.
USER_POWER = 0.33
FOLDS = 6
# The standard score of an item that a history lists without a rating, and under which one is poor.
_UNRATED, _POOR = 0.5, -0.4


@stored("means", "spreads")
@dataclass(frozen=True)
class Weighing:
    """Turns values into weights that depend on neither their unit nor their offset."""

    means: tuple[float, ...] = ()  # of each column of ratings; none for counts
    spreads: tuple[float, ...] = ()

    @staticmethod
    def of(data: Shards) -> Weighing:
        if data.schema.kind == "implicit":
            return Weighing()
        counts, means, variances = np.array(list(data.map(_moments))).transpose(1, 0, 2)
        shares = counts / counts.sum(axis=0).clip(1)
        mean = (shares * means).sum(axis=0)
        spread = np.sqrt((shares * (variances + (means - mean) ** 2)).sum(axis=0))
        spread[spread <= 1e-12 * np.abs(mean)] = 1 + np.abs(mean).max()
        return Weighing(tuple(mean.tolist()), tuple(spread.tolist()))

    def liking(self, rows: Pairs) -> Floats:
        """How surely each entry says "chosen and liked", from 0 to 1."""
        if not self.means:
            return (rows.values[:, 0] > 0).astype(np.float32)
        return self.of_ratings(rows.values)

    def displeased(self, rows: Pairs) -> Mask:
        """The users who have rated items, and all of them poorly."""
        found = np.zeros(rows.user_count, dtype=bool)
        if self.means and len(rated := np.flatnonzero(rows.lengths)):
            best = np.maximum.reduceat(rows.values, rows.starts[rated])  # NaN if any is unrated
            found[rated] = self._standard(best) < _POOR
        return found

    def of_ratings(self, ratings: Floats) -> Floats:
        """`liking`, for ratings with a column for each value."""
        return 0.5 + 0.5 * np.tanh(self._standard(ratings))

    def _standard(self, ratings: Floats) -> Floats:
        standard = (ratings - self.means) / self.spreads
        rated = ~np.isnan(standard)
        total, columns = np.where(rated, standard, 0).sum(axis=1), rated.sum(axis=1)
        return _rounded(np.where(columns > 0, total / columns.clip(1), _UNRATED))

    def keenness(self, rows: Pairs) -> Floats:
        """A rating's standard score, or the logarithm of a count over the user's usual one."""
        if self.means:
            return self._standard(rows.values)
        counted = rows.values[:, 0] > 0
        logs = np.log(np.where(counted, rows.values[:, 0], 1))
        usual = np.bincount(rows.user, logs) / np.bincount(rows.user, counted).clip(1)
        return _rounded((logs - usual[rows.user]) * counted)


def _rounded(scores: Floats) -> Floats:
    """So that a change of unit leaves no trace in the last digits."""
    return scores.clip(-2, 2).round(4).astype(np.float32)


@dataclass(frozen=True)
class View:
    """Says how a pass over the data weighs the entries, and which it holds out."""

    weighing: Weighing
    recency: Recency | None
    seed: int
    tested: float = 0.0  # the share of users who have entries held out
    fold: int = 0  # which of their entries: one in `FOLDS`

    def fading(self, part: Interactions) -> Floats:
        if self.recency is None:
            return np.ones(len(part.pairs), dtype=np.float32)
        return self.recency.of_pairs(part).astype(np.float32) * np.float32(self.recency.gain)

    def hashed(self, hashes: Ints) -> Ints:
        """Ids' hashes, scrambled by the seed."""
        return mix(hashes ^ np.uint64(self.seed % 2**64))

    def tested_users(self, part: Interactions) -> Ints:
        return np.flatnonzero(self.hashed(part.users.hashes) / 2.0**64 < self.tested)

    def held_out(self, part: Interactions) -> Mask:
        """For each pair. It follows from the ids alone, so not from how users are partitioned."""
        rows, held = part.pairs, np.zeros(len(part.pairs), dtype=bool)
        tested = np.zeros(len(part.users), dtype=bool)
        tested[self.tested_users(part)] = True
        at = np.flatnonzero(np.repeat(tested, rows.lengths))
        hashes = self.hashed(part.users.hashes)[rows.user[at]] + part.items.hashes[rows.item[at]]
        held[at] = mix(hashes) % np.uint64(FOLDS) == self.fold
        return held


@dataclass(frozen=True, eq=False)
class Rows:
    """A users x items matrix of weights in CSR form, as the kernels take it."""

    starts: Ints  # int64 (users + 1,)
    item: Ints  # int32 (entries,)
    weight: Floats  # float32 (entries,)

    @property
    def arrays(self) -> tuple[Ints, Ints, Floats]:
        return self.starts, self.item, self.weight

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    def sums(self, values: Floats) -> Floats:
        """The sum over each user's entries."""
        sums, filled = np.zeros(len(self.lengths)), self.lengths > 0
        sums[filled] = np.add.reduceat(values, self.starts[:-1][filled], dtype=np.float64)
        return sums

    def where(self, keep: Mask) -> Rows:
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return Rows(np.searchsorted(kept, self.starts), self.item[kept], self.weight[kept])


@dataclass(frozen=True, eq=False)
class Training:
    """One part's rows under a view."""

    rows: Rows  # each divided by its size to `USER_POWER`
    degrees: Floats  # (items,), the sum of each item's weights before that
    sizes: Floats  # (users,), the sum of each user's liking


def training(part: Interactions, view: View) -> Training:
    """Pass it to `part.kept`, so that it is worked out once for all passes."""
    pairs = part.pairs
    liking = part.kept(liking_of, view.weighing)
    if view.tested:
        liking = liking * ~view.held_out(part)
    rows = Rows(pairs.starts, pairs.item, liking)
    sizes, weight = rows.sums(liking), liking * view.fading(part)
    degrees = np.bincount(pairs.item, weight, pairs.item_count)
    weight *= np.repeat(sizes.clip(1).astype(np.float32) ** -USER_POWER, rows.lengths)
    return Training(Rows(pairs.starts, pairs.item, weight), degrees, sizes)


@dataclass(frozen=True, eq=False)
class Tally:
    """The sizes of the data under a view."""

    degrees: Floats  # (items,)
    users: int  # those with entries
    entries: int
    size: float  # the mean of users' sizes

    @staticmethod
    def of(data: Shards, view: View) -> Tally:
        parts = zip(*data.map(_tally, view), strict=True)
        degrees, users, entries, size = (sum(column[1:], column[0]) for column in parts)
        return Tally(degrees, users, entries, max(size / max(users, 1), 1.0))


def _tally(part: Interactions, view: View) -> tuple[Floats, int, int, float]:
    seen = part.kept(training, view)
    return seen.degrees, int((seen.sizes > 0).sum()), len(part.pairs), float(seen.sizes.sum())


def liking_of(part: Interactions, weighing: Weighing) -> Floats:
    """`Weighing.liking`, for `part.kept`."""
    return weighing.liking(part.pairs)


def _moments(part: Interactions) -> Floats:
    columns = [column[~np.isnan(column)] for column in part.pairs.values.T]
    return np.array([(len(c), c.mean(), c.var()) if len(c) else (0, 0, 0) for c in columns]).T

"""A fitted ranking model, and the scores that it gives to one history, in plain NumPy.

With a history's weights x_v in each view v, the logit of an item j that is new to the user is

    level[j] + sum_v weights[v] * compress(sum_t mix[v, t] * (x_v W_t)[j])
             + weights[-1] * compress(user_vector . vectors[j])

where W_t is a table of neighbours. An item of the user's own starts from that logit, and adds what
their repeats say. A score is the exponential of a logit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kinhash.algorithms.ranking.histories import Encoding, Histories
from kinhash.algorithms.ranking.signals import repeats
from kinhash.data.keeping import Keeping
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.sparse import gather_rows
from kinhash.kernels.top_k import best
from kinhash.schema import stored

Seen: TypeAlias = Literal["hide", "allow", "only"]

# More than float32 can be off by in a logit.
ROUNDING = 1e-3


def compress(total: Any) -> Any:
    """Nearly `sign(x) log(1 + |x|)`. Square roots are quicker, and round alike everywhere."""
    return np.copysign(8 * (np.sqrt(np.sqrt(np.sqrt(1 + np.abs(total)))) - 1), total)


@stored("names", "starts", "item", "strength", "mix")
@dataclass(frozen=True, eq=False)
class NeighbourLists:
    """The signals about pairs of items: sparse tables whose entries lie one after another."""

    names: tuple[str, ...]
    starts: Ints  # int64 (tables, items + 1)
    item: Ints  # int32 (entries,)
    strength: Floats  # float32 (entries,)
    mix: Floats  # (views, tables)


@stored("names", "edges", "vectors", "normalisers", "gains")
@dataclass(frozen=True, eq=False)
class LatentFactors:
    """The low-rank signals, side by side. The first is from the platform's own users."""

    names: tuple[str, ...]
    edges: Ints  # where each signal's axes begin, and where the last one's end
    vectors: Floats  # float32 (items, axes), in which items that are alike have a high cosine
    normalisers: Floats  # float32 (signals, items)
    gains: Floats  # (views, axes)


@stored("carry", "weights", "level")
@dataclass(frozen=True, eq=False)
class RepeatModel:
    """An own item's logit is `carry` times its logit as a new one, plus `offsets`."""

    carry: float
    weights: Floats  # of `repeats.features`
    level: Floats  # float32 (items,)

    def offsets(self, histories: Histories) -> Floats:
        """For each pair. Minus infinity where the item is unwanted."""
        offsets = self.weights @ histories.kept(repeats.features) + self.level[histories.item]
        return np.where(histories.preference > 0, offsets, -np.inf)


@stored(
    "encoding",
    "views",
    "weights",
    "level",
    "neighbours",
    "factors",
    "repeats",
    "popularity",
    "newcomers",
    "newcomer_vectors",
)
@dataclass(frozen=True, eq=False)
class Ranker(Keeping):
    """It holds nothing of users' events, so a stored user and a visitor are scored alike."""

    encoding: Encoding
    views: tuple[str, ...]
    weights: Floats  # of each view's neighbours, and last of the latent factors
    level: Floats  # float32 (items,)
    neighbours: NeighbourLists
    factors: LatentFactors
    repeats: RepeatModel
    popularity: Floats  # (items,), each item's expected share of the coming events
    newcomers: Array  # ascending hashes of the users who have attributes and no events
    newcomer_vectors: Floats  # float32 (newcomers, axes)

    # Whether single lists may use the compiled loops. No file holds it, so a first query is quick.
    prepared = False

    def prepare(self) -> Ranker:
        object.__setattr__(self, "prepared", True)
        return self

    def newcomer_scores(self, user_hash: np.uint64) -> Floats | None:
        """Every item's score for a user without events, if their attributes say anything."""
        place = np.flatnonzero(self.newcomers == user_hash)
        if not len(place):
            return None
        latent = self.factors.vectors @ self.newcomer_vectors[place[0]].astype(np.float64)
        return self.popularity * np.exp(self.weights[-1] * compress(latent))


class UserRows(NamedTuple):
    """Users' pairs, as the compiled loops read them."""

    starts: Ints
    item: Ints
    views: Floats  # (views, pairs)
    offsets: Floats  # of `RepeatModel`; minus infinity keeps an own item out of the list

    @staticmethod
    def of(ranker: Ranker, histories: Histories, hide_seen: bool) -> UserRows:
        item, views = histories.item, histories.kept(Histories.views, ranker.views)
        offsets = np.full(len(item), -np.inf) if hide_seen else ranker.repeats.offsets(histories)
        return UserRows(histories.starts, item, views, offsets)


class Scorer:
    """One user's logits. Sums are taken in float64, so their order hardly matters."""

    def __init__(self, ranker: Ranker, history: Histories) -> None:
        self.ranker, self.history = ranker, history
        own, lists, factors = history.item, ranker.neighbours, ranker.factors
        views = history.kept(Histories.views, ranker.views).astype(np.float64)
        normalisers = factors.normalisers[:, own].T.repeat(np.diff(factors.edges), axis=1)
        # Pairs x axes: what each pair adds to the user's vector.
        self.pair_vectors = views.T @ factors.gains * normalisers * factors.vectors[own]
        self.user_vector = self.pair_vectors.sum(axis=0)

        # Each neighbour of the history's items, with the table and the pair that lead to it.
        table, pair = np.nonzero(lists.mix.T @ views)
        starts, entries = gather_rows(
            lists.starts.ravel(), table * lists.starts.shape[1] + own[pair]
        )
        self.table, self.pair = table.repeat(np.diff(starts)), pair.repeat(np.diff(starts))
        self.reached = lists.item[entries]
        self.terms = lists.mix[:, self.table] * views[:, self.pair] * lists.strength[entries]
        sums = np.array([np.bincount(self.reached, row)[self.reached] for row in self.terms])
        self.partial = ranker.level.astype(np.float64)
        self.partial[self.reached] += ranker.weights[:-1] @ compress(sums)

    def logits(self, items: Ints) -> Floats:
        """At these items."""
        ranker, own = self.ranker, self.history.item
        latent = compress(ranker.factors.vectors[items] @ self.user_vector)
        found = self.partial[items] + ranker.weights[-1] * latent
        pair = np.minimum(own.searchsorted(items), len(own) - 1)
        if (seen := own[pair] == items).any():
            offsets = ranker.repeats.offsets(self.history)
            found[seen] = ranker.repeats.carry * found[seen] + offsets[pair[seen]]
        return found

    def top(self, n: int, excluded: Mask | None, seen: Seen) -> tuple[Ints, Floats]:
        """The best `n` items and their logits. A rough pass in float32 finds the contenders."""
        ranker, own = self.ranker, self.history.item
        contenders = own[:0] if seen == "hide" else own[self.history.preference > 0]
        if excluded is not None:
            contenders = contenders[~excluded[contenders]]
        if seen != "only":
            rough = compress(ranker.factors.vectors @ self.user_vector.astype(np.float32))
            rough = rough * ranker.weights[-1] + self.partial
            rough[own] = -np.inf
            if excluded is not None:
                rough[excluded] = -np.inf
            bar = np.partition(rough, -n)[-n] - ROUNDING
            contenders = np.sort(np.append(contenders, (rough > bar).nonzero()[0]))
        logits = self.logits(contenders).astype(np.float32)
        chosen = best(logits, n)
        return contenders[chosen], logits[chosen]

    def reasons(self, item: int) -> dict[str, Floats]:
        """By signal, each pair's part in an item's logit. With its level they add up to it."""
        ranker, factors, pairs = self.ranker, self.ranker.factors, len(self.history.item)
        here = self.reached == item
        terms, tables = self.terms[:, here], np.zeros((len(ranker.neighbours.names), pairs))
        shares = ranker.weights[:-1] * _per_unit(terms.sum(axis=1))
        tables[self.table[here], self.pair[here]] = shares @ terms
        terms = self.pair_vectors * factors.vectors[item]
        terms *= ranker.weights[-1] * _per_unit(terms.sum())
        latent = np.add.reduceat(terms, factors.edges[:-1], axis=1).T
        found = dict(zip(ranker.neighbours.names + factors.names, [*tables, *latent], strict=True))
        if (own := (self.history.item == item) & (self.history.preference > 0)).any():
            as_new = ranker.level[item] + tables.sum() + latent.sum()
            found["taken before"] = own * (self.logits(np.array([item]))[0] - as_new)
        return found


def _per_unit(total: Floats) -> Floats:
    return compress(total) / np.where(total == 0, 1, total)

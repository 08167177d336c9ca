"""A fitted ranking model, and the scores that it gives to one history, in plain NumPy.

With a history's weights x_v in each view v, the logit of an item j that is new to the user is

    level[j] + sum_v weight[v] * compress((x_v W_v)[j])
             + weight[-1] * compress(user_vector . vectors[j])

where W_v holds the neighbours' strengths. An item of the user's own starts from that logit, and
adds what their repeats say. A score is the exponential of a logit.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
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


@stored("starts", "item", "strengths", "source", "names")
@dataclass(frozen=True, eq=False)
class NeighbourLists:
    """The blend of all signals about pairs of items, as sparse rows."""

    starts: Ints  # int64 (items + 1,)
    item: Ints  # int32 (entries,)
    strengths: Floats  # float32 (views, entries)
    source: Ints  # uint8 (entries,), the signal that does most for each entry
    names: tuple[str, ...]  # of those signals


@stored("name", "vectors", "normaliser", "gains", "emphasis")
@dataclass(frozen=True, eq=False)
class LatentFactors:
    """One low-rank signal, with its filters blended."""

    name: str
    vectors: Floats  # float32 (items, rank)
    normaliser: Floats  # float32 (items,)
    gains: Floats  # (views, rank)
    emphasis: Floats  # (rank,), what each axis counts for when items or users are compared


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
    views: tuple[str, ...]  # The last, "intensity", has no neighbours.
    weights: Floats  # of each view's neighbours, and last of the latent factors
    level: Floats  # float32 (items,)
    neighbours: NeighbourLists
    factors: tuple[LatentFactors, ...]
    repeats: RepeatModel
    popularity: Floats  # (items,), each item's expected share of the coming events
    newcomers: Array  # ascending hashes of the users who have attributes and no events
    newcomer_vectors: Floats  # float32 (newcomers, rank)

    # Whether single lists may use the compiled loops. No file holds it, so a first query is quick.
    prepared = False

    def prepare(self) -> Ranker:
        object.__setattr__(self, "prepared", True)
        return self

    @cached_property
    def vectors(self) -> Floats:
        """Those of all `factors`, side by side."""
        parts = [factors.vectors for factors in self.factors]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @property
    def emphasis(self) -> Floats:
        return np.concatenate([factors.emphasis for factors in self.factors])

    def __getstate__(self) -> dict[str, Any]:
        # A copy, or an executor's worker, works out again what queries have kept.
        return {field.name: getattr(self, field.name) for field in fields(self)}


class UserRows(NamedTuple):
    """Users' pairs, as the compiled loops read them."""

    starts: Ints
    item: Ints
    views: Floats  # (pairs, views)
    offsets: Floats  # of `RepeatModel`; minus infinity keeps an own item out of the list

    @staticmethod
    def of(ranker: Ranker, histories: Histories, hide_seen: bool) -> UserRows:
        item = histories.item
        offsets = np.full(len(item), -np.inf) if hide_seen else ranker.repeats.offsets(histories)
        return UserRows(histories.starts, item, histories.views(ranker.views), offsets)


class Scorer:
    """One user's logits. Sums are taken in float64, so their order hardly matters."""

    def __init__(self, ranker: Ranker, history: Histories) -> None:
        self.ranker, self.history = ranker, history
        own, lists = history.item, ranker.neighbours
        self.views = history.views(ranker.views).astype(np.float64)
        self.user_vector = np.concatenate(
            [self._pulls(factors).sum(axis=0) for factors in ranker.factors]
        )
        starts, self.entries = gather_rows(lists.starts, own)
        self.pair = np.arange(len(own)).repeat(starts[1:] - starts[:-1])
        self.reached = lists.item[self.entries]
        self.parts = lists.strengths[:, self.entries].T * self.views[self.pair, :-1]
        self.sums = np.array(
            [np.bincount(self.reached, part)[self.reached] for part in self.parts.T]
        )
        self.partial = ranker.level.astype(np.float64)
        self.partial[self.reached] += ranker.weights[:-1] @ compress(self.sums)

    def _pulls(self, factors: LatentFactors) -> Floats:
        """Pairs x axes: what each pair adds to the user's vector."""
        own = self.history.item
        return (self.views * factors.normaliser[own, None]) @ factors.gains * factors.vectors[own]

    def logits(self, items: Ints) -> Floats:
        """At these items."""
        ranker, own = self.ranker, self.history.item
        found = self.partial[items] + ranker.weights[-1] * compress(
            ranker.vectors[items] @ self.user_vector
        )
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
            rough = compress(ranker.vectors @ self.user_vector.astype(np.float32))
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
        ranker, pairs, lists = self.ranker, len(self.history.item), self.ranker.neighbours
        here, found = np.flatnonzero(self.reached == item), {}
        parts = self.parts[here] @ (ranker.weights[:-1] * _per_unit(self.parts[here].sum(axis=0)))
        for source, name in enumerate(lists.names):
            its = lists.source[self.entries[here]] == source
            found[name] = np.bincount(self.pair[here[its]], parts[its], pairs).astype(np.float64)
        share = ranker.weights[-1] * _per_unit(ranker.vectors[item] @ self.user_vector)
        found |= {f.name: share * self._pulls(f) @ f.vectors[item] for f in ranker.factors}
        if (own := (self.history.item == item) & (self.history.preference > 0)).any():
            as_new = ranker.level[item] + sum(part.sum() for part in found.values())
            found["taken before"] = own * (self.logits(np.array([item]))[0] - as_new)
        return found


def _per_unit(total: Floats) -> Floats:
    return compress(total) / np.where(total == 0, 1, total)


def newcomer_scores(ranker: Ranker, user_hash: np.uint64) -> Floats | None:
    """Every item's score for a user without events, if their attributes say anything."""
    place = np.flatnonzero(ranker.newcomers == user_hash)
    if not len(place):
        return None
    leaning = compress(ranker.vectors @ ranker.newcomer_vectors[place[0]].astype(np.float64))
    return ranker.popularity * np.exp(ranker.weights[-1] * leaning)

"""One ranker from many signals, with weights learned from what users took next.

Three models are learned in turn: what is popular now, which new item a user takes, and when they
take one of their own again.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinhash.algorithms.ranking import cells, retrieval, settings, softmax
from kinhash.algorithms.ranking.histories import Histories
from kinhash.algorithms.ranking.neighbours import arrays, merged
from kinhash.algorithms.ranking.ranker import (
    LatentFactors,
    NeighbourLists,
    Ranker,
    RepeatModel,
    Rows,
    Seen,
)
from kinhash.algorithms.ranking.signals import repeats
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Level, LowRank, Signals, of_kind
from kinhash.algorithms.ranking.softmax import LINEAR, Choices, Weights
from kinhash.algorithms.ranking.validation import Cases, Fold
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.sparse import find

_POPULAR, _LATENT, _CARRY, _NEW = "popular now", "latent", "as a new item", "new"
# Random items on each shortlist, so that no weight is learned that would lift the long tail.
_RANDOM = 8


@dataclass(frozen=True)
class Blend:
    """The three models' weights."""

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
    def _levels(self) -> dict[str, Floats]:
        return {name: level.values for name, level in of_kind(self.signals, Level).items()}

    @cached_property
    def _tables(self) -> dict[str, tuple[ItemPairs, float]]:
        return {n: (t, t.unit(self.degrees)) for n, t in of_kind(self.signals, ItemPairs).items()}

    @cached_property
    def _filters(self) -> dict[str, tuple[str, int, Floats]]:
        """Each input of the latent group: its signal, its view and its gains."""
        found: dict[str, tuple[str, int, Floats]] = {}
        for name, signal in of_kind(self.signals, LowRank).items():
            gains = signal.gains(self.degrees)
            for at, view in enumerate(self.views):
                bands = gains if view == "all" else [gains.mean(axis=0)] * (view in signal.usual)
                found |= {
                    f"{name}, {view} {n + 1}": (name, at, band) for n, band in enumerate(bands)
                }
        return found

    def usual(self) -> Blend:
        """The weights before any event has been held out."""
        levels, views = dict.fromkeys(self._levels, 0.0), self.views[:-1]
        new: Weights = {LINEAR: levels | {_POPULAR: 0.5, _LATENT: 0.7}, _LATENT: {}}
        for view in views:
            new[LINEAR][view] = 1.0 if view == "cart" else 0.5
            new[view] = {name: t.usual.get(view, 0) for name, (t, _) in self._tables.items()}
        for key, (name, at, _) in self._filters.items():
            signal = of_kind(self.signals, LowRank)[name]
            new[_LATENT][key] = signal.usual.get(self.views[at], 0) / (
                1 if at else len(signal.filters)
            )
        popular = {name: level.usual for name, level in of_kind(self.signals, Level).items()}
        return Blend({LINEAR: popular}, new, {LINEAR: levels | repeats.USUAL | {_CARRY: 0.3}})

    def _level(self, weights: Weights) -> Floats:
        return np.sum([weights[LINEAR].get(n, 0) * x for n, x in self._levels.items()], axis=0)

    def _log_popularity(self, blend: Blend) -> Floats:
        logits = self._level(blend.popular)
        logits -= logits.max()
        return logits - np.log(np.exp(logits).sum())

    def ranker(self, blend: Blend) -> Ranker:
        """The signals under some weights. One that the weights do not name gets none."""
        new, views, popular = blend.new, self.views[:-1], self._log_popularity(blend)
        level = self._level(new) + new[LINEAR][_POPULAR] * popular
        mix = np.array(
            [[new[v].get(n, 0) / unit for v in views] for n, (_, unit) in self._tables.items()]
        )
        weights = np.array([new[LINEAR][group] for group in (*views, _LATENT)])
        weights[:-1] *= mix.any(axis=0)
        tables = [table.matrix for table, _ in self._tables.values()]
        lists = NeighbourLists(*merged(tables, mix, self.degrees), tuple(self._tables))
        factors = []
        for name, signal in of_kind(self.signals, LowRank).items():
            gains = np.zeros((len(self.views), signal.vectors.shape[1]))
            for key, (owner, view, band) in self._filters.items():
                if owner == name:
                    gains[view] += new[_LATENT].get(key, 0) * band
            emphasis = np.sqrt(signal.gains(self.degrees)[-1], dtype=np.float32)
            vectors, gains, emphasis = map(_padded, (signal.vectors, gains, emphasis))
            factors.append(LatentFactors(name, vectors, signal.inward, gains, emphasis))
        return Ranker(
            self.fold.encoding,
            self.views,
            weights,
            level.astype(np.float32),
            lists,
            tuple(factors),
            self.repeat_model(blend),
            np.exp(popular),
            newcomers=np.zeros(0, dtype=np.uint64),
            newcomer_tastes=np.zeros((0, 0), dtype=np.float32),
        )

    def repeat_model(self, blend: Blend) -> RepeatModel:
        again = blend.again[LINEAR]
        weights = np.array([again[name] for name in repeats.USUAL])
        return RepeatModel(again[_CARRY], weights, self._level(blend.again).astype(np.float32))

    def popular_choices(self, cases: Cases) -> Choices:
        """All held-out events, as one user's choices from the whole catalogue."""
        taken = cases.counts * self.known
        rows = slice(int(taken.any()))
        inputs = {name: level[None][rows] for name, level in self._levels.items()}
        offset = np.where(self.known, 0, -np.inf)
        return Choices({LINEAR: inputs}, taken[None][rows], offset[None][rows])

    def new_choices(self, cases: Cases, blend: Blend) -> Choices:
        """Every signal on shortlists of new items, for the users who took one of theirs."""
        shown, items = cases.shown, np.flatnonzero(self.known)
        lists = _top(self.ranker(blend), shown, settings.SHORTLIST, "hide", ~self.known)[0]
        random = np.random.default_rng(self.fold.seed).choice(items, size=(len(lists), _RANDOM))
        doubled = (random[:, :, None] == lists[:, None]).any(axis=2) | (_pairs(shown, random) >= 0)
        lists = np.hstack([lists, np.where(doubled, -1, random)], dtype=np.int32)
        taken = _taken(cases.hidden, lists)
        taken[:, -_RANDOM:] = 0
        telling = taken.sum(axis=1) > 0
        shown, lists = shown.of_users(telling), lists[telling]
        item, views = lists.clip(0), shown.views(self.views)
        pattern = np.arange(len(lists) + 1) * lists.shape[1], item.ravel()
        levels = self._levels | {_POPULAR: self._log_popularity(blend)}
        inputs: dict[str, dict[str, Floats]] = {view: {} for view in (*self.views[:-1], _LATENT)}
        inputs[LINEAR] = {name: level[item] for name, level in levels.items()}
        for name, (table, unit) in self._tables.items():
            starts, neighbour, strength = arrays(table.matrix)
            found = cells.follow(
                shown, views[:, :-1] / unit, (starts, neighbour, strength[None]), *pattern
            )
            for view, sums in zip(self.views, found, strict=False):
                inputs[view][name] = sums.reshape(lists.shape)
        tastes: dict[tuple[str, int], Floats] = {}
        for key, (name, at, gains) in self._filters.items():
            signal = of_kind(self.signals, LowRank)[name]
            if (name, at) not in tastes:
                weight = views[:, at] * signal.inward[shown.item]
                tastes[name, at] = cells.fold_in(shown, weight, signal.vectors)
            taste = tastes[name, at] * gains
            inputs[_LATENT][key] = cells.dots(taste, signal.vectors, *pattern).reshape(lists.shape)
        return Choices(inputs, _shared_out(taken[telling]), np.where(lists >= 0, 0, -np.inf))

    def repeat_choices(self, cases: Cases, ranker: Ranker) -> Choices:
        """Shortlists of users' own items, for those who took one again."""
        shown, rows = cases.shown, Rows.of(ranker, cases.shown, hide_seen=False)
        own, logits = retrieval.top(ranker, rows, settings.SHORTLIST // 2, None, "only")
        taken = _taken(cases.hidden, own)
        telling = taken.sum(axis=1) > 0
        pair, own = _pairs(shown, own)[telling], own[telling]
        inputs = dict(zip(repeats.USUAL, repeats.features(shown)[:, pair], strict=True))
        inputs |= {name: level[own] for name, level in self._levels.items()}
        inputs[_CARRY] = np.where(own >= 0, logits[telling], 0)
        inputs[_CARRY] -= np.where(own >= 0, rows.offsets[pair], 0)
        inputs[_CARRY] /= ranker.repeats.carry
        return Choices(
            {LINEAR: inputs}, _shared_out(taken[telling]), np.where(own >= 0, 0, -np.inf)
        )


def _mixed_choices(cases: Cases, ranker: Ranker) -> Choices:
    """Each user's best own items and best new ones, on one shortlist."""
    shown, length = cases.shown, 10
    (own, own_logits), (new, logits) = (
        _top(ranker, shown, length, seen) for seen in ("only", "hide")
    )
    features = dict(zip(repeats.USUAL, repeats.features(shown)[:, _pairs(shown, own)], strict=True))
    inputs = {name: features[name] for name in repeats.OF_USER} | {_CARRY: own_logits}
    taken = _taken(cases.hidden, np.hstack([own, new]))
    telling = taken.sum(axis=1) > 0
    inputs = {n: np.hstack([np.where(own >= 0, x, 0), 0 * new])[telling] for n, x in inputs.items()}
    offset = np.hstack([np.where(own >= 0, 0, -np.inf), logits])
    inputs[_NEW] = np.hstack([0 * own, np.where(new >= 0, logits, 0)])[telling]
    return Choices({LINEAR: inputs}, _shared_out(taken[telling]), offset[telling])


def _learn_repeats(used: list[tuple[Evidence, Cases]], blend: Blend) -> Weights:
    """First the order of a user's own items, and then, keeping it, their place among new ones."""
    usual = blend.again[LINEAR]
    if not any(
        (find(c.shown.starts, c.shown.item, c.hidden.user, c.hidden.item) >= 0).any()
        for _, c in used
    ):
        # No repeat in so many ordered events makes one about that unlikely.
        events = sum(cases.counts.sum() for evidence, cases in used if evidence.fold.ordered)
        return {LINEAR: usual | {"seen": -float(np.log1p(events))}}
    folds = [(evidence, cases, evidence.ranker(blend)) for evidence, cases in used]
    order = softmax.fit([evidence.repeat_choices(*fold) for evidence, *fold in folds], blend.again)
    blend = replace(blend, again=order)
    mixed = [
        _mixed_choices(cases, replace(ranker, repeats=evidence.repeat_model(blend)))
        for evidence, cases, ranker in folds
    ]
    plain = dict.fromkeys((*repeats.OF_USER, _NEW), 0.0) | {_CARRY: 1.0}
    place = softmax.fit(mixed, {LINEAR: plain})[LINEAR]
    # New items' logits have to stay as they are, so own ones are brought to their scale.
    slope, scale = max(1 + place.pop(_NEW), 0.2), max(place.pop(_CARRY), 0.2)
    return {LINEAR: {n: (scale * w + place.get(n, 0)) / slope for n, w in order[LINEAR].items()}}


def learn(folds: Iterable[tuple[Evidence, Cases]]) -> Blend | None:
    """Take folds until they hold enough cases. Gives None if there is no fold."""
    used: list[tuple[Evidence, Cases]] = []
    popular, new, blend = [], [], None
    for evidence, cases in folds:
        used.append((evidence, cases))
        usual = used[0][0].usual()
        popular.append(evidence.popular_choices(cases))
        blend = replace(usual, popular=softmax.fit(popular, usual.popular, signed=False))
        new.append(evidence.new_choices(cases, blend))
        if sum(map(len, new)) >= settings.ENOUGH_CASES:
            break
    if blend is None:
        return None
    blend = replace(blend, new=softmax.fit(new, usual.new, guards=_RANDOM))
    return replace(blend, again=_learn_repeats(used, blend))


def _padded(by_axis: Floats) -> Floats:
    """The scan takes four axes at a time."""
    extra = np.zeros((*by_axis.shape[:-1], -by_axis.shape[-1] % 4), dtype=by_axis.dtype)
    return np.concatenate([by_axis, extra], axis=-1) if extra.size else by_axis


def _top(
    ranker: Ranker, histories: Histories, n: int, seen: Seen, excluded: Mask | None = None
) -> tuple[Ints, Floats]:
    return retrieval.top(ranker, Rows.of(ranker, histories, seen == "hide"), n, excluded, seen)


def _pairs(histories: Histories, lists: Ints) -> Ints:
    """Where each user's listed items lie among their pairs, or -1."""
    return find(histories.starts, histories.item, np.arange(len(lists))[:, None], lists)


def _taken(hidden: Histories, lists: Ints) -> Floats:
    return np.append(hidden.preference, 0)[_pairs(hidden, lists)]


def _shared_out(taken: Floats) -> Floats:
    """A user counts by the root of how much they took, so that the busiest do not decide."""
    return taken / np.sqrt(taken.sum(axis=1, keepdims=True).clip(1))

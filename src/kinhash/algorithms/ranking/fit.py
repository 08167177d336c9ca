"""Fitting and updating the ranking model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kinhash.algorithms.ranking import attributes
from kinhash.algorithms.ranking.absorb import Borrowed, Totals
from kinhash.algorithms.ranking.blend import Evidence, advantage, judge, start_for
from kinhash.algorithms.ranking.bulk import tastes
from kinhash.algorithms.ranking.links import Links
from kinhash.algorithms.ranking.ranker import POPULARITY, Blend, Ranker
from kinhash.algorithms.ranking.rows import FOLDS, Tally, View, Weighing, training
from kinhash.algorithms.ranking.spectrum import Spectrum, decompose
from kinhash.algorithms.ranking.terms import Terms, inward_of, regrown
from kinhash.algorithms.ranking.trial import HeldOut, try_out, try_short, usual_shelf
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Ints, distinct_numbers, scattered
from kinhash.kernels.sparse import Pairs, find
from kinhash.rounds.context import Context

# Vectors have a whole number of steps of axes: two, or three where items have this many entries.
_WIDTH_STEP, _DENSE = 64, 64
# The rank stays under this share of the users and of the items, or it would only echo the rows.
_RANK_SHARE = 0.5
_COLD_PASSES, _WARM_PASSES = 4, 3
# Users are tested until about this many entries are held out; on small data, in several folds.
_MOST_HELD, _ENOUGH_HELD, _MOST_TESTED = 8000, 4000, 8000
_CLEAR = 1.5  # standard errors
# With less than this share of the entries held out, the links are not found again.
_NEGLIGIBLE = 0.003
# `update` renews the terms once this share of events is new, and the blend too after this growth.
_STALE, _MOST_GROWTH = 0.02, 1.5


def fit(data: Shards, context: Context) -> Ranker:
    """Learn the blend with some entries held out, and then the terms from all entries."""
    fitting = _Fitting(data, context, View(Weighing.of(data), context.recency, context.seed))
    return replace(fitting.finish(fitting.choose()), blended_at=fitting.tally.entries)


def update(
    ranker: Ranker, before: Interactions, data: Interactions, changed: Ints, context: Context
) -> Ranker:
    """Take in the new events of the `changed` users. `before` is the data without them.

    A user's own events count at once, since scores are a function of the row. What they say about
    items moves those items at once, and the axes and links once enough have gathered.
    """
    if len(data.pairs) > _MOST_GROWTH * ranker.blended_at:
        return fit(data, context)
    view = View(ranker.weighing, context.recency, context.seed)
    ranker = _moved(ranker, before, data)
    # Repeated events change weights without adding entries, so events are what is counted.
    ranker = replace(ranker, pending=ranker.pending + len(data) - len(before))
    if ranker.pending > _STALE * len(data):
        start = Spectrum(ranker.vectors, ranker.values, ranker.values)
        renewed = _Fitting(data, context, view).finish(_Choice(ranker.blend, ranker.shared, start))
        return replace(renewed, blended_at=ranker.blended_at)
    after = data.of_users(np.sort(changed))
    known = before.users.positions(after.users)
    earlier = before.of_users(known[known >= 0]).over(after.users, after.items).ordered
    return _with_new_entries(ranker, earlier.pairs, after, view, len(data.users))


@dataclass(frozen=True, eq=False)
class _Choice:
    """What held-out entries have settled, and terms that the final ones may start from."""

    blend: Blend
    shared: bool  # whether to use the federation's totals
    start: Spectrum | None = None
    links: Links | None = None


@dataclass(frozen=True, eq=False)
class _Fitting:
    data: Shards
    context: Context
    view: View  # with nothing held out

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.data, self.view)

    @cached_property
    def _totals(self) -> Totals | None:
        prior, length = self.context.prior, self.tally.entries / max(self.tally.users, 1)
        return Totals.of(prior, self.data.items, length) if prior else None

    @cached_property
    def _agreement(self) -> float:
        return self._totals.agreement(self.tally) if self._totals else 0.0

    @cached_property
    def _item_design(self) -> Any:
        return attributes.design(self.context.item_features)

    def choose(self) -> _Choice:
        """Try the terms with and without the totals. Small data takes folds until all is clear."""
        evidence: dict[bool, list[Evidence]] = (
            {False: [], True: []} if self._totals else {False: []}
        )
        choices = {shared: _Choice(Blend(), shared) for shared in evidence}
        starts: dict[bool, float] = {}
        settled, share = set(), self._agreement > 0.5
        for held_out, view in self._folds():
            tally, gains = Tally.of(self.data, view), {}
            links = Links.of(self.data, view, inward_of(tally.degrees))
            final_links = links if view.tested / FOLDS < _NEGLIGIBLE else None
            for shared, folds in evidence.items():
                terms = self._terms(view, tally, links, shared, None)
                shelf = usual_shelf(terms)
                folds.append(try_out(terms, shelf, held_out))
                if shared not in starts:
                    starts[shared] = start_for(try_short(shelf, held_out, view, self.data.items))
                verdict = judge(folds)
                gains[shared] = verdict.gains
                # So that a platform which turns the totals down gets its model without them.
                if shared not in settled:
                    blend = verdict.blend
                    blend = blend if blend == POPULARITY else replace(blend, start=starts[shared])
                    choices[shared] = _Choice(blend, shared, terms.spectrum, final_links)
                if verdict.clear:
                    settled.add(shared)
            margin = -np.inf
            if self._totals:
                margin = advantage(gains[True], gains[False]) - self._needed(self._totals)
            share = bool(margin > 0)
            enough = view.tested < 1 or len(held_out.hidden.item) * len(folds) > _ENOUGH_HELD
            if enough or (share in settled and abs(margin) > _CLEAR):
                break
        return choices[share]

    def _needed(self, totals: Totals) -> float:
        """The lead, in standard errors, that totals need: less where their counts fit."""
        by_agreement = np.interp(self._agreement, [0.1, 0.5, 1.0], [3.0, 0.5, -1.0])
        return float(
            max(by_agreement, np.interp(totals.misfit(self.tally), [1.2, 3.0], [-1.0, 3.5]))
        )

    def _folds(self) -> Iterator[tuple[HeldOut, View]]:
        tally = self.tally
        tested = min(_MOST_HELD * FOLDS / tally.entries, _MOST_TESTED / max(tally.users, 1), 1.0)
        for fold in range(FOLDS):
            view = replace(self.view, tested=tested, fold=fold)
            if len((held_out := HeldOut.of(self.data, view)).mass):
                yield held_out, view

    def finish(self, choice: _Choice) -> Ranker:
        """The ranker of all entries."""
        links = choice.links or Links.of(self.data, self.view, inward_of(self.tally.degrees))
        terms = self._terms(self.view, self.tally, links, choice.shared, choice.start)
        ranker = replace(terms.ranker(self.view.weighing, choice.blend), shared=choice.shared)
        if not self.context.user_features:
            return ranker
        matrix, gains = attributes.design(self.context.user_features), terms.filters[-1]
        return attributes.with_newcomers(
            ranker, self.data, self.view, matrix, gains * self.tally.size
        )

    def _terms(
        self, view: View, tally: Tally, links: Links, shared: bool, start: Spectrum | None
    ) -> Terms:
        borrowed, popularity = Borrowed.nothing(tally), tally.degrees
        if self._totals and shared:
            borrowed = self._totals.borrow(tally, self._agreement)
            popularity = borrowed.degrees
        elif self._totals:
            # Even totals that are not used can order the items that nobody here has chosen.
            hint = self._totals.degrees(tally, 1e-6 * self._agreement)
            popularity = np.where(popularity > 0, popularity, hint)
        degrees = borrowed.degrees
        rank = int(_RANK_SHARE * min(tally.users, int(np.count_nonzero(degrees)))) + 1
        steps = 3 if tally.entries > _DENSE * np.count_nonzero(degrees) else 2
        rank = min(max(rank, borrowed.users.shape[1] // 2), steps * _WIDTH_STEP - 1)
        width = (rank // _WIDTH_STEP + 1) * _WIDTH_STEP
        passes = _COLD_PASSES if start is None else _WARM_PASSES
        inward = inward_of(degrees, borrowed.unit)
        spectrum = decompose(self.data, view, borrowed, inward, width, passes, start)
        if self.context.item_features:
            design = self._item_design
            vectors = attributes.describe_items(spectrum.vectors, degrees, inward, design)
            spectrum = replace(spectrum, vectors=vectors)
        return Terms(spectrum, links, borrowed, popularity / max(tally.users, 1), rank)


def _moved(ranker: Ranker, before: Interactions, data: Interactions) -> Ranker:
    """The same ranker at the positions that users and items have after new ids came in."""
    if len(data.users) > len(before.users) and len(ranker.newcomers):
        ranker = replace(ranker, newcomers=data.users.positions(before.users)[ranker.newcomers])
    if len(data.items) == len(before.items):
        return ranker
    at = data.items.positions(before.items)

    moved = partial(scattered, at=at, count=len(data.items))
    return replace(
        ranker,
        vectors=moved(ranker.vectors),
        inward=moved(ranker.inward, filler=ranker.inward.max()),
        outward=moved(ranker.outward, filler=ranker.outward[ranker.inward.argmax()]),
        links=moved(at[ranker.links]),
        strengths=moved(ranker.strengths),
        for_anyone=moved(ranker.for_anyone),
    )


def _with_new_entries(
    ranker: Ranker, earlier: Pairs, changed: Interactions, view: View, users: int
) -> Ranker:
    """Move the items that some users have newly chosen, as a pass over those entries would."""
    pairs, rows = changed.pairs, training(changed, view).rows
    new = np.flatnonzero(find(earlier.starts, earlier.item, pairs.user, pairs.item) < 0)
    if not len(new):
        return ranker
    items, item = distinct_numbers(pairs.item[new])
    added = np.bincount(item, (view.weighing.liking(pairs) * view.fading(changed))[new])
    pulls = np.zeros((len(items), len(ranker.values)))
    np.add.at(pulls, item, tastes(ranker, rows)[pairs.user[new]] * rows.weight[new, None])
    pulls /= np.where(ranker.values > 0, ranker.values, np.inf)

    vectors, inward, outward = ranker.vectors.copy(), ranker.inward.copy(), ranker.outward.copy()
    inward[items], outward[items] = regrown(ranker, items, added)
    vectors[items] = (vectors[items] / ranker.inward[items, None] + pulls) * inward[items, None]
    for_anyone = ranker.for_anyone + scattered(added / users, items, len(vectors))
    return replace(ranker, vectors=vectors, inward=inward, outward=outward, for_anyone=for_anyone)

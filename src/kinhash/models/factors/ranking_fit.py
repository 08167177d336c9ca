"""Fitting and updating the ranking model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kinhash.data.arrays import Array, Ints
from kinhash.data.interactions import Interactions, Shards
from kinhash.models.factors import ranking_attributes as attributes
from kinhash.models.factors.ranker import (
    Blend,
    Ranker,
    Side,
)
from kinhash.models.factors.ranking_blend import advantage, learn_blend
from kinhash.models.factors.ranking_bulk import tastes
from kinhash.models.factors.ranking_links import Links
from kinhash.models.factors.ranking_prior import Borrowed, Totals
from kinhash.models.factors.ranking_rows import FOLDS, Tally, View, Weighing, training
from kinhash.models.factors.ranking_spectrum import Spectrum, decompose
from kinhash.models.factors.ranking_terms import Terms, inward_of
from kinhash.models.factors.ranking_trial import HeldOut, Trial

_WIDTH = 128
# The rank stays under this share of the users and of the items, or it would only echo the rows.
_RANK_SHARE = 0.5
_LENT_SHARE = 0.5
_COLD_PASSES, _WARM_PASSES = 4, 3
# Users are tested until about this many entries are held out; on small data, in several folds.
_MOST_HELD, _ENOUGH_HELD, _MOST_TESTED = 8000, 4000, 8000
_CLEAR = 1.5  # standard errors
# With less than this share of the entries held out, the links are not found again.
_NEGLIGIBLE = 0.003
_TRUST = 1.0
# `update` renews the vectors once the events have grown by the first factor, and all by the second.
_STALE, _OUTGROWN = 1.02, 1.5


def fit(data: Shards, side: Side) -> Ranker:
    """Learn the blend with some entries held out, and then the terms from all entries."""
    fitting = _Fitting(data, side, View(Weighing.of(data), side.recency, side.seed))
    blend, trust, start, links = fitting.choose()
    return replace(fitting.finish(blend, trust, start, links), blended_at=fitting.tally.entries)


def update(
    ranker: Ranker, before: Interactions, data: Interactions, changed: Ints, side: Side
) -> Ranker:
    """Take in the new events of the `changed` users. `before` is the data without them.

    A user's own events count at once, since scores are a function of the row. What they say about
    items is taken in once enough have gathered, except that a new item is placed at once.
    """
    entries = len(data.pairs)
    if entries > _OUTGROWN * ranker.blended_at:
        return fit(data, side)
    view = View(ranker.weighing, side.recency, side.seed)
    ranker = _moved(ranker, before, data)
    # Repeated events change weights without adding entries, so events are what is counted.
    ranker = replace(ranker, pending=ranker.pending + len(data) - len(before))
    if ranker.pending > (_STALE - 1) * len(data):
        start = Spectrum(ranker.vectors, ranker.values, ranker.values)
        renewed = _Fitting(data, side, view).finish(ranker.blend, ranker.trust, start, None)
        return replace(renewed, blended_at=ranker.blended_at)
    return _with_new_items(ranker, data.of_users(np.sort(changed)), view, len(data.users))


@dataclass(frozen=True, eq=False)
class _Fitting:
    data: Shards
    side: Side
    view: View  # with nothing held out

    @cached_property
    def tally(self) -> Tally:
        return Tally.of(self.data, self.view)

    @cached_property
    def _totals(self) -> Totals | None:
        prior = self.side.prior
        return prior and Totals.of(
            prior, self.data.items, self.tally.entries / max(self.tally.users, 1)
        )

    @cached_property
    def _agreement(self) -> float:
        return self._totals.agreement(self.tally) if self._totals else 0.0

    @cached_property
    def _item_design(self) -> Any:
        return attributes.design(self.side.item_features)

    def choose(self) -> tuple[Blend, float, Spectrum | None, Links | None]:
        """The blend, the trust in the federation's totals, and terms to start from.

        On small data, further folds are held out until the choices are clear.
        """
        blend, trust, start = Blend(), _TRUST if self._agreement > 0.5 else 0.0, None
        trials: dict[float, list[Trial]] = {0.0: [], _TRUST: []} if self._totals else {0.0: []}
        reusable = None
        for held_out, view in self._folds():
            tally = Tally.of(self.data, view)
            links = Links.of(self.data, view, inward_of(tally.degrees))
            reusable = links if view.tested / FOLDS < _NEGLIGIBLE else None
            for weight, tried in trials.items():
                tried.append(Trial(self._terms(view, tally, links, weight, None), held_out))
            margin = np.inf
            if self._totals:
                alone, shared = (np.concatenate([t.gains for t in ts]) for ts in trials.values())
                # Totals whose counts fit the platform's own get the benefit of the doubt.
                margin = advantage(shared, alone) - 2.0 + 3.0 * self._agreement
                trust = _TRUST if margin > 0 else 0.0
            first, *others = trials[trust]
            blend, lead = learn_blend(sum((t.evidence for t in others), first.evidence))
            start, held = first.terms.spectrum, len(held_out.hidden.item) * (1 + len(others))
            if min(lead - _CLEAR, abs(margin)) > _CLEAR or held > _ENOUGH_HELD or view.tested < 1:
                break
        return blend, trust, start, reusable

    def _folds(self) -> Iterator[tuple[HeldOut, View]]:
        tally = self.tally
        tested = min(_MOST_HELD * FOLDS / tally.entries, _MOST_TESTED / max(tally.users, 1), 1.0)
        for fold in range(FOLDS):
            view = replace(self.view, tested=tested, fold=fold)
            if len((held_out := HeldOut.of(self.data, view)).mass):
                yield held_out, view

    def finish(
        self, blend: Blend, trust: float, start: Spectrum | None, links: Links | None
    ) -> Ranker:
        """The ranker of all entries."""
        links = links or Links.of(self.data, self.view, inward_of(self.tally.degrees))
        terms = self._terms(self.view, self.tally, links, trust, start)
        ranker = terms.ranker(blend)
        if self.side.user_features:
            matrix = attributes.design(self.side.user_features)
            gains = terms.filters[-1] * self.tally.size
            ranker = attributes.with_newcomers(ranker, self.data, self.view, matrix, gains)
        return replace(ranker, trust=trust)

    def _terms(
        self, view: View, tally: Tally, links: Links, trust: float, start: Spectrum | None
    ) -> Terms:
        borrowed = popular = Borrowed.nothing(tally)
        if self._totals:
            # Even totals that are not trusted order the items that the platform cannot tell apart.
            popular = self._totals.borrow(tally, self._agreement if trust else 1e-3, trust)
            borrowed = popular if trust else borrowed
        degrees = borrowed.degrees
        rank = int(_RANK_SHARE * min(tally.users, int(np.count_nonzero(degrees)))) + 1
        rank = min(max(rank, int(_LENT_SHARE * borrowed.users.shape[1])), _WIDTH - 1)
        width = _WIDTH if rank >= _WIDTH // 2 else _WIDTH // 2
        passes = _COLD_PASSES if start is None else _WARM_PASSES
        inward = inward_of(degrees, borrowed.unit)
        spectrum = decompose(self.data, view, borrowed, inward, width, passes, start)
        if self.side.item_features:
            vectors = attributes.describe_items(
                spectrum.vectors, degrees, inward, self._item_design
            )
            spectrum = replace(spectrum, vectors=vectors)
        shares = popular.degrees / max(tally.users, 1)
        return Terms(view.weighing, spectrum, links, degrees, borrowed.unit, shares, rank)


def _moved(ranker: Ranker, before: Interactions, data: Interactions) -> Ranker:
    """The same ranker at the positions that users and items have after new ids came in."""
    if len(data.users) > len(before.users) and len(ranker.newcomers):
        ranker = replace(ranker, newcomers=data.users.positions(before.users)[ranker.newcomers])
    if len(data.items) == len(before.items):
        return ranker
    at = data.items.positions(before.items)

    def moved(array: Array, filler: float) -> Array:
        larger = np.full((len(data.items), *array.shape[1:]), filler, dtype=array.dtype)
        larger[at] = array
        return larger

    return replace(
        ranker,
        vectors=moved(ranker.vectors, 0),
        inward=moved(ranker.inward, ranker.inward.max()),
        outward=moved(ranker.outward, ranker.outward[ranker.inward.argmax()]),
        links=moved(at[ranker.links], 0),
        strengths=moved(ranker.strengths, 0),
        for_anyone=moved(ranker.for_anyone, 0),
    )


def _with_new_items(ranker: Ranker, changed: Interactions, view: View, users: int) -> Ranker:
    """Place the items that nobody had chosen, as a pass over these users alone would."""
    seen = training(changed, view)
    new = (ranker.for_anyone == 0) & (seen.degrees > 0)
    if not new.any():
        return ranker
    rows, vectors = seen.rows, ranker.vectors.copy()
    entries = np.flatnonzero(new[rows.item])
    item, user = rows.item[entries], changed.pairs.user[entries]
    pulls = tastes(ranker, rows)[user] * (rows.weight[entries] * ranker.inward[item])[:, None]
    np.add.at(vectors, item, pulls / np.where(ranker.values > 0, ranker.values, np.inf))
    return replace(
        ranker, vectors=vectors, for_anyone=ranker.for_anyone + new * seen.degrees / users
    )

"""Trying the terms on entries that they have not seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinhash.algorithms.ranking.blend import Evidence, as_numbers
from kinhash.algorithms.ranking.bulk import linked_at, low_rank_at, scores_at, tastes
from kinhash.algorithms.ranking.ranker import Blend
from kinhash.algorithms.ranking.rows import Rows, View, Weighing
from kinhash.algorithms.ranking.shelf import Shelf
from kinhash.algorithms.ranking.terms import Terms
from kinhash.data.ids import Ids, mix
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Array, Floats, Ints
from kinhash.kernels.sparse import find, gather_rows
from kinhash.kernels.top_k import best

# Blends are compared on each user's best items under the usual blend, and the most popular others.
_PERSONAL, _POPULAR = 24, 8
_SHORT, _MOST_SHORT = 2, 500  # the entries of a short history, and how many such are tried


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some users' histories, and the entries that were hidden from them."""

    shown: Rows  # each adds up to 1
    keenness: Rows  # of the same entries, on the same scale
    hidden: Rows

    @staticmethod
    def of(data: Shards, view: View) -> HeldOut:
        hashes, lengths, *columns = map(np.concatenate, zip(*data.map(_tested, view), strict=True))
        starts, entries = gather_rows(np.append(0, np.cumsum(lengths)), np.argsort(hashes))
        item, held, liking, keenness = (column[entries] for column in columns)
        rows = Rows(starts, item, liking)
        shown, hidden = rows.sums(liking * ~held), rows.sums(liking * held)
        users = np.flatnonzero((shown > 0) & (hidden > 0))
        starts, entries = gather_rows(starts, users)
        item, held, liking = item[entries], held[entries], liking[entries]
        scale = np.repeat(1 / shown[users], np.diff(starts)).astype(np.float32)
        return HeldOut(
            Rows(starts, item, liking * scale).where(~held),
            Rows(starts, item, keenness[entries] * scale).where(~held),
            Rows(starts, item, liking).where(held),
        )

    @cached_property
    def mass(self) -> Floats:
        """How much each user has hidden."""
        return self.hidden.sums(self.hidden.weight)


def _tested(part: Interactions, view: View) -> tuple[Array, ...]:
    part = part.of_users(view.tested_users(part).astype(np.int32))
    pairs, fading = part.pairs, view.fading(part)
    liking, keenness = view.weighing.liking(pairs) * fading, view.weighing.keenness(pairs) * fading
    return part.users.hashes, pairs.lengths, pairs.item, view.held_out(part), liking, keenness


def usual_shelf(terms: Terms) -> Shelf:
    """The terms under the usual blend, ready to make shortlists."""
    return Shelf.of(terms.ranker(Weighing(), Blend()))


def try_out(terms: Terms, shelf: Shelf, held: HeldOut) -> Evidence:
    """Each term's scores on the tested users' shortlists."""
    usual, lists = shelf.ranker, _shortlists(shelf, held.shown)
    item = lists.clip(0).ravel()
    cells = np.arange(len(lists) + 1) * lists.shape[1], item
    taste, outward = tastes(usual, held.shown), usual.outward[item]
    found = [low_rank_at(usual, taste * band, *cells) * outward for band in terms.filters]
    shown = replace(held.shown, weight=held.shown.weight * usual.inward[held.shown.item])
    found += [linked_at(usual, shown, w, *cells) * outward for w in (terms.direct, terms.echoes)]
    keen = np.zeros_like(outward)
    if held.keenness.weight.any():
        keen = scores_at(usual, held.keenness, *cells)
    famed = as_numbers(Blend())[: len(found)] @ found * terms.fame[item]
    columns = np.array([*found, keen, famed, terms.for_anyone[item]], dtype=np.float32)
    return Evidence(
        columns.reshape(-1, *lists.shape), lists >= 0, _at(held.hidden, lists), held.mass
    )


def try_short(shelf: Shelf, held: HeldOut, view: View, items: Ids) -> Evidence:
    """The usual score and popularity, for tested users of whom only a few entries are known."""
    count = min(len(held.mass), _MOST_SHORT)
    shown, lengths = held.shown, held.shown.lengths[:count]
    user = np.repeat(np.arange(count), lengths)
    lots = mix(view.hashed(items.hashes)[shown.item[: len(user)]] + user.astype(np.uint64))
    order = np.lexsort((lots, -shown.weight[: len(user)].round(4), user))
    known = order[np.arange(len(user)) - shown.starts[user] < _SHORT]
    starts = np.append(0, np.cumsum(lengths.clip(max=_SHORT)))
    short = Rows(starts, shown.item[known], np.ones(len(known), dtype=np.float32))
    lists = _shortlists(shelf, short)
    item = lists.clip(0).ravel()
    personal = scores_at(shelf.ranker, short, np.arange(count + 1) * lists.shape[1], item)
    terms = np.array([personal, shelf.ranker.for_anyone[item]], dtype=np.float32)
    # The terms have learned from the users' other entries, so those prove nothing.
    listed = (lists >= 0) & (_at(shown, lists) == 0)
    hidden = _at(held.hidden, lists)
    return Evidence(terms.reshape(2, *lists.shape), listed, hidden, held.mass[:count])


def _shortlists(shelf: Shelf, shown: Rows) -> Ints:
    """Each row's best items, then the most popular that are neither there nor shown, or -1."""
    users = np.arange(len(shown.lengths), dtype=np.int32)
    ranker, lists = shelf.ranker, shelf.top(shown, users, _PERSONAL, None, True)[0]
    popular = best(ranker.for_anyone, 8 * _POPULAR)
    place = np.full(len(ranker.for_anyone) + 1, len(popular))  # The last place takes all others.
    place[popular] = np.arange(len(popular))
    taken = np.zeros((len(lists), len(popular) + 1), dtype=bool)
    taken[np.repeat(users, shown.lengths), place[shown.item]] = True
    taken[users[:, None], place[lists]] = True
    free = np.argsort(taken[:, :-1], axis=1, kind="stable")[:, :_POPULAR]
    others = np.where(taken[users[:, None], free], -1, popular[free])
    return np.hstack([lists, others], dtype=np.int32)


def _at(rows: Rows, lists: Ints) -> Floats:
    """Each row's weights at its own list of items, 0 where it has none."""
    at = find(rows.starts, rows.item, np.arange(len(lists))[:, None], lists)
    return np.where(at >= 0, rows.weight[at], 0)

"""Learning the blend from entries that the terms have not seen."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinhash.data.arrays import Array, Floats, Ints
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.pairs import gather_rows
from kinhash.models.factors.ranker import Blend, Ranker, linked_at, low_rank_at, tastes
from kinhash.models.factors.ranking_rows import Rows, View
from kinhash.models.factors.ranking_terms import Terms

# Blends are compared on each user's best items under the usual blend, and the most popular others.
_PERSONAL, _POPULAR = 40, 16
# Before any evidence, each term is expected to move scores by this share of their spread.
_LEEWAY = 0.2
# Shares of a score that popularity may take over.
_CROWDS = (0.0, 0.3, 0.6, 0.85, 0.99)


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


def _at(rows: Rows, values: Floats, cells: Ints) -> Floats:
    """Each row's values at its own list of items, 0 where it has none."""
    users = np.arange(len(cells)) << 32
    keys, wanted = np.repeat(users, rows.lengths) + rows.item, users[:, None] + cells
    found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[found] == wanted, values[found], 0)


def _gain(found: Floats, mass: Floats) -> Floats:
    """Each user's discounted gain from a list, over about the most that it could be."""
    return found @ (1 / np.log2(np.arange(found.shape[1]) + 2.0)) / mass.clip(1) ** 0.6


@dataclass(frozen=True, eq=False)
class Trial:
    """Terms, and the held-out entries that test them."""

    terms: Terms
    held: HeldOut

    @cached_property
    def _usual(self) -> Ranker:
        return self.terms.ranker(Blend())

    @cached_property
    def _lists(self) -> Ints:
        from kinhash.models.factors.ranking_lists import Shelf

        everyone = np.arange(len(self.held.mass), dtype=np.int32)
        return Shelf.of(self._usual).top(self.held.shown, everyone, _PERSONAL, None, True)[0]

    @cached_property
    def gains(self) -> Floats:
        """How well the usual blend serves each user."""
        return _gain(_at(self.held.hidden, self.held.hidden.weight, self._lists), self.held.mass)

    def _shortlists(self) -> Ints:
        """`_lists`, then the most popular items that are neither there nor shown; -1 for none."""
        shown, lists = self.held.shown, self._lists
        popular = np.argsort(-self.terms.for_anyone, kind="stable")[: 4 * _POPULAR]
        place = np.full(len(self.terms.for_anyone) + 1, len(popular))
        place[popular] = np.arange(len(popular))
        users = np.arange(len(lists))
        taken = np.zeros((len(lists), len(popular) + 1), dtype=bool)
        taken[np.repeat(users, shown.lengths), place[shown.item]] = True
        taken[users[:, None], place[lists]] = True
        free = np.argsort(taken[:, :-1], axis=1, kind="stable")[:, :_POPULAR]
        others = np.where(taken[users[:, None], free], -1, popular[free])
        return np.hstack([lists, others], dtype=np.int32)

    def evidence(self) -> tuple[Floats, Floats, Floats]:
        """For each user's shortlist: each term, the hidden weight (NaN past its end), and `mass`.

        The terms are in the order of `Blend`'s fields.
        """
        terms, usual, held, lists = self.terms, self._usual, self.held, self._shortlists()
        item = lists.clip(0).ravel()
        cells = np.arange(len(lists) + 1) * lists.shape[1], item
        taste = tastes(usual, held.shown)
        found = [low_rank_at(usual, taste * band, *cells) for band in terms.filters]
        inward = usual.inward[:, None]
        found += [
            linked_at(usual, held.shown, w * inward, *cells) for w in (terms.direct, terms.echoes)
        ]
        whole = _numbers(Blend())[: len(found)] @ found
        keen = np.zeros_like(whole)
        if held.keenness.weight.any():
            keen = low_rank_at(usual, tastes(usual, held.keenness) * usual.gains, *cells)
            keen += linked_at(usual, held.keenness, usual.strengths, *cells) / usual.outward[item]
        personal = np.array([*found, keen, whole * terms.fame[item]]) * usual.outward[item]
        columns = np.vstack([personal, terms.for_anyone[item]]).reshape(-1, *lists.shape)
        hidden = np.where(lists < 0, np.nan, _at(held.hidden, held.hidden.weight, lists))
        return columns, hidden, held.mass


def advantage(gains: Floats, others: Floats) -> float:
    """By how many standard errors some users' gains exceed their gains otherwise."""
    differences = gains - others
    return float(differences.sum() / (np.linalg.norm(differences) or 1))


def learn_blend(trials: list[Trial]) -> Blend:
    """The usual blend, corrected as far as the held-out entries warrant."""
    if not trials:
        return Blend()
    columns, hidden, mass = zip(*(trial.evidence() for trial in trials), strict=True)
    evidence = np.concatenate(columns, axis=1), np.concatenate(hidden), np.concatenate(mass)
    numbers = _with_crowd(_regressed(*evidence), *evidence)
    *bands, links, echoes, keenness, fame, crowd = numbers.tolist()
    return Blend(tuple(bands), links, echoes, keenness, fame, crowd)


def _numbers(blend: Blend) -> Floats:
    others = blend.links, blend.echoes, blend.keenness, blend.fame, blend.crowd
    return np.array([*blend.bands, *others])


def _regressed(columns: Floats, hidden: Floats, mass: Floats) -> Floats:
    """Bayesian least squares of the hidden weights on the terms, about the usual blend."""
    listed = ~np.isnan(hidden)
    usual = _numbers(Blend())
    table = np.concatenate([columns, [np.nan_to_num(hidden) / mass[:, None]]]) * listed
    table -= (table.sum(axis=2) / listed.sum(axis=1).clip(1))[..., None]
    table = (table * (listed * np.sqrt(mass)[:, None])).reshape(len(table), -1)
    moments = table @ table.T
    gram, products, total = moments[:-1, :-1], moments[:-1, -1], moments[-1, -1]
    energy = usual @ gram @ usual
    slope = usual @ products / energy if energy > 0 else 0.0
    if slope <= 0:
        return usual
    # Each term is taken net of the usual score, whose own scale is of no interest.
    net = np.eye(len(usual)) - np.outer(gram @ usual, usual) / energy
    doubt = total / listed.sum() / (_LEEWAY * slope) ** 2 / energy
    penalties = np.diag(doubt * np.diag(gram) + 1e-9 * energy)
    return usual + np.linalg.solve(net @ gram @ net.T + penalties, net @ products) / slope @ net


def _with_crowd(numbers: Floats, columns: Floats, hidden: Floats, mass: Floats) -> Floats:
    """Hand scores over to popularity, as far as that is not clearly worse."""
    personal = np.where(np.isnan(hidden), np.nan, np.tensordot(numbers, columns, axes=1))
    balance = np.nanstd(personal) / (columns[-1].std() or 1) or 1.0
    gains = []
    for share in _CROWDS:
        order = np.argsort(-(1 - share) * personal - share * balance * columns[-1], axis=1)[:, :20]
        gains.append(_gain(np.nan_to_num(np.take_along_axis(hidden, order, axis=1)), mass))
    best = max(gains, key=np.sum)
    share = max(s for s, g in zip(_CROWDS, gains, strict=True) if advantage(best, g) < 1)
    scaled = numbers * (1 - share)
    scaled[-3:-1] = numbers[-3:-1].clip([-0.4, -0.3], [1.0, 0.3])
    scaled[-1] += share * balance
    return scaled

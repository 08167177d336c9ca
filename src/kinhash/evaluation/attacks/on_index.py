"""Attacks on the papers' protocols: on the index that is published, and the rows that are sent."""

import math
from collections import Counter
from typing import TypeVar

import numpy as np

from kinhash.algorithms.neighbours.published_messages import Answer, Index
from kinhash.algorithms.neighbours.searches import search_for, value_rows
from kinhash.data.interactions import Interactions
from kinhash.data.packing import unpack
from kinhash.evaluation.attacks.adversary import Adversary, Findings, Target, area_under_curve
from kinhash.evaluation.attacks.settings import RIDGE
from kinhash.evaluation.attacks.sparse_recovery import recover
from kinhash.federation.simulation import Run
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import Array, Floats
from kinhash.kernels.threads import each

T = TypeVar("T")

# The longest history that exact recovery is tried on, as a share of the distances published.
_SHORT = 0.3


def rows_sent(run: Run) -> int:
    """How many rows reached another platform as they are."""
    lengths: dict[tuple[str, str], int] = {}
    for member in run.opened:
        for sender, answer in _opened(run, member, "answer", Answer).items():
            users = [(sender, user) for user in answer.users.texts]
            lengths.update(zip(users, answer.rows.lengths.tolist(), strict=True))
    return sum(lengths.values())


def _opened(run: Run, member: str, step: str, shape: type[T]) -> dict[str, T]:
    return {sender: unpack(shape, raw) for name, sender, raw in run.opened[member] if name == step}


class IndexAttack(Adversary):
    """What one member makes of the messages that it opened."""

    def __init__(self, run: Run, member: str, random: np.random.Generator) -> None:
        super().__init__(run, member, random)
        terms, opened = run.terms, _opened(run, member, "index", Index)
        self._index = {sender: index.changed[0] for sender, index in opened.items()}
        # The true events of the other platforms' users whose entries this sync published.
        self.indexed = {n: e.over(self._index[n].users).ordered for n, e in self.others.items()}
        self._search = search_for(terms.method, terms.seed, terms.refine, terms.settings)
        self._basis = run.neighbours[member].bases[0]
        # As published, an LSH entry is the product of its user's row and these items x distances.
        self.linear, norms = terms.method == "lsh" and not terms.refine, self._basis.norms
        if self.linear:
            self._planes = hyperplanes(terms.catalogue, len(norms), terms.seed) / norms
            self.short = max(1, int(_SHORT * len(norms)))
        if terms.kind == "implicit":
            self.item_means, self.spread = np.ones(len(self.popularity)), 0.1
        self.spread = self.spread or 0.1 * abs(self.item_means[0]) or 1.0

    def findings(self, targets: list[Target]) -> tuple[Findings, Findings]:
        """From all that the member received, and from the hashes alone."""
        entries = np.stack([self._entry(target) for target in targets])
        likely = list(self._unprojected(entries) if self.linear else self._regressed(entries))
        values = [self._values(t) if self.linear else t.expected for t in targets]
        published = Counter(e.tobytes() for part in self._index.values() for e in part.entries)
        matches = np.array([published[self._hash(t.events)[0].tobytes()] for t in targets])
        hashes = self.score(targets, likely, values, area_under_curve(matches, matches - 1))

        answers = _opened(self.run, self.member, "answer", Answer)
        for at, target in enumerate(targets):
            answer, user = answers[target.platform], target.events.users.texts[0]
            if user in answer.users:
                row = answer.rows.of_users(answer.users.positions([user]))
                likely[at] = np.isin(self.watched, row.item).astype(np.float64)
                values[at] = np.full(len(target.items), np.nan)
                values[at][np.isin(target.items, row.item)] = row.values[:, 0]
        # Each target's id stands in the index, which settles their presence.
        return self.score(targets, likely, values, 1.0), hashes

    def recovers(self, targets: list[Target]) -> list[bool]:
        """Whether each one's every item and value follow from their `linear` entry alone."""
        planes, mean = self._planes[self.watched], self.item_means[self.watched]
        share = self.popularity[self.watched] / self.popularity[self.watched].sum()
        chance = (share * _SHORT * planes.shape[1]).clip(1e-6, 0.9)

        def recovered(target: Target) -> bool:
            found = recover(planes, self._entry(target).ravel(), chance, mean, self.spread)
            row, truth = np.zeros((2, len(self._planes)))
            row[self.watched] = np.nan if found is None else found
            implicit = self.run.terms.kind == "implicit"
            truth[target.items] = 1 if implicit else np.nan_to_num(target.values)
            return bool(np.abs(row - truth).max() < 1e-4 * self.spread)

        return each(recovered, targets)

    def _entry(self, target: Target) -> Array:
        part = self._index[target.platform]
        return part.entries[part.users.positions(target.events.users)[0]]

    def _hash(self, events: Interactions) -> Array:
        rows = value_rows(events.pairs, events.schema.kind, 0)
        return self._search.entries(self._basis, self.run.terms.catalogue, rows)

    def _regressed(self, entries: Array) -> Floats:
        """Scores of the watched items, by a ridge regression on the member's own users."""
        rows = value_rows(self.own.pairs, self.own.schema.kind, 0).matrix()
        known, asked = _features(self._hash(self.own)), _features(entries)
        centre = known.sum(axis=0) / max(len(known), 1)
        known, asked = known - centre, asked - centre
        gram = known.T @ known
        gram += np.eye(len(gram)) * (RIDGE * gram.diagonal().mean() / max(len(known), 1) + 1e-9)
        moments = (rows != 0)[:, self.watched].T @ known
        return self.popularity[self.watched] + asked @ np.linalg.solve(gram, moments.T)

    def _unprojected(self, entries: Array) -> Floats:
        """The best linear estimate of rows, given how items go together at home and popularity."""
        rows, planes = value_rows(self.own.pairs, self.own.schema.kind, 0).matrix(), self._planes
        squares, ours = self.item_means**2 + self.spread**2, rows @ planes
        # Long histories are weighted down, or a few would make up the whole covariance.
        weights = 1 / np.linalg.norm(ours, axis=1, keepdims=True).clip(1e-12)
        together = rows.T @ (ours * weights) / max(weights.sum(), 1e-12)
        covariance = together + (self.popularity * squares)[:, None] * planes
        inverse = np.linalg.lstsq(planes.T @ covariance, covariance[self.watched].T)[0]
        return _features(entries) @ inverse * (self.item_means / squares)[self.watched]

    def _values(self, target: Target) -> Floats:
        """Told the items, the distances are linear equations in their values."""
        guess, measured = target.expected.copy(), ~np.isnan(target.expected)
        planes = self._planes[target.items[measured]]
        # The last unknown moves all of the user's values at once.
        equations = np.vstack([planes, 0.5 * planes.sum(axis=0)]).T
        gaps = self._entry(target).ravel() - guess[measured] @ planes
        moves = np.linalg.lstsq(equations, gaps)[0]
        guess[measured] += moves[:-1] + 0.5 * moves[-1]
        return guess


def _features(entries: Array) -> Floats:
    if entries.dtype == np.uint8:
        return np.unpackbits(entries, axis=1).astype(np.float64)
    return entries.reshape(len(entries), math.prod(entries.shape[1:]))

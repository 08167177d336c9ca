"""Attacks on the papers' protocols: on the index that is published, and the rows that are sent."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from kinhash.algorithms.neighbours.published_messages import Answer, Entries, Index
from kinhash.algorithms.neighbours.searches import search_for, value_rows
from kinhash.data.interactions import Interactions
from kinhash.data.packing import unpack
from kinhash.evaluation.attacks.setup import AttackSetup, Findings, Target, area_under_curve
from kinhash.evaluation.attacks.sparse_recovery import recover
from kinhash.federation.simulation import Run
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import Array, Floats
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import each

T = TypeVar("T")

# The longest history that exact recovery is tried on, as a share of the distances published.
_SHORT = 0.3
_RIDGE = 100  # as if so many more users had shown no link between entries and items


def rows_sent(run: Run) -> int:
    """How many rows reached another platform as they are."""
    lengths: dict[tuple[str, str], int] = {}
    for member in run.opened:
        for sender, answer in _opened(run, member, "answer", Answer):
            users = [(sender, user) for user in answer.users.texts]
            lengths.update(zip(users, answer.rows.lengths.tolist(), strict=True))
    return sum(lengths.values())


def _opened(run: Run, member: str, step: str, shape: type[T]) -> Iterator[tuple[str, T]]:
    return (
        (sender, unpack(shape, raw)) for name, sender, raw in run.opened[member] if name == step
    )


@dataclass(frozen=True, eq=False)
class IndexAttack:
    """What one member makes of the messages that it opened."""

    setup: AttackSetup

    @cached_property
    def _index(self) -> dict[str, Entries]:
        opened = _opened(self.setup.run, self.setup.member, "index", Index)
        return {sender: index.changed[0] for sender, index in opened}

    @cached_property
    def indexed(self) -> dict[str, Interactions]:
        """The true events of the outside users whose entries this sync published."""
        outside = self.setup.outside
        return {name: outside[name].over(users=self._index[name].users).ordered for name in outside}

    def findings(self, targets: list[Target]) -> tuple[Findings, Findings]:
        """From all that the member received, and from the hashes alone."""
        setup, entries = self.setup, np.stack([self._entry(target) for target in targets])
        likely = list(self._likely_items(entries))
        values = [self._values(*both) for both in zip(targets, entries, strict=True)]
        published = Counter(e.tobytes() for part in self._index.values() for e in part.entries)
        matches = np.array([published[self._hash(p.events.pairs)[0].tobytes()] for p in targets])
        hashes = setup.score(targets, likely, values, area_under_curve(matches, matches - 1))

        answers = dict(_opened(setup.run, setup.member, "answer", Answer))
        listed = np.zeros(len(targets))
        for at, target in enumerate(targets):
            answer, user = answers[target.platform], target.events.users.texts[0]
            listed[at] = user in self._index[target.platform].users
            if user in answer.users:
                row = answer.rows.of_users(answer.users.positions([user]))
                likely[at] = np.isin(setup.watched, row.item).astype(np.float64)
                values[at] = np.full(len(target.items), np.nan)
                values[at][np.isin(target.items, row.item)] = row.values[:, 0]
        return setup.score(targets, likely, values, area_under_curve(listed, listed * 0)), hashes

    def short_histories(self, count: int) -> list[Target]:
        """Users to try `recovers` on. There are none unless the entries are linear in the rows."""
        if self._planes is None:
            return []
        return self.setup.sample(self.indexed, count, max(1, int(_SHORT * self._planes.shape[1])))

    def recovers(self, targets: list[Target]) -> list[bool]:
        """Whether each one's every item and value follow from their index entry alone."""
        setup, planes, watched = self.setup, self._planes, self.setup.watched
        implicit = setup.run.terms.kind == "implicit"
        mean, spread = self._prior[0][watched], self._prior[1]
        share = setup.popularity[watched] / setup.popularity[watched].sum()

        def recovered(target: Target) -> bool:
            assert planes is not None
            chance = (share * _SHORT * planes.shape[1]).clip(1e-6, 0.9)
            found = recover(planes[watched], self._entry(target).ravel(), chance, mean, spread)
            row, truth = np.zeros((2, len(planes)))
            row[watched] = np.nan if found is None else found
            truth[target.items] = 1 if implicit else np.nan_to_num(target.values)
            return bool(np.abs(row - truth).max() < 1e-4 * spread)

        return each(recovered, targets)

    def _entry(self, target: Target) -> Array:
        part = self._index[target.platform]
        return part.entries[part.users.positions(target.events.users)[0]]

    def _hash(self, pairs: Pairs) -> Array:
        terms = self.setup.run.terms
        search = search_for(terms.method, terms.seed, terms.refine, terms.settings)
        basis = self.setup.run.neighbours[self.setup.member].bases[0]
        return search.entries(
            basis, terms.catalogue, value_rows(pairs, self.setup.own.schema.kind, 0)
        )

    @cached_property
    def _planes(self) -> Floats | None:
        """Items x distances, where an entry is the product of these and the user's row."""
        terms = self.setup.run.terms
        if terms.method != "lsh" or terms.refine:
            return None
        norms = self.setup.run.neighbours[self.setup.member].bases[0].norms
        return hyperplanes(terms.catalogue, len(norms), terms.seed) / norms

    @cached_property
    def _prior(self) -> tuple[Floats, float]:
        """Each item's usual value in a row, and how far values lie from it."""
        setup = self.setup
        if setup.run.terms.kind == "implicit":
            return np.ones(len(setup.popularity)), 0.1
        return setup.item_means, setup.spread or 0.1 * abs(setup.item_means[0]) or 1.0

    def _likely_items(self, entries: Array) -> Floats:
        """Scores of the watched items, learned from the member's own users."""
        setup = self.setup
        own = value_rows(setup.own.pairs, setup.own.schema.kind, 0)
        shape = own.user_count, own.item_count
        rows = sparse.csr_array((own.values[:, 0], own.item, own.starts), shape)
        if self._planes is not None:
            return self._unprojected(rows, self._planes, entries.reshape(len(entries), -1))
        # A ridge regression from entries to items.
        known, asked = _features(self._hash(setup.own.pairs)), _features(entries)
        centre = known.sum(axis=0) / max(len(known), 1)
        known, asked = known - centre, asked - centre
        gram = known.T @ known
        gram += np.eye(len(gram)) * (_RIDGE * gram.diagonal().mean() / max(len(known), 1) + 1e-9)
        moments = (rows != 0)[:, setup.watched].T @ known
        return setup.popularity[setup.watched] + asked @ np.linalg.solve(gram, moments.T)

    def _unprojected(self, rows: sparse.csr_array, planes: Floats, distances: Floats) -> Floats:
        """The best linear estimate of rows, given how items go together at home and popularity."""
        (mean, spread), watched = self._prior, self.setup.watched
        squares, ours = mean**2 + spread**2, rows @ planes
        # Long histories are weighted down, or a few would make up the whole covariance.
        weights = 1 / np.linalg.norm(ours, axis=1, keepdims=True).clip(1e-12)
        together = rows.T @ (ours * weights) / max(weights.sum(), 1e-12)
        covariance = together + (self.setup.popularity * squares)[:, None] * planes
        estimate = distances @ np.linalg.lstsq(planes.T @ covariance, covariance[watched].T)[0]
        return estimate * (mean / squares)[watched]

    def _values(self, target: Target, entry: Array) -> Floats:
        """Told the items, the distances are linear equations in their values."""
        usual = self.setup.expected_values(target)
        if self._planes is None:
            return usual
        measured = ~np.isnan(usual)
        planes = self._planes[target.items[measured]]
        # The last unknown moves all of the user's values at once.
        equations = np.vstack([planes, 0.5 * planes.sum(axis=0)]).T
        moves = np.linalg.lstsq(equations, entry.ravel() - usual[measured] @ planes)[0]
        usual[measured] += moves[:-1] + 0.5 * moves[-1]
        return usual


def _features(entries: Array) -> Floats:
    if entries.dtype == np.uint8:
        return np.unpackbits(entries, axis=1).astype(np.float64)
    return entries.reshape(len(entries), math.prod(entries.shape[1:]))

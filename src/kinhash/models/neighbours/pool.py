"""The users among whom a paper's model searches: its own, and those that other platforms sent."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinhash.algorithms.neighbours.absorb import Profiles
from kinhash.algorithms.neighbours.averaging import Links
from kinhash.algorithms.neighbours.pearson import centred, overlap_with
from kinhash.algorithms.neighbours.received import Basis, Neighbours
from kinhash.algorithms.neighbours.refining import alone, fit_centring, residuals
from kinhash.algorithms.neighbours.searches import (
    Finder,
    Search,
    fit_basis,
    pooled_order,
    value_rows,
)
from kinhash.algorithms.neighbours.settings import SHRINKAGE
from kinhash.caching import cached_property
from kinhash.data.ids import Id, Ids
from kinhash.data.interactions import Interactions
from kinhash.data.keeping import Keeping
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Floats, Ints, scattered
from kinhash.kernels.sparse import Pairs
from kinhash.models.state import Inputs, Query
from kinhash.schema import stored


@dataclass(frozen=True, eq=False)
class Targets:
    """Users to be answered."""

    rows: Pairs  # as in `Pool`
    entries: Array
    bias: Floats
    own: Ints  # each one's row in the pool, or -1
    history: Pairs | None = None  # the values themselves, where the model does not hold them


@stored("basis", "rows", "bias", "entries", "who", "place", "profiles")
@dataclass(frozen=True, eq=False)
class Pool(Keeping):
    """One value's index and rows, for every user with something to hash, in order of id."""

    basis: Basis  # over the model's items
    rows: Pairs  # what neighbours average: values, or with `refine` their residuals
    bias: Floats  # of each user, with `refine`
    entries: Array
    who: Ints  # each row's position among the model's users, followed by the received ones
    place: Ints  # for each of the model's users, their row, or -1
    profiles: Profiles | None = None

    def __len__(self) -> int:
        return len(self.who)

    @staticmethod
    def fit(search: Search, inputs: Inputs, column: int, profiles: Profiles | None) -> Pool:
        """Fix a basis, or take the federation's, and hash everyone."""
        data, neighbours = inputs.data, inputs.neighbours
        if neighbours is None:
            rows, centring = value_rows(data.pairs, data.schema.kind, column), None
            if search.refine and profiles:
                centring = profiles.informed(alone(fit_centring(rows, data.schema.kind)), rows)
            basis = alone(fit_basis(search, data.items, rows, data.schema.kind, centring))
        elif neighbours.search != str(search) or len(neighbours.bases) != len(data.schema.names):
            raise KinhashError(
                f"the neighbours were found by {neighbours.search} on {len(neighbours.bases)} "
                f"value(s), but this model uses {search} on {len(data.schema.names)}; give it "
                "the agreement's method, seed, settings and values"
            )
        else:
            basis = _basis_over(neighbours.bases[column], neighbours.items, data.items, False)
        return Pool.of(search, basis, inputs, column, profiles)

    @staticmethod
    def of(
        search: Search,
        basis: Basis,
        inputs: Inputs,
        column: int,
        profiles: Profiles | None = None,
        earlier: tuple[Array, Ints] | None = None,
    ) -> Pool:
        """Hash everyone, except where `earlier` gives an old index and each user's row in it."""
        data = inputs.data
        rows = value_rows(_everyone(inputs), data.schema.kind, column)
        who = np.arange(rows.user_count)
        if inputs.neighbours is not None:
            who = pooled_order(_platforms(inputs, inputs.neighbours))
        hashed = rows if basis.hashed.all() else rows.where(basis.hashed[rows.item])
        who = who[hashed.lengths[who] > 0]
        place = np.full(rows.user_count, -1, dtype=np.int32)
        place[who] = np.arange(len(who))
        if not np.array_equal(who, np.arange(rows.user_count)):
            rows = rows.of_users(who)
        if earlier is None:
            entries = search.entries(basis, data.items, rows)
        else:
            old = earlier[1][who]
            fresh = search.entries(basis, data.items, rows.of_users(np.flatnonzero(old < 0)))
            entries = np.empty((len(who), *fresh.shape[1:]), dtype=fresh.dtype)
            entries[old < 0], entries[old >= 0] = fresh, earlier[0][old[old >= 0]]
        rows, bias = _averaged(basis, rows)
        pool = Pool(basis, rows, bias, entries, who, place[: len(data.users)], profiles)
        pool.kept(_finder, search)  # Now, so that no query waits for it.
        return pool

    def updated(self, search: Search, old: Inputs, new: Inputs, column: int, changed: Ints) -> Pool:
        """With only the `changed` users hashed anew, under the same basis."""
        grown = len(new.data.users) - len(old.data.users)
        moved = np.concatenate([new.data.users.positions(old.data.users), [0]])
        own = self.who < len(old.data.users)
        who = np.where(own, moved.take(self.who, mode="clip"), self.who + grown)
        received = new.neighbours.received.values() if new.neighbours else ()
        rows = np.full(len(new.data.users) + sum(len(sent.users) for sent in received), -1)
        rows[who] = np.arange(len(who))
        rows[changed] = -1
        basis = _basis_over(self.basis, old.data.items, new.data.items, new.neighbours is None)
        profiles = self.profiles and Profiles.of(
            new.prior, new.data, column, self.profiles.reliance
        )
        return Pool.of(search, basis, new, column, profiles, (self.entries, rows))

    def members(self, own: Ints) -> Targets:
        """Users who are in the pool."""
        return Targets(self.rows.of_users(own), self.entries[own], self.bias[own], own)

    def rows_of(self, users: Ints) -> Ints:
        """The rows of some of the model's users, or -1. An unknown user is -1 too."""
        return np.where(users >= 0, self.place[users], np.int32(-1))

    def targets(
        self, search: Search, data: Interactions, query: Query, column: int
    ) -> tuple[Ints, Targets]:
        """Those of a query's users who have something to hash, and their places in the query."""
        own = self.rows_of(query.users)
        if query.history is None:
            return np.flatnonzero(own >= 0), self.members(own[own >= 0])
        rows = value_rows(query.history.pairs, data.schema.kind, column)
        places = np.flatnonzero(np.bincount(rows.user, self.basis.hashed[rows.item]))
        if len(places) < rows.user_count:
            rows, own = rows.of_users(places), own[places]
        averaged, bias = _averaged(self.basis, rows)
        entries = search.entries(self.basis, data.items, rows)
        return places, Targets(averaged, entries, bias, own, rows)

    def find(self, search: Search, targets: Targets) -> Links:
        """The targets' candidates, from the index alone."""
        return self.kept(_finder, search)(targets.entries, targets.own)

    def correlations(self, targets: Targets, links: Links, implicit: bool, shrink: bool) -> Floats:
        """Pearson's coefficient of each link. Rows of ones have none, so theirs is the cosine."""
        rows = (targets.rows, self.rows) if implicit else (centred(targets.rows)[0], self._centred)
        overlap = overlap_with(*rows, links.starts, links.neighbour)
        alike = overlap.pearson
        if implicit:
            lengths = targets.rows.lengths[links.target] * self.rows.lengths[links.neighbour]
            alike = overlap.shared / np.sqrt(lengths)
        return alike * overlap.shared / (overlap.shared + SHRINKAGE) if shrink else alike

    @cached_property
    def _centred(self) -> Pairs:
        return centred(self.rows)[0]

    def names(self, inputs: Inputs, rows: Ints) -> list[tuple[str, Id]]:
        """The platform and id of some rows' users."""
        platforms = _platforms(inputs, inputs.neighbours)
        ends, listed = np.cumsum([len(ids) for ids in platforms.values()]), list(platforms.items())
        found = []
        for who in self.who[rows]:
            at = np.searchsorted(ends, who, side="right")
            platform, ids = listed[at]
            found.append((platform, ids.values[[who - ends[at]]].tolist()[0]))
        return found


@stored("pools")
@dataclass(frozen=True, eq=False)
class Pools:
    """What a paper's model learns."""

    pools: tuple[Pool, ...]  # for each value column


def _finder(pool: Pool, search: Search) -> Finder:
    """The lookup structure, which is built once and is left out of model files."""
    return search.finder(pool.entries)


def _basis_over(basis: Basis, old: Ids, new: Ids, hash_new: bool) -> Basis:
    """A basis over more items. The new ones have no bias and no part in refined hyperplanes."""
    moved = partial(scattered, at=new.positions(old), count=len(new))
    centring = basis.centring and replace(basis.centring, item_bias=moved(basis.centring.item_bias))
    directions = None if basis.directions is None else moved(basis.directions)
    return Basis(moved(basis.hashed, filler=hash_new), basis.norms, centring, directions)


def _averaged(basis: Basis, rows: Pairs) -> tuple[Pairs, Floats]:
    return residuals(basis.centring, rows) if basis.centring else (rows, np.zeros(rows.user_count))


def _platforms(inputs: Inputs, neighbours: Neighbours | None) -> dict[str, Ids]:
    if neighbours is None:
        return {"local": inputs.data.users}
    received = {name: sent.users for name, sent in neighbours.received.items()}
    return {neighbours.home: inputs.data.users} | received


def _everyone(inputs: Inputs) -> Pairs:
    own = inputs.data.pairs
    if inputs.neighbours is None:
        return own
    parts = [sent.rows for sent in inputs.neighbours.received.values()]
    position = inputs.data.items.positions(inputs.neighbours.items)
    rows = Pairs(
        np.concatenate([[0], own.lengths, *(part.lengths for part in parts)]).cumsum(),
        np.concatenate([own.item, *(position[part.item] for part in parts)]),
        np.concatenate([own.values, *(part.values for part in parts)]),
        own.item_count,
    )
    if (np.diff(position) > 0).all():
        return rows
    order = np.lexsort((rows.item, rows.user))  # The catalogue spells some item otherwise.
    return replace(rows, item=rows.item[order], values=rows.values[order])

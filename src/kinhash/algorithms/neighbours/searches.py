"""How each paper hashes users and finds their neighbours, for its model and its protocol alike.

A search among any users that include a target's neighbours finds those same neighbours, provided
that users keep their order. So a platform needs no more than the rows that it asked for. Only an
LSH bucket of over `MOST_CANDIDATES` users may give a platform nearer neighbours of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kinhash.algorithms.neighbours import refining
from kinhash.algorithms.neighbours.averaging import Links
from kinhash.algorithms.neighbours.probing import MOST_CANDIDATES, HashTables
from kinhash.algorithms.neighbours.received import Basis, Centring
from kinhash.algorithms.neighbours.settings import RANK, REFINED_FRIENDS, REFINED_PICKS
from kinhash.data.ids import Ids
from kinhash.data.interactions import Kind
from kinhash.data.limits import whole
from kinhash.hashing.hyperplanes import block_of, hyperplanes, item_codes, packed_signs, project
from kinhash.kernels.arrays import Array, Floats, Ints, distinct_numbers
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.subspace import orthonormal
from kinhash.kernels.threads import in_blocks

if TYPE_CHECKING:
    from kinhash.hashing.index import HashIndex

# A refined SimHash code of this length estimates the angle between two users to about five degrees.
_REFINED_BITS = 256

# Takes targets' index entries, and each one's own row in the index or -1.
Finder: TypeAlias = Callable[[Array, Ints], Links]


@dataclass(frozen=True)
class LshSearch:
    """Multi-probe LSH. An index entry is a user's signed distances, tables x bits."""

    seed: int = 0
    refine: bool = False
    tables: int = 10
    bits: int = 10
    neighbours: int | None = None
    probe_depth: int = 2

    def __post_init__(self) -> None:
        whole("tables", self.tables, 1, 200)
        whole("bits", self.bits, 1, 20)
        whole("probe_depth", self.probe_depth, 0, 4)
        if self.neighbours is not None:
            whole("neighbours", self.neighbours, 1)

    def norms(self, items: Ids) -> Floats:
        if self.refine:
            return np.ones(self.tables * self.bits)
        planes = hyperplanes(items, self.tables * self.bits, self.seed)
        return np.sqrt(np.einsum("ij,ij->j", planes, planes))

    def entries(self, basis: Basis, items: Ids, rows: Pairs) -> Array:
        def distances(projections: Floats) -> Floats:
            return (projections / basis.norms).reshape(-1, self.tables, self.bits)  # eq. 3

        return _entries(basis, items, rows, self.seed, hyperplanes, distances)

    def finder(self, entries: Array) -> Finder:
        count = self.neighbours or (REFINED_PICKS if self.refine else 10)
        return HashTables(entries, count, min(self.probe_depth, self.bits)).find


@dataclass(frozen=True)
class SimHashSearch:
    """SimHash. An index entry is a user's packed code."""

    seed: int = 0
    refine: bool = False
    bits: int | None = None
    radius: int = 2

    def __post_init__(self) -> None:
        whole("radius", self.radius, 0)
        if self.bits is not None:
            whole("bits", self.bits, 1, 4096)

    def norms(self, items: Ids) -> Floats:
        published = math.ceil(math.log2(max(len(items), 2)))
        return np.ones(self.bits or (_REFINED_BITS if self.refine else published))

    def entries(self, basis: Basis, items: Ids, rows: Pairs) -> Array:
        rows = rows if self.refine else presence(rows)
        return _entries(basis, items, rows, self.seed, item_codes, packed_signs)

    def finder(self, entries: Array) -> Finder:
        from kinhash.hashing.index import HashIndex

        index = HashIndex(8 * entries.shape[1])
        index.add(entries)
        return partial(_nearest, index) if self.refine else partial(_within, index, self.radius)


Search: TypeAlias = LshSearch | SimHashSearch


def search_for(method: str, seed: int, refine: bool, settings: Mapping[str, Any]) -> Search:
    """The search of "lsh" or "simhash". Settings that do not bear on it are passed over."""
    kind = LshSearch if method == "lsh" else SimHashSearch
    given = {**settings, "seed": seed, "refine": refine}
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


def targets_at_once(users: int) -> int:
    """How many targets to search together. Each may link to a large share of the index's users."""
    return max(4, min(128, 2**22 // max(users, 1)))


def value_rows(pairs: Pairs, kind: Kind, column: int) -> Pairs:
    """The rows that the papers' methods use for one value. A wanted implicit item counts 1."""
    if kind == "implicit":
        return presence(pairs.where(pairs.values[:, 0] > 0))
    return pairs.measured(column)


def presence(rows: Pairs) -> Pairs:
    """Rows with 1 for every entry."""
    return replace(rows, values=np.ones((len(rows), 1)))


def fit_basis(
    search: Search, items: Ids, rows: Pairs, kind: Kind, centring: Centring | None = None
) -> refining.Sums[Basis]:
    """The basis for one value. Only `refine=True` needs any sums, and may be given its centring."""
    directions = None
    if search.refine:
        centring = centring or (yield from refining.fit_centring(rows, kind))
        centred = refining.residuals(centring, rows)[0]
        directions = yield from refining.fit_directions(centred, items, search.seed)
    return Basis(np.ones(len(items), dtype=bool), search.norms(items), centring, directions)


def pooled_order(users: Mapping[str, Ids]) -> Ints:
    """Sorts platforms' users, listed one platform after another, by id and then by platform."""
    everyone, names = reduce(Ids.union, users.values()), sorted(users)
    keys = [
        everyone.positions(ids).astype(np.int64) * len(names) + names.index(name)
        for name, ids in users.items()
    ]
    return np.argsort(np.concatenate(keys))


def _entries(
    basis: Basis,
    items: Ids,
    rows: Pairs,
    seed: int,
    random: Callable[[Ids, int, int], Floats],
    finish: Callable[[Floats], Array],
) -> Array:
    """`finish` of each user's projections, in blocks that stay in the processor's cache."""
    count = len(basis.norms)
    if not basis.hashed.all():
        rows = rows.where(basis.hashed[rows.item])
    if basis.centring is not None and basis.directions is not None:
        # Random hyperplanes within the refined directions, which keep inner products.
        turn = orthonormal(hyperplanes(Ids(np.arange(count)), RANK, seed + 1))
        projections = partial(_refined, basis.centring, basis.directions, turn.T.copy())
    else:
        if len(rows) < len(items):  # A query's few rows need only their own items' entries.
            used, item = distinct_numbers(rows.item)
            items, rows = items.take(used), replace(rows, item=item, item_count=len(used))
        projections = partial(project, planes=random(items, count, seed))
    blank = finish(np.empty((0, count)))
    entries = np.empty((rows.user_count, *blank.shape[1:]), dtype=blank.dtype)

    def fill(start: int, stop: int) -> None:
        entries[start:stop] = finish(projections(block_of(rows, start, stop)))

    in_blocks(fill, rows.user_count, 512)
    return entries


def _refined(centring: Centring, directions: Floats, turn: Floats, rows: Pairs) -> Floats:
    direction = project(refining.residuals(centring, rows)[0], directions)
    direction /= np.sqrt((direction**2).sum(axis=1, keepdims=True)).clip(1e-12)
    # Not a BLAS product, whose rounding depends on which users are hashed together.
    users, rank = direction.shape
    columns = np.tile(np.arange(rank, dtype=np.int32), users)
    return project(
        Pairs(np.arange(users + 1) * rank, columns, direction.reshape(-1, 1), rank), turn
    )


def _within(index: HashIndex, radius: int, targets: Array, own: Ints) -> Links:
    return _others(*index.within(targets, radius, MOST_CANDIDATES), own)


def _nearest(index: HashIndex, targets: Array, own: Ints) -> Links:
    distances, rows = index.search(targets, REFINED_FRIENDS + 1)
    starts = np.arange(len(rows) + 1) * rows.shape[1]
    links = _others(starts, distances.ravel(), rows.ravel(), own)
    return links.take(np.arange(len(links.weight)) - links.starts[links.target] < REFINED_FRIENDS)


def _others(starts: Ints, distances: Ints, rows: Ints, own: Ints) -> Links:
    steps = {"hamming_distance": distances}
    links = Links(starts, rows.astype(np.int32), np.ones(len(rows)), steps)
    return links.take(links.neighbour != own[links.target])

"""What both papers' models do: hash each user, find neighbours, and average their values.

`fit` only builds the index, and a query searches it. Each value has an index of its own.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinhash.compute import in_blocks
from kinhash.data.arrays import Floats, Ints
from kinhash.data.neighbours import Basis, Centring
from kinhash.data.pairs import Pairs
from kinhash.errors import KinhashError
from kinhash.hashing.averaging import Links, average
from kinhash.hashing.pearson import centred, overlap_with
from kinhash.hashing.refining import alone, from_standard
from kinhash.hashing.searches import Search, fit_basis, search_for, value_rows
from kinhash.models.averages import Averages
from kinhash.models.base import Model, Weights
from kinhash.models.pool import Pool, Targets, basis_over
from kinhash.models.results import Ranking
from kinhash.models.selection import best
from kinhash.models.state import Inputs, Query, State

# Targets are searched this many at a time, which bounds the memory that their links take.
_BLOCK = 128
# A correlation over `n` shared items is multiplied by `n / (n + _DOUBT)`.
_DOUBT = 5


@dataclass(frozen=True, eq=False)
class Pools:
    """What a paper's model learns."""

    pools: tuple[Pool, ...]  # for each value column


@dataclass(kw_only=True, eq=False)
class NeighbourModel(Model[Pools]):
    """A paper's model. It adds its settings, `_weigh`, `_damping` and `_likeness`."""

    Learned = Pools

    refine: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, setting in vars(self).items():
            if isinstance(setting, np.generic):
                setattr(self, name, setting.item())
            if isinstance(getattr(type(self), name, None), bool) and setting not in (True, False):
                raise KinhashError(f"{name} is {setting!r}; give True or False")
        self._search: Search = search_for(self.name, self.seed, self.refine, vars(self))

    @abstractmethod
    def _weigh(self, pool: Pool, targets: Targets, found: Links, implicit: bool) -> Links:
        """The neighbours among the candidates that the index gave, with their weights."""

    @abstractmethod
    def _likeness(self, links: Links) -> Floats:
        """The paper's own measure of how alike neighbours are, highest for the most alike."""

    @abstractmethod
    def _method(self) -> str:
        """How neighbours were chosen, for `explain`."""

    def _damping(self) -> float:
        """How much weight `refine` gives to the biases alone."""
        return 0.0

    def _counts_zeros(self) -> bool:
        """Whether a neighbour who lacks an item counts as a 0."""
        return False

    # Fitting.

    def _learn(self, inputs: Inputs, averages: Averages) -> Pools:
        columns = range(len(inputs.data.schema.names))
        return self._ready(
            [Pool.of(self._search, self._basis(inputs, c), inputs, c) for c in columns]
        )

    def _relearn(
        self, old: State[Pools], inputs: Inputs, averages: Averages, changed: Ints
    ) -> Pools:
        pools = enumerate(old.learned.pools)
        return self._ready(
            [p.updated(self._search, old.inputs, inputs, c, changed) for c, p in pools]
        )

    def _ready(self, pools: list[Pool]) -> Pools:
        for pool in pools:
            pool.finder(self._search)
        return Pools(tuple(pools))

    def _basis(self, inputs: Inputs, column: int) -> Basis:
        data, neighbours = inputs.data, inputs.neighbours
        if neighbours is None:
            rows = value_rows(data.pairs, data.schema.kind, column)
            return alone(fit_basis(self._search, data.items, rows, data.schema.kind))
        if (neighbours.search, len(neighbours.bases)) != (
            str(self._search),
            len(data.schema.names),
        ):
            raise KinhashError(
                f"the neighbours were found by {neighbours.search} on {len(neighbours.bases)} "
                f"value(s), but this model uses {self._search} on {len(data.schema.names)}; "
                "give it the agreement's method, seed, settings and values"
            )
        return basis_over(neighbours.bases[column], neighbours.items, data.items, False)

    # Answering.

    def _score(self, state: State[Pools], query: Query, column: int) -> Floats:
        pool = state.learned.pools[column]
        scores = np.full((len(query.users), len(state.data.items)), np.nan)
        if query.history is not None:
            row = value_rows(query.history.pairs, state.data.schema.kind, column)
            if pool.basis.hashed[row.item].any():
                own = np.where(query.users >= 0, pool.place[query.users], -1).astype(np.int32)
                targets = pool.visitor(self._search, state.data.items, row, own)
                scores = self._estimates(state, column, targets)
        else:
            indexed = np.flatnonzero(pool.place[query.users] >= 0)
            for start in range(0, len(indexed), _BLOCK):
                some = indexed[start : start + _BLOCK]
                targets = pool.members(pool.place[query.users[some]])
                scores[some] = self._estimates(state, column, targets)
        if state.data.schema.kind == "qos":
            measured = state.rows(query).measured(column)
            scores[measured.user, measured.item] = measured.values[:, 0]
        return scores

    def _predict(self, state: State[Pools], user: Ints, item: Ints, column: int) -> Floats:
        pool, found = state.learned.pools[column], np.full(len(user), np.nan)
        row = pool.place[user]
        order = np.argsort(row, kind="stable")[np.count_nonzero(row < 0) :]
        own, starts = np.unique(row[order], return_index=True)
        starts = np.append(starts, len(order))

        def fill(first: int, last: int) -> None:
            pairs = order[starts[first] : starts[last]]
            lists = starts[first : last + 1] - starts[first]
            wanted = Pairs(lists, item[pairs], np.empty((len(pairs), 0)), len(state.data.items))
            found[pairs] = self._estimates(state, column, pool.members(own[first:last]), wanted)

        in_blocks(fill, len(own), _BLOCK)
        if state.data.schema.kind == "qos":
            measured = _stored(state.data.pairs, user, item, column)
            found = np.where(np.isnan(measured), found, measured)
        return found

    def _links(self, state: State[Pools], column: int, targets: Targets) -> Links:
        pool = state.learned.pools[column]
        implicit = state.data.schema.kind == "implicit"
        return self._weigh(pool, targets, pool.find(self._search, targets), implicit)

    def _estimates(
        self, state: State[Pools], column: int, targets: Targets, at: Pairs | None = None
    ) -> Floats:
        """Targets x items predictions, or a flat array of those `at` some entries."""
        pool, links = state.learned.pools[column], self._links(state, column, targets)
        if state.data.schema.kind == "implicit":
            return average(links, pool.rows, zeros=True, at=at)
        if (centring := pool.basis.centring) is None:
            return average(links, pool.rows, zeros=self._counts_zeros(), at=at)
        standard = average(links, pool.rows, self._damping(), at=at)
        standard += targets.bias[:, None] if at is None else targets.bias[at.user]
        standard += centring.item_bias if at is None else centring.item_bias[at.item]
        return _values(state, column, centring, standard)

    def _guess(self, state: State[Pools], user: Ints, item: Ints, column: int) -> Floats:
        pool = state.learned.pools[column]
        if (centring := pool.basis.centring) is None or centring.kind == "implicit":
            return super()._guess(state, user, item, column)
        row = np.where(user >= 0, pool.place[user], -1)
        standard = np.append(pool.bias, 0)[row] + np.append(centring.item_bias, 0)[item]
        return _values(state, column, centring, standard)

    def _rank(self, state: State[Pools], query: Query, weights: Weights) -> Floats:
        scores = super()._rank(state, query, weights)
        if state.data.schema.kind == "implicit":
            scores[scores <= 0] = np.nan  # No neighbour has the item.
        return scores

    # Reasons.

    def _neighbours(self, state: State[Pools], user: int) -> tuple[Targets, Links]:
        pool = state.learned.pools[0]
        own = pool.place[user : user + 1]
        targets = pool.members(own[own >= 0])
        return targets, self._links(state, 0, targets)

    def _similar_users(self, state: State[Pools], user: int, n: int) -> Ranking:
        pool = state.learned.pools[0]
        targets, links = self._neighbours(state, user)
        if not len(links.weight):
            note = "The hash found no neighbour, so these come from a scan of this platform."
            return replace(super()._similar_users(state, user, n), fallback=True, note=note)
        links = links.take(np.argsort(links.neighbour))
        scores = self._likeness(links)
        if self.refine:
            implicit = state.data.schema.kind == "implicit"
            scores = correlations(pool, targets, links, implicit, doubt=True)
        top = best(scores, n)
        names = pool.names(state.inputs, links.neighbour[top])
        home, listed = state.inputs.neighbours, [str(name) for _, name in names]
        # Another platform's user is written platform/id where the bare id would mislead.
        ids = [
            f"{platform}/{name}"
            if home
            and platform != home.home
            and (name in state.data.users or listed.count(str(name)) > 1)
            else name
            for platform, name in names
        ]
        return Ranking(ids, scores[top])

    def _explain(
        self, state: State[Pools], user: int, item: int
    ) -> tuple[str, list[dict[str, Any]]]:
        pool, kind = state.learned.pools[0], state.data.schema.kind
        links = self._neighbours(state, user)[1]
        asked = np.full(len(links.neighbour), item)
        values = _stored(pool.rows, links.neighbour, asked, 0)
        if (centring := pool.basis.centring) is not None:
            values += pool.bias[links.neighbour] + centring.item_bias[item]
            values = from_standard(centring, values).round(12)
        order = np.lexsort(
            (links.neighbour, -self._likeness(links), -links.weight, np.isnan(values))
        )
        reasons = [
            {"neighbour": name, "platform": platform}
            | {step: numbers[at].item() for step, numbers in links.steps.items()}
            | {"weight": links.weight[at].item()}
            | {"value": None if np.isnan(values[at]) else values[at].item()}
            for at, (platform, name) in zip(
                order, pool.names(state.inputs, links.neighbour[order]), strict=True
            )
        ]
        having = f"{np.count_nonzero(~np.isnan(values))} of {len(values)} neighbours have the item"
        if kind == "qos" and _stored(state.data.pairs, np.array([user]), np.array([item]), 0) >= 0:
            return f"The user's own measurement; {having}.", reasons
        how = "mean of their values"
        if kind == "implicit":
            how = "share of them"
        elif self.refine:
            how = (
                "user's and the item's bias, plus the weighted mean of their departures from theirs"
            )
        return f"{having}, and this is the {how}. They are {self._method()}.", reasons


def correlations(pool: Pool, targets: Targets, links: Links, implicit: bool, doubt: bool) -> Floats:
    """Pearson's coefficient of each link. Rows of ones have none, so theirs is the cosine."""
    if implicit:
        overlap = overlap_with(targets.rows, pool.rows, links.starts, links.neighbour)
        lengths = targets.rows.lengths[links.target] * pool.rows.lengths[links.neighbour]
        alike = overlap.shared / np.sqrt(lengths)
    else:
        overlap = overlap_with(
            centred(targets.rows)[0], pool.centred, links.starts, links.neighbour
        )
        alike = overlap.pearson
    return alike * overlap.shared / (overlap.shared + _DOUBT) if doubt else alike


def _values(state: State[Pools], column: int, centring: Centring, standard: Floats) -> Floats:
    """Standard scores as values, within the range that has been seen."""
    low, high = state.averages.low[column], state.averages.high[column]
    return from_standard(centring, standard).clip(min(low, centring.low), max(high, centring.high))


def _stored(rows: Pairs, user: Ints, item: Ints, column: int) -> Floats:
    """The value of each pair, or NaN."""
    users, user = np.unique(user, return_inverse=True)
    rows = rows.of_users(users)
    keys = np.append(rows.user.astype(np.int64) * rows.item_count + rows.item, 2**62)
    asked = user * rows.item_count + item
    at = np.searchsorted(keys, asked)
    return np.where(
        (keys[at] == asked) & (item >= 0), np.append(rows.values[:, column], 0)[at], np.nan
    )

"""What both papers' models do: hash each user, find neighbours, and average their values.

`fit` only builds the index, and a query searches it. Each value has an index of its own.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from kinhash.algorithms.neighbours import failures
from kinhash.algorithms.neighbours.absorb import Profiles, Reliance
from kinhash.algorithms.neighbours.averaging import Links, average
from kinhash.algorithms.neighbours.received import Centring
from kinhash.algorithms.neighbours.refining import from_standard
from kinhash.algorithms.neighbours.searches import Search, search_for, targets_at_once, value_rows
from kinhash.algorithms.neighbours.settings import AVERAGE_DAMPING, DAMPING
from kinhash.data.averages import Averages
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints, grouped
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.models.base import Model
from kinhash.models.lists import Weights, blend
from kinhash.models.neighbours import reasons, reliance
from kinhash.models.neighbours.pool import Pool, Targets
from kinhash.models.results import Ranking
from kinhash.models.state import Inputs, Query, State
from kinhash.schema import stored


@stored("pools")
@dataclass(frozen=True, eq=False)
class Pools:
    """What a paper's model learns."""

    pools: tuple[Pool, ...]  # for each value column


@dataclass(kw_only=True, eq=False)
class NeighbourModel(Model[Pools]):
    """A paper's model. It adds its settings, and how it weighs neighbours and buckets."""

    Learned = Pools
    paper: ClassVar[str]  # whose search it uses

    refine: bool = False
    profiles: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, setting in vars(self).items():
            if isinstance(setting, np.generic):
                setattr(self, name, setting.item())
            if isinstance(getattr(type(self), name, None), bool) and setting not in (True, False):
                raise KinhashError(f"{name} is {setting!r}; give True or False")
        self._search: Search = search_for(self.paper, self.seed, self.refine, vars(self))

    @abstractmethod
    def _weigh(self, pool: Pool, targets: Targets, found: Links, implicit: bool) -> Links:
        """The neighbours among the candidates that the index gave, with their weights."""

    @abstractmethod
    def _weigh_buckets(self, profiles: Profiles, rows: Pairs, distances: Floats) -> Floats:
        """Users x tables x buckets: how far each released profile stands in for neighbours."""

    @abstractmethod
    def _similarity(self, links: Links) -> Floats:
        """The paper's own measure of neighbours, highest for the most alike."""

    def _counts_zeros(self) -> bool:
        """Whether a neighbour who lacks an item counts as a 0."""
        return False

    # Fitting.

    def _learn(self, inputs: Inputs, averages: Averages) -> Pools:
        pools = [
            Pool.fit(self._search, inputs, column, self._checked_profiles(inputs, column))
            for column in range(len(inputs.data.schema.names))
        ]
        return self._ready(pools)

    def _relearn(
        self, old: State[Pools], inputs: Inputs, averages: Averages, changed: Ints
    ) -> Pools:
        pools = [
            pool.updated(self._search, old.inputs, inputs, column, changed)
            for column, pool in enumerate(old.learned.pools)
        ]
        return self._ready(pools)

    def _ready(self, pools: list[Pool]) -> Pools:
        for pool in pools:
            pool.finder(self._search)
        return Pools(tuple(pools))

    def _checked_profiles(self, inputs: Inputs, column: int) -> Profiles | None:
        """The released totals, as far as this platform's held-out rows bear them out."""
        profiles = Profiles.of(inputs.prior, inputs.data, column, Reliance())
        if profiles is None:
            return None
        folds = [
            (replace(inputs, data=train), Averages.of(train), held)
            for train, held in reliance.folds(inputs.data, column)
        ]

        @cache
        def pool(fold: int, levels: float) -> Pool:
            relied = replace(profiles, reliance=Reliance(levels))
            return Pool.fit(self._search, folds[fold][0], column, relied)

        def loss(tried: Reliance) -> float:
            total, relied = 0.0, replace(profiles, reliance=tried) if tried.levels else None
            for fold, (train, averages, held) in enumerate(folds):
                fitted = replace(pool(fold, tried.levels * self.refine), profiles=relied)
                total += self._loss(State(train, averages, Pools((fitted,) * (column + 1))), held)
            return total

        chosen = reliance.choose(loss, self.profiles and bool(profiles.departures.any()))
        return replace(profiles, reliance=chosen) if chosen.levels else None

    def _loss(self, state: State[Pools], held: Pairs) -> float:
        """On held-out pairs of the state's last column."""
        column = len(state.learned.pools) - 1
        if state.data.schema.kind == "implicit":
            return reliance.list_loss(lambda query: self._score(state, query, column), state, held)
        values = self._predict(state, held.user, held.item, column)
        values = np.where(
            np.isnan(values), self._guess(state, held.user, held.item, column), values
        )
        return float(np.abs(values - held.values[:, 0]).sum())

    # Answering.

    def _score(self, state: State[Pools], query: Query, column: int) -> Floats:
        pool = state.learned.pools[column]
        scores = np.full((len(query.users), len(state.data.items)), np.nan)
        if query.history is not None:
            if len((targets := _targets(self._search, state, query, column)).own):
                scores = self._estimates(state, column, targets)
        else:
            indexed = np.flatnonzero(pool.place[query.users] >= 0)
            size = targets_at_once(len(pool.who))
            for start in range(0, len(indexed), size):
                some = indexed[start : start + size]
                targets = pool.members(pool.place[query.users[some]])
                scores[some] = self._estimates(state, column, targets)
        if state.data.schema.kind == "qos":
            measured = state.rows(query).measured(column)
            scores[measured.user, measured.item] = measured.values[:, 0]
        return scores

    def _predict(self, state: State[Pools], user: Ints, item: Ints, column: int) -> Floats:
        pool, found = state.learned.pools[column], np.full(len(user), np.nan)
        own, order, starts = grouped(pool.place[user])
        if len(own) and own[0] < 0:  # These users are not in the index.
            own, starts = own[1:], starts[1:]

        def fill(first: int, last: int) -> None:
            pairs = order[starts[first] : starts[last]]
            lists = starts[first : last + 1] - starts[first]
            wanted = Pairs(lists, item[pairs], np.empty((len(pairs), 0)), len(state.data.items))
            found[pairs] = self._estimates(state, column, pool.members(own[first:last]), wanted)

        in_blocks(fill, len(own), targets_at_once(len(pool.who)))
        if state.data.schema.kind == "qos":
            measured = state.data.pairs.values_at(user, item, column)
            found = np.where(np.isnan(measured), found, measured)
        return found

    def _links(self, state: State[Pools], column: int, targets: Targets) -> Links:
        pool, implicit = state.learned.pools[column], state.data.schema.kind == "implicit"
        return self._weigh(pool, targets, pool.find(self._search, targets), implicit)

    def _estimates(
        self, state: State[Pools], column: int, targets: Targets, at: Pairs | None = None
    ) -> Floats:
        """Targets x items predictions, or a flat array of those `at` some entries."""
        pool, links = state.learned.pools[column], self._links(state, column, targets)
        implicit, profiles = state.data.schema.kind == "implicit", pool.profiles
        item = np.arange(len(state.data.items)) if at is None else at.item
        departure = self._departure(state, column, targets, at)
        if (centring := pool.basis.centring) is None or implicit:
            means = average(links, pool.rows, zeros=implicit or self._counts_zeros(), at=at)
            if profiles is None:
                return means
            means = np.where(np.isnan(means), super()._guess(state, item, item, column), means)
            return profiles.blend(means, item, departure)
        damping = AVERAGE_DAMPING * DAMPING[centring.kind]
        standard = average(links, pool.rows, damping, at=at)
        if profiles is not None:
            standard = np.nan_to_num(standard) + profiles.slope(centring) * departure
        standard += targets.bias[:, None] if at is None else targets.bias[at.user]
        return _values(state, column, centring, standard + centring.item_bias[item])

    def _departure(
        self, state: State[Pools], column: int, targets: Targets, at: Pairs | None
    ) -> Floats | float:
        """How the released profiles of the targets' buckets differ from each item's level."""
        pool = state.learned.pools[column]
        if (profiles := pool.profiles) is None or not profiles.reliance.profiles:
            return 0.0
        rows = targets.history
        if rows is None:
            own = state.data.pairs.of_users(pool.who[targets.own])
            rows = value_rows(own, state.data.schema.kind, column)
        return profiles.departure(self._weigh_buckets(profiles, *profiles.hashed(rows)), at)

    def _guess(self, state: State[Pools], user: Ints, item: Ints, column: int) -> Floats:
        pool = state.learned.pools[column]
        if (centring := pool.basis.centring) is None or centring.kind == "implicit":
            own = super()._guess(state, user, item, column)
            if pool.profiles is None:
                return own
            return np.where(item >= 0, pool.profiles.blend(own, item, 0.0), own)
        row = np.where(user >= 0, pool.place[user], -1)
        standard = np.append(pool.bias, 0)[row] + np.append(centring.item_bias, 0)[item]
        return _values(state, column, centring, standard)

    def _rank(self, state: State[Pools], query: Query, weights: Weights) -> Floats:
        scores = blend(
            state, weights, self._ranked(state, query, partial(self._scores, state, query))
        )
        if state.data.schema.kind == "implicit":
            scores[scores <= 0] = np.nan  # No neighbour has the item.
        return scores

    def _rank_unknown(self, state: State[Pools], weights: Weights) -> Floats:
        items = np.arange(len(state.data.items), dtype=np.int32)
        guess = partial(self._guess, state, np.full_like(items, -1), items)
        return blend(state, weights, self._ranked(state, None, guess))

    def _ranked(
        self, state: State[Pools], query: Query | None, predicted: Callable[[int], Floats]
    ) -> Callable[[int], Floats]:
        """Each value as lists are sorted by it: with `refine`, failed calls count too."""
        schema = state.data.schema
        if not self.refine or schema.kind != "qos":
            return predicted
        success = state.data.kept(failures.success_by_item)
        if success.min() == 1 and (query is None or query.history is None):
            return predicted
        if query is not None:
            success = failures.success_by_pair(state.events(query), success)
        return lambda column: failures.with_failures(
            predicted(column),
            success,
            state.averages.high[column],
            schema.better[column] == "lower",
        )

    # Reasons, from the first value's index.

    def _neighbours(self, state: State[Pools], query: Query) -> tuple[Targets, Links]:
        targets = _targets(self._search, state, query, 0)
        links = self._links(state, 0, targets)
        return targets, links.take(np.argsort(links.neighbour))

    def _similar_users(self, state: State[Pools], user: int, n: int) -> Ranking:
        pool = state.learned.pools[0]
        targets, links = self._neighbours(state, Query(np.array([user], dtype=np.int32)))
        # Other platforms' users follow the model's own, and none of them is a guest.
        guests = np.append(state.data.users.guests, False)
        links = links.take(~guests.take(pool.who[links.neighbour], mode="clip"))
        if not len(links.weight):
            note = "The hash found no neighbour, so these come from a scan of this platform."
            return replace(super()._similar_users(state, user, n), fallback=True, note=note)
        scores = self._similarity(links)
        if self.refine:
            scores = pool.correlations(targets, links, state.data.schema.kind == "implicit", True)
        return reasons.ranking(state.inputs, pool, links, scores, n)

    def _explain(
        self, state: State[Pools], query: Query, item: int
    ) -> tuple[str, list[dict[str, Any]]]:
        pool, links = state.learned.pools[0], self._neighbours(state, query)[1]
        rows = reasons.rows(state.inputs, pool, links, self._similarity(links), item)
        return reasons.summary(state.events(query), pool, rows, item), rows


def _targets(search: Search, state: State[Pools], query: Query, column: int) -> Targets:
    """One user as a target, or no target if they have nothing to hash."""
    pool = state.learned.pools[column]
    own = np.where(query.users >= 0, pool.place[query.users], -1).astype(np.int32)
    if query.history is None:
        return pool.members(own[own >= 0])
    row = value_rows(query.history.pairs, state.data.schema.kind, column)
    if not pool.basis.hashed[row.item].any():
        return pool.members(own[:0])
    return pool.visitor(search, state.data.items, row, own)


def _values(state: State[Pools], column: int, centring: Centring, standard: Floats) -> Floats:
    """Standard scores as values, within the range that has been seen or agreed."""
    low, high = state.averages.low[column], state.averages.high[column]
    return from_standard(centring, standard).clip(min(low, centring.low), max(high, centring.high))

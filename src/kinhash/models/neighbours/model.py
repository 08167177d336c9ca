"""What both papers' models do: hash each user, find neighbours, and average their values.

`fit` only builds the index, and a query searches it. Each value has an index of its own.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from kinhash.algorithms.neighbours.absorb import Profiles
from kinhash.algorithms.neighbours.averaging import Links
from kinhash.algorithms.neighbours.searches import Search, search_for, targets_at_once, value_rows
from kinhash.algorithms.neighbours.settings import AVERAGE_DAMPING
from kinhash.data.averages import Averages
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs, gather_rows
from kinhash.kernels.threads import in_blocks
from kinhash.models.base import Model
from kinhash.models.lists import Weights, blend
from kinhash.models.neighbours import averages, reasons
from kinhash.models.neighbours.failures import counting_failures
from kinhash.models.neighbours.pool import Pool, Pools, Targets
from kinhash.models.neighbours.reliance import checked_profiles
from kinhash.models.results import Ranking
from kinhash.models.state import Inputs, Query, State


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
        # As published, every search is among all users' present rows, so no event may wait.
        self._scores_histories = self.refine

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

    def _learn(self, inputs: Inputs, averages: Averages) -> Pools:
        pools = []
        for column in range(len(inputs.data.schema.names)):
            profiles = checked_profiles(self, self._search, inputs, column, self.profiles)
            pools.append(Pool.fit(self._search, inputs, column, profiles))
        return Pools(tuple(pools))

    def _relearn(
        self, old: State[Pools], inputs: Inputs, averages: Averages, changed: Ints
    ) -> Pools:
        pools = enumerate(old.learned.pools)
        renewed = (
            pool.updated(self._search, old.inputs, inputs, at, changed) for at, pool in pools
        )
        return Pools(tuple(renewed))

    def _score(self, state: State[Pools], query: Query, column: int) -> Floats:
        pool, count = state.learned.pools[column], len(query.users)
        scores, size = np.full((count, len(state.data.items)), np.nan), targets_at_once(len(pool))
        for start in range(0, count, size):
            some = query.take(np.arange(start, min(start + size, count)))
            rows, targets = pool.targets(self._search, state.data, some, column)
            scores[start + rows] = self._estimates(state, column, targets)
        if state.data.schema.kind == "qos":
            measured = state.rows(query).measured(column)
            scores[measured.user, measured.item] = measured.values[:, 0]
        return scores

    def _predict_rows(
        self, state: State[Pools], query: Query, starts: Ints, item: Ints, column: int
    ) -> Floats:
        pool, found = state.learned.pools[column], np.full(len(item), np.nan)

        def fill(first: int, last: int) -> None:
            some = query.take(np.arange(first, last))
            rows, targets = pool.targets(self._search, state.data, some, column)
            lists, pairs = gather_rows(starts, first + rows)
            wanted = Pairs(lists, item[pairs], np.empty((len(pairs), 0)), len(state.data.items))
            found[pairs] = self._estimates(state, column, targets, wanted)

        in_blocks(fill, len(query.users), targets_at_once(len(pool)))
        if state.data.schema.kind == "qos":
            user = np.repeat(np.arange(len(query.users)), np.diff(starts))
            measured = state.rows(query).values_at(user, item, column)
            found = np.where(np.isnan(measured), found, measured)
        return found

    def _links(self, state: State[Pools], column: int, targets: Targets) -> Links:
        pool, implicit = state.learned.pools[column], state.data.schema.kind == "implicit"
        return self._weigh(pool, targets, pool.find(self._search, targets), implicit)

    def _estimates(
        self, state: State[Pools], column: int, targets: Targets, at: Pairs | None = None
    ) -> Floats:
        """Targets x items predictions, or a flat array of those `at` some entries."""
        pool, kind = state.learned.pools[column], state.data.schema.kind
        links = self._links(state, column, targets)
        departure: Floats | float = 0.0
        if (profiles := pool.profiles) is not None and profiles.reliance.profiles:
            rows = targets.history
            if rows is None:
                rows = value_rows(state.data.pairs.of_users(pool.who[targets.own]), kind, column)
            weights = self._weigh_buckets(profiles, *profiles.hashed(rows))
            departure = profiles.departure(weights, at)
        rule = AVERAGE_DAMPING[self.paper], self._counts_zeros()
        return averages.with_neighbours(state, column, links, targets.bias, departure, *rule, at)

    def _guess(self, state: State[Pools], user: Ints, item: Ints, column: int) -> Floats:
        return averages.without_neighbours(state, user, item, column)

    def _rank(self, state: State[Pools], query: Query, weights: Weights) -> Floats:
        predicted = partial(self._scores, state, query)
        ranked = counting_failures(state, query, predicted) if self.refine else predicted
        scores = blend(state, weights, ranked)
        if state.data.schema.kind == "implicit":
            scores[scores <= 0] = np.nan  # No neighbour has the item.
        return scores

    def _rank_unknown(self, state: State[Pools], weights: Weights) -> Floats:
        items = np.arange(len(state.data.items), dtype=np.int32)
        guess = partial(self._guess, state, np.full_like(items, -1), items)
        ranked = counting_failures(state, None, guess) if self.refine else guess
        return blend(state, weights, ranked)

    def _neighbours(self, state: State[Pools], query: Query) -> tuple[Targets, Links]:
        """One user's, by the first value's index."""
        targets = state.learned.pools[0].targets(self._search, state.data, query, 0)[1]
        links = self._links(state, 0, targets)
        return targets, links.take(np.argsort(links.neighbour))

    def _users_like(self, state: State[Pools], query: Query, n: int) -> Ranking:
        pool, (targets, links) = state.learned.pools[0], self._neighbours(state, query)
        # Other platforms' users follow the model's own, and none of them is a guest.
        guests = np.append(state.data.users.guests, False)
        links = links.take(~guests.take(pool.who[links.neighbour], mode="clip"))
        if not len(links.weight):
            note = "The hash found no neighbour, so these come from a scan of this platform."
            return replace(super()._users_like(state, query, n), fallback=True, note=note)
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

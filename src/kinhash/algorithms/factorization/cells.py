"""The users and items that a question is about, and how each thing is looked up for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kinhash.algorithms.factorization.drift import hashes_at
from kinhash.algorithms.factorization.kalman import SERVICE
from kinhash.algorithms.factorization.posterior import Posterior
from kinhash.algorithms.factorization.qos import ColumnFit, OwnCalls
from kinhash.algorithms.factorization.transform import Transform
from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints, distinct_numbers
from kinhash.kernels.sparse import find
from kinhash.rounds.context import Fading


@dataclass(frozen=True, eq=False)
class PairCells:
    """Single pairs of fitted users and items, where -1 stands for an unknown one."""

    user: Ints
    item: Ints
    events_of: Callable[[Ints], Interactions]
    fading: Fading

    def is_tracked(self, fit: ColumnFit) -> bool:
        """Whether the users' own calls have entered through the drift, and no other way."""
        return fit.is_dated

    def predicted(self, fit: ColumnFit) -> Floats:
        return fit.fitted.of_pairs(self.user, self.item)

    def variances(self, fit: ColumnFit) -> Floats:
        """Two rows: the posterior variance of `predicted`, and the variance of the noise."""
        return fit.fitted.variances_of_pairs(self.user, self.item)

    def own(self, transform: Transform, fit: ColumnFit) -> OwnCalls:
        users, row = distinct_numbers(self.user.clip(0))
        events = self.events_of(users)
        at = find(events.pairs.starts, events.pairs.item, row, self.item)
        own = OwnCalls.of(transform, events, self.fading and self.fading(events))
        return own.at(np.where(self.user >= 0, at, -1))


@dataclass(frozen=True, eq=False)
class RowCells:
    """`PairCells` of every item, for some fitted users or for one with a history of their own."""

    users: Ints
    items: Ids
    read_events: Callable[[], Interactions]
    fading: Fading
    changed: bool = False  # The events are more than the fit has seen...
    given: bool = False  # ...and more than the drift has.
    _rows: dict[ColumnFit, Posterior] = field(default_factory=dict)

    @cached_property
    def user(self) -> Ints:
        return np.repeat(self.users, len(self.items))

    @cached_property
    def item(self) -> Ints:
        return np.tile(np.arange(len(self.items)), len(self.users))

    @cached_property
    def events(self) -> Interactions:
        return self.read_events().ordered

    def is_tracked(self, fit: ColumnFit) -> bool:
        return fit.is_dated and not self.given and self.users.min(initial=0) >= 0

    def predicted(self, fit: ColumnFit) -> Floats:
        return (self._posterior(fit).mean @ fit.fitted.model.items.mean.T).ravel()

    def variances(self, fit: ColumnFit) -> Floats:
        return fit.fitted.model.variances_of_all(self._posterior(fit)).reshape(2, -1)

    def own(self, transform: Transform, fit: ColumnFit) -> OwnCalls:
        pairs, at = self.events.pairs, np.full((len(self.users), len(self.items)), -1)
        at[pairs.user, pairs.item] = np.arange(len(pairs))
        return OwnCalls.of(transform, self.events, self._weights(fit)).at(at.ravel())

    def folded_in(self, fit: ColumnFit) -> tuple[Posterior, Floats]:
        """`Factorization.fold_in` for the one user, with the services' drift taken out."""
        events, transform, values = self.events, fit.fitted.transform, None
        if fit.drift and fit.is_dated and transform.shift is not None:
            nobody = hashes_at(self.items, np.full(len(events), -1))
            shift = fit.drift.beliefs(nobody, self.items.hashes[events.item]).mean[:, SERVICE]
            values = transform.of_events(events) - shift / transform.spread
        return fit.fitted.visitor(int(self.users[0]), events, self._weights(fit), values)

    def _posterior(self, fit: ColumnFit) -> Posterior:
        if not self.changed or self.is_tracked(fit):
            return fit.fitted.users.take(self.users)
        if fit not in self._rows:
            self._rows[fit] = self.folded_in(fit)[0]
        return self._rows[fit]

    def _weights(self, fit: ColumnFit) -> Floats | None:
        """Of the events. Where quality drifts, each later call of a pair halves an earlier one."""
        if not fit.is_dated:
            return self.fading and self.fading(self.events)
        ends = np.append(self.events.pair_starts[1:], len(self.events))[: len(self.events.pairs)]
        return 0.5 ** (self.events.by_event(ends) - 1 - np.arange(len(self.events)))


Cells = PairCells | RowCells

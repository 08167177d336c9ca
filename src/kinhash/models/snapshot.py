"""A model at one moment: its fit, and what has happened since."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, latest_time
from kinhash.kernels.arrays import Ints
from kinhash.models.catalogue import Catalogue
from kinhash.models.history import joined, read_history
from kinhash.models.overlay import Overlay
from kinhash.models.state import Inputs, Query, State

L = TypeVar("L")


@dataclass(frozen=True, eq=False)
class Snapshot(Generic[L]):
    """A change makes a new snapshot, so a query in flight never sees half of one."""

    state: State[L]
    catalogue: Catalogue
    overlay: Overlay = field(default_factory=Overlay)

    @staticmethod
    def of(state: State[L]) -> Snapshot[L]:
        return Snapshot(state, Catalogue.of(state.data.items, state.inputs.item_table))

    @cached_property
    def histories(self) -> Interactions | None:
        """All events of the users who have had one since the fit."""
        return self.overlay.events()

    @cached_property
    def inputs(self) -> Inputs:
        """What a fit would learn from now."""
        data = self.state.data
        if self.histories is not None:
            data = data.without(self.histories.users).extended(self.histories)
        return replace(self.state.inputs, data=data.ordered, item_table=self.catalogue.table)

    def positions(self, users: Any) -> tuple[Ints, tuple[Query, Ints] | None]:
        """Each id's position in the fit, and `predicting.estimate`'s histories for the ids."""
        fitted = self.state.data.users
        if not self.overlay:
            return fitted.positions(users), None
        distinct, named = Ids.encode(users)
        user = fitted.positions(distinct)[named]
        if (histories := self.overlay.events(distinct)) is None:
            return user, None
        query = Query(fitted.positions(histories.users), histories)
        return user, (query, histories.users.positions(distinct)[named])

    def query(self, user: Any, history: Any = None, basket: Any = None) -> tuple[Query, list[Any]]:
        """Whom to answer, and the ids in the history or basket that the model does not know."""
        data = self.state.data
        users = np.array([-1 if user is None else data.users.position(user)], dtype=np.int32)
        events = None if user is None else self.overlay.history(user)
        if history is None and basket is None:
            if users[0] >= 0 or events is not None:
                return Query(users, events), []
            return self.state.kept(_stranger), []
        if events is None and users[0] >= 0:
            events = self.state.of_users(users)
        given, cart, unknown = read_history(history, basket, data)
        return Query(users, joined(events, given, data.kept(latest_time)), cart, given), unknown


def _stranger(state: State[Any]) -> Query:
    nothing = read_history(None, None, state.data)[0]
    history = joined(None, nothing, state.data.kept(latest_time))
    return Query(np.array([-1], dtype=np.int32), history, None, nothing)

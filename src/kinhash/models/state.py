"""The immutable values that a fitted model consists of."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from kinhash.algorithms.neighbours.received import Neighbours
from kinhash.data.attributes import Attributes
from kinhash.data.averages import Averages
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.data.keeping import Keeping
from kinhash.data.partitions import Files, Partitions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.rounds.releases import Prior
from kinhash.schema import stored

L = TypeVar("L")
R = TypeVar("R")


@stored("data", "user_table", "item_table", "prior", "neighbours", "files")
@dataclass(frozen=True, eq=False)
class Inputs:
    """Everything that a model learns from."""

    data: Interactions
    user_table: Attributes | None = None
    item_table: Attributes | None = None
    prior: Prior | None = None
    neighbours: Neighbours | None = None
    files: Files | None = None  # where the events lie; `data` then holds only their ids

    def aligned(self) -> Inputs:
        """With `data` ordered, over the ids that have events or that another input names."""
        data = self.data if self.files else self.data.settled().trimmed()
        users, items = data.users, data.items
        if self.user_table:
            users = users.union(self.user_table.ids)
        if self.item_table:
            items = items.union(self.item_table.ids)
        for shared in (self.prior, self.neighbours):
            if shared:
                items = items.union(shared.items)
        files = self.files and self.files.moved(data.users, users)
        return replace(self, data=data.over(users, items).ordered, files=files)

    def check_held(self, change: str) -> None:
        """Refuse a change to events that the model only refers to."""
        if self.files:
            raise KinhashError(
                f"cannot {change} a model that refers to partitions; "
                "change the Parquet files, and fit again"
            )

    def without(self, users: Ids) -> Inputs:
        """With no trace of these users. Released totals stay."""
        table = self.user_table and self.user_table.without(users)
        return replace(self, data=self.data.without(users), user_table=table)


@dataclass(frozen=True, eq=False)
class Query:
    """Whom to answer: users as the fit knows them, or with histories that it does not hold."""

    users: Ints  # positions in the model's users; -1 for one who is not among them
    history: Interactions | None = None  # all of these users' events, over the model's items
    basket: Ints | None = None  # the items of a cart, which are also `history`'s last basket
    given: Interactions | None = None  # those of `history`'s events that came with the request

    def take(self, rows: Ints) -> Query:
        """The same for the users at these ascending places in the query."""
        if len(rows) == len(self.users):
            return self
        history = None if self.history is None else self.history.of_users(rows)
        return Query(self.users[rows], history)

    def each(self) -> list[Query]:
        """A query for each of the users."""
        return [self.take(np.array([row])) for row in range(len(self.users))]

    @property
    def is_stranger(self) -> bool:
        """Whether nothing at all is known of this one user."""
        return bool(self.history is not None and self.users[0] < 0 and not len(self.history))


@dataclass(frozen=True, eq=False)
class State(Keeping, Generic[L]):
    """A fit, with what it was made from. It never changes."""

    inputs: Inputs
    averages: Averages
    learned: L

    @property
    def data(self) -> Interactions:
        return self.inputs.data

    def item_averages(self, item: Ints, column: int) -> Floats:
        """Each item's mean value, or for implicit data its share of users. An unknown one is -1."""
        if self.data.schema.kind == "implicit":
            return np.where(item >= 0, self.averages.popularity[item] / len(self.data.users), 0)
        return self.averages.guess(item, column)

    def events(self, query: Query) -> Interactions:
        """The events of a query's users, who are numbered from 0 in the query's order."""
        return self.of_users(query.users) if query.history is None else query.history

    def of_users(self, users: Ints) -> Interactions:
        """The stored events of the users at these ascending positions."""
        files = self.inputs.files
        return files.events(self.data, users) if files else self.data.of_users(users)

    def by_part(
        self, work: Callable[[State[L], Ints], R], executor: Executor | None = None
    ) -> list[R]:
        """`work(state, users)` for each part of the users, with a state that holds their events."""
        if self.inputs.files is None:
            return [work(self, np.arange(len(self.data.users), dtype=np.int32))]
        partitions = Partitions(self.inputs.files, self.data, executor)
        try:
            return list(partitions.map(_on_part, self, work))
        finally:
            partitions.release()

    def rows(self, query: Query) -> Pairs:
        """The rows of a query's users."""
        if query.history is not None or self.inputs.files:
            return self.events(query).pairs
        return self.data.pairs.of_users(query.users)


def _on_part(part: Interactions, state: State[L], work: Callable[[State[L], Ints], R]) -> R:
    users = state.data.users
    inputs = replace(state.inputs, data=part.over(users).ordered, files=None)
    return work(replace(state, inputs=inputs), users.positions(part.users))

"""A platform's events. `ordering`, `repeats` and `returns` hold the rules for their arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from kinhash.caching import cached_property
from kinhash.data import ordering, repeats
from kinhash.data.ids import Ids
from kinhash.data.keeping import Keeping
from kinhash.data.returns import kept_after_returns
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.sparse import Pairs, gather_rows
from kinhash.schema import stored

if TYPE_CHECKING:
    import polars as pl

Kind: TypeAlias = Literal["ratings", "implicit", "qos"]
Better: TypeAlias = Literal["lower", "higher"]
R = TypeVar("R")

_COLUMNS = ("user", "item", "values", "time", "order", "sequence", "is_return")


@stored("kind", "names", "better", "headings", "reading", "weights", "timeout", "timed", "bounds")
@dataclass(frozen=True)
class Schema:
    """What the values mean: their kind, and each column's name and better direction."""

    kind: Kind
    names: tuple[str, ...] = ("value",)
    better: tuple[Better, ...] = ("higher",)
    # The source's columns of users, items and times, and then those that were passed over.
    headings: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # The options of `read` that later rows are read with too, as JSON.
    reading: str = field(default="{}", compare=False, repr=False)
    # The weight of each type of event, as `events=` gave it.
    weights: dict[str, float] = field(default_factory=dict, compare=False, repr=False)
    # A call whose value in the column `timed` reached this was cut off.
    timeout: float | None = field(default=None, compare=False, repr=False)
    timed: int = field(default=0, compare=False, repr=False)
    # Each value's least and greatest, to which `pairs` clips. `outliers.bounded` sets them.
    bounds: tuple[tuple[float, float], ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.kind} ({', '.join(self.names)})"

    def timeout_of(self, column: int) -> float:
        """The value at which a column's calls were cut off, or infinity."""
        return self.timeout if self.timeout and column == self.timed else np.inf


class Shards(Protocol):
    """Events in parts that each hold whole users: `Interactions`, or partitions on workers."""

    @property
    def users(self) -> Ids: ...

    @property
    def items(self) -> Ids: ...

    @property
    def schema(self) -> Schema: ...

    def map(self, work: Callable[..., R], *arguments: Any) -> Iterator[R]:
        """Yield `work(part, *arguments)` for each part, in a fixed order.

        A part is an ordered `Interactions` with its own users and all of the items. `work` is a
        module-level function without side effects, since a worker may have to repeat it.
        """


@stored("users", "items", "schema", "returns", *_COLUMNS)
@dataclass(frozen=True, eq=False, repr=False)
class Interactions(Keeping):
    """Events, each a user, an item, one or more values and perhaps a time. `read` makes them.

    `users` and `items` may hold ids without events. A negative QoS value is a failed call. A
    negative weight in implicit data means seen and unwanted, and a rating of NaN seen and unrated.

    Returns are no events: they have been taken off the purchases that they cancel. `log` gives the
    rows as they came, which is the form to store, to split by time or to map to other ids, and
    `settled` turns a log into events again.
    """

    users: Ids
    items: Ids
    user: Ints  # int32 (events,), positions in `users`
    item: Ints  # int32 (events,)
    values: Floats  # float64 (events, value columns); NaN where a column is empty
    schema: Schema
    time: Floats | None = None  # float64 (events,), seconds since 1970; NaN where undated
    order: Array | None = None  # uint64 (events,), a hash of the order's id; 0 where it has none
    sequence: Ints | None = None  # int64 (events,), rises from each basket to its user's next
    is_return: Mask | None = None  # (events,), only in a log; a return's value is negative
    # The log of each pair that has a return, with ids of its own.
    returns: Interactions | None = None

    @staticmethod
    def empty(schema: Schema) -> Interactions:
        """No events, users or items."""
        nobody, none = Ids(np.empty(0, dtype=np.int64)), np.empty(0, dtype=np.int32)
        return Interactions(nobody, nobody, none, none, np.empty((0, len(schema.names))), schema)

    def __len__(self) -> int:
        return len(self.user)

    def __repr__(self) -> str:
        sizes = f"{len(self):,} events, {len(self.users):,} users, {len(self.items):,} items"
        return f"<Interactions: {self.schema}, {sizes}>"

    @property
    def times(self) -> Floats:
        """`time`, with NaN throughout where no event has one."""
        return np.full(len(self), np.nan) if self.time is None else self.time

    def to_frame(self) -> pl.DataFrame:
        """The events as a Polars frame of `user`, `item`, each value and, if dated, `time` (UTC).

        Implicit events that each count 1 have no value column, so they read back as implicit.
        Where there are orders, `order` numbers them, and a guest's `user` is null.
        """
        import polars as pl

        columns = {"user": self.users.column(self.user), "item": self.items.column(self.item)}
        if self.schema.kind != "implicit" or (self.values != 1).any():
            for name, values in zip(self.schema.names, self.values.T, strict=True):
                columns[name] = pl.Series(values, nan_to_null=True)
        if self.time is not None:
            micros = pl.Series((self.time * 1e6).round(), nan_to_null=True)
            columns["time"] = micros.cast(pl.Int64).cast(pl.Datetime("us"))
        if self.order is not None:
            columns["order"] = pl.Series(self.order).replace(0, None)
        return pl.DataFrame(columns)

    def map(self, work: Callable[..., R], *arguments: Any) -> Iterator[R]:
        """Serve as `Shards` with a single part."""
        yield work(self.ordered, *arguments)

    def take(self, events: Mask | Ints) -> Interactions:
        """Some of the events, without the record of returns. Ids keep their positions."""
        return self._rows(events, returns=None)

    def _rows(self, events: Mask | Ints, **changes: Any) -> Interactions:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        taken = {name: column[events] for name, column in columns.items() if column is not None}
        return replace(self, **taken | changes)

    def of_users(self, users: Ints) -> Interactions:
        """The ordered events of the users at these positions, with all of the items."""
        users = np.sort(users)
        ordered, ids = self.ordered, self.users.take(users)
        starts, events = gather_rows(ordered.starts, users)
        user = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(starts))
        if (returns := ordered.returns) is not None:
            at = returns.users.positions(ids)
            rows = gather_rows(returns._user_starts, np.sort(at[at >= 0]))[1]
            returns = returns.take(rows).trimmed() if len(rows) else None
        theirs = ordered._rows(events, users=ids, user=user, returns=returns)
        if "steps" in vars(ordered):
            vars(theirs)["steps"] = ordered.steps[events]
        return theirs.known_ordered()

    @property
    def recorded_users(self) -> Ids:
        """`users`, and those of whom only returns and returned purchases are left."""
        return self.users if self.returns is None else self.users.union(self.returns.users)

    def without(self, users: Ids) -> Interactions:
        """With no row of these users, returns included. Ids keep their positions."""
        returns = None if self.returns is None else self.returns.without(users).trimmed()
        stays = ~np.isin(np.arange(len(self.users)), self.users.positions(users))
        return self._rows(stays[self.user], returns=returns or None)

    def without_guests(self) -> Interactions:
        """The customers' events, with no guest among the ids."""
        guests = self.users.guests
        return self.over(self.users.take(~guests)) if guests.any() else self

    def trimmed(self) -> Interactions:
        """Without the ids that have no event. Always a new object, so `kept` is not shared."""
        used = _used(self.users, self.user), _used(self.items, self.item)
        return self.with_schema(self.schema)._renumbered(*used)

    def over(self, users: Ids | None = None, items: Ids | None = None) -> Interactions:
        """The same events under other ids. Those of users or items not among them are dropped."""
        moved = self._renumbered(users, items)
        if self.returns is None or moved is self:
            return moved
        lost = self.users.without(moved.users), self.items.without(moved.items)
        rest = self.returns.users.without(lost[0]), self.returns.items.without(lost[1])
        returns = self.returns.over(*rest).trimmed() if any(lost) else self.returns
        return moved if returns is self.returns else replace(moved, returns=returns or None)

    def _renumbered(self, users: Ids | None, items: Ids | None) -> Interactions:
        changes: dict[str, Any] = {}
        keeps_order = True  # Ids are sorted, so only another spelling of one can upset it.
        for name, old, new in (("user", self.users, users), ("item", self.items, items)):
            if new is not None and new is not old:
                at = new.positions(old)
                changes |= {f"{name}s": new, name: at[getattr(self, name)]}
                keeps_order &= bool((np.diff(at[at >= 0]) > 0).all())
        if not changes:
            return self
        moved = replace(self, **changes)
        if min(moved.user.min(initial=0), moved.item.min(initial=0)) < 0:
            moved = moved._rows((moved.user >= 0) & (moved.item >= 0))
        elif keeps_order and "users" not in changes and "pairs" in vars(self) and self._is_ordered:
            item = moved.item if len(self.pairs) == len(self) else moved.item[self.pair_starts]
            vars(moved)["pairs"] = replace(self.pairs, item=item, item_count=len(moved.items))
        return moved.known_ordered() if keeps_order and self._is_ordered else moved

    def with_schema(self, schema: Schema) -> Interactions:
        """`replace`, after which ordered events need no sorting again."""
        changed = replace(self, schema=schema)
        return changed.known_ordered() if self._is_ordered else changed

    def known_ordered(self) -> Interactions:
        """These events, which the caller knows to be `ordered`, as those of a model file are."""
        self.__dict__["_reordered"] = None
        return self

    @property
    def _is_ordered(self) -> bool:
        """Whether the events are already known to be `ordered`."""
        return vars(self).get("_reordered", self) is None

    def extended(self, later: Interactions) -> Interactions:
        """These events followed by later ones, over the ids of both, with returns settled."""
        ours, theirs = self.schema, later.schema
        if len(theirs.names) == len(ours.names) == 1:
            theirs = replace(theirs, names=ours.names)
        if theirs != ours:
            raise KinhashError(
                f"cannot add {later.schema} data to {ours} data; read both with the same "
                "kind=, value= and better="
            )
        both = self.followed_by([later])
        if both.is_return is None:
            return both
        both = both.settled()
        users, items = _used(both.users, both.user), _used(both.items, both.item)
        return both._renumbered(self.users.union(users), self.items.union(items))

    def followed_by(self, later: list[Interactions]) -> Interactions:
        """The rows of several parts with this schema as one log, over the ids of all."""
        logs = [part.log() for part in (self, *later)]
        users = Ids.union(*(log.users for log in logs))
        items = Ids.union(*(log.items for log in logs))
        parts = [log.over(users, items) for log in logs]
        sequences = [(part.user, part.sequence) for part in parts]
        return replace(
            parts[0],
            user=np.concatenate([part.user for part in parts]),
            item=np.concatenate([part.item for part in parts]),
            values=np.concatenate([part.values for part in parts]),
            time=_joined(parts, "time", np.nan),
            order=_joined(parts, "order", np.uint64(0)),
            sequence=ordering.joined(sequences, len(users)),
            is_return=_joined(parts, "is_return", False),
        )

    def log(self) -> Interactions:
        """The rows as they came: each return, and each purchase in full. Ids may be added."""
        if self.returns is None:
            return self
        users, items = self.recorded_users, self.items.union(self.returns.items)
        events = replace(self, returns=None).over(users, items)
        returns = self.returns.over(users, items)
        events = events.take(~np.isin(events._keys(), returns._keys()))
        both = events.followed_by([returns])
        if events.sequence is None or returns.sequence is None:
            return both
        return replace(both, sequence=np.concatenate([events.sequence, returns.sequence]))

    def settled(self) -> Interactions:
        """A log's events: each return cancels that user's latest earlier purchases of the item.

        A return that finds none does nothing. Ids keep their positions.
        """
        if self.is_return is None:
            return self
        keys = self._keys()
        touched = np.isin(keys, keys[self.is_return])
        if not touched.any():
            return replace(self, is_return=None)
        rows = np.flatnonzero(touched)
        rows = rows[self.take(rows)._sorted_rows()]
        record = self.take(rows)
        values, stays = self.values.copy(), ~touched
        values[rows, 0] = kept_after_returns(keys[rows], values[rows, 0], self.is_return[rows])
        stays[rows] = values[rows, 0] != 0
        return self._rows(stays, values=values[stays], is_return=None, returns=record.trimmed())

    @property
    def ordered(self) -> Interactions:
        """Settled, and sorted by user, item and time. A timed event given twice is kept once."""
        return self if self._reordered is None else self._reordered

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the events are in order, and each of another pair."""
        user, item = self.user, self.item
        rising = (user[1:] > user[:-1]) | (item[1:] > item[:-1])
        return bool(rising.all() and (user[1:] >= user[:-1]).all())

    @cached_property
    def _reordered(self) -> Interactions | None:
        if self.is_return is not None:
            return self.settled().ordered
        return None if self._is_plain else self._rows(self._sorted_rows()).known_ordered()

    def _sorted_rows(self) -> Ints:
        """The rows by user, item and time, with no second copy of a dated one."""
        keys = self._keys()
        rows = ordering.stable_order(keys)
        if self.time is None or not len(at := ordering.repeated(keys[rows])):
            return rows
        pair = keys[rows[at]]
        if ((np.diff(self.time[rows[at]]) > 0) | (np.diff(pair) != 0)).all():
            return rows  # as with a log that is written as things happen
        again = self.take(rows[at])
        twice = ordering.given_twice(pair, again.times, again.values, again.order)
        if self.returns is not None and twice.any():  # A part return can make two lines alike.
            twice &= ~np.isin(pair, self.returns.over(self.users, self.items)._keys())
        by_time = ordering.by_time(pair, again.times, again.is_return)
        rows[at] = rows[at[by_time]]
        return np.delete(rows, at[twice[by_time]])

    def _keys(self) -> Ints:
        """A number for each event's pair."""
        return self.user.astype(np.int64) * len(self.items) + self.item

    @property
    def starts(self) -> Ints:
        """Where each user's events begin in `ordered`, and where the last user's end."""
        return self.ordered._user_starts

    @cached_property
    def _user_starts(self) -> Ints:
        return np.searchsorted(self.user, np.arange(len(self.users) + 1, dtype=np.int32))

    @cached_property
    def pair_starts(self) -> Ints:
        """Where each pair's events begin in `ordered`."""
        return np.flatnonzero(np.diff(self.ordered._keys(), prepend=-1))

    def by_event(self, by_pair: Array) -> Array:
        """Each pair's entry, repeated for its events in `ordered`."""
        return np.repeat(by_pair, np.diff(self.pair_starts, append=len(self.ordered)))

    @cached_property
    def pairs(self) -> Pairs:
        """One entry a pair: the latest rating, the sum of counts, or the mean of answered calls.

        A sum of 0 or less means unwanted.
        """
        if self.ordered is not self:
            return self.ordered.pairs
        values = self.values
        if self.schema.kind == "qos":
            values = np.where(values < 0, np.nan, values)
        if self.schema.bounds:
            values = values.clip(*np.transpose(self.schema.bounds))
        if self._is_plain:
            return Pairs(self.starts, self.item, values, len(self.items))
        first = self.pair_starts
        values = repeats.combined(self.schema.kind, values, first)
        return Pairs(np.searchsorted(first, self.starts), self.item[first], values, len(self.items))

    def wanted(self) -> Interactions:
        """The ordered events, without negative weights and without the pairs left unwanted."""
        events = self.ordered
        if self.schema.kind != "implicit" or events.values.min(initial=1) > 0:
            return events
        return events.take((events.values[:, 0] > 0) & events.by_event(self.pairs.values[:, 0] > 0))

    @property
    def has_order(self) -> bool:
        """Whether anything says which events came first: times, or lists or orders without them."""
        return self.time is not None or self.sequence is not None

    @cached_property
    def steps(self) -> Ints:
        """Each event's basket, counted from 0 in its user's history (int32).

        A basket is the rows of one order, or else those with one time, or one place in a list.
        Undated baskets come before dated ones. A user's steps depend on their own rows alone.
        """
        if not self.has_order or not len(self):
            return np.zeros(len(self), dtype=np.int32)
        return ordering.steps(self.user, self.times, self.sequence, self.order)


def _joined(parts: list[Interactions], name: str, filler: Any) -> Any:
    """A column that some parts may lack, or None if all do."""
    columns = [getattr(part, name) for part in parts]
    if all(column is None for column in columns):
        return None
    filled = zip(parts, columns, strict=True)
    return np.concatenate([np.full(len(p), filler) if c is None else c for p, c in filled])


def _used(ids: Ids, positions: Ints) -> Ids:
    seen = np.zeros(len(ids), dtype=bool)
    seen[positions] = True
    return ids if seen.all() else ids.take(seen)


def latest_time(data: Shards) -> float:
    """Of any event. Minus infinity if none is dated."""
    return max(data.map(_latest))


def _latest(part: Interactions) -> float:
    return -np.inf if part.time is None else float(np.fmax.reduce(part.time, initial=-np.inf))

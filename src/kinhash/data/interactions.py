"""A platform's events, and the rules that combine repeated ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from kinhash.data.ids import Ids, mix
from kinhash.data.keeping import Keeping
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.sparse import Pairs, gather_rows
from kinhash.schema import stored

if TYPE_CHECKING:
    import polars as pl

Kind: TypeAlias = Literal["ratings", "implicit", "qos"]
Better: TypeAlias = Literal["lower", "higher"]
R = TypeVar("R")

# What `Interactions.pairs` does with the events of one pair, in words.
REPEATS = {
    "ratings": "the latest rating counts",
    "implicit": "their counts add",
    "qos": "answered calls are averaged",
}


@stored("kind", "names", "better", "headings")
@dataclass(frozen=True)
class Schema:
    """What the values mean: their kind, and each column's name and better direction."""

    kind: Kind
    names: tuple[str, ...] = ("value",)
    better: tuple[Better, ...] = ("higher",)
    # The source's columns of users, items and times, and then those that were passed over.
    headings: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.kind} ({', '.join(self.names)})"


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


@stored("users", "items", "user", "item", "values", "schema", "time")
@dataclass(frozen=True, eq=False, repr=False)
class Interactions(Keeping):
    """Events, each a user, an item, one or more values and perhaps a time. `read` makes them.

    `users` and `items` may hold ids without events. A negative QoS value is a failed call.
    """

    users: Ids
    items: Ids
    user: Ints  # int32 (events,), positions in `users`
    item: Ints  # int32 (events,)
    values: Floats  # float64 (events, value columns); NaN where a column is empty
    schema: Schema
    time: Floats | None = None  # float64 (events,), seconds since 1970; NaN where undated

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
        """
        import polars as pl

        columns = {"user": self.users.column(self.user), "item": self.items.column(self.item)}
        if self.schema.kind != "implicit" or (self.values != 1).any():
            for name, values in zip(self.schema.names, self.values.T, strict=True):
                columns[name] = pl.Series(values, nan_to_null=True)
        if self.time is not None:
            micros = pl.Series((self.time * 1e6).round(), nan_to_null=True)
            columns["time"] = micros.cast(pl.Int64).cast(pl.Datetime("us"))
        return pl.DataFrame(columns)

    def map(self, work: Callable[..., R], *arguments: Any) -> Iterator[R]:
        """Serve as `Shards` with a single part."""
        yield work(self.ordered, *arguments)

    def release(self) -> None:
        """Free what `kept` holds."""
        self.__dict__.pop("_kept", None)

    def take(self, events: Mask | Ints) -> Interactions:
        """Some of the events. Users and items keep their positions."""
        time = None if self.time is None else self.time[events]
        user, item, values = self.user[events], self.item[events], self.values[events]
        return replace(self, user=user, item=item, values=values, time=time)

    def of_users(self, users: Ints) -> Interactions:
        """The ordered events of the users at these ascending positions, with all of the items."""
        starts, events = gather_rows(self.ordered.starts, users)
        user = np.repeat(np.arange(len(users), dtype=np.int32), np.diff(starts))
        return replace(self.ordered.take(events), users=self.users.take(users), user=user)

    def trimmed(self) -> Interactions:
        """Without the ids that have no event. Always a new object, so `kept` is not shared."""
        return replace(self).over(_used(self.users, self.user), _used(self.items, self.item))

    def over(self, users: Ids | None = None, items: Ids | None = None) -> Interactions:
        """The same events under other ids. Those of users or items not among them are dropped."""
        moved = self
        if users is not None and users is not self.users:
            moved = replace(moved, users=users, user=users.positions(self.users)[self.user])
        if items is not None and items is not self.items:
            moved = replace(moved, items=items, item=items.positions(self.items)[self.item])
        if moved is self or min(moved.user.min(initial=0), moved.item.min(initial=0)) >= 0:
            return moved
        return moved.take((moved.user >= 0) & (moved.item >= 0))

    def extended(self, later: Interactions) -> Interactions:
        """These events followed by later ones, over the ids of both."""
        ours, theirs = self.schema, later.schema
        if len(theirs.names) == len(ours.names) == 1:
            theirs = replace(theirs, names=ours.names)
        if theirs != ours:
            raise KinhashError(
                f"cannot add {later.schema} data to {ours} data; read both with the same "
                "kind=, value= and better="
            )
        users, items = self.users.union(later.users), self.items.union(later.items)
        return self.over(users, items).followed_by([later.over(users, items)])

    def followed_by(self, later: list[Interactions]) -> Interactions:
        """`extended`, for events that have these very ids and this schema."""
        parts = [self, *later]
        dated = any(part.time is not None for part in parts)
        return replace(
            self,
            user=np.concatenate([part.user for part in parts]),
            item=np.concatenate([part.item for part in parts]),
            values=np.concatenate([part.values for part in parts]),
            time=np.concatenate([part.times for part in parts]) if dated else None,
        )

    @property
    def ordered(self) -> Interactions:
        """Sorted by user, item and time, with a timed event that was given twice kept once."""
        return self if self._reordered is None else self._reordered

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the events are in order, and each of another pair."""
        user, item = self.user, self.item
        rising = (user[1:] > user[:-1]) | (item[1:] > item[:-1])
        return bool(rising.all() and (user[1:] >= user[:-1]).all())

    @cached_property
    def _reordered(self) -> Interactions | None:
        if self._is_plain:
            return None
        keys = self._keys()
        order = _stable_order(keys)
        if self.time is not None:
            order = self._by_time(order, keys[order], self.time)
        ordered = self.take(order)
        ordered.__dict__["_reordered"] = None
        return ordered

    def _keys(self) -> Ints:
        return self.user.astype(np.int64) * len(self.items) + self.item

    def _by_time(self, order: Ints, keys: Ints, time: Floats) -> Ints:
        """Reorder each repeated pair by time, or leave it as it came if any event is undated."""
        same = keys[1:] == keys[:-1]
        at = np.flatnonzero(np.append(same, False) | np.insert(same, 0, False))
        if not len(at):
            return order
        events, keys = order[at], keys[at]
        time = time[events]
        undated = np.isin(keys, keys[np.isnan(time)])
        order[at] = events[np.lexsort((np.where(undated, 0, time), keys))]
        values = np.nan_to_num(self.values[events], nan=np.inf)
        alike = np.lexsort((*values.T, time, keys))
        twice = (np.diff(keys[alike]) == 0) & (np.diff(time[alike]) == 0)
        twice &= (values[alike[1:]] == values[alike[:-1]]).all(axis=1)
        keep = np.ones(len(order), dtype=bool)
        keep[events[alike[1:][twice]]] = False
        return order[keep[order]]

    @cached_property
    def starts(self) -> Ints:
        """Where each user's events begin in `ordered`, and where the last user's end."""
        return np.searchsorted(self.ordered.user, np.arange(len(self.users) + 1, dtype=np.int32))

    @cached_property
    def pair_starts(self) -> Ints:
        """Where each pair's events begin in `ordered`."""
        return np.flatnonzero(np.diff(self.ordered._keys(), prepend=-1))

    def by_event(self, by_pair: Array) -> Array:
        """Each pair's entry, repeated for its events in `ordered`."""
        return np.repeat(by_pair, np.diff(self.pair_starts, append=len(self.ordered)))

    @cached_property
    def pairs(self) -> Pairs:
        """One entry a pair: the latest rating, the sum of counts, or the mean of answered calls."""
        if self._reordered is not None:
            return self._reordered.pairs
        values = self.values
        if self.schema.kind == "qos":
            values = np.where(values < 0, np.nan, values)
        if self._is_plain:
            return Pairs(self.starts, self.item, values, len(self.items))
        first, present = self.pair_starts, ~np.isnan(values)
        if self.schema.kind == "ratings":
            last = np.maximum.reduceat(present * np.arange(len(self))[:, None], first)
            values = np.take_along_axis(values, np.maximum(last, first[:, None]), axis=0)
        else:
            values = np.add.reduceat(np.where(present, values, 0), first)
        if self.schema.kind == "qos":
            counts = np.add.reduceat(present, first, dtype=np.int64)
            values = values / np.where(counts > 0, counts, np.nan)
        return Pairs(np.searchsorted(first, self.starts), self.item[first], values, len(self.items))


def fingerprints(events: Interactions) -> Array:
    """64 bits for each event, which follow from its ids, values and time."""
    prints = mix(events.users.hashes)[events.user] ^ events.items.hashes[events.item]
    for column in (*events.values.T, events.times):
        # Each number has one pattern of bits: NaN becomes infinity, and adding 0 mends -0.
        prints = mix(mix(prints) ^ (np.where(np.isnan(column), np.inf, column) + 0.0).view("u8"))
    return prints


def _used(ids: Ids, positions: Ints) -> Ids:
    seen = np.zeros(len(ids), dtype=bool)
    seen[positions] = True
    return ids if seen.all() else ids.take(seen)


def latest_time(data: Shards) -> float:
    """Of any event. Minus infinity if none is dated."""
    return max(data.map(_latest))


def _latest(part: Interactions) -> float:
    return -np.inf if part.time is None else float(np.fmax.reduce(part.time, initial=-np.inf))


def _stable_order(keys: Ints) -> Ints:
    bits = len(keys).bit_length()
    if np.count_nonzero(keys[1:] < keys[:-1]) < len(keys) // 16 or keys.max() >> (63 - bits):
        return np.argsort(keys, kind="stable")
    # Sorting numbers is several times faster than sorting positions, so each key carries its own.
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1)

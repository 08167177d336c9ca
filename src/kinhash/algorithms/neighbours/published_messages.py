"""What members send in the papers' protocols, and the checks that it passes on arrival.

Kernels do not check bounds, so nothing from a peer reaches one unchecked.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from kinhash.algorithms.neighbours.received import ReceivedRows
from kinhash.algorithms.neighbours.refining import LARGEST
from kinhash.data.ids import Ids
from kinhash.data.packing import unpack
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Array, Floats
from kinhash.schema import stored

T = TypeVar("T")

VERSION = 1


@stored("version", "terms", "memory", "pairs")
@dataclass(frozen=True)
class Hello:
    """Opens a sync."""

    version: int
    terms: str  # a digest of the search, the catalogue and the members
    memory: str  # a digest of the index that the sender holds from the last sync
    pairs: int


@stored("own")
@dataclass(frozen=True, eq=False)
class Sum:
    """A platform's part in one of the sums of `refine=True`."""

    own: Floats


@stored("users", "entries")
@dataclass(frozen=True, eq=False)
class Entries:
    """Users and their index entries: distances for "lsh", packed codes for "simhash"."""

    users: Ids
    entries: Array


@stored("changed", "removed")
@dataclass(frozen=True, eq=False)
class Index:
    """How a platform's index differs from the last sync's, for each value column."""

    changed: tuple[Entries, ...]
    removed: tuple[Ids, ...]


@stored("users")
@dataclass(frozen=True, eq=False)
class Ask:
    """The recipient's users whose rows the sender needs."""

    users: Ids


Answer = ReceivedRows


def read_hello(sender: str, payload: bytes, own: Hello) -> Hello:
    hello = _read(Hello, sender, payload)
    if hello.version != VERSION:
        raise KinhashError(
            f"{sender} speaks version {hello.version} of the papers' protocol, and this kinhash "
            f"speaks {VERSION}; upgrade the older one"
        )
    if hello.terms != own.terms:
        raise KinhashError(
            f"{sender} hashes with another seed, size, catalogue or list of members, so the "
            "indexes cannot mix; compare your agreements"
        )
    return hello


def read_sum(sender: str, payload: bytes, own: Floats) -> Floats:
    theirs = _read(Sum, sender, payload).own
    _require(_like(theirs, own.dtype, own.shape) and _tame(theirs), sender, "a sum does not fit")
    return theirs


def read_index(sender: str, payload: bytes, own: Index) -> Index:
    index = _read(Index, sender, payload)
    columns = len(index.changed) == len(index.removed) == len(own.changed)
    _require(columns, sender, "its index is for other values")
    for theirs, removed, ours in zip(index.changed, index.removed, own.changed, strict=True):
        _require(_sound(theirs.users) and _sound(removed), sender, "its ids are out of order")
        shape = (len(theirs.users), *ours.entries.shape[1:])
        fits = _like(theirs.entries, ours.entries.dtype, shape) and _tame(theirs.entries)
        _require(fits, sender, "its index entries do not fit")
    return index


def read_ask(sender: str, payload: bytes, published: Ids) -> Ids:
    users = _read(Ask, sender, payload).users
    _require(_sound(users), sender, "its ids are out of order")
    _require((published.positions(users) >= 0).all(), sender, "it asks for users not in the index")
    return users


def read_answer(sender: str, payload: bytes, asked: Ids, items: int, columns: int) -> Answer:
    answer = _read(Answer, sender, payload)
    _require(_sound(answer.users) and answer.users == asked, sender, "it answers for other users")
    rows, count = answer.rows, answer.rows.item.size
    shaped = (
        _like(rows.starts, np.int64, (len(asked) + 1,))
        and _like(rows.item, np.int32, (count,))
        and _like(rows.values, np.float64, (count, columns))
        and (rows.starts[0], rows.starts[-1], rows.item_count) == (0, count, items)
        and (rows.starts[1:] >= rows.starts[:-1]).all()
    )
    _require(shaped, sender, "its rows have the wrong shape")
    ascending = (np.diff(rows.item) > 0) | (np.diff(rows.user) > 0)
    listed = ascending.all() and ((rows.item >= 0) & (rows.item < items)).all()
    _require(listed, sender, "its rows do not follow the catalogue")
    _require(_tame(rows.values[~np.isnan(rows.values)]), sender, "its values are out of bounds")
    return answer


def _read(shape: type[T], sender: str, payload: bytes) -> T:
    try:
        return unpack(shape, payload)
    except ValueError as error:
        raise _refusal(sender, str(error)) from error


def _require(holds: object, sender: str, fault: str) -> None:
    if not holds:
        raise _refusal(sender, fault)


def _refusal(sender: str, fault: str) -> KinhashError:
    return KinhashError(f"{sender} sent a message that cannot be used: {fault}; tell its operator")


def _like(array: Array, dtype: object, shape: tuple[int, ...]) -> bool:
    return bool(array.dtype == dtype and array.shape == shape)


def _tame(array: Array) -> bool:
    return bool((np.abs(array) <= LARGEST).all())


def _sound(ids: Ids) -> bool:
    """Whether ids are what `Ids` promises: distinct, sorted, and whole numbers or text."""
    values = ids.values
    if values.ndim != 1:
        return False
    if ids.numeric:
        return values.dtype == np.int64 and bool((np.diff(values.clip(-1), prepend=-1) > 0).all())
    if not set(map(type, values)) <= {int, str}:
        return False
    keys = [(len(text), text) for text in ids.texts]
    # JSON can carry half of a surrogate pair, which is not text.
    text = "".join(ids.texts)
    return keys == sorted(set(keys)) and text.encode(errors="replace").decode() == text

"""What a federation has released, as typed values and as they are stored."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.keeping import Keeping
from kinhash.kernels.arrays import Array, Floats, scattered
from kinhash.schema import stored


@stored("low", "high", "logarithmic")
@dataclass(frozen=True)
class Scale:
    """Maps a value's public range onto [-1, 1]: linearly for ratings, by logarithm for QoS."""

    low: float
    high: float
    logarithmic: bool

    @property
    def _shift(self) -> float:
        # Keeps a measured 0 finite, and follows the range's unit.
        return max(0.0, self.high * 1e-4 - self.low)

    def _bent(self, values: Floats) -> Floats:
        return np.log(values + self._shift) if self.logarithmic else values

    def to_unit(self, values: Floats) -> Floats:
        """Clamp values to the range and map them. NaN stays."""
        low, high = self._bent(np.array([self.low, self.high]))
        return (2 * self._bent(values.clip(self.low, self.high)) - low - high) / (high - low)

    def from_unit(self, unit: Floats) -> Floats:
        """The inverse of `to_unit`."""
        low, high = self._bent(np.array([self.low, self.high]))
        bent: Floats = (unit * (high - low) + low + high) / 2
        return np.exp(bent) - self._shift if self.logarithmic else bent


@dataclass(frozen=True, eq=False)
class Total:
    """One statistic of one round: the sum over users of (row) x (key), by item id."""

    items: Ids
    total: Floats  # float64 (items, key width); a user at the clipping bound adds norm 1
    variance: float  # of the noise in each entry of `total`; 0 for exact sums
    users: float  # the released number of users in this total's sync
    sync: int

    def by(self, items: Ids, rows: Array | None = None) -> Array:
        """`total`, or another array with a row for each item, for other items. Zero if absent."""
        rows = self.total if rows is None else rows
        at = items.positions(self.items)
        return scattered(rows[at >= 0], at[at >= 0], len(items))

    def _numbers(self) -> tuple[Ids, Floats, float, float, int]:
        return self.items, self.total, self.variance, self.users, self.sync


@stored("items", "total", "variance", "users", "sync", name="_name", basis="_arrays")
@dataclass(frozen=True, eq=False)
class StoredRelease(Total):
    """A release as ledgers and model files hold it. It is kept whole even if no type reads it."""

    _name: str
    _arrays: dict[str, Array]


class Release(Total):
    """A total that lasts. Each method defines its releases as subclasses.

    A subclass's own fields are the public values from which rows and keys were made. Its stored
    schema is `stored_as`, a name that holds the whole numbers in braces, and `stored_arrays`, the
    other fields by their stored keys. Those are arrays or numbers.
    """

    stored_as: ClassVar[str]
    stored_arrays: ClassVar[dict[str, str]] = {}

    def stored(self) -> StoredRelease:
        name = self.stored_as.format_map(vars(self))
        return StoredRelease(*self._numbers(), name, self._to_arrays())

    def _to_arrays(self) -> dict[str, Array]:
        return {key: np.asarray(getattr(self, name)) for key, name in self.stored_arrays.items()}

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        found = {name: arrays[key] for key, name in cls.stored_arrays.items()}
        return {name: array if array.ndim else array.item() for name, array in found.items()}


@dataclass(frozen=True, eq=False)
class StepRelease(Release):
    """A release for one value column, from one of the steps that a sync takes for it."""

    column: int
    step: int


R = TypeVar("R", bound=Release)


@stored("items", "scales", "releases")
@dataclass(frozen=True, eq=False)
class Prior(Keeping):
    """Every release so far, oldest first, with the public terms needed to read them."""

    items: Ids  # the catalogue
    scales: tuple[Scale, ...]  # of each value column; none for implicit data
    releases: tuple[StoredRelease, ...] = ()

    def of(self, kind: type[R], **wanted: object) -> list[R]:
        """The releases of one type, oldest first, whose fields have the `wanted` values."""
        pattern, found = re.sub(r"{(\w+)}", r"(?P<\1>\\d+)", kind.stored_as), []
        for release in self.releases:
            if match := re.fullmatch(pattern, release._name):
                numbers = {name: int(text) for name, text in match.groupdict().items()}
                fields = numbers | kind._from_arrays(release._arrays)
                found.append(cast(Any, kind)(*release._numbers(), **fields))
        return [one for one in found if all(getattr(one, k) == v for k, v in wanted.items())]

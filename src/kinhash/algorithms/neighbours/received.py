"""Rows of similar users, as the papers' protocols hand them to a model."""

from __future__ import annotations

from dataclasses import dataclass

from kinhash.data.ids import Ids
from kinhash.data.interactions import Kind
from kinhash.kernels.arrays import Floats, Mask
from kinhash.kernels.sparse import Pairs
from kinhash.schema import stored


@stored("kind", "low", "high", "mean", "spread", "item_bias")
@dataclass(frozen=True, eq=False)
class Centring:
    """What `refine=True` takes out of one value before it hashes or averages rows."""

    kind: Kind
    low: float  # QoS values are raised to this, which is above 0, and their logarithm is taken
    high: float
    mean: float
    spread: float
    item_bias: Floats  # (items,), in spreads


@stored("hashed", "norms", "centring", "directions")
@dataclass(frozen=True, eq=False)
class Basis:
    """All that is fixed when one value is first hashed. Indexes mix only under equal bases."""

    hashed: Mask  # (items,); in a federation, items outside the catalogue stay out of the hash
    norms: Floats  # of each hyperplane; their number is the code's length
    centring: Centring | None = None  # this and the next come with `refine=True`
    directions: Floats | None = None  # (items, rank), which the refined hyperplanes span


@stored("users", "rows")
@dataclass(frozen=True, eq=False)
class ReceivedRows:
    """Some of one platform's users, and their rows over the catalogue."""

    users: Ids
    rows: Pairs


@stored("items", "search", "bases", "home", "received")
@dataclass(frozen=True, eq=False)
class Neighbours:
    """What a platform has learned of other platforms' users.

    A search among its own users and these finds, for each user who took part, the same neighbours
    as a search among all platforms' users.
    """

    items: Ids  # the catalogue
    search: str  # the method, seed and sizes with which the neighbours were found
    bases: tuple[Basis, ...]  # for each value column
    home: str  # this platform's name
    received: dict[str, ReceivedRows]  # by platform

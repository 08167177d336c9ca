"""The public terms that a method may plan its rounds from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from kinhash.data.ids import Ids
from kinhash.data.interactions import Kind
from kinhash.rounds.releases import Scale


class Terms(Protocol):
    """An agreement as methods see it. `Agreement` describes each term."""

    @property
    def method(self) -> str: ...
    @property
    def privacy(self) -> str: ...
    @property
    def kind(self) -> Kind | None: ...
    @property
    def catalogue(self) -> Ids: ...
    @property
    def categories(self) -> Mapping[str, list[str]]: ...
    @property
    def scales(self) -> tuple[Scale, ...]: ...
    @property
    def min_users(self) -> int: ...
    @property
    def ordered(self) -> bool | None: ...
    @property
    def window(self) -> float | None: ...
    @property
    def members(self) -> Mapping[str, Any]: ...
    @property
    def tolerated(self) -> int: ...
    @property
    def sync_budget(self) -> int: ...
    @property
    def seed(self) -> int: ...
    @property
    def refine(self) -> bool: ...
    @property
    def settings(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Dates:
    """The public times of one sync, in seconds since 1970."""

    start: float = -math.inf  # of its period, if it has one
    end: float = math.inf  # where its windows end: with its period, or at an agreed date

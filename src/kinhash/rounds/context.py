"""What both halves of the default model are fitted with, beside the events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from kinhash.data.interactions import Interactions
from kinhash.data.recency import Recency
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Prior

Fading: TypeAlias = Callable[[Interactions], Floats] | None  # a weight for each ordered event
# Items' vectors from other members' choices, given a typical user's number of items.
Embedding: TypeAlias = Callable[[float], Floats | None]


@dataclass(frozen=True, eq=False)
class Context:
    """Features are `Attributes.features` of the data's ids."""

    seed: int = 0
    recency: Recency | None = None
    user_features: list[Any] = field(default_factory=list)
    item_features: list[Any] = field(default_factory=list)
    prior: Prior | None = None
    embedding: Embedding | None = None

    @property
    def fading(self) -> Fading:
        return self.recency.in_a_fit if self.recency else None

"""What a model answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kinhash.data.ids import Id
from kinhash.kernels.arrays import Floats


@dataclass(frozen=True, eq=False)
class Ranking:
    """Ids and their scores, best first. It is never padded, so it may be short or empty.

    Attributes:
        ids: As they went in.
        scores: One for each id. They fall, except for a lone value where lower is better.
        fallback: True when the answer is not personal.
        note: Why the answer is a fallback or is empty, or what in the query was passed over.
        unknown: The items of a `history` that the model does not know.
        nearest_miss: When no item meets `require`, the one that came closest.
    """

    ids: list[Id]
    scores: Floats
    fallback: bool = False
    note: str = ""
    unknown: list[Id] = field(default_factory=list)
    nearest_miss: Id | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[tuple[Id, float]]:
        return zip(self.ids, self.scores.tolist(), strict=True)

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain values, ready for JSON."""
        return vars(self) | {"scores": self.scores.tolist()}


@dataclass(frozen=True)
class Explanation:
    """Why a model gives an item its score for a user. It prints as plain words.

    Attributes:
        user: The user asked about.
        item: The item asked about, or else the user's first recommendation.
        prediction: What `predict` gives for the pair.
        fallback: True when the answer is not personal.
        summary: How the answer came about, in a sentence.
        reasons: One row for each neighbour, or item of the user's history, weightiest first.
    """

    user: Id
    item: Id
    prediction: float
    fallback: bool
    summary: str
    reasons: list[dict[str, Any]]

    def __str__(self) -> str:
        rows = (", ".join(f"{key} {_shown(v)}" for key, v in row.items()) for row in self.reasons)
        head = f"{self.item} for {self.user}: {self.prediction:.4g}. {self.summary}"
        return "\n  ".join([head, *rows])

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain values, ready for JSON."""
        return dict(vars(self))


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)

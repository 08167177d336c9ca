"""What a model answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.ids import Id
from kinhash.kernels.arrays import Array, Floats, Ints
from kinhash.models.catalogue import Catalogue

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Ranking:
    """Ids and their scores, best first. It is never padded, so it may be short or empty.

    Attributes:
        ids: As they went in.
        scores: One for each id. They fall, except for a lone value where lower is better.
        fallback: True when the answer is not personal.
        note: Why the answer is a fallback or is empty, or what in the query was passed over.
        unknown: The items of a `history` or `basket` that the model does not know.
        nearest_miss: When no item meets `require`, the one that came closest.
    """

    ids: list[Id]
    scores: Floats
    fallback: bool = False
    note: str = ""
    unknown: list[Id] = field(default_factory=list)
    nearest_miss: Id | None = None

    @staticmethod
    def of(
        catalogue: Catalogue,
        top: Ints,
        scores: Floats,
        fallback: bool = False,
        note: str = "",
        unknown: list[Id] | None = None,
        nearest_miss: Id | None = None,
        evidence: Callable[[Ints], dict[str, Array]] | None = None,
    ) -> Ranking:
        """The items at these positions. Their attributes and evidence are looked up on demand."""
        ids, scores = catalogue.items.values.take(top).tolist(), np.asarray(scores, np.float64)
        ranking = Ranking(ids, scores, fallback, note, unknown or [], nearest_miss)
        vars(ranking)["_source"] = catalogue, top, evidence
        return ranking

    @cached_property
    def attributes(self) -> dict[str, list[Any]]:
        """Each attribute of the listed items, by name. None stands for an empty cell."""
        catalogue, top, _ = vars(self).get("_source") or (None, None, None)
        return catalogue.attributes(top) if catalogue else {}

    @cached_property
    def evidence(self) -> dict[str, list[Any]]:
        """For QoS, each forecast with its interval and the measurements behind it, by name."""
        _, top, evidence = vars(self).get("_source") or (None, None, None)
        columns = evidence(top) if evidence else {}
        return {name: [None if x != x else x for x in c.tolist()] for name, c in columns.items()}

    def __getstate__(self) -> dict[str, Any]:
        # A copy must not take the model along.
        found = vars(self) | {"attributes": self.attributes, "evidence": self.evidence}
        return found | {"_source": None}

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[tuple[Id, float]]:
        return zip(self.ids, self.scores.tolist(), strict=True)

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain values, ready for JSON."""
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        evidence = {"evidence": self.evidence} if self.evidence else {}
        return plain | {"scores": self.scores.tolist()} | evidence

    def columns(self) -> dict[str, list[Any]]:
        """`rank`, `item`, `score`, the evidence and the attributes, as plain lists.

        An attribute whose name is taken gets "item_" before it.
        """
        columns: dict[str, list[Any]] = {"rank": list(range(1, len(self) + 1)), "item": self.ids}
        columns |= {"score": self.scores.tolist()} | self.evidence
        for name, cells in self.attributes.items():
            columns[f"item_{name}" if name in columns else name] = cells
        return columns

    def to_frame(self) -> pl.DataFrame:
        """`columns` as a Polars frame."""
        import polars as pl

        return pl.DataFrame(self.columns(), strict=False)


@dataclass(frozen=True)
class Explanation:
    """Why a model gives an item its score for a user. It prints as plain words.

    Attributes:
        user: The user asked about, or None for a visitor.
        item: The item asked about, or else the user's first recommendation.
        prediction: What `predict` gives for the pair.
        fallback: True when the answer is not personal.
        summary: How the answer came about, in a sentence.
        reasons: One row for each neighbour, or item of the user's history, weightiest first.
    """

    user: Id | None
    item: Id
    prediction: float
    fallback: bool
    summary: str
    reasons: list[dict[str, Any]]

    def __str__(self) -> str:
        rows = (", ".join(f"{key} {_shown(v)}" for key, v in row.items()) for row in self.reasons)
        return "\n  ".join([self.headline, *rows])

    @property
    def headline(self) -> str:
        """The prediction and the summary."""
        user = "a visitor" if self.user is None else self.user
        return f"{self.item} for {user}: {self.prediction:.4g}. {self.summary}"

    def as_dict(self) -> dict[str, Any]:
        """The fields as plain values, ready for JSON."""
        return dict(vars(self))


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)

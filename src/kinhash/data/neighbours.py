"""Rows of similar users, as the papers' protocols hand them to a model."""

from __future__ import annotations

from dataclasses import dataclass

from kinhash.data.ids import Ids


@dataclass(frozen=True, eq=False)
class Neighbours:
    """What a platform has learned of other platforms' users."""

    items: Ids  # the catalogue

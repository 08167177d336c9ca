"""Which items of a user's history drove an answer of the default model."""

from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats

_MOST_REASONS = 10


def told(
    events: Interactions, item: int, choices: Floats | None, effects: Floats | None
) -> tuple[str, list[dict[str, Any]]]:
    """A sentence, and a row for each of the weightiest of one user's pairs."""
    pairs, columns = events.pairs, {}
    if not len(pairs):
        return "The user has no events, so this follows from their attributes.", []
    summary = "These items of the user's history moved it most."
    if choices is not None:
        columns["choice"] = weight = choices
        summary += ' "choice" is what each adds to the score by which lists are sorted.'
    if effects is not None:
        columns["effect"] = effects
        summary += ' "effect" is how far each moves the prediction.'
    if choices is None:
        weight = np.where(pairs.item == item, np.inf, np.abs(columns["effect"]))
        if item in pairs.item:
            summary = f"The user's own measurements of it weigh most. {summary}"
    top = np.argsort(-weight, kind="stable")[:_MOST_REASONS]
    ids, values = events.items.values[pairs.item[top]].tolist(), pairs.values[top, 0].tolist()
    return summary, [
        {"item": id_, "value": None if np.isnan(value) else value}
        | {name: float(column[at]) for name, column in columns.items()}
        for at, id_, value in zip(top, ids, values, strict=True)
    ]

"""Which signals, and which items of a user's history, are behind an answer of the default model."""

from typing import Any

import numpy as np

from kinhash.algorithms.ranking.ranker import Scorer
from kinhash.kernels.arrays import Array
from kinhash.models.default import ranking, values
from kinhash.models.default.parameters import Parameters, value_state
from kinhash.models.state import Query, State

_MOST_REASONS, _MOST_SIGNALS = 10, 3


def explain(state: State[Parameters], query: Query, item: int) -> tuple[str, list[dict[str, Any]]]:
    """A summary, and a row for each of the weightiest of one user's pairs."""
    pairs, ranker = state.events(query).pairs, state.learned.ranker
    if not len(pairs):
        return "The user has no events, so this follows from their attributes.", []
    columns: dict[str, Array] = {}
    summary = "These items of the user's history moved it most."
    if ranker:
        parts = Scorer(ranker, ranking.histories(state, query)).reasons(item)
        table = np.array(list(parts.values()))
        weight = columns["choice"] = table.sum(axis=0)
        columns["signal"] = np.array(list(parts))[np.abs(table).argmax(axis=0)]
        factors = sorted(zip(np.exp(table.sum(axis=1)).round(2), parts, strict=True), reverse=True)
        named = ", ".join(f"{name} x{x:.2f}" for x, name in factors[:_MOST_SIGNALS] if x != 1)
        place = np.count_nonzero(ranker.popularity > ranker.popularity[item]) + 1
        summary = (
            f"It is number {place:,} in what is popular now, and the user's history multiplies its "
            f"score by {np.exp(weight.sum()):.2f} ({named or 'no signal'}). {summary} "
            '"choice" is how much each counts, and "signal" is the main reason why.'
        )
    if state.learned.values:
        columns["effect"] = values.effects(value_state(state), query, item)
        summary += ' "effect" is how far each moves the prediction.'
    if not ranker:
        weight = np.where(pairs.item == item, np.inf, np.abs(columns["effect"]))
        if item in pairs.item:
            summary = f"The user's own measurements of it weigh most. {summary}"
    top = np.argsort(-weight, kind="stable")[:_MOST_REASONS]
    ids, own = state.data.items.values[pairs.item[top]].tolist(), pairs.values[top, 0].tolist()
    return summary, [
        {"item": id_, "value": None if np.isnan(value) else value}
        | {name: column[at].item() for name, column in columns.items()}
        for at, id_, value in zip(top, ids, own, strict=True)
    ]

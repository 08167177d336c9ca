"""Failed calls, which the papers leave out and `refine=True` counts against a service."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kinhash.algorithms.neighbours.settings import DAMPING
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Mask
from kinhash.models.state import Query, State


def counting_failures(
    state: State[Any], query: Query | None, predicted: Callable[[int], Floats]
) -> Callable[[int], Floats]:
    """Each column's values as a query's lists are sorted by them, or without one a stranger's."""
    if state.data.schema.kind != "qos":
        return predicted
    success = state.data.kept(_success_by_item)
    if success.min() == 1 and (query is None or query.history is None):
        return predicted
    if query is not None:
        success = _success_by_pair(state.events(query), success)

    def ranked(column: int) -> Floats:
        if state.data.schema.better[column] == "higher":
            return predicted(column) * success
        # The cost up to the first answer, if each failure costs as much as the slowest call.
        return predicted(column) + state.averages.high[column] * (1 / success - 1)

    return ranked


def _success_by_item(events: Interactions) -> Floats:
    """Each service's share of answered calls, drawn toward the share among all calls."""
    failed, size = _failed(events), len(events.items)
    calls, failures = np.bincount(events.item, None, size), np.bincount(events.item, failed, size)
    return 1 - (failures + DAMPING["qos"] * failed.mean()) / (calls + DAMPING["qos"])


def _success_by_pair(events: Interactions, by_item: Floats) -> Floats:
    """Users x items shares of answered calls. A service's own share counts as one call."""
    answered = np.tile(by_item, (len(events.users), 1))
    calls = np.ones_like(answered)
    np.add.at(calls, (events.user, events.item), 1)
    np.add.at(answered, (events.user, events.item), ~_failed(events))
    return answered / calls


def _failed(events: Interactions) -> Mask:
    return np.asarray((events.values < 0).any(axis=1))

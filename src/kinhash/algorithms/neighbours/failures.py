"""Failed calls, which the papers leave out and `refine=True` counts against a service."""

import numpy as np

from kinhash.algorithms.neighbours.settings import DAMPING
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats


def success_by_item(events: Interactions) -> Floats:
    """Each service's share of answered calls, drawn toward the share among all calls."""
    failed, size = _failed(events), len(events.items)
    calls, failures = np.bincount(events.item, None, size), np.bincount(events.item, failed, size)
    return 1 - (failures + DAMPING["qos"] * failed.mean()) / (calls + DAMPING["qos"])


def success_by_pair(events: Interactions, by_item: Floats) -> Floats:
    """Users x items shares of answered calls. A service's own share counts as one call."""
    calls, answered = (
        np.ones((len(events.users), len(by_item))),
        np.tile(by_item, (len(events.users), 1)),
    )
    np.add.at(calls, (events.user, events.item), 1)
    np.add.at(answered, (events.user, events.item), ~_failed(events))
    return answered / calls


def with_failures(values: Floats, success: Floats, worst: float, lower_is_better: bool) -> Floats:
    """The cost up to the first answer if each failure costs `worst`, or else the expected yield."""
    return values + worst * (1 / success - 1) if lower_is_better else values * success


def _failed(events: Interactions) -> Floats:
    return np.asarray((events.values < 0).any(axis=1))

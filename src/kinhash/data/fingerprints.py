"""Hashes by which an event is known again, in another file or under other positions."""

import numpy as np

from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Array
from kinhash.kernels.threads import in_blocks

_BLOCK = 1 << 14  # events whose scratch arrays stay in the processor's cache


def fingerprints(events: Interactions) -> Array:
    """64 bits for each event, which follow from its ids, values, time and order."""
    users, items, times = mix(events.users.key_hashes), events.items.key_hashes, events.times
    prints = np.empty(len(events), dtype=np.uint64)

    def fill(start: int, stop: int) -> None:
        rows = slice(start, stop)
        block = users[events.user[rows]] ^ items[events.item[rows]]
        for column in (*events.values[rows].T, times[rows]):
            # Each number has one pattern of bits: NaN becomes infinity, and adding 0 mends -0.
            block = mix(mix(block) ^ (np.fmin(column, np.inf) + 0.0).view(np.uint64))
        prints[rows] = block if events.order is None else block ^ events.order[rows]

    in_blocks(fill, len(events), _BLOCK)
    return prints

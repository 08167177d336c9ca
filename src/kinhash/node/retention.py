"""Dropping old events under `--keep`, by a clock that may be wrong."""

import time
import warnings

from kinhash.node.store import EventStore
from kinhash.protocol.periods import DAY

# The clock may gain this much on the time that the machine has run, as when that is switched off.
_LONGEST_BREAK = 45 * DAY


def drop_older_than(store: EventStore, age: float) -> int:
    """Remove the events older than this many seconds, unless only a leap of the clock says so.

    After a leap, time is counted by how long the machine runs. The events' own dates cannot
    settle it, since one user's would then decide which of the others' rows are shared.
    """
    now, running = time.time(), time.monotonic()
    then, ran = store.note("clock", tuple[float, float]) or (now, running)
    counted = then + (running - ran if running >= ran else running)  # less after a restart
    if now > counted + min(_LONGEST_BREAK, age):  # No leap may take all that is kept.
        warnings.warn(
            f"the clock has leapt {(now - counted) / DAY:,.0f} days ahead, so events are "
            "kept as if it had not; if it is right, run `kinhash node configure` with --keep",
            stacklevel=2,
        )
        now = counted
    store.keep("clock", (now, running))
    return store.drop_before(now - age)


def trust_clock(store: EventStore) -> None:
    """Take the operator's word that the clock is right."""
    store.keep("clock", (time.time(), time.monotonic()))

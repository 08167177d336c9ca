"""Whether the federation's totals help this platform, judged on its own events."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Mask
from kinhash.models import held_out
from kinhash.node.folder import Node
from kinhash.protocol.agreement import Agreement
from kinhash.scoring import splits
from kinhash.scoring.intervals import Score

_LEAST_USERS = 20


@dataclass(frozen=True)
class MetricChange:
    """One metric without and with the totals. `gain` is positive where they help."""

    metric: str
    alone: float
    shared: float
    gain: float
    low: float  # of the gain's 95% interval
    high: float
    verdict: str  # "better", "worse" or "no clear difference"


@dataclass(frozen=True)
class Benefit:
    """The comparison, and how many held-out events and users stand behind it."""

    events: int
    users: int
    gains: list[MetricChange]
    split: str
    rules: dict[str, dict[str, float]]  # the same metrics, for each simple rule


def benefit_of(
    node: Node, terms: Agreement, seed: int, split: str | None = None, share: float | None = None
) -> Benefit:
    """Fit without and with the totals, and score both on events that no sync has used.

    The split is by default the first that leaves enough users to test on.
    """
    held, member = node.holdings(terms), node.member()
    if held.events is None or not member.syncs(terms):
        raise KinhashError("there is nothing to compare yet; import events and sync first")
    unused = member.unused(held.events, held.stored.arrived())
    split, (train, test) = hold_out_unused(held.events, unused, split, share, seed)
    models = (node.fit(terms, held, train, totals) for totals in (False, True))
    alone, shared = (held_out.headline(model, test) for model in models)
    gains = [_change(metric, alone[metric], shared[metric]) for metric in shared]
    rules = held_out.of_rules(train, test, held.items)
    return Benefit(len(test), len(np.unique(test.user)), gains, split, rules)


def hold_out_unused(
    events: Interactions, unused: Mask, split: str | None, share: float | None, seed: int
) -> tuple[str, splits.Split]:
    """Test on some `unused` events: by default half, so that new users keep some history."""
    splits.check(split or "time", share)
    for how in [split] if split else splits.NAMES:
        with suppress(KinhashError):  # too few events, or none with a time
            train, test = _divide(events, unused, how, share, seed)
            if len(np.unique(test.user)) >= _LEAST_USERS:
                return how, splits.Split(train, test)
    raise KinhashError(
        f"only {unused.sum():,} events, of {len(np.unique(events.user[unused])):,} users, are "
        f"ones that no sync has used, which leaves under {_LEAST_USERS} users to test on; "
        + ("try another split, or " if split else "")
        + "import newer events, then evaluate before the next sync"
    )


def _divide(
    events: Interactions, unused: Mask, how: str, share: float | None, seed: int
) -> splits.Split:
    if how == "random":  # A pair stays on one side.
        keys = events.user * np.int64(len(events.items)) + events.item
        unused = ~np.isin(keys, keys[~unused])
    else:  # The totals must not know of anything later than a test event.
        unused = unused & ~(events.times <= np.fmax.reduce(events.times[~unused], initial=-np.inf))
    share = share or (1 if how == "last" else 0.5)
    train, test = splits.named(events.take(unused), how, share, seed)
    return splits.returning(splits.Split(events.take(~unused).followed_by([train]), test))


def _change(metric: str, alone: Score, shared: Score) -> MetricChange:
    gain, low, high = shared.minus(alone) if metric.startswith("nDCG") else alone.minus(shared)
    verdict = "better" if low > 0 else "worse" if high < 0 else "no clear difference"
    return MetricChange(metric, alone.value, shared.value, gain, low, high, verdict)

"""Whether the federation's totals help this platform, judged on its own events."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Mask
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.node.folder import Node
from kinhash.protocol.agreement import Agreement
from kinhash.scoring.intervals import Score
from kinhash.scoring.splits import Split

_LEAST_USERS = 20


@dataclass(frozen=True)
class Gain:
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
    gains: list[Gain]


def benefit_of(node: Node, terms: Agreement, seed: int) -> Benefit:
    """Fit without and with the totals, and score both on events that no sync has used."""
    held, member = node.holdings(terms), node.member()
    if held.events is None or not member.syncs(terms):
        raise KinhashError("there is nothing to compare yet; import events and sync first")
    train, test = _hold_out(held.events, member.unused(held.events, held.stored.arrived()), seed)
    alone, shared = (
        _scores(node.fit(terms, held, train, totals), test) for totals in (False, True)
    )
    gains = [
        _gain(metric, sign, alone[metric][1], score) for metric, (sign, score) in shared.items()
    ]
    return Benefit(len(test), len(np.unique(test.user)), gains)


def _hold_out(events: Interactions, unused: Mask, seed: int) -> Split:
    """Test on half of the pairs that no sync has used, so that new users keep some history."""
    keys = events.user * np.int64(len(events.items)) + events.item
    pair = np.unique(keys, return_inverse=True)[1]
    fresh = np.bincount(pair, weights=~unused) == 0
    test = (fresh & (np.random.default_rng(seed).random(len(fresh)) < 0.5))[pair]
    if len(np.unique(events.user[test])) < _LEAST_USERS:
        raise KinhashError(
            f"only {unused.sum():,} events, of {len(np.unique(events.user[unused])):,} users, are "
            "ones that no sync has used; import newer events, then evaluate before the next sync"
        )
    return Split(events.take(~test), events.take(test).ordered)


def _gain(metric: str, sign: int, alone: Score, shared: Score) -> Gain:
    gain, low, high = shared.minus(alone).times(sign)
    verdict = "better" if low > 0 else "worse" if high < 0 else "no clear difference"
    return Gain(metric, alone.value, shared.value, gain, low, high, verdict)


def _scores(model: Model[Any], test: Interactions) -> dict[str, tuple[int, Score]]:
    """Each metric, with -1 where lower is better."""
    scores, names = {}, test.schema.names
    for column, name in enumerate(names if test.schema.kind != "implicit" else ()):
        errors, suffix = held_out.errors(model, test, column), f" of {name}" * (len(names) > 1)
        if test.schema.kind == "qos":
            scores[f"MAE{suffix}"] = -1, errors.mae
        else:
            scores[f"RMSE{suffix}"] = -1, errors.rmse
    return scores | {"nDCG@10": (1, held_out.lists(model, test).ndcg)}

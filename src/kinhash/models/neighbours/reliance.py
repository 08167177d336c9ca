"""Checks released totals on a platform's own held-out rows, so that sharing does no harm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from kinhash.algorithms.neighbours.absorb import Reliance
from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import best_of_rows
from kinhash.models.state import Query, State
from kinhash.scoring import metrics

_FOLDS, _ENOUGH_PAIRS, _MOST_USERS = 5, 10_000, 600


def folds(data: Interactions, column: int) -> Iterator[tuple[Interactions, Pairs]]:
    """Training events and held-out pairs, until there are enough. Ids decide which are which."""
    fold = mix(data.users.hashes[data.user] * np.uint64(3) + data.items.hashes[data.item]) % _FOLDS
    asked = np.argsort(np.argsort(data.users.hashes))[data.user] < _MOST_USERS
    taken = 0
    for number in range(_FOLDS):
        out = asked & (fold == number)
        train, held = data.take(~out), data.take(out).pairs.measured(column)
        held = held.where(train.pairs.measured(column).lengths[held.user] > 0)
        if len(held) and (~np.isnan(train.pairs.values)).any(axis=0).all():
            yield train, held
        if (taken := taken + len(held)) >= _ENOUGH_PAIRS:
            return


def list_loss(score: Callable[[Query], Floats], state: State[Any], held: Pairs) -> float:
    """Less than 0 by the sum of the held-out users' nDCG@20."""
    users, size = np.flatnonzero(held.lengths), max(1, 2**20 // held.item_count)

    def gain(start: int, stop: int) -> float:
        query = Query(users[start:stop])
        scores, seen, wanted = score(query), state.rows(query), held.of_users(query.users)
        scores[seen.user, seen.item] = np.nan
        hits = metrics.hits(best_of_rows(scores, 20), wanted)
        return metrics.ndcg(hits, wanted.lengths).value * (stop - start)

    return -sum(in_blocks(gain, len(users), size))


def choose(loss: Callable[[Reliance], float], profiles: bool) -> Reliance:
    """The reliance with the least held-out loss. Where nothing tells, the totals are believed."""
    loss = cache(loss)
    best = min((Reliance(levels, float(profiles)) for levels in (1.0, 0.8, 0.5, 0.2)), key=loss)
    if profiles:
        best = min((replace(best, profiles=share) for share in (1.0, 0.0, 0.5, 2.0, 3.0)), key=loss)
    return min(best, Reliance(0.0, 0.0), key=loss)

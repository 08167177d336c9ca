"""Checks released totals on a platform's own held-out rows, so that sharing does no harm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from kinhash.algorithms.neighbours.absorb import Profiles, Reliance
from kinhash.algorithms.neighbours.searches import Search
from kinhash.data.averages import Averages
from kinhash.data.ids import mix
from kinhash.data.interactions import Interactions
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.threads import in_blocks
from kinhash.kernels.top_k import best_of_rows
from kinhash.models import predicting
from kinhash.models.algorithm import Algorithm
from kinhash.models.neighbours.pool import Pool, Pools
from kinhash.models.state import Inputs, Query, State
from kinhash.scoring import metrics

_FOLDS, _ENOUGH_PAIRS, _MOST_USERS = 5, 10_000, 600


def checked_profiles(
    model: Algorithm[Pools], search: Search, inputs: Inputs, column: int, buckets: bool
) -> Profiles | None:
    """The released item levels, and if wanted the `buckets`, as far as held-out rows bear out."""
    if (profiles := Profiles.of(inputs.prior, inputs.data, column, Reliance())) is None:
        return None
    folds = [
        (replace(inputs, data=train), Averages.of(train), held)
        for train, held in _folds(inputs.data, column)
    ]

    # Only then do the levels enter a pool's rows.
    is_centred = search.refine and inputs.data.schema.kind != "implicit"

    @cache
    def pool(fold: int, levels: float) -> Pool:
        relied = replace(profiles, reliance=Reliance(levels))
        return Pool.fit(search, folds[fold][0], column, relied)

    def loss(tried: Reliance) -> float:
        total, relied = 0.0, replace(profiles, reliance=tried) if tried.levels else None
        for fold, (train, averages, held) in enumerate(folds):
            fitted = replace(pool(fold, tried.levels * is_centred), profiles=relied)
            state = State(train, averages, Pools((fitted,) * (column + 1)))
            total += _loss(model, state, held, column)
        return total

    chosen = _best(cache(loss), buckets and bool(profiles.departures.any()))
    return replace(profiles, reliance=chosen) if chosen.levels else None


def _folds(data: Interactions, column: int) -> Iterator[tuple[Interactions, Pairs]]:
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


def _loss(model: Algorithm[Pools], state: State[Pools], held: Pairs, column: int) -> float:
    """The held-out values' absolute error, or for implicit data minus the sum of nDCG@20."""
    if state.data.schema.kind != "implicit":
        values = predicting.estimate(model, state, held.user, held.item, column)[0]
        return float(np.abs(values - held.values[:, 0]).sum())
    users, size = np.flatnonzero(held.lengths), max(1, 2**20 // held.item_count)

    def gain(start: int, stop: int) -> float:
        query = Query(users[start:stop])
        scores = model._score(state, query, column)
        seen, wanted = state.rows(query), held.of_users(query.users)
        scores[seen.user, seen.item] = np.nan
        hits = metrics.hits(best_of_rows(scores, 20), wanted)
        return metrics.ndcg(hits, wanted.lengths).value * (stop - start)

    return -sum(in_blocks(gain, len(users), size))


def _best(loss: Callable[[Reliance], float], profiles: bool) -> Reliance:
    """The reliance with the least held-out loss. Where nothing tells, the totals are believed."""
    best = min((Reliance(levels, float(profiles)) for levels in (1.0, 0.8, 0.5, 0.2)), key=loss)
    if profiles:
        best = min((replace(best, profiles=share) for share in (1.0, 0.0, 0.5, 2.0, 3.0)), key=loss)
    return min(best, Reliance(0.0, 0.0), key=loss)

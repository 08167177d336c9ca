"""Lists from a model's hooks, for one user or for many: bounds first, and a fallback last."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinhash.data.ids import Id
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.threads import each, serial_blas
from kinhash.models.algorithm import Algorithm
from kinhash.models.lists import Request, choose
from kinhash.models.results import Ranking
from kinhash.models.state import Query, State


class Lists(NamedTuple):
    """Many users' lists, with an entry for each place."""

    user: Ints
    item: Ints
    score: Floats
    rank: Ints
    fallback: Mask


def for_one(
    model: Algorithm[Any],
    state: State[Any],
    query: Query,
    request: Request,
    notes: list[str],
    unknown: list[Id],
) -> Ranking:
    """One user's list. Its note follows the `notes` so far."""
    miss = None
    if request.bounds:
        request, closest, chance = _bounded(model, state, query, request)
        if closest >= 0:
            miss = state.data.items.values[[closest]].tolist()[0]
            notes.append(
                f"Nothing meets the bounds with confidence {request.confidence:g}. "
                f"The nearest miss is {miss}, at {chance:.2g}."
            )
    fallback = bool(query.history is not None and query.users[0] < 0 and not len(query.history))
    top, scores = (partial(_general, model) if fallback else model._top)(state, query, request)
    if not fallback and top.size and top[0, 0] < 0:
        top, scores = _general(model, state, query, request)
        fallback = bool(top[0, 0] >= 0)
    if fallback:
        why = "is unknown" if query.users[0] < 0 else "has too little in common with others"
        notes.append(f"Not personal: the user {why}.")
    elif remark := model._remark(state, request):
        notes.append(remark)
    top, scores = top[0], scores[0]
    if len(top) and top[-1] < 0:
        top, scores = top[top >= 0], scores[top >= 0]
    ids = state.data.items.values.take(top).tolist()
    return Ranking(ids, scores, fallback, " ".join(notes), unknown, miss)


def for_many(
    model: Algorithm[Any], request: Request, chosen: Ints | None, state: State[Any], users: Ints
) -> list[Lists]:
    """The lists of stored users, or of those among them that are `chosen`, block by block."""
    if chosen is not None:
        users = users[np.isin(users, chosen)]
    size = 1 if request.bounds else model._block(state, request)
    blocks = [users[at : at + size] for at in range(0, max(len(users), 1), size)]
    with serial_blas():
        return each(partial(_block, model, state, request), blocks)


def _block(model: Algorithm[Any], state: State[Any], request: Request, users: Ints) -> Lists:
    top, scores = np.empty((0, 0), dtype=np.int32), np.empty((0, 0))
    if len(users):
        if request.bounds:
            request = _bounded(model, state, Query(users), request)[0]
        top, scores = model._top(state, Query(users), request)
    fallback: Mask = np.asarray((top[:, :1] < 0).any(axis=1))
    lacking, size = np.flatnonzero(fallback), model._block(state)
    for rows in (lacking[at : at + size] for at in range(0, len(lacking), size)):
        top[rows], scores[rows] = _general(model, state, Query(users[rows]), request)
    row, rank = np.nonzero(top >= 0)
    return Lists(users[row], top[row, rank], scores[row, rank], rank + 1, fallback[row])


def _bounded(
    model: Algorithm[Any], state: State[Any], query: Query, request: Request
) -> tuple[Request, int, float]:
    """Also bar what is unlikely to meet one user's bounds.

    Where the bounds bar all that was left, also gives the nearest miss and its chance, or else -1.
    """
    chance = model._chance(state, query, list(request.bounds))
    excluded = (
        np.zeros(len(chance), dtype=bool) if request.excluded is None else request.excluded.copy()
    )
    if request.hide_seen:
        excluded[state.rows(query).item] = True
    closest = -1 if excluded.all() else int(np.where(excluded, -1, chance).argmax())
    excluded |= chance < request.confidence
    return (
        request._replace(excluded=excluded),
        closest if excluded.all() else -1,
        float(chance[closest]),
    )


def _general(
    model: Algorithm[Any], state: State[Any], query: Query, request: Request
) -> tuple[Ints, Floats]:
    """`_top` for users of whom nothing personal can be said."""
    general = model._rank_unknown(state, request.weights)
    return choose(state, query, request, np.tile(general, (len(query.users), 1)))

"""Lists from a model's hooks, for one user or for many: bounds first, and a fallback last."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinhash.data.ids import Id
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.threads import each, serial_blas
from kinhash.models.algorithm import Algorithm
from kinhash.models.lists import Wish, choose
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
    wish: Wish,
    notes: list[str],
    unknown: list[Id],
) -> Ranking:
    """One user's list. Its note follows the `notes` so far."""
    miss = None
    if wish.bounds:
        wish, closest, chance = _bounded(model, state, query, wish)
        if closest >= 0:
            miss = state.data.items.values[[closest]].tolist()[0]
            notes.append(
                f"Nothing meets the bounds with confidence {wish.confidence:g}. "
                f"The nearest miss is {miss}, at {chance:.2g}."
            )
    fallback = bool(query.history is not None and query.users[0] < 0 and not len(query.history))
    top, scores = (partial(_general, model) if fallback else model._top)(state, query, wish)
    if not fallback and top.size and top[0, 0] < 0:
        top, scores = _general(model, state, query, wish)
        fallback = bool(top[0, 0] >= 0)
    if fallback:
        why = "is unknown" if query.users[0] < 0 else "has too little in common with others"
        notes.append(f"Not personal: the user {why}.")
    elif remark := model._remark(state, wish):
        notes.append(remark)
    top, scores = top[0], scores[0]
    if len(top) and top[-1] < 0:
        top, scores = top[top >= 0], scores[top >= 0]
    ids = state.data.items.values.take(top).tolist()
    return Ranking(ids, scores, fallback, " ".join(notes), unknown, miss)


def for_many(
    model: Algorithm[Any], wish: Wish, chosen: Ints | None, state: State[Any], users: Ints
) -> list[Lists]:
    """The lists of stored users, or of those among them that are `chosen`, block by block."""
    if chosen is not None:
        users = users[np.isin(users, chosen)]
    size = 1 if wish.bounds else model._block(state, wish)
    blocks = [users[at : at + size] for at in range(0, max(len(users), 1), size)]
    with serial_blas():
        return each(partial(_block, model, state, wish), blocks)


def _block(model: Algorithm[Any], state: State[Any], wish: Wish, users: Ints) -> Lists:
    top, scores = np.empty((0, 0), dtype=np.int32), np.empty((0, 0))
    if len(users):
        if wish.bounds:
            wish = _bounded(model, state, Query(users), wish)[0]
        top, scores = model._top(state, Query(users), wish)
    fallback: Mask = np.asarray((top[:, :1] < 0).any(axis=1))
    lacking, size = np.flatnonzero(fallback), model._block(state)
    for rows in (lacking[at : at + size] for at in range(0, len(lacking), size)):
        top[rows], scores[rows] = _general(model, state, Query(users[rows]), wish)
    row, rank = np.nonzero(top >= 0)
    return Lists(users[row], top[row, rank], scores[row, rank], rank + 1, fallback[row])


def _bounded(
    model: Algorithm[Any], state: State[Any], query: Query, wish: Wish
) -> tuple[Wish, int, float]:
    """Also bar what is unlikely to meet one user's bounds.

    Where the bounds bar all that was left, also gives the nearest miss and its chance, or else -1.
    """
    chance = model._chance(state, query, list(wish.bounds))
    barred = np.zeros(len(chance), dtype=bool) if wish.barred is None else wish.barred.copy()
    if wish.hide_seen:
        barred[state.rows(query).item] = True
    closest = -1 if barred.all() else int(np.where(barred, -1, chance).argmax())
    barred |= chance < wish.confidence
    return wish._replace(barred=barred), closest if barred.all() else -1, float(chance[closest])


def _general(
    model: Algorithm[Any], state: State[Any], query: Query, wish: Wish
) -> tuple[Ints, Floats]:
    """`_top` for users of whom nothing personal can be said."""
    general = model._rank_for_anyone(state, wish.weights)
    return choose(state, query, wish, np.tile(general, (len(query.users), 1)))

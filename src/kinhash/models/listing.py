"""Lists from a model's hooks, for one user or for many: bounds first, and a fallback last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from kinhash.data.ids import Id, Ids
from kinhash.data.workers import worker_count
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.kernels.threads import each, in_blocks, serial_blas
from kinhash.models.algorithm import Algorithm
from kinhash.models.lists import Caps, Request, choose, hide_seen
from kinhash.models.results import Ranking
from kinhash.models.snapshot import Snapshot
from kinhash.models.state import Query, State

if TYPE_CHECKING:
    import polars as pl

_Top: TypeAlias = Callable[[State[Any], Query, Request], tuple[Ints, Floats]]


class Lists(NamedTuple):
    """Many users' lists, with an entry for each place."""

    user: Ints
    item: Ints
    score: Floats
    rank: Ints
    fallback: Mask


def for_one(
    model: Algorithm[Any],
    now: Snapshot[Any],
    query: Query,
    request: Request,
    notes: list[str],
    unknown: list[Id],
    stranger: str,
) -> Ranking:
    """One list. Its note follows the `notes` so far. `stranger` is why nothing may be known."""
    state, miss = now.state, None
    if request.bounds:
        request, closest, chance = _bounded(model, state, query, request)
        if closest >= 0:
            miss = state.data.items.values[[closest]].tolist()[0]
            notes.append(
                f"Nothing meets the bounds with confidence {request.confidence:g}. "
                f"The nearest miss is {miss}, at {chance:.2g}."
            )
    top, scores, fallback = _one(model, state, query, request)
    if fallback:
        why = stranger if query.is_stranger else "the user has too little in common with others"
        notes.append(f"Not personal: {why}.")
    if remark := model._remark(state, query, request, top):
        notes.append(remark)
    evidence = partial(model._evidence, state, query)
    return Ranking.of(
        now.catalogue, top, scores, fallback, " ".join(notes), unknown, miss, evidence
    )


def _one(
    model: Algorithm[Any], state: State[Any], query: Query, request: Request
) -> tuple[Ints, Floats, bool]:
    """One user's items and scores, and whether they are a fallback."""

    def listed(rank: _Top) -> tuple[Ints, Floats]:
        def select(n: int, excluded: Mask | None) -> tuple[Ints, Floats]:
            top, scores = rank(state, query, request._replace(n=n, excluded=excluded))
            return top[0][top[0] >= 0], scores[0][top[0] >= 0]

        return capped(select, request.n, request.excluded, request.caps)

    if not query.is_stranger and (len((found := listed(model._top))[0]) or not request.n):
        return *found, False
    found = listed(partial(_general, model))
    return *found, query.is_stranger or len(found[0]) > 0


def capped(
    select: Callable[[int, Mask | None], tuple[Ints, Floats]],
    n: int,
    excluded: Mask | None,
    caps: Caps,
) -> tuple[Ints, Floats]:
    """The best `n` by `select(n, excluded)`, passing over each item whose label has its fill."""
    if not caps:
        return select(n, excluded)
    size = caps[0][0].item_count
    excluded = np.zeros(size, dtype=bool) if excluded is None else excluded.copy()
    chosen: dict[int, float] = {}
    counts = [Counter[int]() for _ in caps]
    while len(chosen) < n and len((found := select(min(2 * n, size), excluded))[0]):
        for item, score in zip(found[0].tolist(), found[1].tolist(), strict=True):
            if excluded[item] or len(chosen) == n:
                continue
            chosen[item], excluded[item] = score, True
            for (labels, most), count in zip(caps, counts, strict=True):
                count.update(own := labels.of_item(item))
                if full := [label for label in own if count[label] == most]:
                    excluded[labels.items_with(full)] = True
    return np.array(list(chosen), dtype=np.int32), np.array(list(chosen.values()))


def for_all(
    model: Algorithm[Any],
    now: Snapshot[Any],
    request: Request,
    users: Ids | None,
    executor: Executor | None,
) -> pl.DataFrame:
    """The lists of some users, or of all but guests, as a frame."""
    import polars as pl

    state, histories = now.state, now.histories
    updated = Ids.of([]) if histories is None else histories.users
    everyone = state.data.users.union(updated)
    if users is None:
        users = everyone.take(~everyone.guests) if everyone.guests.any() else everyone
    everyone, others = everyone.union(users), users.without(updated) if len(updated) else users
    at = state.data.users.positions(others)
    stored, strangers = np.sort(at[at >= 0]), others.take(at < 0)
    if state.inputs.files:
        found = state.by_part(partial(_of_stored, model, request, stored), executor)
    else:
        # The model travels with each task, so each worker gets one.
        shares = np.array_split(stored, worker_count(executor) if executor else 1)
        found = each(partial(_of_stored, model, request, None, state), shares, executor)
    places = everyone.positions(state.data.users)
    lists = [part._replace(user=places[part.user]) for part in chain(*found)]
    if histories is not None:
        asked = np.flatnonzero(users.positions(updated) >= 0)
        query = Query(state.data.users.positions(updated), histories).take(asked)
        lists += _in_blocks(model, state, request, query, everyone.positions(updated)[asked])
    if len(strangers):
        general = _single(model, state, request, now.query(None)[0], 0)
        lists += [general._replace(user=general.user + at) for at in everyone.positions(strangers)]
    user, item, score, rank, fallback = map(np.concatenate, zip(*lists, strict=True))
    ids = {"user": everyone.column(user), "item": state.data.items.column(item)}
    frame = pl.DataFrame(ids | {"score": score, "rank": rank, "fallback": fallback})
    return frame[np.argsort(user, kind="stable")] if (user[1:] < user[:-1]).any() else frame


def _of_stored(
    model: Algorithm[Any], request: Request, chosen: Ints | None, state: State[Any], users: Ints
) -> list[Lists]:
    """The lists of stored users, or of those among them that are `chosen`."""
    if chosen is not None:
        users = users[np.isin(users, chosen)]
    return _in_blocks(model, state, request, Query(users), users)


def _in_blocks(
    model: Algorithm[Any], state: State[Any], request: Request, query: Query, labels: Ints
) -> list[Lists]:
    """The lists of a query's users, whom the result calls by their `labels`."""

    def block(start: int, stop: int) -> Lists:
        some = query.take(np.arange(start, stop))
        if stop - start == 1:
            return _single(model, state, request, some, labels[start])
        return _together(model, state, request, some, labels[start:stop])

    if not len(labels):
        return [Lists(labels, labels, np.empty(0), labels.astype(np.int64), labels > 0)]
    size = 1 if request.bounds or request.caps else model._block(state, request)
    with serial_blas():
        return in_blocks(block, len(labels), size)


def _single(
    model: Algorithm[Any], state: State[Any], request: Request, query: Query, label: int
) -> Lists:
    if request.bounds:
        request = _bounded(model, state, query, request)[0]
    top, scores, fallback = _one(model, state, query, request)
    rank = np.arange(1, len(top) + 1)
    return Lists(np.full_like(rank, label), top, scores, rank, np.full(len(top), fallback))


def _together(
    model: Algorithm[Any], state: State[Any], request: Request, query: Query, labels: Ints
) -> Lists:
    top, scores = model._top(state, query, request)
    fallback: Mask = np.asarray((top[:, :1] < 0).any(axis=1))
    lacking, size = np.flatnonzero(fallback), model._block(state)
    for rows in (lacking[at : at + size] for at in range(0, len(lacking), size)):
        top[rows], scores[rows] = _general(model, state, query.take(rows), request)
    row, rank = np.nonzero(top >= 0)
    return Lists(labels[row], top[row, rank], scores[row, rank], rank + 1, fallback[row])


def _bounded(
    model: Algorithm[Any], state: State[Any], query: Query, request: Request
) -> tuple[Request, int, float]:
    """Also exclude what is unlikely to meet one user's bounds.

    Where that is all that was left, also gives the nearest miss and its chance, or else -1.
    """
    chance = model._chance(state, query, list(request.bounds))
    excluded = np.zeros(len(chance), dtype=bool)
    if request.excluded is not None:
        excluded |= request.excluded
    hide_seen(state, query, request.seen, excluded[None], True)
    closest = -1 if excluded.all() else int(np.where(excluded, -1, chance).argmax())
    excluded |= chance < request.confidence
    miss = closest if excluded.all() else -1
    return request._replace(excluded=excluded), miss, float(chance[closest])


def _general(
    model: Algorithm[Any], state: State[Any], query: Query, request: Request
) -> tuple[Ints, Floats]:
    """`_top` for users of whom nothing personal can be said."""
    general = model._rank_unknown(state, request.weights)
    return choose(state, query, request, np.tile(general, (len(query.users), 1)))

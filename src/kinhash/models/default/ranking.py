"""The default model's lists for ratings and implicit data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking import retrieval
from kinhash.algorithms.ranking.histories import Histories, liking
from kinhash.algorithms.ranking.ranker import Ranker, Scorer, newcomer_scores
from kinhash.data.interactions import Shards
from kinhash.kernels.arrays import Floats, Ints, grouped
from kinhash.models.default import values
from kinhash.models.default.parameters import Parameters, value_state
from kinhash.models.lists import Request, choose
from kinhash.models.state import Query, State
from kinhash.rounds.context import Context

# Raise this when `Ranker` changes, and older files are refitted from their events.
FIT_VERSION = 3
# How many users' lists are made at once.
BLOCK = 1024
# Up to this many users are scored one by one in NumPy, which needs no compiler.
_FEW = 16


def fit(data: Shards, context: Context, old: State[Parameters] | None, changed: Ints) -> Ranker:
    """Fit anew, unless no user of `old` has changed, and so only items have joined."""
    from kinhash.algorithms.ranking import fit, widening

    if old is None or len(changed):
        return fit.fit(data, context)
    at = data.items.positions(old.data.items)
    return widening.widened(ranker_of(old), at, len(data.items), context.item_features)


def ranker_of(state: State[Parameters]) -> Ranker:
    assert state.learned.ranker is not None
    return state.learned.ranker


def histories(state: State[Parameters], query: Query) -> Histories:
    """The events of a query's users, as the ranker reads them."""
    found = ranker_of(state).encoding.histories(state.events(query))
    if query.basket is not None and len(query.basket):
        found = replace(found, cart=found.steps_ago == 0)
    return found


def _each(query: Query) -> list[Query]:
    return [replace(query, users=query.users[[row]]) for row in range(len(query.users))]


def scores(state: State[Parameters], query: Query) -> Floats:
    """A users x items array, with a row of NaN for a user of whom nothing is known."""
    items = np.arange(len(state.data.items))
    return np.array([_scores(state, one, items) for one in _each(query)])


def _scores(state: State[Parameters], query: Query, items: Ints) -> Floats:
    ranker, history, user = ranker_of(state), histories(state, query), query.users[0]
    if not len(history.item):
        found = newcomer_scores(ranker, state.data.users.hashes[user]) if user >= 0 else None
        return np.full(len(items), np.nan) if found is None else found[items]
    found = _from_logits(Scorer(ranker, history).logits(items))
    if history.displeased[0]:
        # Their choices say what they would choose again, and only the values what they would like.
        assert ranker.encoding.scale is not None
        forecast = values.of_rows(value_state(state), query)
        ratings = [forecast.value(c).ravel()[items] for c in range(len(state.data.schema.names))]
        found = np.sqrt(found) * liking(ranker.encoding.scale.standard(np.transpose(ratings)))
    return found


def _from_logits(logits: Floats) -> Floats:
    """Rounded first, so that the order of sums leaves no trace."""
    return np.exp(logits.astype(np.float32), dtype=np.float64)


def pair_scores(state: State[Parameters], user: Ints, item: Ints) -> Floats:
    """`scores` at single pairs of implicit data."""
    users, order, starts = grouped(user)
    query, item, found = Query(users), item[order].astype(np.int32), np.empty(len(user))
    apart = np.arange(len(users))
    if len(users) > _FEW:
        many = histories(state, query)
        found[order] = _from_logits(retrieval.logits_at(ranker_of(state), many, starts, item))
        apart = np.flatnonzero(np.diff(many.starts) == 0)
    for row in apart:
        cells = slice(starts[row], starts[row + 1])
        found[order[cells]] = _scores(state, Query(users[[row]]), item[cells])
    return found


def top(state: State[Parameters], query: Query, request: Request) -> tuple[Ints, Floats]:
    """The lists that `lists.choose` would make of `scores`."""
    if len(query.users) == 1:
        return _top_of_one(state, query, request)
    shape = len(query.users), request.n
    items, found, apart = np.empty(shape, np.int32), np.empty(shape), np.arange(shape[0])
    if len(query.users) > _FEW and 0 < request.n <= retrieval.LONGEST:
        many, wanted = histories(state, query), (request.n, request.excluded, request.seen)
        items, logits = retrieval.top(ranker_of(state), many, *wanted)
        newcomers = (np.diff(many.starts) == 0) & bool(len(ranker_of(state).newcomers))
        found, apart = _from_logits(logits), np.flatnonzero(many.displeased | newcomers)
    for row in apart:
        items[row], found[row] = _top_of_one(state, Query(query.users[[row]]), request)
    return items, found


def _top_of_one(state: State[Parameters], query: Query, request: Request) -> tuple[Ints, Floats]:
    history = histories(state, query)
    if not len(history.item) or history.displeased[0] or not request.n:
        return choose(state, query, request, scores(state, query))
    best, logits = Scorer(ranker_of(state), history).top(request.n, request.excluded, request.seen)
    items, found = np.full((1, request.n), -1, dtype=np.int32), np.zeros((1, request.n))
    items[0, : len(best)], found[0, : len(best)] = best, _from_logits(logits)
    return items, found


def user_vectors(state: State[Parameters], users: Ints) -> Floats:
    """Vectors whose cosines say how alike these users are."""
    from scipy import sparse

    ranker, many = ranker_of(state), histories(state, Query(users))
    rows = many.matrix(many.views(("all",))[:, 0])
    parts = [rows @ sparse.diags_array(f.inward) @ f.vectors for f in ranker.factors]
    found, hashes = np.hstack(parts), state.data.users.hashes[users]
    if (new := np.isin(hashes, ranker.newcomers) & (np.diff(many.starts) == 0)).any():
        found[new] = ranker.newcomer_tastes[ranker.newcomers.searchsorted(hashes[new])]
    return found * ranker.emphasis

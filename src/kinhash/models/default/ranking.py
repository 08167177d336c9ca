"""The default model's lists for ratings and implicit data."""

from dataclasses import replace

import numpy as np

from kinhash.algorithms.ranking import cells
from kinhash.algorithms.ranking.histories import Histories, RatingScale, preference_of
from kinhash.algorithms.ranking.ranker import Ranker, Scorer, UserRows
from kinhash.data.averages import Averages
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.top_k import LONGEST_OFFERED
from kinhash.models.default import values
from kinhash.models.default.parameters import Parameters, value_state
from kinhash.models.lists import Request, choose
from kinhash.models.state import Query, State
from kinhash.rounds.context import Context

# Raise this when `Ranker` changes, and older files are refitted from their events.
FIT_VERSION = 6
# How many users' lists are made at once.
BLOCK = 1024
# Up to this many users are scored one by one in NumPy, which needs no compiler.
_FEW = 16
# Stored users are made ready for single lists this many at a time, for little more than one.
_KEPT = 32


def fit(data: Shards, averages: Averages, context: Context) -> Ranker:
    from kinhash.algorithms.ranking.fit import fit

    # Where all ratings are alike, their spread is only rounding.
    spreads = np.where(averages.high > averages.low, averages.spread, 1 + np.abs(averages.mean))
    scale = RatingScale(tuple(averages.mean.tolist()), tuple(spreads.tolist()))
    ranker = fit(data, context, None if data.schema.kind == "implicit" else scale)
    return ranker.prepare()  # A fit has loaded the compiled loops already.


def widened(old: State[Parameters], items: Ids, context: Context) -> Ranker:
    """The old ranker, with room for the items that have joined."""
    from kinhash.algorithms.ranking.widening import widened

    before, at = ranker_of(old), items.positions(old.data.items)
    wider = widened(before, at, len(items), context.item_features)
    return wider.prepare() if before.prepared else wider


def ranker_of(state: State[Parameters]) -> Ranker:
    assert state.learned.ranker is not None
    return state.learned.ranker


def histories(state: State[Parameters], query: Query) -> Histories:
    """The events of a query's users, as the ranker reads them."""
    found = ranker_of(state).encoding.histories(state.events(query))
    if query.basket is not None and len(query.basket):
        found = replace(found, cart=True)
    return found


def scores(state: State[Parameters], query: Query) -> Floats:
    """A users x items array, with a row of NaN for a user of whom nothing is known."""
    items = np.arange(len(state.data.items))
    return np.array([_scores(state, one, items) for one in query.each()])


def _scores(state: State[Parameters], query: Query, items: Ints) -> Floats:
    ranker, history, user = ranker_of(state), histories(state, query), query.users[0]
    if not len(history.item):
        found = ranker.newcomer_scores(state.data.users.hashes[user]) if user >= 0 else None
        return np.full(len(items), np.nan) if found is None else found[items]
    found = _from_logits(Scorer(ranker, history).logits(items))
    if history.displeased[0]:
        # Their choices say what they would choose again, and only the values what they would like.
        assert ranker.encoding.scale is not None
        forecast = values.of_rows(value_state(state), query)
        ratings = [forecast.value(c).ravel()[items] for c in range(len(state.data.schema.names))]
        found = np.sqrt(found) * preference_of(
            ranker.encoding.scale.standard(np.transpose(ratings))
        )
    return found


def _from_logits(logits: Floats) -> Floats:
    """Rounded first, so that the order of sums leaves no trace."""
    return np.exp(logits.astype(np.float32, copy=False), dtype=np.float64)


def scores_at(state: State[Parameters], query: Query, starts: Ints, item: Ints) -> Floats:
    """`scores` of implicit data at some items for each user: for user `u`, from `starts[u]` on."""
    item, found, apart = item.astype(np.int32), np.empty(len(item)), np.arange(len(query.users))
    if len(query.users) > _FEW:
        many = histories(state, query)
        found = _from_logits(cells.logits(ranker_of(state), many, starts, item))
        apart = np.flatnonzero(np.diff(many.starts) == 0)
    for row in apart:
        own = slice(starts[row], starts[row + 1])
        found[own] = _scores(state, query.take(np.array([row])), item[own])
    return found


def top(state: State[Parameters], query: Query, request: Request) -> tuple[Ints, Floats]:
    """The lists that `lists.choose` would make of `scores`."""
    ranker, n, users = ranker_of(state), request.n, len(query.users)
    if (ranker.prepared or users > _FEW) and 0 < n <= LONGEST_OFFERED:
        from kinhash.algorithms.ranking import retrieval

        rows, apart = _rows(state, query, request.seen == "hide")
        items, logits = retrieval.top(ranker, rows, n, request.excluded, request.seen)
        found = _from_logits(logits)
    else:
        items, found, apart = np.empty((users, n), np.int32), np.empty((users, n)), [*range(users)]
    for row in apart:
        items[row], found[row] = _top_in_numpy(state, query.take(np.array([row])), request)
    return items, found


def _rows(state: State[Parameters], query: Query, hide_seen: bool) -> tuple[UserRows, list[int]]:
    """A query's users as the compiled loops read them, and those whom only `scores` can serve.

    One user's rows are kept with their events, and so last until the next one.
    """
    ranker = ranker_of(state)
    if len(query.users) > 1 or query.given is not None or state.inputs.files:
        return _encoded(histories(state, query), ranker, hide_seen)
    if query.history is not None:
        return query.history.kept(_rows_of, ranker, hide_seen)
    block, at = divmod(int(query.users[0]), _KEPT)
    rows, apart = state.kept(_stored_rows, block, hide_seen)
    return UserRows(rows.starts[at : at + 2], *rows[1:]), [0] if at in apart else []


def _encoded(users: Histories, ranker: Ranker, hide_seen: bool) -> tuple[UserRows, list[int]]:
    apart = users.displeased
    if len(ranker.newcomers):
        apart |= np.diff(users.starts) == 0
    return UserRows.of(ranker, users, hide_seen), apart.nonzero()[0].tolist()


def _rows_of(events: Interactions, ranker: Ranker, hide: bool) -> tuple[UserRows, list[int]]:
    return _encoded(ranker.encoding.histories(events), ranker, hide)


def _stored_rows(state: State[Parameters], block: int, hide: bool) -> tuple[UserRows, list[int]]:
    users = np.arange(block * _KEPT, min((block + 1) * _KEPT, len(state.data.users)), dtype="i4")
    return _rows_of(state.of_users(users), ranker_of(state), hide)


def _top_in_numpy(state: State[Parameters], query: Query, request: Request) -> tuple[Ints, Floats]:
    history = histories(state, query)
    if not len(history.item) or history.displeased[0] or not request.n:
        return choose(state, query, request, scores(state, query))
    best, logits = Scorer(ranker_of(state), history).top(request.n, request.excluded, request.seen)
    items, found = np.full((1, request.n), -1, dtype=np.int32), np.zeros((1, request.n))
    items[0, : len(best)], found[0, : len(best)] = best, _from_logits(logits)
    return items, found


def user_vectors(state: State[Parameters], query: Query) -> Floats:
    """Vectors whose cosines say how alike these users are."""
    ranker, many = ranker_of(state), histories(state, query)
    unfiltered = replace(ranker.factors, gains=np.ones_like(ranker.factors.gains[:1]))
    found = cells.user_vectors(unfiltered, many.starts, many.item, many.views(("all",)))
    hashes, empty = state.data.users.hashes[query.users], np.diff(many.starts) == 0
    if (new := np.isin(hashes, ranker.newcomers) & empty & (query.users >= 0)).any():
        found[new] = ranker.newcomer_vectors[ranker.newcomers.searchsorted(hashes[new])]
    return found.astype(np.float32)


def item_vectors(state: State[Parameters], seed: int) -> Floats:
    """The same for items, with their attributes. Numbers such as a price say little of likeness."""
    vectors, table = ranker_of(state).factors.vectors, state.inputs.item_table
    if table:
        from kinhash.algorithms.ranking.signals.content import with_attributes

        labels = replace(table, columns=tuple(c for c in table.columns if c.numbers is None))
        if features := labels.features(state.data.items):
            return with_attributes(vectors, features, seed)
    return vectors.copy()

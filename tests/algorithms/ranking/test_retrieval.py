"""The compiled lists and the NumPy ones, against scoring every item by the formula."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from kinhash.algorithms.ranking import cells, retrieval
from kinhash.algorithms.ranking.fit import fit
from kinhash.algorithms.ranking.ranker import Scorer, UserRows, compress
from kinhash.data import synthetic
from kinhash.kernels.top_k import best, best_of_rows
from kinhash.rounds.context import Context


@pytest.fixture(scope="module")
def fitted():
    """A ranker of dated events with repeats and dislikes, their histories, and all logits."""
    once, random = synthetic.implicit(200, 400, 4000), np.random.default_rng(0)
    data = once.take(random.integers(len(once), size=6000))
    values = np.where(random.random((6000, 1)) < 0.05, -1.0, 1.0)
    data = replace(data, time=random.integers(50, size=6000) * 86_400.0, values=values).ordered
    ranker = fit(data, Context())
    histories, factors = ranker.encoding.histories(data), ranker.factors
    # Every table is read in every view, whatever weights this data gave them.
    lists = replace(ranker.neighbours, mix=random.random(ranker.neighbours.mix.shape))
    ranker = replace(ranker, neighbours=lists, weights=random.random(len(ranker.weights)) + 0.1)
    assert len(lists.names) > 1
    views = [histories.matrix(view).toarray() for view in histories.views(ranker.views)]
    size = len(data.items)
    entries = lists.strength, lists.item
    tables = [
        sparse.csr_array((*(x[rows[0] : rows[-1]] for x in entries), rows - rows[0]), (size, size))
        for rows in lists.starts
    ]
    logits = np.tile(ranker.level.astype(float), (len(data.users), 1))
    for weight, view, mix in zip(ranker.weights, views, lists.mix, strict=False):
        logits += weight * compress(sum(w * view @ t for w, t in zip(mix, tables, strict=True)))
    user_vectors = sum(
        x * factors.normalisers[0] @ factors.vectors * g
        for x, g in zip(views, factors.gains, strict=True)
    )
    logits += ranker.weights[-1] * compress(user_vectors @ factors.vectors.T)
    own = histories.user, histories.item
    logits[own] = ranker.repeats.carry * logits[own] + ranker.repeats.offsets(histories)
    return ranker, histories, logits


def scorer(fitted, user):
    ranker, histories, _ = fitted
    return Scorer(ranker, histories.of_users(np.arange(histories.user_count) == user))


@pytest.mark.parametrize("seen", ["hide", "allow", "only"])
@pytest.mark.parametrize(("share", "n"), [(1, 10), (0.03, 10), (1, 1)])
def test_lists_are_the_best_of_all_items_under_any_filter(fitted, seen, share, n):
    ranker, histories, logits = fitted
    excluded = np.random.default_rng(0).random(logits.shape[1]) > share
    own = histories.matrix(np.ones(len(histories.item))).toarray() > 0
    allowed = {"hide": ~own, "allow": True, "only": own}[seen] & ~excluded & (logits > -np.inf)
    expected = best_of_rows(np.where(allowed, logits, np.nan).astype(np.float32), n)
    active = own.any(axis=1)
    items, _ = retrieval.top(
        ranker, UserRows.of(ranker, histories, seen == "hide"), n, excluded, seen
    )
    np.testing.assert_array_equal(items[active], expected[active])
    for user in np.flatnonzero(active)[:40]:
        found = scorer(fitted, user).top(n, excluded, seen)[0]
        np.testing.assert_array_equal(found, expected[user][expected[user] >= 0])


def test_ties_go_to_the_earlier_item_on_both_routes(fitted):
    ranker, histories, _ = fitted
    flat = replace(ranker, level=np.ones_like(ranker.level), weights=1e-12 * ranker.weights)
    expected = np.setdiff1d(np.arange(len(flat.level)), histories.item[histories.user == 3])[:10]
    rows = UserRows.of(flat, histories, hide_seen=True)
    np.testing.assert_array_equal(retrieval.top(flat, rows, 10, None, "hide")[0][3], expected)
    found = scorer((flat, histories, None), 3).top(10, None, "hide")[0]
    np.testing.assert_array_equal(found, expected)


def test_single_cells_get_the_same_logits(fitted):
    ranker, histories, logits = fitted
    item = np.random.default_rng(0).integers(
        logits.shape[1], size=(len(logits), 60), dtype=np.int32
    )
    found = cells.logits(ranker, histories, np.arange(len(logits) + 1) * 60, item.ravel())
    np.testing.assert_allclose(found, np.take_along_axis(logits, item, 1).ravel(), atol=1e-5)
    np.testing.assert_allclose(scorer(fitted, 3).logits(item[3]), logits[3, item[3]], atol=1e-5)


def test_the_reasons_add_up_to_the_logit(fitted):
    ranker, _, logits = fitted
    one = scorer(fitted, 3)
    for item in (*one.top(3, None, "hide")[0], *one.top(3, None, "only")[0]):
        total = sum(parts.sum() for parts in one.reasons(item).values())
        assert ranker.level[item] + total == pytest.approx(logits[3, item], abs=1e-5)


@pytest.mark.parametrize("n", [0, 1, 7, 250, 400])
def test_selection_skips_nan_and_gives_ties_to_the_earlier(n):
    scores = np.random.default_rng(n).integers(20, size=(5, 300)).astype(float)
    scores[scores < 6] = np.nan
    for row, top in zip(scores, best_of_rows(scores, n), strict=True):
        expected = np.argsort(-row, kind="stable")[: min(n, np.isfinite(row).sum())].tolist()
        assert best(row, n).tolist() == expected == top[top >= 0].tolist()

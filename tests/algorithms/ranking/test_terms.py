"""Each piece of the ranking model against a few lines of dense NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from ranking_worlds import InParts, clubs, dense, events

from kinhash.algorithms.ranking import ranker as ranking
from kinhash.algorithms.ranking.absorb import Borrowed
from kinhash.algorithms.ranking.fit import fit
from kinhash.algorithms.ranking.links import Links
from kinhash.algorithms.ranking.ranker import weighted
from kinhash.algorithms.ranking.rows import USER_POWER, Tally, View, Weighing
from kinhash.algorithms.ranking.shelf import Shelf
from kinhash.algorithms.ranking.spectrum import decompose
from kinhash.algorithms.ranking.terms import inward_of
from kinhash.data import synthetic
from kinhash.kernels.top_k import best, best_of_rows
from kinhash.rounds.context import Context

VIEW = View(Weighing(), None, seed=0)


@pytest.fixture(scope="module")
def data():
    return synthetic.implicit(300, 250, 6000).ordered


@pytest.fixture(scope="module")
def ranker(data):
    return fit(data, Context())


def everyone(data):
    return ranking.Histories(data.pairs, np.arange(len(data.users)))


def scaled_rows(data):
    matrix = dense(data)
    return matrix / matrix.sum(axis=1, keepdims=True) ** USER_POWER


def test_the_spectrum_is_that_of_the_rows_and_the_stand_ins(data):
    degrees, lent = Tally.of(data, VIEW).degrees, np.arange(0, len(data.items), 2)
    stand_ins = np.random.default_rng(0).normal(size=(len(lent), 3))
    inward = inward_of(degrees)
    found = decompose(data, VIEW, Borrowed(degrees, lent, stand_ins), inward, 64, 8, None)

    extra = np.zeros((3, len(data.items)))
    extra[:, lent] = stand_ins.T
    rows = np.vstack([scaled_rows(data), extra]) * inward
    values, vectors = np.linalg.eigh(rows.T @ rows)
    np.testing.assert_allclose(found.values[:12], values[::-1][:12], rtol=1e-3)
    cosines = (found.vectors[:, :6] * vectors[:, ::-1][:, :6]).sum(axis=0)
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-3)


@pytest.mark.parametrize("parts", [None, 3])
def test_links_are_the_largest_cells_of_each_row(data, parts, monkeypatch):
    monkeypatch.setattr("kinhash.algorithms.ranking.links._PAIRS_A_PASS", 50_000)
    scale = inward_of(Tally.of(data, VIEW).degrees)
    links = Links.of(InParts(data, parts) if parts else data, VIEW, scale)

    together = scaled_rows(data).T @ scaled_rows(data)
    np.fill_diagonal(together, 0)
    np.testing.assert_allclose(links.sums, np.take_along_axis(together, links.items, 1), rtol=1e-5)
    for row, items, sums in zip(together * scale, links.items, links.sums, strict=True):
        kept = items[sums > 0]
        assert np.delete(row, kept).max() <= row[kept].min()
    assert np.median((links.sums > 0).sum(axis=1)) >= 24


def test_scores_follow_the_formula(data, ranker):
    rows, links = dense(data), np.zeros((len(data.items),) * 2)
    np.add.at(links, (np.arange(len(links))[:, None], ranker.links), ranker.strengths)
    low_rank = rows * ranker.inward @ ranker.vectors * ranker.gains @ ranker.vectors.T
    sizes, blend = rows.sum(axis=1), ranker.blend
    crowd = np.outer(blend.crowd * sizes + blend.start / (1 + sizes**2 / 100), ranker.for_anyone)
    expected = low_rank * ranker.outward + rows @ links + crowd
    np.testing.assert_allclose(ranking.scores(ranker, everyone(data)), expected, atol=1e-5)


@pytest.mark.parametrize("pairs", [5, 2000])
def test_pairs_get_the_scores_of_rows(data, ranker, pairs):
    random = np.random.default_rng(0)
    user, item = (random.integers(len(ids), size=pairs) for ids in (data.users, data.items))
    found = ranking.pair_scores(ranker, everyone(data), user, item)
    np.testing.assert_allclose(found, ranking.scores(ranker, everyone(data))[user, item], atol=1e-5)


def test_drivers_add_up_to_the_score(data, ranker):
    one = ranking.Histories(data.pairs.of_users(np.array([7])), np.array([7]))
    scores = ranking.scores(ranker, one)[0]
    for item in np.argsort(-scores)[:20]:
        assert ranking.drivers(ranker, one, item).sum() == pytest.approx(scores[item], abs=1e-5)


@pytest.mark.parametrize("crowd", [-0.1, 0.0, 0.5])
@pytest.mark.parametrize(
    ("n", "allowed", "hide"), [(10, 1, True), (60, 0.1, True), (3, 0.5, False)]
)
def test_the_scan_gives_exactly_the_lists_of_plain_scoring(data, ranker, crowd, n, allowed, hide):
    ranker = replace(ranker, blend=replace(ranker.blend, crowd=crowd, start=0.05))
    excluded = np.random.default_rng(0).random(len(data.items)) > allowed
    assert_scan_is_exact(data, ranker, n, excluded, hide)


def test_the_scan_breaks_ties_as_plain_scoring_does():
    user, item = np.nonzero(np.kron(dense(clubs(60, 30)), np.ones((1, 4))))
    data = events(user, item)
    assert_scan_is_exact(data, fit(data, Context()), 10, np.zeros(120, bool), True)


def assert_scan_is_exact(data, ranker, n, excluded, hide):
    who = everyone(data)
    scores = ranking.scores(ranker, who)
    scores[excluded | (hide & (dense(data) > 0))] = np.nan
    top, found = Shelf.of(ranker).top(
        weighted(ranker, who), who.users.astype("i4"), n, excluded, hide
    )
    np.testing.assert_array_equal(top, best_of_rows(scores, n))
    np.testing.assert_array_equal(found[top >= 0], np.take_along_axis(scores, top, 1)[top >= 0])


@pytest.mark.parametrize("n", [0, 1, 7, 250, 400])
def test_selection_skips_nan_and_gives_ties_to_the_earlier(n):
    scores = np.random.default_rng(n).integers(20, size=(5, 300)).astype(float)
    scores[scores < 6] = np.nan
    for row, top in zip(scores, best_of_rows(scores, n), strict=True):
        expected = np.argsort(-row, kind="stable")[: min(n, np.isfinite(row).sum())].tolist()
        assert best(row, n).tolist() == expected == top[top >= 0].tolist()


@pytest.mark.parametrize("make", [synthetic.implicit, synthetic.ratings])
def test_a_fit_over_parts_is_the_fit_over_the_whole(make):
    data = make(400, 300, 12_000).ordered
    whole, parts = (fit(d, Context()) for d in (data, InParts(data, 3)))
    expected = ranking.scores(whole, everyone(data))
    np.testing.assert_allclose(ranking.scores(parts, everyone(data)), expected, atol=2e-3)

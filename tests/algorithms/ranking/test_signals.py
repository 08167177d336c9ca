"""Each signal, and the fit of their weights, against a few lines of dense NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from ranking_worlds import InParts, dense, events

from kinhash.algorithms.ranking import settings, softmax, validation
from kinhash.algorithms.ranking.fit import fit
from kinhash.algorithms.ranking.histories import Encoding
from kinhash.algorithms.ranking.ranker import compress
from kinhash.algorithms.ranking.signals import cooccurrence, spectrum, transitions, trends
from kinhash.algorithms.ranking.softmax import LINEAR, Choices
from kinhash.data import synthetic
from kinhash.rounds.context import Context

DAY = 86_400.0


def folds_of(data):
    return list(validation.folds(data, Encoding(None, None), seed=0))


@pytest.fixture(scope="module")
def data():
    return synthetic.implicit(300, 250, 6000).ordered


@pytest.fixture(scope="module")
def dated(data):
    return replace(data, time=DAY * np.random.default_rng(0).integers(40, size=len(data))).ordered


def test_the_latent_factors_are_eigenvectors_of_the_normalised_rows(data):
    whole, rows = folds_of(data)[0], dense(data)
    degrees = trends.degrees(data, whole)
    found = spectrum.signal(data, whole, degrees, spectrum.signal(data, whole, degrees, None))
    rows /= rows.sum(axis=1, keepdims=True) ** settings.DEGREE_POWER
    rows /= (degrees + 1) ** settings.DEGREE_POWER
    vectors = found.vectors[:, :5]
    gram = rows.T @ rows
    gram -= settings.DIAGONAL_REMOVED * np.diag(gram.diagonal())
    cosines = (vectors * np.linalg.eigh(gram)[1][:, :-6:-1]).sum(axis=0)
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-2)


@pytest.mark.parametrize("parts", [None, 3])
def test_neighbours_are_the_largest_cells_of_each_row(data, parts, monkeypatch):
    monkeypatch.setattr("kinhash.algorithms.ranking.neighbours._PAIRS_A_PASS", 50_000)
    data = data.take(data.by_event(np.repeat(data.pairs.lengths, data.pairs.lengths)) < 60).ordered
    whole, rows = folds_of(data)[0], dense(data)
    degrees = rows.sum(axis=0)
    found = cooccurrence.signals(InParts(data, parts) if parts else data, whole, degrees)
    found = found["same users"].matrix.toarray()

    rows /= rows.sum(axis=1, keepdims=True).clip(1) ** settings.DEGREE_POWER
    together = rows.T @ rows
    together /= np.outer(degrees + 1, np.ones(len(degrees))) ** 0.5
    together /= (degrees + 1) ** settings.DEGREE_POWER
    np.fill_diagonal(together, 0)
    np.testing.assert_allclose(found[found > 0], together[found > 0], rtol=5e-3)
    for kept, row in zip(found > 0, together, strict=True):
        assert row[~kept].max() <= 1.02 * row[kept].min(initial=np.inf)
    assert np.median((found > 0).sum(axis=1)) >= 0.8 * settings.NEIGHBOURS


def test_transitions_run_forward_and_fade_with_each_basket():
    data = events([0, 0, 0, 0, 1], [0, 1, 2, 3, 0], time=DAY * np.array([0, 1, 2, 2, 3]))
    found = transitions.signals(data, folds_of(data)[0], np.ones(4))["taken next"].matrix
    found *= 2 ** (0.5 + settings.DEGREE_POWER)
    half = 2**-settings.DEGREE_POWER  # each of a basket's two items
    expected = [
        [0, 1, settings.DECAY * half, settings.DECAY * half],
        [0, 0, half, half],
        [0] * 4,
        [0] * 4,
    ]
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-3)


@pytest.mark.parametrize(("copies", "best"), [(1, 0), (40, 1)])
def test_the_trend_follows_the_last_days_only_where_they_hold_many_users(copies, best):
    # Item 0 sells all year. Item 1 sells twice as often, but only for the last month.
    days = np.concatenate([np.arange(0, 360, 12), np.arange(330, 366, 6)])
    item, days = np.repeat(np.arange(len(days)) >= 30, copies), np.repeat(days, copies)
    data = events(np.arange(len(days)), item.astype(int), time=DAY * days)
    whole = folds_of(data)[0]
    assert trends.signals(data, whole, trends.degrees(data, whole))["trend"].values.argmax() == best


def test_a_fold_is_built_from_no_event_of_its_window_or_after(dated):
    fold = folds_of(dated)[2]
    late = dated.time >= fold.window[0]
    other = replace(dated, item=np.where(late, (dated.item + 1) % 250, dated.item)).ordered
    for signals in (trends.signals, cooccurrence.signals, transitions.signals):
        left, right = (signals(d, fold, trends.degrees(d, fold)) for d in (dated, other))
        for a, b in zip(left.values(), right.values(), strict=True):
            assert (
                (a.matrix != b.matrix).nnz == 0
                if hasattr(a, "matrix")
                else all(a.values == b.values)
            )
    cases = validation.Cases.of(dated, fold)
    assert fold.window[0] <= cases.hidden.time.min() <= cases.hidden.time.max() < fold.window[1]
    assert fold.encoding.now < fold.window[0]


def test_one_wrong_date_does_not_age_the_other_events(dated):
    wrong = replace(dated, time=np.append(dated.time[:-1], 30_000 * DAY)).ordered
    assert folds_of(wrong)[0].encoding == folds_of(dated)[0].encoding


@pytest.mark.parametrize("which", ["data", "dated"])
def test_parts_give_the_ranker_of_the_whole(which, request):
    data = request.getfixturevalue(which)
    whole, parts = fit(data, Context()), fit(InParts(data, 3), Context())
    np.testing.assert_allclose(parts.popularity, whole.popularity, rtol=1e-6)
    np.testing.assert_allclose(parts.level, whole.level, atol=1e-2)
    np.testing.assert_allclose(parts.weights, whole.weights, atol=1e-2)


def test_planted_weights_are_found_and_noise_gets_next_to_none():
    random = np.random.default_rng(0)
    level, useful, noise = random.normal(size=(3, 4000, 20))
    useful, noise = np.exp(2 * useful) / 8, np.exp(2 * noise) / 8
    logits = -0.7 * level + 1.5 * compress(3 * useful) + random.gumbel(size=level.shape)
    taken = logits == logits.max(axis=1, keepdims=True)
    inputs = {(LINEAR, "level"): level, ("pairs", "useful"): useful, ("pairs", "noise"): noise}
    usual = dict(zip([*inputs, (LINEAR, "pairs")], [0.0, 2.0, 2.0, 0.5], strict=True))
    found = softmax.fit([Choices(inputs, taken, np.zeros(level.shape))], usual)
    assert [found[LINEAR, "level"], found[LINEAR, "pairs"]] == pytest.approx([-0.7, 1.5], rel=0.1)
    assert found["pairs", "useful"] == pytest.approx(3, rel=0.25)
    assert 0 <= found["pairs", "noise"] < 0.02


@pytest.mark.parametrize("returning", [True, False])
def test_a_basket_is_split_only_where_users_do_not_come_back(data, returning):
    # Each user has one day, and if `returning` every third user has a second.
    again = returning & (data.user % 3 == 0) & (data.item % 2 == 0)
    dated = replace(data, time=DAY * (data.user % 40 + 5 * again)).ordered
    cases = validation.Cases.of(dated, folds_of(dated)[1])
    shown, hidden = (part.greatest(part.step) for part in (cases.shown, cases.hidden))
    assert len(hidden)
    assert ((hidden > shown) == returning).all()

import numpy as np
import pytest

from kinhash.algorithms.neighbours.averaging import Links, average, average_at
from kinhash.algorithms.neighbours.pearson import (
    centred,
    overlap_with,
    overlap_with_all,
    transposed,
)
from kinhash.data.ids import Ids
from kinhash.hashing.hyperplanes import hyperplanes, item_codes, project
from kinhash.kernels.sparse import Pairs


def sparse(dense):
    user, item = np.nonzero(~np.isnan(dense))
    starts = np.searchsorted(user, np.arange(len(dense) + 1))
    return Pairs(starts, item.astype(np.int32), dense[user, item][:, None], dense.shape[1])


@pytest.fixture
def dense():
    rng = np.random.default_rng(0)
    return np.where(rng.random((30, 25)) < 0.35, rng.uniform(1, 5, (30, 25)), np.nan)


def test_hyperplanes_follow_from_the_seed_and_the_id_alone():
    few, many = Ids.of([7, 300]), Ids.of(["zebra", "300", "7", "007"])
    planes = hyperplanes(many, 12, seed=3)
    assert np.array_equal(hyperplanes(few, 5, seed=3), planes[many.positions(few), :5])
    assert not np.isin(hyperplanes(many, 12, seed=4), planes).any()


def test_hyperplanes_are_uniform_and_uncorrelated():
    items = Ids.of(range(20_000))
    planes = np.hstack([hyperplanes(items, 10, seed) for seed in (0, 1)])
    assert np.abs(planes).max() <= 1
    assert np.allclose(np.cov(planes.T), np.eye(20) / 3, atol=0.012)
    assert np.abs(item_codes(items, 10, 0).mean(axis=0)).max() < 0.03


def test_projection_is_the_matrix_product(dense):
    planes = hyperplanes(Ids.of(range(25)), 7, 0)
    assert np.allclose(project(sparse(dense), planes), np.nan_to_num(dense) @ planes)


def test_pearson_centres_on_the_overall_mean_and_sums_over_shared_items(dense):
    deviations = dense - np.nanmean(dense, axis=1, keepdims=True)
    expected = np.zeros((30, 30))
    for u, v in np.ndindex(30, 30):
        if (both := ~np.isnan(dense[u] + dense[v])).sum() >= 2:
            a, b = deviations[u, both], deviations[v, both]
            expected[u, v] = a @ b / np.sqrt((a @ a) * (b @ b))
    rows = centred(sparse(dense))[0]
    assert np.allclose(overlap_with_all(rows, transposed(rows)).pearson, expected)
    everyone = np.arange(31) * 30, np.tile(np.arange(30, dtype=np.int32), 30)
    assert np.allclose(overlap_with(rows, rows, *everyone).pearson, expected.ravel())


def test_flat_rows_do_not_correlate():
    rows = centred(sparse(np.full((2, 3), 0.1)))[0]
    assert not overlap_with_all(rows, transposed(rows)).pearson.any()


@pytest.mark.parametrize("damping", [0, 2])
def test_the_average_is_over_the_neighbours_who_have_the_item(dense, damping):
    weight = np.array([1.0, 0.5, 2.0])
    links = Links(np.array([0, 0, 3]), np.array([4, 9, 2], dtype=np.int32), weight)
    chosen = dense[[4, 9, 2]]
    present = weight @ ~np.isnan(chosen)
    expected = weight @ np.nan_to_num(chosen) / np.where(present > 0, present + damping, np.nan)
    found = average(links, sparse(dense), damping)
    assert np.isnan(found[0]).all()
    assert np.allclose(found[1], expected, equal_nan=True)


def test_the_average_at_a_pair_takes_its_heaviest_raters(dense):
    weights = np.random.default_rng(1).uniform(-1, 1, (1, 30))
    found = average_at(weights, transposed(sparse(dense)), np.zeros(25), np.arange(25), 3)
    for item, mean in enumerate(found):
        top = [v for v in np.argsort(-weights[0]) if weights[0, v] > 0 and dense[v, item] > 0][:3]
        assert mean == pytest.approx(np.average(dense[top, item], weights=weights[0, top]))

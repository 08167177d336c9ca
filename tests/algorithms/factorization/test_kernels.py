"""The factorisation's kernels against dense NumPy."""

import numpy as np
import pytest

from kinhash.algorithms.factorization import kernels
from kinhash.algorithms.factorization.matrix import Matrix
from kinhash.algorithms.factorization.priors import free_columns
from kinhash.kernels.arrays import WIDTH, as_rows, new_rows
from kinhash.kernels.sparse import Pairs

USERS, ITEMS = 12, 40


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, (USERS, ITEMS)) * (rng.random((USERS, ITEMS)) < 0.5)
    weights[3] = weights[:, 5] = 0
    values, (user, item) = rng.normal(size=weights.shape), np.nonzero(weights)
    starts = np.searchsorted(user, np.arange(USERS + 1))
    matrix = Matrix(
        Pairs(starts, item.astype(np.int32), values[user, item, None], ITEMS), values[user, item]
    )
    matrix.weigh(weights[user, item], weights[user, item])

    def side(count):
        mean, variance = rng.normal(0, 0.3, (count, WIDTH)), rng.uniform(0, 0.05, (count, WIDTH))
        return as_rows(mean), as_rows(variance), rng.uniform(0.5, 2, count).astype(np.float32)

    return matrix, values, weights, side(USERS), side(ITEMS)


def plain_weights(values, weights, users, items, inverse_dof):
    (u, su, tu), (v, sv, tv) = users, items
    errors = values - u @ v.T
    row_squares = errors**2 + (u**2 + su) @ sv.T + su @ (v**2).T
    precision = np.outer(tu, tv)
    return (
        errors,
        weights * precision * (1 + inverse_dof) / (1 + inverse_dof * precision * row_squares),
        row_squares,
    )


@pytest.mark.parametrize("inverse_dof", [0, 0.25])
def test_item_gradients_and_curvatures(case, inverse_dof):
    matrix, values, weights, users, items = case
    lines, (gradients, curvatures, ridges) = matrix.by_item, (new_rows(ITEMS) for _ in range(3))
    row_squares, along = np.empty((2, ITEMS), dtype=np.float32)
    lines.run(
        kernels.gradients,
        items,
        users,
        np.float32(inverse_dof),
        (gradients, curvatures, ridges, row_squares),
    )
    directions = as_rows(np.random.default_rng(1).normal(size=(ITEMS, WIDTH)))
    lines.run(kernels.curvatures_along, users[0], ridges, directions, along)

    errors, w, squares = plain_weights(values, weights, users, items, inverse_dof)
    u, su = users[:2]
    np.testing.assert_allclose(gradients, (w * errors).T @ u - w.T @ su * items[0], atol=1e-4)
    np.testing.assert_allclose(curvatures, w.T @ (u**2 + su), atol=1e-4)
    np.testing.assert_allclose(row_squares, (w * squares).sum(axis=0) / items[2], rtol=1e-4)
    expected = (w * ((u @ directions.T) ** 2 + su @ (directions**2).T)).sum(axis=0)
    np.testing.assert_allclose(along, expected, rtol=1e-4)


def test_solve_reaches_the_ridge_solution(case):
    matrix, values, weights, users, items = case
    w = plain_weights(values, weights, users, items, 0)[1]
    expected, precision = as_rows(users[0] * 0.5), np.full((1, WIDTH), 4, dtype=np.float32)
    fixed, lines = users[0][:, 0].copy(), matrix.by_user
    task = expected, precision, free_columns(0), 40, np.empty(USERS, dtype=np.float32)
    lines.run(kernels.solve, users, items, np.float32(0), task)

    v, sv = items[0][:, 1:], items[1][:, 1:]
    for user in range(USERS):
        hessian = (v.T * w[user]) @ v + np.diag(w[user] @ sv + 4)
        rest = values[user] - fixed[user] * items[0][:, 0]
        solution = np.linalg.solve(hessian, (w[user] * rest) @ v + 4 * expected[user, 1:])
        np.testing.assert_allclose(users[0][user], [fixed[user], *solution], atol=1e-3)
        np.testing.assert_allclose(users[1][user, 1:], 1 / hessian.diagonal(), rtol=1e-4)


def test_sums_errors_and_masses(case):
    matrix, values, weights, users, items = case
    np.testing.assert_allclose(matrix.by_item.sums(users[0]), (weights > 0).T @ users[0], atol=1e-5)
    valued = matrix.by_item.sums(users[0], valued=True)
    np.testing.assert_allclose(valued, (values * weights).T @ users[0], atol=1e-4)
    np.testing.assert_allclose(matrix.by_item.mass, weights.sum(axis=0), rtol=1e-5)
    np.testing.assert_allclose(matrix.by_user.mass, weights.sum(axis=1), rtol=1e-5)
    lines = matrix.by_user
    lines.run(kernels.errors, users[0], items[0])
    np.testing.assert_allclose(
        lines.scratch, (values - users[0] @ items[0].T)[weights > 0], atol=1e-5
    )

"""Subspace iteration (Halko, Martinsson and Tropp 2011), for every method that needs it.

A method multiplies its own matrix by some directions, as a sum over users. `orthonormal` makes the
next directions of that product, and `principal_axes` sorts the last ones by strength.
"""

import numpy as np

from kinhash.kernels.arrays import Floats


def orthonormal(columns: Floats) -> Floats:
    """The nearest orthonormal columns. Unlike singular vectors they have no sign to disagree on.

    Directions whose extent is only rounding are left out.
    """
    squares, axes = np.linalg.eigh(columns.T @ columns)
    kept = squares > 1e-10 * squares[-1]
    return columns @ (axes[:, kept] / np.sqrt(squares[kept]) @ axes[:, kept].T)


def cholesky_qr(columns: Floats) -> Floats:
    """Orthonormal columns with the same span, for a third of `orthonormal`'s work.

    Each column depends only on those before it. One that is only rounding comes out near zero.
    """
    exact = columns.astype(np.float64)
    gram = exact.T @ exact
    lower = np.linalg.cholesky(gram + (1e-10 * gram.trace() + 1e-30) * np.eye(len(gram)))
    return columns @ np.linalg.inv(lower).T.astype(columns.dtype)


def principal_axes(gram: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors, strongest first, with signs that do not depend on the LAPACK."""
    values, axes = np.linalg.eigh(gram)
    return values[::-1], (axes * np.where(axes.sum(axis=0) < 0, -1, 1).astype(axes.dtype))[:, ::-1]

"""Orthonormal bases, and the step of subspace iteration."""

import numpy as np

from kinhash.kernels.arrays import Floats


def orthonormal(columns: Floats, least: float = 0.0) -> Floats:
    """The nearest orthonormal columns. Unlike singular vectors they have no sign to disagree on.

    Directions whose squared extent is under `least`, or is only rounding, are left out.
    """
    squares, axes = np.linalg.eigh(columns.T @ columns)
    kept = squares > max(1e-10 * squares[-1], least)
    return columns @ (axes[:, kept] / np.sqrt(squares[kept]) @ axes[:, kept].T)

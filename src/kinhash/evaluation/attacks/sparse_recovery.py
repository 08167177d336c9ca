"""Recovering a short row exactly from fewer projections than there are items.

This is compressed sensing by expectation propagation (Braunstein, Muntoni, Pagnani and Pieropan),
with each item's popularity and mean value as its prior.
"""

import numpy as np
from scipy.special import expit

from kinhash.evaluation.attacks.settings import STEP_SHARE
from kinhash.kernels.arrays import Floats

_STEPS, _CHECK_EVERY = 150, 5


def recover(
    planes: Floats, projections: Floats, prior: Floats, mean: Floats, spread: float
) -> Floats | None:
    """The sparse row for which `row @ planes` equals `projections`, or None if none is found.

    An entry is 0, or else with its `prior` lies around its `mean` with this `spread`.
    """
    variance, log_odds = spread**2, np.log(prior / (1 - prior))
    # A Gaussian approximates each entry's prior, and each step improves it.
    centre = prior * mean
    width = prior * (variance + mean**2) - centre**2
    for step in range(_STEPS):
        gram = (planes.T * width) @ planes
        solved = planes @ np.linalg.inv(gram + 1e-12 * gram.diagonal().mean() * np.eye(len(gram)))
        precision = np.einsum("ij,ij->i", solved, planes)
        # What the projections and all other entries say of each entry.
        cavity_mean = centre + solved @ (projections - centre @ planes) / precision
        cavity_variance = (1 / precision - width).clip(1e-9 * variance)

        both = cavity_variance + variance
        evidence = cavity_mean**2 / cavity_variance - (cavity_mean - mean) ** 2 / both
        odds = log_odds + (evidence + np.log(cavity_variance / both)) / 2
        if step % _CHECK_EVERY == 0 and (row := _exact(planes, projections, odds)) is not None:
            return row

        held, value = expit(odds), (cavity_mean * variance + mean * cavity_variance) / both
        first = held * value
        square = held * (cavity_variance * variance / both + value**2)
        second = (square - first**2).clip(1e-12 * variance)
        new_width = 1 / (1 / second - 1 / cavity_variance).clip(0.01 / (variance + mean**2))
        new_centre = first + new_width * (first - cavity_mean) / cavity_variance
        centre += STEP_SHARE * (new_centre - centre)
        width += STEP_SHARE * (new_width - width)
    return None


def _exact(planes: Floats, projections: Floats, odds: Floats) -> Floats | None:
    """With fewer unknowns than equations, only the true row fits them all."""
    likely = np.argsort(-odds)[: planes.shape[1] - 2]
    values = np.linalg.lstsq(planes[likely].T, projections)[0]
    if np.linalg.norm(values @ planes[likely] - projections) > 1e-9 * np.linalg.norm(projections):
        return None
    row = np.zeros(len(planes))
    row[likely] = values
    return row

"""Posterior means of noisy counts, under a prior that is learned from the counts themselves.

A count is its expectation, which is log-linear in some features, times a factor. The factors have a
spike at zero and a grid of sizes, whose weights are fitted by EM within classes of expectation:
nonparametric empirical Bayes (Kiefer and Wolfowitz 1956; Jiang and Zhang 2009).
"""

import numpy as np

from kinhash.kernels.arrays import Floats

_FACTORS = np.append(0, 2.0 ** np.arange(-3, 12)).astype(np.float32)[:, None]
# A size stands for a normal distribution with this coefficient of variation, which fills the gaps.
_SPREAD = 0.35
# The prior precision of each coefficient in the regression.
_RIDGE = 10
_CLASSES, _SAMPLE, _STEPS, _BLOCK = 8, 20_000, 25, 1 << 13


def denoised(counts: Floats, variances: Floats, guess: Floats, features: list[Floats]) -> Floats:
    """The posterior mean of each count, whose noise is normal and independent of the features.

    `guess` is positive. Where the counts say nothing, the result is about proportional to it.
    """
    if not len(counts):
        return counts
    counts, variances = counts.astype(np.float32), variances.astype(np.float32)
    expected, means = expectations(counts, variances, guess, features), np.empty_like(counts)
    # Classes hold equal parts of the expectations' roots, so the few large ones have their own.
    # The sort is stable, since members plan from the result and processors break ties differently.
    order, classes = np.argsort(expected, kind="stable"), min(_CLASSES, 1 + len(counts) // 500)
    mass = np.cumsum(np.sqrt(expected[order], dtype=np.float64))
    for members in np.split(order, mass.searchsorted(mass[-1] * np.arange(1, classes) / classes)):
        some = members[:: 1 + len(members) // _SAMPLE]
        weights = _mixture(_components(counts[some], variances[some], expected[some])[0])
        for at in np.array_split(members, 1 + len(members) // _BLOCK):
            likelihoods, posteriors = _components(counts[at], variances[at], expected[at])
            means[at] = (weights @ (likelihoods * posteriors)) / (weights @ likelihoods)
    return means.clip(0)


def _components(counts: Floats, variances: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Factors x counts: the relative likelihood, and the posterior mean."""
    sizes = _FACTORS * expected
    spread = np.square(_SPREAD * sizes)
    variance, miss = spread + variances, counts - sizes
    logs = -0.5 * (miss * miss / variance + np.log(variance))
    return np.exp((logs - logs.max(axis=0)).clip(-40)), sizes + miss * spread / variance


def _mixture(likelihoods: Floats) -> Floats:
    """The likeliest weights of the factors. EM starts from a long tail."""
    weights: Floats = (1 + _FACTORS[:, 0]) ** -2
    for _ in range(_STEPS):
        weights = weights * (likelihoods @ (1 / (weights @ likelihoods))) + 1e-6
        weights /= weights.sum()
    return weights


def expectations(counts: Floats, noise: Floats, guess: Floats, features: list[Floats]) -> Floats:
    """A ridge regression with a log link and `guess` as its offset, by Fisher scoring."""
    design = np.array([np.ones(len(counts)), *(f - f.mean() for f in features)], dtype=np.float32)
    some, offset = slice(None, None, 1 + len(counts) // (16 * _SAMPLE)), np.log(guess, dtype="f4")
    rows, count = design[:, some].copy(), counts[some]
    weights, ridge = np.zeros(len(rows), dtype=np.float32), _RIDGE * np.eye(len(rows))
    # One variance for all: a second count's depends on the first's noise.
    variance = float(np.median(noise[some]))
    for _ in range(12):
        expected = np.exp((weights @ rows + offset[some]).clip(-20, 20))
        slopes = rows * (expected / (variance + expected + expected**2))
        curvature = (slopes * expected) @ rows.T + ridge
        step = np.linalg.solve(curvature, slopes @ (count - expected) - ridge @ weights)
        weights += step / max(np.abs(step).max(), 1)
    return np.exp((weights @ design + offset).clip(-20, 20))

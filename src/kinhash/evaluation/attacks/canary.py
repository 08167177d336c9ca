"""A lower bound on epsilon, from trying to detect the user who is easiest to detect.

The canary has every item of a tiny catalogue, with a vector ten times the clipping bound. It goes
through the run's rounds. The attacker knows all other users, and has taken out the noise of as many
colluders as the agreement tolerates.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import betaincinv, chdtri

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema
from kinhash.federation.sending import SummedRound
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats, Ints
from kinhash.rounds.parts import Part

_ITEMS = 4
_OVERSIZE = 10
_CONFIDENCE = 0.975  # for each of two rates
_SURE = 0.9999  # keeps the threshold, and the size of the noise, off a tail that was merely lucky


def epsilon_lower_bound(run: Run, trials: int, random: np.random.Generator) -> float:
    """A bound that holds with 95% confidence, from `trials` with the canary and as many without."""
    # The first half of the trials chooses the threshold, and only the second half is counted.
    scores = np.zeros((2, 2, trials))  # half, canary absent or present, trial
    for summed in run.rounds:
        signal = _canary_vector(summed)
        seen = _noise(run, summed, scores.size * len(signal), random).reshape(*scores.shape, -1)
        seen[:, 1] += signal
        scores += seen @ (signal / max(summed.noise.safe_variance, 1))
    ordered, delta = np.sort(scores[0], axis=None), run.terms.delta
    thresholds = (ordered[1:] + ordered[:-1]) / 2
    best = thresholds[[_bounds(scores[0], thresholds, delta, _SURE).argmax()]]
    return max(0.0, float(_bounds(scores[1], best, delta, _CONFIDENCE)[0]))


def _canary_vector(summed: SummedRound) -> Ints:
    items = np.arange(_ITEMS, dtype=np.int32)
    ids = Ids(np.zeros(1, dtype=np.int64)), Ids(np.arange(_ITEMS))
    canary = Interactions(*ids, items * 0, items, np.ones((_ITEMS, 1)), Schema("implicit"))
    parts = [  # Sparse and dense parts are clipped by different code.
        Part(part.name, None, _ITEMS, None, part.weight, entries=_oversized_entries)
        if part.entries
        else Part(part.name, items, 1, _oversized, part.weight)
        for part in summed.round.parts
    ]
    return replace(summed.round, parts=tuple(parts)).contribution(canary)


def _oversized(events: Interactions) -> tuple[Floats, Floats]:
    return np.full(_ITEMS, _OVERSIZE / np.sqrt(_ITEMS)), np.ones(1)


def _oversized_entries(events: Interactions) -> Iterator[tuple[Ints, Ints, Floats]]:
    yield np.array([0, _ITEMS]), np.arange(_ITEMS, dtype=np.int32), _oversized(events)[0]


def _noise(run: Run, summed: SummedRound, size: int, random: np.random.Generator) -> Floats:
    """The honest members' noise: what they really sent, and more from their sampler if needed.

    The further draws are scaled down to the most variance that the sent noise can have had.
    """
    honest, exact = list(summed.vectors)[summed.noise.colluders :], summed.round.contribution
    sent = sum(summed.vectors[name] - exact(run.entered[name]) for name in honest)
    sent = np.asarray(sent, dtype=np.float64)[:size]
    if len(sent) == size:
        return random.permutation(sent)
    drawn = np.sum([summed.noise.draw(size, random.bytes(32)) for _ in honest], axis=0)
    most = sent @ sent / chdtri(len(sent), _SURE)
    drawn = drawn * np.sqrt(min(1, most / max(drawn.var(), 1)))
    return random.permutation(np.concatenate([sent, drawn[len(sent) :]]))


def _bounds(scores: Floats, thresholds: Floats, delta: float, confidence: float) -> Floats:
    """For each threshold, the least epsilon that allows a test this good."""
    absent, present = np.sort(scores, axis=1)
    trials = len(absent)
    below = (np.searchsorted(side, thresholds, side="right") for side in (absent, present))
    wrong = np.stack([trials - next(below), next(below)])
    # Clopper and Pearson's upper limits of the two rates.
    limits = betaincinv(wrong + 1, (trials - wrong).clip(1), confidence)
    false_alarms, misses = np.where(wrong < trials, limits, 1)
    ratios = np.maximum((1 - delta - misses) / false_alarms, (1 - delta - false_alarms) / misses)
    return np.log(ratios.clip(1e-9))

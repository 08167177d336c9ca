"""Fitting weights to users' choices from shortlists: a multinomial logit with a Gaussian prior.

An item's logit is `w . x + sum over groups g of w_g * compress(u_g . x_g)`. Gauss-Newton finds the
weights, of which `w_g` and `u_g` are never negative: evidence that does not help gets none.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.ranker import compress
from kinhash.kernels.arrays import Floats, Ints

# By group and input. The group `LINEAR` has `w`, and `w_g` under each other group's name.
Key: TypeAlias = tuple[str, str]
Weights: TypeAlias = dict[Key, float]
LINEAR = "linear"

# At `w_g` = 0 nothing could be learned of `u_g`, so a group is turned off through `u_g` alone, and
# `w_g` falls at most one prior standard deviation under its usual value.
LEAST_OUTER = settings.USUAL_WEIGHT - settings.LEEWAY
_MOST_STEPS, _ROUGH_STEPS = 12, 3
# Fitting stops once a step gains less log-likelihood than this, for each case.
_TOLERANCE = 2e-4


@dataclass(frozen=True, eq=False)
class Choices:
    """Shortlists, and the items on them that were taken. Every array is cases x places."""

    inputs: dict[Key, Floats]  # by group and name
    taken: Floats  # what each item's being taken counts for
    offset: Floats  # added to the logits; minus infinity at a gap


def fit(
    folds: list[Choices],
    usual: Weights,
    alike: Collection[Key] = (),
    signed: bool = True,
    guards: int = 0,
) -> Weights:
    """The likeliest weights. Unless `signed`, the linear ones are never negative either.

    Inputs that are much `alike` share one weight's leeway, or a few cases could move their sum far.

    Only the top of a list matters. So where the last places are `guards`, random items that keep
    the long tail down, the weights are fitted again on those and the quarter that came out first.
    """
    model = _Logit(folds, usual)
    model.precision *= [len(alike) if key in alike else 1 for key in usual]
    least = np.where((model.group == 0) & signed, -np.inf, 0)
    least[model.outer] = LEAST_OUTER
    weights, chances = model.solve(model.mean, least, _ROUGH_STEPS if guards else _MOST_STEPS)
    if guards:
        chances[:, -guards:] = np.inf
        model.keep(np.argsort(-chances, axis=1)[:, : settings.SHORTLIST // 4 + guards])
        weights = model.solve(weights, least, _MOST_STEPS)[0]
    return dict(zip(usual, weights.tolist(), strict=True))


class _Logit:
    """The loss on the cases in which something was taken. Weights are in the order of `usual`."""

    def __init__(self, folds: list[Choices], usual: Weights) -> None:
        taken = np.concatenate([fold.taken for fold in folds], dtype=np.float32)
        telling = taken.any(axis=1)
        self.taken = taken[telling]
        self.offset = np.concatenate([fold.offset for fold in folds], dtype=np.float32)[telling]
        self.inputs = np.empty((len(usual), *self.taken.shape), dtype=np.float32)
        for row, key in zip(self.inputs, usual, strict=True):
            found = [fold.inputs.get(key, np.zeros_like(fold.taken)) for fold in folds]
            row[:] = np.concatenate(found)[telling]

        groups = list(dict.fromkeys([LINEAR, *(group for group, _ in usual)]))
        self.group = np.array([groups.index(group) for group, _ in usual])
        self.outer = [list(usual).index((LINEAR, group)) for group in groups[1:]]
        self.members = (self.group == np.arange(len(groups))[:, None]).astype(np.float32)
        linear = self.group == 0
        self.inputs[linear] -= self.inputs[linear, :, :1]  # Only differences within a list count.
        self.mean = np.array(list(usual.values()))
        typical = (self.members @ self.mean / self.members.sum(axis=1))[self.group]
        self.precision = (settings.LEEWAY * np.where(linear, 1, 1 + self.mean + typical)) ** -2.0

    def keep(self, places: Ints) -> None:
        """Cut each shortlist down to these places."""
        cases = np.flatnonzero(np.take_along_axis(self.taken, places, axis=1).any(axis=1))
        cells = cases[:, None] * self.taken.shape[1] + places[cases]
        self.inputs = self.inputs.reshape(len(self.mean), -1).take(cells, axis=1)
        self.taken, self.offset = self.taken.take(cells), self.offset.take(cells)

    def solve(self, weights: Floats, least: Floats, steps: int) -> tuple[Floats, Floats]:
        """Improve on these weights. Also gives each item's chance."""
        loss, chances, sums = self.evaluate(weights)
        for _ in range(steps if len(self.taken) else 0):
            step = _bounded_minimum(*self.quadratic(weights, chances, sums), least - weights)
            for length in (*0.3 ** np.arange(8), 0):
                trial = self.evaluate(weights + length * step)
                if trial[0] <= loss:
                    break
            gain, weights, (loss, chances, sums) = loss - trial[0], weights + length * step, trial
            if gain < _TOLERANCE * len(self.taken):
                break
        return weights, chances

    def evaluate(self, weights: Floats) -> tuple[float, Floats, Floats]:
        """The loss, each item's chance, and each group's weighted sum."""
        short = weights.astype(np.float32)
        sums = np.tensordot(self.members * short, self.inputs, 1)
        logits = sums[0] + np.tensordot(short[self.outer], compress(sums[1:]), 1) + self.offset
        logits -= logits.max(axis=1, keepdims=True)
        np.maximum(logits, -40, out=logits)
        chances = np.exp(logits)
        totals = chances.sum(axis=1, keepdims=True)
        loss = -np.sum(self.taken * (logits - np.log(totals)), dtype=np.float64)
        loss += self.precision @ (weights - self.mean) ** 2 / 2
        return float(loss), chances / totals, sums

    def quadratic(self, weights: Floats, chances: Floats, sums: Floats) -> tuple[Floats, Floats]:
        """The loss's Gauss-Newton curvature, and minus its gradient."""
        root = np.sqrt(chances * self.taken.sum(axis=1, keepdims=True))
        compressed = compress(sums[1:])
        slopes = (1 + np.abs(compressed) / 8) / (1 + np.abs(sums[1:])) * root
        slopes *= weights[self.outer, None, None].astype(np.float32)
        rows = np.empty_like(self.inputs)  # the logits' derivatives, times `root`
        for row, inputs, group in zip(rows, self.inputs, self.group, strict=True):
            np.multiply(inputs, slopes[group - 1] if group else root, out=row)
        rows[self.outer] = compressed * root
        means = np.einsum("wcp,cp->wc", rows, np.sqrt(chances))
        flat = rows.reshape(len(rows), -1)
        curvature = flat @ flat.T - means @ means.T + np.diag(self.precision)
        descent = flat @ (self.taken / root - root).ravel() - self.precision * (weights - self.mean)
        return curvature, descent


def _bounded_minimum(curvature: Floats, descent: Floats, least: Floats) -> Floats:
    """Solve `curvature step = descent`, holding at `least` the entries that would fall under it."""
    free, scale = (least < 0) | (descent > 0), np.sqrt(np.abs(curvature.diagonal()))
    while True:
        step = np.where(free, 0, least)
        step[free] = np.linalg.solve(curvature[free][:, free], (descent - curvature @ step)[free])
        excess = (step - least) * scale
        if not excess.min() < 0:
            return step
        free[excess.argmin()] = False

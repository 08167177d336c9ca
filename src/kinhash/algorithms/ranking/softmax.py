"""Fitting weights to users' choices from shortlists: a multinomial logit with a Gaussian prior.

An item's logit is `w . x + sum over groups g of w_g * compress(u_g . x_g)`. Gauss-Newton finds the
weights, of which `w_g` and `u_g` are never negative: evidence that does not help gets none.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.ranker import compress
from kinhash.kernels.arrays import Floats

# By group and input. The group `LINEAR` has `w`, and `w_g` under each other group's name.
Weights: TypeAlias = dict[str, dict[str, float]]
LINEAR = "linear"

# At `w_g` = 0 nothing could be learned of `u_g`, so a group is turned off through `u_g` alone.
_LEAST_OUTER = 0.25
_MOST_STEPS = 12
# Fitting stops once a step gains less log-likelihood than this, for each case.
_TOLERANCE = 2e-4


@dataclass(frozen=True, eq=False)
class Choices:
    """Shortlists, and the items on them that were taken. Every array is cases x places."""

    inputs: dict[str, dict[str, Floats]]  # by group and name
    taken: Floats  # what each item's being taken counts for
    offset: Floats  # added to the logits; minus infinity at a gap

    @staticmethod
    def of(inputs: dict[str, dict[str, Floats]], taken: Floats, offset: Floats) -> Choices:
        """Without the cases in which nothing was taken."""
        kept = taken.sum(axis=1) > 0
        inputs = {group: {n: x[kept] for n, x in named.items()} for group, named in inputs.items()}
        return Choices(inputs, taken[kept], offset[kept])

    def __len__(self) -> int:
        return len(self.taken)


def fit(folds: list[Choices], usual: Weights, signed: bool = True, guards: int = 0) -> Weights:
    """The likeliest weights. Unless `signed`, the linear ones are never negative either.

    Only the top of a list matters. So where the last places are `guards`, random items that keep
    the long tail down, the weights are fitted again on those and the places that came out first.
    """
    folds = [fold for fold in folds if len(fold)]
    if not folds:
        return usual
    groups = [group for group in usual if group != LINEAR]
    linear = [name for name in usual[LINEAR] if name not in groups]
    keys = [(LINEAR, name) for name in (*linear, *groups)]
    keys += [(group, name) for group in groups for name in usual[group]]
    taken = np.concatenate([fold.taken for fold in folds], dtype=np.float32)
    inputs = np.zeros((len(keys), *taken.shape), dtype=np.float32)
    for row, (group, name) in zip(inputs, keys, strict=True):
        found = [fold.inputs[group].get(name, np.zeros(fold.taken.shape)) for fold in folds]
        np.concatenate(found, out=row, casting="same_kind")
    inputs[: len(linear)] -= inputs[: len(linear), :, :1]  # Only differences within a list count.
    edges = np.cumsum([len(linear) + len(groups), *(len(usual[group]) for group in groups)])
    mean = np.array([usual[group][name] for group, name in keys], dtype=np.float64)
    sizes = np.ones(len(keys))
    for start, stop in pairwise(edges):
        sizes[start:stop] = mean[start:stop] + mean[start:stop].mean() + 1
    offset = np.concatenate([fold.offset for fold in folds], dtype=np.float32)
    problem = _Problem(inputs, taken, offset, edges, mean, (settings.LEEWAY * sizes) ** -2.0)
    least = np.zeros(len(keys))
    least[: len(linear)], least[len(linear) : edges[0]] = -np.inf if signed else 0, _LEAST_OUTER
    solved = problem.solve(least, mean)
    if guards:
        solved = problem.head(solved, settings.HEAD, guards).solve(least, solved)
    weights: Weights = {group: {} for group in usual}
    for (group, name), weight in zip(keys, solved.tolist(), strict=True):
        weights[group][name] = weight
    return weights


@dataclass(frozen=True, eq=False)
class _Problem:
    # Weights x cases x places: x, then room for each group's compressed sum, then each x_g.
    inputs: Floats
    taken: Floats
    offset: Floats
    edges: Floats  # where each group's inputs begin, and where the last one's end
    mean: Floats
    precision: Floats

    def head(self, weights: Floats, length: int, guards: int) -> _Problem:
        """The same on the places that these weights put first, and on the last few."""
        chances = self._evaluate(weights)[1]
        chances[:, -guards:] = np.inf
        places = np.argpartition(-chances, length + guards, axis=1)[:, : length + guards]
        cases = np.flatnonzero(np.take_along_axis(self.taken, places, axis=1).any(axis=1))
        at = cases[:, None], places[cases]
        inputs = np.ascontiguousarray(self.inputs[:, *at])
        return replace(self, inputs=inputs, taken=self.taken[at], offset=self.offset[at])

    def solve(self, least: Floats, weights: Floats) -> Floats:
        loss, chances, slopes = self._evaluate(weights)
        for _ in range(_MOST_STEPS if len(self.taken) else 0):
            curvature, descent = self._quadratic(weights, chances, slopes)
            step = _bounded_minimum(curvature, descent, least - weights)
            for length in (*0.3 ** np.arange(8), 0):
                trial = self._evaluate(weights + length * step)
                if trial[0] <= loss:
                    break
            gain, weights, (loss, chances, slopes) = loss - trial[0], weights + length * step, trial
            if gain < _TOLERANCE * len(self.taken):
                break
        return weights

    def _evaluate(self, weights: Floats) -> tuple[float, Floats, Floats]:
        """The loss, each item's chance, and each input's factor in the logits' derivatives."""
        short, edges = weights.astype(np.float32), self.edges
        first = edges[0] - len(edges) + 1
        slopes = np.empty((len(edges) - 1, *self.taken.shape), dtype=np.float32)
        for group, (start, stop) in enumerate(pairwise(edges)):
            total = np.tensordot(short[start:stop], self.inputs[start:stop], 1)
            self.inputs[first + group] = compressed = compress(total)
            slopes[group] = (
                short[first + group] * (1 + np.abs(compressed) / 8) / (1 + np.abs(total))
            )
        logits = np.tensordot(short[: edges[0]], self.inputs[: edges[0]], 1) + self.offset
        logits -= logits.max(axis=1, keepdims=True)
        np.maximum(logits, -40, out=logits)
        chances = np.exp(logits)
        totals = chances.sum(axis=1, keepdims=True)
        loss = -np.sum(self.taken * (logits - np.log(totals)), dtype=np.float64)
        loss += self.precision @ (weights - self.mean) ** 2 / 2
        return float(loss), chances / totals, slopes

    def _quadratic(self, weights: Floats, chances: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """The loss's Gauss-Newton curvature, and minus its gradient."""
        mass = self.taken.sum(axis=1, keepdims=True)
        root = np.sqrt(chances * mass)
        rows = np.empty_like(self.inputs)
        np.multiply(self.inputs[: self.edges[0]], root, out=rows[: self.edges[0]])
        for slope, start, stop in zip(slopes, self.edges, self.edges[1:], strict=False):
            np.multiply(self.inputs[start:stop], slope * root, out=rows[start:stop])
        means = np.einsum("wcp,cp->wc", rows, np.sqrt(chances))
        flat = rows.reshape(len(rows), -1)
        curvature = flat @ flat.T - means @ means.T + np.diag(self.precision)
        descent = flat @ (self.taken / root - root).ravel() - self.precision * (weights - self.mean)
        return curvature, descent


def _bounded_minimum(curvature: Floats, descent: Floats, least: Floats) -> Floats:
    """Solve `curvature step = descent`, holding at `least` the entries that would fall under it."""
    free = np.ones(len(descent), dtype=bool)
    while True:
        step = np.where(free, 0, least)
        step[free] = np.linalg.solve(
            curvature[np.ix_(free, free)], (descent - curvature @ step)[free]
        )
        excess = (step - least) * np.sqrt(np.abs(curvature.diagonal()))
        if not excess.min() < 0:
            return step
        free[excess.argmin()] = False

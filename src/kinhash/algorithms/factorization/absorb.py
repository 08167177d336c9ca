"""A federation's releases as evidence for a local factorisation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kinhash.algorithms.factorization.contribute.pooled import PooledFit, read_pooled
from kinhash.algorithms.factorization.contribute.releases import read_syncs, scale_of
from kinhash.algorithms.factorization.factors import Choices, Factors, Side
from kinhash.algorithms.factorization.layout import ITEM_BIAS, TASTES
from kinhash.algorithms.factorization.learning import Anchor
from kinhash.algorithms.factorization.regression import first_precision
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import WIDTH, Floats, as_rows
from kinhash.rounds.context import Embedding
from kinhash.rounds.releases import Prior

_MOST_SHARED = 12  # directions of the embedding


def start(
    prior: Prior, items: Ids, alone: Factors, embedding: Embedding | None
) -> tuple[Factors, Anchor, bool] | None:
    """Where a fit with the prior starts, its anchor, and whether those factors are settled."""
    if pooled := read_pooled(prior, alone.target.column, items):
        return pooled[0], pooled[1], True
    if not (sketched := _sketched(prior, items, alone)):
        return None
    anchor, rows = sketched
    mean = as_rows(np.where(anchor.curvature.any(axis=0), rows, alone.items.mean))
    side = Side(mean, alone.items.variance, alone.items.trust)
    return (
        replace(alone, items=side, choices=_with_shared(alone.choices, embedding)),
        anchor,
        False,
    )


def anchor(prior: Prior, items: Ids, factors: Factors) -> Anchor | None:
    """`start`'s anchor again, for an update."""
    if pooled := read_pooled(prior, factors.target.column, items):
        return pooled[1]
    sketched = _sketched(prior, items, factors)
    return sketched and sketched[0]


def _with_shared(choices: Choices, embedding: Embedding | None) -> Choices:
    """With the embedding's weakest directions replaced by those of the other members' choices."""
    theirs = embedding(float(np.expm1(choices.usual_length))) if embedding else None
    if theirs is None:
        return choices
    theirs = theirs[:, :_MOST_SHARED]
    ours = choices.embedding[:, : WIDTH - theirs.shape[1]]
    own_size, their_size = (choices.popularity @ (side**2).sum(axis=1) for side in (ours, theirs))
    theirs *= 0.7 * np.sqrt((own_size + 1) / (their_size + 1e-12)) if their_size else 1
    return replace(choices, embedding=np.hstack([theirs, ours], dtype=np.float32))


def tells_of_failures(prior: Prior | None, column: int) -> bool:
    """Whether the releases show, above their noise, that some items fail more than others."""
    if prior is None:
        return False
    if estimate := read_syncs(prior, column, prior.items):
        return bool((estimate.rows[:, 0] * np.sqrt(estimate.precision[:, 0])).min() < -5)
    return bool(prior.of(PooledFit, column=column))


def _sketched(prior: Prior, items: Ids, factors: Factors) -> tuple[Anchor, Floats] | None:
    """Noisy estimates and their posterior means, moved from the public scale to the local one."""
    target = factors.target
    if not (estimate := read_syncs(prior, target.column, items)):
        return None
    scale, sizes, shrunk = scale_of(prior, target.column), estimate.sizes, estimate.shrunk()

    def local(bias: Floats) -> Floats:
        return target.standard(scale.from_unit((sizes.mean + bias).clip(-1, 1)))

    # The two scales bend QoS values differently, so each item takes the slope near its own level.
    level, nudge = (sizes.mean + shrunk[:, :1]).clip(-0.98, 0.98) - sizes.mean, 0.01
    slope = (local(level + nudge) - local(level - nudge)) / (2 * nudge)
    # Tastes are stretched so that a user's are as wide as the local prior expects.
    stretch = slope * np.append(1, np.sqrt(first_precision()[0, TASTES][: estimate.rank]))
    offset = np.zeros_like(stretch)
    offset[:, :1] = local(level) - slope * level - local(np.zeros(1))

    places = [ITEM_BIAS, *range(WIDTH)[TASTES][: estimate.rank]]
    lean, curvature, rows = np.zeros((3, len(items), WIDTH), dtype=np.float32)
    curvature[:, places] = (estimate.precision / stretch**2).clip(max=1e6)
    lean[:, places] = curvature[:, places] * (estimate.rows * stretch + offset)
    rows[:, places] = shrunk * stretch + offset
    return Anchor(lean, curvature, np.zeros((len(items), 2), dtype=np.float32)), rows

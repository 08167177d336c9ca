"""A federation's releases as evidence for a local factorisation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.pooled import PooledFit, ServiceLevels, read_pooled
from kinhash.algorithms.factorization.contribute.releases import read_syncs, scale_of
from kinhash.algorithms.factorization.drift import REMOTE, Calls
from kinhash.algorithms.factorization.inference import ItemLikelihood
from kinhash.algorithms.factorization.posterior import Factorization, ImplicitFeedback, Posterior
from kinhash.algorithms.factorization.priors import FACTORS, ITEM_BIAS, first_precision
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids, mix
from kinhash.kernels.arrays import WIDTH, Floats, as_rows
from kinhash.rounds.context import Embedding
from kinhash.rounds.releases import Prior

_MOST_SHARED = 12  # directions of the embedding


def start(
    prior: Prior, items: Ids, alone: Factorization, embedding: Embedding | None
) -> tuple[Factorization, ItemLikelihood, bool] | None:
    """Where a fit with the prior starts, the others' likelihood, and whether it has converged."""
    if pooled := read_pooled(prior, alone.transform.column, items):
        return pooled[0], pooled[1], True
    if not (sketched := _sketched(prior, items, alone)):
        return None
    remote, rows = sketched
    mean = as_rows(np.where(remote.precision.any(axis=0), rows, alone.items.mean))
    posterior = Posterior(mean, alone.items.variance, alone.items.noise_precision)
    return (
        replace(alone, items=posterior, feedback=_with_shared(alone.feedback, embedding)),
        remote,
        False,
    )


def item_likelihood(prior: Prior, items: Ids, model: Factorization) -> ItemLikelihood | None:
    """`start`'s likelihood again, for an update."""
    if pooled := read_pooled(prior, model.transform.column, items):
        return pooled[1]
    sketched = _sketched(prior, items, model)
    return sketched and sketched[0]


def _with_shared(feedback: ImplicitFeedback, embedding: Embedding | None) -> ImplicitFeedback:
    """With the embedding's weakest directions replaced by those of the other members' choices."""
    theirs = embedding(float(np.expm1(feedback.usual_length))) if embedding else None
    if theirs is None:
        return feedback
    theirs = theirs[:, :_MOST_SHARED]
    ours = feedback.embedding[:, : WIDTH - theirs.shape[1]]
    own_size, their_size = (feedback.popularity @ (side**2).sum(axis=1) for side in (ours, theirs))
    theirs *= 0.7 * np.sqrt((own_size + 1) / (their_size + 1e-12)) if their_size else 1
    return replace(feedback, embedding=np.hstack([theirs, ours], dtype=np.float32))


def remote_calls(prior: Prior | None, link: Transform, items: Ids) -> Iterator[Calls]:
    """Each period's levels at the other members, as a few calls from sites that are not known."""
    for release in prior.of(ServiceLevels, column=link.column) if prior else ():
        sums = release.by(items)
        # Twice the weights' sum is about the effective number of calls.
        counts = np.ceil(2 * sums[:, 0] - 0.01).clip(0, settings.MOST_REMOTE_CALLS).astype(np.int64)
        item = np.repeat(np.arange(len(items), dtype=np.int32), counts)
        level, days = (sums[item, 2:] / sums[item, 1:2]).T
        number, side = np.arange(len(item)), np.zeros(len(item))
        if link.shift is None:  # The share of the calls that were answered is the level.
            value = 1.0 * ((number - np.searchsorted(item, item) + 0.5) / counts[item] < level)
            side = 2 * value - 1
        else:
            value = link.standard((np.exp(level) - release.link).clip(0))
        site = mix((number + (release.sync + 1 << 40)).astype(np.uint64))
        yield Calls(
            np.full_like(item, REMOTE), item, site, site, release.end - 86400 * days, value, side
        )


def tells_of_failures(prior: Prior | None, column: int) -> bool:
    """Whether the releases show, above their noise, that some items fail more than others."""
    if prior is None:
        return False
    if estimate := read_syncs(prior, column, prior.items):
        return bool((estimate.rows[:, 0] * np.sqrt(estimate.precision[:, 0])).min() < -5)
    return bool(prior.of(PooledFit, column=column))


def _sketched(
    prior: Prior, items: Ids, model: Factorization
) -> tuple[ItemLikelihood, Floats] | None:
    """Noisy estimates and their posterior means, moved from the public scale to the local one."""
    transform = model.transform
    if not (estimate := read_syncs(prior, transform.column, items)):
        return None
    scale, sizes, shrunk = scale_of(prior, transform.column), estimate.sizes, estimate.shrunk()

    def local(bias: Floats) -> Floats:
        return transform.standard(scale.from_unit((sizes.mean + bias).clip(-1, 1)))

    # The two scales map QoS values differently, so each item takes the slope near its own level.
    level, nudge = (sizes.mean + shrunk[:, :1]).clip(-0.98, 0.98) - sizes.mean, 0.01
    slope = (local(level + nudge) - local(level - nudge)) / (2 * nudge)
    # Factors are stretched so that a user's are as wide as the local prior expects.
    stretch = slope * np.append(1, np.sqrt(first_precision()[0, FACTORS][: estimate.rank]))
    offset = np.zeros_like(stretch)
    offset[:, :1] = local(level) - slope * level - local(np.zeros(1))

    columns = [ITEM_BIAS, *range(WIDTH)[FACTORS][: estimate.rank]]
    natural, precision, rows = np.zeros((3, len(items), WIDTH), dtype=np.float32)
    precision[:, columns] = (estimate.precision / stretch**2).clip(max=1e6)
    natural[:, columns] = precision[:, columns] * (estimate.rows * stretch + offset)
    rows[:, columns] = shrunk * stretch + offset
    return ItemLikelihood(natural, precision, np.zeros((len(items), 2), dtype=np.float32)), rows

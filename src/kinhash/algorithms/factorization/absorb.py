"""A federation's releases as evidence for a local factorisation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any, ClassVar

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.releases import (
    Levels,
    LevelSum,
    NoisyRows,
    Sizes,
    by_sync,
    public_transform,
    read_syncs,
)
from kinhash.algorithms.factorization.drift import REMOTE, Calls
from kinhash.algorithms.factorization.inference import ItemLikelihood
from kinhash.algorithms.factorization.posterior import Factorization
from kinhash.algorithms.factorization.priors import FACTORS, ITEM_BIAS, USER_BIAS
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.ids import Ids, mix
from kinhash.data.packing import from_tensors
from kinhash.kernels.arrays import WIDTH, Array, Floats, as_rows
from kinhash.rounds.census import Counts
from kinhash.rounds.context import Context
from kinhash.rounds.releases import Prior, Release

_MOST_CALLS = 8  # for a service and a period, which bounds the filter's work


@dataclass(frozen=True, eq=False)
class PooledFit(Release):
    """What release 0.1 kept under "aggregate": the items' natural parameters and precisions."""

    stored_as: ClassVar = "factors/{column}"

    column: int
    transform: Transform

    @classmethod
    def _from_arrays(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        unused = "style", "choices", "items", "item_prior", "user_prior", "precision"
        shape = GenericAlias(tuple, (None, {"target": Transform} | dict.fromkeys(unused)))
        return {"transform": from_tensors(shape, arrays)[1]["target"]}


def starts(
    context: Context, items: Ids, alone: Factorization
) -> list[tuple[Factorization, ItemLikelihood]]:
    """Where a fit with the prior starts, with the other members' likelihood, if there is any."""
    if not (remote := item_likelihood(context.prior, items, alone.transform)):
        return []
    feedback = alone.feedback
    mean = as_rows(np.where(remote.precision.any(axis=0), remote.rows, alone.items.mean))
    length = float(np.expm1(feedback.usual_length))
    if context.embedding and (theirs := context.embedding(length)) is not None:
        # The embedding's weakest directions give way to those of the other members' choices.
        share = settings.SHARED_EMBEDDING
        theirs = theirs[:, : round(share * WIDTH)]
        ours = feedback.embedding[:, : WIDTH - theirs.shape[1]]
        sizes = [feedback.popularity @ (side**2).sum(axis=1) + 1e-12 for side in (ours, theirs)]
        theirs = theirs * np.sqrt(share / (1 - share) * (sizes[0] + 1) / sizes[1])
        feedback = replace(feedback, embedding=np.hstack([theirs, ours], dtype=np.float32))
    return [(replace(alone, items=replace(alone.items, mean=mean), feedback=feedback), remote)]


def item_likelihood(prior: Prior | None, items: Ids, local: Transform) -> ItemLikelihood | None:
    """What the other members say of the items' rows, if anything."""
    if prior is None:
        return None
    found = [_pooled(prior, local.column, items)]
    found.append((read_syncs(prior, local.column, items), public_transform(prior, local.column)))
    moved = [_in_units(local, estimate, public) for estimate, public in found if estimate]
    if not moved:
        return None
    # Factors of different fits do not add up, so the less precise one gives its biases alone.
    *others, (natural, precision, rows) = sorted(moved, key=lambda one: one[1].sum())
    for other in others:
        natural[:, ITEM_BIAS] += other[0][:, ITEM_BIAS]
        precision[:, ITEM_BIAS] += other[1][:, ITEM_BIAS]
    return ItemLikelihood(natural, precision, rows)


def _pooled(prior: Prior, column: int, items: Ids) -> tuple[NoisyRows | None, Transform]:
    if not (releases := prior.of(PooledFit, column=column)):
        return None, Transform(column)
    total = np.sum([release.by(items) for release in releases], axis=0)
    natural, precision = (np.delete(total[:, at : at + WIDTH], USER_BIAS, 1) for at in (0, WIDTH))
    # A column's precision is the bias's times the users' mean square, which is to be 1.
    scale = np.sqrt((precision.sum(axis=0) + 1e-9) / (precision[:, 0].sum() + 1e-9))
    rows = scale * natural / precision.clip(1e-9)
    return NoisyRows(Sizes(), rows, precision.clip(0) / scale**2), releases[-1].transform


def _in_units(local: Transform, estimate: NoisyRows, public: Transform) -> Floats:
    """An estimate's natural parameters, precisions and posterior means, as local rows."""
    shrunk, mean = estimate.shrunk(), estimate.sizes.mean
    # Two links of QoS differ, so each item takes the slope near its own level.
    level = public.natural(mean + shrunk[:, :1])
    stretch = np.full_like(level, public.spread / local.spread)
    if local.shift is not None and public.shift is not None:
        level = level.clip(0)
        stretch *= (level + public.shift + 1e-12) / (level + local.shift)
    offset = local.standard(level) - local.standard(public.natural(np.array(mean)))
    offset = (offset - stretch * shrunk[:, :1]) * (np.arange(estimate.rank + 1) == 0)
    # Factors are stretched so that a user's are as wide as the local prior expects.
    stretch = stretch * np.sqrt([1] + [settings.FIRST_PRECISION] * estimate.rank)

    columns = [ITEM_BIAS, *range(WIDTH)[FACTORS][: estimate.rank]]
    natural, precision, rows = moved = np.zeros((3, len(shrunk), WIDTH), dtype=np.float32)
    precision[:, columns] = (estimate.precision / stretch**2).clip(max=1e6)
    natural[:, columns] = precision[:, columns] * (estimate.rows * stretch + offset)
    rows[:, columns] = shrunk * stretch + offset
    return moved


def remote_calls(prior: Prior | None, link: Transform, items: Ids) -> Iterator[Calls]:
    """Each period's levels at the other members, as a few calls from sites that are not known."""
    if prior is None:
        return
    users = {counts.sync: counts.by(items)[:, 0] for counts in prior.of(Counts)}
    for sync, sums in by_sync(prior, link.column, LevelSum).items():
        if not np.isfinite(sums[0].end):
            continue
        levels = Levels.of(sums, items)
        counts = np.rint(users[sync] * (levels.weight > 0)).clip(0, _MOST_CALLS).astype(np.int64)
        item = np.repeat(np.arange(len(items), dtype=np.int32), counts)
        number, side, level = np.arange(len(item)), np.zeros(len(item)), levels.level[item]
        if link.is_measurement:
            value = link.standard(levels.link.natural(level).clip(0))
        else:  # The level is the share of the calls that were answered.
            value = 1.0 * ((number - np.searchsorted(item, item) + 0.5) / counts[item] < level)
            side = 2 * value - 1
        site = mix((number + (sync + 1 << 40)).astype(np.uint64))
        yield Calls(np.full_like(item, REMOTE), item, site, site, levels.time[item], value, side)


def tells_of_failures(prior: Prior | None, column: int) -> bool:
    """Whether the releases show, above their noise, that some items fail more than others."""
    if prior is None:
        return False
    for sums in by_sync(prior, column, LevelSum).values():
        if (sums[1].total < sums[0].total).any():
            return True
    if estimate := read_syncs(prior, column, prior.items):
        return bool((estimate.rows[:, 0] * np.sqrt(estimate.precision[:, 0])).min() < -5)
    return bool(prior.of(PooledFit, column=column))

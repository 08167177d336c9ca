"""Item biases and factors for one value column under "dp", by noisy gradient steps.

Each user is regressed on the items' present public rows. They add their residuals times their own
factors, so the total is a gradient for every item, much as in private alternating least squares
(Chien et al. 2021). `releases` reads it. With few users only the biases are sent.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.releases import (
    LOG_RANGE,
    BiasGradient,
    FactorGradient,
    FactorMoments,
    NoisyRows,
    SizeChanges,
    Sizes,
    Step,
    denoised,
    factor_moments,
    read_round,
    read_syncs,
    scale_of,
)
from kinhash.algorithms.factorization.priors import FACTORS, ITEM_BIAS, USER_BIAS, free_columns
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.interactions import Interactions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import Floats, Ints, as_rows, new_rows
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.subspace import principal_axes
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Part, Task
from kinhash.rounds.releases import Scale

_MOST_CELLS = 4_000_000  # of one round's sketch


@dataclass(frozen=True, eq=False)
class _Point:
    """The public values from which a round's rows and keys are made."""

    column: int
    scale: Scale
    sizes: Sizes
    weights: Floats  # (catalogue,), 0 for an item that is not sketched
    rows: Floats  # (catalogue, 1 + rank): the bias, then the factors
    root_length: float  # the mean over users of the root of their number of items


def sketch_values(census: Census, column: int, seed: int, claim: float) -> Task:
    """The task for a column, which has this share of the budget. `success` follows the values."""
    catalogue, counts = census.earlier.items, census.counts
    count = counts.total[:, 0]
    chosen = count > 0.5 * np.sqrt(counts.variance)
    if not chosen.any():
        return
    weights = chosen * (count / np.median(count[chosen])).clip(1) ** settings.POPULARITY_EXPONENT
    root_length = max(count.sum() / max(census.users, 1), 1)
    items, rank = np.flatnonzero(chosen), _rank(count[chosen], census.noise / claim, root_length**2)
    if column == len(census.earlier.scales):
        rank = 0

    known = read_syncs(census.earlier, column, catalogue)
    since, sizes, rows = counts.sync, Sizes(0.0, 0.4, 3.0), np.zeros((len(catalogue), 1))
    if known is not None:
        sizes, rows = known.sizes, known.shrunk(settings.LEAST_VARIANCE)
        if rank <= 2 * known.rank:
            since, rank = census.earlier.of(BiasGradient, column=column)[-1].since, known.rank
        else:  # So many more users deserve new factors.
            known, rows = None, rows[:, :1]
    searching = len(settings.SEARCH_SHARES) if rank and known is None else 0
    shares = settings.SEARCH_SHARES + settings.KEPT_SHARES if searching else (0.5, 0.5)

    scale, likely_counts = scale_of(census.earlier, column), denoised(counts)
    for step, share in enumerate(shares):
        point = _Point(column, scale, sizes, weights, rows, root_length)
        released = Step(*(yield _parts(point, step, items, since, kept=step >= searching), share))
        found = read_round(released, likely_counts, catalogue)
        known, sizes = found if known is None else known.joined(found), found.sizes
        if 0 < step < searching:
            known = _whitened(known, factor_moments(released), count * chosen)
        rows = known.shrunk(settings.LEAST_VARIANCE)
        if step == 0 and searching:
            random = hyperplanes(catalogue, rank, seed + column) * chosen[:, None]
            rows = np.hstack([rows, 0.2 * sizes.residual * random])
        if step < searching:  # While the factors turn, what was found goes out of date.
            known = replace(known, precision=known.precision / 2)


def _rank(counts: Floats, noise: float, length: float) -> int:
    """How many factors to sketch, by how far a typical value's item stands above the noise, and by
    how well a history of the typical length shows a user's factors."""
    snr = np.exp(np.average(np.log(counts), weights=counts)) / np.sqrt(noise)
    snr *= length / (length + 40)
    rank = int(
        min(1.35 * snr**0.5 - 3.4, settings.MOST_RANK, len(counts) / 8, _MOST_CELLS / len(counts))
    )
    return rank if rank > 1 else 0  # One factor does not repay the rounds that find it.


def _whitened(estimate: NoisyRows, moments: Floats, count: Floats) -> NoisyRows:
    """With factors stretched so that a user's have variance 1, and turned so that the items' are
    uncorrelated, the strongest first."""
    # Against rows that are still random, the posterior variance overstates the true one.
    deviations = np.sqrt(moments[0] + np.minimum(moments[1], 4 * moments[0]))
    factors = estimate.shrunk(settings.LEAST_VARIANCE)[:, 1:] * deviations
    turn = deviations[:, None] * principal_axes((factors.T * count.clip(0)) @ factors)[1]
    noise = (1 / estimate.precision[:, 1:].clip(1e-12)) @ turn**2
    rows = np.hstack([estimate.rows[:, :1], estimate.rows[:, 1:] @ turn])
    return NoisyRows(estimate.sizes, rows, np.hstack([estimate.precision[:, :1], 1 / noise]))


def _parts(point: _Point, step: int, items: Ints, since: int, kept: bool) -> list[Part]:
    rank, solve = point.rows.shape[1] - 1, partial(_contributions, point)

    def part(
        name: str, over: Ints | None, width: int, weight: float, kind: type, **public: object
    ) -> Part:
        release = partial(kind, column=point.column, step=step, **public)
        return Part(name, over, width, partial(_part, name), weight, release, kept, prepare=solve)

    start = {"rows": point.rows[items], "weights": point.weights[items], "since": since}
    whole, guess = settings.BIAS_WEIGHT + rank, point.sizes.as_array()
    parts = [
        part("biases", items, 1, settings.BIAS_WEIGHT, BiasGradient, **start),
        part("sizes", None, 4, 0.05 * whole / (1 + rank), SizeChanges, guess=guess),
    ]
    if rank:
        parts.append(part("factors", items, rank, rank, FactorGradient, reach=_reach(rank)))
        parts.append(part("moments", None, 2 * rank, 0.02 * whole, FactorMoments))
    return parts


def _reach(rank: int) -> float:
    """The length of a user's factors at which their key is full.

    Cutting keys short spares noise but biases the step, so the clearest sketches cut the least.
    """
    return float(np.sqrt(rank * np.interp(rank, [14, settings.MOST_RANK], [0.18, 0.36])))


def _part(part: str, found: tuple[Floats, ...]) -> tuple[Floats | None, Floats]:
    """One part's rows and keys, from `_contributions`."""
    row, factors, variances, sizes = found
    if part == "sizes":
        return None, sizes / 2
    if part == "biases":
        return row, np.ones(len(factors))
    keys = factors / _reach(factors.shape[1])
    cut = 1 / np.sqrt(np.einsum("ij,ij->i", keys, keys)).clip(1)[:, None]
    if part == "factors":
        return row, keys * cut
    moments = np.hstack([factors**2, variances])
    return None, moments * sizes[:, :1] * cut / np.sqrt(moments.shape[1])


def _contributions(point: _Point, events: Interactions) -> tuple[Floats, Floats, Floats, Floats]:
    """Each user's row of norm 1, their factors' means and variances, and their part in `Sizes`."""
    pairs, sizes = events.pairs, point.sizes
    if point.column < len(events.schema.names):
        values = pairs.values[:, point.column]
    else:
        shares, calls = Transform(point.column).of_pairs(events)
        values = np.where(calls > 0, shares, np.nan)
    weights = point.weights[pairs.item] * ~np.isnan(values)
    values = np.where(weights > 0, point.scale.to_unit(values) - sizes.mean, 0)
    factors, variances, errors = _fit_users(point, pairs, values, weights > 0)

    def sums(entries: Floats) -> Floats:
        return np.bincount(pairs.user, entries, pairs.user_count)

    row, measured = weights * errors, sums(weights > 0)
    # The small extra keeps a user whose few values are all explained from sending pure rounding.
    norm = np.sqrt(sums(row**2) + (0.25 * sizes.residual) ** 2)
    freedom = (measured - (1 - variances).sum(axis=1) - 0.5).clip(0.5)
    found = np.stack([np.sqrt(sums(errors**2) / freedom), np.sqrt(pairs.lengths) / norm], axis=1)
    logs = np.log(found.clip(1e-9) / [sizes.residual, sizes.gain]) / LOG_RANGE
    changes = np.column_stack([sums(values) / measured.clip(1), logs]).clip(-1, 1)
    # Users count as they do in the items' totals, by the root of their length, up to a cap.
    mass = np.minimum(1, np.sqrt(measured) / (2.5 * point.root_length))[:, None]
    return row / norm[pairs.user], factors, variances, mass * np.insert(changes, 0, 1, axis=1)


def _fit_users(
    point: _Point, pairs: Pairs, values: Floats, measured: Floats
) -> tuple[Floats, Floats, Floats]:
    """Regress users on the public rows: their factors' means and variances, and the errors."""
    from kinhash.algorithms.factorization import kernels
    from kinhash.algorithms.factorization.matrix import WeightedRows

    rank, users = point.rows.shape[1] - 1, pairs.user_count
    items = new_rows(len(point.rows))
    items[:, ITEM_BIAS], items[:, USER_BIAS] = point.rows[:, 0], 1
    items[:, FACTORS][:, :rank] = point.rows[:, 1:]
    noise = np.full(len(items), point.sizes.residual**-2, dtype=np.float32)
    expected, precision = new_rows(users), free_columns(ITEM_BIAS)
    expected[:, ITEM_BIAS], precision[0, ITEM_BIAS], precision[0, USER_BIAS] = 1, 1, 2 * noise[0]
    own = as_rows(expected), new_rows(users), np.ones(users, dtype=np.float32)
    lines = WeightedRows(pairs, values, measured)
    others, squares = (items, new_rows(len(items)), noise), np.empty(users, dtype=np.float32)
    task = expected, precision, free_columns(ITEM_BIAS), 6, squares
    lines.run(kernels.solve, own, others, np.float32(0), task)
    lines.run(kernels.errors, own[0], items)
    factors, variances = (side[:, FACTORS][:, :rank].astype(np.float64) for side in own[:2])
    return factors, variances, lines.scratch * measured

"""Item biases and factors for one value column, by noisy gradient steps.

Each user is regressed on the items' present public rows. They add their residuals times their own
factors, so the total is a gradient for every item, much as in private alternating least squares
(Chien et al. 2021). `releases` reads it. With few users only the biases are sent.

Under "aggregate" the sums are blurred. Exact ones could be solved for users' whole histories.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.levels import sum_levels
from kinhash.algorithms.factorization.contribute.releases import (
    LOG_RANGE,
    BiasGradient,
    FactorGradient,
    FactorMoments,
    NoisyRows,
    SizeChanges,
    Sizes,
    Step,
    level_rows,
    likely_counts,
    public_transform,
    read_syncs,
)
from kinhash.algorithms.factorization.priors import FACTORS, ITEM_BIAS, USER_BIAS, free_columns
from kinhash.algorithms.factorization.transform import Transform
from kinhash.data.interactions import Interactions
from kinhash.hashing.hyperplanes import hyperplanes
from kinhash.kernels.arrays import WIDTH, Floats, Ints, Mask, as_rows, new_rows
from kinhash.kernels.sparse import Pairs
from kinhash.kernels.subspace import principal_axes
from kinhash.privacy.accounting import UNIT
from kinhash.rounds.census import Census
from kinhash.rounds.parts import BLURRED_BUDGET, Part, Task, blurred_norms

_MOST_CELLS = 4_000_000  # of one round's sketch
_MINOR = 0.02  # of a round, for a few averages, which need less than a number for each item does


@dataclass(frozen=True, eq=False)
class _Point:
    """The public values from which a round's rows and keys are made."""

    transform: Transform
    blurred: bool
    chosen: Mask  # (catalogue,): the items that are sketched
    root_length: float  # of a typical user's number of items
    sizes: Sizes
    rows: Floats  # (catalogue, 1 + rank): the bias, then the factors


def sketch_values(census: Census, column: int, claim: float) -> Task:
    """The task for a column, which has this share of the budget. `success` follows the values."""
    earlier, catalogue, count = census.earlier, census.earlier.items, census.counts.total[:, 0]
    chosen = census.allowed[:, column] & (count > 0.5 * np.sqrt(census.counts.variance))
    if not chosen.any():
        return
    length = max(count.sum() / max(census.users, 1), 1) ** (1 if census.exact else 2)
    rank = _rank(census, count[chosen], claim, length) if column < len(earlier.scales) else 0

    counts, transform = likely_counts(census.counts, catalogue), public_transform(earlier, column)
    known, since = read_syncs(earlier, column, catalogue), census.counts.sync
    goes_on = known is not None and rank <= 2 * known.rank  # Many more users deserve new factors.
    if known and goes_on and known.rank:
        since, rank = earlier.of(BiasGradient, column=column)[-1].since, known.rank
    elif known:
        known = NoisyRows(known.sizes, known.rows[:, :1], known.precision[:, :1])
    if census.exact and census.terms.kind == "qos":
        levels = yield from sum_levels(census, column)
        if not rank:
            return
        transform = public_transform(earlier, column, levels.link.shift)
        found = level_rows(levels, counts, transform)
        known = found.joined(known) if known else found

    # The first half of a search only finds the factors' directions. Later rounds get more budget.
    searching = settings.SKETCH_ROUNDS // 2 if rank and not goes_on else 0
    shares = np.arange(1.0, 1 + settings.SKETCH_ROUNDS) if searching else np.ones(2)
    sizes, rows = (known.sizes, known.shrunk()) if known else (Sizes(), np.zeros_like(counts))
    for step, share in enumerate((shares / shares.sum()).tolist()):
        point = _Point(transform, census.exact, chosen, np.sqrt(length), sizes, rows)
        released = Step(*(yield _parts(point, step, since, kept=step >= searching), share))
        found = released.estimate(counts, catalogue)
        known = known.joined(found) if known else found
        if 0 < step < searching:
            known = _whitened(known, released.factor_moments(), count * chosen)
        sizes, rows = known.sizes, known.shrunk()
        if step == 0 and searching:
            random = hyperplanes(catalogue, rank, census.terms.seed + column) * chosen[:, None]
            rows = np.hstack([rows, sizes.first_factor * random])
        if step < searching:  # While the factors turn, what was found goes out of date.
            known = replace(known, precision=known.precision / 2)


def _rank(census: Census, counts: Floats, claim: float, length: float) -> int:
    """How many factors to sketch, by how far a typical value's item stands above the noise, and by
    how well a history of the typical length shows a user's factors."""
    noise = census.noise
    if census.exact:
        noise = UNIT / BLURRED_BUDGET * length / blurred_norms(np.array(length)) ** 2
    snr = np.exp(np.average(np.log(counts), weights=counts)) / np.sqrt(noise / claim)
    # A user's bias takes one of their values, and one must be left to give a residual.
    most = min(length - 2, WIDTH - 2, _MOST_CELLS / len(counts))
    rank = int(min(snr / settings.SNR_A_FACTOR, most))
    return rank if rank > 1 else 0  # One factor does not repay the rounds that find it.


def _whitened(estimate: NoisyRows, moments: Floats, count: Floats) -> NoisyRows:
    """With factors stretched so that a user's have variance 1, and turned so that the items' are
    uncorrelated, the strongest first."""
    # Against rows that are still random, the posterior variance overstates the true one.
    deviations = np.sqrt(moments[0] + np.minimum(moments[1], 4 * moments[0]))
    factors = estimate.shrunk()[:, 1:] * deviations
    turn = deviations[:, None] * principal_axes((factors.T * count.clip(0)) @ factors)[1]
    noise = (1 / estimate.precision[:, 1:].clip(1e-12)) @ turn**2
    rows = np.hstack([estimate.rows[:, :1], estimate.rows[:, 1:] @ turn])
    return NoisyRows(estimate.sizes, rows, np.hstack([estimate.precision[:, :1], 1 / noise]))


def _parts(point: _Point, step: int, since: int, kept: bool) -> list[Part]:
    rank, items = point.rows.shape[1] - 1, np.flatnonzero(point.chosen)
    options: dict[str, Any] = {"prepare": partial(_contributions, point), "blurred": point.blurred}

    def part(
        name: str, over: Ints | None, width: int, weight: float, kind: type, **public: object
    ) -> Part:
        release = partial(kind, column=point.transform.column, step=step, **public)
        return Part(name, over, width, itemgetter(name), weight, release, kept, **options)

    start = {"rows": point.rows[items], "weights": np.ones(len(items)), "since": since}
    minor, guess = _MINOR * (1 + rank), np.array(point.sizes)
    parts = [
        part("biases", items, 1, 1, BiasGradient, **start),
        part("sizes", None, 4, minor, SizeChanges, guess=guess),
    ]
    if rank:
        parts.append(part("factors", items, rank, rank, FactorGradient, reach=_reach(rank)))
        parts.append(part("moments", None, 2 * rank, minor, FactorMoments))
    return parts


def _reach(rank: int) -> float:
    """The length of a user's factors at which their key is full. Shrinkage halves most users'."""
    return float(np.sqrt(rank) / 2)


def _contributions(point: _Point, events: Interactions) -> dict[str, tuple[Floats | None, Floats]]:
    """Each part's rows and keys, by its name."""
    pairs, sizes = events.pairs, point.sizes
    values, calls = point.transform.of_pairs(events)
    sent = point.chosen[pairs.item] & (calls > 0)
    values = np.where(sent, values.clip(-1, 1) - sizes.mean, 0)
    factors, variances, errors = _fit_users(point, pairs, values, sent)

    def sums(entries: Floats) -> Floats:
        return np.bincount(pairs.user, entries, pairs.user_count)

    row, measured = errors.astype(np.float64), sums(sent)
    norm = blurred_norms(measured) if point.blurred else np.ones(len(measured))
    # The small extra keeps a user whose few values are all explained from sending pure rounding.
    gain = norm / np.sqrt(sums(row**2) + (sizes.residual / 4) ** 2)
    row *= gain[pairs.user]
    if not point.blurred:  # The counts then hold 1 / sqrt(length) for each user.
        gain *= np.sqrt(pairs.lengths)

    freedom = (measured - (1 - variances).sum(axis=1) - 0.5).clip(0.5)
    found = np.column_stack([np.sqrt(sums(errors**2) / freedom), gain])
    logs = np.log(found.clip(1e-9) / sizes[1:]) / LOG_RANGE
    changes = np.column_stack([measured > 0, sums(values) / measured.clip(1), logs]).clip(-1, 1)
    # Users count as they do in the items' totals, by the root of their length, up to a cap.
    mass = (norm * np.minimum(1, np.sqrt(measured) / (2.5 * point.root_length)))[:, None]
    parts = {"biases": (row, np.ones(len(mass))), "sizes": (None, mass * changes / 2)}
    if rank := factors.shape[1]:
        keys = factors / _reach(rank)
        cut = 1 / np.sqrt(np.einsum("ij,ij->i", keys, keys)).clip(1)[:, None]
        moments = np.hstack([factors**2, variances]) * mass * cut / np.sqrt(2 * rank)
        parts |= {"factors": (row, keys * cut), "moments": (None, moments)}
    return parts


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

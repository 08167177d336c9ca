"""Item neighbours from the platform's own pairs and the others' denoised counts together.

A hashed cell is shared by many pairs, so it is read only for pairs that something else makes
probable: the platform's own users, or common neighbours.
"""

from typing import Any

import numpy as np
from scipy import sparse

from kinhash.algorithms.ranking import settings
from kinhash.algorithms.ranking.absorb.counts import Shares
from kinhash.algorithms.ranking.absorb.tables import UNCOUNTED, PairTables
from kinhash.algorithms.ranking.neighbours import normalised, scaled, strongest, tie_breaks
from kinhash.algorithms.ranking.signals.kinds import ItemPairs, Signals, of_kind
from kinhash.data.ids import Ids
from kinhash.kernels.arrays import Floats, Ints
from kinhash.rounds.census import CLEAR
from kinhash.rounds.denoising import denoised
from kinhash.rounds.releases import Prior

# A path goes through an item's strongest few neighbours.
_BRANCHES = 24
_SAMPLE = 20_000


def signals(prior: Prior, items: Ids, own: Signals, shares: Shares, pooled: Floats) -> Signals:
    """Nothing, unless the totals have pairs that the platform's own confirm."""
    tables = prior.kept(PairTables.of)
    # Under "dp" no single pair of a long history shows.
    if tables is None or (tables.latest.norm == 1 and not tables.latest.damping):
        return {}
    # Undo `normalised`, to have the own counts again.
    powers = (shares.own + 1) ** 0.5, (shares.own + 1) ** settings.DEGREE_POWER
    ours = scaled(of_kind(own, ItemPairs)["same users"].matrix, *powers)
    ours = ours.maximum(ours.T).tocsr()
    if not _are_confirmed(tables, prior.items.positions(items), ours):
        return {}
    # From what a pair weighs in the table to what it weighs among the platform's own.
    unit = shares.size**-0.5 / tables.pair_weight(shares.size)
    counts = ours + unit * _theirs(tables, prior.items, items, ours / unit, pooled)
    both = _strongest(normalised(counts, pooled), pooled)
    # A step of a random walk, which from an item with few counts is likely to go nowhere.
    totals = counts.sum(axis=1) + settings.SHRINKAGE
    likely = _strongest(scaled(counts, 1 / totals, np.ones(len(totals))), pooled)
    step = _strongest(likely, pooled, _BRANCHES)
    usual = dict.fromkeys(("all", "recent"), settings.USUAL_LEADING_WEIGHT * shares.agreement)
    return {
        "shared pairs": ItemPairs(both, usual),
        "likely shared pairs": ItemPairs(likely, usual),
        "two shared steps": ItemPairs(strongest(step, step, tie_breaks(pooled)), usual),
    }


def _are_confirmed(tables: PairTables, listed: Ints, ours: Any) -> bool:
    """Whether the others have the platform's strongest pairs more than their items reshuffled."""
    pairs = sparse.triu(ours, 1, format="coo")
    strongest_pairs = np.argsort(-pairs.data, kind="stable")[:_SAMPLE]
    ends = listed[np.array([pairs.row, pairs.col])[:, strongest_pairs]]
    one, other = ends[:, (ends >= 0).all(axis=0)]
    one, other = np.r_[one, other], np.r_[other, one]
    shuffled = np.random.default_rng(0).permutation(other)
    (real, variances), (chance, others) = tables.at(one, other), tables.at(one, shuffled)
    read = np.maximum(variances, others) < UNCOUNTED
    lifts = np.arcsinh(real[read]) - np.arcsinh(chance[read])
    # Each pair is there twice.
    return bool(lifts.sum() > CLEAR * np.sqrt(2 * lifts @ lifts))


def _theirs(tables: PairTables, catalogue: Ids, items: Ids, ours: Any, pooled: Floats) -> Any:
    """The posterior mean of the others' count for each pair that is clear or probable."""
    local, listed = items.positions(catalogue), catalogue.positions(items)
    one, other, means = tables.clear
    known = np.minimum(local[one], local[other]) >= 0
    clear = _symmetric(local[one[known]], local[other[known]], means[known], len(items))
    weights, roots = np.append(tables.weights, 0)[listed], (pooled + 1) ** -0.5
    links = scaled(clear + ours, roots, roots)
    step = _strongest(links, pooled, _BRANCHES)
    paths = strongest(step, step, (weights > 0) * tie_breaks(pooled) / np.sqrt(roots))
    paths = paths.maximum(paths.T)
    # One sum aligns the two matrices' entries.
    probable = sparse.triu(ours + 1j * paths, 1, format="coo")
    counted = weights[probable.row] * weights[probable.col] > 0
    one, other, found = probable.row[counted], probable.col[counted], probable.data[counted]
    if not len(found):
        return clear
    least = max(found.imag.mean(), 1e-9)
    by_item = pooled + 1, weights.clip(1e-3), paths.sum(axis=1) + least, links.sum(axis=1) + 0.1
    near, seen = np.log(found.imag + least / 20), 1.0 * (found.real > 0)
    features = [np.log(found.real + 0.15), seen, near, seen * near]
    features += [np.log(values[one] * values[other]) for values in by_item]
    features.append(np.log(np.minimum(pooled[one], pooled[other]) + 1))
    counts, variances = tables.at(listed[one], listed[other])
    means = denoised(counts, variances, np.full(len(counts), max(counts.mean(), 0.01)), features)
    probable = _symmetric(one, other, means + 1e-9, len(items))
    return probable + clear - clear * (probable > 0)


def _symmetric(one: Ints, other: Ints, values: Floats, size: int) -> Any:
    upper = sparse.csr_array((values.astype(np.float32), (one, other)), (size, size))
    return upper + upper.T


def _strongest(matrix: Any, degrees: Floats, room: int = 0) -> Any:
    identity = sparse.eye_array(len(degrees), format="csr")
    return strongest(identity, matrix, tie_breaks(degrees), room=room)

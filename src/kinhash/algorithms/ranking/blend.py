"""Weighing the terms of a score by how they did on held-out entries."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.algorithms.ranking.ranker import POPULARITY, Blend
from kinhash.kernels.arrays import Floats, Mask

# Before any evidence, each term is expected to move scores by this share of their spread.
_LEEWAY = 0.06
# Less for `fame`, which would otherwise mend the softmax's shape at the cost of the order.
_FAME_LEEWAY = 0.15
_NEWTON_STEPS = 2
_WIDENING = 0.5  # the share of each band's weight that goes to the next
# Shares of a score that popularity may take over. The least serves histories that say nothing.
_CROWDS = (0.01, 0.35, 0.6, 0.85)
# Lists are personal only if they lead popularity by this many standard errors.
_CONVINCING, _CLEAR = 2.2, 3.0
# The most popular item may start with these multiples of a short history's best score.
_STARTS = (0.0, 0.2, 0.4, 0.8, 1.6)
_JUDGED = 20


@dataclass(frozen=True, eq=False)
class Evidence:
    """A shortlist of items for each tested user."""

    terms: Floats  # (terms, users, items), in the order of `Blend`'s fields
    listed: Mask  # (users, items); False where a shortlist has a gap
    hidden: Floats  # (users, items), the weight of the held-out entries among them
    mass: Floats  # (users,), of all their held-out entries

    def __add__(self, other: Evidence) -> Evidence:
        return Evidence(
            np.concatenate([self.terms, other.terms], axis=1),
            np.concatenate([self.listed, other.listed]),
            np.concatenate([self.hidden, other.hidden]),
            np.concatenate([self.mass, other.mass]),
        )

    def scores(self, numbers: Floats) -> Floats:
        return np.tensordot(numbers.astype(np.float32), self.terms, axes=1)

    def gains(self, scores: Floats) -> Floats:
        """How well each user is served when the shortlists are sorted by these scores."""
        order = np.argsort(np.where(self.listed, -scores, np.inf), axis=1)[:, :_JUDGED]
        return _gain(np.take_along_axis(self.hidden, order, axis=1), self.mass)


@dataclass(frozen=True, eq=False)
class Verdict:
    blend: Blend
    gains: Floats  # for each tested user
    clear: bool  # whether it leads popularity so far that more evidence would not matter


def _gain(found: Floats, mass: Floats) -> Floats:
    """Each user's discounted gain from a list, over about the most that it could be."""
    return found @ (1 / np.log2(np.arange(found.shape[1]) + 2.0)) / mass.clip(1) ** 0.6


def advantage(gains: Floats, others: Floats) -> float:
    """By how many standard errors some users' gains exceed their gains otherwise."""
    differences = gains - others
    return float(differences.sum() / (np.linalg.norm(differences) or 1))


def as_numbers(blend: Blend) -> Floats:
    """One weight for each term."""
    others = blend.links, blend.echoes, blend.keenness, blend.fame, blend.crowd
    return np.array([*blend.bands, *others])


def judge(folds: list[Evidence]) -> Verdict:
    """The usual blend, corrected as far as the evidence warrants."""
    usual, evidence = as_numbers(Blend()), sum(folds[1:], folds[0])
    numbers = _with_crowd(_regressed(_with_crowd(usual, evidence), evidence), evidence)
    gains, popular = evidence.gains(evidence.scores(numbers)), evidence.gains(evidence.terms[-1])
    lead = advantage(gains, popular)
    # A few dozen rows can prove nothing either way, so there popularity has to win.
    if lead < np.clip((len(evidence.mass) - 40) / 30, -1, _CONVINCING):
        return Verdict(POPULARITY, popular, clear=False)
    bands, (links, echoes, keenness, fame, crowd) = numbers[:-5], numbers[-5:].tolist()
    # The final terms see more entries than the tested ones did, and so bear a higher rank.
    bands = bands + _WIDENING * (np.append(0, bands[:-1]) - np.append(bands[:-1], 0))
    # These two terms are multiples of the usual score, and become factors of the blended one.
    personal = evidence.scores(np.append(numbers[:-3], [0, 0, 0])).std()
    share = float(personal / (evidence.scores(usual).std() or 1)) or 1.0
    keenness, fame = min(max(keenness / share, -0.2), 1.0), min(max(fame / share, -0.25), 0.3)
    blend = Blend(tuple(bands.tolist()), links, echoes, keenness, fame, crowd)
    return Verdict(blend, gains, clear=lead > _CLEAR)


def start_for(short: Evidence) -> float:
    """`Blend.start`, from the usual score and popularity on short histories."""
    personal, popular = short.terms
    if not popular.any():
        return 0.0
    starts = np.array(_STARTS) * personal.max(axis=1).mean() / popular.max()
    gains = [short.gains(personal + np.float32(start) * popular) for start in starts]
    best = int(np.argmax(np.sum(gains, axis=1)))
    # The least that does about as well, since long histories pay for it too.
    return float(
        next(s for s, g in zip(starts, gains, strict=True) if advantage(gains[best], g) < 1)
    )


def _regressed(start: Floats, evidence: Evidence) -> Floats:
    """The likeliest blend near `start`, if users pick from a shortlist by a softmax of scores."""
    hits, usual = evidence.hidden.sum(axis=1), evidence.scores(start)
    telling = hits > 0
    if not telling.any() or not (spread := usual.std()):
        return start
    listed, shares = evidence.listed[telling], evidence.hidden[telling] / hits[telling, None]
    weights = hits[telling, None].astype(np.float32)
    terms = evidence.terms[:, telling] / (usual[telling].std(axis=1) + 0.1 * spread)[:, None]
    leeway = _LEEWAY * as_numbers(Blend((1.0,) * len(Blend.bands), 1, 1, 1, _FAME_LEEWAY, 1))
    prior = np.diag(terms.var(axis=2).mean(axis=1) / leeway**2 + 1e-9)
    # The prior is on the blend's direction. Its length is the softmax's temperature.
    prior -= 0.99 * np.outer(prior @ start, prior @ start) / (start @ prior @ start)
    numbers = 0.3 * start
    for _ in range(_NEWTON_STEPS):
        logits = np.where(listed, np.tensordot(numbers.astype(np.float32), terms, 1), -np.inf)
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        centred = terms - np.einsum("tuc,uc->tu", terms, chances)[..., None]
        centred = centred.reshape(len(terms), -1)
        curvature = (centred * (chances * weights).ravel()) @ centred.T + prior
        slope = centred @ (shares * weights).astype(np.float32).ravel() - prior @ numbers
        numbers = _solved(curvature, curvature @ numbers + slope)
    learned = evidence.scores(numbers)
    alike = ((learned - learned.mean()) * usual).sum() > 0 and learned.std() > 0
    return numbers * spread / learned.std() if alike else start


def _solved(matrix: Floats, right: Floats) -> Floats:
    """Solve for a blend in which neither a band nor popularity counts against an item."""
    free, bounded = np.ones(len(right), dtype=bool), np.array([*range(len(Blend.bands)), -1])
    while True:
        numbers = np.zeros(len(right))
        numbers[free] = np.linalg.solve(matrix[np.ix_(free, free)], right[free])
        if not numbers[lowest := bounded[numbers[bounded].argmin()]] < 0:
            return numbers
        free[lowest] = False


def _with_crowd(numbers: Floats, evidence: Evidence) -> Floats:
    """The blend with as much more popularity as clearly helps."""
    crowd = np.zeros_like(numbers)
    crowd[-1] = evidence.scores(numbers).std() / (evidence.terms[-1].std() or 1) or 1
    blends = [(1 - share) * numbers + share * crowd for share in _CROWDS]
    gains = [evidence.gains(evidence.scores(blend)) for blend in blends]
    best = int(np.argmax(np.sum(gains, axis=1)))
    return blends[best if advantage(gains[best], gains[0]) > 1.2 else 0]

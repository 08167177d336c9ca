"""Attacks on the totals of "dp" and "aggregate".

All rounds are laid end to end as one vector. An attacker takes what it knows out of the total, and
looks in the remainder for one user's contribution.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kinhash.evaluation.attacks.setup import AttackSetup, Findings, Target, area_under_curve
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats

# Each user's contribution is made at full length, so long vectors allow fewer users.
_ENTRIES = 200_000_000
_FEWEST = 30
_COLUMNS = 96  # of an exact statistic, that are features of their own
_FEATURES = 4  # that a regression may use


def affordable(run: Run, users: int) -> int:
    """How many users to examine."""
    size = sum(summed.round.size for summed in run.rounds)
    return min(users, max(_FEWEST, _ENTRIES // size))


def attack(setup: AttackSetup, targets: list[Target]) -> tuple[Findings, Findings]:
    """The findings of a member, and of an insider who also knows all users but the one sought."""
    run, known = setup.run, setup.sample({setup.member: setup.own}, len(targets))
    theirs, ours = _contributions(setup, targets), _contributions(setup, known)
    sent, noise = setup.received, setup.noise_variance
    sizes = np.array([summed.round.size for summed in run.rounds])
    shadow = _ShadowModel(setup, _by_item(setup), known, ours)

    # A member expects the others' users to be like its own.
    users = sum(len(events.users) for events in setup.outside.values())
    scale = users / max(len(setup.own.users), 1)
    remainder = sent - scale * setup.contribution(setup.own)
    variance = noise + users * (1 + scale) * _mean_squares(run, ours)
    background = shadow.by_item @ remainder
    # How its own users differ from all must not be mistaken for something that the sums reveal.
    has = np.array([np.isin(setup.watched, target.items) for target in known])
    at_home = has.sum(axis=0) / max(len(known), 1)
    member = setup.score(
        targets,
        *shadow.guess(targets, [background] * len(targets), [background] * len(known), at_home),
        _presence(theirs, variance, theirs @ (remainder / variance)),
    )

    # The insider is left with the noise and the user. It practises on noise of its own making.
    remainder = sent - sum(map(setup.contribution, setup.outside.values()))
    noise = np.repeat(np.add.reduceat(remainder**2.0, np.cumsum(sizes) - sizes) / sizes, sizes)
    variance, background = noise + 1, shadow.by_item @ remainder
    spread = np.sqrt(shadow.by_item @ noise)
    seen = (background + shadow.by_item @ row.toarray() for row in theirs)
    practice = (setup.random.normal(0, spread) for _ in known)
    insider = setup.score(
        targets,
        *shadow.guess(targets, seen, practice, setup.popularity[setup.watched]),
        _presence(
            theirs, variance, theirs @ (remainder / variance) + theirs.power(2) @ (1 / variance)
        ),
    )
    return member, insider


def lone_rows(run: Run) -> int:
    """How many rows stand alone behind an exact sum of values, once a member removes its own."""
    size = len(run.terms.catalogue)
    counts = {name: np.bincount(e.pairs.item, minlength=size) for name, e in run.entered.items()}
    everyone, exposed = sum(counts.values()), np.zeros(size, dtype=bool)
    for summed in run.rounds[2:]:  # The first rounds only count.
        for name, own in summed.vectors.items() if not summed.noise.rate else ():
            for release in summed.round.releases(summed.total - own, 0, run.terms.catalogue, 0):
                at = run.terms.catalogue.positions(release.items)
                lone = (everyone - counts[name])[at] == 1
                exposed[at] |= lone & release.total[: len(at)].any(axis=1)
    return int(exposed.sum())


def _contributions(setup: AttackSetup, targets: list[Target]) -> sparse.csr_array:
    starts, places, entries = [0], [np.empty(0, dtype=np.int64)], [np.empty(0)]
    for target in targets:
        vector = setup.contribution(target.events)
        places.append(np.flatnonzero(vector))
        entries.append(vector[places[-1]])
        starts.append(starts[-1] + len(places[-1]))
    shape = len(targets), len(setup.received)
    return sparse.csr_array((np.concatenate(entries), np.concatenate(places), starts), shape)


def _mean_squares(run: Run, ours: sparse.csr_array) -> Floats:
    """What one user adds to each entry's variance, with one imagined user in every entry."""
    lengths = [part.rows * part.width for summed in run.rounds for part in summed.round.parts]
    part = np.repeat(np.arange(len(lengths)), lengths)
    squares = np.bincount(ours.indices, ours.data**2, len(part))
    filled = np.bincount(part[ours.indices], minlength=len(lengths))
    typical = np.bincount(part, squares) / filled.clip(1)
    return (squares + typical[part] + 1) / (ours.shape[0] + 1)


def _presence(theirs: sparse.csr_array, variance: Floats, matches: Floats) -> float:
    """`matches` is each contribution's weighted product with a remainder that holds it."""
    norms = np.sqrt(theirs.power(2) @ (1 / variance)).clip(1e-12)
    present = matches / norms - norms / 2  # the log of the likelihood ratio, over its spread
    return area_under_curve(present, present - norms)


def _by_item(setup: AttackSetup) -> sparse.csr_array:
    """Turns the vector into a few features of each watched item, one item after another."""
    place = np.full(len(setup.popularity), -1)
    place[setup.watched] = np.arange(len(setup.watched))
    exact, items, features, count = setup.run.terms.privacy == "aggregate", [], [], 0
    for part in (part for summed in setup.run.rounds for part in summed.round.parts):
        # A statistic's columns are added up, unless they are exact and so each worth reading.
        columns = min(part.width, _COLUMNS) if exact and part.kept else 1
        rows = None if part.entries else part.items
        items.append(np.repeat([-1] if rows is None else place[rows], part.width))
        features.append(np.tile(count + np.arange(part.width) % columns, part.rows))
        count += 0 if rows is None else columns
    item, feature = np.concatenate(items), np.concatenate(features)
    used = np.flatnonzero(item >= 0)
    entries = np.ones(len(used)), (item[used] * count + feature[used], used)
    return sparse.csr_array(entries, (len(setup.watched) * count, len(item)))


@dataclass(frozen=True, eq=False)
class _ShadowModel:
    """Learns from the member's own users how an item and its value show in the sums."""

    setup: AttackSetup
    by_item: sparse.csr_array
    known: list[Target]
    ours: sparse.csr_array

    def guess(
        self,
        targets: list[Target],
        seen: Iterable[Floats],
        backgrounds: Iterable[Floats],
        usual: Floats,
    ) -> tuple[list[Floats], list[Floats]]:
        """Each target's likely items and values.

        In practice the known users are hidden in `backgrounds`, and have items with `usual` odds.
        """
        setup, popularity = self.setup, self.setup.popularity[self.setup.watched]
        of_items, of_values = [], []
        for target, row, background in zip(self.known, self.ours, backgrounds, strict=True):
            sums = background + self.by_item @ row.toarray()
            has, moved = (
                np.isin(setup.watched, target.items),
                target.values - setup.expected_values(target),
            )
            of_items.append(_moments(self._of_items(sums), has - usual))
            of_values.append(_moments(self._of_values(sums, target), moved))
        items, values = _regression(of_items), _regression(of_values)
        likely, guessed = [], []
        for target, sums in zip(targets, seen, strict=True):
            likely.append(popularity + items(self._of_items(sums)))
            guessed.append(setup.expected_values(target) + values(self._of_values(sums, target)))
        return likely, guessed

    def _of_items(self, sums: Floats) -> Floats:
        watched = self.setup.watched
        return np.column_stack([sums.reshape(len(watched), -1), self.setup.popularity[watched]])

    def _of_values(self, sums: Floats, target: Target) -> Floats:
        watched = self.setup.watched
        table = np.zeros((len(target.items), len(sums) // len(watched)))
        _, mine, theirs = np.intersect1d(target.items, watched, return_indices=True)
        table[mine] = sums.reshape(len(watched), -1)[theirs]
        return np.column_stack([table, self.setup.expected_values(target), np.ones(len(table))])


def _moments(features: Floats, targets: Floats) -> tuple[Floats, Floats]:
    features, targets = features[~np.isnan(targets)], targets[~np.isnan(targets)]
    return features.T @ features, features.T @ targets


def _regression(batches: list[tuple[Floats, Floats]]) -> Callable[[Floats], Floats]:
    """Least squares on the few features that help most, since the examples are of few users."""
    gram = sum((batch[0] for batch in batches), np.zeros((1, 1)))
    moments = sum((batch[1] for batch in batches), np.zeros(1))
    sizes = np.sqrt(gram.diagonal()).clip(1e-12)
    gram, moments = gram / np.outer(sizes, sizes) + 1e-4 * np.eye(len(gram)), moments / sizes
    chosen: list[int] = []
    left, unexplained = gram, moments
    for _ in range(min(_FEATURES, len(gram))):
        best = int(np.argmax(unexplained**2 / left.diagonal().clip(1e-6)))
        chosen.append(best)
        along = left[best] / left[best, best]
        left, unexplained = (
            left - np.outer(along, left[best]),
            unexplained - along * unexplained[best],
        )
        unexplained[chosen] = 0
        if not unexplained.any():
            break
    weights = np.linalg.solve(gram[np.ix_(chosen, chosen)], moments[chosen]) / sizes[chosen]
    return lambda features: features[:, chosen] @ weights

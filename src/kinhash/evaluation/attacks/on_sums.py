"""Attacks on the totals of "dp" and "aggregate".

All rounds are laid end to end as one vector. An attacker takes what it knows out of the total, and
looks in the remainder for one user's contribution (Homer et al. 2008). It learns from its own users
how items and values show in the sums, as shadow models do (Shokri et al. 2017).
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from kinhash.caching import cached_property
from kinhash.evaluation.attacks.adversary import Adversary, Findings, Target, area_under_curve
from kinhash.evaluation.attacks.settings import FEATURES
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats
from kinhash.rounds.releases import Scale

_COLUMNS = 96  # of an exact statistic, that are features of their own


class SumAttack(Adversary):
    """What one member reads of single users from the others' part of the totals."""

    def findings(self, targets: list[Target]) -> tuple[Findings, Findings]:
        """Those of a member, and of an insider who also knows all users but the one sought."""
        known, by_item = self.sample({self.member: self.own}, len(targets)), self._by_item
        theirs, ours = self._contributions(targets), self._contributions(known)

        def guess(
            seen: Iterable[Floats], backgrounds: Iterable[Floats], usual: Floats
        ) -> tuple[list[Floats], list[Floats]]:
            """Practise on the known users, hidden in `backgrounds`. Then read what is `seen`."""
            of_items, of_values = _Regression(), _Regression()
            for user, row, background in zip(known, ours, backgrounds, strict=True):
                items, values = self._features(background + by_item @ row.toarray(), user)
                of_items.add(items, np.isin(self.watched, user.items) - usual)
                of_values.add(values, self._scale.to_unit(user.values) - values[:, -1])
            likely, guessed = [], []
            for target, sums in zip(targets, seen, strict=True):
                items, values = self._features(sums, target)
                likely.append(self.popularity[self.watched] + of_items.predict(items))
                unit = values[:, -1] + of_values.predict(values)
                guessed.append(self._scale.from_unit(unit.clip(-1, 1)))
            return likely, guessed

        # A member expects the others' users to be like its own.
        users = sum(len(events.users) for events in self.others.values())
        scale = users / max(len(self.own.users), 1)
        remainder = self.received - scale * self.contribution(self.own)
        variance = self.noise_variance + users * (1 + scale) * self._mean_squares(ours)
        background = by_item @ remainder
        # How its own users differ from all must not be mistaken for something that the sums reveal.
        has = np.array([np.isin(self.watched, user.items) for user in known])
        at_home = has.sum(axis=0) / max(len(known), 1)
        guesses = guess([background] * len(targets), [background] * len(known), at_home)
        member = self.score(targets, *guesses, _presence(theirs, remainder, variance, False))

        # The insider is left with the noise and the user. It practises on noise of its own making.
        remainder = self.received - sum(map(self.contribution, self.others.values()))
        sizes = np.array([summed.round.size for summed in self.run.rounds])
        noise = np.repeat(np.add.reduceat(remainder**2.0, np.cumsum(sizes) - sizes) / sizes, sizes)
        background, spread = by_item @ remainder, np.sqrt(by_item @ noise)
        seen = (background + by_item @ row.toarray() for row in theirs)
        practice = (self.random.normal(0, spread) for _ in known)
        guesses = guess(seen, practice, self.popularity[self.watched])
        return member, self.score(targets, *guesses, _presence(theirs, remainder, noise + 1, True))

    def _contributions(self, users: list[Target]) -> sparse.csr_array:
        rows = [sparse.csr_array(self.contribution(user.events)[None]) for user in users]
        return sparse.vstack([sparse.csr_array((0, len(self.received))), *rows], dtype=np.float64)

    def _mean_squares(self, ours: sparse.csr_array) -> Floats:
        """What one user adds to each entry's variance, with one imagined user in every entry."""
        lengths = [p.rows * p.width for summed in self.run.rounds for p in summed.round.parts]
        part = np.repeat(np.arange(len(lengths)), lengths)
        squares = np.bincount(ours.indices, ours.data**2, len(part))
        filled = np.bincount(part[ours.indices], minlength=len(lengths))
        typical = np.bincount(part, squares) / filled.clip(1)
        return (squares + typical[part] + 1) / (ours.shape[0] + 1)

    @cached_property
    def _by_item(self) -> sparse.csr_array:
        """Turns the vector into a few features of each watched item, one item after another."""
        place = np.full(len(self.popularity), -1)
        place[self.watched] = np.arange(len(self.watched))
        exact, items, features, count = self.run.terms.privacy == "aggregate", [], [], 0
        for part in (part for summed in self.run.rounds for part in summed.round.parts):
            # A statistic's columns are added up, unless they are exact and so each worth reading.
            columns = min(part.width, _COLUMNS) if exact and part.kept else 1
            rows = None if part.entries else part.items
            items.append(np.repeat([-1] if rows is None else place[rows], part.width))
            features.append(np.tile(count + np.arange(part.width) % columns, part.rows))
            count += 0 if rows is None else columns
        item, feature = np.concatenate(items), np.concatenate(features)
        used = np.flatnonzero(item >= 0)
        entries = np.ones(len(used)), (item[used] * count + feature[used], used)
        return sparse.csr_array(entries, (len(self.watched) * count, len(item)))

    def _features(self, sums: Floats, user: Target) -> tuple[Floats, Floats]:
        """Those of each watched item, and of each of the user's values, its guess the last."""
        sums = sums.reshape(len(self.watched), -1)
        own = np.zeros((len(user.items), sums.shape[1]))
        _, mine, watched = np.intersect1d(user.items, self.watched, return_indices=True)
        own[mine] = sums[watched]
        of_items = np.column_stack([sums, self.popularity[self.watched]])
        expected = self._scale.to_unit(user.expected)
        return of_items, np.column_stack([own, np.ones(len(own)), expected])

    @property
    def _scale(self) -> Scale:
        """On which values enter the sums: for QoS, that of their logarithms."""
        return next(iter(self.run.terms.scales), Scale(0, 1, logarithmic=False))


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


def _presence(users: sparse.csr_array, remainder: Floats, variance: Floats, add: bool) -> float:
    """Tell a remainder with each user from one without. `add` them if it does not hold them."""
    norms = np.sqrt(users.power(2) @ (1 / variance)).clip(1e-12)
    # The log of the likelihood ratio, over its spread.
    present = users @ (remainder / variance) / norms + add * norms - norms / 2
    return area_under_curve(present, present - norms)


class _Regression:
    """Least squares on the few features that help most, since the examples are of few users."""

    def __init__(self) -> None:
        self._gram, self._moments = np.zeros((1, 1)), np.zeros(1)

    def add(self, features: Floats, targets: Floats) -> None:
        features, targets = features[~np.isnan(targets)], targets[~np.isnan(targets)]
        self._gram = self._gram + features.T @ features
        self._moments = self._moments + features.T @ targets

    def predict(self, features: Floats) -> Floats:
        chosen, weights = self._fitted
        return features[:, chosen] @ weights

    @cached_property
    def _fitted(self) -> tuple[list[int], Floats]:
        """By forward selection."""
        sizes = np.sqrt(self._gram.diagonal()).clip(1e-12)
        gram = self._gram / np.outer(sizes, sizes) + 1e-4 * np.eye(len(sizes))
        left, unexplained, chosen = gram, self._moments / sizes, list[int]()
        while len(chosen) < min(FEATURES, len(gram)) and unexplained.any():
            chosen.append(best := int(np.argmax(unexplained**2 / left.diagonal().clip(1e-6))))
            along = left[best] / left[best, best]
            unexplained = unexplained - along * unexplained[best]
            left, unexplained[chosen] = left - np.outer(along, left[best]), 0
        weights = np.linalg.solve(gram[np.ix_(chosen, chosen)], (self._moments / sizes)[chosen])
        return chosen, weights / sizes[chosen]

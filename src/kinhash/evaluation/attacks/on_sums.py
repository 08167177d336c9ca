"""Attacks on the totals of "dp" and "aggregate".

All rounds are laid end to end as one vector. An attacker takes what it knows out of the total, and
looks in the remainder for one user's contribution.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kinhash.data.interactions import Interactions
from kinhash.evaluation.attacks.scene import Findings, Person, Scene, area_under_curve
from kinhash.federation.simulation import Run
from kinhash.kernels.arrays import Floats, Ints

# Each user's contribution is made at full length, so long vectors allow fewer users.
_ENTRIES = 200_000_000
_FEWEST = 30
_COLUMNS = 96
_FEATURES = 4


def affordable(run: Run, users: int) -> int:
    """How many users to examine."""
    size = sum(summed.round.size for summed in run.rounds)
    return min(users, max(_FEWEST, _ENTRIES // size))


def attack(scene: Scene, people: list[Person]) -> tuple[Findings, Findings]:
    """The findings of a member, and of an insider who also knows all users but the one sought."""
    run, known = scene.run, scene.sample({scene.member: scene.own}, len(people))
    theirs, ours = _contributions(run, people), _contributions(run, known)
    sent = np.concatenate([summed.total - summed.vectors[scene.member] for summed in run.rounds])
    sizes = np.array([summed.round.size for summed in run.rounds])
    noise = np.repeat([float(s.noise.variance - s.noise.own_variance) for s in run.rounds], sizes)
    reader = _Reader(scene, _by_item(scene), known, ours)

    # A member expects the others' users to be like its own.
    users = sum(len(events.users) for events in scene.outside.values())
    scale = users / max(len(scene.own.users), 1)
    remainder = sent - scale * contribution(run, scene.own)
    doubt = noise + users * (1 + scale) * _mean_squares(run, ours)
    background = reader.by_item @ remainder
    # How its own users differ from all must not be mistaken for something that the sums reveal.
    has = np.array([np.isin(scene.watched, person.items) for person in known])
    at_home = has.sum(axis=0) / max(len(known), 1)
    member = scene.mark(
        people,
        *reader.guess(people, [background] * len(people), [background] * len(known), at_home),
        _presence(theirs, doubt, theirs @ (remainder / doubt)),
    )

    # The insider is left with the noise and the user. It practises on noise of its own making.
    remainder = np.zeros(len(sent))
    if run.terms.privacy == "dp":
        remainder = sent - sum(contribution(run, events) for events in scene.outside.values())
    noise = np.repeat(np.add.reduceat(remainder**2.0, np.cumsum(sizes) - sizes) / sizes, sizes)
    doubt, background = noise + 1, reader.by_item @ remainder
    spread = np.sqrt(reader.by_item @ noise)
    seen = (background + reader.by_item @ row.toarray() for row in theirs)
    practice = (scene.random.normal(0, spread) for _ in known)
    insider = scene.mark(
        people,
        *reader.guess(people, seen, practice, scene.popularity[scene.watched]),
        _presence(theirs, doubt, theirs @ (remainder / doubt) + theirs.power(2) @ (1 / doubt)),
    )
    return member, insider


def contribution(run: Run, events: Interactions) -> Ints:
    """What these users add to every round, before noise."""
    vector = np.concatenate([summed.round.contribution(events) for summed in run.rounds])
    events.release()
    return vector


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


def _contributions(run: Run, people: list[Person]) -> sparse.csr_array:
    starts, places, entries = [0], [np.empty(0, dtype=np.int64)], [np.empty(0)]
    for person in people:
        vector = contribution(run, person.events)
        places.append(np.flatnonzero(vector))
        entries.append(vector[places[-1]])
        starts.append(starts[-1] + len(places[-1]))
    shape = len(people), sum(summed.round.size for summed in run.rounds)
    return sparse.csr_array((np.concatenate(entries), np.concatenate(places), starts), shape)


def _mean_squares(run: Run, ours: sparse.csr_array) -> Floats:
    """What one user adds to each entry's variance, with one imagined user in every entry."""
    lengths = [part.rows * part.width for summed in run.rounds for part in summed.round.parts]
    part = np.repeat(np.arange(len(lengths)), lengths)
    squares = np.bincount(ours.indices, ours.data**2, len(part))
    filled = np.bincount(part[ours.indices], minlength=len(lengths))
    typical = np.bincount(part, squares) / filled.clip(1)
    return (squares + typical[part] + 1) / (ours.shape[0] + 1)


def _presence(theirs: sparse.csr_array, doubt: Floats, matches: Floats) -> float:
    """`matches` is each contribution's weighted product with a remainder that holds it."""
    norms = np.sqrt(theirs.power(2) @ (1 / doubt)).clip(1e-12)
    present = matches / norms - norms / 2  # the log of the likelihood ratio, over its spread
    return area_under_curve(present, present - norms)


def _by_item(scene: Scene) -> sparse.csr_array:
    """Turns the vector into a few features of each watched item, one item after another."""
    place = np.full(len(scene.popularity), -1)
    place[scene.watched] = np.arange(len(scene.watched))
    exact, items, features, count = scene.run.terms.privacy == "aggregate", [], [], 0
    for part in (part for summed in scene.run.rounds for part in summed.round.parts):
        # A statistic's columns are added up, unless they are exact and so each worth reading.
        columns = min(part.width, _COLUMNS) if exact and part.kept else 1
        items.append(np.repeat([-1] if part.items is None else place[part.items], part.width))
        features.append(np.tile(count + np.arange(part.width) % columns, part.rows))
        count += 0 if part.items is None else columns
    item, feature = np.concatenate(items), np.concatenate(features)
    used = np.flatnonzero(item >= 0)
    entries = np.ones(len(used)), (item[used] * count + feature[used], used)
    return sparse.csr_array(entries, (len(scene.watched) * count, len(item)))


@dataclass(frozen=True, eq=False)
class _Reader:
    """Learns from the member's own users how an item and its value show in the sums."""

    scene: Scene
    by_item: sparse.csr_array
    known: list[Person]
    ours: sparse.csr_array

    def guess(
        self,
        people: list[Person],
        seen: Iterable[Floats],
        backgrounds: Iterable[Floats],
        usual: Floats,
    ) -> tuple[list[Floats], list[Floats]]:
        """Each person's likely items and values.

        In practice the known users are hidden in `backgrounds`, and have items with `usual` odds.
        """
        scene, popularity = self.scene, self.scene.popularity[self.scene.watched]
        of_items, of_values = [], []
        for person, row, background in zip(self.known, self.ours, backgrounds, strict=True):
            sums = background + self.by_item @ row.toarray()
            has, moved = (
                np.isin(scene.watched, person.items),
                person.values - scene.usual_values(person),
            )
            of_items.append(_moments(self._of_items(sums), has - usual))
            of_values.append(_moments(self._of_values(sums, person), moved))
        items, values = _regression(of_items), _regression(of_values)
        likely, guessed = [], []
        for person, sums in zip(people, seen, strict=True):
            likely.append(popularity + items(self._of_items(sums)))
            guessed.append(scene.usual_values(person) + values(self._of_values(sums, person)))
        return likely, guessed

    def _of_items(self, sums: Floats) -> Floats:
        watched = self.scene.watched
        return np.column_stack([sums.reshape(len(watched), -1), self.scene.popularity[watched]])

    def _of_values(self, sums: Floats, person: Person) -> Floats:
        watched = self.scene.watched
        table = np.zeros((len(person.items), len(sums) // len(watched)))
        _, mine, theirs = np.intersect1d(person.items, watched, return_indices=True)
        table[mine] = sums.reshape(len(watched), -1)[theirs]
        return np.column_stack([table, self.scene.usual_values(person), np.ones(len(table))])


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

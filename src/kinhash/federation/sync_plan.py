"""The rounds of one private sync. They follow from the agreement and released totals alone."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kinhash.algorithms.factorization.contribute import sketch_values
from kinhash.algorithms.factorization.contribute_exact import sum_values
from kinhash.algorithms.neighbours.contribute import sketch_buckets
from kinhash.algorithms.ranking.contribute import sketch_tastes
from kinhash.data.interactions import Schema
from kinhash.kernels.arrays import Ints
from kinhash.rounds.census import Census, census_round, take_census
from kinhash.rounds.parts import Part, Round, Task
from kinhash.rounds.releases import Prior, Release

if TYPE_CHECKING:
    from kinhash.protocol.agreement import Agreement


class SyncPlan:
    """Gives a sync's rounds one by one. Feeding it stored totals again resumes a sync.

    Args:
        terms: A "dp" or "aggregate" agreement.
        earlier: The releases of earlier syncs, as every member holds them.
        sync: This sync's number.
    """

    def __init__(self, terms: Agreement, earlier: Prior, sync: int) -> None:
        self._catalogue, self._sync = earlier.items, sync
        self._rounds = _rounds(terms, earlier)
        self._users = [0.0, 0.0]
        self.round: Round | None = next(self._rounds)

    def advance(
        self, total: Ints, variance: float, own: Ints, own_variance: float
    ) -> tuple[list[Release], list[Release]]:
        """Take the current round's total, and move `round` on, to None after the last.

        Args:
            total: The secure sum.
            variance: Of all members' noise in each entry.
            own: The vector that this member put in, noise included.
            own_variance: Of that noise.

        Returns:
            The releases to keep: as everyone holds them, for later syncs, and with this member's
            part taken out, for its model. Its own rows would flatter the totals in its checks.
        """
        assert self.round is not None
        views = []
        for at, view in enumerate([(total, variance), (total - own, variance - own_variance)]):
            releases = self.round.releases(*view, self._catalogue, self._sync)
            if releases[0].name == "users":
                self._users[at] = float(releases[0].total[0, 0])
            views.append([replace(release, users=self._users[at]) for release in releases])
        kept = [at for at, part in enumerate(self.round.parts) if part.kept]
        try:
            self.round = self._rounds.send({release.name: release for release in views[0]})
        except StopIteration:
            self.round = None
        return [views[0][at] for at in kept], [views[1][at] for at in kept]


def _rounds(terms: Agreement, earlier: Prior) -> Generator[Round, dict[str, Release], None]:
    exact = terms.privacy == "aggregate"
    first = census_round(terms, earlier)
    census = yield from take_census(terms, earlier)
    tasks = _tasks(terms, census)
    whole = sum(tasks.values())
    answers: dict[str, Release] | None = None
    number = 1
    while True:
        parts: list[Part] = []
        for task, claim in list(tasks.items()):
            try:
                asked, share = task.send(answers)  # type: ignore[arg-type]
            except StopIteration:
                del tasks[task]
                continue
            share *= (1 - first.share) * claim / whole / sum(part.weight for part in asked)
            parts += [replace(part, weight=part.weight * share) for part in asked]
        if not parts:
            return
        share = sum(part.weight for part in parts) * (1 - 1e-9)
        answers = yield Round(f"sketch {number}", tuple(parts), share, exact)
        number += 1


def _tasks(terms: Agreement, census: Census) -> dict[Task, float]:
    """The tasks that follow the census, each with its claim on the remaining budget."""
    if terms.method != "factors":
        columns = range(max(len(terms.scales), 1))
        return {sketch_buckets(terms, census, column): 1.0 for column in columns}
    if terms.kind == "qos":
        return _value_tasks(terms, census, 1.0)
    if terms.kind == "implicit":
        return {sketch_tastes(census, terms.seed): 1.0}
    # Ranking learns from every choice, and so has enough long before the values do.
    claim = float(np.interp(census.users / np.sqrt(census.noise + 1e-9), [4e3, 3e4], [0.3, 0.1]))
    ranking = sketch_tastes(census, terms.seed, claim)
    return {ranking: claim} | _value_tasks(terms, census, 1 - claim)


def _value_tasks(terms: Agreement, census: Census, whole: float) -> dict[Task, float]:
    """A task for each value, with claims that add up to `whole`. QoS's `success` gets little."""
    claims = [1.0] * len(terms.scales) + [0.15] * (terms.kind == "qos")
    schema, tasks = Schema(terms.kind or "ratings", terms.names or ("value",)), {}
    for column, claim in enumerate(claims):
        share = whole * claim / sum(claims)
        if census.exact:
            tasks[sum_values(census, schema, column, terms.seed)] = share
        else:
            tasks[sketch_values(census, column, terms.seed, share)] = share
    return tasks

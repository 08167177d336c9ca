"""The rounds of one private sync. They follow from the agreement and released totals alone."""

from __future__ import annotations

from dataclasses import replace

from kinhash.federation.methods import method_of
from kinhash.kernels.arrays import Ints
from kinhash.rounds.census import Users, take_census
from kinhash.rounds.parts import Round, Rounds, side_by_side
from kinhash.rounds.releases import Prior, StoredRelease, Total
from kinhash.rounds.terms import Dates, Terms


class SyncPlan:
    """Gives a sync's rounds one by one. Feeding it stored totals again resumes a sync.

    Args:
        terms: A "dp" or "aggregate" agreement.
        earlier: The releases of earlier syncs, as every member holds them.
        sync: This sync's number.
        dates: Its public times, where it has any.
    """

    def __init__(self, terms: Terms, earlier: Prior, sync: int, dates: Dates | None = None) -> None:
        self._terms, self._catalogue, self._sync = terms, earlier.items, sync
        self._rounds = _rounds(terms, earlier, dates or Dates())
        self._users = [0.0, 0.0]
        self.users: Users | None = None  # the released number, once the first round has given it
        self.round: Round | None = next(self._rounds)

    def advance(
        self, total: Ints, variance: float, own: Ints, own_variance: float
    ) -> tuple[list[StoredRelease], list[StoredRelease]]:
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
            if isinstance(releases[0], Users):
                self._users[at] = float(releases[0].total[0, 0])
                self.users = self.users or releases[0]
            views.append([replace(release, users=self._users[at]) for release in releases])
        kept = [at for at, part in enumerate(self.round.parts) if part.kept]
        try:
            self.round = self._rounds.send(self._as_planned(self.round, views[0]))
        except StopIteration:
            self.round = None
        shared, others = ([view[at].stored() for at in kept] for view in views)
        return shared, others

    def _as_planned(self, round_: Round, totals: list[Total]) -> list[Total]:
        """With the variance that all members would add, so that no plan depends on who came."""
        terms = self._terms
        variance = round_.price(terms.sync_budget, len(terms.members), terms.tolerated)[1].variance
        parts = zip(round_.parts, totals, strict=True)
        return [replace(one, variance=variance / round_.unit(part) ** 2) for part, one in parts]


def _rounds(terms: Terms, earlier: Prior, dates: Dates) -> Rounds[None]:
    if census := (yield from take_census(terms, earlier, dates)):
        yield from side_by_side(method_of(terms).tasks(census), census.left, census.exact)

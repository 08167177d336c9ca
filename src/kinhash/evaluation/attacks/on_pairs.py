"""Attacks on what totals say of pairs of items, by a member who knows no other platform's user.

The attacker knows no method. It finds where a pair shows by making up users and working out their
contributions, which anyone can do from the public plan.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.evaluation.attacks.adversary import Adversary, area_under_curve
from kinhash.kernels.arrays import Floats, Ints, scattered

_LONG = 24  # items in a long basket; "aggregate" scales down the pairs of a longer one
_CANDIDATES = 5000  # pairs among which lone ones are sought
_FEWEST = 20  # lone pairs, below which a figure would say nothing


@dataclass(frozen=True)
class PairFindings:
    """Each figure is the chance of picking the right one of two, so 0.5 is a coin's toss.

    Attributes:
        lone_pair: A pair of items that one user alone has, against a like pair that nobody has.
            NaN where there are too few such pairs.
        basket_item: Told the rest of a planted basket of 24 items: its last item, against another.
        basket_presence: Told all of that basket: totals with it, against totals without.
    """

    lone_pair: float
    basket_item: float
    basket_presence: float


class PairAttack(Adversary):
    """What one member reads of pairs from the others' part of the totals."""

    def findings(self, trials: int) -> PairFindings:
        """From up to this many lone pairs, and as many planted baskets."""
        return PairFindings(self._lone_pairs(trials), *self._long_baskets(trials))

    def _lone_pairs(self, trials: int) -> float:
        cases = self._lone_and_absent(trials)
        if len(cases) < min(trials, _FEWEST):
            return np.nan
        by_cells = [[_evidence(*self._pair_cells([a, b])[1:]) for b in rest] for a, *rest in cases]
        readings = np.array(by_cells), self._solve_rows(cases)
        return max(area_under_curve(*reading.T) for reading in readings)

    def _lone_and_absent(self, count: int) -> Ints:
        """Rows of an item, one that a single user has next to it, and one that nobody has with it.

        The last two are neighbours in popularity, so that popularity does not tell them apart.
        """
        adjacent, has = [], []
        for events in (part.wanted() for part in self.others.values()):
            order = np.lexsort((events.steps, events.user))
            at = np.flatnonzero(np.diff(events.user[order]) == 0)
            adjacent.append(events.item[np.column_stack([order[at], order[at + 1]])])
            has.append(events.pairs.matrix(np.ones(len(events.pairs))))
        item_users = sparse.vstack(has).T.tocsr()
        a, b = self.random.permutation(np.vstack(adjacent))[:_CANDIDATES].T
        by_popularity = np.argsort(self.popularity, kind="stable")
        place = np.argsort(by_popularity)[b] + self.random.choice([-1, 1], len(b))
        c = by_popularity[place.clip(0, len(by_popularity) - 1)]
        lone, absent = ((item_users[a] * item_users[other]).sum(axis=1) for other in (b, c))
        return np.column_stack([a, b, c])[(lone == 1) & (absent == 0) & (a != b)][:count]

    def _solve_rows(self, cases: Ints) -> Floats:
        """Non-negative least squares, on the exact statistics that have a row for each item.

        Where a user adds their items' signatures to each of their items' rows, a row is linear in
        that item's co-occurrences. Those are sparse, so far fewer sums than items give them away.
        """
        signatures, sums = map(self._exact_rows, (self._singles, self.received))
        used = self.watched[signatures[self.watched].any(axis=1)]
        found = np.zeros((len(cases), 2))
        for at, (item, *others) in enumerate(cases):
            if len(used) and sums[item].any():
                row = np.zeros(len(sums))
                with suppress(RuntimeError):  # The row is not sparse.
                    row[used] = optimize.nnls(signatures[used].T, sums[item])[0]
                found[at] = row[others]
        return found

    def _exact_rows(self, vector: Ints) -> Floats:
        """Items x all of the sums that are kept for each item, several at a time, without noise."""
        tables, start = [np.zeros((len(self.popularity), 0))], 0
        for summed in self.run.rounds:
            blocks = summed.round.blocks(vector[start : (start := start + summed.round.size)])
            for part, block in zip(summed.round.parts, blocks, strict=True):
                if part.items is not None and min(block.shape) > 1 and not summed.noise.rate:
                    tables.append(scattered(block, part.items, len(tables[0])))
        return np.hstack(tables)

    def _long_baskets(self, trials: int) -> tuple[float, float]:
        """Plant baskets of random items: totals are sums, so a user can be added afterwards."""
        watched, scores = self.watched, np.zeros((trials, 4))
        for trial in scores:
            *told, last, other = self.random.choice(watched, _LONG + 1, len(watched) <= _LONG)
            cells, signal, seen = self._pair_cells([*told, last])
            new = ~np.isin(cells, self._pair_cells(told)[0])
            wrong_cells, wrong_signal, wrong_seen = self._pair_cells([*told, other])
            wrong = ~np.isin(wrong_cells, cells)
            trial[0] = _evidence(signal[new], (seen + signal)[new])
            trial[1] = _evidence(wrong_signal[wrong], wrong_seen[wrong])
            trial[2:] = _evidence(signal, seen + signal), _evidence(signal, seen)
        return area_under_curve(*scores.T[:2]), area_under_curve(*scores.T[2:])

    def _pair_cells(self, basket: list[int]) -> tuple[Ints, Floats, Floats]:
        """The cells that a basket reaches and no single item does.

        With them come what it adds and what was received there, in deviations of the noise.
        """
        vector = self._made_up(np.zeros(len(basket), dtype=np.int32), np.array(basket))
        cells = np.flatnonzero(vector)
        cells = cells[self._singles[cells] == 0]
        deviation = np.sqrt(self.noise_variance[cells].clip(1))
        return cells, vector[cells] / deviation, self.received[cells] / deviation

    def _made_up(self, user: Ints, item: Ints) -> Ints:
        """The contribution of users who each take one basket, with the highest known value."""
        values = np.tile(np.fmax.reduce(self.own.values, initial=1.0), (len(item), 1))
        ids, item = (Ids(np.arange(user.max() + 1)), self.own.items), item.astype(np.int32)
        return self.contribution(Interactions(*ids, user, item, values, self.own.schema).ordered)

    @cached_property
    def _singles(self) -> Ints:
        """The sum of one user for each item, who has nothing else."""
        items = np.arange(len(self.popularity), dtype=np.int32)
        return self._made_up(items, items)


def _evidence(signal: Floats, seen: Floats) -> float:
    """The log-likelihood ratio under unit noise, with a cap on cells that other users fill."""
    size = np.abs(signal)
    return float(size @ (np.minimum(np.sign(signal) * seen, size + 1) - size / 2))

"""Makes one model's lists by the compiled scan, from the moment that is worth its start."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kinhash.algorithms.ranking.ranker import Histories, Ranker, weighted
from kinhash.algorithms.ranking.rows import Rows
from kinhash.kernels.arrays import Floats, Ints
from kinhash.models.lists import Request
from kinhash.models.state import Query

if TYPE_CHECKING:
    from kinhash.algorithms.ranking.shelf import Shelf

# The scan keeps a list sorted as it goes, which costs the square of its length.
LONGEST = 200
# After how many lists it pays to lay the items out, to load Numba, and to weigh all stored rows.
_WORTH_A_SHELF, _WORTH_NUMBA, _WORTH_WEIGHING = 3, 500, 50


@dataclass(eq=False)
class Lister:
    """The scan's lists and scores are those of `ranker.scores`, so which of them ran is unseen."""

    ranker: Ranker
    histories: Callable[[Query], Histories]
    users: int  # how many the model holds rows of; 0 where they lie in partitions
    asked: int = 0

    @cached_property
    def _shelf(self) -> Shelf:
        from kinhash.algorithms.ranking.shelf import Shelf

        return Shelf.of(self.ranker)

    @cached_property
    def _stored(self) -> Rows:
        return weighted(self.ranker, self.histories(Query(np.arange(self.users, dtype=np.int32))))

    def top(self, query: Query, request: Request) -> tuple[Ints, Floats] | None:
        """The lists, as `lists.choose` gives them, or None while plain scoring is the quicker.

        The scan knows rows alone, so a newcomer's list is empty.
        """
        self.asked += len(query.users)
        if self.asked < (_WORTH_A_SHELF if "numba" in sys.modules else _WORTH_NUMBA):
            return None
        often = self.users and len(query.users) == 1 and self.asked >= _WORTH_WEIGHING
        if often and query.history is None:
            rows, chosen = self._stored, query.users
        else:
            rows = weighted(self.ranker, self.histories(query))
            chosen = np.arange(len(query.users), dtype=np.int32)
        return self._shelf.top(rows, chosen, request.n, request.excluded, True)

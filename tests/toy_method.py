"""A whole federated method: recommend what long-standing users take.

Run as a program, it is the `kinhash` command with this method in its table.
"""

import sys
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

import kinhash as kh
from kinhash.cli.main import main
from kinhash.federation.methods import METHODS, Method
from kinhash.rounds.parts import Part
from kinhash.rounds.releases import Release

PROGRAM = [sys.executable, __file__]


@dataclass(frozen=True, eq=False)
class Regulars(Release):
    """Each item's users among those who have at least `least` items."""

    stored_as = "regulars"
    stored_arrays: ClassVar = {"least": "least"}

    least: int


def _row_and_key(least, events):
    pairs = events.pairs
    return np.ones(len(pairs)), (pairs.lengths >= least) / np.sqrt(pairs.lengths)


def _task(census):
    items, release = np.arange(len(census.terms.catalogue)), partial(Regulars, least=3)
    yield [Part("regulars", items, 1, partial(_row_and_key, 3), release=release, kept=True)], 1.0


@dataclass(frozen=True)
class Scores:
    items: np.ndarray


@dataclass(kw_only=True, eq=False)
class Toy(kh.Model):
    name = "toy"
    Learned = Scores

    def _learn(self, inputs, averages):
        items, releases = inputs.data.items, inputs.prior.of(Regulars) if inputs.prior else []
        return Scores(sum((release.by(items)[:, 0] for release in releases), np.zeros(len(items))))

    def _score(self, state, query, column):
        return np.tile(state.learned.items, (len(query.users), 1))


METHOD = Method(lambda census: {_task(census): 1.0})

if __name__ == "__main__":
    METHODS["toy"] = METHOD
    sys.exit(main())

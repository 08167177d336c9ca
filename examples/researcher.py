"""Redraw both papers' figures, then compare a model of your own with theirs.

    python examples/researcher.py [FOLDER]

It uses the papers' data sets where `kinhash datasets list` finds them, or else generated data.
"""

import sys
from dataclasses import dataclass

import numpy as np

import kinhash as kh
from kinhash.data import datasets, synthetic


@dataclass(frozen=True)
class Offsets:
    items: np.ndarray


@dataclass(kw_only=True, eq=False)
class Biases(kh.Model):
    """Each item's mean, moved by how far the user usually rates from items' means."""

    name = "biases"
    Learned = Offsets

    damping: float = 5.0

    def _learn(self, inputs, averages):
        return Offsets(averages.item_means)

    def _score(self, state, query, column):
        rows, means = state.rows(query).measured(column), state.learned.items[:, column]
        above = np.bincount(rows.user, rows.values[:, 0] - means[rows.item], rows.user_count)
        return means + (above / (rows.lengths + self.damping))[:, None]


def main(folder="reproduction"):
    ratings = None if datasets.find("ml-1m") else synthetic.ratings(300, 200)
    calls = None if datasets.find("wsdream") else synthetic.qos(90, 600)
    for paper, data in [("lsh", ratings), ("simhash", calls)]:
        found = kh.reproduce(paper, data, quick=True, repeats=2)
        print(found, *found.save(folder), sep="\n", end="\n\n")

    data = datasets.load("ml-100k").data if datasets.find("ml-100k") else synthetic.ratings()
    models = [Biases(), kh.SparsityLSH(), kh.SimHashCF(), kh.Recommender()]
    comparison = kh.compare(data, models, metrics=["mae"])
    print(comparison)
    value, low, high = comparison.difference("biases", "lsh", "mae")
    print(f"MAE of biases less that of lsh: {value:+.3f} (95%: {low:+.3f} to {high:+.3f})")


if __name__ == "__main__":
    main(*sys.argv[1:])

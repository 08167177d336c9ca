"""The three shapes that a signal can have. The blend takes any number of each, by name.

`usual` is the prior mean of a signal's weight. A platform with few events stays near it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kinhash.kernels.arrays import Floats

S = TypeVar("S")


@dataclass(frozen=True, eq=False)
class Level:
    """A number for each item, the same for all users, on the scale of a log of popularity."""

    values: Floats  # (items,)
    usual: float = 0.0  # in the list of what is popular now


@dataclass(frozen=True, eq=False)
class ItemPairs:
    """For each item of a history, a few others that it speaks for. Its unit does not matter."""

    matrix: Any  # SciPy CSR, items x items; positive, and empty on the diagonal
    usual: Mapping[str, float]  # for each view of the history in which it is read

    def unit(self, degrees: Floats) -> float:
        """The strength of a typical event's strongest neighbour."""
        filled = np.flatnonzero(np.diff(self.matrix.indptr))
        if not len(filled):
            return 1.0
        strongest = np.maximum.reduceat(self.matrix.data, self.matrix.indptr[filled])
        return float(np.average(strongest, weights=degrees[filled] + 1e-6))


@dataclass(frozen=True, eq=False)
class LowRank:
    """Item i speaks for item j by `normaliser[i] * (vectors[i] * gains) @ vectors[j]`.

    The blend mixes the gains from `filters`, whose units do not matter.
    """

    vectors: Floats  # float32 (items, rank)
    normaliser: Floats  # (items,)
    filters: Floats  # (filters, rank), from the narrowest to the widest
    usual: Mapping[str, float]  # by view, for all filters together

    def gains(self, degrees: Floats) -> Floats:
        """The filters, scaled so that a typical event's item speaks for itself by 1."""
        shares = ((degrees + 1e-6) / (degrees + 1e-6).sum() * self.normaliser).astype(np.float32)
        units = self.filters @ (shares @ np.square(self.vectors))
        return self.filters / np.where(units > 0, units, 1)[:, None]


Signals: TypeAlias = dict[str, Level | ItemPairs | LowRank]


def of_kind(signals: Signals, kind: type[S]) -> dict[str, S]:
    return {name: signal for name, signal in signals.items() if isinstance(signal, kind)}

"""One value column as the standardised numbers that a factorisation fits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kinhash.algorithms.factorization import settings
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats
from kinhash.kernels.sparse import row_maxima
from kinhash.schema import stored


@stored("column", "shift", "centre", "spread")
@dataclass(frozen=True)
class Transform:
    """A column, and the map `(link(value) - centre) / spread`.

    For QoS the link is `log(value + shift)`. The column after the last one is QoS's `success`: 1
    for a call that was answered and 0 for one that failed.
    """

    column: int
    shift: float | None = None
    centre: float = 0.0
    spread: float = 1.0

    @property
    def unscaled(self) -> Transform:
        """The link alone."""
        return replace(self, centre=0.0, spread=1.0)

    @property
    def is_measurement(self) -> bool:
        """Whether the column is of QoS, and not its `success`."""
        return self.shift is not None

    @property
    def inverse_dof(self) -> float:
        """1 / the degrees of freedom of the noise, which is Student's. 0 is Gaussian."""
        return settings.INVERSE_DOF if self.is_measurement else 0.0

    @property
    def sweeps(self) -> int:
        """How many a fit takes."""
        return settings.MEASUREMENT_SWEEPS if self.is_measurement else settings.RATING_SWEEPS

    def standard(self, values: Floats) -> Floats:
        linked = values if self.shift is None else np.log(values + self.shift)
        return (linked - self.centre) / self.spread

    def natural(self, standard: Floats) -> Floats:
        """The inverse of `standard`."""
        linked = standard.astype(np.float64) * self.spread + self.centre
        return linked if self.shift is None else np.exp(linked.clip(max=700)) - self.shift

    def of_events(self, events: Interactions) -> Floats:
        """Each ordered QoS event's standard value, NaN where it has none."""
        values = events.ordered.values
        if self.column == values.shape[1]:
            called = ~np.isnan(values).all(axis=1)
            return self.standard(np.where(called, 1.0 - (values < 0).any(axis=1), np.nan))
        values = np.where(values[:, self.column] < 0, np.nan, values[:, self.column])
        timeout = events.schema.timeout_of(self.column)
        cut_off = values >= timeout  # The median beyond a limit is twice it, under a 1 / x tail.
        if events.schema.bounds:
            values = values.clip(max=events.schema.bounds[self.column][1])
        return self.standard(np.where(cut_off, 2 * timeout, values))

    def of_pairs(
        self, events: Interactions, fading: Floats | None = None, values: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Each pair's standard value and how many measurements it is worth. Both are 0 without one.

        Args:
            events: Any events.
            fading: A weight for each of the ordered events.
            values: For QoS, these in place of `of_events`.
        """
        if events.schema.kind == "qos":
            values = self.of_events(events) if values is None else values
        else:
            values = self.standard(events.pairs.values[:, self.column])
            if fading is not None and len(fading):
                fading = np.maximum.reduceat(fading, events.pair_starts)
        absent = np.isnan(values)
        weights = np.where(absent, 0.0, 1.0 if fading is None else fading)
        values[absent] = 0
        if len(values) == len(events.pairs):
            return values, weights
        sums = np.add.reduceat(values * weights, events.pair_starts)
        weights = np.add.reduceat(weights, events.pair_starts)
        return sums / np.where(weights > 0, weights, 1), weights


def freshness(events: Interactions, fading: Floats | None) -> Floats | float:
    """For each pair, the weight of its user's latest event.

    A user's own row is fitted with weights over this, since their latest events are the best that
    is known of them, however long ago those were.
    """
    return 1.0 if fading is None else row_maxima(events.starts, fading)[events.pair_starts]


def pair_weights(measurements: Floats) -> Floats:
    """How much pairs count in a fit.

    Repeats average out a call's own noise but not the pair's quirk, so they count at most twice.
    An old pair never fades out entirely, so an item that was long left alone keeps its row.
    """
    weights = np.minimum(measurements, 2 * measurements / (1 + measurements))
    return np.maximum(weights, 0.01 * (measurements > 0))

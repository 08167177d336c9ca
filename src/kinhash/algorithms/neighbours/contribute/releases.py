"""A bucket sketch's releases, and the public values from which its rows and keys are made.

A sketch is the sum over users of (row) x (key). Values lie on their `Scale`'s [-1, 1].
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from kinhash.algorithms.neighbours.settings import DAMPING
from kinhash.data.ids import Ids
from kinhash.hashing.hyperplanes import project
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.sparse import Pairs
from kinhash.rounds.releases import Scale, StepRelease
from kinhash.schema import stored

# A user reports their gain as a share of this many times the last round's.
GAIN_RANGE = 3.0


@dataclass(frozen=True, eq=False)
class BucketSums(StepRelease):
    """For each item and bucket, the sum of its users' residuals."""

    stored_as = "buckets/{column}/{step}/sums"
    stored_arrays: ClassVar = {
        "weights": "weights",
        "bias": "bias",
        "hyperplanes": "planes",
        "guess": "guess",
        "since": "since",
    }

    weights: Floats  # this and the next two are `Keying`'s, for the release's items
    bias: Floats
    planes: Floats
    guess: Floats  # `Keying`'s mean and gain
    since: int  # the sync at which the hyperplanes were fitted

    def keying(self, scale: Scale | None, items: Ids) -> Keying:
        mean, gain = self.guess.tolist()
        arrays = (self.by(items, array) for array in (self.weights, self.bias, self.planes))
        return Keying(scale, mean, gain, *arrays)


class BucketCounts(StepRelease):
    """Under "aggregate", each item and bucket's number of users."""

    stored_as = "buckets/{column}/{step}/counts"


class BucketUsers(StepRelease):
    """Each bucket's number of users."""

    stored_as = "buckets/{column}/{step}/users"


class BiasAndGain(StepRelease):
    """The sums of users' biases and gains, which correct `Keying`'s mean and gain."""

    stored_as = "buckets/{column}/{step}/sizes"


@dataclass(frozen=True, eq=False)
class Covariances(StepRelease):
    """The sum of users' residuals times their direction: a step of subspace iteration."""

    stored_as = "buckets/{column}/{step}/directions"
    stored_arrays: ClassVar = {"weights": "weights"}

    weights: Floats  # (items,)


@stored("scale", "mean", "gain", "weights", "bias", "planes")
@dataclass(frozen=True, eq=False)
class Keying:
    """The public values from which a round's rows and keys are made."""

    scale: Scale | None  # None for implicit data
    mean: float
    gain: float  # rows of norm 1 are about `gain / sqrt(length)` times their weighted residuals
    weights: Floats  # (items,); popular items weigh less, and items left out weigh 0
    bias: Floats  # (items,)
    planes: Floats  # (items, tables, bits)

    def release(self, items: Ints, since: int) -> Callable[..., BucketSums]:
        """The type of the sums over some of the items that are keyed like this."""
        arrays = {name: getattr(self, name)[items] for name in ("weights", "bias", "planes")}
        return partial(BucketSums, guess=np.array([self.mean, self.gain]), since=since, **arrays)

    def residuals(self, pairs: Pairs, column: int) -> tuple[Pairs, Floats, Floats]:
        """For each pair its weighted residual and whether it counts, and each user's bias."""
        if self.scale is None:
            row = self.weights[pairs.item]
            return replace(pairs, values=row[:, None]), row > 0, np.zeros(pairs.user_count)
        left = self.scale.to_unit(pairs.values[:, column]) - self.mean - self.bias[pairs.item]
        counts = (self.weights[pairs.item] > 0) & ~np.isnan(left)
        left[~counts] = 0
        sums, lengths = (np.bincount(pairs.user, x, pairs.user_count) for x in (left, counts))
        user_bias = sums / (lengths + DAMPING["ratings"])
        row = (left - user_bias[pairs.user]) * self.weights[pairs.item] * counts
        return replace(pairs, values=row[:, None]), counts, user_bias

    def distances(self, rows: Pairs) -> Floats:
        """Users x tables x bits signed distances of `residuals`' rows."""
        flat = project(rows, self.planes.reshape(len(self.planes), -1))
        return flat.reshape(len(flat), *self.planes.shape[1:])

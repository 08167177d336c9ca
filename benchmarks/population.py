"""Any number of made-up users who rate as those of a real data set do."""

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions

RANK = 20


def draw(real, users, seed=0):
    """Users from a rank-20 model of `real`, with its history lengths, popularity and noise."""
    from kinhash.algorithms.factorization.train import Training
    from kinhash.data.averages import Averages
    from kinhash.rounds.context import Context

    real, rng = real.trimmed().ordered, np.random.default_rng(seed)
    predictor = Training(real, 0, Context(), Averages.of(real)).fit().fitted
    people, items = predictor.users.mean, predictor.model.items.mean
    strength = people.var(axis=0) * items.var(axis=0)
    places = [0, 1, *(2 + np.argsort(-strength[2:])[:RANK])]  # both biases, then the factors
    people, items, transform = people[:, places], items[:, places], predictor.model.transform

    def predicted(rows, user, item):
        return transform.natural(np.einsum("ij,ij->i", rows[user], items[item]))

    noise = (real.values[:, 0] - predicted(people, real.user, real.item)).std()
    rows = rng.multivariate_normal(people.mean(axis=0), np.cov(people.T), users).astype(np.float32)
    lengths = rng.choice(real.pairs.lengths, users)
    popularity = np.bincount(real.item).astype(np.float32)
    chosen, values = [], []
    for first in range(0, users, 2000):
        counts = lengths[first : first + 2000]
        # The earliest of exponential clocks are a weighted draw without replacement.
        clocks = rng.standard_exponential((len(counts), len(items)), np.float32) / popularity
        last = np.sort(clocks, axis=1)[np.arange(len(counts)), counts - 1]
        user, item = np.nonzero(clocks <= last[:, None])
        value = predicted(rows, user + first, item) + rng.normal(0, noise, len(user))
        chosen.append(np.stack([user + first, item]).astype(np.int32))
        values.append(value.round().clip(real.values.min(), real.values.max()))
    user, item = np.hstack(chosen)
    ids = Ids(np.arange(users))
    return Interactions(ids, real.items, user, item, np.concatenate(values)[:, None], real.schema)

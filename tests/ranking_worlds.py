"""Small data sets whose right lists are plain to see."""

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema


def events(user, item, values=None, kind="implicit", time=None):
    """Events between whole-number ids."""
    (users, user), (items, item) = Ids.encode(np.asarray(user)), Ids.encode(np.asarray(item))
    values = np.ones(len(user)) if values is None else np.asarray(values, dtype=float)
    return Interactions(users, items, user, item, values[:, None], Schema(kind), time).ordered


def clubs(users=120, items=60, count=3, share=0.5, seed=0):
    """User u chooses some of the items i with `i % count == u % count`, and no others."""
    random = np.random.default_rng(seed)
    same = np.arange(users)[:, None] % count == np.arange(items) % count
    return events(*np.nonzero(same & (random.random(same.shape) < share)))


def dense(data, weights=None):
    matrix = np.zeros((len(data.users), len(data.items)))
    matrix[data.pairs.user, data.pairs.item] = 1 if weights is None else weights
    return matrix


class InParts:
    """`Shards` whose users are dealt out in turn."""

    def __init__(self, data, count):
        self.users, self.items, self.schema = data.users, data.items, data.schema
        everyone = np.arange(len(data.users), dtype=np.int32)
        self.parts = [data.of_users(everyone[at::count]) for at in range(count)]

    def map(self, work, *arguments):
        return (work(part, *arguments) for part in self.parts)

"""Other rankers, over kinhash's positions of users and items.

Each has `fit(train)`, and `lists(users, include_seen)`, which gives users x 10 items.
"""

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, ItemItemRecommender
from scipy import sparse
from threadpoolctl import threadpool_limits

from kinhash.kernels.threads import thread_count
from kinhash.kernels.top_k import best_of_rows

N = 10


def user_items(data, counts=False):
    """1 for each pair, or with `counts` one more than the log of its number of events."""
    pairs = data.pairs
    values = 1 + np.log(pairs.values[:, 0]) if counts else np.ones(len(pairs))
    shape = len(data.users), len(data.items)
    return sparse.csr_matrix((values.astype(np.float32), pairs.item, pairs.starts), shape)


class Implicit:
    """One of the `implicit` library's models."""

    def __init__(self, model, counts):
        self.model, self.counts = model, counts

    def fit(self, train):
        self.user_items = user_items(train, self.counts)
        if isinstance(self.model, ItemItemRecommender):
            self.user_items = self.user_items.astype(np.float64)
        with threadpool_limits(1, "blas"):  # as implicit advises
            self.model.fit(self.user_items, show_progress=False)
        return self

    def lists(self, users, include_seen):
        rows = self.user_items[users]
        return self.model.recommend(users, rows, N, filter_already_liked_items=not include_seen)[0]


def als(regularization=1, alpha=1, counts=False):
    """Hu, Koren and Volinsky (2008), with 64 factors."""
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            64, regularization, alpha, iterations=15, num_threads=thread_count(), random_state=0
        )
    return Implicit(model, counts)


def item_knn(weighting="cosine", neighbours=100, counts=False):
    kind = {"cosine": CosineRecommender, "bm25": BM25Recommender}[weighting]
    return Implicit(kind(K=neighbours, num_threads=thread_count()), counts)


class TifuKnn:
    """Hu, He, Gao and Zhang (2020), "Modeling personalized item frequency information".

    A user's baskets are cut into `groups`, of which the earliest takes the remainder. Their vector
    is the decayed mean over groups of the decayed mean over each group's baskets. The scores are
    `alpha` of it, and the rest from the mean vector of the nearest users by Euclidean distance.
    """

    def __init__(self, neighbours=300, basket_decay=0.9, group_decay=0.7, groups=7, alpha=0.7):
        self.neighbours, self.groups, self.alpha = neighbours, groups, alpha
        self.basket_decay, self.group_decay = basket_decay, group_decay

    def fit(self, train):
        shape = len(train.users), len(train.items)
        baskets, basket = np.unique(np.c_[train.user, train.time], axis=0, return_inverse=True)
        lengths = np.bincount(baskets[:, 0].astype(int), minlength=shape[0])
        age, length = np.cumsum(lengths)[train.user] - 1 - basket, lengths[train.user]
        groups = np.minimum(self.groups, length)
        size = length // groups
        group_age = np.minimum(age // size, groups - 1)
        in_group = np.where(group_age == groups - 1, length - size * (groups - 1), size)
        weights = self.basket_decay ** (age - group_age * size) / in_group
        weights *= self.group_decay**group_age / groups
        self.vectors = sparse.csr_array((weights, (train.user, train.item)), shape)
        return self

    def lists(self, users, include_seen):
        blocks = np.array_split(users, len(users) // 256 + 1)
        return np.concatenate([self._lists(block, include_seen) for block in blocks])

    def _lists(self, users, include_seen):
        own, squares = self.vectors[users], (self.vectors**2).sum(axis=1)
        closeness = 2 * (own @ self.vectors.T).toarray() - np.where(squares > 0, squares, np.inf)
        closeness[np.arange(len(users)), users] = -np.inf
        nearest = np.zeros_like(closeness)
        chosen = np.argpartition(-closeness, self.neighbours)[:, : self.neighbours]
        np.put_along_axis(nearest, chosen, 1 / self.neighbours, axis=1)
        scores = self.alpha * own + (1 - self.alpha) * (sparse.csr_array(nearest) @ self.vectors)
        scores = scores.toarray()
        if not include_seen:
            scores[own.nonzero()] = np.nan
        return best_of_rows(scores, N)

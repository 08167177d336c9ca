"""Surprise's and LensKit's rating models, each with its data in its own form beforehand."""

import lenskit.als
import lenskit.data
import numpy as np
import pandas as pd
import surprise


def frame(data):
    ids = {"user_id": data.users.values[data.user], "item_id": data.items.values[data.item]}
    return pd.DataFrame(ids | {"rating": data.values[:, 0]}).drop_duplicates(list(ids), keep="last")


class Surprise:
    def __init__(self, train, algorithm):
        rows, self.algorithm = frame(train), algorithm
        reader = surprise.Reader(rating_scale=(rows.rating.min(), rows.rating.max()))
        self.train = surprise.Dataset.load_from_df(rows, reader).build_full_trainset()

    def fit(self):
        self.algorithm.fit(self.train)
        return self

    def predict(self, users, items):
        pairs = zip(users.tolist(), items.tolist(), strict=True)
        return np.array([self.algorithm.predict(user, item).est for user, item in pairs])


class LensKit:
    def __init__(self, train, **settings):
        rows, self.settings = frame(train), settings
        self.train, self.ratings = lenskit.data.from_interactions_df(rows), rows.rating

    def fit(self):
        self.scorer = lenskit.als.BiasedMFScorer(**self.settings)
        self.scorer.train(self.train)
        return self

    def predict(self, users, items):
        """Straight from the scorer, a user at a time, which is faster than its batch pipeline."""
        found = np.empty(len(users))
        for user, rows in pd.Series(users).groupby(users).indices.items():
            found[rows] = self.scorer(user, lenskit.data.ItemList(items[rows])).scores()
        found = np.nan_to_num(found, nan=self.ratings.mean())
        return found.clip(self.ratings.min(), self.ratings.max())


def pairs_of(test):
    pairs = test.pairs.measured()
    return test.users.values[pairs.user], test.items.values[pairs.item], pairs.values[:, 0]


def error(predicted, values, metric="rmse"):
    gaps = predicted - values
    return np.sqrt(np.mean(gaps**2)) if metric == "rmse" else np.abs(gaps).mean()


def peer_errors(task, metric):
    algorithms = [
        surprise.SVD(random_state=0),
        surprise.BaselineOnly(verbose=False),
        surprise.KNNBaseline(
            sim_options={"name": "pearson_baseline", "user_based": False}, verbose=False
        ),
    ]
    peers = {f"Surprise {type(one).__name__}": Surprise(task.train, one) for one in algorithms}
    peers["LensKit biased MF"] = LensKit(task.train)
    *pairs, values = pairs_of(task.test)
    return {name: error(peer.fit().predict(*pairs), values, metric) for name, peer in peers.items()}

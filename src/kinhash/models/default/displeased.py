"""Lists for users who have liked nothing.

Their choices say what they would choose again, and only the values say what they would like.
"""

from __future__ import annotations

import numpy as np

from kinhash.algorithms.ranking import ranker as ranking
from kinhash.algorithms.ranking.rows import Weighing
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats, Ints, Mask
from kinhash.models.default.parameters import Parameters, value_state
from kinhash.models.default.values import of_pairs, of_rows
from kinhash.models.state import Query, State

_POPULAR_SHARE = 0.3  # against a best score of 1


def among(state: State[Parameters], query: Query, weighing: Weighing) -> Mask:
    """Which of a query's users have rated all of their items poorly."""
    if query.history is None and not state.inputs.files:
        return state.data.kept(_stored, weighing)[query.users]
    return weighing.displeased(state.rows(query))


def _stored(data: Interactions, weighing: Weighing) -> Mask:
    return weighing.displeased(data.pairs)


def by_liking(
    state: State[Parameters], query: Query, ranker: ranking.Ranker, top: Ints, scores: Floats
) -> tuple[Ints, Floats]:
    """Such users' lists, sorted again with the predicted ratings."""
    rated = value_state(state)
    item, columns = top.clip(0), range(len(rated.learned.valuers))
    if query.history is None:
        forecast = of_pairs(rated, np.repeat(query.users, top.shape[1]), item.ravel())
        ratings = np.array([forecast.value(column) for column in columns])
    else:
        ratings = np.array([of_rows(rated, query).value(column)[item[0]] for column in columns])
    chance = np.where(top >= 0, scores, 0).clip(0) / scores[:, :1].clip(1e-30)
    chance += _POPULAR_SHARE * ranker.for_anyone[item] / ranker.for_anyone.max()
    liking = ranker.weighing.of_ratings(ratings.T).reshape(top.shape)
    scores = np.where(top >= 0, chance * liking, -np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")
    return np.take_along_axis(top, order, axis=1), np.take_along_axis(scores, order, axis=1)

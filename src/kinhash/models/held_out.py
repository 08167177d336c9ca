"""Scoring a fitted model on events that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from kinhash.data.interactions import Interactions, Kind
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, Mask
from kinhash.kernels.sparse import Pairs, find
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.scoring import metrics
from kinhash.scoring.intervals import Score, Scores

# The simple rules that a model has to beat, by the kind of data.
RULES = {
    "implicit": ("best-sellers", "most-bought", "item-knn"),
    "ratings": ("item-mean", "popularity"),
    "qos": ("item-mean", "wsrec"),
}

ERRORS, LISTS = ("rmse", "mae"), ("ndcg", "recall")

# The items that are new to a user, those that they had before, or both.
Among: TypeAlias = Literal["new", "repeats", "all"]
# What ends the name of a list metric, and the items that it is over.
SUFFIXES: dict[str, Among] = {"": "new", "_repeats": "repeats", "_all": "all"}

# A list costs a pass over the catalogue, and more users than this hardly narrow an interval.
_MOST_LISTS = 20_000
# Up to this share of the test pairs, repeats are strays, such as a second review of one product.
_STRAY_REPEATS = 0.01
# Of a user's held-out services, this share counts as good choices.
_GOOD_SERVICES = 0.2


@dataclass(frozen=True, eq=False)
class ErrorScores:
    """How far predictions fall from held-out values."""

    mae: Score
    rmse: Score
    fallback: Score  # the share of answers that were not personal
    personal_mae: Score  # over the other answers


@dataclass(frozen=True, eq=False)
class ListScores:
    """How well lists find the held-out items that users liked."""

    ndcg: Score
    recall: Score
    fallback: Score  # the share of lists that were not personal
    coverage: Score  # the share of the items that are in any list


def scores(
    model: Model[Any],
    test: Interactions,
    asked: Sequence[str],
    n: int = 10,
    part: Interactions | None = None,
) -> Scores:
    """The metrics `asked` for, with fallbacks and coverage, on the test events or a `part` of them.

    Among very many users, a sample gets lists, which depends on their ids alone.
    """
    part = test if part is None else part
    found: Scores = {}
    if names := [name for name in ERRORS if name in asked]:
        scored = vars(errors(model, part))
        found |= {name: scored[name] for name in (*names, "fallback")}
    listed = test.users.hashes / 2.0**64 <= _MOST_LISTS / np.count_nonzero(test.pairs.lengths)
    for suffix, among in SUFFIXES.items():
        if names := [name for name in LISTS if name + suffix in asked]:
            scored = vars(lists(model, part.take(listed[part.user]), n, _mean_value(test), among))
            found |= {name + suffix: scored[name] for name in names}
            if among == "new":
                found |= {"list_fallback": scored["fallback"], "coverage": scored["coverage"]}
    return found


def headline(model: Model[Any], test: Interactions) -> Scores:
    """What an operator looks at, by its name for people: each value's error, and the lists."""
    found, kind, names = {}, test.schema.kind, test.schema.names
    for column, name in enumerate(names if kind != "implicit" else ()):
        scored = errors(model, test, column)
        metric, score = ("MAE", scored.mae) if kind == "qos" else ("RMSE", scored.rmse)
        found[f"{metric} of {name}" if len(names) > 1 else metric] = score
    found["nDCG@10"] = lists(model, test).ndcg
    if has_repeats(model.data, test):
        found["nDCG@10 of repeats"] = lists(model, test, among="repeats").ndcg
    return found


def of_rules(train: Interactions, test: Interactions, items: Any) -> dict[str, dict[str, float]]:
    """The `headline` figures of each simple rule, given the table of `items`."""
    figures = {}
    for name in RULES[test.schema.kind]:
        found = headline(model_class(name)().fit(train, items=items), test)
        figures[name] = {metric: score.value for metric, score in found.items()}
    return figures


def label(figure: str, n: int = 10) -> str:
    """A figure's name for people, without its suffix."""
    name = figure.removeprefix("list_").partition("_")[0]
    if name in LISTS:
        return f"{name.replace('ndcg', 'nDCG')}@{n}"
    return name.upper() if name in ERRORS else name


def check_values(kind: Kind) -> None:
    """Refuse a rating error where there are no ratings."""
    if kind == "implicit":
        raise KinhashError(
            "implicit data holds no ratings, so it has no rating error; "
            "judge it by nDCG or recall, or name the column that holds the ratings"
        )


def errors(model: Model[Any], test: Interactions, column: int = 0) -> ErrorScores:
    """Predict one value of every held-out pair that has it."""
    check_values(test.schema.kind)
    pairs, users = test.pairs.measured(column), len(test.users)
    asked = test.users.column(pairs.user), test.items.column(pairs.item)
    names = test.schema.names  # The model may list them in another order, or rename a lone one.
    predicted, fallback = model.estimate(*asked, value=names[column] if len(names) > 1 else None)
    error = predicted - pairs.values[:, 0]
    return ErrorScores(
        metrics.mae(error, pairs.user, users),
        metrics.rmse(error, pairs.user, users),
        metrics.mean_of(fallback, pairs.user, users),
        metrics.mae(error[~fallback], pairs.user[~fallback], users),
    )


def lists(
    model: Model[Any],
    test: Interactions,
    n: int = 10,
    liked: float | None = None,
    among: Among = "new",
) -> ListScores:
    """Score the top `n` of every user who has a relevant held-out item.

    An implicit event of positive weight is relevant, and so is a rating of `liked` or better, by
    default the mean of the held-out ratings. Both the list and the relevant items are drawn from
    `among`. For QoS data a list is chosen from the user's held-out services, of which the best
    fifth are relevant.
    """
    if test.schema.kind == "qos":
        relevant = _best_services(test)
        top, fallback = _choices(model, test, np.flatnonzero(relevant.lengths), n)
    else:
        relevant = relevant_items(model.data, test, among, liked)
        top, fallback = _top_lists(model, test, np.flatnonzero(relevant.lengths), n, among)
    hit, scored = metrics.hits(top, relevant), np.sign(relevant.lengths)
    return ListScores(
        metrics.ndcg(hit, relevant.lengths),
        metrics.recall(hit, relevant.lengths),
        Score(fallback * scored, scored),
        metrics.coverage(top, len(test.items)),
    )


def _mean_value(test: Interactions) -> float:
    """The mean of the first value, which rounding never takes outside the values' range."""
    values = test.pairs.measured().values
    return float(values.mean().clip(values.min(), values.max())) if len(values) else np.nan


def has_repeats(train: Interactions, test: Interactions) -> bool:
    """Whether users take items again often enough for that to be scored."""
    least = _STRAY_REPEATS * len(test.pairs)
    return test.schema.kind == "implicit" and len(relevant_items(train, test, "repeats")) > least


def relevant_items(
    train: Interactions, test: Interactions, among: Among, liked: float | None = None
) -> Pairs:
    """The held-out pairs that a list should find, in ratings or implicit data."""
    pairs = test.pairs.measured()
    values = pairs.values[:, 0]
    if test.schema.kind == "implicit":
        relevant = values > 0
    else:
        liked = _mean_value(test) if liked is None else liked
        relevant = values <= liked if test.schema.better[0] == "lower" else values >= liked
    if among != "all":
        seen = train.over(test.users, test.items).pairs
        is_repeat = find(seen.starts, seen.item, pairs.user, pairs.item) >= 0
        relevant &= is_repeat == (among == "repeats")
    return pairs.where(relevant)


def _best_services(test: Interactions) -> Pairs:
    pairs = test.pairs
    costs = pairs.values[:, 0] * (1 if test.schema.better[0] == "lower" else -1)
    place = np.empty(len(pairs))
    place[np.lexsort((costs, pairs.user))] = np.arange(len(pairs)) - pairs.starts[pairs.user]
    choices = pairs.lengths[pairs.user]
    return pairs.where((place < _GOOD_SERVICES * choices) & (choices > 1) & ~np.isnan(costs))


def _choices(model: Model[Any], test: Interactions, users: Ints, n: int) -> tuple[Ints, Mask]:
    top, fallback = np.full((len(test.users), n), -1), np.zeros(len(test.users), dtype=bool)
    for user in users:
        candidates = test.items.values[test.pairs.items_of(user)]
        ranking = model.recommend(test.users.values[user], n, candidates=candidates)
        top[user, : len(ranking)] = test.items.positions(ranking.ids)
        fallback[user] = ranking.fallback
    return top, fallback


def _top_lists(
    model: Model[Any], test: Interactions, users: Ints, n: int, among: Among
) -> tuple[Ints, Mask]:
    top, fallback = np.full((len(test.users), n), -1), np.ones(len(test.users), dtype=bool)
    if len(users):
        seen: dict[str, Any] = {"only_seen": among == "repeats", "include_seen": among != "new"}
        frame = model.recommend_all(n, users=test.users.take(users), **seen)
        user = test.users.positions(frame["user"])
        top[user, frame["rank"].to_numpy() - 1] = test.items.positions(frame["item"])
        fallback[user] = frame["fallback"].to_numpy()
    return top, fallback

"""From scores to lists: what is left out, which way they run, and how several values combine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kinhash.algorithms.factorization.forecast import Bound
from kinhash.data.interactions import Schema
from kinhash.kernels.arrays import Array, Floats, Ints, Mask
from kinhash.kernels.top_k import best_of_rows
from kinhash.models.catalogue import Labels
from kinhash.models.state import Query, State

Weights = dict[int, float] | None  # by value column; None where the caller gave none
# What a list does with the user's own items. It never holds one that they do not want.
Seen = Literal["hide", "allow", "only"]
Caps = Sequence[tuple[Labels, int]]  # attributes, each with the most items under one label


class Request(NamedTuple):
    """What is wanted of each list."""

    n: int
    seen: Seen
    weights: Weights
    excluded: Mask | None  # (items,)
    bounds: Sequence[Bound] = ()
    confidence: float = 0.5  # with which an item must meet the bounds
    caps: Caps = ()  # `listing` applies these and the bounds, so a hook need not


def choose(
    state: State[Any], query: Query, request: Request, scores: Floats
) -> tuple[Ints, Floats]:
    """Each user's best items and their scores, with -1 after a list's end. Spoils `scores`."""
    hide_seen(state, query, request.seen, scores, np.nan)
    if request.excluded is not None:
        scores[:, request.excluded] = np.nan
    top = best_of_rows(-scores if ascending(state, request.weights) else scores, request.n)
    return top, scores[np.arange(len(top))[:, None], top].astype(np.float64)


def hide_seen(state: State[Any], query: Query, seen: Seen, cells: Array, filler: float) -> None:
    """Fill the cells of a users x items array that `seen` keeps out of lists."""
    if seen == "allow" and state.data.schema.kind != "implicit":
        return
    rows = state.rows(query)
    hidden = np.full(len(rows), seen == "hide")
    if state.data.schema.kind == "implicit":
        hidden |= rows.values[:, 0] <= 0
    if seen == "only":
        own = cells[rows.user, rows.item]
        cells[:] = filler
        cells[rows.user, rows.item] = own
    cells[rows.user[hidden], rows.item[hidden]] = filler


def weights_in_force(schema: Schema, weights: Weights) -> dict[int, float]:
    """The caller's weights, or else equal ones."""
    return weights or dict.fromkeys(range(len(schema.names)), 1 / len(schema.names))


def ascending(state: State[Any], weights: Weights) -> bool:
    """Lists rise only for a lone value where lower is better, which keeps its own unit."""
    schema = state.data.schema
    columns = list(weights_in_force(schema, weights))
    return len(columns) == 1 and schema.better[columns[0] : columns[0] + 1] == ("lower",)


def blend(state: State[Any], weights: Weights, predicted: Callable[[int], Floats]) -> Floats:
    """A lone value as it is, or the weighted sum of standard scores with higher being better."""
    schema, averages = state.data.schema, state.averages
    shares = weights_in_force(schema, weights)
    total: Any = 0
    for column, share in shares.items():
        if len(shares) == 1:
            return predicted(column)
        sign = -1 if schema.better[column] == "lower" else 1
        total += (
            sign * share * (predicted(column) - averages.mean[column]) / averages.spread[column]
        )
    return np.asarray(total)

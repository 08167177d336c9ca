"""A user's neighbours, in the words of `explain` and `similar_users`."""

from collections import Counter
from typing import Any

import numpy as np

from kinhash.algorithms.neighbours.averaging import Links
from kinhash.algorithms.neighbours.refining import from_standard
from kinhash.data.ids import GUEST
from kinhash.data.interactions import Interactions
from kinhash.kernels.arrays import Floats
from kinhash.kernels.top_k import best
from kinhash.models.neighbours.pool import Pool
from kinhash.models.results import Ranking
from kinhash.models.state import Inputs


def ranking(inputs: Inputs, pool: Pool, links: Links, scores: Floats, n: int) -> Ranking:
    """The most alike. Another platform's user is written platform/id where an id would mislead."""
    top = best(scores, n)
    names = pool.names(inputs, links.neighbour[top])
    uses, ids = Counter(str(name) for _, name in names), []
    for platform, name in names:
        foreign = inputs.neighbours is not None and platform != inputs.neighbours.home
        clashes = name in inputs.data.users or uses[str(name)] > 1
        ids.append(f"{platform}/{name}" if foreign and clashes else name)
    return Ranking(ids, scores[top])


def rows(
    inputs: Inputs, pool: Pool, links: Links, similarity: Floats, item: int
) -> list[dict[str, Any]]:
    """A row for each neighbour: first those who have the item, the weightiest first."""
    values = pool.rows.values_at(links.neighbour, np.full(len(similarity), item))
    if (centring := pool.basis.centring) is not None:
        values += pool.bias[links.neighbour] + centring.item_bias[item]
        values = from_standard(centring, values)
    order = np.lexsort((-similarity, -links.weight, np.isnan(values)))
    found = []
    for at, (platform, name) in zip(order, pool.names(inputs, links.neighbour[order]), strict=True):
        steps = {step: numbers[at].item() for step, numbers in links.steps.items()}
        value = None if np.isnan(values[at]) else float(f"{values[at]:.12g}")
        weight = links.weight[at].item()
        name = "a guest" if str(name).startswith(GUEST) else name
        found.append(
            {"neighbour": name, "platform": platform, **steps, "weight": weight, "value": value}
        )
    return found


def summary(data: Interactions, pool: Pool, reasons: list[dict[str, Any]], item: int) -> str:
    """How the rows make the prediction for the one user whose events `data` holds."""
    having = sum(reason["value"] is not None for reason in reasons)
    counted = f"The hash found {len(reasons)} neighbours, of whom {having} have the item."
    if data.schema.kind == "qos" and data.pairs.values_at(np.array([0]), np.array([item])) >= 0:
        return f"This is the user's own measurement. {counted}"
    if data.schema.kind == "implicit":
        how = "This is their share of the weight."
    elif pool.basis.centring is None:
        how = "This is the mean of their values."
    else:
        how = (
            "Their weighted departures from the usual are added to the user's and the item's bias."
        )
    if pool.profiles is not None:
        share = pool.profiles.reliance.levels
        how += f" The federation's released totals enter too, with a reliance of {share:g}."
    return f"{counted} {how}"

"""The federated methods, and how each divides a sync's budget among its tasks.

A new method is one package in `algorithms`, a model of the same name, and one line in `METHODS`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from kinhash.algorithms.factorization.contribute.tasks import value_tasks
from kinhash.algorithms.neighbours.contribute.sketch import bucket_tasks
from kinhash.algorithms.ranking.contribute.tasks import ranking_task
from kinhash.errors import KinhashError
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Tasks
from kinhash.rounds.terms import Terms


@dataclass(frozen=True)
class Method:
    """What a federation needs to know of a method, beside its model."""

    tasks: Callable[[Census], Tasks]
    published: bool = False  # a paper's: it has `refine=`, and a protocol for privacy="paper"


def _default_tasks(census: Census) -> Tasks:
    """Implicit data is ranked and QoS is predicted. Ratings are both."""
    if census.terms.kind == "qos":
        return value_tasks(census, 1.0)
    if census.terms.kind == "implicit":
        return {ranking_task(census): 1.0}
    # Ranking learns from every choice, and so has enough long before the values do.
    snr = census.users / math.sqrt(census.noise + 1e-9)
    claim = 0.3 - 0.2 * min(max((snr - 4000) / 26_000, 0), 1)
    if census.exact:  # Both draw on the budget of the blur.
        claim = 0.5
    return {ranking_task(census, claim): claim} | value_tasks(census, 1 - claim)


METHODS = {
    "factors": Method(_default_tasks),
    "lsh": Method(bucket_tasks, published=True),
    "simhash": Method(bucket_tasks, published=True),
}


def method_of(terms: Terms) -> Method:
    """The method that an agreement names, if it can run under the agreement's privacy."""
    if terms.method not in METHODS:
        raise KinhashError(f"method is {terms.method!r}; choose from: {', '.join(METHODS)}")
    if terms.privacy == "paper" and not METHODS[terms.method].published:
        papers = " or ".join(name for name, method in METHODS.items() if method.published)
        raise KinhashError(f'privacy="paper" runs a paper\'s protocol; use method {papers}')
    return METHODS[terms.method]

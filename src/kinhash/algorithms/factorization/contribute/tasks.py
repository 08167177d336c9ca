"""The value model's tasks in a sync."""

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.exact import sum_values
from kinhash.algorithms.factorization.contribute.sketch import sketch_values
from kinhash.data.interactions import Schema
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Tasks


def value_tasks(census: Census, whole: float) -> Tasks:
    """A task for each value, with claims that add up to `whole`. QoS's `success` gets little."""
    terms = census.terms
    claims = [1.0] * len(terms.scales) + [settings.SUCCESS_CLAIM] * (terms.kind == "qos")
    schema, tasks = Schema(terms.kind or "ratings", terms.names or ("value",)), {}
    for column, claim in enumerate(claims):
        share = whole * claim / sum(claims)
        if census.exact:
            tasks[sum_values(census, schema, column)] = share
        else:
            tasks[sketch_values(census, column, terms.seed, share)] = share
    return tasks

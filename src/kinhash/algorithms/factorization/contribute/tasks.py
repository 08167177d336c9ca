"""The value model's tasks in a sync."""

from kinhash.algorithms.factorization import settings
from kinhash.algorithms.factorization.contribute.sketch import sketch_values
from kinhash.rounds.census import Census
from kinhash.rounds.parts import Tasks


def value_tasks(census: Census, whole: float) -> Tasks:
    """A task for each value, with claims that add up to `whole`. QoS's `success` gets little,
    and under "aggregate" none, since its sums are exact."""
    claims = [1.0] * len(census.terms.scales)
    if census.terms.kind == "qos":
        claims.append(0.0 if census.exact else settings.SUCCESS_CLAIM)
    shares = [whole * claim / sum(claims) for claim in claims]
    return {sketch_values(census, column, share): share for column, share in enumerate(shares)}

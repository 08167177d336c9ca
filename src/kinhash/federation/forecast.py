"""What would help a simulated federation most, by the reasoning of `Forecast`."""

from kinhash.data.interactions import Interactions
from kinhash.federation.simulation import Run
from kinhash.privacy.accounting import budget_for
from kinhash.protocol.forecast import Forecast


def levers(run: Run) -> dict[str, float]:
    """The share of the signal that is forecast to stand clear of the noise.

    It is given for the run as it is ("now"), for twice as many such "members", for a "history" of
    twice as many items a user, and for twice the "epsilon", which matters only under "dp".
    """
    terms = run.terms
    users = sum(summary["users"] for summary in run.summaries.values())
    rows = sum(sum(events.map(_pair_count)) for events in run.entered.values()) / max(users, 1)
    larger = terms.sync_budget
    if terms.privacy == "dp":
        larger = budget_for(min(2 * terms.epsilon, 1e6), terms.delta) // (terms.max_syncs or 1)
    forecasts = {
        "now": Forecast.of(terms, users, rows),
        "members": Forecast.of(terms, 2 * users, rows, growth=2),
        "history": Forecast.of(terms, users, 2 * rows),
        "epsilon": Forecast.of(terms, users, rows, larger),
    }
    return {name: forecast.share for name, forecast in forecasts.items()}


def _pair_count(events: Interactions) -> int:
    return len(events.pairs)

"""What the default model has learned, and each method's view of it."""

from dataclasses import dataclass, replace
from typing import Any

from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.errors import KinhashError
from kinhash.models.default.values import ValueFit, ValueState
from kinhash.models.lists import Weights
from kinhash.models.state import State
from kinhash.schema import stored


@stored("ranker", "values", "fitted_events")
@dataclass(frozen=True, eq=False)
class Parameters:
    """What the default model has learned."""

    ranker: Ranker | None  # for ratings and implicit data
    values: ValueFit | None  # for ratings and QoS
    fitted_events: int  # at the last full fit

    def ranker_for(self, weights: Weights) -> Ranker | None:
        """The ranker, unless lists with these weights are sorted by predicted values."""
        return None if weights and self.values else self.ranker


def value_state(state: State[Parameters]) -> ValueState:
    """The state as the value model sees it."""
    if state.learned.values is None:
        raise KinhashError("implicit data has no values to bound; read it with a value column")
    view: State[Any] = state
    return replace(view, learned=state.learned.values)

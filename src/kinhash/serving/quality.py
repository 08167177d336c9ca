"""How a served model does against the simple rules, and what its federation adds."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.models import held_out
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.node.benefit import benefit_of
from kinhash.node.folder import Node
from kinhash.node.origin import Origin
from kinhash.scoring import splits
from kinhash.scoring.intervals import Score

_HELD_OUT = 0.1
_MOST_USERS = 2000


def of_sharing(origin: Origin) -> dict[str, Any]:
    """What a node gains from its federation's totals."""
    if not isinstance(origin, Node) or (terms := origin.terms()) is None:
        raise KinhashError("no agreement has been accepted")
    return asdict(benefit_of(origin, terms, seed=0))


def against_rules(origin: Origin) -> dict[str, Any]:
    """Fit the model's settings and each rule without the latest events, and score them on those."""
    served = origin.current()
    if not len(served.data):
        raise KinhashError("this model refers to partitions; use `kinhash evaluate` on a sample")
    how = splits.usual(served.data)
    train, test = splits.hold_out(served.data, how, None if how == "last" else _HELD_OUT)
    users = np.random.default_rng(0).permutation(np.unique(test.user))[:_MOST_USERS]
    test = test.take(np.isin(test.user, users)).ordered
    table = served.catalogue.table
    # What is sold out today was on sale then.
    model = replace(served).fit(train, items=table and replace(table, available=None))
    models = {"this model": model}
    for name in held_out.RULES[train.schema.kind]:
        models[name] = model_class(name)().fit(train)
    scores = {name: _scores(one, train, test) for name, one in models.items()}
    return {
        "split": how,
        "events": len(test),
        "users": len(users),
        "measures": list(scores["this model"]),
        "rows": {name: [one.value for one in own.values()] for name, own in scores.items()},
    }


def _scores(model: Model[Any], train: Interactions, test: Interactions) -> dict[str, Score]:
    if (kind := train.schema.kind) == "qos":
        return {"MAE": held_out.errors(model, test).mae}
    scores = {"nDCG@10, new items": held_out.lists(model, test).ndcg}
    if kind == "ratings" and model.name != "popularity":
        scores["RMSE"] = held_out.errors(model, test).rmse
    if held_out.has_repeats(train, test):
        scores["nDCG@10, with repeats"] = held_out.lists(model, test, among="all").ndcg
    return scores

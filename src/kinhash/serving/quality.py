"""How a served model does against the simple rules, and what its federation adds."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kinhash.errors import KinhashError
from kinhash.models import held_out
from kinhash.node.benefit import benefit_of
from kinhash.node.folder import Node
from kinhash.node.origin import Origin
from kinhash.scoring import splits

_HELD_OUT = 0.1
_LEAST_USERS, _MOST_USERS = 20, 2000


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
    # A few dated events after an undated import would make a split by time that proves nothing.
    for how in (splits.usual(served.data), "random"):
        train, test = splits.hold_out(served.data, how, None if how == "last" else _HELD_OUT)
        if len(users := np.unique(test.user)) >= _LEAST_USERS:
            break
    users = np.random.default_rng(0).permutation(users)[:_MOST_USERS]
    test = test.take(np.isin(test.user, users)).ordered
    table = served.catalogue.table
    # What is sold out today was on sale then.
    model = replace(served).fit(train, items=table and replace(table, available=None))
    ours = {name: score.value for name, score in held_out.headline(model, test).items()}
    rows = {"this model": ours} | held_out.of_rules(train, test, None)
    return {"split": how, "events": len(test), "users": len(users), "rows": rows}

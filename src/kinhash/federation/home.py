"""Where what a federation shared meets a platform's own model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from kinhash.algorithms.neighbours.received import Neighbours
from kinhash.data.interactions import Interactions
from kinhash.data.packing import unpack
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account
from kinhash.federation.methods import method_of
from kinhash.federation.shareable import check_schema, in_agreed_order
from kinhash.models.registry import model_class
from kinhash.protocol.agreement import Agreement
from kinhash.rounds.releases import Prior

if TYPE_CHECKING:
    from kinhash.data.partitions import Partitions
    from kinhash.models.base import Model


@dataclass(frozen=True, eq=False)
class Shared:
    """What a member has learned from the others: totals less its own part, or neighbours."""

    prior: Prior | None = None
    neighbours: Neighbours | None = None

    @staticmethod
    def of(account: Account) -> Shared:
        if packed := account.outcome()[0]:
            return Shared(neighbours=unpack(Neighbours, packed))
        prior = account.prior("others")
        return Shared(prior if prior.releases else None)


def unfitted(terms: Agreement, settings: Mapping[str, Any] | None = None) -> Model[Any]:
    """The agreement's model, with a platform's own settings besides the shared ones."""
    model = model_class(terms.method)
    shared = {"seed": terms.seed, **terms.settings}
    if method_of(terms).published:
        shared["refine"] = terms.refine
    chosen, known = shared | dict(settings or {}), [field.name for field in fields(model)]
    if unknown := [name for name in chosen if name not in known]:
        raise KinhashError(
            f'{model.__name__} has no setting "{unknown[0]}"; it has: {", ".join(known)}'
        )
    return model(**chosen)


def fit_at_home(
    terms: Agreement,
    settings: Mapping[str, Any],
    events: Interactions | Partitions,
    shared: Shared,
    users: Any,
    items: Any,
) -> Model[Any]:
    """Fit on all of a platform's events, unclamped and whether in the catalogue or not."""
    check_schema(terms, events.schema)
    if isinstance(events, Interactions):
        events = in_agreed_order(events, terms.names)
    elif len(terms.names) > 1 and events.schema.names != terms.names:
        raise KinhashError(f"read the partitions with value={list(terms.names)}, in that order")
    return unfitted(terms, settings).fit(
        events,
        users=users,
        items=items,
        prior=shared.prior,
        neighbours=shared.neighbours,
    )

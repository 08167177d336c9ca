"""Events that a node's store does not hold, such as partitions too large for one machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kinhash.data.interactions import Interactions
from kinhash.data.partitions import Partitions
from kinhash.errors import KinhashError, NoRowsError
from kinhash.federation.shareable import no_events
from kinhash.models.base import Model
from kinhash.node.folder import Node
from kinhash.protocol.agreement import Agreement


def terms_for(node: Node, terms: Agreement | None) -> Agreement:
    """The agreement, if events from outside the store can be shared and fitted under it."""
    if terms is None:
        raise KinhashError("this node has accepted no agreement; run `kinhash agreement accept`")
    if terms.privacy == "paper":
        raise KinhashError('"paper" needs the events in the node; add them with `node import`')
    if node.store.tables().item_map:
        raise KinhashError(
            "this node's item map applies only to imported events; import these too, or give "
            "them the catalogue's ids and a node without a map"
        )
    return terms


def to_share(
    node: Node, terms: Agreement, read: Callable[[], Partitions]
) -> Interactions | Partitions:
    """What `read` gives, held to the rules of an import. With no rows a member still takes part."""
    try:
        events = read()
    except NoRowsError:
        return no_events(terms)
    node.check_dated(terms, [events])
    return events


def fit_with_totals(
    node: Node, terms: Agreement, events: Interactions | Partitions, **given: Any
) -> Model[Any]:
    """The agreement's model of these events. `given` holds attribute tables and settings."""
    member, listed = node.member(), events.users
    if given.get("users") is not None:
        listed = listed.union(given["users"].ids)
    if erased := listed.take(member.forgotten(listed)):
        raise KinhashError(
            f"the data still holds {len(erased):,} of this node's erased users, such as "
            f"{erased.texts[0]!r}; remove their rows"
        )
    return member.fit(terms, events, **given)

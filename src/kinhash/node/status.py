"""What a node holds, for its operator. Nothing of it leaves the node."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinhash.node.folder import Holdings, Node
from kinhash.node.monitor import IMPORT_TROUBLE, progress_of
from kinhash.protocol.agreement import Agreement


def status_of(node: Node) -> dict[str, Any]:
    """The JSON of `kinhash node status`."""
    member, config, stored = node.member(), node.config, node.store.contents()
    agreements = [
        {"method": terms.method, "privacy": terms.privacy, "members": list(terms.members)}
        | _matching(node.holdings(terms, stored), terms)
        | {"syncs": member.syncs(terms), "unfinished": member.unfinished(terms)}
        | {"behind": terms.federation in node.ledger.unchecked(), **vars(progress)}
        for terms, progress in zip(member.agreements(), progress_of(node), strict=False)
    ]
    events = stored.events and stored.events.settled().trimmed()
    model, trouble = (
        "out of date" if node.is_stale() else "current",
        node.ledger.note(IMPORT_TROUBLE),
    )
    return {
        "name": node.name,
        "key": node.identity.public,
        "cap": node.cap,
        "share_guests": config.share_guests,
        "keep": config.keep,
        "sources": config.locations,
        "kind": str(events.schema) if events else None,
        "events": len(events) if events else 0,
        "users": len(events.users) if events else 0,
        "items": len(events.items) if events else 0,
        "model": model if node.model_path.exists() else "none",
        "import_trouble": trouble,
        "needs_person": bool(trouble) or any(one["needs_person"] for one in agreements),
        "agreements": agreements,
    }


def _matching(held: Holdings, terms: Agreement) -> dict[str, Any]:
    """The share of events whose item is in the catalogue, and the commonest ids that are not."""
    if (events := held.events) is None:
        return {"matched": None, "unmatched": []}
    outside = terms.catalogue.positions(events.items) < 0
    missed = np.bincount(events.item, minlength=len(outside)) * outside
    commonest = np.argsort(-missed, kind="stable")[: min(5, np.count_nonzero(missed))]
    names = held.item_map.outward(events.items.values[commonest].tolist())
    return {"matched": float(1 - missed.sum() / len(events)), "unmatched": list(map(str, names))}

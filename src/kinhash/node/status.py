"""What a node holds, for its operator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinhash.federation.ledger import Cap
from kinhash.node.folder import Holdings, Node
from kinhash.node.monitor import IMPORT_TROUBLE, Progress, progress_of
from kinhash.protocol.agreement import Agreement


@dataclass(frozen=True)
class Standing:
    """Where a node stands under one agreement."""

    fingerprint: str
    method: str
    privacy: str
    members: list[str]
    matched: float | None  # the share of events whose item is in the catalogue
    unmatched: list[str]  # the commonest local ids that are not
    syncs: int
    unfinished: bool
    behind: bool
    progress: Progress


@dataclass(frozen=True)
class Status:
    """Nothing in it leaves the node."""

    name: str
    key: str
    cap: Cap
    share_guests: bool
    keep: str | None
    sources: list[str]
    kind: str | None
    events: int
    users: int
    items: int
    model: str  # "current", "out of date" or "none"
    import_trouble: str | None  # why the last scheduled import failed
    needs_person: bool
    agreements: list[Standing]


def status_of(node: Node) -> Status:
    """Read the store and the ledger."""
    terms, member = node.terms(), node.member()
    held, behind = node.holdings(terms), {one.fingerprint for one in member.behind()}
    standings, progress = [], {one.fingerprint: one for one in progress_of(node)}
    for one in member.agreements():
        same = terms is not None and one.fingerprint == terms.fingerprint
        standings.append(
            Standing(
                one.fingerprint,
                one.method,
                one.privacy,
                list(one.members),
                *_matching(held if same else node.holdings(one), one),
                member.syncs(one),
                member.unfinished(one),
                one.fingerprint in behind,
                progress[one.fingerprint],
            )
        )
    events = held.stored.events and held.stored.events.settled().trimmed()
    sizes = (len(events), len(events.users), len(events.items)) if events else (0, 0, 0)
    model = (
        "none" if not node.model_path.exists() else "out of date" if node.is_stale() else "current"
    )
    kind = str(events.schema) if events else None
    config, trouble = node.config, node.ledger.note(IMPORT_TROUBLE)
    settings = config.share_guests, config.keep, [source.location for source in config.sources]
    needs_person = bool(trouble) or any(one.needs_person for one in progress.values())
    keys = node.name, node.identity.public, node.cap
    return Status(*keys, *settings, kind, *sizes, model, trouble, needs_person, standings)


def _matching(held: Holdings, terms: Agreement) -> tuple[float | None, list[str]]:
    if (events := held.events) is None:
        return None, []
    outside = terms.catalogue.positions(events.items) < 0
    missed = np.bincount(events.item, minlength=len(outside)) * outside
    commonest = np.argsort(-missed, kind="stable")[: min(5, np.count_nonzero(missed))]
    names = held.item_map.outward(events.items.values[commonest].tolist())
    return float(1 - missed.sum() / len(events)), list(map(str, names))

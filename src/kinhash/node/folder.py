"""A node: one folder with a member's key, ledger, events and model."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kinhash.caching import cached_property
from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.recency import seconds
from kinhash.data.sqlite import locked, make_private
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Cap, Ledger
from kinhash.federation.member import Member
from kinhash.federation.methods import method_of
from kinhash.federation.shareable import check_schema
from kinhash.models.base import Model
from kinhash.models.registry import model_class
from kinhash.node import keyring, retention
from kinhash.node.config import VERSION, NodeConfig
from kinhash.node.item_map import ItemMap
from kinhash.node.origin import Fitted, Origin
from kinhash.node.store import Contents, EventStore, Imported, Tables
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.agreement import Agreement

_LEDGER, _EVENTS = "ledger.sqlite", "events.sqlite"
_REMAINS = {
    "hash": "A keyed hash of each id, with its spending, so that neither an old export nor a "
    "return resets the budget.",
    "dp": "Their part in noisy totals that all members hold. A total cannot be retracted, and "
    "the guarantee goes on covering them.",
    "aggregate": "Their part in exact totals that all members hold. A total cannot be retracted.",
    "paper": "Their hashes, and any rows that were asked for, at the other members until the next "
    "sync. Only those members can erase their own copies.",
    "copies": "Whatever your backups, exports and partitions hold, and any model of `kinhash fit`. "
    "Add the ids to your list of erasures, which `kinhash node recover` needs after a restore.",
}


@dataclass(frozen=True, eq=False)
class Holdings:
    """The store's contents under the ids that the model and the syncs use."""

    stored: Contents
    item_map: ItemMap
    events: Interactions | None
    items: Attributes | None


class Node(Origin):
    """Commands in several processes may use one node at once."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "model.kinhash", folder / _EVENTS)
        self.folder, self.name = folder, NodeConfig.read(folder).name

    @staticmethod
    def create(folder: Path, name: str, cap: Cap, **settings: Any) -> Node:
        """Make a node in a new or empty folder. `settings` are `NodeConfig`'s."""
        identity = Identity(secret := new_secret(), new_secret())
        Agreement(members={name: identity.public})  # It knows what may name a member.
        config = NodeConfig(name=name).changed(**settings)
        make_private(folder, empty=True)
        keyring.create(folder, secret, identity)
        ledger = Ledger.create(folder / _LEDGER, cap)
        ledger.check_keys(identity)
        ledger.close()
        (store := EventStore(folder / _EVENTS)).create()
        if config.keep:
            retention.trust_clock(store)
        config.write(folder)
        return Node.open(folder)

    @staticmethod
    def open(folder: str | Path, keyless: bool = False) -> Node:
        """The node in a folder, brought to the newest format. `keyless` is for a lost key."""
        node = Node(Path(folder))
        if not node.store_path.exists():  # An empty store would forget the erasures.
            raise KinhashError(f"{node.store_path} is missing; restore it from a backup")
        make_private(node.folder)  # A restored copy may have lost its modes.
        if not node.ledger.public_keys():
            keyring.from_version_1(node.folder, node.ledger)
        if (config := node.config).version < VERSION:
            config.changed(version=VERSION).write(node.folder)
        if not keyless:
            keyring.write_card(node.folder, node.name, node.identity)
        return node

    # Another command may change the settings and the key while this one runs.

    @property
    def config(self) -> NodeConfig:
        return NodeConfig.read(self.folder)

    @property
    def identity(self) -> Identity:
        return keyring.load(self.folder, self.ledger)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder / _LEDGER)

    @property
    def cap(self) -> Cap:
        """The most that any user may spend."""
        return self.ledger.cap

    def member(self, outside: bool = False) -> Member:
        """The node's part in its federations, for its stored events or for some from `outside`."""
        whole_since = math.inf if outside else self.store.whole_since()
        return Member(self.identity, self.ledger, time.time, whole_since, self.config.share_guests)

    def exclusive(self, terms: Agreement) -> AbstractContextManager[None]:
        """Keep other commands from syncing or recovering in this federation meanwhile."""
        return locked(self.folder / f"sync-{terms.federation[:16]}.lock", wait=False)

    def terms(self) -> Agreement | None:
        """The agreement whose totals the model uses: the one last synced, or else the newest."""
        ledger, synced = self.ledger, self.store.note("federation", str)
        useful = [
            one
            for one in reversed(ledger.latest_agreements())
            if one.federation not in ledger.withdrawn() or ledger.record(one.federation)
        ]
        return max(useful, key=lambda one: one.federation == synced, default=None)

    def add(self, files: Sequence[Interactions], tables: Tables, anew: bool) -> Imported:
        """Import events and tables, all or none, and with `anew` in place of the old events."""
        terms = self.terms()
        self.check_dated(terms, files)
        if terms and files:
            check_schema(terms, files[0].schema)
        imported = self.store.add(files, tables, anew)
        self.drop_old()
        return imported

    def drop_old(self) -> None:
        """Remove the events that are older than the node keeps."""
        if keep := self.config.keep:
            retention.drop_older_than(self.store, seconds(keep))

    def misfit(self, terms: Agreement) -> str | None:
        """Why the stored events cannot be shared under an agreement, if they cannot."""
        try:
            if schema := self.store.schema():
                check_schema(terms, schema)
        except KinhashError as error:
            return (
                f"this node cannot sync, since {error}. Import all events again with "
                f"`kinhash node import --replace --kind {terms.kind}`"
            )
        return None

    def check_dated(self, terms: Agreement | None, data: Sequence[Shards]) -> None:
        """Refuse events without a time where budgets go by periods."""
        period = self.cap.period or (terms and terms.period)
        if period and (undated := sum(map(count_undated, data))):
            raise KinhashError(
                f"{undated:,} events have no time, and budgets here are granted by the {period}; "
                "date them, or name the time column with --time"
            )

    def holdings(self, terms: Agreement | None, stored: Contents | None = None) -> Holdings:
        """The events and the item table, by default as they are now, under a catalogue's ids."""
        stored, catalogue = stored or self.store.contents(), terms.catalogue if terms else None
        if (events := stored.events) is None:
            return Holdings(stored, ItemMap(), None, None)
        table = stored.tables.items
        names = (stored.tables.item_map or ItemMap()).against(catalogue, table, events.items)
        return Holdings(stored, names, names.events(events), names.table(table, catalogue))

    def settings(self, terms: Agreement | None) -> dict[str, Any]:
        """This node's own settings of the model."""
        half_life = self.config.half_life
        timed = half_life and (terms is None or not method_of(terms).published)
        return {"half_life": half_life} if timed else {}

    def fit(
        self, terms: Agreement | None, held: Holdings, events: Interactions, shared: bool = True
    ) -> Model[Any]:
        """A model of these events, with or without what the federation has released."""
        tables: dict[str, Any] = {"users": held.stored.tables.users, "items": held.items}
        settings = self.settings(terms)
        if terms is None:
            return model_class("factors")(**settings).fit(events, **tables)
        return self.member().fit(terms, events, shared=shared, **tables, **settings)

    def fitted(self) -> Fitted:
        return self.store.note("fitted", Fitted) or Fitted()

    def is_stale(self) -> bool:
        """Whether anything has been stored or released since the model was fitted."""
        fitted, now = self.fitted(), (self.store.revision(), self._shared(self.terms()))
        then = fitted.revision, (fitted.agreement, fitted.syncs)
        return then != now or not self.model_path.exists()

    def _shared(self, terms: Agreement | None) -> tuple[str, int]:
        return ("", 0) if terms is None else (terms.fingerprint, self.member().received(terms))

    def refit(self, force: bool = False) -> bool:
        """Bring the model file up to date, and say whether it changed."""
        with self._writing_model():
            if not (force or self.is_stale()):
                return False
            terms = self.terms()
            shared, held = self._shared(terms), self.holdings(terms)
            self._save(None if held.events is None else self.fit(terms, held, held.events))
            self.store.keep("fitted", Fitted(held.stored.revision, held.item_map, *shared))
        return held.events is not None

    def strangers(self, users: Ids) -> Ids:
        """Those of these users whom the node does not hold, and has never shared or erased."""
        stored, member = self.store.contents(), self.member()
        if stored.events is not None:
            users = users.without(stored.events.users)
        if stored.tables.users is not None:
            users = users.without(stored.tables.users.ids)
        return users.take(~member.knows(users))

    def forget(self, users: Ids) -> int:
        """Remove users from the store, the ledger and the model. Gives their number of events."""
        self.member().forget(users)  # First, since it alone keeps outside events from leaving.
        removed = self.store.erase(users)
        try:
            self.refit()
        except KinhashError:
            with self._writing_model():
                self._save(None)  # The old model holds their events.
            raise
        return removed

    def remains(self, users: Ids) -> list[str]:
        """What an erasure of these users leaves, and why."""
        modes = self.member().modes(users)
        return [_REMAINS[what] for what in _REMAINS if what in {"hash", "copies", *modes}]


def count_undated(events: Shards) -> int:
    """How many of the events have no time."""
    if isinstance(events, Interactions):
        return int(np.isnan(events.log().times).sum())
    return sum(events.map(count_undated))

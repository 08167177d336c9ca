"""A node's runs with its peers: syncing, and recovering after a restored backup."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kinhash.data.interactions import Shards
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account
from kinhash.federation.member import Member
from kinhash.node.folder import Node
from kinhash.node.monitor import note_trouble
from kinhash.node.relay_client import RelayClient, awaited
from kinhash.protocol.agreement import Agreement

if TYPE_CHECKING:
    from kinhash.federation.sync import Sync

_QUIET_SECONDS = 2.0
_DEADLINE = 1800.0


class _ErasedError(Exception):
    """A user was erased while a sync held their events in memory."""


@dataclass
class Runner:
    """Runs a node's side of the protocol, and tells `report` what it is waiting for.

    Without a `deadline` in seconds, a run has half an hour or three of the agreement's waits.
    `watch` sees a run several times a second, and may raise to stop it.
    """

    node: Node
    deadline: float | None
    report: Callable[[str], None]
    watch: Callable[[Sync], None] = lambda sync: None
    _clients: dict[str, RelayClient] = field(default_factory=dict)
    _stage: str = ""
    _told: float = -math.inf

    def sync(
        self,
        terms: Agreement,
        begin: Callable[[Member, Shards | None], Sync],
        outside: Shards | None = None,
    ) -> Sync | None:
        """Run or resume one sync, then refit. None means that only the refit was left to do.

        `begin` is given the events from `outside` the store if there are any, or else the stored.
        """
        node, sync = self.node, None
        with node.exclusive(), self._noting(terms):
            if node.ledger.unchecked().get(terms.federation) == "copy":
                self.report(
                    "This node's folder is a copy. If it is a restored backup, repeat the erasures "
                    "and withdrawals since then."
                )
            if not self._lacks_only_refit(terms):
                sync = self._synced(terms, begin, outside)
            if sync is None or sync.number:
                node.store.keep("federation", terms.federation)
                self.report("Refitting the model")
            try:
                node.refit()
            except KinhashError:
                # Whether the events can be fitted must not decide whether the next sync is joined.
                node.store.keep("unfit", self._latest(terms))
                raise
        return sync

    def _latest(self, terms: Agreement) -> str:
        return f"{terms.federation} {self.node.member().received(terms)}"

    def _lacks_only_refit(self, terms: Agreement) -> bool:
        """Whether the last run was killed after its last message. The peers have left by then."""
        member, fitted = self.node.member(), self.node.fitted()
        record, closing = member.record(terms), Account(member.ledger, terms).last_run()[1]
        closed = closing and record[len(record)].state == "finished"
        ours = fitted.agreement in ("", terms.fingerprint, *terms.amends)
        tried = self.node.store.note("unfit", str) == self._latest(terms)
        return bool(closed) and ours and fitted.syncs < member.received(terms) and not tried

    def _synced(
        self,
        terms: Agreement,
        begin: Callable[[Member, Shards | None], Sync],
        outside: Shards | None,
    ) -> Sync:
        began = time.monotonic()
        while True:
            held = self.node.holdings(terms)
            with suppress(_ErasedError):
                member = self.node.member(outside is not None)
                sync = begin(member, held.events if outside is None else outside)
                self._carry(terms, sync, began, held.stored.revision.erasures)
                return sync

    def recover(self) -> list[Agreement]:
        """Check the record of each federation that is being recovered with all of its members."""
        member, began = self.node.member(), time.monotonic()
        with self.node.exclusive():
            for terms in (behind := member.behind()):
                with self._noting(terms):
                    self._carry(terms, member.recover(terms), began, None)
            self.node.refit()
        return behind

    def is_called(self, terms: Agreement) -> bool:
        """Whether a peer is waiting at a roll call."""
        with suppress(KinhashError):  # The next attempt at a sync reports it.
            return self._client(terms).is_called(Account(self.node.ledger, terms).last_run()[0])
        return False

    def _client(self, terms: Agreement) -> RelayClient:
        if terms.fingerprint not in self._clients:
            self._clients[terms.fingerprint] = RelayClient(terms, self.node.identity)
        return self._clients[terms.fingerprint]

    def _carry(self, terms: Agreement, sync: Sync, began: float, erasures: int | None) -> None:
        agreed = self.node.ledger.revision()

        def watch(sync: Sync) -> None:
            if erasures not in (None, self.node.store.revision().erasures):
                raise _ErasedError
            if self.node.ledger.revision() != agreed:
                raise KinhashError("the node's agreements have changed meanwhile; sync again")
            self._tell(sync)
            self.watch(sync)

        usual = max(_DEADLINE, 3 * terms.wait_seconds)
        self._client(terms).carry(
            sync, began, usual if self.deadline is None else self.deadline, watch
        )

    @contextmanager
    def _noting(self, terms: Agreement) -> Iterator[None]:
        """Check the ledger's file anew, and leave the outcome for `node status`."""
        ledger = self.node.ledger
        ledger.close()
        try:
            yield
        except KinhashError as error:
            with suppress(KinhashError):  # The ledger may be the trouble.
                note_trouble(ledger, terms, error)
            raise
        note_trouble(ledger, terms, None)

    def _tell(self, sync: Sync) -> None:
        stage = f"At {sync.stage}, waiting for {awaited(sync, self.node.name)}"
        if stage != self._stage and time.monotonic() > self._told + _QUIET_SECONDS:
            self._stage, self._told = stage, time.monotonic()
            self.report(stage)

"""A node's runs with its peers: syncing, and recovering after a restored backup."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kinhash.data.interactions import Shards
from kinhash.errors import KinhashError
from kinhash.federation.account import Account
from kinhash.node.folder import Node
from kinhash.node.relay_client import Courier, awaited
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.periods import span_of

if TYPE_CHECKING:
    from kinhash.federation.sync import Sync

_QUIET_SECONDS = 2.0


class _ErasedError(Exception):
    """A user was erased while a sync held their events in memory."""


@dataclass
class Runner:
    """Runs a node's side of the protocol, and tells `report` what it is waiting for."""

    node: Node
    seconds: float
    report: Callable[[str], None]
    _stage: str = ""
    _told: float = -math.inf

    def sync(self, terms: Agreement, period: str | None, outside: Shards | None) -> Sync | None:
        """Run or resume one sync, then refit. None means that only the refit was left to do.

        It shares the events from `outside` the store if they are given, and else the stored ones.
        """
        node, sync = self.node, None
        if terms.period and (span := span_of(terms.period, period, time.time())).end > time.time():
            self.report(f"The period {span} has not ended; its users can take part only once")
        with node.exclusive():
            if not self._lacks_only_refit(terms):
                sync = self._synced(terms, period, outside)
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
        return f"{terms.federation} {self.node.member().syncs(terms)}"

    def _lacks_only_refit(self, terms: Agreement) -> bool:
        """Whether the last run was killed after its last message. The peers have left by then."""
        member, fitted = self.node.member(), self.node.fitted()
        closed = Account(member.ledger, terms).last_run()[1] and not member.unfinished(terms)
        ours = fitted.agreement in ("", terms.fingerprint, *terms.amends)
        tried = self.node.store.note("unfit", str) == self._latest(terms)
        return bool(closed) and ours and fitted.syncs < member.syncs(terms) and not tried

    def _synced(self, terms: Agreement, period: str | None, outside: Shards | None) -> Sync:
        courier, began = Courier(terms, self.node.identity), time.monotonic()
        while True:
            held = self.node.holdings(terms)

            def watch(sync: Sync, erasures: int = held.stored.revision.erasures) -> None:
                if self.node.store.revision().erasures != erasures:
                    raise _ErasedError
                self._tell(sync)

            with suppress(_ErasedError):
                member = self.node.member(outside is not None)
                sync = member.sync(terms, held.events if outside is None else outside, period)
                courier.carry(sync, began, self.seconds, watch)
                return sync

    def recover(self, lost: Agreement | None) -> list[Agreement]:
        """Check each federation's record with its peers, but for one whose peers are `lost`."""
        member, began = self.node.member(), time.monotonic()
        with self.node.exclusive():
            if not member.behind():
                member.distrust()
            if lost is not None:
                member.write_off(lost)
            for terms in (behind := member.behind()):
                courier = Courier(terms, self.node.identity)
                courier.carry(member.recover(terms), began, self.seconds, self._tell)
            self.node.refit()
        return behind

    def _tell(self, sync: Sync) -> None:
        stage = f"At {sync.stage}, waiting for {awaited(sync, self.node.name)}"
        if stage != self._stage and time.monotonic() > self._told + _QUIET_SECONDS:
            self._stage, self._told = stage, time.monotonic()
            self.report(stage)

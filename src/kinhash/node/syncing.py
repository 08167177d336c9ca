"""A node's runs with its peers: syncing, and recovering after a restored backup."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from kinhash.caching import cached_property
from kinhash.data.interactions import Shards
from kinhash.data.recency import seconds
from kinhash.data.sqlite import BusyError
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account
from kinhash.federation.member import Member
from kinhash.federation.sync import Sync
from kinhash.node.folder import Node
from kinhash.node.monitor import note_trouble
from kinhash.node.relay_client import RelayClient
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.term_checks import duration

_QUIET_SECONDS = 2.0
_DEADLINE = 1800.0


def deadline_of(length: str | None) -> float | None:
    """The seconds in a length such as "10min". A bare number is seconds, and 0 waits for nobody."""
    if length is None:
        return None
    return 0.0 if length.strip() == "0" else seconds(duration("--deadline", length))


class _ErasedError(Exception):
    """A user was erased while a sync held their events in memory."""


@dataclass
class Runner:
    """Runs a node's side of one agreement, and tells `report` what it is waiting for.

    Without a `deadline` in seconds, a run has half an hour or three of the agreement's waits.
    `watch` sees a run several times a second, and may raise to stop it.
    """

    node: Node
    terms: Agreement
    report: Callable[[str], None]
    deadline: float | None = None
    watch: Callable[[Sync], None] = lambda sync: None
    _stage: str = ""
    _told: float = -math.inf

    def sync(
        self, begin: Callable[[Member, Shards | None], Sync], outside: Shards | None = None
    ) -> Sync | None:
        """Run or resume one sync, then refit. None means that only the refit was left to do.

        `begin` is given the events from `outside` the store if there are any, or else the stored.
        """
        node, sync, began = self.node, None, time.monotonic()
        with self._attempt():
            if node.ledger.unchecked().get(self.terms.federation) == "copy":
                self.report(
                    "This node's folder is a copy. If it is a restored backup, repeat the erasures "
                    "and withdrawals since then."
                )
            while sync is None and not self._lacks_only_refit():
                with suppress(_ErasedError):
                    held = node.holdings(self.terms)
                    events = held.events if outside is None else outside
                    begun = begin(node.member(outside is not None), events)
                    sync = self._carry(begun, began, held.stored.revision.erasures)
            if sync is None or sync.number:
                node.store.keep("federation", self.terms.federation)
                self.report("Refitting the model")
            try:
                node.refit()
            except KinhashError:
                # Whether the events can be fitted must not decide whether the next sync is joined.
                node.store.keep("unfit", self._latest())
                raise
        return sync

    def recover(self, began: float | None = None) -> None:
        """Check the record with all of the members. The deadline counts from `began`, or now."""
        with self._attempt():
            if self.terms.federation in self.node.ledger.unchecked():
                self._carry(self.node.member().recover(self.terms), began or time.monotonic())
            self.node.refit()

    def is_called(self) -> bool:
        """Whether a peer is waiting at a roll call."""
        with suppress(KinhashError):  # The next attempt at a sync reports it.
            return self._client.is_called(Account(self.node.ledger, self.terms).last_run()[0])
        return False

    @cached_property
    def _client(self) -> RelayClient:
        return RelayClient(self.terms, self.node.identity)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Check the ledger's file anew, and leave the outcome for `node status`."""
        with self.node.exclusive(self.terms):
            self.node.ledger.close()
            try:
                yield
            except KinhashError as error:
                with suppress(KinhashError):  # The ledger may be the trouble.
                    note_trouble(self.node.ledger, self.terms, error)
                raise
            note_trouble(self.node.ledger, self.terms, None)

    def _latest(self) -> str:
        return f"{self.terms.federation} {self.node.member().received(self.terms)}"

    def _lacks_only_refit(self) -> bool:
        """Whether the last run was killed after its last message. The peers have left by then."""
        terms, member, fitted = self.terms, self.node.member(), self.node.fitted()
        record, closing = member.record(terms), Account(member.ledger, terms).last_run()[1]
        closed = closing and record[len(record)].state == "finished"
        ours = fitted.agreement in ("", terms.fingerprint, *terms.amends)
        tried = self.node.store.note("unfit", str) == self._latest()
        return bool(closed) and ours and fitted.syncs < member.received(terms) and not tried

    def _carry(self, sync: Sync, began: float, erasures: int | None = None) -> Sync:
        agreed = self.node.ledger.revision()

        def watch(sync: Sync) -> None:
            if erasures not in (None, self.node.store.revision().erasures):
                raise _ErasedError
            if self.node.ledger.revision() != agreed:
                raise KinhashError("the node's agreements have changed meanwhile; sync again")
            stage = f"This node is waiting for {self._client.awaited(sync)} (step: {sync.stage})"
            if stage != self._stage and time.monotonic() > self._told + _QUIET_SECONDS:
                self._stage, self._told = stage, time.monotonic()
                self.report(stage)
            self.watch(sync)

        usual = max(_DEADLINE, 3 * self.terms.wait_seconds)
        self._client.carry(sync, began, usual if self.deadline is None else self.deadline, watch)
        return sync


def recover_all(
    node: Node, written_off: str | None, report: Callable[[str], None], deadline: float | None
) -> list[Agreement]:
    """Catch up in every federation but that of the fingerprint `written_off`. Gives their terms."""
    member = node.member()
    lost = member.agreement(written_off) if written_off else None
    member.ledger.begin_recovery()
    if lost:
        member.write_off(lost)
    behind, began = member.behind(), time.monotonic()
    try:
        for terms in behind:
            Runner(node, terms, report, deadline).recover(began)
    except BusyError as error:
        raise KinhashError(f"{error}. If it is `node run`, it finishes the recovery") from error
    return behind

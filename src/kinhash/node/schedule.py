"""The work of `kinhash node run` beside serving: imports, syncs and answers to roll calls."""

from __future__ import annotations

import logging
import math
import random
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kinhash.data.sqlite import locked
from kinhash.errors import KinhashError
from kinhash.node import monitor
from kinhash.node.config import Feed
from kinhash.node.folder import Node
from kinhash.node.syncing import Runner
from kinhash.node.web import log
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.conversation import HELLO
from kinhash.protocol.periods import DAY, Span

if TYPE_CHECKING:
    from kinhash.federation.sync import Sync

_LOOKS_A_WAIT = 4  # so that a peer's roll call is seen, and the period imported, within the wait
_LONGEST_PAUSE, _GLANCE = 60.0, 0.2
_STOPPING_SECONDS = 60  # for a fit or a round to end; systemd allows 90


class _InterruptedError(Exception):
    """The process is stopping, or a newer period has become due during a roll call."""


@dataclass
class _Backoff:
    """Each failure doubles the pause before the next attempt, up to a day."""

    pause: float = 0.0
    until: float = -math.inf

    def fail(self, first: float) -> None:
        self.pause = min(max(first, 2 * self.pause), DAY)
        self.until = time.monotonic() + self.pause * random.uniform(0.5, 1)

    @property
    def over(self) -> bool:
        return time.monotonic() >= self.until


class Schedule:
    """Only the calendar and the peers decide when it syncs, never the node's data.

    Args:
        node: Its settings and agreements are read anew at each step.
        import_from: Adds one source's events to the node.
    """

    def __init__(self, node: Node, import_from: Callable[[Feed], object]) -> None:
        self._node, self._import_from = node, import_from
        self._stopping = threading.Event()
        self._runner = Runner(node, None, lambda text: log("sync", state=text))
        self._imported = -math.inf  # when the last complete import began
        self._pause = _LONGEST_PAUSE
        self._backoffs: dict[object, _Backoff] = defaultdict(_Backoff)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work in a thread while the block runs, which it does once there is a model to serve.

        SIGTERM ends both. Whatever is cut short is resumed at the next start.
        """
        thread = threading.Thread(target=self._run, daemon=True)
        with locked(self._node.folder / "run.lock", wait=False):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            thread.start()
            try:
                while not self._node.model_path.exists():
                    time.sleep(_GLANCE)
                yield
            finally:
                self._stopping.set()
                thread.join(_STOPPING_SECONDS)
                log("stopped")

    def _run(self) -> None:
        """No failure ends it."""
        while not self._stopping.is_set():
            try:
                self.step()
            except _InterruptedError:
                continue
            except Exception as error:
                log("schedule failed", logging.ERROR, error=error)
            self._stopping.wait(self._pause)

    def step(self) -> None:
        """Do what is due."""
        member = self._node.member()
        agreements = [terms for terms in member.agreements() if terms.period]
        waits = [terms.wait_seconds / _LOOKS_A_WAIT for terms in agreements]
        self._pause = min([_LONGEST_PAUSE, *waits])
        called = [terms for terms in agreements if self._runner.is_called(terms)]
        now = time.time()
        due = {terms: monitor.last_due(terms.period or "", now) for terms in agreements}
        if self._imported > now:  # The clock has been put back.
            self._imported = -math.inf
        if self._imported < max([now - DAY, *map(monitor.due_at, due.values())]):
            self._try("import", lambda: self._import(now))
        if not self._node.model_path.exists():
            self._try("refit", self._node.refit)
        if "recovering" in member.ledger.unchecked().values():
            self._runner.watch = self._check_stopping
            self._try("recovery", self._runner.recover, at_once=bool(called))
            # The peers are now waiting for this node's sync, unless it has yet to recover.
            called, due = agreements, {} if member.behind() else due
        for terms, span in due.items():
            if self._imported >= monitor.due_at(span):
                self._attend(terms, span, terms in called)
        if self._imported == now:  # Last, so that a long fit does not make the node late.
            self._try("refit", self._node.refit)

    def _try(
        self, what: str, work: Callable[[], object], key: object = (), at_once: bool = False
    ) -> None:
        if not (at_once or self._backoffs[what, key].over):
            return
        try:
            work()
        except KinhashError as error:
            log(f"{what} stopped", logging.WARNING, error=error)
            self._backoffs[what, key].fail(self._pause)
        else:
            self._backoffs.pop((what, key), None)

    def _import(self, now: float) -> None:
        node = self._node
        try:
            for source in node.config.sources:
                self._import_from(source)
            node.drop_old()
        except KinhashError as error:
            node.ledger.keep_note(monitor.IMPORT_TROUBLE, str(error))
            raise
        node.ledger.keep_note(monitor.IMPORT_TROUBLE, None)
        self._imported = now
        log("imported", sources=len(node.config.sources))

    def _attend(self, terms: Agreement, span: Span, called: bool) -> None:
        """Sync the periods up to `span` that have had no sync, or else answer a peer's call."""
        ledger, period = self._node.ledger, terms.period or ""
        monitor.note_scheduled(ledger, terms, span)
        offer = monitor.scheduled_offer(ledger, terms, span)
        assert offer is not None
        member = self._node.member()
        if not (member.unfinished(terms) or offer.wants_any(terms, member.record(terms))):
            # A peer whose clock is a little ahead must not be told that this node is not ready.
            soon = monitor.last_due(period, time.time() + terms.wait_seconds) != span
            if soon or not called:
                return

        def watch(sync: Sync) -> None:
            self._check_stopping(sync)
            if sync.stage == HELLO and monitor.last_due(period, time.time()) != span:
                raise _InterruptedError

        def attempt() -> None:
            sync = self._runner.sync(terms, lambda own, events: own.offer(terms, events, offer))
            if sync and sync.left_out:
                raise KinhashError(
                    f"{sync.left_out}; this node gets its totals at the next contact"
                )
            if sync and sync.number:
                log("synced", sync=sync.number, period=str(sync.span), absent=sync.absent)

        self._runner.watch = watch
        self._try("sync", attempt, (terms.fingerprint, span), called)

    def _check_stopping(self, sync: Sync) -> None:
        if self._stopping.is_set():
            raise _InterruptedError

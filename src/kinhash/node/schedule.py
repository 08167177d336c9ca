"""The work of `kinhash node run` beside serving: imports, syncs and answers to roll calls."""

from __future__ import annotations

import logging
import math
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from kinhash.data.sqlite import locked
from kinhash.errors import KinhashError
from kinhash.federation.sync import Sync
from kinhash.node import monitor
from kinhash.node.config import Feed
from kinhash.node.folder import Node
from kinhash.node.syncing import Runner
from kinhash.node.web import log, log_warnings
from kinhash.protocol.conversation import HELLO
from kinhash.protocol.periods import DAY
from kinhash.protocol.record import open_sync
from kinhash.protocol.statements import Offer

_LOOKS_A_WAIT = 4  # so that a period is imported, and a peer's roll call seen, within the wait
_LONGEST_PAUSE, _GLANCE = 60.0, 0.2
_STOPPING_SECONDS = 60  # for a fit or a round to end; systemd allows 90


class _InterruptedError(Exception):
    """The process is stopping, or a newer period has become due during a roll call."""


class Schedule:
    """Only the calendar and the peers decide when it syncs, never the node's data.

    The imports have a thread, and so has each federation, so that a long wait in one does not make
    the node late for another. The node's settings and agreements are read anew at each step.
    """

    def __init__(self, node: Node, import_from: Callable[[Feed], object]) -> None:
        self._node, self._import_from = node, import_from
        self._stopping = threading.Event()
        self._alarms: list[threading.Event] = []  # one for each thread, to end its pause
        self._threads: dict[str, threading.Thread] = {}
        self._runners: dict[str, Runner] = {}  # by fingerprint
        self._backoffs: dict[object, tuple[float, float]] = {}  # the last pause, and its end
        self._imported = -math.inf  # when the last complete import began
        self._pause = _LONGEST_PAUSE

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work while the block runs, which it does once there is a model to serve.

        SIGTERM ends both. Whatever is cut short is resumed at the next start.
        """
        with locked(self._node.folder / "run.lock", wait=False):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            log_warnings()
            try:
                self._repeat("imports", self.import_if_due)
                self._repeat("agreements", self._follow_agreements)
                if not self._node.model_path.exists():
                    log("waiting", state="The server starts once events have been imported")
                while not self._node.model_path.exists():
                    time.sleep(_GLANCE)
                yield
            finally:
                self._stopping.set()
                self._wake()
                end = time.monotonic() + _STOPPING_SECONDS
                for thread in list(self._threads.values()):
                    thread.join(end - time.monotonic())
                log("stopped")

    def _repeat(self, name: str, step: Callable[[], None]) -> None:
        """Start a thread that repeats a step, unless it has one. No failure ends it."""
        if name in self._threads:
            return
        self._alarms.append(alarm := threading.Event())

        def steps() -> None:
            while not self._stopping.is_set():
                self._try(name, step, at_once=True)
                if alarm.wait(self._pause):
                    alarm.clear()

        (thread := threading.Thread(target=steps, daemon=True)).start()
        self._threads[name] = thread

    def _wake(self) -> None:
        """End every pause, since an import or a sync may have made the next sync possible."""
        for alarm in self._alarms:
            alarm.set()

    def _try(
        self, what: str, work: Callable[[], object], key: object = (), at_once: bool = False
    ) -> None:
        """Each failure doubles the pause before the next attempt, up to a day."""
        pause, until = self._backoffs.get((what, key), (self._pause / 2, -math.inf))
        if time.monotonic() < until and not at_once:
            return
        try:
            work()
        except _InterruptedError:
            return
        except Exception as error:
            log(f"{what} stopped", logging.WARNING, error=error)
            pause = min(2 * pause, DAY)
            self._backoffs[what, key] = pause, time.monotonic() + pause * random.uniform(0.5, 1)
        else:
            self._backoffs.pop((what, key), None)

    def _follow_agreements(self) -> None:
        for terms in self._node.ledger.latest_agreements():
            self._pause = min(self._pause, terms.wait_seconds / _LOOKS_A_WAIT)
            self._repeat(f"federation {terms.federation}", partial(self.attend, terms.federation))

    def import_if_due(self) -> None:
        """Import daily and when a period's sync is due, and refit."""
        now, periods = time.time(), {terms.period for terms in self._node.member().agreements()}
        due = [monitor.due_at(monitor.last_due(period, now)) for period in periods if period]
        if not max([now - DAY, *due]) <= self._imported <= now:  # A clock may be put back.
            self._try("import", partial(self._import, now))
        if self._imported == now or not self._node.model_path.exists():
            self._try("refit", self._node.refit)

    def _import(self, now: float) -> None:
        node = self._node
        try:
            for source in node.config.sources:
                self._import_from(source)
            node.drop_old()
        except KinhashError as error:
            node.ledger.keep_note(monitor.IMPORT_TROUBLE, f"the last import failed: {error}")
            raise
        node.ledger.keep_note(monitor.IMPORT_TROUBLE, None)
        self._imported = now
        log("imported", sources=len(node.config.sources))
        self._wake()

    def attend(self, federation: str) -> None:
        """Finish a recovery, and sync the periods that have had no sync or answer a peer's call."""
        ledger = self._node.ledger
        terms = {one.federation: one for one in ledger.latest_agreements()}[federation]
        runner = Runner(self._node, terms, lambda text: log("sync", state=text))
        runner = self._runners.setdefault(terms.fingerprint, runner)
        if recovering := ledger.unchecked().get(federation) == "recovering":
            runner.watch = self._check_stopping
            self._try("recovery", runner.recover, terms.fingerprint, runner.is_called())
        if not terms.period or federation in ledger.withdrawn():
            return
        span = monitor.last_due(terms.period, now := time.time())
        offer = monitor.offer_up_to(ledger, terms, span)
        imported = monitor.due_at(span) <= self._imported <= now
        if not imported or "recovering" in ledger.unchecked().values():
            return
        called = runner.is_called() or recovering  # The peers wait for a sync after a recovery.
        # A peer whose clock is a little ahead must not be told that this node is not ready.
        soon = monitor.last_due(terms.period, now + terms.wait_seconds) != span
        record = ledger.record(federation)
        if open_sync(record) or offer.wants_any(terms, record) or (called and not soon):
            self._try("sync", partial(self._sync, runner, offer), (terms.fingerprint, span), called)

    def _sync(self, runner: Runner, offer: Offer) -> None:
        terms = runner.terms

        def watch(sync: Sync) -> None:
            self._check_stopping(sync)
            due = monitor.last_due(terms.period or "", time.time())
            if sync.stage == HELLO and due != offer.last:
                raise _InterruptedError

        runner.watch = watch
        sync = runner.sync(lambda member, events: member.offer(terms, events, offer))
        if sync and sync.left_out:
            raise KinhashError(f"{sync.left_out}; this node gets its totals at the next contact")
        if sync and sync.number:
            log("synced", sync=sync.number, period=str(sync.span), absent=sync.absent)
            self._wake()

    def _check_stopping(self, sync: Sync) -> None:
        if self._stopping.is_set():
            raise _InterruptedError

"""A member's sync, from messages to messages. Whoever drives it carries the bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from kinhash.errors import KinhashError
from kinhash.federation.account import Account
from kinhash.federation.opening import HELLO, check_trusted, open_run
from kinhash.federation.sending import Opened, Sending, Summed
from kinhash.federation.shareable import Shareable
from kinhash.privacy.keys import Identity
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.messages import EVERYONE, Message
from kinhash.protocol.periods import Span
from kinhash.protocol.record import (
    RELEASE,
    Hello,
    Record,
    SyncRecord,
    common_span,
    next_budget,
    open_sync,
)


class Sync:
    """Takes a member through one sync, or through recovery. `Member` makes them.

    Post what `start` returns. Then, until `done`, hand `receive` the messages for this member and
    for everyone, its own included, and post what it returns. Old messages do no harm.

    A member that starts, or restarts after a crash, opens a run with a higher number. The others
    drop theirs and join it. A run has new keys throughout and goes on from the ledgers.

    Attributes:
        done: Whether every member has confirmed that it holds every total.
        number: The sync's number, once the members have agreed on it.
        span: The period that it covers.
        sending: This member's rounds in the latest run.
        watch: Is shown each new total and each of a paper's messages. `simulate` sets it.
    """

    def __init__(
        self,
        account: Account,
        identity: Identity,
        shareable: Callable[[Span], Shareable],
        span: Span,
        clock: Callable[[], float],
        noise_key: Callable[[], bytes],
        recovering: bool = False,
    ) -> None:
        self._account, self._identity, self._shareable = account, identity, cache(shareable)
        self._terms, self._wanted, self._recovering = account.terms, span, recovering
        self._clock, self._noise_key = clock, noise_key
        self.done, self.number, self.span = False, 0, span
        self.sending: Sending | None = None
        self.watch: Callable[[Summed | Opened], None] = lambda seen: None
        self._hello: bytes | None = None
        self._shareable(span)  # Refuses events of another kind before anything is said.

    @property
    def stage(self) -> str:
        """The step that this member has come to, such as "round 2 ready"."""
        return self._talk.step

    @property
    def waiting_for(self) -> list[str]:
        """The members whose message for that step is missing."""
        return sorted(self._talk.waiting_for)

    @property
    def summary(self) -> dict[str, int]:
        """For the operator: how many `users` took part, and how many values were `clamped`."""
        record = self._account.record().get(self.number)
        if record is None:
            return {"users": 0, "clamped": 0}
        clamped = self._shareable(record.span).survey.clamped
        return {"users": self._account.cohort_size(self.number), "clamped": clamped}

    def start(self) -> list[bytes]:
        """This member's first messages."""
        run, closing = self._account.last_run()
        record = self._account.record()
        number = open_sync(record)
        if closing and number and not self._recovering:
            # The others may have left. If so, their confirmations are waiting at the relay.
            self.number, self.span = number, record[number].span
            self._talk = Conversation(self._terms, self._identity, run)
            self._talk.context = closing
            self._steps = self._close()
            self._advance()
        else:
            self._begin(run + 1)
        return self._flush()

    def receive(self, messages: Iterable[bytes | Message]) -> list[bytes]:
        """Take messages in the order in which they were posted, and return the answers."""
        for given in messages:
            if self.done:
                break
            message = given if isinstance(given, Message) else Message.read(given)
            if message.run < self._talk.run:
                continue
            self._check(message)
            if message.sender == self._talk.name and not self._said_here(message):
                self._begin(message.run + 1)  # From before a restored backup: its keys are gone.
                continue
            if message.run > self._talk.run:
                self._begin(message.run)
            self._talk.deliver(message)
            if message.step == self._talk.step:
                self._advance()
        return self._flush()

    def _check(self, message: Message) -> None:
        if message.agreement != self._terms.fingerprint:
            raise KinhashError(
                "the relay delivered a message of another agreement; check the relay"
            )
        if message.sender not in self._terms.members:
            raise KinhashError(f"a message comes from {message.sender!r}, who is not a member")
        message.check(self._terms.members[message.sender])
        if message.recipient not in (EVERYONE, self._talk.name):
            raise KinhashError(
                f"the relay delivered a message meant for {message.recipient!r}; check the relay"
            )

    def _said_here(self, own: Message) -> bool:
        if own.run != self._talk.run:
            return False
        return own.step != HELLO or self._hello in (None, own.raw)

    def _begin(self, run: int) -> None:
        self._account.note_run(run)
        self._talk = Conversation(self._terms, self._identity, run)
        self._steps = self._run()
        self._advance()
        self._hello = self._talk.outbox[0]

    def _advance(self) -> None:
        try:
            next(self._steps)
        except StopIteration as stop:
            if not stop.value:  # The steps had already ended, with an error.
                raise KinhashError("this sync has stopped; start it again") from None
            self.done = True

    def _flush(self) -> list[bytes]:
        messages, self._talk.outbox = self._talk.outbox, []
        return messages

    def _run(self) -> Steps[bool]:
        account, talk = self._account, self._talk
        own = Hello(
            release=RELEASE,
            record=account.record(),
            span=self._wanted,
            now=self._clock(),
            recovering=self._recovering,
        )
        hellos, public = yield from open_run(talk, account, own)
        if self._recovering:
            account.note_checked()
            return True
        check_trusted(account.ledger)
        if absent := [name for name, hello in hellos.items() if hello.recovering]:
            yield from talk.hear("recovery", absent)  # Their next sync opens a new run.

        self.number = open_sync(public) or len(public) + 1
        planned = self._planned(hellos, public)
        self.span = planned.span
        self.sending = Sending(
            talk,
            account,
            self.number,
            planned,
            self._shareable(planned.span),
            self._identity,
            self._noise_key,
            self.watch,
        )
        if self._terms.privacy == "paper":
            yield from self.sending.published()
        else:
            views = [hello.record.get(self.number) for hello in hellos.values()]
            yield from self.sending.sums(min(view.totals if view else 0 for view in views))
        account.note_run(talk.run, closing=talk.context)
        return (yield from self._close())

    def _planned(self, hellos: dict[str, Hello], public: Record) -> SyncRecord:
        """The sync that was left open, or else a new one."""
        terms, now = self._terms, max(hello.now for hello in hellos.values())
        if self.number in public:
            return public[self.number].changed(at=max(now, public[self.number].at))
        span = common_span(hellos)
        return SyncRecord(
            agreement=terms.fingerprint,
            members=tuple(terms.members),
            colluders=terms.tolerated,
            span=span,
            budget=next_budget(terms, public, span),
            at=now,
        )

    def _close(self) -> Steps[bool]:
        """Nobody leaves until all hold the last total, since a retry would need every member."""
        yield from self._talk.roll_call("done")
        self._account.end(self.number, "finished")
        return True

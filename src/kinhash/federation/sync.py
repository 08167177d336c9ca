"""A member's sync, from messages to messages. Whoever drives it carries the bytes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import GEN_CLOSED, getgeneratorstate
from itertools import pairwise

from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account
from kinhash.federation.opening import open_run
from kinhash.federation.participants import Participants
from kinhash.federation.sending import Opened, Sending, SummedRound
from kinhash.federation.shareable import Supply
from kinhash.privacy.keys import Identity
from kinhash.protocol.conversation import HELLO, ROSTER, Conversation, Steps
from kinhash.protocol.messages import EVERYONE, Message
from kinhash.protocol.periods import Span
from kinhash.protocol.record import Record, SyncRecord, open_sync
from kinhash.protocol.statements import Offer, check_releases, greeting, new_sync

_CONTEXT_BYTES = 32


@dataclass(eq=False)
class Sync:
    """Takes a member through one sync, or without an offer, through recovery. `Member` makes them.

    Post what `start` returns. Then, until `done`, hand `receive` the messages for this member and
    for everyone, its own included, call `tick`, and post what they return. Old messages do no harm.

    A member that starts, or restarts after a crash, opens a run with a higher number. The others
    drop theirs and join it. A run has new keys throughout and goes on from the ledgers.
    """

    _account: Account
    _identity: Identity
    _supply: Supply
    _offer: Offer | None
    _clock: Callable[[], float]
    _noise_key: Callable[[], bytes]

    def __post_init__(self) -> None:
        self._terms = self._account.terms
        self.done = False  # The run has ended for this member, which holds every common total.
        self.number, self.span = 0, Span()  # The number is 0 if this member takes part in no sync.
        self.left_out: str | None = None  # why the others sync without this member, if they do
        self.sending: Sending | None = None  # this member's rounds in the latest run
        # `simulate` sets it, to be shown each new total and each of a paper's messages.
        self.watch: Callable[[SummedRound | Opened], None] = lambda seen: None
        self._hello: bytes | None = None
        self._awaited: object = None  # what it was waiting for at the last `tick`
        self.next_tick = math.inf  # when `tick` will act, unless a message comes first

    @property
    def stage(self) -> str:
        """The step that this member has come to, such as "round 2 ready"."""
        return self._talk.step

    @property
    def waiting_for(self) -> list[str]:
        """The members whose message for that step is missing."""
        return sorted(self._talk.waiting_for)

    @property
    def absent(self) -> list[str]:
        """The agreement's members who take no part."""
        return [name for name in self._terms.members if name not in self._talk.present]

    @property
    def summary(self) -> dict[str, int]:
        """For the operator: how many `users` took part, and how many values were `clamped`."""
        cohort = self._account.cohort(self.number)
        if self.sending is None or cohort is None or cohort.tags is None:
            return {"users": 0, "clamped": 0}
        survey = self.sending.participants.shareable.survey
        return {"users": len(cohort.tags), "clamped": survey.clamped}

    def start(self) -> list[bytes]:
        """This member's first messages."""
        run, closing = self._account.last_run()
        record = self._account.record()
        if closing and (number := open_sync(record)) and not self._account.ledger.unchecked():
            # The others may have left. If so, their signatures are waiting at the relay.
            self._talk = talk = Conversation(self._terms, self._identity, run)
            talk.present, talk.context = list(record[number].members), closing[:_CONTEXT_BYTES]
            talk.salt = closing[_CONTEXT_BYTES:]
            self._steps = self._take_part(number, record[number]).close()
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
            if message.sender == self._talk.name and not self._sent_here(message):
                self._begin(message.run + 1)  # From before a restored backup: its keys are gone.
                continue
            if message.run > self._talk.run:
                self._begin(message.run)
            self._talk.deliver(message)
            if message.step in (self._talk.step, ROSTER):
                self._advance()
        return self._flush()

    def tick(self, now: float) -> list[bytes]:
        """Act on the agreement's `wait`, given the time on a clock that never jumps.

        Once a quorum has answered the roll call and waited that long, it goes ahead. After as long
        a silence at a later step, the member opens a new run, with a new roll call.
        """
        talk, terms = self._talk, self._terms
        is_opening = talk.step == HELLO
        # Each message starts the wait anew, but for a greeting once there is a quorum.
        awaited = talk.run, talk.step, 0 if is_opening else len(talk.waiting_for)
        lacks_quorum = is_opening and len(talk.answered) < terms.needed
        if self.done or terms.needed == len(terms.members) or lacks_quorum:
            self._awaited, self.next_tick = None, math.inf
        elif awaited != self._awaited:
            self._awaited, self.next_tick = awaited, now + terms.wait_seconds
        elif now >= self.next_tick:
            self.next_tick = now + terms.wait_seconds
            if is_opening:
                talk.propose_roster()
            else:
                self._begin(talk.run + 1)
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

    def _sent_here(self, own: Message) -> bool:
        if own.run != self._talk.run:
            return False
        return own.step != HELLO or self._hello in (None, own.raw)

    def _begin(self, run: int) -> None:
        self._account.note_run(run)
        self._talk = Conversation(self._terms, self._identity, run)
        self.number, self.sending = 0, None
        self._steps = self._run()
        self._advance()
        self._hello = self._talk.outbox[0]

    def _advance(self) -> None:
        if getgeneratorstate(self._steps) == GEN_CLOSED:  # by an error
            raise KinhashError("this sync has stopped; start it again")
        try:
            next(self._steps)
        except StopIteration:
            self.done = self._talk.name in self._talk.present
            if not self.done:  # The roll call ended without this member.
                self._begin(self._talk.run + 1)

    def _flush(self) -> list[bytes]:
        messages, self._talk.outbox = self._talk.outbox, []
        return messages

    def _run(self) -> Steps[None]:
        account, talk, terms = self._account, self._talk, self._terms
        if not (greetings := (yield from talk.attend(greeting()))):
            return
        check_releases(greetings)
        opening = yield from open_run(talk, account, self._offer, self._clock())
        public, offers = opening.public, opening.offers
        resumed = open_sync(public)
        if self._offer is None or not (resumed or self._offer.wants_any(terms, public)):
            return
        if recovering := [name for name in opening.able if name not in offers]:
            yield from talk.collect("recovery", recovering)  # Their next sync opens a new run.
        if not opening.everyone and self._changes_parties(public):
            raise KinhashError(
                "the first sync after a change of members, keys or quorum needs every member; "
                f"sync again when {', '.join(self.absent)} have accepted {terms.fingerprint[:16]}"
            )

        planned = public[resumed] if resumed else new_sync(terms, talk.run, offers, public)
        if talk.name not in planned.members:
            why = "began before this node answered" if resumed else "is not the one it asked for"
            self.span, self.left_out = planned.span, f"the others' sync ({planned.span}) {why}"
            return
        talk.narrow(planned.members)
        sending = self._take_part(resumed or len(public) + 1, planned)
        if terms.privacy == "paper":
            yield from sending.published()
        else:
            held = opening.totals_held(self.number, planned)
            yield from sending.sums(settled=min(held[name] for name in planned.members))

    def _take_part(self, number: int, planned: SyncRecord) -> Sending:
        account, self.number, self.span = self._account, number, planned.span
        participants = Participants(
            account, self._identity, self._supply, number, self.span, self._clock()
        )
        self.sending = Sending(
            self._talk, account, number, planned, participants, self._noise_key, self.watch
        )
        return self.sending

    def _changes_parties(self, public: Record) -> bool:
        """Whether a quorum under this agreement might miss one under the last that was used."""
        terms, used = self._terms, {sync.agreement for sync in public.values() if sync.sent}
        chain = [*terms.amends, terms.fingerprint]
        since = max((at for at, fingerprint in enumerate(chain) if fingerprint in used), default=0)
        held = self._account.agreements()
        return not all(
            earlier in held and later in held and held[later].keeps_parties(held[earlier])
            for earlier, later in pairwise(chain[since:])
        )

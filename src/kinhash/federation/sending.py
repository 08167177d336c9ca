"""What a member sends in a sync: noisy or exact sums, or a paper's messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Shards, fingerprints
from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.account import INTEGER, Account
from kinhash.federation.shareable import Shareable
from kinhash.federation.sync_plan import SyncPlan
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import serial_blas
from kinhash.privacy.keys import Identity, digest
from kinhash.privacy.noise import Noise
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import SyncRecord
from kinhash.protocol.summing import secure_total
from kinhash.rounds.parts import Round

# SQLite holds a value of up to a billion bytes.
LONGEST_VECTOR = 100_000_000

_ROWS_GONE = "rows in its earlier exact sums have been erased or changed since"
_CHECKSUM_BYTES = 8


@dataclass(frozen=True, eq=False)
class Summed:
    """One round as a member saw it."""

    index: int
    round: Round
    noise: Noise
    vector: Ints  # what this member put in, noise included
    total: Ints


class Opened(NamedTuple):
    """A message of a paper's protocol, as its recipient read it."""

    step: str
    sender: str
    contents: bytes


def price(terms: Agreement, round_: Round, budget: int) -> tuple[int, Noise]:
    """What a round costs out of a sync's budget, and the noise that keeps it to that."""
    members, colluders = len(terms.members), terms.tolerated
    if terms.privacy != "dp":
        return 0, Noise(0, members, colluders)
    cost = max(1, int(round_.share * budget))
    return cost, Noise.sized(round_.bound, cost, members, colluders)


@dataclass(eq=False)
class Sending:
    """One member's way through the rounds of one sync, within one run."""

    talk: Conversation
    account: Account
    number: int
    planned: SyncRecord
    shareable: Shareable
    identity: Identity
    noise_key: Callable[[], bytes]
    watch: Callable[[Summed | Opened], None]

    @cached_property
    def events(self) -> Shards:
        """Those of the users who take part. Rounds share this object, and may keep work on it."""
        account, number, privacy = self.account, self.number, self.talk.terms.privacy
        # A row that changed before a retry would show in the difference of two exact sums.
        retry = privacy == "aggregate" and account.plan(number, 0) is not None
        pinned = account.pinned(number) if retry else None
        if pinned and len(pinned) != _CHECKSUM_BYTES:
            return unpack(Interactions, pinned)
        survey = self.shareable.survey
        tags = self.identity.tags(survey.users.texts)
        chosen = account.enrol(number, self.planned, survey, tags)
        if privacy == "paper":
            return self.shareable.of(chosen)
        # Later events stay out, so that after a restore their users are known to be uncharged.
        events = self.shareable.of(chosen, until=account.enrolled_at(number))
        if retry and pinned != _checksum(events):
            raise self._abandon(_ROWS_GONE)
        if privacy == "aggregate" and not retry:
            packed = _nameless(events) or _checksum(events)
            with account.ledger.transaction():
                # A user may have been erased meanwhile, and then must not be pinned.
                if np.array_equal(chosen, account.enrol(number, self.planned, survey, tags)):
                    account.pin(number, packed)
        return events

    def sums(self, settled: int) -> Steps[None]:
        """Every round of the plan. The first `settled` have totals that all members hold."""
        talk, account, number = self.talk, self.account, self.number
        plan = SyncPlan(talk.terms, account.prior("shared", before=number), number)
        history = digest(talk.terms.fingerprint, str(number), *account.digests(before=number))
        index = 0
        while (round_ := plan.round) is not None:
            cost, noise = price(talk.terms, round_, self.planned.budget)
            history = digest(history, *_facts(round_), f"{cost} {noise}")
            talk.bind(history)
            if account.plan(number, index) not in (None, history):
                raise self._abandon("its plan is no longer the one that was begun")
            known = account.total(number, index)
            if known is not None and index < settled:
                # Only the plan needs this round again, and of the member's part only the census.
                vector, total = np.zeros_like(known) if index else account.vector(number, 0), known
            else:
                vector, total = yield from self._sum(index, round_, cost, noise, history)
            if known is not None and not np.array_equal(known, total):
                raise self._abandon("a round gave another total when it was repeated")
            with serial_blas():
                releases = plan.advance(total, noise.variance, vector, noise.own_variance)
            if known is None:
                account.keep(number, index, total, *releases)
                self.watch(Summed(index, round_, noise, vector, total))
            history = digest(history, account.digest(number, index))
            index += 1
        talk.bind(history)

    def _sum(
        self, index: int, round_: Round, cost: int, noise: Noise, plan: bytes
    ) -> Steps[tuple[Ints, Ints]]:
        """One attempt at a round. Returns this member's noisy vector, and the total."""
        talk, account, number = self.talk, self.account, self.number
        label, names = f"round {index + 1}", list(talk.terms.members)
        if round_.size > LONGEST_VECTOR:
            raise self._abandon(f"a round has over {LONGEST_VECTOR:,} sums")
        yield from talk.new_keys(f"{label} roll call")

        if account.plan(number, index) is None:
            vector = round_.contribution(self.events) + noise.draw(round_.size, self.noise_key())
            if round_.exact and not account.is_pinned(number):
                raise self._abandon(_ROWS_GONE)
            kind, parts = "noisy" if noise.rate else "exact", [part.name for part in round_.parts]
            contents = f"{round_.size:,} {kind} sums over users ({', '.join(parts)})"
            self._charge(index, cost, plan, vector, contents)
        vector = account.vector(number, index)  # What leaves is always what the ledger holds.
        if len(vector) != round_.size:
            raise self._abandon("a member asks to repeat a round that all had finished")

        yield from talk.roll_call(f"{label} ready")
        account.note_sent(number, index, self.planned.at)
        collector = names[(number + index) % len(names)]
        return vector, (yield from secure_total(talk, label, vector, collector))

    def _charge(self, index: int, cost: int, plan: bytes, vector: Ints, contents: str) -> None:
        at, latest = self.planned.at, self.shareable.survey.latest
        self.account.charge(self.number, index, cost, plan, vector, at, latest, contents)

    def _abandon(self, why: str) -> KinhashError:
        self.account.abandon()
        return KinhashError(
            f"sync {self.number} is abandoned, because {why}. Its charges stay; sync again to "
            "spend what is left"
        )

    def published(self) -> Steps[None]:
        """A paper's protocol, with each message sealed for its recipient."""
        from kinhash.algorithms.neighbours import published

        talk, account, events = self.talk, self.account, self.events
        if not isinstance(events, Interactions):
            raise KinhashError("the papers' protocols need the events in memory, not in partitions")
        if account.plan(self.number, 0) is None:
            self._charge(
                0, 0, b"", np.empty(0), "each user's hash, and the rows that peers asked for"
            )
        yield from talk.roll_call("ready")
        account.note_sent(self.number, 0, self.planned.at)
        packed = account.outcome()[1]
        memory = None if packed is None else unpack(published.Memory, packed)
        steps = published.sync(talk.terms, talk.name, list(talk.terms.members), events, memory)
        heard: dict[str, bytes] | None = None
        while True:
            try:
                with serial_blas():
                    step = next(steps) if heard is None else steps.send(heard)
            except StopIteration as stop:
                account.keep_outcome(pack(stop.value.neighbours), pack(stop.value.memory))
                return
            for peer in talk.others:
                talk.whisper(f"paper {step.name}", step.payload_for(peer), to=peer)
            heard = yield from talk.hear_whispers(f"paper {step.name}", talk.others)
            for sender, contents in heard.items():
                self.watch(Opened(step.name, sender, contents))


def _nameless(events: Shards) -> bytes:
    """Events with their users numbered and their times left out. Empty if they cannot be kept."""
    if not isinstance(events, Interactions):
        return b""
    packed = pack(replace(events, users=Ids(np.arange(len(events.users))), time=None))
    return packed if len(packed) <= LONGEST_VECTOR * INTEGER.itemsize else b""


def _checksum(events: Shards) -> bytes:
    """Stands in for events that cannot be kept. It does not depend on how they are divided."""
    return (sum(events.map(_summed_fingerprints)) % 2**64).to_bytes(_CHECKSUM_BYTES)


def _summed_fingerprints(part: Interactions) -> int:
    return int(fingerprints(part).sum())


def _facts(round_: Round) -> list[str | bytes]:
    """What members must have planned alike for their vectors to add up."""
    facts: list[str | bytes] = [f"{round_.name} {round_.size} {round_.bound}"]
    for part in round_.parts:
        facts.append(f"{part.name} {part.rows} {part.width} {round_.unit(part)}")
        if part.items is not None:
            facts.append(part.items.astype(INTEGER).tobytes())
        if part.cells is not None:
            facts.append(part.cells.tobytes())
    return facts

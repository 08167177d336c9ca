"""What a member sends in a sync: noisy or exact sums, or a paper's messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kinhash.collaboration.account import INTEGER, Account
from kinhash.collaboration.shareable import Shareable
from kinhash.compute import serial_blas
from kinhash.data.arrays import Array, Ints, Mask
from kinhash.data.interactions import Interactions, Shards
from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.privacy.keys import digest
from kinhash.privacy.noise import Noise
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import SyncRecord
from kinhash.protocol.rounds import Round
from kinhash.protocol.summing import secure_total
from kinhash.protocol.sync_plan import SyncPlan

# SQLite holds a value of up to a billion bytes.
LONGEST_VECTOR = 100_000_000


@dataclass(frozen=True, eq=False)
class Summed:
    """One round as a member saw it."""

    round: Round
    noise: Noise
    vector: Ints  # what this member put in, noise included
    total: Ints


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
    tags: Array  # of the survey's users
    noise_key: Callable[[], bytes]
    summed: list[Summed] = field(default_factory=list)
    opened: list[tuple[str, str, bytes]] = field(default_factory=list)  # step, sender, contents

    @cached_property
    def cohort(self) -> Mask:
        """Which of the survey's users take part."""
        return self.account.enrol(self.number, self.planned, self.shareable.survey, self.tags)

    @cached_property
    def events(self) -> Shards:
        """Their events. Every round gets the same object, and may keep its work on it."""
        return self.shareable.of(self.cohort)

    def sums(self, settled: int) -> Steps[None]:
        """Every round of the plan. The first `settled` have totals that all members hold."""
        talk, account, number = self.talk, self.account, self.number
        plan = SyncPlan(talk.terms, account.prior("shared", before=number), number)
        history = digest(talk.terms.fingerprint, str(number), *account.digests(before=number))
        while (round_ := plan.round) is not None:
            index = len(self.summed)
            cost, noise = price(talk.terms, round_, self.planned.budget)
            history = digest(history, *_facts(round_), f"{cost} {noise}")
            talk.bind(history)
            stored, known = account.vector(number, index), account.total(number, index)
            if stored and stored[0] != history:
                raise self._abandon("its plan is no longer the one that was begun")
            if stored and known is not None and index < settled:
                vector, total = stored[1], known
            else:
                label = f"round {index + 1}"
                yield from talk.new_keys(f"{label} roll call")
                vector = stored[1] if stored else self._charged(round_, cost, noise, history)
                yield from talk.roll_call(f"{label} ready")
                account.note_sent(number, index, self.planned.at)
                names = list(talk.terms.members)
                collector = names[(number + index) % len(names)]
                total = yield from secure_total(talk, label, vector, collector)
            if known is not None and not np.array_equal(known, total):
                raise self._abandon("a round gave another total when it was repeated")
            with serial_blas():
                releases = plan.advance(total, noise.variance, vector, noise.own_variance)
            if known is None:
                account.keep(number, index, total, *releases)
            history = digest(history, np.ascontiguousarray(total, INTEGER).data)
            self.summed.append(Summed(round_, noise, vector, total))
        talk.bind(history)

    def _charged(self, round_: Round, cost: int, noise: Noise, plan: bytes) -> Ints:
        """Make the vector that leaves. Nothing can read it before it is stored with its charge."""
        if round_.size > LONGEST_VECTOR:
            raise self._abandon(
                f"a round has over {LONGEST_VECTOR:,} sums; use a smaller catalogue"
            )
        vector = round_.contribution(self.events) + noise.draw(round_.size, self.noise_key())
        names = ", ".join(part.name for part in round_.parts)
        kind = "noisy" if noise.rate else "exact"
        self._charge(cost, plan, vector, f"{round_.size:,} {kind} sums over users ({names})")
        return vector

    def _charge(self, cost: int, plan: bytes, vector: Ints, contents: str) -> None:
        at, latest = self.planned.at, self.shareable.survey.latest
        self.account.charge(self.number, len(self.summed), cost, plan, vector, at, latest, contents)

    def _abandon(self, why: str) -> KinhashError:
        self.account.end(self.number, "abandoned")
        return KinhashError(
            f"sync {self.number} is abandoned, because {why}. Its charges stay; sync again to "
            "spend what is left"
        )

    def published(self) -> Steps[None]:
        """A paper's protocol, with each message sealed for its recipient."""
        from kinhash.protocol import published

        talk, account, events = self.talk, self.account, self.events
        if not isinstance(events, Interactions):
            raise KinhashError("the papers' protocols need the events in memory, not in partitions")
        if account.vector(self.number, 0) is None:
            self._charge(0, b"", np.empty(0), "each user's hash, and the rows that peers asked for")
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
            self.opened += [(step.name, sender, plain) for sender, plain in heard.items()]


def _facts(round_: Round) -> list[str | bytes]:
    """What members must have planned alike for their vectors to add up."""
    facts: list[str | bytes] = [f"{round_.name} {round_.size} {round_.bound}"]
    for part in round_.parts:
        facts.append(f"{part.name} {part.rows} {part.width} {round_._unit(part)}")
        if part.items is not None:
            facts.append(part.items.astype(INTEGER).tobytes())
    return facts

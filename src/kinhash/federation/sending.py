"""What a member sends in a sync: noisy or exact sums, or a paper's messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from kinhash.data.interactions import Interactions
from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.entrants import ROWS_GONE, Entrants, abandoned
from kinhash.federation.ledger import Account
from kinhash.federation.plausibility import is_possible
from kinhash.federation.sync_plan import SyncPlan
from kinhash.federation.totals import PURPOSE, releases_in, statement
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import serial_blas
from kinhash.privacy.keys import digest, signed
from kinhash.privacy.noise import Noise
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import Receipt, SyncRecord
from kinhash.protocol.statements import ActionNeededError
from kinhash.protocol.summing import secure_total
from kinhash.rounds.parts import Round
from kinhash.rounds.releases import StoredRelease
from kinhash.rounds.terms import Dates

# SQLite holds a value of up to a billion bytes.
LONGEST_VECTOR = 100_000_000
SPOILED = (
    "a total was set aside, since no set of users could give it. Its charges stay. A member's "
    "vector was corrupt, and nothing shows whose: have all members check their nodes"
)

_ID_BYTES = 32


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


def price(round_: Round, sync: SyncRecord) -> tuple[int, Noise]:
    """What a round costs out of a sync's budget, and the noise that keeps it to that."""
    if blur := round_.blur:  # "aggregate" charges nothing, but blurs counts of pairs.
        return 0, Noise.sized(*blur, len(sync.members), sync.colluders)
    if not sync.budget:
        return 0, Noise(0, len(sync.members), sync.colluders)
    cost = max(1, int(round_.share * sync.budget))
    return cost, Noise.sized(round_.bound, cost, len(sync.members), sync.colluders)


@dataclass(eq=False)
class Sending:
    """One member's way through the rounds of one sync, within one run."""

    talk: Conversation
    account: Account
    number: int
    planned: SyncRecord
    entrants: Entrants
    noise_key: Callable[[], bytes]
    watch: Callable[[Summed | Opened], None]

    def sums(self, settled: int) -> Steps[None]:
        """Every round of the plan. All members hold the first `settled` totals, signed."""
        talk, account, number = self.talk, self.account, self.number
        dates = Dates(self.planned.span.start, self.planned.until)
        plan = SyncPlan(talk.terms, account.prior("shared", number), number, dates)
        earlier = {n: sync for n, sync in account.record().items() if n < number}
        history = digest(self.planned.plan, str(number), *account.digests(earlier))
        index = 0
        while (round_ := plan.round) is not None:
            cost, noise = price(round_, self.planned)
            history = digest(history, *round_.facts(), f"{cost} {noise}")
            talk.bind(history)
            if account.plan(number, index) not in (None, history):
                raise abandoned(account, "its plan is no longer the one that was begun")
            known = account.total(number, index)
            if known is not None and index < settled:
                # Only the plan needs this round again, and of the member's part only the census.
                vector, total = np.zeros_like(known) if index else account.vector(number, 0), known
            else:
                vector, total = yield from self._sum(index, round_, cost, noise, history)
            if known is not None and not np.array_equal(known, total):
                raise abandoned(account, "a round gave another total when it was repeated")
            if not is_possible(round_, total, noise, plan.users):
                account.end(number, "spoiled")
                yield from talk.roll_call(f"round {index + 1} set aside")
                raise ActionNeededError(f"sync {number} has ended: {SPOILED}")
            with serial_blas():
                shared, others = plan.advance(total, noise.variance, vector, noise.own_variance)
            if known is None:
                account.keep(number, index, total, shared, others)
                self.watch(Summed(index, round_, noise, vector, total))
            history = digest(history, account.digest(number, index))
            if plan.round is None:
                talk.bind(history)
                return (yield from close(talk, account, number, shared))
            if index >= settled:
                step = f"round {index + 1} signed"
                signatures = yield from _signatures(talk, account, step, number, index, shared)
                account.note_signed(number, index, talk.salt, signatures)
            index += 1
        return None

    def _sum(
        self, index: int, round_: Round, cost: int, noise: Noise, plan: bytes
    ) -> Steps[tuple[Ints, Ints]]:
        """One attempt at a round. Returns this member's noisy vector, and the total."""
        talk, account, number = self.talk, self.account, self.number
        label = f"round {index + 1}"
        if round_.size > LONGEST_VECTOR:
            raise abandoned(account, f"a round has over {LONGEST_VECTOR:,} sums")
        yield from talk.new_keys(f"{label} roll call")

        if account.plan(number, index) is None:
            vector = noise.draw(round_.size, self.noise_key())
            for norm, events in self.entrants.by_norm:
                vector += round_.contribution(events, norm)
            if round_.exact and not account.is_pinned(number):
                raise abandoned(account, ROWS_GONE)
            kind, parts = "noisy" if noise.rate else "exact", [part.name for part in round_.parts]
            contents = f"{round_.size:,} {kind} sums over users ({', '.join(parts)})"
            counts_only = index == 0 and round_.size <= 2
            charge = self.entrants.charge(cost, contents, counts_only)
            account.charge(number, index, charge, plan, vector, talk.identity)
        vector = account.vector(number, index)  # What leaves is always what the ledger holds.
        if len(vector) != round_.size:
            raise abandoned(account, "a member asks to repeat a round that all had finished")

        yield from self._exchange_receipts(f"{label} ready", index)
        collector = talk.present[(number + index) % len(talk.present)]
        return vector, (yield from secure_total(talk, label, vector, collector))

    def _exchange_receipts(self, step: str, index: int) -> Steps[None]:
        """Each member shows its vector's id and its signed charge. No vector leaves before."""
        talk, account, number = self.talk, self.account, self.number
        sync = account.sync(number)
        own = account.vector_id(number, index) + sync.receipts[talk.name].model_dump_json().encode()
        shown = yield from talk.roll_call(step, own)
        receipts = {}
        for name, body in shown.items():
            try:
                receipts[name] = receipt = Receipt.model_validate_json(bytes(body[_ID_BYTES:]))
                charged = receipt.costs[: index + 1] == sync.costs[: index + 1]
            except ValidationError:
                charged = False
            if not (charged and sync.is_signed(number, name, receipt)):
                raise KinhashError(
                    f"{name!r} has not signed this round's charge, so the sync stops"
                )
        ids = digest(*(body[:_ID_BYTES] for body in shown.values())).hex()
        if any(one.lists[index:][:1] not in ((), (ids,)) for one in (sync, self.planned)):
            raise abandoned(account, "a member's vector is no longer the one that it had stored")
        account.note_sent(number, index, ids, receipts)

    def published(self) -> Steps[None]:
        """A paper's protocol, with each message encrypted for its recipient."""
        from kinhash.algorithms.neighbours import published

        talk, account, events = self.talk, self.account, self.entrants.events
        if not isinstance(events, Interactions):
            raise KinhashError("the papers' protocols need the events in memory, not in partitions")
        if account.plan(self.number, 0) is None:
            charge = self.entrants.charge(0, "each user's hash, and the rows that peers asked for")
            account.charge(self.number, 0, charge, b"", np.empty(0), talk.identity)
        yield from self._exchange_receipts("ready", 0)
        packed = account.outcome()[1]
        memory = None if packed is None else unpack(published.Memory, packed)
        steps = published.sync(talk.terms, talk.name, talk.present, events, memory)
        heard: dict[str, bytes] | None = None
        while True:
            try:
                with serial_blas():
                    step = next(steps) if heard is None else steps.send(heard)
            except StopIteration as stop:
                account.keep_outcome(pack(stop.value.neighbours), pack(stop.value.memory))
                return (yield from close(talk, account, self.number))
            for peer in talk.others:
                talk.send_encrypted(f"paper {step.name}", step.payload_for(peer), to=peer)
            heard = yield from talk.collect_encrypted(f"paper {step.name}", talk.others)
            for sender, contents in heard.items():
                self.watch(Opened(step.name, sender, contents))


def close(
    talk: Conversation, account: Account, number: int, last: list[StoredRelease] | None = None
) -> Steps[None]:
    """Nobody leaves until all have signed the last total, since a retry would need every member.

    A member that restarts here finishes from the ledger and the messages at the relay.
    """
    account.note_run(talk.run, closing=talk.context + talk.salt)
    if talk.terms.privacy == "paper":
        yield from talk.roll_call("done")
        account.end(number, "finished")
        return
    index = account.sync(number).sent - 1
    last = releases_in(account.export(number, index).packed) if last is None else last
    signatures = yield from _signatures(talk, account, "done", number, index, last)
    with account.ledger.transaction():
        account.note_signed(number, index, talk.salt, signatures)
        account.end(number, "finished")


def _signatures(
    talk: Conversation,
    account: Account,
    step: str,
    number: int,
    index: int,
    releases: list[StoredRelease],
) -> Steps[bytes]:
    """Every member's signature of a total, for those who are absent."""
    sync = account.sync(number)
    words = statement(number, index, sync, talk.salt, account.digest(number, index), releases)
    shown = yield from talk.roll_call(step, talk.identity.sign(PURPOSE, words))
    for name, signature in shown.items():
        if not signed(sync.key_of(name), bytes(signature), PURPOSE, words):
            raise KinhashError(f"{name!r} has signed another total, so the sync stops")
    return b"".join(shown.values())

"""What a member sends in a sync: noisy or exact sums, or a paper's messages."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from kinhash.data.interactions import Interactions
from kinhash.data.packing import pack, unpack
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Account
from kinhash.federation.participants import Participants
from kinhash.federation.plausibility import is_possible, with_checksum
from kinhash.federation.sync_plan import SyncPlan
from kinhash.federation.totals import SignedTotal
from kinhash.kernels.arrays import Ints
from kinhash.kernels.threads import serial_blas
from kinhash.privacy.keys import digest, seal, unseal
from kinhash.privacy.noise import Noise
from kinhash.protocol.conversation import Conversation, Steps
from kinhash.protocol.record import Receipt, SyncRecord
from kinhash.protocol.statements import ActionNeededError
from kinhash.protocol.summing import secure_total
from kinhash.rounds.census import Users
from kinhash.rounds.parts import Round
from kinhash.rounds.terms import Dates

LONGEST_VECTOR = 100_000_000  # SQLite holds a value of up to a billion bytes.
SPOILED = (
    "a total was set aside, since no set of users could give it. Its charges stay. A member's "
    "vector was corrupt, and nothing shows whose: have all members check their nodes"
)


@dataclass(frozen=True, eq=False)
class SummedRound:
    """One round. A member knows its own vector alone, and a simulation knows them all."""

    round: Round
    noise: Noise
    total: Ints
    vectors: dict[str, Ints]  # what each member put in, noise included


class Opened(NamedTuple):
    """A message of a paper's protocol, as its recipient read it."""

    step: str
    sender: str
    contents: bytes


@dataclass(eq=False)
class Sending:
    """One member's way through the rounds of one sync, within one run."""

    talk: Conversation
    account: Account
    number: int
    planned: SyncRecord
    participants: Participants
    noise_key: Callable[[], bytes]
    watch: Callable[[SummedRound | Opened], None]
    # A hash of the plans and totals so far. Unlike the context, it is the same in every run.
    _history: bytes = b""

    def sums(self, settled: int) -> Steps[None]:
        """Every round of the plan. All members hold the first `settled` totals, signed."""
        account, number = self.account, self.number
        dates = Dates(self.planned.span.start, self.planned.until)
        plan = SyncPlan(account.terms, account.prior("shared", number), number, dates)
        earlier = {n: sync for n, sync in account.record().items() if n < number}
        self._bind(self.planned.plan, str(number), *account.digests(earlier))
        for index in itertools.count():
            yield from self._round(plan, index, index < settled)
            if plan.round is None:
                break
            if index >= settled:
                yield from self._sign_total(f"round {index + 1} signed", index)
        yield from self.close()

    def _bind(self, *facts: bytes | memoryview | str) -> None:
        self._history = digest(self._history, *facts)
        self.talk.bind(self._history)

    def _round(self, plan: SyncPlan, index: int, is_settled: bool) -> Steps[None]:
        """Get the total of the plan's current round, keep its releases, and move the plan on."""
        account, number, sync, round_ = self.account, self.number, self.planned, plan.round
        assert round_ is not None
        cost, noise = round_.price(sync.budget, len(sync.members), sync.colluders)
        self._bind(*round_.facts(), f"{cost} {noise}")
        if round_.size > LONGEST_VECTOR:
            raise account.give_up(f"a round has over {LONGEST_VECTOR:,} sums")
        if (begun := account.plan(number, index)) not in (None, self._history):
            raise account.give_up("its plan is no longer the one that was begun")

        known = account.total(number, index)
        if known is not None and is_settled:  # Only the plan needs this round again.
            own, total = account.vector(number, index), known
        else:
            yield from self.talk.new_keys(f"round {index + 1} roll call")
            own = account.vector(number, index) if begun else self._draw(index, round_, cost, noise)
            total = yield from self._sum(index, round_, noise, own, plan.users)
            if known is not None and not np.array_equal(known, total):
                raise account.give_up("a round gave another total when it was repeated")

        self._bind(total.astype("<i8", copy=False).data)
        with serial_blas():
            shared, others = plan.advance(total, noise.variance, own, noise.own_variance)
        if known is None:
            account.keep(number, index, total, shared, others)
            self.watch(SummedRound(round_, noise, total, {self.talk.name: own}))

    def _draw(self, index: int, round_: Round, cost: int, noise: Noise) -> Ints:
        """Make the round's noisy vector, which happens once only, and store it with its charge."""
        users = self.participants
        users.enrol(self.planned)
        vector = noise.draw(round_.size, self.noise_key())
        for norm, events in users.by_norm:
            vector += round_.contribution(events, norm)
        users.check_pinned()
        kind, parts = "noisy" if noise.rate else "exact", [part.name for part in round_.parts]
        contents = f"{round_.size:,} {kind} sums over users ({', '.join(parts)})"
        charge = users.charge(cost, contents, counts_only=index == 0 and round_.size <= 2)
        self.account.charge(self.number, index, charge, self._history, vector, self.talk.identity)
        return vector

    def _sum(
        self, index: int, round_: Round, noise: Noise, own: Ints, counted: Users | None
    ) -> Steps[Ints]:
        """One attempt at a round's secure sum. An impossible total ends the sync."""
        talk, label = self.talk, f"round {index + 1}"
        yield from self._exchange_receipts(f"{label} ready", index)
        collector = talk.present[(self.number + index) % len(talk.present)]
        sent = own if noise.rate else with_checksum(own)
        summed = yield from secure_total(talk, label, sent, collector)
        total = summed[: round_.size]
        is_intact = noise.rate or np.array_equal(summed, with_checksum(total))
        if is_intact and is_possible(round_, total, noise, counted):
            return total
        self.account.end(self.number, "spoiled")
        yield from talk.roll_call(f"{label} set aside")  # so that the others get the total too
        raise ActionNeededError(f"sync {self.number} has ended: {SPOILED}")

    def _exchange_receipts(self, step: str, index: int) -> Steps[None]:
        """Each member shows its signed charge, with its vector's id. No vector leaves before."""
        talk, account, number = self.talk, self.account, self.number
        sync = account.sync(number)
        shown = yield from talk.roll_call(step, sync.receipts[talk.name].model_dump_json().encode())
        receipts = {name: _read_receipt(name, bytes(body)) for name, body in shown.items()}
        costs = sync.costs[: index + 1]
        short = (name for name, one in receipts.items() if one.costs[: index + 1] != costs)
        if name := next(short, None) or sync.forged(number, receipts):
            raise KinhashError(f"{name!r} has not signed this round's charge, so the sync stops")
        # The same draw of noise in two different totals would let them be subtracted.
        for name, first in sync.receipts.items():
            if receipts[name].ids[: sync.sent] != first.ids[: sync.sent]:
                raise account.give_up(f"{name!r} no longer has the vector that it had stored")
        account.note_sent(number, index, receipts)

    def _sign_total(self, step: str, index: int) -> Steps[None]:
        """All members sign one copy of a total, which can then be handed to absent members."""
        talk, account = self.talk, self.account
        sync, own = account.sync(self.number), account.export(self.number, index)

        def signed_by_all(step: str, total: SignedTotal) -> Steps[SignedTotal]:
            shown = yield from talk.roll_call(step, total.signature(talk.identity, sync, index))
            return replace(total, signatures=b"".join(shown.values()))

        total = yield from signed_by_all(step, replace(own, salt=talk.salt))
        if total.unsigned_by(sync, index):  # Their machines have rounded differently.
            copy = yield from self._first_members_copy(f"{step} copy", own)
            total = SignedTotal(digest(copy), copy, talk.salt)
            total = yield from signed_by_all(f"{step} again", total)
            total.check(sync, index)
        account.note_signed(self.number, index, total)

    def _first_members_copy(self, step: str, own: SignedTotal) -> Steps[bytes]:
        """It is encrypted under the salt, which a member still has after a restart in `close`."""
        talk, first = self.talk, self.talk.present[0]
        secret = digest(talk.salt, "copy of a total")
        if talk.name == first:
            talk.send(step, seal(secret, own.packed))
        copy = unseal(secret, (yield from talk.collect(step, [first]))[first])
        if not own.can_become(copy):
            raise self.account.give_up(
                f"{first!r} holds other totals or hyperplanes than this node"
            )
        return copy

    def published(self) -> Steps[None]:
        """A paper's protocol, with each message encrypted for its recipient."""
        from kinhash.algorithms.neighbours import published

        talk, account, users = self.talk, self.account, self.participants
        users.enrol(self.planned)
        if not isinstance(events := users.events, Interactions):
            raise KinhashError("the papers' protocols need the events in memory, not in partitions")
        if account.plan(self.number, 0) is None:
            charge = users.charge(0, "each user's hash, and the rows that peers asked for")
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
                return (yield from self.close())
            for peer in talk.others:
                talk.send_encrypted(f"paper {step.name}", step.payload_for(peer), to=peer)
            heard = yield from talk.collect_encrypted(f"paper {step.name}", talk.others)
            for sender, contents in heard.items():
                self.watch(Opened(step.name, sender, contents))

    def close(self) -> Steps[None]:
        """Nobody leaves until all have signed the last total, since a retry would need them all.

        A member that restarts here finishes from the ledger and the messages at the relay.
        """
        talk, account = self.talk, self.account
        account.note_run(talk.run, closing=talk.context + talk.salt)
        if talk.terms.privacy == "paper":
            yield from talk.roll_call("done")
        else:
            yield from self._sign_total("done", account.sync(self.number).sent - 1)
        account.end(self.number, "finished")


@lru_cache(maxsize=1024)  # A simulation reads each for every member.
def _read_receipt(sender: str, body: bytes) -> Receipt:
    try:
        return Receipt.model_validate_json(body)
    except ValidationError as error:
        raise KinhashError(f"{sender!r} sent a charge that cannot be read") from error

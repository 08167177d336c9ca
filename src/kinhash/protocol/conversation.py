"""One member's side of one run: what it has said, what it waits for, and the shared context."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TypeAlias, TypeVar

from kinhash.errors import KinhashError
from kinhash.privacy.keys import Ephemeral, Identity, digest, seal, unseal
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.messages import EVERYONE, Message, write

R = TypeVar("R")

# A stretch of protocol. It yields whenever it has to wait for messages.
Steps: TypeAlias = Generator[None, None, R]


class Conversation:
    """Signs what a member says, and holds what it receives until the step that needs it.

    `context` is a running hash of all that the members must agree on. Every message carries its
    sender's, and is refused unless that equals the receiver's. From the first step on it covers a
    fresh key of each member, so no message can be replayed into another run or step.
    """

    def __init__(self, terms: Agreement, identity: Identity, run: int) -> None:
        self.terms, self.run, self.name = terms, run, terms.name_of(identity)
        self.others = [name for name in terms.members if name != self.name]
        self.context = digest(terms.fingerprint, str(run))
        self.outbox: list[bytes] = []
        self.step = ""
        self.waiting_for: set[str] = set()
        self._identity = identity
        self._inbox: dict[str, dict[str, Message]] = {}
        self._past: set[str] = set()
        self._key = Ephemeral()
        self._keys: Mapping[str, bytes] = {}

    def deliver(self, message: Message) -> None:
        """Keep a checked message of this run. A sender's first for each step counts."""
        if message.step not in self._past:
            self._inbox.setdefault(message.step, {}).setdefault(message.sender, message)

    def bind(self, *facts: bytes | memoryview | str) -> None:
        """Make every later message and mask depend on these facts."""
        self.context = digest(self.context, *facts)

    def say(self, step: str, *body: bytes | memoryview, to: str = EVERYONE) -> None:
        header = (self.terms.fingerprint, self.run, step, self.name, to, self.context.hex())
        self.outbox.append(write(self._identity, header, *body))

    def listen(
        self, step: str, senders: Iterable[str], take: Callable[[str, memoryview], object]
    ) -> Steps[None]:
        """Pass each sender's message to `take` as it arrives."""
        self.step, self.waiting_for = step, set(senders)
        while True:
            for sender, message in self._inbox.pop(step, {}).items():
                if sender in self.waiting_for:
                    self._check_context(message)
                    self.waiting_for.remove(sender)
                    take(sender, message.body)
            if not self.waiting_for:
                self._past.add(step)
                return
            yield

    def hear(self, step: str, senders: Iterable[str]) -> Steps[dict[str, memoryview]]:
        """Each sender's message, in the order of their names."""
        bodies: dict[str, memoryview] = {}
        yield from self.listen(step, senders, bodies.__setitem__)
        return dict(sorted(bodies.items()))

    def roll_call(self, step: str, body: bytes = b"") -> Steps[dict[str, memoryview]]:
        """Say something to all, hear from all, and bind what was said.

        A member waits for its own message too. So when it acts on the others', its own is posted.
        """
        self.say(step, body)
        bodies = yield from self.hear(step, self.terms.members)
        self.bind(step, *bodies.values())
        return bodies

    def new_keys(self, step: str, body: bytes = b"") -> Steps[dict[str, bytes]]:
        """A roll call at which each member also shows a new key, for later masks and seals."""
        self._key = Ephemeral()
        size = len(self._key.public)
        said = yield from self.roll_call(step, self._key.public + body)
        self._keys = {name: bytes(words[:size]) for name, words in said.items()}
        return {name: bytes(words[size:]) for name, words in said.items()}

    def secret_with(self, peer: str, purpose: str) -> bytes:
        """A secret of this member and one other, under their latest keys and the context."""
        return self._key.shared(self._keys[peer], purpose, self.context)

    def whisper(self, step: str, plain: bytes, to: str) -> None:
        """Say something that only its recipient can read."""
        self.say(step, seal(self.secret_with(to, f"seal {step}"), plain), to=to)

    def hear_whispers(self, step: str, senders: Iterable[str]) -> Steps[dict[str, bytes]]:
        sealed = yield from self.hear(step, senders)
        return {
            sender: unseal(self.secret_with(sender, f"seal {step}"), body)
            for sender, body in sealed.items()
        }

    def _check_context(self, message: Message) -> None:
        if message.context != self.context.hex():
            raise KinhashError(
                f'at "{message.step}", {message.sender!r} has seen other keys, totals or plans '
                "than this member, so the sync stops. Check the relay and sync again; if it "
                "recurs, give this sync up with `kinhash node sync --abandon`"
            )

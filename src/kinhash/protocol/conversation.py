"""One member's side of one run: what it has sent, what it waits for, and the shared context."""

import json
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TypeAlias, TypeVar

from kinhash.errors import KinhashError
from kinhash.privacy.keys import Ephemeral, Identity, digest, new_secret, seal, unseal
from kinhash.protocol.agreement import Agreement
from kinhash.protocol.messages import EVERYONE, Message, write

R = TypeVar("R")

# A stretch of protocol. It yields whenever it has to wait for messages.
Steps: TypeAlias = Generator[None, None, R]

HELLO, ROSTER = "hello", "roster"


class Conversation:
    """Signs what a member sends, and holds what it receives until the step that needs it.

    `context` is a running hash of all that the members must agree on. Every message carries its
    sender's, and is refused unless that equals the receiver's. From the first step on it covers a
    fresh key of each member, so no message can be replayed into another run or step.

    `present` are the members with whom it talks: at first all, then those who answered the opening
    roll call, and then those of the sync.
    """

    def __init__(self, terms: Agreement, identity: Identity, run: int) -> None:
        self.terms, self.run, self.name = terms, run, terms.name_of(identity)
        self.present = list(terms.members)
        self.context = digest(terms.fingerprint, str(run))
        self.salt = b""  # a secret of the members, once they have shared one
        self.outbox: list[bytes] = []
        self.step = ""
        self.waiting_for: set[str] = set()
        self.identity = identity
        self._inbox: dict[str, dict[str, Message]] = {}
        self._past: set[str] = set()
        self._key = Ephemeral()
        self._keys: Mapping[str, bytes] = {}

    @property
    def others(self) -> list[str]:
        return [name for name in self.present if name != self.name]

    def narrow(self, names: Iterable[str]) -> None:
        """Go on among these members only."""
        self.present = sorted(names)
        self.bind("among", *self.present)

    def deliver(self, message: Message) -> None:
        """Keep a checked message of this run. A sender's first for each step counts."""
        if message.step not in self._past:
            self._inbox.setdefault(message.step, {}).setdefault(message.sender, message)

    def bind(self, *facts: bytes | memoryview | str) -> None:
        """Make every later message and mask depend on these facts.

        The relay sees each context, so without the salt it could test guesses of a total on one.
        """
        self.context = digest(self.context, self.salt, *facts)

    def send(self, step: str, *body: bytes | memoryview, to: str = EVERYONE) -> None:
        """Broadcast a signed message, or address it to one member."""
        header = (self.terms.fingerprint, self.run, step, self.name, to, self.context.hex())
        self.outbox.append(write(self.identity, header, *body))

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

    def collect(self, step: str, senders: Iterable[str]) -> Steps[dict[str, memoryview]]:
        """Each sender's message, in the order of their names."""
        bodies: dict[str, memoryview] = {}
        yield from self.listen(step, senders, bodies.__setitem__)
        return dict(sorted(bodies.items()))

    def roll_call(self, step: str, body: bytes = b"") -> Steps[dict[str, memoryview]]:
        """Broadcast, receive everyone's broadcast, and bind them all.

        A member waits for its own message too. So when it acts on the others', its own is posted.
        """
        self.send(step, body)
        bodies = yield from self.collect(step, self.present)
        self.bind(step, *bodies.values())
        return bodies

    def new_keys(self, step: str) -> Steps[None]:
        """A roll call at which each member shows a new key, for later masks and encryption."""
        self._key = Ephemeral()
        shown = yield from self.roll_call(step, self._key.public)
        self._keys = {name: bytes(key) for name, key in shown.items()}

    def attend(self, greeting: bytes) -> Steps[dict[str, bytes]]:
        """The opening roll call. Gives the greetings of those present, or none if it is left out.

        It ends with the last member's greeting or the first roster, whichever was posted first. So
        members who read one log agree on who is present, and others fail on the context.
        """
        self.send(HELLO, self._key.public, greeting)
        self.step, names = HELLO, self.present
        while missing := set(names) - self._inbox.get(HELLO, {}).keys():
            if rosters := self._inbox.get(ROSTER):
                names = self._read_roster(next(iter(rosters.values())))
                break
            self.waiting_for = missing
            yield
        self.present, size = names, len(self._key.public)
        if self.name not in names:
            return {}
        bodies = yield from self.collect(HELLO, names)
        self.bind(HELLO, *names, *bodies.values())
        self._keys = {name: bytes(body[:size]) for name, body in bodies.items()}
        return {name: bytes(body[size:]) for name, body in bodies.items()}

    @property
    def answered(self) -> list[str]:
        """The members whose greeting has come, until the opening roll call ends."""
        return sorted(self._inbox.get(HELLO, {}))

    def propose_roster(self) -> None:
        """Offer to go ahead with those who have answered."""
        self.send(ROSTER, json.dumps(self.answered).encode())

    def _read_roster(self, message: Message) -> list[str]:
        self._check_context(message)
        try:
            names = set(json.loads(bytes(message.body)))
        except (ValueError, TypeError, RecursionError):
            names = set()
        if len(names) < self.terms.needed or not names <= self.terms.members.keys():
            raise KinhashError(f"{message.sender!r} proposed a sync without a quorum, so it stops")
        return sorted(names)

    def secret_with(self, peer: str, purpose: str) -> bytes:
        """A secret of this member and one other, under their latest keys and the context.

        It covers their names, or a member that showed another's key would make two masks cancel.
        """
        pair = digest(self.context, *sorted([self.name, peer]))
        return self._key.shared(self._keys[peer], purpose, pair)

    def send_encrypted(self, step: str, plain: bytes, to: str) -> None:
        """Send something that only its recipient can read."""
        self.send(step, seal(self.secret_with(to, f"seal {step}"), plain), to=to)

    def collect_encrypted(self, step: str, senders: Iterable[str]) -> Steps[dict[str, bytes]]:
        sealed = yield from self.collect(step, senders)
        return {
            sender: unseal(self.secret_with(sender, f"seal {step}"), body)
            for sender, body in sealed.items()
        }

    def share_salt(self) -> Steps[None]:
        """The first member gives the others a new secret."""
        if self.name != (first := self.present[0]):
            self.salt = (yield from self.collect_encrypted("salt", [first]))[first]
            return
        self.salt = new_secret()
        for peer in self.others:
            self.send_encrypted("salt", self.salt, to=peer)

    def _check_context(self, message: Message) -> None:
        if message.context != self.context.hex():
            raise KinhashError(
                f'at "{message.step}", {message.sender!r} has seen other keys, totals or plans '
                "than this member, so the sync stops. Check the relay and sync again; if it "
                "recurs, give this sync up with `kinhash node sync --abandon`"
            )

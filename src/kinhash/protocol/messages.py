"""A signed message between members, as the relay sees it."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass, field

from kinhash.errors import KinhashError
from kinhash.privacy.keys import Identity, signed

VERSION = 1
EVERYONE = ""

_PREFIX = struct.Struct(">7sBI")  # the format's name, its version and the header's length
_NAME = b"kinhash"
_SIGNATURE = 64
_LONGEST_HEADER = 8192
_HEADER_TYPES = [str, int, str, str, str, str]


@dataclass(frozen=True, eq=False)
class Message:
    """A prefix, a JSON header, a body, and the sender's signature of all three."""

    agreement: str  # its fingerprint
    run: int  # rises whenever any member starts or restarts
    step: str
    sender: str
    recipient: str  # or EVERYONE
    context: str  # a hash of everything on which the members must agree by now
    body: memoryview = field(repr=False)
    raw: bytes = field(repr=False)
    # A simulation hands one broadcast to every member, and checking it once is enough.
    _signers: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def size(self) -> int:
        """In bytes."""
        return len(self.raw)

    @staticmethod
    def read(raw: bytes) -> Message:
        """Parse a message. Nothing in it is to be believed before `check`."""
        try:
            name, version, length = _PREFIX.unpack_from(raw)
            if name == _NAME and version != VERSION:
                raise KinhashError(
                    f"a message has version {version} and this kinhash reads {VERSION}; "
                    "all members must upgrade to the same release"
                )
            start = _PREFIX.size + length
            if name != _NAME or length > _LONGEST_HEADER or len(raw) < start + _SIGNATURE:
                raise ValueError
            header = json.loads(raw[_PREFIX.size : start].decode())
            if list(map(type, header)) != _HEADER_TYPES or not 0 < header[1] < 2**62:
                raise ValueError
            agreement, run, step, sender, recipient, context = header
        except (struct.error, ValueError, TypeError, LookupError, RecursionError):
            raise KinhashError("a message is damaged, or is not from kinhash") from None
        body = memoryview(raw)[start:-_SIGNATURE]
        return Message(agreement, run, step, sender, recipient, context, body, raw)

    def check(self, public_key: str) -> None:
        """Refuse a message that the holder of this key did not sign as it stands."""
        if public_key in self._signers:
            return
        signature, rest = self.raw[-_SIGNATURE:], memoryview(self.raw)[:-_SIGNATURE]
        if not signed(public_key, signature, "message", rest):
            raise KinhashError(
                f"a message in the name of {self.sender!r} has a wrong signature, so it was forged "
                "or changed on the way; check the relay"
            )
        self._signers.add(public_key)


def write(
    identity: Identity, header: tuple[str, int, str, str, str, str], *body: bytes | memoryview
) -> bytes:
    """A signed message. `header` holds the first fields of `Message`, in their order."""
    text = json.dumps(header).encode()
    text += b" " * (-(_PREFIX.size + len(text)) % 8)  # so that a vector in the body is aligned
    unsigned = b"".join([_PREFIX.pack(_NAME, VERSION, len(text)), text, *body])
    return unsigned + identity.sign("message", unsigned)

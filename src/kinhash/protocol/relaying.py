"""What a relay and its clients have in common."""

from dataclasses import dataclass

from kinhash.schema import stored

# What a member signs, with the agreement's fingerprint, to be let in.
ACCESS = "relay access"
MOST_BYTES = 900_000_000  # in a message; SQLite holds no larger value
PAGE_BYTES = 16 << 20


@stored("last", "messages")
@dataclass(frozen=True)
class Page:
    """Messages in the order of their posting, and the number after which the next page starts."""

    last: int
    messages: tuple[bytes, ...]

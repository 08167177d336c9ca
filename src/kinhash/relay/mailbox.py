"""What the relay stores: one ordered log of signed messages for each agreement."""

import time
from dataclasses import dataclass
from pathlib import Path

from kinhash.data.sqlite import Database, Format
from kinhash.errors import KinhashError
from kinhash.protocol.messages import Message
from kinhash.protocol.relaying import PAGE_BYTES, Page

_TABLES = """
CREATE TABLE messages (
    number INTEGER PRIMARY KEY AUTOINCREMENT, agreement TEXT, run INTEGER, sender TEXT,
    recipient TEXT, posted REAL, size INTEGER, message BLOB);
CREATE INDEX usage ON messages (agreement, sender, size)
"""
_FORMAT = Format(_TABLES, "delete it, and start the relay again; members post anew")


@dataclass(frozen=True)
class Limits:
    """How large a message may be, what each member may have stored, and for how long."""

    message_bytes: int
    messages: int
    member_bytes: int
    seconds: float


class FullError(KinhashError):
    """A member has as much stored as it may."""


class Mailbox:
    """A message is on disk before `post` returns."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._database, self.limits = Database(path, _FORMAT), limits
        self._database.create()

    def post(self, message: Message) -> None:
        """Add a message whose signature has been checked."""
        limits, raw, whose = self.limits, message.raw, (message.agreement, message.sender)
        with self._database.transaction(write=True) as db:
            count, size = db.execute(
                "SELECT count(*), total(size) FROM messages WHERE agreement = ? AND sender = ?",
                whose,
            ).fetchone()
            if count >= limits.messages or size + len(raw) > limits.member_bytes:
                raise FullError(
                    f"the relay holds {count:,} messages ({size:,.0f} bytes) of this member, and "
                    "has no room for more; wait until they expire, or have its limits raised"
                )
            db.execute(
                "INSERT INTO messages (agreement, sender, run, recipient, posted, size, message)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*whose, message.run, message.recipient, time.time(), len(raw), raw),
            )

    def page(self, agreement: str, member: str, after: int, run: int) -> Page:
        """The next messages to a member or to all, of this run and later ones."""
        messages, size = [], 0
        with self._database.transaction() as db:
            for number, raw in db.execute(
                "SELECT number, message FROM messages"
                " NOT INDEXED WHERE number > ? AND agreement = ? AND run >= ?"
                " AND recipient IN ('', ?) ORDER BY number",
                (after, agreement, run, member),
            ):
                messages.append(raw)
                after, size = number, size + len(raw)
                if size >= PAGE_BYTES:
                    break
        return Page(after, tuple(messages))

    def expire(self) -> int:
        """Delete the runs to which nothing has been posted for long. Gives how many messages."""
        with self._database.transaction(write=True) as db:
            return db.execute(
                "DELETE FROM messages WHERE (agreement, run) IN"
                " (SELECT agreement, run FROM messages GROUP BY 1, 2 HAVING max(posted) < ?)",
                (time.time() - self.limits.seconds,),
            ).rowcount

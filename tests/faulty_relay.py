"""`kinhash relay`, but it wrongs members in the way that the file FAULT names."""

import json
import os
import sys
from pathlib import Path

from kinhash.cli.main import main
from kinhash.protocol.messages import Message
from kinhash.protocol.relaying import Page
from kinhash.relay.mailbox import Mailbox

PROGRAM = [sys.executable, __file__]
VICTIM = "south"

honest = Mailbox.page


def page(mailbox, agreement, member, after, run):
    found, file = honest(mailbox, agreement, member, after, run), Path(os.environ["FAULT"])
    fault, _, substitute = (file.read_bytes() if file.exists() else b"").partition(b" ")
    messages = [Message.read(raw) for raw in found.messages]
    if fault == b"choose":  # Each member is shown only some senders.
        seen = json.loads(substitute)[member]
        shown = tuple(message.raw for message in messages if message.sender in seen)
        return (
            page(mailbox, agreement, member, found.last, run)
            if messages and not shown
            else Page(found.last, shown)
        )
    if member != VICTIM or not fault:
        return found
    shown = [message.raw for message in messages]
    step = "hello" if fault == b"split" else "round 1 total"
    at = next((at for at, m in enumerate(messages) if m.step == step and m.sender == "north"), None)
    if at is None:
        return found
    print("struck", file=sys.stderr, flush=True)
    if fault == b"drop":
        del shown[at]
    elif fault == b"delay":  # Nothing gets past this point for as long as the fault lasts.
        return Page(after, tuple(shown[:at]))
    elif fault == b"replay":
        shown[at : at + 1] = honest(mailbox, agreement, member, 0, 0).messages
        shown = [raw for raw in shown if raw != messages[at].raw]
    elif fault == b"alter":
        shown[at] = shown[at][:-70] + bytes([shown[at][-70] ^ 1]) + shown[at][-69:]
    else:
        shown[at] = substitute
    return Page(found.last, tuple(shown))


if __name__ == "__main__":
    Mailbox.page = page
    sys.exit(main())

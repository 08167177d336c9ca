"""A node's key files, which are checked against its ledger, and the change of its signing key."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kinhash.data.files import write_private
from kinhash.errors import KinhashError
from kinhash.federation.ledger import Ledger
from kinhash.privacy.keys import Identity, new_secret
from kinhash.protocol.statements import ActionNeededError

CARD = "member.json"

_SIGNING, _NEXT, _TAGGING = "secret.key", "secret.key.next", "users.key"


def create(folder: Path, secret: bytes, identity: Identity) -> None:
    write_private(folder / _SIGNING, secret)
    write_private(folder / _TAGGING, identity.tagging)


def load(folder: Path, ledger: Ledger) -> Identity:
    """The node's keys, if they are the ledger's."""
    tagging = _tagging(folder, ledger)
    with ledger.transaction():  # so that no rotation is under way
        for name in (_SIGNING, _NEXT):
            with suppress(OSError, KinhashError):
                identity = Identity((folder / name).read_bytes(), tagging)
                if [identity.public] == ledger.public_keys()[-1:]:
                    if name == _NEXT:  # The ledger has taken the new key.
                        (folder / _NEXT).replace(folder / _SIGNING)
                    return identity
    raise ActionNeededError(
        f"{folder / _SIGNING} is missing, damaged or not the ledger's key; restore it from a "
        "backup, or replace it with `kinhash node rotate-key --lost`"
    )


def _tagging(folder: Path, ledger: Ledger) -> bytes:
    with suppress(OSError):
        key = (folder / _TAGGING).read_bytes()
        # HMAC pads a key with zeros, so its length is checked apart.
        if len(key) == 32 and ledger.is_tagged_by(Identity(key, key)):
            return key
    raise ActionNeededError(
        f"{folder / _TAGGING} is missing, damaged or not the ledger's key for users' ids; restore "
        "it from any backup of this node"
    )


def from_version_1(folder: Path, ledger: Ledger) -> None:
    """Give the key for users' ids, which was derived from the signing key, a file of its own."""
    try:
        identity = Identity((folder / _SIGNING).read_bytes())
        listings = [terms.to_text() for terms in ledger.accepted()]
        if any(identity.public not in one for one in listings or [(folder / CARD).read_text()]):
            raise KinhashError("it is another node's")
    except (OSError, ValueError, KinhashError) as error:
        raise ActionNeededError(
            f"{folder / _SIGNING} is missing, damaged or not the ledger's key; restore the whole "
            "folder from a backup"
        ) from error
    write_private(folder / _TAGGING, identity.tagging)
    ledger.check_keys(identity)


def write_card(folder: Path, name: str, identity: Identity) -> None:
    """Make the public card say what the keys do."""
    card = (json.dumps({"name": name, "key": identity.public}, indent=2) + "\n").encode()
    with suppress(OSError):
        if (folder / CARD).read_bytes() == card:
            return
    write_private(folder / CARD, card)


def read_cards(paths: Iterable[Path]) -> dict[str, str]:
    """Members' keys by name, from the cards that `node init` wrote."""
    keys: dict[str, str] = {}
    for path in paths:
        try:
            card = json.loads((path / CARD if path.is_dir() else path).read_bytes())
            if keys.setdefault(card["name"], card["key"]) != card["key"]:
                raise KinhashError(
                    f"two members are named {card['name']!r}; each needs its own name"
                )
        except (OSError, ValueError, TypeError, LookupError, RecursionError) as error:
            raise KinhashError(f"{path} is not a node's {CARD} or its folder: {error}") from error
    return keys


def rotate(folder: Path, ledger: Ledger, lost: bool) -> dict[str, str]:
    """Take a new signing key. Gives the fingerprint of each amendment for the others, by its file.

    The ledger's transaction decides: before it the old key holds, and after it the new.
    """
    secret, written = new_secret(), {}
    new = Identity(secret, _tagging(folder, ledger))
    with ledger.transaction():
        old, public = None if lost else load(folder, ledger), ledger.public_keys()[-1]
        write_private(folder / _NEXT, secret)
        for terms in ledger.latest_agreements():
            name = next(name for name, key in terms.members.items() if key == public)
            amended = terms.with_key(name, new.public, old).signed_by(new)
            withdrawn = terms.federation in ledger.withdrawn()
            ledger.accept(amended)
            if withdrawn:
                ledger.withdraw(terms.federation)
            else:
                amended.save(path := folder / f"amendment-{amended.fingerprint[:16]}.json")
                written[str(path)] = amended.fingerprint
        ledger.note_key(new)
    load(folder, ledger)
    return written

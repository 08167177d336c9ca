"""`kinhash node rotate-key`."""

from typing import Annotated

from typer import Option

from kinhash.cli.node.common import Folder, open_node
from kinhash.cli.options import Json
from kinhash.cli.output import note, show_fields, show_json


def rotate_key(
    folder: Folder,
    lost: Annotated[
        bool, Option("--lost", help="The old key is gone, so every member must accept.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Take a new signing key, and write the amendments that announce it. Spending carries over."""
    from kinhash.node import keyring

    amendments = keyring.rotate(folder, open_node(folder, keyless=lost).ledger, lost)
    key = open_node(folder).identity.public
    if as_json:
        return show_json({"key": key, "amendments": amendments})
    show_fields({"key": key} | amendments)
    return note(
        "Send each amendment to the other members and the relay, and its fingerprint to the "
        "members by another way. This node is absent until they accept. Back the folder up anew."
    )

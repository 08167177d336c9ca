"""`kinhash node status`."""

from typing import Annotated, Any

import typer
from typer import Option

from kinhash.cli.node.common import Folder, open_node, show_given
from kinhash.cli.options import Json
from kinhash.cli.output import say, show_json


def status(
    folder: Folder,
    check: Annotated[
        bool, Option("--check", help="Exit with status 1 if a person is needed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show the node's key, cap, events and agreements, and how its syncs are going."""
    from kinhash.node.status import status_of

    found = status_of(open_node(folder))
    if as_json:
        show_json(found)
    else:
        show_given(found | {"agreements": None})
        for standing in found["agreements"]:
            say()
            show_given(_in_words(standing))
    if check and found["needs_person"]:
        raise typer.Exit(1)


def _in_words(standing: dict[str, Any]) -> dict[str, Any]:
    """Where a node stands under one agreement."""
    from kinhash.protocol.periods import minute_of

    matched, last, due = standing["matched"], standing["last_sync"], standing["next_sync"]
    return {
        "agreement": standing["fingerprint"],
        "terms": "{method}, {privacy}".format_map(standing),
        "members": standing["members"],
        "catalogue": None if matched is None else f"{matched:.1%} of events match",
        "not matched": standing["unmatched"],
        "syncs": f"{standing['syncs']} done" + ", one unfinished" * standing["unfinished"],
        "last sync": last and f"{minute_of(last)} UTC ({standing['last_period']})",
        "absent": standing["absent"],
        "next sync": due and f"{minute_of(due)} UTC",
        "ledger": "sends nothing until it has seen every member's record" * standing["behind"],
        "trouble": standing["trouble"],
    }

"""`kinhash node status`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from kinhash.cli.node.common import Folder, open_node
from kinhash.cli.options import Json
from kinhash.cli.output import say, show_fields, show_json

if TYPE_CHECKING:
    from kinhash.node.status import Standing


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
        fields = vars(found) | {"sources": ", ".join(found.sources), "agreements": None}
        show_fields({k.replace("_", " "): v for k, v in fields.items() if v not in (None, "")})
        for standing in found.agreements:
            say()
            _show_standing(standing)
    if check and found.needs_person:
        raise typer.Exit(1)


def _show_standing(standing: "Standing") -> None:
    from kinhash.protocol.periods import minute_of

    syncs = standing.progress
    fields = {
        "agreement": standing.fingerprint,
        "terms": f"{standing.method}, {standing.privacy}",
        "members": ", ".join(standing.members),
        "catalogue": standing.matched is not None and f"{standing.matched:.1%} of events match",
        "not matched": ", ".join(standing.unmatched),
        "syncs": f"{standing.syncs} done" + ", one unfinished" * standing.unfinished,
        "last sync": syncs.last_sync and f"{minute_of(syncs.last_sync)} UTC ({syncs.last_period})",
        "absent": ", ".join(syncs.absent),
        "next sync": syncs.next_sync and f"{minute_of(syncs.next_sync)} UTC",
        "ledger": standing.behind and "sends nothing until it has seen every member's record",
        "trouble": syncs.trouble,
    }
    show_fields({name: value for name, value in fields.items() if value})

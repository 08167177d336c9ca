"""`kinhash node log`."""

from typing import Annotated

from typer import Option

from kinhash.cli.node.common import Folder, open_node
from kinhash.cli.options import Json
from kinhash.cli.output import say, show_json, show_table


def log(
    folder: Folder,
    user: Annotated[str | None, Option(help="Only the releases that charged this user.")] = None,
    as_json: Json = False,
) -> None:
    """List what has left the node: when, to whom, what, and at what cost."""
    entries = open_node(folder).member().log(user)
    if as_json:
        return show_json(entries)
    if not entries:
        return say("Nothing has left this node" + (" about this user." if user else "."))
    return show_table(
        {name: getattr(entry, name) for name in ("date", "sync", "round", "period", "privacy")}
        | {"recipients": ", ".join(entry.recipients), "users": entry.users, "rho": entry.rho}
        | {"sync's epsilon so far": entry.epsilon, "contents": entry.contents}
        for entry in entries
    )

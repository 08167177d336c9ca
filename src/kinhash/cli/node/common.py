"""The options and output that a node's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kinhash.cli.output import note, show_fields

if TYPE_CHECKING:
    from kinhash.data.ids import Ids
    from kinhash.node.folder import Node


Folder = Annotated[Path, Argument(help="The node's folder.")]
Deadline = Annotated[
    str | None, Option(metavar="LENGTH", help="Stop if it has not ended by then. By default 30min.")
]
Fingerprint = Annotated[
    str | None, Option(metavar="FINGERPRINT", help="Its start, if the node has several.")
]
Keep = Annotated[
    str | None, Option(metavar="LENGTH", help="Drop events once they are this old: 2y, or none.")
]


def open_node(folder: Path, keyless: bool = False) -> "Node":
    from kinhash.node.folder import Node

    return Node.open(folder, keyless)


def erase(node: "Node", users: "Ids") -> tuple[int, list[str]]:
    """Gives the number of events erased, and the ids that the node has never seen."""
    if unknown := node.strangers(users).texts:
        some = ", ".join(map(repr, unknown[:10]))
        note(f"This node has never seen {len(unknown):,} of the ids; check the spelling of {some}.")
    return node.forget(users), unknown


def show_given(facts: dict[str, Any]) -> None:
    """Print the facts that are not empty."""
    texts = {name: ", ".join(v) if isinstance(v, list) else v for name, v in facts.items()}
    show_fields({name.replace("_", " "): v for name, v in texts.items() if v not in (None, "")})

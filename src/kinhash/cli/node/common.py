"""What several of `kinhash node`'s commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kinhash.cli.output import note

if TYPE_CHECKING:
    from kinhash.data.ids import Ids
    from kinhash.node.folder import Node


Folder = Annotated[Path, Argument(help="The node's folder.")]
Which = Annotated[
    str | None,
    Option("--agreement", metavar="FINGERPRINT", help="Its start, if the node has several."),
]
Deadline = Annotated[
    float | None,
    Option(min=0, max=1e8, metavar="SECONDS", help="Stop if it has not ended by then: 1,800."),
]
Keep = Annotated[
    str | None, Option(metavar="LENGTH", help="Drop events once they are this old, as in 2y.")
]


def open_node(folder: Path, keyless: bool = False) -> "Node":
    from kinhash.node.folder import Node

    return Node.open(folder, keyless)


def erase(node: "Node", users: "Ids") -> tuple[int, list[str]]:
    """Gives the number of events erased, and the ids that the node has never seen."""
    strangers = node.strangers(users).texts
    if strangers:
        some = ", ".join(map(repr, strangers[:10]))
        note(
            f"This node has never seen {len(strangers):,} of the ids; check the spelling of {some}."
        )
    return node.forget(users), strangers

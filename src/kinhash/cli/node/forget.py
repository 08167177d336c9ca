"""`kinhash node forget`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinhash.cli.node.common import Folder, erase, open_node
from kinhash.cli.options import Encoding, Json
from kinhash.cli.output import progress, say, show_json
from kinhash.errors import KinhashError


def forget(
    folder: Folder,
    users: Annotated[list[str] | None, Argument(metavar="USER...", help="Ids to erase.")] = None,
    listed: Annotated[Path | None, Option("--from", help="A file of ids, one a line.")] = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Erase users from the store and the model, and keep old exports from bringing them back."""
    from kinhash.data.ids import Ids
    from kinhash.data.readers.side_tables import read_id_lines

    gone = Ids.of([*(users or ()), *(read_id_lines(listed, encoding=encoding) if listed else ())])
    if not gone:
        raise KinhashError("name a USER to erase, or a file of them with --from")
    node = open_node(folder)
    with progress("Erasing and refitting"):
        removed, unknown = erase(node, gone)
    left = node.remains(gone)
    if as_json:
        return show_json(
            {"users": len(gone), "events": removed, "unknown": unknown, "remains": left}
        )
    return say("\n- ".join([f"Erased {removed:,} events.\nWhat remains:", *left]))

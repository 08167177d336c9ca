"""`kinhash node configure`."""

from typing import Annotated

from typer import Option

from kinhash.cli.node.common import Folder, Keep, open_node, show_given
from kinhash.cli.options import Json
from kinhash.cli.output import progress, show_json


def configure(
    folder: Folder,
    half_life: Annotated[str | None, Option(metavar="LENGTH", help="As in 30d, or none.")] = None,
    share_guests: Annotated[
        bool | None, Option("--share-guests/--no-share-guests", help="Each order as one user.")
    ] = None,
    keep: Keep = None,
    no_sources: Annotated[
        bool, Option("--no-sources", help="Forget the sources of `node import --regularly`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Change a node's settings, and show them. Its cap never changes."""
    from kinhash.node.retention import trust_clock

    given = {"half_life": half_life, "share_guests": share_guests, "keep": keep}
    node, sources = open_node(folder), {"sources": ()} if no_sources else {}
    (config := node.config.changed(**given, **sources)).write(folder)
    if keep is not None:
        trust_clock(node.store)
    if half_life is not None:
        with progress("Fitting"):
            node.refit(force=True)
    settings = config.model_dump(include=set(given)) | {"sources": config.locations}
    return show_json(settings) if as_json else show_given(settings)

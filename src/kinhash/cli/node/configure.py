"""`kinhash node configure`."""

from typing import Annotated, Any

from typer import Option

from kinhash.cli.node.common import Folder, open_node
from kinhash.cli.options import Json
from kinhash.cli.output import progress, show_fields, show_json


def configure(
    folder: Folder,
    half_life: Annotated[str | None, Option(metavar="LENGTH", help="As in 30d, or none.")] = None,
    share_guests: Annotated[
        bool | None, Option("--share-guests/--no-share-guests", help="Each order as one user.")
    ] = None,
    keep: Annotated[
        str | None, Option(metavar="LENGTH", help="How long events are kept, as in 2y; or none.")
    ] = None,
    no_sources: Annotated[
        bool, Option("--no-sources", help="Forget the sources of `node import --regularly`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Change a node's settings, and show them. Its cap never changes."""
    given = {"half_life": half_life, "share_guests": share_guests, "keep": keep}
    changes: dict[str, Any] = {"sources": ()} if no_sources else {}
    changes |= {k: None if v == "none" else v for k, v in given.items() if v is not None}
    node = open_node(folder)
    config = node.config.changed(**changes)
    config.write(folder)
    if half_life is not None:
        with progress("Fitting"):
            node.refit(force=True)
    settings = config.model_dump(include=set(given))
    sources = [source.location for source in config.sources]
    if as_json:
        return show_json(settings | {"sources": sources})
    return show_fields(settings | {"sources": ", ".join(sources)})

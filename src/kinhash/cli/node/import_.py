"""`kinhash node import`."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Option

from kinhash.cli.node.common import Folder, open_node
from kinhash.cli.options import ItemTable, Json, UserTable
from kinhash.cli.output import progress, say, show_json
from kinhash.cli.source import Source, in_words, located, reads_data
from kinhash.errors import KinhashError, NoRowsError

if TYPE_CHECKING:
    from kinhash.data.interactions import Interactions
    from kinhash.data.readers.options import ReadOptions
    from kinhash.node.config import Feed
    from kinhash.node.folder import Node


@reads_data
def import_(
    context: typer.Context,
    folder: Folder,
    source: Source | None = None,
    item_map: Annotated[
        Path | None, Option(help="Two columns: your id of an item, and the catalogue's.")
    ] = None,
    users: UserTable = None,
    items: ItemTable = None,
    anew: Annotated[
        bool, Option("--replace", help="Drop all stored events for these. Erasures stay.")
    ] = False,
    regularly: Annotated[
        bool, Option("--regularly", help="Have `node run` import DATA daily and before each sync.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Add events, all or none, and refit. A map or a table replaces the one before it."""
    from kinhash.data.readers.side_tables import read_attributes, read_item_map
    from kinhash.node.item_map import ItemMap
    from kinhash.node.store import Tables

    if not source and (anew or regularly or not (item_map or users or items)):
        raise KinhashError("name some DATA, an --item-map, or a table of --users or --items")
    node, encoding = open_node(folder), context.params["encoding"]
    tables = Tables(
        ItemMap.of(read_item_map(item_map, encoding=encoding)) if item_map else None,
        read_attributes(users, encoding=encoding) if users else None,
        read_attributes(items, encoding=encoding) if items else None,
    )
    feed = _feed(context.params["source"], source) if source and regularly else None
    stored = None if anew else node.store.schema()
    if source and stored and (kind := source.options.get("kind", stored.kind)) != stored.kind:
        raise KinhashError(
            f"this node holds {stored} data, so {kind} data cannot be added; to start again, "
            "import all events with --replace"
        )
    files = _by_file(source, source.reading(stored, shared=True).data) if source else []
    counts = node.add(files, tables, anew)
    if feed:  # After --replace, the old sources would bring the dropped events back.
        others = [one for one in node.config.sources if one != feed and not anew]
        node.config.changed(sources=(*others, feed)).write(folder)
    if as_json:
        show_json(counts)
    else:
        say(
            f"Added {counts.added:,} events. Passed over {counts.repeated:,} repeats and "
            f"{counts.erased:,} of erased users."
        )
    with progress("Fitting"):
        node.refit()


def _feed(given: str, source: Source) -> "Feed":
    """The source as the node's settings keep it."""
    from kinhash.node.config import Feed

    if "://" in given:
        raise KinhashError("the settings keep no address, which may hold a password; give env:NAME")
    location = given if given.startswith("env:") or source.dataset else str(Path(given).absolute())
    options = json.dumps(source.options, default=lambda path: str(path.absolute()))
    return Feed(location=location, options=json.loads(options))


def import_feed(node: "Node", feed: "Feed") -> None:
    """Add the events of a source in the node's settings. One without rows has none to add."""
    from kinhash.node.store import Tables
    from kinhash.node.web import log

    source = Source(located(feed.location), cast("ReadOptions", feed.options))
    with suppress(NoRowsError):
        reading = source.understand(like=node.store.schema(), shared=True)
        log("read", source=feed.location, account=in_words(reading.account()))
        node.add(_by_file(source, reading.data), Tables(), anew=False)


def _by_file(source: Source, events: "Interactions") -> "list[Interactions]":
    """The events, file by file where they are undated: only their file tells if they are new."""
    from kinhash.data.readers.sources import files_of
    from kinhash.node.folder import count_undated

    if not count_undated(events) or "query" in source.options or source.dataset:
        return [events]
    if len(paths := files_of(source.location)) == 1:
        return [events]
    return [
        replace(source, location=str(p)).understand(like=events.schema, shared=True).data
        for p in paths
    ]

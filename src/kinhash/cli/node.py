"""`kinhash node`."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import Delta, Encoding, HalfLife, ItemTable, Json, Seed, UserTable
from kinhash.cli.output import note, progress, say, show_fields, show_json, show_table
from kinhash.cli.source import Source, reads_data
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.ids import Ids
    from kinhash.data.interactions import Interactions, Schema
    from kinhash.node.folder import Node
    from kinhash.node.status import Standing

app = typer.Typer(help="Run one platform's member of a federation.", no_args_is_help=True)

Folder = Annotated[Path, Argument(help="The node's folder.")]
Which = Annotated[
    str | None,
    Option("--agreement", metavar="FINGERPRINT", help="Its start, if the node has several."),
]
Deadline = Annotated[
    float, Option(min=0, max=1e8, metavar="SECONDS", help="Stop if it has not ended by then.")
]


def _open(folder: Path) -> "Node":
    from kinhash.node.folder import Node

    return Node.open(folder)


@app.command()
def init(
    folder: Folder,
    name: Annotated[str | None, Option(help="As a member; by default the folder's.")] = None,
    epsilon: Annotated[float, Option(help="The most that any user may spend.")] = 4.0,
    delta: Delta = 1e-6,
    period: Annotated[
        str | None, Option(help="Grant that anew each month, quarter or year, not once for life.")
    ] = None,
    half_life: HalfLife = None,
    as_json: Json = False,
) -> None:
    """Make a node, with its key and its cap on what any user may spend."""
    from kinhash.federation.ledger import Cap
    from kinhash.node.folder import CARD, Node

    node = Node.create(
        folder, name or folder.resolve().name, Cap(epsilon, delta, period), half_life
    )
    if as_json:
        return show_json({"name": node.name, "key": node.identity.public, "cap": node.cap})
    show_fields({"name": node.name, "key": node.identity.public, "cap": node.cap})
    return note(f"Send {folder / CARD} to whoever writes the agreement. The rest is private.")


@app.command("import")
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
    as_json: Json = False,
) -> None:
    """Add events, all or none, and refit. A map or a table replaces the one before it."""
    from kinhash.data.readers.side_tables import read_attributes, read_item_map
    from kinhash.node.item_map import ItemMap
    from kinhash.node.store import Tables

    if not source and (anew or not (item_map or users or items)):
        raise KinhashError("name some DATA, an --item-map, or a table of --users or --items")
    node, encoding = _open(folder), context.params["encoding"]
    tables = Tables(
        ItemMap.of(read_item_map(item_map, encoding=encoding)) if item_map else None,
        read_attributes(users, encoding=encoding) if users else None,
        read_attributes(items, encoding=encoding) if items else None,
    )
    stored = None if anew else node.store.schema()
    if source and stored and (kind := source.options.get("kind", stored.kind)) != stored.kind:
        raise KinhashError(
            f"this node holds {stored} data, so {kind} data cannot be added; to start again, "
            "import all events with --replace"
        )
    files = _files(source, stored) if source else []
    counts = node.add(files, tables, anew)
    if as_json:
        show_json(counts)
    else:
        say(
            f"Added {counts.added:,} events. Passed over {counts.repeated:,} repeats and "
            f"{counts.erased:,} of erased users."
        )
    with progress("Fitting"):
        node.refit()


def _files(source: Source, like: "Schema | None") -> "list[Interactions]":
    """The events, file by file where they are undated: only their file tells if they are new."""
    from kinhash.data.readers.sources import files_of
    from kinhash.node.batches import check_spelling, count_undated

    reading = source.reading(like)
    check_spelling(reading)
    events = reading.data
    if not count_undated(events) or "query" in source.options or source.dataset:
        return [events]
    if len(paths := files_of(source.location)) == 1:
        return [events]
    return [replace(source, location=str(p)).understand(like=events.schema).data for p in paths]


@app.command()
@reads_data
def sync(
    folder: Folder,
    source: Source | None = None,
    scheduler: Scheduler = None,
    agreement: Which = None,
    period: Annotated[
        str | None, Option(help="As in 2026-Q2 or 2026-04; by default the last that has ended.")
    ] = None,
    deadline: Deadline = 1800,
    dry_run: Annotated[bool, Option("--dry-run", help="Send nothing; say what would be.")] = False,
    abandon: Annotated[
        bool, Option("--abandon", help="Give up an unfinished sync first. Its charges stay.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Share under the accepted agreement while the other members do, then refit.

    It shares the imported events, or with --scheduler, DATA: Parquet partitioned by user.
    """
    from kinhash.node.outside import terms_for, to_share
    from kinhash.node.syncing import Runner

    if (source is None) != (scheduler is None):
        raise KinhashError("DATA and --scheduler go together; other events need `node import`")
    node = _open(folder)
    member = node.member(outside=source is not None)
    terms = member.agreement(agreement)
    source = source and source.described(terms_for(node, terms).read_options)
    with cluster(scheduler) as executor, ExitStack() as ending:
        outside = None
        if source and executor:
            outside = to_share(node, terms, partial(source.partitions, executor))
            ending.callback(outside.release)
        if dry_run:
            events = node.holdings(terms).events if outside is None else outside
            preview = member.preview(terms, events, period=period)
            return show_json(preview) if as_json else say(preview)
        if abandon:
            with node.exclusive():
                member.abandon(terms)
        done = Runner(node, deadline, note).sync(terms, period, outside)
        summary = done.summary if done else {}
    if as_json:
        return show_json({"syncs": member.syncs(terms)} | summary)
    if done is None:
        return say("The last sync had ended before its refit. That is done; no new sync was begun.")
    return say(
        f"Sync {done.number} is done ({done.span}). {summary['users']:,} of your users took part, "
        f"and {summary['clamped']:,} values were clamped to the agreed range."
    )


@app.command()
def status(folder: Folder, as_json: Json = False) -> None:
    """Show the node's key, cap, events and agreements."""
    from kinhash.node.status import status_of

    found = status_of(_open(folder))
    if as_json:
        return show_json(found)
    show_fields({name: value for name, value in vars(found).items() if name != "agreements"})
    for standing in found.agreements:
        say()
        _show_standing(standing)
    return None


def _show_standing(standing: "Standing") -> None:
    fields = {
        "agreement": standing.fingerprint,
        "terms": f"{standing.method}, {standing.privacy}",
        "members": ", ".join(standing.members),
        "catalogue": standing.matched is not None and f"{standing.matched:.1%} of events match",
        "not matched": ", ".join(standing.unmatched),
        "syncs": f"{standing.syncs} done" + ", one unfinished" * standing.unfinished,
        "behind": standing.behind and "sends nothing until `kinhash node recover` has run",
    }
    show_fields({name: value for name, value in fields.items() if value})


@app.command()
def evaluate(
    folder: Folder, agreement: Which = None, seed: Seed = 0, as_json: Json = False
) -> None:
    """Compare the model with and without the released totals. Nothing is sent or spent."""
    from kinhash.node.benefit import benefit_of

    node = _open(folder)
    with progress("Fitting both"):
        found = benefit_of(node, node.member().agreement(agreement), seed)
    if as_json:
        return show_json(found)
    title = f"On {found.events:,} events of {found.users:,} users that no sync has used:"
    show_table(map(vars, found.gains), title)
    return note("A gain above 0 means that the totals help; low and high are its 95% interval.")


@app.command()
def log(
    folder: Folder,
    user: Annotated[str | None, Option(help="Only the releases that charged this user.")] = None,
    as_json: Json = False,
) -> None:
    """List what has left the node: when, to whom, what, and at what cost."""
    entries = _open(folder).member().log(user)
    if as_json:
        return show_json(entries)
    if not entries:
        return say("Nothing has left this node" + (" about this user." if user else "."))
    return show_table(
        {
            "date": entry.date,
            "sync": entry.sync,
            "round": entry.round,
            "period": entry.period,
            "recipients": ", ".join(entry.recipients),
            "privacy": entry.privacy,
            "users": entry.users,
            "rho": entry.rho,
            "epsilon": entry.epsilon,
            "contents": entry.contents,
        }
        for entry in entries
    )


@app.command()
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
    node = _open(folder)
    with progress("Erasing and refitting"):
        removed, strangers = _erase(node, gone)
    remains = node.remains(gone)
    if as_json:
        return show_json(
            {"users": len(gone), "events": removed, "unknown": strangers, "remains": remains}
        )
    say(f"Erased {removed:,} events.")
    return say("\n- ".join(["What remains:", *remains]))


def _erase(node: "Node", users: "Ids") -> tuple[int, list[str]]:
    strangers = node.strangers(users).texts
    if strangers:
        some = ", ".join(map(repr, strangers[:10]))
        note(
            f"This node has never seen {len(strangers):,} of the ids; check the spelling of {some}."
        )
    return node.forget(users), strangers


@app.command()
def recover(
    folder: Folder,
    erasures: Annotated[
        Path | None, Option(help="Your list of erased users, one a line, kept apart from backups.")
    ] = None,
    no_erasures: Annotated[bool, Option("--no-erasures", help="Nobody has been erased.")] = False,
    write_off: Annotated[
        str | None,
        Option(metavar="FINGERPRINT", help="Its members are gone: charge the most it could cost."),
    ] = None,
    deadline: Deadline = 1800,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Catch up after a restored backup, while the other members run sync."""
    from kinhash.data.readers.side_tables import read_id_lines
    from kinhash.node.syncing import Runner

    if (erasures is None) != no_erasures:
        raise KinhashError(
            "a backup brings erased users back; give your list of them with --erasures FILE, "
            "or say that there are none with --no-erasures"
        )
    node = _open(folder)
    removed = _erase(node, read_id_lines(erasures, encoding=encoding))[0] if erasures else 0
    lost = node.member().agreement(write_off) if write_off else None
    checked = [terms.fingerprint for terms in Runner(node, deadline, note).recover(lost)]
    if as_json:
        return show_json({"erased_events": removed, "agreements": checked})
    say(f"Erased {removed:,} events again, and caught up with {len(checked)} agreements.")
    return note("Import the events since the backup, then sync as usual.")

"""`kinhash node`. A node's modules are imported late, so that help comes at once."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.evaluate import node_evaluate
from kinhash.cli.listening import Certificate, Host, Key, Port
from kinhash.cli.node_import import Folder, import_, import_feed, open_node
from kinhash.cli.options import Delta, Encoding, HalfLife, Json
from kinhash.cli.output import note, progress, say, show_fields, show_json, show_table
from kinhash.cli.serve import serve
from kinhash.cli.source import Source, reads_data
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.ids import Ids
    from kinhash.node.folder import Node

app = typer.Typer(help="Run one platform's member of a federation.", no_args_is_help=True)

Deadline = Annotated[
    float | None,
    Option(min=0, max=1e8, metavar="SECONDS", help="Stop if it has not ended by then: 1,800."),
]
Keep = Annotated[
    str | None, Option(metavar="LENGTH", help="Drop events once they are this old: 2y, or none.")
]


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
    share_guests: Annotated[
        bool, Option("--share-guests", help="Let each guest's order take part, as one more user.")
    ] = False,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Make a node, with its key and its cap on what any user may spend."""
    from kinhash.federation.ledger import Cap
    from kinhash.node.folder import Node
    from kinhash.node.keyring import CARD

    name, cap = name or folder.resolve().name, Cap(epsilon, delta, period)
    node = Node.create(folder, name, cap, half_life=half_life, share_guests=share_guests, keep=keep)
    facts = {"name": node.name, "key": node.identity.public, "cap": node.cap}
    if as_json:
        return show_json(facts)
    show_fields(facts)
    return note(f"Send {folder / CARD} to whoever writes the agreement. The rest is private.")


@app.command()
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
    given = {"half_life": half_life, "share_guests": share_guests, "keep": keep}
    node, sources = open_node(folder), {"sources": ()} if no_sources else {}
    (config := node.config.changed(**given, **sources)).write(folder)
    if half_life is not None:
        with progress("Fitting"):
            node.refit(force=True)
    settings = config.model_dump(include=set(given)) | {"sources": config.locations}
    return show_json(settings) if as_json else _show(settings)


app.command("import")(import_)


@app.command()
def run(
    folder: Folder,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    certificate: Certificate = None,
    key: Key = None,
    open_reads: Annotated[
        bool, Option("--open-reads", help="Let anyone who reaches the port read any list.")
    ] = False,
    keep: Keep = None,
) -> None:
    """Serve, import from the node's sources and sync each period, until a signal comes."""
    from kinhash.node.schedule import Schedule

    node = open_node(folder)
    if keep:
        node.config.changed(keep=keep).write(folder)
    with Schedule(node, partial(import_feed, node)).running():
        serve(folder, host, port, certificate, key, open_reads)


@app.command()
@reads_data
def sync(
    folder: Folder,
    source: Source | None = None,
    scheduler: Scheduler = None,
    agreement: Annotated[
        str | None, Option(metavar="FINGERPRINT", help="Its start, if the node has several.")
    ] = None,
    period: Annotated[
        str | None, Option(help="As in 2026-Q2 or 2026-04; by default the last that has ended.")
    ] = None,
    until: Annotated[
        str | None,
        Option(metavar="DATE", help="Without periods, windows end before this; by default today."),
    ] = None,
    deadline: Deadline = None,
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
    node = open_node(folder)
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
            with node.exclusive(terms):
                member.abandon(terms)
        done = Runner(node, terms, note, deadline).sync(
            lambda own, events: own.sync(terms, events, period, until), outside
        )
        summary = done.summary if done else {}
    if done and done.left_out:
        raise KinhashError(f"{done.left_out}, so this node took no part and was charged nothing")
    if as_json:
        absent = done.absent if done else []
        return show_json({"syncs": member.syncs(terms), "absent": absent} | summary)
    if done is None:
        return say("The last sync had ended before its refit. That is done; no new sync was begun.")
    if done.absent:
        note(f"Absent: {', '.join(done.absent)}.")
    return say(
        f"Sync {done.number} is done ({done.span}). {summary['users']:,} of your users took part, "
        f"and {summary['clamped']:,} values were clamped to the agreed range."
    )


@app.command()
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
        _show(found | {"agreements": None})
        for standing in found["agreements"]:
            say()
            _show(_in_words(standing))
    if check and found["needs_person"]:
        raise typer.Exit(1)


app.command("evaluate")(node_evaluate)


@app.command()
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
    node = open_node(folder)
    with progress("Erasing and refitting"):
        removed, unknown = _erase(node, gone)
    left = node.remains(gone)
    if as_json:
        return show_json(
            {"users": len(gone), "events": removed, "unknown": unknown, "remains": left}
        )
    return say("\n- ".join([f"Erased {removed:,} events.\nWhat remains:", *left]))


@app.command()
def recover(
    folder: Folder,
    erasures: Annotated[
        Path | None, Option(help="Your list of erased users, one a line, kept apart from backups.")
    ] = None,
    no_erasures: Annotated[bool, Option("--no-erasures", help="Nobody has been erased.")] = False,
    write_off: Annotated[
        str | None,
        Option(metavar="FINGERPRINT", help="Its members are gone: charge its whole budget."),
    ] = None,
    deadline: Deadline = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Catch up after a restored backup, while all the other members sync or run."""
    from kinhash.data.readers.side_tables import read_id_lines
    from kinhash.data.sqlite import BusyError
    from kinhash.node.syncing import Runner

    if (erasures is None) != no_erasures:
        raise KinhashError(
            "a backup brings erased users back; give your list of them with --erasures FILE, "
            "or say that there are none with --no-erasures"
        )
    node = open_node(folder)
    removed = _erase(node, read_id_lines(erasures, encoding=encoding))[0] if erasures else 0
    member = node.member()
    lost = member.agreement(write_off) if write_off else None
    member.ledger.begin_recovery()
    if lost:
        member.write_off(lost)
    behind, began = member.behind(), time.monotonic()
    try:
        for terms in behind:
            Runner(node, terms, note, deadline).recover(began)
    except BusyError as error:
        raise KinhashError(f"{error}. If it is `node run`, it finishes the recovery") from error
    checked = [terms.fingerprint for terms in behind]
    if as_json:
        return show_json({"erased_events": removed, "agreements": checked})
    say(f"Erased {removed:,} events again, and caught up with {len(checked)} agreements.")
    return note("Import the events since the backup, then sync as usual.")


@app.command()
def rotate_key(
    folder: Folder,
    lost: Annotated[
        bool, Option("--lost", help="The old key is gone, so every member must accept.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Take a new signing key, and write the amendments that announce it. Spending carries over."""
    from kinhash.node import keyring

    amendments = keyring.rotate(folder, open_node(folder, keyless=lost).ledger, lost)
    key = open_node(folder).identity.public
    if as_json:
        return show_json({"key": key, "amendments": amendments})
    show_fields({"key": key} | amendments)
    return note(
        "Send each amendment to the other members and the relay, and its fingerprint to the "
        "members by another way. This node is absent until they accept. Back the folder up anew."
    )


def _erase(node: "Node", users: "Ids") -> tuple[int, list[str]]:
    """Gives the number of events erased, and the ids that the node has never seen."""
    if unknown := node.strangers(users).texts:
        some = ", ".join(map(repr, unknown[:10]))
        note(f"This node has never seen {len(unknown):,} of the ids; check the spelling of {some}.")
    return node.forget(users), unknown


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


def _show(facts: dict[str, Any]) -> None:
    """Print those that are not empty."""
    texts = {name: ", ".join(v) if isinstance(v, list) else v for name, v in facts.items()}
    show_fields({name.replace("_", " "): v for name, v in texts.items() if v not in (None, "")})

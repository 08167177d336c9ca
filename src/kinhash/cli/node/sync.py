"""`kinhash node sync`."""

from contextlib import ExitStack
from functools import partial
from typing import Annotated

from typer import Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.node.common import Deadline, Fingerprint, Folder, open_node
from kinhash.cli.options import Json
from kinhash.cli.output import note, say, show_json
from kinhash.cli.source import Source, reads_data
from kinhash.errors import KinhashError


@reads_data
def sync(
    folder: Folder,
    source: Source | None = None,
    scheduler: Scheduler = None,
    agreement: Fingerprint = None,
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
    from kinhash.node.syncing import Runner, deadline_of

    if (source is None) != (scheduler is None):
        raise KinhashError("DATA and --scheduler go together; other events need `node import`")
    node, seconds = open_node(folder), deadline_of(deadline)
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
        done = Runner(node, terms, note, seconds).sync(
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

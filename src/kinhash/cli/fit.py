"""`kinhash fit`."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import (
    HalfLife,
    ItemTable,
    Json,
    Refine,
    Seed,
    Settings,
    UserTable,
    build_model,
)
from kinhash.cli.output import note, progress, say, show_json
from kinhash.cli.source import Source, reads_data
from kinhash.data.files import check_output
from kinhash.data.repeats import IN_WORDS
from kinhash.errors import KinhashError
from kinhash.models.registry import MODELS


@reads_data
def fit(
    source: Source,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    method: Annotated[str, Option(metavar="NAME", help=", ".join(MODELS) + ".")] = "factors",
    refine: Refine = False,
    half_life: HalfLife = None,
    settings: Settings = None,
    users: UserTable = None,
    items: ItemTable = None,
    scheduler: Scheduler = None,
    node: Annotated[
        Path | None, Option(metavar="FOLDER", help="Use this node's agreement and its totals.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit a model and save it. The file holds the data, so only you can read it.

    With --scheduler, DATA is Parquet partitioned by user, and the model refers to its files.
    """
    from kinhash.data.outliers import beyond

    model = build_model(method, settings, seed=seed, refine=refine, half_life=half_life)
    check_output(output, source.location, users, items)
    start = time.perf_counter()
    fitting: Callable[..., Any] = model.fit
    if node is not None:
        if (method, refine, seed) != ("factors", False, 0) or settings:
            raise KinhashError("with --node, the agreement chooses the method and its settings")
        source, fitting = _with_node(node, source, half_life)
    with cluster(scheduler) as executor:
        data: Any
        account = {}
        if executor is None:
            reading = source.reading()
            data, account = reading.data, reading.account()
        else:
            data = source.partitions(executor)
        tables = {"users": source.attributes(users), "items": source.attributes(items)}
        with progress("Fitting"):
            model = fitting(data, **tables)
    model.save(output)
    for name, table in tables.items():
        if table and (table.ids.positions(getattr(data, name)) < 0).all():
            note(f"No id of --{name}, such as {table.ids.texts[0]!r}, is among the events' {name}.")
    if duplicates := 0 if scheduler else len(data) - len(model.data):
        note(f"{duplicates:,} events are given twice with the same time, and count once.")
    if repeats := len(model.data) - len(model.data.pairs):
        note(f"{repeats:,} events repeat a pair; {IN_WORDS[data.schema.kind]}.")
    if outliers := beyond(model.data):
        note(f"{outliers:,} values lie far from all others, so their influence is bounded.")
    seconds = time.perf_counter() - start
    sizes = {"events": len(data), "users": len(data.users), "items": len(data.items)}
    if as_json:
        facts = {"model": str(output), "method": model.name, "kind": data.schema.kind}
        show_json({**facts, "duplicates": duplicates, **account, **sizes, "seconds": seconds})
    else:
        counted = ", ".join(f"{count:,} {name}" for name, count in sizes.items())
        say(f"Fitted {model.name} on {data.schema}: {counted}, in {seconds:.1f} s. Saved {output}.")


def _with_node(
    folder: Path, source: Source, half_life: str | None
) -> tuple[Source, Callable[..., Any]]:
    from kinhash.node import outside
    from kinhash.node.folder import Node

    node = Node.open(folder)
    terms = outside.terms_for(node, node.terms())
    settings = {"half_life": half_life} if half_life else node.settings(terms)
    fitting = partial(outside.fit_with_totals, node, terms, **settings)
    return source.described(terms.read_options), fitting

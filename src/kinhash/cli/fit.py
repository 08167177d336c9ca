"""`kinhash fit`."""

import time
from pathlib import Path
from typing import Annotated

import typer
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
from kinhash.data.interactions import REPEATS
from kinhash.models.registry import MODELS

app = typer.Typer()


@app.command()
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
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Fit a model and save it. The file holds the data, so only you can read it.

    With --scheduler, DATA is Parquet partitioned by user, and the model refers to its files.
    """
    model = build_model(method, settings, seed=seed, refine=refine, half_life=half_life)
    check_output(output, source.location, users, items)
    start = time.perf_counter()
    with cluster(scheduler) as executor:
        data = source.read() if executor is None else source.partitions(executor)
        with progress("Fitting"):
            model.fit(data, users=source.attributes(users), items=source.attributes(items))
    model.save(output)
    if repeats := len(model.data) - len(model.data.pairs):
        note(f"{repeats:,} events repeat a pair; {REPEATS[data.schema.kind]}.")
    seconds = time.perf_counter() - start
    sizes = {"events": len(data), "users": len(data.users), "items": len(data.items)}
    if as_json:
        facts = {"model": str(output), "method": method, "kind": data.schema.kind}
        show_json(facts | sizes | {"seconds": seconds})
    else:
        counted = ", ".join(f"{count:,} {name}" for name, count in sizes.items())
        say(f"Fitted {method} on {data.schema}: {counted}, in {seconds:.1f} s. Saved {output}.")

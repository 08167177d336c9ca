"""`kinhash simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import (
    Delta,
    Epsilon,
    ItemTable,
    Json,
    Method,
    Privacy,
    Refine,
    Seed,
    SplitBy,
    UserTable,
)
from kinhash.cli.output import note, progress, say, show_json, show_table
from kinhash.cli.source import Source, reads_data
from kinhash.data.files import check_output, write_private
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.attributes import Attributes
    from kinhash.data.interactions import Interactions
    from kinhash.kernels.arrays import Ints

app = typer.Typer()

_USUAL_PLATFORMS = 10


@app.command()
@reads_data
def simulate(
    source: Source,
    platforms: Annotated[
        int | None, Option(min=2, help="Deal the users to this many platforms. By default 10.")
    ] = None,
    platform_by: Annotated[
        str | None, Option(metavar="COLUMN", help="A column of DATA or of --users that names them.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write a report to this .html file.")
    ] = None,
    audit: Annotated[bool, Option("--audit", help="Show what a curious member can infer.")] = False,
    method: Method = "factors",
    privacy: Privacy = "dp",
    epsilon: Epsilon = 4.0,
    delta: Delta = 1e-6,
    refine: Refine = False,
    split: SplitBy = "random",
    users: UserTable = None,
    items: ItemTable = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Measure each platform's accuracy alone, with collaboration, and as if data were pooled."""
    from kinhash.evaluation.audit import audit as audit_run
    from kinhash.evaluation.gains import Scenario
    from kinhash.evaluation.verdict import caveat, gain_tables, verdict_of
    from kinhash.protocol.agreement import Agreement
    from kinhash.scoring.splits import hold_out

    if platforms and platform_by:
        raise KinhashError("give --platforms or --platform-by, not both")
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise KinhashError(f"the report is a web page; end the name of {output} with .html")
    check_output(output, source.location, users, items)
    choices: dict[str, Any] = {"method": method, "privacy": privacy}
    terms = Agreement(epsilon=epsilon, delta=delta, refine=refine, seed=seed, **choices)
    tables = source.attributes(users), source.attributes(items)
    data, platform, names = _divided(source, platforms, platform_by, tables[0])

    with cluster(scheduler) as executor, progress("Simulating") as advance:
        events = hold_out(data, split, seed=seed)
        scenario = Scenario(events, platform, names, seed, *tables, executor)
        study = scenario.study(terms)
        exposure = audit_run(study.run, seed=seed) if audit else None
        if output:
            from kinhash.evaluation.report import report

            write_private(output, report(scenario, study, split, advance).encode())
    run, verdict = study.run, verdict_of(study)
    if as_json:
        gains = {"platforms": study.platforms, "overall": study.overall, "verdict": verdict}
        show_json(gains | {"guarantee": run.guarantee, "taken": run.taken, "audit": exposure})
    else:
        for title, rows in gain_tables(study).items():
            show_table(rows, title)
            say()
        say("\n\n".join(map(str, filter(None, [verdict, run.guarantee, exposure]))))
    note(caveat(run))
    if output:
        note(f"Wrote {output}.")


def _divided(
    source: Source, count: int | None, column: str | None, users: "Attributes | None"
) -> tuple["Interactions", "Ints", list[str]]:
    from kinhash.evaluation.platforms import by_attribute, by_column, has_attribute
    from kinhash.scoring import splits

    if column is None:
        data = source.read()
        count = count or min(_USUAL_PLATFORMS, len(data.users))
        return data, splits.in_turn(data, count), splits.numbered(count)
    users = users or (source.dataset.users if source.dataset else None)
    if users and (source.dataset or has_attribute(users, column)):
        data = source.read()
        return data, *by_attribute(data.users, users, column)
    reading = source.understand(keep=column)
    assert reading.extra is not None
    data, platform, names = by_column(reading.data, reading.extra)
    if len(data.users) > len(reading.data.users):
        note("Some users are on several platforms. Each platform counts them as its own.")
    return data, platform, names

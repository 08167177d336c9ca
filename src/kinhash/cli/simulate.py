"""`kinhash simulate`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.evaluate import SplitBy, Test, read_test
from kinhash.cli.options import (
    Delta,
    Epsilon,
    ItemTable,
    Json,
    Method,
    Privacy,
    Refine,
    Seed,
    UserTable,
)
from kinhash.cli.output import note, progress, say, show_json, show_table
from kinhash.cli.source import Source, located, reads_data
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
    others: Annotated[
        list[str] | None, Argument(metavar="[DATA]...", help="With several, each is one platform.")
    ] = None,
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
    split: SplitBy = None,
    test: Test = None,
    users: UserTable = None,
    items: ItemTable = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Measure each platform's accuracy by a simple rule, alone, together, and with data pooled."""
    from kinhash.evaluation.audit import audit as audit_run
    from kinhash.evaluation.gains import Scenario
    from kinhash.evaluation.splitting import HELD_OUT, share_or_duration
    from kinhash.evaluation.verdict import advice, caveat, gain_tables, rules_in_words, verdict_of
    from kinhash.protocol.agreement import Agreement

    if platforms and platform_by:
        raise KinhashError("give --platforms or --platform-by, not both")
    if others and (platforms or platform_by):
        raise KinhashError("each file is one platform; leave out --platforms and --platform-by")
    if others and test and share_or_duration(test) is None:
        raise KinhashError("a test file does not say each user's platform; give a share or a time")
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise KinhashError(f"the report is a web page; end the name of {output} with .html")
    check_output(output, source.location, *(others or ()), users, items, test)
    choices: dict[str, Any] = {"method": method, "privacy": privacy}
    terms = Agreement(epsilon=epsilon, delta=delta, refine=refine, seed=seed, **choices)
    tables = source.attributes(users), source.attributes(items)
    if others:
        data, platform, names = _one_a_file(source, others)
    else:
        data, platform, names = _divided(source, platforms, platform_by, tables[0])

    with cluster(scheduler) as executor, progress("Simulating") as advance:
        scenario = Scenario.of(data, platform, names, split, read_test(test, source, data), seed)
        scenario = replace(scenario, users=tables[0], items=tables[1], executor=executor)
        study = scenario.study(terms)
        exposure = audit_run(study.run, seed=seed) if audit else None
        if output:
            from kinhash.evaluation.report import report

            write_private(output, report(scenario, study, advance).encode())
    run, verdict = study.run, verdict_of(study)
    if as_json:
        shown: dict[str, Any] = {"platforms": study.platforms, "overall": study.overall}
        shown |= {"rules": study.rules, "split": scenario.how, "taken": run.taken}
        shown |= {"verdict": verdict, "advice": advice(study), "guarantee": run.guarantee}
        show_json(shown | {"audit": exposure})
    else:
        for metric, (title, rows) in zip(study.metrics, gain_tables(study).items(), strict=True):
            show_table(rows, title)
            say(f"{rules_in_words(study, metric)}\n")
        say(f"The test is on {HELD_OUT[scenario.how]}.\n")
        say("\n\n".join(map(str, filter(None, [verdict, advice(study), run.guarantee, exposure]))))
    note(caveat(run))
    if output:
        note(f"Wrote {output}.")


def _one_a_file(source: Source, others: list[str]) -> tuple["Interactions", "Ints", list[str]]:
    from kinhash.evaluation.platforms import by_source, names_of

    locations = [source.location, *map(located, others)]
    if len(set(map(os.path.realpath, locations))) < len(locations):
        raise KinhashError("a file is named twice; give each platform's once")
    first = source.read()
    parts = [first, *(Source(one, source.options).read(first.schema) for one in locations[1:])]
    return by_source(dict(zip(names_of(locations), parts, strict=True)))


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
    reading = source.reading(keep=column)
    assert reading.extra is not None
    data, platform, names = by_column(reading.data, reading.extra)
    if len(data.users) > len(reading.data.users):
        note("Some users are on several platforms. Each platform counts them as its own.")
    return data, platform, names

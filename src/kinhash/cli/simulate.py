"""`kinhash simulate`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kinhash.cli import options
from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.evaluate import read_test
from kinhash.cli.output import note, note_categories, progress, say, show_json, show_table
from kinhash.cli.source import Source, located, reads_data
from kinhash.data.files import check_output, write_private
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.attributes import Attributes
    from kinhash.data.interactions import Interactions
    from kinhash.evaluation.platforms import Division


_USUAL_PLATFORMS = 10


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
    method: options.Method = "factors",
    privacy: options.Privacy = "dp",
    epsilon: options.Epsilon = 4.0,
    delta: options.Delta = 1e-6,
    refine: options.Refine = False,
    split: options.SplitBy = None,
    test: options.Test = None,
    users: options.UserTable = None,
    items: options.ItemTable = None,
    category: options.Category = None,
    seed: options.Seed = 0,
    scheduler: Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Measure each platform's accuracy by a simple rule, alone, together, and with data pooled."""
    from kinhash.evaluation import verdict
    from kinhash.evaluation.audit import audit as audit_run
    from kinhash.evaluation.gains import Simulation
    from kinhash.protocol.agreement import Agreement
    from kinhash.scoring.splits import share_or_duration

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
    tables = source.attributes(users), source.attributes(items)
    if category and tables[1] is None:
        raise KinhashError("--category names a column of --items; give that file too")
    choices["categories"] = tables[1].categories(category) if category and tables[1] else {}
    terms = Agreement(epsilon=epsilon, delta=delta, refine=refine, seed=seed, **choices)
    if others:
        division = _by_file(source, others)
    else:
        division = _of_one_file(source, platforms, platform_by, tables[0])
    if category:
        note_categories(terms.categories, division.data.items)

    with cluster(scheduler) as executor, progress("Simulating") as advance:
        held_out = read_test(test, source, division.data)
        simulation = Simulation(division, split, held_out, seed, *tables, executor)
        study = simulation.study(terms)
        exposure = audit_run(study.run, seed=seed) if audit else None
        if output:
            from kinhash.evaluation.report import report

            write_private(output, report(simulation, study, exposure, advance).encode())
    run, answer, advice = study.run, verdict.verdict_of(study), verdict.advice(study)
    if as_json:
        shown: dict[str, Any] = {"platforms": study.platforms, "overall": study.overall}
        shown |= {"rules": study.rules, "split": simulation.how, "taken": run.taken}
        shown |= {"verdict": answer, "advice": advice, "guarantee": run.guarantee}
        show_json(shown | {"audit": exposure})
    else:
        say(f"{verdict.legend(simulation)}\n")
        tables_shown = verdict.gain_tables(study).items()
        for metric, (title, rows) in zip(study.metrics, tables_shown, strict=True):
            show_table(rows, title)
            say(f"{verdict.rules_in_words(study, metric)}\n")
        say("\n\n".join(map(str, filter(None, [answer, advice, run.guarantee, exposure]))))
    note(verdict.caveat(run))
    parts = {part.name for summed in run.rounds for part in summed.round.parts}
    if category and (privacy != "dp" or "pairs" not in parts):
        note('--category changed nothing: it needs "dp", and thousands of short histories.')
    if output:
        note(f"Wrote {output}.")


def _by_file(source: Source, others: list[str]) -> "Division":
    from kinhash.evaluation.platforms import by_file, names_of

    paths = [source.location, *map(located, others)]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise KinhashError("a file is named twice; give each platform's once")
    parts: dict[str, Interactions] = {}
    for name, path in zip(names_of(paths), paths, strict=True):
        note(f"Reading platform {name}.")
        like = next((part.schema for part in parts.values()), None)
        parts[name] = Source(path, source.options).read(like)
    return by_file(parts)


def _of_one_file(
    source: Source, count: int | None, column: str | None, users: "Attributes | None"
) -> "Division":
    from kinhash.evaluation.platforms import Division, by_attribute, by_column, by_turn

    if column is None:
        data = source.read()
        return by_turn(data, count or min(_USUAL_PLATFORMS, len(data.users)))
    users = users or (source.dataset.users if source.dataset else None)
    attributes = [attribute.name.casefold() for attribute in users.columns] if users else []
    if users and (source.dataset or column.casefold() in attributes):
        data = source.read()
        return Division(data, *by_attribute(data.users, users, column))
    reading = source.reading(keep=column)
    assert reading.extra is not None
    division = by_column(reading.data, reading.extra)
    if len(division.data.users) > len(reading.data.users):
        note("Some users are on several platforms. Each platform counts them as its own.")
    return division

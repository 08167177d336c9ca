"""`kinhash reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinhash.cli.cluster import Scheduler, cluster
from kinhash.cli.options import Json, Seed
from kinhash.cli.output import note, progress, say, show_json


def reproduce(
    paper: Annotated[str, Argument(metavar="lsh|simhash", help="Which paper.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The folder for figures and CSV files.")
    ] = Path("reproduction"),
    quick: Annotated[bool, Option("--quick", help="Fewer and smaller sizes, 3 repeats.")] = False,
    data: Annotated[
        Path | None,
        Option(help="The data set's file or folder. By default KINHASH_DATA or the download."),
    ] = None,
    repeats: Annotated[
        int | None, Option(min=2, help="By default 5 for lsh and 10 for simhash.")
    ] = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Rerun a paper's experiments, redraw its figures, and mark its claims as held or not."""
    from kinhash.evaluation import reproduction

    reproduction.check_folder(output)
    with cluster(scheduler) as executor, progress("Running the experiments") as advance:
        found = reproduction.reproduce(
            paper, data, quick=quick, repeats=repeats, seed=seed, executor=executor, advance=advance
        )
    files = found.save(output)
    if as_json:
        show_json({"paper": paper, "notes": found.notes, "claims": found.claims, "files": files})
    else:
        say(found)
    note(f"Wrote {len(files)} files to {output}.")

"""`kinhash datasets`."""

from typing import Annotated

import typer
from typer import Argument

from kinhash.cli.options import Json
from kinhash.cli.output import note, progress, say, show_json, show_table

app = typer.Typer(help="List and fetch public data sets.", no_args_is_help=True)


@app.command("list")
def list_sets(as_json: Json = False) -> None:
    """Show the data sets, their files under KINHASH_DATA, and the copies on this machine."""
    from kinhash.data import datasets

    rows = []
    for name, entry in datasets.SETS.items():
        found, file = datasets.find(name), f"{entry.folder}/{next(iter(entry.files))}"
        here = found and f"{found}{' (a sample)' * (found.name == entry.sample)}"
        row = {"name": name, "contents": entry.contents, "terms": entry.terms}
        rows.append(row | {"file": file, "here": here})
    show_json(rows) if as_json else show_table(rows)


@app.command()
def fetch(name: Annotated[str, Argument(metavar="NAME")], as_json: Json = False) -> None:
    """Download a data set and check it. Its name then serves as DATA in any command."""
    from kinhash.data import datasets

    with progress(f"Fetching {name}"):
        folder = datasets.fetch(name)
    entry = datasets.SETS[name]
    note(f"{entry.credit}. Terms: {entry.terms}.")
    show_json({"name": name, "folder": str(folder)}) if as_json else say(folder)

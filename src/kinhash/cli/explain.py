"""`kinhash explain`."""

from typing import Annotated

import typer
from typer import Argument

from kinhash.cli.options import Json, ModelFile
from kinhash.cli.output import printable, say, show_json, show_table
from kinhash.models.registry import load

app = typer.Typer()


@app.command()
def explain(
    model: ModelFile,
    user: Annotated[str, Argument(metavar="USER")],
    item: Annotated[
        str | None, Argument(metavar="ITEM", help="By default the first recommendation.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show why an item gets its score for a user."""
    why = load(model).explain(user, item)
    if as_json:
        show_json(why.as_dict())
    else:
        say(printable(f"{why.item} for {why.user}: {why.prediction:.4g}. {why.summary}"))
        show_table(why.reasons)

"""`kinhash explain`."""

from typing import Annotated

import typer
from typer import Argument

from kinhash.cli import lists
from kinhash.cli.options import Json, ModelFile
from kinhash.cli.output import printable, say, show_json, show_table

app = typer.Typer()


@app.command()
def explain(
    model: ModelFile,
    user: Annotated[str, Argument(metavar="USER")],
    item: Annotated[
        str | None, Argument(metavar="ITEM", help="By default the first recommendation.")
    ] = None,
    history: lists.History = None,
    basket: lists.Basket = None,
    as_json: Json = False,
) -> None:
    """Show why an item gets its score for a user."""
    fitted = lists.open_model(model)
    events = lists.read_history(history, fitted)
    why = fitted.explain(user, item, history=events, basket=basket or None)
    if as_json:
        show_json(why.as_dict())
    else:
        say(printable(why.headline))
        show_table(why.reasons)

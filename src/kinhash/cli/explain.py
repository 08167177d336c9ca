"""`kinhash explain`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from kinhash.cli import lists
from kinhash.cli.options import Json, ModelFile
from kinhash.cli.output import Rows, printable, say, show_json, show_table

if TYPE_CHECKING:
    from kinhash.models.catalogue import Catalogue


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
        show_table(_with_attributes(why.reasons, fitted.catalogue))


def _with_attributes(reasons: list[dict[str, Any]], catalogue: "Catalogue") -> Rows:
    """Each reason that names an item, followed by the item's attributes."""
    for reason in reasons:
        at = catalogue.items.positions([reason["item"]] if "item" in reason else [])
        named = catalogue.attributes(at).items()
        yield reason | {name: cells[0] for name, cells in named if cells and name not in reason}

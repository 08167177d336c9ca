"""What the commands that list items share: the model, the filters and the printed list."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from kinhash.cli.options import assignments, where_of
from kinhash.cli.output import note, show_json, show_table

if TYPE_CHECKING:
    from kinhash.models.base import Model
    from kinhash.models.results import Ranking


def repeated(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help} Repeat it for several.")


Length = Annotated[int, Option("-n", min=0, help="The most items to list.")]
Candidate = Annotated[list[str] | None, repeated("--candidate", "ITEM", "Choose among these only.")]
Candidates = Annotated[Path | None, Option("--candidates", help="The same, from a list of ids.")]
Exclude = Annotated[list[str] | None, repeated("--exclude", "ITEM", "Leave it out.")]
Where = Annotated[
    list[str] | None,
    repeated("--where", "CONDITION", "On an attribute, such as shelf=tea or 'price<=5'."),
]
MaxPer = Annotated[
    list[str] | None,
    repeated("--max-per", "ATTRIBUTE=N", "The most items under one value of an attribute."),
]
History = Annotated[
    list[str] | None,
    repeated("--history", "ITEM[=VALUE]", "An event that the model lacks, the latest last."),
]
Basket = Annotated[list[str] | None, repeated("--basket", "ITEM", "An item in the cart.")]


def open_model(path: Path) -> "Model[Any]":
    """A file's or a node's model, with what a server has stored or erased since its fit."""
    if path.is_dir():
        from kinhash.node.folder import Node

        current = Node.open(path).load()
        if current.fitted.item_map.local:
            note("This command takes and gives the catalogue's ids; `serve` applies the item map.")
        return current.model
    if Path(f"{path}.events").exists():
        from kinhash.node.origin import Origin

        return Origin(path).current()
    from kinhash.models.registry import load  # It loads far less than a node does.

    return load(path)


def filters(
    candidate: list[str] | None,
    candidates: Path | None,
    exclude: list[str] | None,
    where: list[str] | None,
    encoding: str | None,
) -> dict[str, Any]:
    """The library's arguments for these flags."""
    chosen: list[Any] | None = candidate or None
    if candidates is not None:
        from kinhash.data.readers.side_tables import read_ids

        chosen = [*read_ids(candidates, encoding=encoding), *(candidate or ())]
    return {"candidates": chosen, "exclude": exclude or None, "where": where_of(where)}


def read_history(entries: list[str] | None, model: "Model[Any]") -> list[tuple[str, Any]] | None:
    """Items in order, each with its value or with none. An id may itself hold "="."""
    history: list[tuple[str, Any]] = []
    for entry in entries or ():
        valued = "=" in entry and entry not in model.catalogue.items
        history += assignments("--history", [entry], float).items() if valued else [(entry, {})]
    return history or None


def show_list(top: "Ranking", as_json: bool) -> None:
    """Print a list with its evidence and its items' attributes."""
    if top.note:
        note(top.note)
    if as_json:
        show_json(top.as_dict() | ({"attributes": top.attributes} if top.attributes else {}))
        return
    columns = top.columns()
    rows = zip(*columns.values(), strict=True)
    show_table(dict(zip(columns, row, strict=True)) for row in rows)

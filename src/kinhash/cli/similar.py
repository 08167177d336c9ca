"""`kinhash similar`."""

from typing import Annotated

from typer import Argument

from kinhash.cli import lists
from kinhash.cli.options import Encoding, Json, ModelFile, assignments


def similar(
    model: ModelFile,
    item: Annotated[str, Argument(metavar="ITEM")],
    n: lists.Length = 10,
    candidate: lists.Candidate = None,
    candidates: lists.Candidates = None,
    exclude: lists.Exclude = None,
    where: lists.Where = None,
    max_per: lists.MaxPer = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """List the items most like one."""
    filters = lists.filters(candidate, candidates, exclude, where, encoding)
    caps = assignments("--max-per", max_per, int)
    top = lists.open_model(model).similar_items(item, n, max_per=caps, **filters)
    lists.show_list(top, as_json)

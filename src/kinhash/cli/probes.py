"""`kinhash probes`."""

from typing import Annotated

from typer import Argument

from kinhash.cli import lists
from kinhash.cli.options import Encoding, Json, ModelFile


def probes(
    model: ModelFile,
    user: Annotated[str, Argument(metavar="USER")],
    n: lists.Length = 5,
    candidate: lists.Candidate = None,
    candidates: lists.Candidates = None,
    exclude: lists.Exclude = None,
    where: lists.Where = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """List the services whose measurement would most improve a site's choice."""
    filters = lists.filters(candidate, candidates, exclude, where, encoding)
    top = lists.open_model(model).suggest_probes(user, n, **filters)
    lists.show_list(top, as_json)

"""`kinhash predict`."""

from typing import Annotated

from typer import Argument, Option

from kinhash.cli.lists import open_model
from kinhash.cli.options import Encoding, Json, ModelFile, Output
from kinhash.cli.output import note, progress, show_frame
from kinhash.data.files import check_output


def predict(
    model: ModelFile,
    pairs: Annotated[str, Argument(metavar="PAIRS", help="A file with a user and an item a row.")],
    value: Annotated[
        str | None, Option(metavar="NAME", help="Which value, where the model has several.")
    ] = None,
    quantile: Annotated[
        float | None, Option(help="Give the value that a new one stays under with this chance.")
    ] = None,
    user: Annotated[str | None, Option(metavar="COLUMN", help="The column of users.")] = None,
    item: Annotated[str | None, Option(metavar="COLUMN", help="The column of items.")] = None,
    encoding: Encoding = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Predict a value for each pair of user and item."""
    import polars as pl

    from kinhash.data.readers.side_tables import read_pairs

    check_output(output, model, pairs)
    fitted = open_model(model)
    with progress("Predicting"):
        users, items = read_pairs(pairs, user=user, item=item, encoding=encoding)
        values, fallback = fitted.estimate(users, items, value=value, quantile=quantile)
    if fallback.any():
        note(f"{fallback.sum():,} of {len(values):,} predictions are not personal.")
    columns = {"user": users, "item": items, "prediction": values, "fallback": fallback}
    show_frame(pl.DataFrame(columns), as_json, output)

"""Tables as files: CSV for people, Parquet for programs."""

import io
from pathlib import Path

import polars as pl

from kinhash.data.files import write_private
from kinhash.errors import KinhashError

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def spreadsheet_csv(frame: pl.DataFrame) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def inert(text: pl.Expr) -> pl.Expr:
        runs = text.str.contains(_FORMULA) & ~text.str.contains(_NEGATIVE_NUMBER)
        return pl.when(runs).then("'" + text).otherwise(text).name.keep()

    names = pl.DataFrame({"name": frame.columns}, {"name": pl.String}).select(inert(pl.first()))
    frame = frame.with_columns(inert(pl.col(pl.String)))
    frame.columns = names.to_series().to_list()
    return frame.write_csv().encode()


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write a file, readable by its owner alone, in the format that its name ends with."""
    if path.suffix.lower() == ".csv":
        write_private(path, spreadsheet_csv(frame))
    elif path.suffix.lower() == ".parquet":
        frame.write_parquet(contents := io.BytesIO())
        write_private(path, contents.getvalue())
    else:
        raise KinhashError(f"cannot tell how to write {path}; end its name with .csv or .parquet")

"""Files, frames, matrices and queries as `Interactions`."""

import warnings
from dataclasses import fields, replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.kinds import checked_options
from kinhash.data.readers.lists import from_lists
from kinhash.data.readers.long import from_long
from kinhash.data.readers.matrices import from_matrices
from kinhash.data.readers.options import Options, ReadOptions
from kinhash.data.readers.roles import LAYOUTS
from kinhash.data.readers.sources import open_table
from kinhash.data.readers.summary import Reading
from kinhash.data.readers.table import Column, Dialect, Table, option, quoted
from kinhash.data.rows import plain_log
from kinhash.errors import KinhashError, NoRowsError


def read(source: Any, **options: Unpack[ReadOptions]) -> Interactions:
    """Read events: who chose, rated or measured what, and perhaps when.

    Columns are recognised by name, or taken as user, item, value and time where there is no header.
    What cannot be told for sure is an error that names the option which settles it.

    Args:
        source: A text, JSON lines, Excel or Parquet file (also gzipped), a glob or folder of them,
            an open file, a pandas, Polars or Arrow frame, a list of tuples or dicts, a SciPy matrix
            of users by items, or a database address.
        **options: See below. A column is given by its name, or by its position from 0.

    Keyword Args:
        user (str | int): The column of users.
        item (str | int): The column of items.
        value (str | int | list): The column of values, several, or `[]` for none. A negative count
            is a return.
        time (str | int | bool): The column of times, or `False` for none.
        order (str | int): The column of orders. A row with an order and no user is a guest's.
        event (str | int | bool): The column of types of event, or `False` to count all alike.
        events (dict): Each type's weight. A negative one means seen and unwanted, and a type that
            has none is left out.
        where (dict): Keep the rows whose columns hold these cells; a list means any of them.
        kind (str): "ratings", "implicit" or "qos". By default implicit if there is no value
            column, and otherwise ratings.
        better (str | dict): "lower" or "higher", or one for each value by name. QoS data needs it.
        timeout (float): The response time at which calls were cut off.
        layout (str): "long", with a row for each event; "wide", with a row for each user and a
            column for each item; "lists", with a line of items in order; or "baskets", without.
        missing (float | str | list): What stands for no value, such as `-1` or `"n/a"`. With `""`
            among them, a row that lacks an id or a count is skipped too.
        failed (float | str | list): What stands for a failed call in QoS data, beside a negative
            number: such as `"timeout"`, or `""` for an empty cell.
        unrated (float | str | list): What stands for seen but not rated.
        guest (int | str | list): What stands for no customer in the column of users.
        encoding (str): Of a text file that is not UTF-8.
        separator (str): The text between cells; `" "` is any run of spaces.
        header (bool): Whether the first row names the columns.
        sheet (str): The sheet of a workbook that has several.
        decimal (str): The decimal mark, "." or ",".
        time_format (str): How times are written, such as `"%d/%m/%Y %H:%M"`; or for numbers,
            "seconds" or "spreadsheet".
        user_ids (list | Path): The id of each row of a matrix.
        item_ids (list | Path): The id of each column of a matrix.
        query (str): The SQL to run, where the source is a database address.
    """
    return understand(source, options).data


def read_like(source: Any, schema: Schema, **options: Unpack[ReadOptions]) -> Interactions:
    """Read more events for data that has this schema. There may be none."""
    if not options and (log := plain_log(source, schema)) is not None:
        return log.settled().trimmed()
    return understand(source, options, like=schema).data


def understand(
    source: Any,
    options: Options,
    *,
    like: Schema | None = None,
    keep: Column | None = None,
    shared: bool = False,
) -> Reading:
    """`read` or `read_like`, with an account of it, and with one more column if `keep` names it.

    Events that may be `shared` are read so that no one user's cells decide how the others' read.
    """
    if isinstance(source, Interactions):
        if keep is not None:
            raise KinhashError(f"these events have no column {quoted(keep)}")
        if options.keys() - {"kind"} or options.get("kind") not in (None, source.schema.kind):
            raise KinhashError(f"these events were read as {source.schema}; pass their source")
        return Reading(source, Table("the data"))
    layout = "wide" if hasattr(source, "tocoo") else options.get("layout")
    options = checked_options({**options, "layout": layout}, like, keep)
    reading = _by_layout(source, options, like, shared)
    log, name, extra = reading.data, reading.table.name, reading.extra
    if like is None and not len(log):
        causes = ", ".join(f"{count:,} {cause}" for cause, count in reading.dropped.items())
        raise NoRowsError(f"{name} has no rows" + f" that are events: {causes}" * bool(causes))
    marked = options.keys() & {"missing", "failed"}
    if log.schema.kind == "qos" and "with no value" in reading.dropped and not marked:
        warnings.warn(
            f"{name}: rows with no value are skipped; if they are failed calls, pass "
            f"{option('failed', '')} so that they count against the item",
            stacklevel=3,
        )
    if extra is not None and log.is_return is not None:  # Each row carries its number through.
        extra = extra[pl.Series(replace(log, sequence=np.arange(len(log))).settled().sequence)]
    data = log if log.is_return is None else log.settled().trimmed()
    table = replace(reading.table, columns=[], place=str, owners=None)
    return replace(reading, data=data, table=table, extra=extra)


def _by_layout(source: Any, options: Options, like: Schema | None, shared: bool) -> Reading:
    """A reading whose `data` is still a log."""
    columns = [options.get(role) for role in ("user", "item", "time", "order", "event", "keep")]
    columns += [*options.get("value", ()), *(like.names + like.headings[:3] if like else ())]
    dialect = Dialect(
        **{field.name: options[field.name] for field in fields(Dialect) if field.name in options},
        names=tuple(name for name in columns if isinstance(name, str) and not name.isdecimal()),
    )
    if dialect.layout == "wide":
        return from_matrices(source, options, dialect, like, shared)
    if not len(table := open_table(source, dialect)):
        return Reading(Interactions.empty(like or Schema("implicit")), table)
    if dialect.has_lists:
        events = from_lists(table, dialect, options.get("user"), shared or like is not None)
        return Reading(replace(events, schema=like or events.schema), table)
    try:
        return from_long(table, options, dialect, like, shared)
    except KinhashError as error:
        if table.header or "layout" in options or "events=" in str(error):
            raise
        raise KinhashError(f"{error}; {LAYOUTS}") from None

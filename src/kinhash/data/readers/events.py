"""Files, frames, matrices and queries as `Interactions`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Unpack, get_args

import numpy as np

from kinhash.data.interactions import Interactions, Kind, Schema
from kinhash.data.readers.cells import marks
from kinhash.data.readers.kinds import checked_weights
from kinhash.data.readers.lists import from_lists
from kinhash.data.readers.long import Reading as Reading
from kinhash.data.readers.long import from_long
from kinhash.data.readers.matrices import from_matrices
from kinhash.data.readers.options import ReadOptions
from kinhash.data.readers.roles import LAYOUTS
from kinhash.data.readers.sources import open_table
from kinhash.data.readers.table import Column, Dialect, Table, option, quoted
from kinhash.data.rows import plain_log
from kinhash.errors import KinhashError, NoRowsError

_ONLY_LONG = {"item", "time", "order", "event", "events", "where", "guest", "unrated", "keep"}
# The options that each layout has no use for, and the kind that some options need.
_UNFIT = {
    "long": {"user_ids", "item_ids"},
    "wide": _ONLY_LONG,
    "lists": _ONLY_LONG | {"user_ids", "item_ids", "value", "better"},
    "baskets": _ONLY_LONG | {"user_ids", "item_ids", "value", "better"},
}
_OF_THE_FORMAT = {"encoding", "separator", "header", "sheet", "query"}
_KIND_OF = {"failed": "qos", "timeout": "qos", "unrated": "ratings", "events": "implicit"}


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
    options: Mapping[str, Any],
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
        return Reading(source, Table("the data", [], None, str))
    sparse = "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(source)
    options = _checked(dict(options, layout="wide") if sparse else options, like, keep)
    reading = _by_layout(source, options, like, keep, shared)
    log, name = reading.data, reading.table.name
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
    reading = replace(reading, table=replace(reading.table, columns=[], place=str, owners=None))
    if log.is_return is None:
        return reading
    if reading.extra is not None:
        rows = replace(log, sequence=np.arange(len(log))).settled().sequence
        reading = replace(reading, extra=reading.extra.gather(rows))  # type: ignore[arg-type]
    return replace(reading, data=log.settled().trimmed())


def _by_layout(
    source: Any, options: Mapping[str, Any], like: Schema | None, keep: Column | None, shared: bool
) -> Reading:
    layout = options.get("layout", "long")
    columns = [options.get(role) for role in ("user", "item", "time", "order", "event")]
    columns += [keep, *options.get("value", ()), *(like.names + like.headings[:3] if like else ())]
    given = Dialect(
        **{name: options[name] for name in options.keys() & _OF_THE_FORMAT},
        names=tuple(name for name in columns if isinstance(name, str) and not name.isdecimal()),
        missing=marks(options.get("missing")),
        layout=layout.replace("baskets", "lists"),
    )
    if layout == "wide":
        return Reading(*from_matrices(source, options, given, like))
    table = open_table(source, given)
    if not len(table):
        return Reading(Interactions.empty(like or Schema("implicit")), table)
    if layout != "long":
        if options.get("kind", "implicit") != "implicit":
            raise KinhashError(f"{layout} hold no values, which {options['kind']} data needs")
        lasting = shared or like is not None
        events = from_lists(table, given, options.get("user"), layout == "lists", lasting)
        return Reading(replace(events, schema=like or events.schema), table)
    try:
        return from_long(table, options, like, shared)
    except KinhashError as error:
        if table.header or "layout" in options or "events=" in str(error):
            raise
        raise KinhashError(f"{error}; {LAYOUTS}") from None


def _checked(given: Mapping[str, Any], like: Schema | None, keep: Column | None) -> dict[str, Any]:
    """The options that are set, with `value` as a list and with marks as text."""
    known = list(ReadOptions.__annotations__)
    for name in given.keys() - known:
        near = get_close_matches(name, known, n=1, cutoff=0.4) or known
        raise KinhashError(f"read has no option {name}=; try {', '.join(near)}")
    options = {name: value for name, value in {**given, "keep": keep}.items() if value is not None}
    for name, allowed in (("kind", get_args(Kind)), ("layout", tuple(_UNFIT))):
        if options.get(name, allowed[0]) not in allowed:
            raise KinhashError(f"{name} is {quoted(options[name])}; choose {' or '.join(allowed)}")
    for name in options.keys() & _UNFIT[layout := options.get("layout", "long")]:
        if layout == "long":
            raise KinhashError(f"lists of ids label a matrix; pass {option('layout', 'wide')}")
        raise KinhashError(f'layout "{layout}" has no column for {name}=; write one event a row')
    if like is not None and options.setdefault("kind", like.kind) != like.kind:
        raise KinhashError(f"cannot add {options['kind']} data to {like} data")
    for name in options.keys() & _KIND_OF.keys():
        if options.setdefault("kind", _KIND_OF[name]) != _KIND_OF[name]:
            raise KinhashError(f"{option(name)} goes with {option('kind', _KIND_OF[name])}")
    if "value" not in options and isinstance(options.get("better"), Mapping):
        options["value"] = list(options["better"])
    if isinstance(options.get("value"), str | int):
        options["value"] = [options["value"]]
    if "events" in options:
        options["events"] = checked_weights(options["events"])
    if not isinstance(where := options.get("where", {}), Mapping):
        raise KinhashError(f"name each column, as in {option('where', {'Country': 'Peru'})}")
    if where:
        options["where"] = {name: marks(cells) for name, cells in where.items()}
    return options | {name: marks(options[name]) for name in options.keys() & {"guest", "unrated"}}

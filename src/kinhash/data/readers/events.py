"""Files, frames, matrices and queries as `Interactions`."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial, reduce
from typing import Any, Unpack, cast, get_args

import numpy as np
import polars as pl

from kinhash.data.interactions import Better, Interactions, Kind, Schema
from kinhash.data.readers import matrices
from kinhash.data.readers.cells import MissingIdError, Notation, as_text, has_id, ids_of, numbers_of
from kinhash.data.readers.names import COUNTS, DELAYS, plain
from kinhash.data.readers.options import ReadOptions
from kinhash.data.readers.roles import Roles, Wanted, assign
from kinhash.data.readers.side_tables import id_table
from kinhash.data.readers.sniffing import Expected
from kinhash.data.readers.sources import open_table
from kinhash.data.readers.table import Column, Format, Table, option, quoted
from kinhash.data.readers.times import times_of
from kinhash.errors import KinhashError, NoRowsError
from kinhash.kernels.arrays import Mask
from kinhash.kernels.threads import each


@dataclass(frozen=True, eq=False)
class Reading:
    """Events, and how their source was understood."""

    data: Interactions
    name: str = "the data"
    columns: dict[str, list[str]] = field(default_factory=dict)  # by role, and "unused"
    separator: str | None = None
    header: bool | None = None
    titles: int = 0  # lines of titles and totals that were passed over
    skipped: int = 0  # rows with no value, or with no id under missing=""
    extra: pl.Series | None = None  # each event's text in the column that `keep` named


def read(source: Any, **options: Unpack[ReadOptions]) -> Interactions:
    """Read events: who chose, rated or measured what, and perhaps when.

    Columns are recognised by name, or taken as user, item, value and time where there is no header.
    What cannot be told for sure is an error that names the option which settles it.

    Args:
        source: A text or Parquet file (also gzipped), a glob or folder of them, an open file, a
            pandas, Polars or Arrow frame, a list of tuples or dicts, a SciPy matrix of users by
            items, or a database address.
        **options: See below. A column is given by its name, or by its position from 0.

    Keyword Args:
        user (str | int): The column of users.
        item (str | int): The column of items.
        value (str | int | list): The column of values, several, or `[]` for none.
        time (str | int | bool): The column of times, or `False` for none.
        kind (str): "ratings", "implicit" or "qos". By default implicit if there is no value
            column, and otherwise ratings.
        better (str | dict): "lower" or "higher", or one for each value by name. QoS data needs it.
        layout (str): "long", with a row for each event, or "wide", with a row for each user and a
            column for each item.
        missing (float | str | list): What stands for no value, such as `-1` or `"n/a"`. With `""`
            among them, a row that lacks an id is skipped too.
        failed (float | str | list): What stands for a failed call in QoS data, beside a negative
            number: such as `"timeout"`, or `""` for an empty cell.
        encoding (str): Of a text file that is not UTF-8.
        separator (str): The text between cells; `" "` is any run of spaces.
        header (bool): Whether the first row names the columns.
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
    return understand(source, options, like=schema).data


def understand(
    source: Any, options: ReadOptions, *, like: Schema | None = None, keep: Column | None = None
) -> Reading:
    """`read` or `read_like`, with an account of it, and with one more column if `keep` names it."""
    options = _checked(options, like)
    if isinstance(source, Interactions):
        if keep is not None:
            raise KinhashError(f"these events have no column {quoted(keep)}")
        if options.keys() - {"kind"} or options.get("kind") not in (None, source.schema.kind):
            raise KinhashError(f"these events were read as {source.schema}; pass their source")
        return Reading(source)
    notation = Notation.of(options.get("decimal"), options.get("missing"), options.get("failed"))
    given = Format(
        options.get("encoding") or "utf-8",
        options.get("separator"),
        options.get("header"),
        options.get("query"),
    )
    sparse = "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(source)
    if sparse or options.get("layout") == "wide":
        if keep is not None:
            raise KinhashError(f"a matrix has no column {quoted(keep)}; give a table of users")
        reading = _matrix(source, sparse, options, given, notation, like)
    elif options.keys() & {"user_ids", "item_ids"}:
        raise KinhashError(f"lists of ids label a matrix; pass {option('layout', 'wide')}")
    else:
        time = options.get("time")
        wanted = Wanted(options.get("user"), options.get("item"), _values(options), time, keep)
        names = wanted.names + (like.names + like.headings[:3] if like else ())
        literal = options.keys() & {"user", "item", "decimal", "time_format"} or keep is not None
        expected = Expected(names, notation.missing, events=True, plain_numbers=not literal)
        table = open_table(source, given, expected)
        reading = _long(table, wanted, options, notation, like)
    if like is None and not len(reading.data):
        lacks = "row with a value" if reading.skipped else "rows"
        raise NoRowsError(f"{reading.name} has no {lacks}")
    marked = options.keys() & {"missing", "failed"}
    if reading.skipped and reading.data.schema.kind == "qos" and not marked:
        warnings.warn(
            f"{reading.name}: rows with no value are skipped; if they are failed calls, pass "
            f"{option('failed', '')} so that they count against the item",
            stacklevel=3,
        )
    return reading


def _checked(options: Mapping[str, Any], like: Schema | None) -> ReadOptions:
    known = list(ReadOptions.__annotations__)
    for name in options.keys() - known:
        near = get_close_matches(name, known, n=1, cutoff=0.4) or known
        raise KinhashError(f"read has no option {name}=; try {', '.join(near)}")
    options = {name: value for name, value in options.items() if value is not None}
    for name, allowed in (("kind", get_args(Kind)), ("layout", ("long", "wide"))):
        if options.get(name, allowed[0]) not in allowed:
            raise KinhashError(f"{name} is {quoted(options[name])}; choose {' or '.join(allowed)}")
    if like is not None and options.setdefault("kind", like.kind) != like.kind:
        raise KinhashError(f"cannot add {options['kind']} data to {like} data")
    if "failed" in options and options.get("kind") != "qos":
        raise KinhashError(f"{option('failed')} marks failed calls; pass {option('kind', 'qos')}")
    return cast(ReadOptions, options)


def _values(options: ReadOptions) -> Sequence[Column] | None:
    value = options.get("value")
    if value is None and isinstance(better := options.get("better"), Mapping):
        return list(better)
    return [value] if isinstance(value, str | int) else value


def _long(
    table: Table, wanted: Wanted, options: ReadOptions, notation: Notation, like: Schema | None
) -> Reading:
    if not len(table):
        return Reading(Interactions.empty(like or Schema("implicit")), table.name)
    seen = table
    if like is not None:
        seen, wanted = _as_before(table, wanted, like)
    roles = assign(seen, wanted, cast(Kind | None, options.get("kind")))
    used = {"user": [roles.user], "item": [roles.item], "value": roles.values}
    used["time"] = [] if roles.time is None else [roles.time]
    used["unused"] = sorted(set(range(len(table.columns))).difference(*used.values()))
    labels = {role: list(map(table.label, chosen)) for role, chosen in used.items()}
    rows = len(table)
    if "" in notation.missing:
        table = table.where(has_id(table.columns[roles.user]) & has_id(table.columns[roles.item]))
    names = [table.label(at) if table.header else _unnamed(roles.values, at) for at in roles.values]
    if table.header and wanted.values:  # The caller's spelling is the one that they will ask by.
        spelled = {plain(name): name for name in wanted.values if isinstance(name, str)}
        if len(spelled) == len(names):
            names = [spelled.get(plain(name), name) for name in names]
    schema = _schema(table.name, names, options, like)
    if like is None and table.header:
        headings = labels["user"] + labels["item"] + (labels["time"] or [""]) + labels["unused"]
        schema = replace(schema, headings=tuple(headings))

    data = _converted(table, roles, schema, notation, options.get("time_format"))
    if schema.kind == "implicit" and (negative := data.values < 0).any():
        raise table.fault(int(negative.argmax()), roles.values[0], _NEGATIVE_COUNT)

    filled = _filled(data)
    extra = None
    if wanted.extra is not None:
        extra = as_text(table.columns[table.find(wanted.extra)]).filter(pl.Series(filled))
    return Reading(
        data if filled.all() else data.take(filled).trimmed(),
        table.name,
        labels,
        table.separator,
        table.header is not None,
        table.titles,
        rows - int(np.count_nonzero(filled)),
        extra,
    )


def _converted(
    table: Table, roles: Roles, schema: Schema, notation: Notation, time_format: str | None
) -> Interactions:
    jobs: list[Callable[[], Any]] = [partial(ids_of, table, at) for at in (roles.user, roles.item)]
    jobs += [partial(numbers_of, table, at, notation) for at in roles.values]
    if roles.time is not None:
        jobs.append(partial(times_of, table, roles.time, notation, time_format))
    try:
        (users, user), (items, item), *columns = each(operator.call, jobs)
    except MissingIdError as error:
        raise KinhashError(f"{error}, or skip such rows with {option('missing', '')}") from error
    time = None if roles.time is None else columns.pop()
    time = None if time is None or np.isnan(time).all() else np.require(time, requirements="W")
    columns = columns or [np.ones(len(table))]
    values = np.stack(columns, axis=1) if len(columns) > 1 else columns[0][:, None]
    return Interactions(users, items, user, item, values, schema, time)


_NEGATIVE_COUNT = (
    f"a count cannot be negative; remove such rows, name the number with {option('missing')}, "
    "or count each row once with value=[] (--no-value)"
)


def _unnamed(values: list[int], at: int) -> str:
    return "value" if len(values) == 1 else str(at)


def _filled(data: Interactions) -> Mask:
    """The events that have a value. A count of 0 says that nothing happened."""
    if data.schema.kind == "implicit":
        return data.values[:, 0] > 0
    return reduce(operator.or_, (column == column for column in data.values.T))


def _as_before(table: Table, wanted: Wanted, like: Schema) -> tuple[Table, Wanted]:
    """Give a table with the first source's user and item columns all of that one's roles."""
    header = table.header or ()
    if like.headings and set(like.headings[:2]) <= set(header) and not wanted.names:
        user, item, time, *unused = like.headings
        table = replace(table, header=tuple("" if name in unused else name for name in header))
        if wanted.user is None and wanted.item is None:
            wanted = replace(wanted, user=user, item=item)
        if wanted.time is None and time and time in header:
            wanted = replace(wanted, time=time)
    if wanted.values is None:
        wanted = replace(wanted, values=_columns_like(table, like))
    return table, wanted


def _columns_like(table: Table, like: Schema) -> Sequence[Column] | None:
    """The columns of a schema's values, or None to have a lone value recognised."""
    if table.header is None:
        return None if len(like.names) == 1 else range(2, 2 + len(like.names))
    if len(like.names) == 1 and table.look_up(like.names[0]) is None:
        return None
    return like.names


def _matrix(
    source: Any,
    sparse: bool,
    options: ReadOptions,
    given: Format,
    notation: Notation,
    like: Schema | None,
) -> Reading:
    users, items = (
        None if ids is None else matrices.labels_of(*id_table(ids, given.encoding))
        for ids in (options.get("user_ids"), options.get("item_ids"))
    )
    if sparse:
        reading = Reading(matrices.from_sparse(source, notation, users, items), "the matrix")
    else:
        table = open_table(source, given, Expected(missing=notation.missing, matrix=True))
        if not len(table):
            raise KinhashError(f"{table.name} has no rows")
        data = matrices.from_wide(table, given.header, notation, options.get("user"), users, items)
        reading = Reading(data, table.name, separator=table.separator, titles=table.titles)
    data = reading.data
    if sparse and "kind" not in options and np.isin(data.values, (0, 1)).all():
        options = options | {"kind": "implicit"}
    names = list(map(str, _values(options) or ["value"]))
    if len(names) > 1 or options.keys() & {"item", "time"} or (sparse and "user" in options):
        raise KinhashError("a matrix holds one value, and has no column of items or times")
    data = replace(data, schema=_schema(reading.name, names, options, like))
    if data.schema.kind == "implicit" and (data.values < 0).any():
        raise KinhashError(f"{reading.name}: {_NEGATIVE_COUNT}")
    filled = _filled(data)
    return replace(reading, data=data if filled.all() else data.take(filled))


def _schema(source: str, names: list[str], options: ReadOptions, like: Schema | None) -> Schema:
    kind, better = cast(Kind | None, options.get("kind")), options.get("better")
    if not names and kind in ("ratings", "qos"):
        raise KinhashError(f"{source} has no column of values, which {kind} data needs")
    if like is not None:
        if len(names or ["value"]) != len(like.names):
            raise KinhashError(f"cannot add {len(names)} values a row to {like} data")
        return like
    if kind == "implicit" or not names:
        if len(names) > 1 or better is not None:
            raise KinhashError("implicit data has at most one value, a count, and no better=")
        return Schema("implicit", tuple(names or ["value"]))
    directions = _directions(names, better)
    if kind is None and better is None and (delays := [n for n in names if plain(n) in DELAYS]):
        warnings.warn(
            f"{source}: {quoted(delays[0])} is read as a rating, where higher is better; for a "
            f"measurement pass {option('kind', 'qos')} with {option('better', 'lower')}",
            stacklevel=5,
        )
    if kind is None and (counts := [n for n in names if plain(n) in COUNTS]):
        warnings.warn(
            f"{source}: {quoted(counts[0])} is read as a rating; if it counts plays or purchases, "
            f"pass {option('kind', 'implicit')}",
            stacklevel=5,
        )
    if None in directions and kind == "qos":
        raise KinhashError(
            f"is a lower or a higher {quoted(names[directions.index(None)])} better? "
            f'Say so with {option("better", "lower")} or "higher"'
        )
    if "lower" in directions and kind != "qos":
        raise KinhashError(f"a higher rating is better; otherwise pass {option('kind', 'qos')}")
    return Schema(kind or "ratings", tuple(names), tuple(way or "higher" for way in directions))


def _directions(names: list[str], better: Any) -> list[Better | None]:
    if not isinstance(better, Mapping):
        better = dict.fromkeys(names, better)
    ways = {plain(str(name)): way for name, way in better.items()}
    if strangers := ways.keys() - set(map(plain, names)):
        raise KinhashError(f"better= names {quoted(min(strangers))}, which is not among the values")
    for way in ways.values():
        if way not in (None, *get_args(Better)):
            raise KinhashError(f'better is {quoted(way)}; choose "lower" or "higher"')
    return [ways.get(plain(name)) for name in names]

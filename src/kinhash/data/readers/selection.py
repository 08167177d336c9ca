"""The rows of a table that can be events, and why each of the others is dropped."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from kinhash.data.bounds import bounds_in, within
from kinhash.data.readers import names
from kinhash.data.readers.cells import as_words, blanked, is_marked, numbers_of
from kinhash.data.readers.options import Options
from kinhash.data.readers.roles import Roles
from kinhash.data.readers.table import Dialect, Table, as_text, listed, option, quoted
from kinhash.data.readers.times import times_of
from kinhash.errors import KinhashError

_UNDONE = "^(wc-)?(cancel|refund|fail|void|return)"  # in an order's status


def selected(
    table: Table, roles: Roles, options: Options, dialect: Dialect, sales: bool
) -> tuple[Table, Counter[str]]:
    """The rows that `where=` and `events=` keep and that have their ids, and the others' causes."""
    dropped = Counter[str]()

    def only(rows: pl.Series, cause: str) -> Table:
        dropped[cause] += len(rows) - int(rows.sum())
        return table.where(rows)

    def filled(role: str) -> pl.Series:
        cells = [table.filled(at) for at in roles[role]]
        return cells[0] if cells else pl.repeat(False, len(table), eager=True)

    wanted = {table.find(name): cells for name, cells in options["where"].items()}
    for at, cells in wanted.items():
        table = only(_matching(table, roles, at, cells, dialect), "left out by where=")
    for at in roles["event"]:
        table = only(weights_of(table, at, options["events"]) != 0, "of a type with no weight")
    for at in range(len(table.columns)) if sales else ():
        if names.plain(table.label(at)).endswith("status") and at not in wanted:
            _check_status(table, at)
    for at in roles["user"] if "guest" in options else ():
        columns = list(table.columns)
        columns[at] = blanked(columns[at], options["guest"])
        table = replace(table, columns=columns)
    orders = [] if roles["order"] else table.named(names.ORDERS)
    for role in ("item", "user"):
        named = filled(role) | (filled("order") & (role == "user"))
        cause = f"with no {role}"
        advice = f"the id is missing; fill it in, or skip such rows with {option('missing', '')}"
        if role == "user" and orders:
            cause += f", which {option('order', table.label(orders[0]))} would read as guests'"
        elif "" not in options.get("missing", ()):
            advice += f"; or for guests, name the column of orders with {option('order')}"
            table.refuse(~named, (roles[role] or roles["order"])[0], advice)
        table = only(named, cause)
    return table, dropped


def weights_of(table: Table, at: int, weights: dict[str, float]) -> pl.Series:
    """Each row's weight, which is 0 for a type that has none."""
    return types_of(table, at).replace_strict(weights, default=0, return_dtype=pl.Float64)


def types_of(table: Table, at: int) -> pl.Series:
    """Each row's type, as `rows.type_key` spells it."""
    return as_words(table.columns[at]).str.strip_suffix(".0")


def _matching(
    table: Table, roles: Roles, at: int, wanted: tuple[str, ...], dialect: Dialect
) -> pl.Series:
    """The cells that equal any of these, or that meet bounds such as ">0 <=5"."""
    if all(bounds := list(map(bounds_in, wanted))) and wanted:
        numbers = (times_of if at in roles["time"] else numbers_of)(table, at, dialect)
        return pl.Series(np.any([within(numbers, one) for one in bounds], axis=0))
    cells, basket = table.columns[at], roles["order"] or roles["time"]
    if basket and cells.has_nulls():  # Shops write an order's status on its first line alone.
        keys = [as_text(table.columns[key]) for key in roles["user"] + basket]
        frame = pl.DataFrame({str(n): column for n, column in enumerate([as_text(cells), *keys])})
        cells = frame.select(pl.first().forward_fill().over(frame.columns[1:])).to_series()
    return is_marked(cells, wanted)


def _check_status(table: Table, at: int) -> None:
    """Ask before a cancelled or refunded order counts as a purchase."""
    states = as_words(table.columns[at]).fill_null("").unique().sort()
    if (undone := states.str.contains(_UNDONE)).any():
        advice = option("where", {table.label(at): states.filter(~undone).head(20).to_list()})
        raise KinhashError(
            f"{table.name}: {quoted(table.label(at))} marks rows as "
            f"{listed(states.filter(undone))}; name the states that count, as in {advice}"
        )

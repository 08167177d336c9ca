"""What a row means: its weight, whether it is a return, and whose it is if it names no user.

The readers and the HTTP API both build their events here.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinhash.data import limits
from kinhash.data.bounds import as_number
from kinhash.data.ids import GUEST, Encoded, Id, Ids, as_id, check_id, id_key, merge_spellings
from kinhash.data.interactions import Interactions, Schema
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats


def as_log(
    schema: Schema,
    users: Encoded,
    items: Encoded,
    orders: Encoded | None,
    values: Floats,
    time: Floats | None,
    weights: Floats | None = None,
) -> Interactions:
    """Columns as a log. A position of -1 stands for no user, or for no order.

    In implicit data a count is multiplied by its row's weight, and a negative count is a return.
    Returning what was unwanted means nothing, so such a row gets 0 like any other non-event.
    """
    users = _with_guests(users, orders) if orders else users
    events = Interactions(users[0], items[0], users[1], items[1], values, schema, time)
    if orders:
        hashes = np.append(orders[0].key_hashes | np.uint64(1), np.uint64(0))
        events = replace(events, order=hashes[orders[1]], sequence=np.arange(len(events)))
    if schema.kind != "implicit":
        return events
    returned = values[:, 0] < 0
    if weights is not None:
        values = np.where(returned & (weights < 0), 0, values[:, 0] * weights)[:, None]
    return replace(events, values=values, is_return=returned if returned.any() else None)


def _with_guests(users: Encoded, orders: Encoded) -> Encoded:
    """Give each row that has no user to its order's guest."""
    (customers, user), (order_ids, order) = users, orders
    if not len(rows := np.flatnonzero(user < 0)):
        return users
    theirs, guest = np.unique(order[rows], return_inverse=True)
    guests = np.array([GUEST + text for text in order_ids.take(theirs).texts], dtype=object)
    everyone, places = Ids.encode(np.concatenate([customers.values.astype(object), guests]))
    user = user.copy()
    user[rows] = len(customers) + guest
    return everyone, places[user]


def log_of(
    schema: Schema,
    users: Sequence[Id | None],
    items: Sequence[Id],
    values: Floats,
    time: Floats | None = None,
    orders: Sequence[Id | None] | None = None,
    types: Sequence[str | None] | None = None,
) -> Interactions:
    """A few rows from outside as a log, without those whose count or weight is 0.

    Args:
        schema: Of the data that the rows are for.
        users: Each row's user, or None for a guest.
        items: Each row's item.
        values: (rows, value columns). In implicit data a count, which is negative for a return.
        time: Each row's time, in seconds since 1970.
        orders: Each row's order, or None.
        types: Each row's type among `schema.weights`, or None for a weight of 1.
    """
    orders, types = orders or [None] * len(items), types or [None] * len(items)
    marks = json.loads(schema.reading)
    if guests := {id_key(mark).lower() for mark in marks.get("guest", ()) if mark}:
        users = [None if user is None or id_key(user).lower() in guests else user for user in users]
    if unrated := list(map(as_number, marks.get("unrated", ()))):
        values = np.where(np.isin(values, unrated), np.nan, values)
    weights = np.ones(len(items))
    for at, row in enumerate(zip(users, items, orders, types, strict=True)):
        try:
            weights[at] = _checked_weight(schema, *row)
        except KinhashError as error:
            raise KinhashError(f"rows.{at}: {error}") from None
    baskets = _encoded(orders) if set(orders) - {None} else None
    events = as_log(schema, _encoded(users), _encoded(items), baskets, values, time, weights)
    if schema.kind != "implicit" or events.values.all():
        return events
    return events.take(events.values[:, 0] != 0).trimmed()


def plain_log(rows: object, schema: Schema) -> Interactions | None:
    """A few tuples of user, item and perhaps one value as a log, or None for any other source.

    A table would give the same, and takes milliseconds that one event should not cost.
    """
    if not isinstance(rows, list) or not 0 < len(rows) <= limits.FEW_ROWS or len(schema.names) > 1:
        return None
    shapes = {tuple(map(type, row)) if type(row) is tuple else () for row in rows}
    widths = {len(shape) for shape in shapes}
    if widths not in ([{2}, {3}] if schema.kind == "implicit" else [{3}]):
        return None
    if not all({*shape[:2]} <= {int, str} and {*shape[2:]} <= {int, float} for shape in shapes):
        return None
    users, items, *given = zip(*rows, strict=True)
    if not all(abs(value) < limits.FIRST_UNIX_TIME for column in given for value in column):
        return None
    values = np.array(given[0] if given else [1] * len(rows), dtype=np.float64)
    return log_of(schema, users, items, values[:, None])


def type_key(name: object) -> str:
    """A type of event as `Schema.weights` has it. Case and spaces around it make no difference."""
    return str(name).strip().lower().removesuffix(".0")


def _checked_weight(
    schema: Schema, user: Id | None, item: Id, order: Id | None, name: str | None
) -> float:
    """Refuse a row whose ids may not be stored, that is nobody's, or whose type has no weight."""
    for value in (user, item, order):
        if value is not None:
            check_id(as_id(value))
    if user is None and order is None:
        raise KinhashError('a row needs a "user", or an "order" if it is a guest\'s')
    if name is not None and type_key(name) not in schema.weights:
        known = ", ".join(schema.weights) or "none, as the data was read without events="
        raise KinhashError(f"{name[:40]!r} is no known type of event; the types are: {known}")
    return 1 if name is None else schema.weights[type_key(name)]


def _encoded(cells: Sequence[Id | None]) -> Encoded:
    """`Ids.encode`, with -1 for None."""
    ids, found = merge_spellings(*Ids.encode([cell for cell in cells if cell is not None]))
    positions = np.full(len(cells), -1, dtype=np.int32)
    positions[[cell is not None for cell in cells]] = found
    return ids, positions

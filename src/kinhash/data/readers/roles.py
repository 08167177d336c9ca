"""Which columns of a table of events hold the user, the item, the values, the time and the type.

Beside other columns, a role is taken only from a name that means it. A cell can raise a question,
but it cannot change a column's role.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from kinhash.data.readers import names
from kinhash.data.readers.cells import NO, YES, as_text, as_words, is_number
from kinhash.data.readers.names import ENDS, NAMES, is_label, plain
from kinhash.data.readers.table import Column, Table, listed, option
from kinhash.data.readers.times import looks_like_time
from kinhash.errors import KinhashError

LAYOUTS = (
    f"if this is a matrix of users by items, pass {option('layout', 'wide')}; if a line is a user "
    f"and then their items, {option('layout', 'lists')} with {option('user', 0)}; if it is a "
    f"basket, {option('layout', 'baskets')}"
)
# Types of event that are known by their own names, with the weights that a question suggests.
_TYPES = {
    **dict.fromkeys(["view", "click", "pv", "watch", "viewitem", "like"], 1),
    **dict.fromkeys(["cart", "addtocart", "fav", "favorite", "wishlist"], 3),
    **dict.fromkeys(["purchase", "buy", "transaction"], 8),
    **dict.fromkeys(["dislike", "skip", "hide", "removefromcart", "refund", "return"], -1),
}
_IMPLICIT = (names.COUNTS | names.QUANTITIES | names.YES_OR_NO, *NAMES["value"])
_SAMPLE = 10_000  # rows of a column that is passed over, which is enough for a question


@dataclass
class Roles:
    """Columns by position. `of` holds those of the user, item, time, order and event."""

    of: dict[str, int] = field(default_factory=dict)
    values: list[int] | None = None
    sign: int | None = None  # a quantity that is not the value, and still marks the returns

    def unused(self, table: Table) -> list[int]:
        taken = {*self.of.values(), *(self.values or ())}
        return [at for at in range(len(table.columns)) if at not in taken]


def assign(table: Table, given: Mapping[str, Any], ignored: Sequence[Column] = ()) -> Roles:
    """By name where there is a header, else in the order user, item, value, time.

    `given` holds the options of `read`, with `value` as a list. No role is guessed for `ignored`.
    """
    if len(table.columns) < 2:
        raise KinhashError(
            f"{table.name} has one column, and needs a user and an item; "
            f"if its cells are separated in an unusual way, pass {option('separator')}"
        )
    roles = Roles(values=None if "value" not in given else list(map(table.find, given["value"])))
    for role in ("user", "item", "time", "order", "event"):
        if given.get(role, False) is not False:
            roles.of[role] = table.find(given[role])
    if len(roles.unused(table)) + len(roles.of) + len(roles.values or ()) > len(table.columns):
        raise KinhashError("one column is named for two roles; give each role its own")
    skipped = list(map(table.look_up, ignored))
    if table.header is None:
        free = roles.unused(table)
        _by_position(table, roles, given, free[:2] + [at for at in free[2:] if at not in skipped])
    else:
        _by_name(table, roles, given, skipped)
    if not roles.values and len(signs := table.named(names.QUANTITIES)) == 1:
        roles.sign = signs[0]
    return roles


def _by_name(table: Table, roles: Roles, given: Mapping[str, Any], skipped: list[Any]) -> None:
    def free() -> list[int]:
        return [at for at in roles.unused(table) if table.label(at) != str(at)]

    def find(role: str, tiers: Sequence[frozenset[str]]) -> list[int]:
        for tier in tiers:
            fits = [at for at in table.named(tier) if at in free()]
            if role in ("user", "item"):  # `product_id` beats `product_name`.
                fits = [at for at in fits if not plain(table.label(at)).endswith("name")] or fits
            elif given.get("later"):
                fits = [at for at in fits if at not in skipped]
            if len(fits) > 1:
                raise KinhashError(
                    f"{table.name}: the {role} could be any of {table.listed(fits)}; "
                    f"pick one with {option(role, table.label(fits[0]))}"
                )
            if fits:
                return fits
        return []

    for role in ("user", "item", "time"):
        if role not in given and (found := find(role, NAMES[role])):
            roles.of[role] = found[0]
    _find_types(table, roles, given, free())
    if roles.values is None and "event" not in roles.of:
        tiers = _IMPLICIT if given.get("kind") == "implicit" else NAMES["value"]
        roles.values = find("value", tiers) or None
    for role, other in (("item", "user"), ("user", "item")):
        if role in roles.of:
            continue
        rest = [at for at in free() if at not in skipped and at not in table.named(ENDS[other])]
        pair = len(table.columns) == 2 and other in roles.of
        if len(rest) == 1 and (pair or rest[0] in table.named(ENDS[role])):
            roles.of[role] = rest[0]
        elif role == "item" or "order" not in roles.of:
            orders = table.named(names.ORDERS) if role == "user" else []
            guests = (
                f"if orders have no customer, pass {option('order', table.label(orders[0]))}; "
                if orders
                else ""
            )
            raise KinhashError(
                f"cannot tell which column of {table.name} holds the {role}: it has "
                f"{table.listed()}; name it with {option(role)}; {guests}if that row is data, "
                f"pass {option('header', False)}; {LAYOUTS}"
            )
    if roles.values is None and "event" not in roles.of:
        rest = [at for at in free() if at not in skipped and not is_label(table.label(at))]
        roles.values = _unnamed_value(table, rest, given.get("kind"))


def _find_types(table: Table, roles: Roles, given: Mapping[str, Any], free: list[int]) -> None:
    """Find the column that `events=` weighs. Without it, ask where types would all count alike."""
    if "event" not in given:
        rated = table.named(names.RATINGS | names.MEASURES) and given.get("kind") != "implicit"
        fits = [at for at in table.named(names.EVENTS) if at in free]
        fits = fits or [
            at for at in free if len(set(map(plain, _types(table, at))) & _TYPES.keys()) > 1
        ]
        if "events" in given and len(fits) == 1:
            roles.of["event"] = fits[0]
        elif "events" in given and not (given.get("later") and not fits):
            raise KinhashError(f"name the column that events= weighs with {option('event')}")
        elif not fits or len(_types(table, fits[0], len(table))) < 2 or given.get("kind") == "qos":
            return
        elif not (rated or roles.values) or fits[0] in table.named(names.RATINGS):
            raise _weights_needed(table, fits[0])
    elif "event" in roles.of and "events" not in given:
        raise _weights_needed(table, roles.of["event"])


def _types(table: Table, at: int, rows: int = _SAMPLE) -> list[str]:
    cells = as_text(table.columns[at].head(rows)).unique(maintain_order=True)
    return as_words(cells).drop_nulls().unique(maintain_order=True).to_list()


def _weights_needed(table: Table, at: int) -> KinhashError:
    types = _types(table, at, len(table))
    weights = {name[:60]: _TYPES.get(plain(name), 0) for name in types[:20]}
    weights = weights if any(weights.values()) else dict.fromkeys(weights, 1)
    return KinhashError(
        f"{table.name}: column {table.listed([at])} holds the types {listed(types)}; weigh them, "
        f"as in {option('event', table.label(at))} with {option('events', weights)}, where 0 "
        f"leaves a type out and less means unwanted; or count all alike with "
        f"{option('event', False)}"
    )


def _unnamed_value(table: Table, rest: list[int], kind: str | None) -> list[int]:
    """Numbers under an unknown name are the value only in a third and last column."""
    cells = {at: as_words(table.columns[at].head(_SAMPLE)).drop_nulls() for at in rest}
    for at, words in cells.items():
        if words.is_in([*YES, *NO]).all() and words.is_in(NO).any() and kind != "ratings":
            raise KinhashError(
                f"{table.name}: column {table.listed([at])} holds yes or no; if only a yes is an "
                f"event, pass {option('value', table.label(at))} with "
                f"{option('kind', 'implicit')}, and if every row is one, {option('value', [])}"
            )
    if kind == "implicit":
        return []
    if len(table.columns) == 3 and rest and (numbers := is_number(table.columns[rest[0]])).any():
        if numbers.fill_null(False).all() or kind is not None:
            return rest
    elif not (
        rest := [at for at, words in cells.items() if 2 * is_number(words).sum() > len(words)]
    ):
        return []
    raise KinhashError(
        f"{table.name}: the value could be {table.listed(rest)}; pick one with "
        f"{option('value', table.label(rest[0]))}, or pass {option('kind', 'implicit')} for none"
    )


def _by_position(table: Table, roles: Roles, given: Mapping[str, Any], free: list[int]) -> None:
    named = bool(roles.of) and roles.values is not None
    if table.ragged and not named and "layout" not in given:
        raise KinhashError(
            f"{table.name} has lines of different lengths; if each is one event, pass "
            f"{option('layout', 'long')}"
        )
    for role in ("user", "item"):
        if role not in roles.of and free:
            roles.of[role] = at = free.pop(0)
            fractions = as_text(table.columns[at].head(_SAMPLE)).str.contains(r"^-?\d*[.,]\d*[1-9]")
            if fractions.any() and is_number(table.columns[at].head(_SAMPLE)).all():
                table.refuse(fractions, at, f"is no {role}; name its column with {option(role)}")
    if "item" not in roles.of:
        raise KinhashError(f"{table.name} has no column left for the item")
    _find_types(table, roles, given, free)
    free = [at for at in free if at != roles.of.get("event")]
    needs_value = roles.values is None and given.get("kind") in ("ratings", "qos")
    if "time" not in given and len(free) > needs_value:
        dated: pl.Series = looks_like_time(table.columns[free[-1]])
        if dated.any():
            advice = (
                f"name the column with {option('time', free[-1])} or {option('value', free[-1])}"
            )
            rare = ~dated if 2 * dated.sum() > dated.count() else dated
            table.refuse(rare, free[-1], f"stands among both times and other cells; {advice}")
            roles.of["time"] = free.pop()
    if roles.values is None and "event" not in roles.of:
        roles.values, free = free[:1], free[1:]
    if free and not named and "time" not in given:
        raise KinhashError(
            f"{table.name} has no header, and {len(table.columns)} columns that do not read as "
            f"user, item, value and time; give positions from 0 with {option('user')}, "
            f"{option('item')}, {option('value')} and {option('time')}"
        )

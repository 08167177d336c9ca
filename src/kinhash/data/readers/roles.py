"""Which columns of a table of events hold the user, the item, the values and the time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kinhash.data.interactions import Kind
from kinhash.data.readers.cells import WIDE_HINT, as_text, is_numeric
from kinhash.data.readers.names import NAMES, Role, is_label, plain
from kinhash.data.readers.table import Column, Table, option
from kinhash.data.readers.times import looks_like_times
from kinhash.errors import KinhashError


@dataclass(frozen=True)
class Wanted:
    """The columns that the caller named. None leaves one to be recognised."""

    user: Column | None = None
    item: Column | None = None
    values: Sequence[Column] | None = None
    time: Column | Literal[False] | None = None
    extra: Column | None = None

    @property
    def names(self) -> tuple[str, ...]:
        columns = (self.user, self.item, *(self.values or ()), self.time, self.extra)
        return tuple(name for name in columns if isinstance(name, str) and not name.isdecimal())


@dataclass(frozen=True)
class Roles:
    user: int
    item: int
    values: list[int]
    time: int | None


def assign(table: Table, wanted: Wanted, kind: Kind | None) -> Roles:
    """By name where there is a header, else in the order user, item, value, time."""
    if len(table.columns) < 2:
        raise KinhashError(
            f"{table.name} has one column, and needs a user and an item; "
            f"if its cells are separated in an unusual way, pass {option('separator')}"
        )
    given = {"user": wanted.user, "item": wanted.item, "time": wanted.time}
    found = {
        role: table.find(name)
        for role, name in given.items()
        if name is not None and name is not False
    }
    values = None if wanted.values is None else [table.find(name) for name in wanted.values]
    taken = [*found.values(), *(values or ())]
    if len(set(taken)) < len(taken):
        raise KinhashError("one column is named for two roles; give each role its own")
    free = [at for at in range(len(table.columns)) if at not in taken]
    if table.header is None:
        if wanted.extra is not None and table.find(wanted.extra) in free[2:]:
            free.remove(table.find(wanted.extra))
        return _by_position(table, found, values, free, wanted.time is None, kind)

    settled = {"value": values is not None, "time": wanted.time is False}
    for role in NAMES:
        if (
            role not in found
            and not settled.get(role)
            and (at := _by_name(table, role, free)) is not None
        ):
            found[role] = at
            free.remove(at)
    free = [at for at in free if table.header[at] and table.header[at] != wanted.extra]
    for role, other in (("user", "item"), ("item", "user")):
        if role not in found:
            if other not in found or len(free) != 1:
                raise KinhashError(
                    f"cannot tell which column of {table.name} holds the {role}: it has "
                    f"{table.listed()}; name it with {option(role)}; if that row is data, pass "
                    f"header=False (--no-header); {WIDE_HINT}"
                )
            found[role] = free.pop()
    if values is None:
        values = [found["value"]] if "value" in found else _unnamed_value(table, free, kind)
    return Roles(found["user"], found["item"], values, found.get("time"))


def _by_name(table: Table, role: Role, free: list[int]) -> int | None:
    for names in NAMES[role]:
        fits = [at for at in free if plain(table.label(at)) in names]
        if role in ("user", "item"):  # `product_id` beats `product_name`.
            fits = [at for at in fits if not plain(table.label(at)).endswith("name")] or fits
        if len(fits) > 1:
            raise KinhashError(
                f"{table.name}: the {role} could be any of {table.listed(fits)}; "
                f"pick one with {option(role, table.label(fits[0]))}"
            )
        if fits:
            return fits[0]
    return None


def _unnamed_value(table: Table, free: list[int], kind: Kind | None) -> list[int]:
    """A column of numbers under an unknown name is the value only if the caller expects one."""
    fits = [at for at in free if not is_label(table.label(at)) and is_numeric(table.columns[at])]
    if kind == "implicit" or not fits:
        return []
    if len(fits) == 1 and (kind is not None or len(table.columns) == 3):
        return fits
    raise KinhashError(
        f"{table.name}: the value could be {table.listed(fits)}; pick one with "
        f"{option('value', table.label(fits[0]))}, or pass {option('kind', 'implicit')} for none"
    )


def _by_position(
    table: Table,
    found: dict[str, int],
    values: list[int] | None,
    free: list[int],
    seek_time: bool,
    kind: Kind | None,
) -> Roles:
    named = bool(found) and values is not None
    for role in ("user", "item"):
        if role not in found:
            if not free:
                raise KinhashError(f"{table.name} has no column left for the {role}")
            found[role] = free.pop(0)
            cells = as_text(table.columns[found[role]].head(200))
            if role == "user" and cells[0] is None and len(table.columns) > 2:
                raise table.fault(0, found[role], f"the id is missing; {WIDE_HINT}")
            if cells.str.contains(r"^-?\d*[.,]\d*[1-9]\d*$").any() and is_numeric(cells):
                raise KinhashError(
                    f"{table.name} has fractions where the {role} should be; {WIDE_HINT}, "
                    f"or else name the column with {option(role, str(found[role]))}"
                )
    needs_value = values is None and kind in ("ratings", "qos")
    if seek_time and len(free) > needs_value and looks_like_times(table.columns[free[-1]]):
        found["time"] = free.pop()
    if values is None:
        values, free = free[:1], free[1:]
    if free and not named and seek_time:
        raise KinhashError(
            f"{table.name} has no header, and {len(table.columns)} columns that do not read as "
            f"user, item, value and time; {WIDE_HINT}, or else give positions from 0 with "
            f"{option('user')}, {option('item')}, {option('value')} and {option('time')}"
        )
    return Roles(found["user"], found["item"], values, found.get("time"))

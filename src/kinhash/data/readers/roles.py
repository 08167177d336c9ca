"""Which columns of a table of events hold the user, the item, the values, the time and the type.

Beside other columns, a role is taken only from a name that means it. A cell can raise a question,
but it cannot change a column's role.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from kinhash.data.readers import names
from kinhash.data.readers.cells import as_words, is_number
from kinhash.data.readers.names import NAMES, NO, TYPES, YES, is_label, plain
from kinhash.data.readers.options import Options
from kinhash.data.readers.table import Table, as_text, listed, option
from kinhash.data.readers.times import looks_like_time
from kinhash.errors import KinhashError

Roles: TypeAlias = dict[str, list[int]]  # A role that is settled as absent has no columns.

LAYOUTS = (
    f"if this is a matrix of users by items, pass {option('layout', 'wide')}; if a line is a user "
    f"and then their items, {option('layout', 'lists')} with {option('user', 0)}; if it is a "
    f"basket, {option('layout', 'baskets')}"
)
_SAMPLE = 10_000  # rows of a column that is passed over, which is enough for a question


def assign(table: Table, given: Options) -> Roles:
    """By name where there is a header, else in the order user, item, value, time."""
    if len(table.columns) < 2:
        advice = f"if its cells are separated in an unusual way, pass {option('separator')}"
        raise KinhashError(f"{table.name} has one column, and needs a user and an item; {advice}")
    roles = {"value": list(map(table.find, given["value"]))} if "value" in given else {}
    for role in given.keys() & {"user", "item", "time", "order", "event"}:
        roles[role] = [] if given[role] is False else [table.find(given[role])]
    if len(unused(table, roles)) + sum(map(len, roles.values())) > len(table.columns):
        raise KinhashError("one column is named for two roles; give each role its own")
    # A column that only picks or groups rows is no value.
    aside = [table.look_up(name) for name in (given.get("keep", -1), *given.get("where", ()))]
    (_by_name if table.header else _by_position)(table, roles, given, aside)
    if not roles["value"]:  # A count that is not the value still tells returns from purchases.
        counts = table.named(names.QUANTITIES) or table.named(names.COUNTS | {"value"})
        counts = counts if table.header else [2]
        roles["returns"] = [at for at in counts if at in unused(table, roles)][:1]
    return {role: roles.get(role, []) for role in (*NAMES, "order", "event", "returns")}


def unused(table: Table, roles: Roles) -> list[int]:
    """The columns that have no role."""
    return sorted(set(range(len(table.columns))).difference(*roles.values()))


def _by_name(table: Table, roles: Roles, given: Options, aside: list[Any]) -> None:
    for role in ("user", "item", "time"):
        _recognise(table, roles, role, NAMES[role])
    rated = table.named(names.RATINGS | names.MEASURES) and given.get("kind") != "implicit"
    _find_types(table, roles, given, bool(rated))
    counts = [names.COUNTS | names.QUANTITIES | names.YES_OR_NO] * (given.get("kind") == "implicit")
    _recognise(table, roles, "value", [*counts, *NAMES["value"]])
    rest = [at for at in unused(table, roles) if table.label(at) != str(at) and at not in aside]
    orders = table.named(names.ORDERS)
    for role in ("item", "user"):
        if role in roles or (role == "user" and "order" in roles):
            continue
        if len(table.columns) > 2 or len(rest) != 1 or orders:
            guests = [f"for guests' orders, {option('order', table.label(at))}; " for at in orders]
            raise KinhashError(
                f"cannot tell which column of {table.name} holds the {role}: it has "
                f"{table.listed()}; name it with {option(role)}; {''.join(guests[:1])}if that row "
                f"is data, pass {option('header', False)}; {LAYOUTS}"
            )
        roles[role] = [rest.pop()]
    if "value" not in roles:
        rest = [at for at in rest if not is_label(table.label(at))]
        roles["value"] = _unnamed_value(table, rest, given.get("kind"))


def _recognise(table: Table, roles: Roles, role: str, tiers: Sequence[frozenset[str]]) -> None:
    for tier in tiers:
        fits = [at for at in table.named(tier) if at in unused(table, roles) and role not in roles]
        # `product_id` beats `product_name`.
        fits = [at for at in fits if not plain(table.label(at)).endswith("name")] or fits
        if len(fits) > 1:
            cells = {at: as_text(table.columns[at].head(_SAMPLE)) for at in fits}
            fullest = max(fits, key=lambda at: (table.filled(at).sum(), cells[at].n_unique()))
            raise KinhashError(
                f"{table.name}: the {role} could be any of {table.listed(fits)}; "
                f"pick one with {option(role, table.label(fullest))}"
            )
        if fits:
            roles[role] = fits


def type_columns(table: Table, among: Sequence[int]) -> list[int]:
    """The columns that are named for types of event, or else those that hold known types."""
    named = [at for at in table.named(names.EVENTS) if at in among]
    texts = [at for at in among if not table.columns[at].dtype.is_numeric()]
    return named or [at for at in texts if len(TYPES.keys() & map(plain, _types(table, at))) > 1]


def _types(table: Table, at: int, rows: int = _SAMPLE) -> list[str]:
    cells = as_text(table.columns[at].head(rows)).unique(maintain_order=True)
    return as_words(cells).drop_nulls().unique(maintain_order=True).to_list()


def _find_types(table: Table, roles: Roles, given: Options, rated: bool) -> None:
    """Find the column that `events=` weighs. Without it, ask where types would all count alike."""
    fits = roles["event"] if "event" in roles else type_columns(table, unused(table, roles))
    if "events" in given:
        if len(fits) != 1:
            raise KinhashError(f"name the column that events= weighs with {option('event')}")
        roles["event"], roles["value"] = fits, roles.get("value", [])
    elif roles.get("event"):
        raise _weights_needed(table, fits[0])
    elif fits and len(_types(table, fits[0], len(table))) > 1:
        valued = rated or given.get("kind") in ("ratings", "qos")
        if not valued or fits[0] in table.named(names.RATINGS):
            raise _weights_needed(table, fits[0])


def _weights_needed(table: Table, at: int) -> KinhashError:
    types = _types(table, at, len(table))
    weights = {name[:60]: TYPES.get(plain(name), 0) for name in types[:20]}
    weights = weights if any(weights.values()) else dict.fromkeys(weights, 1)
    return KinhashError(
        f"{table.name}: column {table.listed([at])} holds the types {listed(types)}; weigh them, "
        f"as in {option('event', table.label(at))} with {option('events', weights)}, where 0 "
        "leaves a type out and less means unwanted; or count all alike with "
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
                f"{option('kind', 'implicit')}; or count every row with {option('value', [])}"
            )
    fits = [at for at, words in cells.items() if 2 * is_number(words).sum() > len(words)]
    if len(table.columns) == 3 and kind != "implicit":
        fits = [at for at in rest if is_number(table.columns[at]).any()]
        if not fits or kind or is_number(table.columns[fits[0]]).all(ignore_nulls=False):
            return fits
    if kind == "implicit" or not fits:
        return []
    raise KinhashError(
        f"{table.name}: the value could be {table.listed(fits)}; pick one with "
        f"{option('value', table.label(fits[0]))}, or pass {option('kind', 'implicit')} for none"
    )


def _by_position(table: Table, roles: Roles, given: Options, aside: list[Any]) -> None:
    stated = "value" in roles and len(roles) > 1
    if table.ragged and not stated and "layout" not in given:
        advice = f"if each is one event, pass {option('layout', 'long')}"
        raise KinhashError(f"{table.name} has lines of different lengths; {advice}")
    for role in ("user", "item"):
        if not roles.setdefault(role, unused(table, roles)[:1]):
            raise KinhashError(f"{table.name} has no column left for the {role}")
        cells = as_text(table.columns[at := roles[role][0]].head(_SAMPLE))
        if role not in given and is_number(cells).all():
            fractions = cells.str.contains(r"^-?\d*[.,]\d*[1-9]\d*$")
            table.refuse(fractions, at, f"is no id; name the column with {option(role)}")
    _find_types(table, roles, given, rated=False)
    free = [at for at in unused(table, roles) if at not in aside]
    needs_value = "value" not in roles and given.get("kind") in ("ratings", "qos")
    if "time" not in roles and len(free) > needs_value:
        dated = looks_like_time(table.columns[free[-1]])
        rare = ~dated if 2 * dated.sum() > dated.count() else dated
        advice = f"name the column with {option('time', free[-1])} or {option('value', free[-1])}"
        table.refuse(rare, free[-1], f"stands among both times and other cells; {advice}")
        roles["time"] = [free.pop()] if dated.any() else []
    if not roles.get("value"):  # The next column is the value, or is left out as such.
        roles["value"], free = roles.get("value", free[:1]), free[1:]
    if free and not stated and "time" not in given:
        raise KinhashError(
            f"{table.name} has no header, and {len(table.columns)} columns that do not read as "
            f"user, item, value and time; give positions from 0 with {option('user')}, "
            f"{option('item')}, {option('value')} and {option('time')}"
        )

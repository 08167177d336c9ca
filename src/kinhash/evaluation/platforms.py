"""Giving users their platforms: by an attribute such as their country, or by their file."""

from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl

from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Ints, distinct_numbers
from kinhash.scoring.splits import in_turn, numbered

_UNSTATED = "(not stated)"


class Division(NamedTuple):
    """Events, and each user's platform as a position in `names`."""

    data: Interactions
    platform: Ints
    names: list[str]


def by_turn(data: Interactions, count: int) -> Division:
    """Deal the users to numbered platforms."""
    return Division(data, in_turn(data, count), numbered(count))


def by_attribute(users: Ids, table: Attributes, name: str) -> tuple[Ints, list[str]]:
    """Each user's platform, and the platforms' names. Users without the attribute share one."""
    columns = {column.name.casefold(): column for column in table.columns}
    if (column := columns.get(name.casefold())) is None:
        known = ", ".join(column.name for column in table.columns)
        raise KinhashError(f'the users have no attribute "{name}"; they have: {known}')
    several = np.flatnonzero(np.bincount(column.row) > 1)
    if len(several):
        raise KinhashError(
            f'user {table.ids.texts[several[0]]} has several values of "{name}"; '
            "choose an attribute that gives each user one platform"
        )
    label = np.full(len(table.ids) + 1, len(column.labels))  # The last place takes unknown users.
    label[column.row] = column.label
    used, platform = np.unique(label[table.ids.positions(users)], return_inverse=True)
    return platform, [(*column.labels, _UNSTATED)[at] for at in used]


def by_column(data: Interactions, cells: pl.Series) -> Division:
    """The same from a column of the events, with the events over their new users.

    Platforms do not know one another's users, so an id on two platforms is two users.
    """
    cells = cells.fill_null("").str.strip_chars().replace("", _UNSTATED)
    names, label = Ids.encode(cells)
    keys, user = distinct_numbers(data.user.astype(np.int64) * len(names) + label)
    person, home = np.divmod(keys, len(names))
    ids = data.users.values[person].tolist()
    repeated = np.flatnonzero(np.diff(person, prepend=-1) == 0)
    for again in repeated:
        ids[again] = f"{ids[again]} on {names.texts[home[again]]}"
    users, place = Ids.encode(ids)
    platform = np.empty(len(users), dtype=np.int64)
    platform[place] = home
    # The record of returns does not say on which of a user's platforms each was made.
    several = data.users.take(np.unique(person[repeated]))
    returns = data.returns and (data.returns.without(several).trimmed() or None)
    data = replace(data, users=users, user=place[user], returns=returns)
    return Division(data, platform, names.texts)


def by_file(parts: dict[str, Interactions]) -> Division:
    """`by_column` for platforms that each have their own events, of one schema."""
    logs = [part.log() for part in parts.values()]
    file = pl.Series(list(parts)).gather(np.repeat(np.arange(len(logs)), list(map(len, logs))))
    data, platform, names = by_column(logs[0].followed_by(logs[1:]), file)
    as_given = np.array([list(parts).index(name) for name in names])
    return Division(data.ordered, as_given[platform], list(parts))


def names_of(paths: list[str]) -> list[str]:
    """A platform's name for each file: its name without endings, its folder's, or its number."""
    files = [PurePath("" if "://" in path else path) for path in paths]  # Addresses are secret.
    stems = [file.name.partition(".")[0].strip("* ") for file in files]
    for names in (stems, [file.parent.name for file in files]):
        if all(names) and len(set(names)) == len(names):
            return names
    return numbered(len(paths))

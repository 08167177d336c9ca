"""Giving users their platforms by an attribute, such as their country."""

import numpy as np

from kinhash.data.arrays import Ints
from kinhash.data.attributes import Attributes
from kinhash.data.ids import Ids
from kinhash.errors import KinhashError

_UNSTATED = "(not stated)"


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

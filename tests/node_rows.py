"""Events as plain rows of (user, item, value, time), for the tests of nodes."""

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Interactions, Schema


def events_of(rows, kind="ratings"):
    users, items, values, times = zip(*rows, strict=True)
    (users, user), (items, item) = Ids.encode(users), Ids.encode(items)
    values, times = np.array(values)[:, None], np.array(times, dtype=float)
    return Interactions(users, items, user, item, values, Schema(kind), times)


def rows_of(events):
    times = np.full(len(events), np.nan) if events.time is None else events.time
    columns = (
        events.users.values[events.user].tolist(),
        events.items.values[events.item].tolist(),
        events.values[:, 0].tolist(),
        [None if np.isnan(time) else time for time in times.tolist()],
    )
    return list(zip(*columns, strict=True))


def files_holding(folder, text):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if text.encode() in path.read_bytes()]

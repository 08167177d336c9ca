"""Asking whether one id, such as the customer 0, stands for everyone who did not sign in."""

import numpy as np
import polars as pl

from kinhash.data.interactions import Interactions
from kinhash.data.readers import names
from kinhash.data.readers.table import Table, as_text, option

_PLACEHOLDERS = ("0", "-1", "guest", "anonymous", "unknown", "none", "null", "n/a", "(not set)")
_SAMPLE = 100_000  # rows
# No real user is likely to have this many times the rows of the next busiest, and this many more.
_TIMES, _MORE = 5, 20


def check_for_guests(table: Table, at: int, log: Interactions, is_first: bool) -> None:
    """Refuse a placeholder in the column of users, where there is a sign that it is many people.

    The table and the log have the same rows. In a few later rows, anyone may be the busiest.
    """
    label, orders = names.plain(table.label(at)), table.named(names.ORDERS)
    emails = [table.columns[column] for column in table.named(names.EMAILS) if column != at]
    is_shop = bool(orders or log.order is not None or label in names.CUSTOMERS)
    suspect = _busiest(log, by_far=not (is_shop and is_first))
    if suspect not in _PLACEHOLDERS and (emails or label.startswith("customeruser")):
        suspect = "0"  # as WooCommerce writes every guest
    if suspect not in _PLACEHOLDERS:
        return
    marks = [user for user, text in enumerate(log.users.texts) if text.lower() == suspect]
    rows = pl.Series(np.isin(log.user, marks))
    if emails and as_text(emails[0]).filter(rows).drop_nulls().n_unique() == 1:
        return
    order = option("order", table.label(orders[0]) if orders else None)
    advice = f"if so, pass {option('guest', suspect)} with {order}; or else {option('guest', '')}"
    table.refuse(rows, at, f"may stand for every guest; {advice}")


def _busiest(log: Interactions, by_far: bool) -> str | None:
    """The id of a user who has more rows than any other, in lower case."""
    counts = np.bincount(log.user[:: 1 + len(log) // _SAMPLE], minlength=1)
    second = np.delete(counts, first := counts.argmax()).max(initial=0)
    stands_out = second and counts[first] > (_TIMES * second + _MORE if by_far else second)
    return str(log.users.values[first]).lower() if stands_out else None

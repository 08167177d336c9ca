"""The column names that people use, and what each stands for."""

import re
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["user", "item", "value", "time"]

_USERS = """user customer client member visitor shopper buyer reviewer rater reader viewer listener
    player student person account subscriber consumer caller probe usr cust u"""
_ITEMS = """item product movie film book song track artist album article video game news business
    restaurant hotel recipe course anime joke beer content service mirror endpoint server ws sku
    asin parentasin isbn ean upc gtin stock prod i"""
# These name a user or an item only where no column above does.
_LOOSE_USERS = "site session source src profile author"
_LOOSE_ITEMS = "title target host url page app provider destination dst"
_RATINGS = "rating ratings value score stars star overall grade vote bookrating userrating r"
_COUNTS = "count counts plays playcount clicks views purchases quantity qty weight"
_DELAYS = "rt rtt latency responsetime delay ping"
_RATES = "tp throughput bandwidth"
_TIMES = """time timestamp ts date datetime at when createdat ratedat eventtime eventdate unixtime
    unixreviewtime reviewdate orderdate invoicedate purchasedate"""
_LOOSE_TIMES = "day created updated t"
# Names that mark a header in lists, item maps and attribute tables.
_KEYS = "id key code local catalogue catalog shared from to ours theirs name available"

_ID_ENDINGS = ("", "id", "ids", "s", "no", "number", "code", "key", "name", "idx", "uuid")
_UNITS = ("", "ms", "s", "sec", "seconds", "kbps", "mbps", "utc")


def _spellings(words: str, endings: tuple[str, ...] = ("",)) -> frozenset[str]:
    return frozenset(
        word + ending
        for word in words.split()
        for ending in endings
        if len(word) > 1 or ending in ("", "id")
    )


COUNTS = _spellings(_COUNTS)
DELAYS = _spellings(_DELAYS, _UNITS)
_VALUES = _spellings(_RATINGS) | DELAYS | _spellings(_RATES, _UNITS)
# For each role, the sure names and then the loose ones.
NAMES: dict[Role, tuple[frozenset[str], frozenset[str]]] = {
    "user": (_spellings(_USERS, _ID_ENDINGS), _spellings(_LOOSE_USERS, _ID_ENDINGS)),
    "item": (_spellings(_ITEMS, _ID_ENDINGS), _spellings(_LOOSE_ITEMS, _ID_ENDINGS)),
    "value": (_VALUES, COUNTS),
    "time": (_spellings(_TIMES, _UNITS), _spellings(_LOOSE_TIMES)),
}
_KNOWN = _spellings(_KEYS, ("", "id", "item", "itemid", "sku")).union(
    *(names for tiers in NAMES.values() for names in tiers)
)


def plain(name: str) -> str:
    """A name without case, punctuation, a unit in brackets, or a type such as ":token"."""
    bare = re.sub(r":(token|float)(_seq)?$|(?<=\w)\s*[(\[][^(\[]*[)\]]$", "", name.casefold())
    return re.sub(r"[\W_]+", "", bare) or name


def is_known(name: str) -> bool:
    """Whether a cell is a column's name. A single letter is as likely to be an id."""
    return len(name) > 1 and plain(name) in _KNOWN


def is_label(name: str) -> bool:
    """Whether a column's numbers label or group rows, as in `order_id`, `sessionId` or `bucket`."""
    words = "id|no|index|unnamed|bucket|part|partition|shard|fold|split|platform|year|month|week"
    return bool(re.search(rf"(^|[\W_])(?i:{words})($|[\W_])|[a-z]I[dD]$", name))

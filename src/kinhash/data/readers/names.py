"""The words that people use for columns, for types of event and for yes and no."""

import re


def _spellings(words: str, endings: str = "", beginnings: str = "") -> frozenset[str]:
    """Each word, also with one of the beginnings and endings. A letter takes only "id"."""
    return frozenset(
        beginning + word + ending
        for word in words.split()
        for beginning in ["", *beginnings.split()]
        for ending in ["", *endings.split()]
        if len(word) > 1 or (not beginning and ending in ("", "id"))
    )


_ID = "id ids s no number code key name idx uuid"
_UNIT = "ms s sec seconds kbps mbps utc gmt"
_DEED = "event transaction order invoice purchase sale review rating interaction action unix"

CUSTOMERS = _spellings("customer cust client shopper buyer consumer customeruser", _ID)
USERS = CUSTOMERS | _spellings(
    """user member visitor household reviewer rater reader viewer listener player student person
    account subscriber caller probe usr u userpseudo""",
    _ID,
)
EMAILS = _spellings("email", "address", "customer user buyer billing")
ITEMS = _spellings(
    """item product movie film book song track artist album article video game news business
    restaurant hotel recipe course anime joke beer content service mirror endpoint server ws sku
    asin parentasin isbn ean upc gtin stock prod i lineitem lineitemsku productsku itemsku""",
    _ID,
)
# In a table about users or items: names that surely head the ids, and names that seldom do.
IDS = frozenset(n for n in USERS | ITEMS if n.endswith("id")) | {"id", "user", "item", "sku"}
CODES = IDS | _spellings("sku code ean upc gtin isbn asin", "", "product item stock article")
DESCRIPTIONS = _spellings("category department brand description name title", "", "product item")
ORDERS = _spellings("order invoice basket receipt transaction", _ID)
RATINGS = _spellings("rating ratings rate score stars star overall grade vote r", "", "book user")
COUNTS = _spellings("count counts plays playcount clicks views purchases weight")
QUANTITIES = _spellings("quantity qty", "ordered purchased", "lineitem product item order")
YES_OR_NO = _spellings("click clicked bought purchased liked viewed watched converted", "", "is")
MEASURES = _spellings("rt rtt latency responsetime delay ping tp throughput bandwidth", _UNIT)
TIMES = _spellings("time timestamp ts date datetime", _UNIT, _DEED) | _spellings(
    "at when createdat ratedat orderedat datecreated unixreviewtime", _UNIT
)
EVENTS = _spellings("event action behavior behaviour interaction", "type name")

ANY_TIME = TIMES | _spellings("day created updated t")

# For each role, the names that mean it, the surest first.
NAMES = {
    "user": (USERS, EMAILS, _spellings("site session src", _ID)),
    "item": (ITEMS, _spellings("title target host url page app destination dst", _ID)),
    "value": (RATINGS, MEASURES | COUNTS | QUANTITIES | YES_OR_NO | {"value"}),
    "time": (TIMES, ANY_TIME),
}
# Types of event that are known by their own names, with the weights that a question suggests.
TYPES = {
    **dict.fromkeys(["view", "click", "pv", "watch", "viewitem", "like"], 1),
    **dict.fromkeys(["cart", "addtocart", "fav", "favorite", "wishlist"], 3),
    **dict.fromkeys(["purchase", "buy", "transaction"], 8),
    **dict.fromkeys(["dislike", "skip", "hide", "removefromcart", "refund", "return"], -1),
}
YES, NO = ("1", "1.0", "true", "yes", "y", "t"), ("0", "0.0", "false", "no", "n", "f")
# Names that mark a header, though they settle no role among events.
_KEYS = """id key code local catalogue catalog shared from to ours theirs name available source
    author profile provider"""
_KNOWN = _spellings(_KEYS, "id item itemid sku").union(
    ORDERS, EVENTS, *(names for tiers in NAMES.values() for names in tiers)
)


def plain(name: str) -> str:
    """A name without case, punctuation, a unit in brackets, or a type such as ":token"."""
    bare = re.sub(r":(token|float)(_seq)?$|(?<=\w)\s*[(\[][^(\[]*[)\]]$", "", name.casefold())
    return re.sub(r"[\W_]+", "", bare) or name


def is_known(name: str) -> bool:
    """Whether a cell is a column's name. A single letter is as likely to be an id."""
    return len(name) > 1 and plain(name) in _KNOWN


def is_label(name: str) -> bool:
    """Whether a column's numbers label or group rows, as in `storeid`, `order_no` or `bucket`."""
    words = "no|index|unnamed|bucket|part|partition|shard|fold|split|platform|year|month|week"
    ends_in_id = re.search(r"(?<!pa)(?<!val)(?<!\bb)id$", plain(name))
    return bool(
        ends_in_id or plain(name) in ORDERS or re.search(rf"(?i)(\b|_)({words})(\b|_)", name)
    )

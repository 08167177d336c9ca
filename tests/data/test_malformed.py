"""Every reader either reads damaged input or raises `KinhashError`."""

import gzip
import io
import os
import random
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest

import kinhash as kh
from kinhash.data.readers.events import understand
from kinhash.data.readers.side_tables import read_attributes, read_ids, read_item_map, read_pairs
from kinhash.data.readers.summary import summarise

TRIALS = int(os.environ.get("KINHASH_FUZZ_TRIALS", 60))
READERS = {
    "events": lambda source: summarise(understand(source, {})),
    "wide": lambda source: summarise(understand(source, {"layout": "wide", "missing": [-1, ""]})),
    "qos": lambda source: kh.read(source, kind="qos", better="lower", missing=""),
    "lists": lambda source: summarise(understand(source, {"layout": "lists", "user": 0})),
    "baskets": lambda source: summarise(understand(source, {"layout": "baskets"}, shared=True)),
    "orders": lambda source: summarise(
        understand(source, {"kind": "implicit", "order": 3, "guest": 0, "where": {1: [1, "x"]}})
    ),
    "attributes": read_attributes,
    "pairs": read_pairs,
    "ids": read_ids,
    "item map": read_item_map,
}
FILES = [
    b"user,item,rating,time\na,x,4.5,2025-01-31 10:00\nb,y,3,31/01/2025\nc,x,,1738333800\n",
    b'Title\r\n\r\nsku;tags;price;available\r\n1;"a|b";1.234,5;yes\r\n2;c;2,5;no\r\nTotal;;;\r\n',
    b"1::10::3::881250949\n2::11::4::881250950\n",
    b",x,y\na,1,-1\nb,,2\n",
    b"0.5 1 2\n3 4 5\n",
    b'{"user": "a", "item": 1, "qty": -1, "order": 5}\n{"item": 1, "qty": 2, "order": 6}\n',
    b"item\ndune\nheat\n",
]
PIECES = [bytes([byte]) for byte in b'",;\t|: \n\r\0\xff-.e9#\x1f']
PIECES += [b"nan", b"1e999", b"9" * 25, b"\xef\xbb\xbf", b"user", b"\xc2\xa0", b"\xef\xbc\x94"]
CELLS = [None, "", "a", "7", 7, -1, 2**70, 1.5, float("nan"), float("inf"), True, b"\xff", [1], {}]
CELLS += [date(2025, 1, 1), timedelta(1), Decimal("1.5"), "\ud800", 1j, ["a", 1], {"a": 1}]


def damaged(contents, rng):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(contents) + 1)
        piece = rng.choice(PIECES) * rng.choice([0, 1, 1, 3])
        contents = contents[:at] + piece + contents[at + rng.choice([0, 0, 1, 5, 200]) :]
    return contents


@pytest.mark.parametrize("reader", READERS)
def test_damaged_files(reader):
    rng, parquet = random.Random(reader), io.BytesIO()
    pl.read_csv(FILES[0]).write_parquet(parquet)
    for _ in range(TRIALS):
        contents = damaged(
            rng.choice([*FILES, gzip.compress(FILES[0], mtime=0), parquet.getvalue()]), rng
        )
        print(contents)
        with suppress(kh.KinhashError):
            READERS[reader](io.BytesIO(contents))


@pytest.mark.parametrize("reader", READERS)
def test_odd_cells(reader):
    rng = random.Random(reader)
    for _ in range(TRIALS):
        columns = [["a", "b"], [1, 2], [4, 2.5], ["2025-01-31", None]][: rng.randint(1, 4)]
        rng.choice(columns)[:] = rng.choice([rng.choices(CELLS, k=2), [rng.choice(CELLS)] * 2])
        named = dict(zip(["user", "item", "rating", "time"], columns, strict=False))
        print(ascii(named))
        with suppress(kh.KinhashError):
            READERS[reader](rng.choice([named, list(zip(*columns, strict=True))]))

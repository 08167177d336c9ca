"""Shops' and operators' exports, through the library and the command line."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data.readers.events import read_like
from kinhash.models.registry import model_class


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags(options):
    for name, value in options.items():
        if value is False or value == []:
            yield f"--no-{name}"
        elif isinstance(value, dict):
            for key, cells in value.items():
                for cell in cells if isinstance(cells, list) else [cells]:
                    yield f"--{name}={key}={cell}"
        else:
            yield f"--{name.replace('_', '-')}={value}"


def totals(events):
    """Each pair's value, with None for a guest and for no value."""
    pairs = events.pairs
    users, items = events.users.column(pairs.user), events.items.column(pairs.item)
    values = pl.Series(pairs.values[:, 0], nan_to_null=True)
    return sorted(zip(users, items, values, strict=True), key=str)


@pytest.fixture(params=["library", "command"])
def fitted(request, capsys):
    """Gives the model of a file, or raises the message that refuses it."""

    def fit(text, name="export.csv", **options):
        if text is not None:
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        if request.param == "library":
            return model_class("popularity")().fit(kh.read(name, **options))
        if main(["fit", name, "-o", "model", "--method", "popularity", *flags(options)]):
            raise kh.KinhashError(capsys.readouterr().err)
        return kh.load("model")

    return fit


IMPLICIT = {"kind": "implicit"}
SALES = "customer,sku,quantity\n7,MUG,6\n7,MUG,-6\n8,JAR,-1\n9,POT,3\n9,POT,-1\n"
INVOICES = "InvoiceNo,CustomerID,StockCode\n1,17850.0,x\n2,,x\n2,,y\n"
OPINIONS = "user,item,opinion\na,x,like\na,y,dislike\nb,y,Like\n"
FUNNEL = "timestamp,visitorid,event,itemid,transactionid\n1e9,1,view,5,\n1e9,2,transaction,5,40\n"
BOOKS = "User-ID;ISBN;Book-Rating\n1;x;0\n1;y;8\n2;x;6\n2;z;4\n"
WEEKDAYS = "user,item,rating,Time\na,x,4,Weekday\n"
TWICE = "a,x,2\na,x,4\n"
LISTS = "0 11 12 13\n1 12\n"
GUESTS = "order,user,item\n1,0,x\n2,0,y\n3,7,x\n"
READ = {
    "a customer 0 who is all guests": (
        GUESTS,
        {"order": "order", "guest": 0},
        [(7, "x", 1), (None, "x", 1), (None, "y", 1)],
    ),
    "a customer 0 who is not": (GUESTS, {"guest": ""}, [(0, "x", 1), (0, "y", 1), (7, "x", 1)]),
    "customers counted from 0": ("customer,sku\n0,x\n1,x\n", {}, [(0, "x", 1), (1, "x", 1)]),
    "a first basket of one item": (
        "tea\ntea,jam\n",
        {"layout": "baskets"},
        [(0, "tea", 1), (1, "jam", 1), (1, "tea", 1)],
    ),
    "ids as written": (
        "user,item\n007,x\n7,x\nNA,x\nnull,x\n12345678901234567890,x\nZoë,x\n",
        {},
        [(user, "x", 1) for user in ("007", "12345678901234567890", "7", "NA", "Zoë", "null")],
    ),
    "the latest rating": (TWICE, {}, [("a", "x", 4)]),
    "counts that add": (TWICE, IMPLICIT, [("a", "x", 6)]),
    "calls that are averaged": (
        TWICE + "a,x,-1\n",
        {"kind": "qos", "better": "lower"},
        [("a", "x", 3)],
    ),
    "one timed event twice": ("a,x,2025-01-31\n" * 2, {}, [("a", "x", 1)]),
    "an empty value": (TWICE + "b,x,\n", {}, [("a", "x", 4)]),
    "a named mark": (TWICE + "b,x,99\n", {"missing": 99}, [("a", "x", 4)]),
    "as a spreadsheet saves it": (
        "\ufeffRatings\r\n\r\nnote;rating;movieId;User-ID\r\n;4,5;x;a\r\n",
        {},
        [("a", "x", 4.5)],
    ),
    "returns": (SALES, IMPLICIT, [(9, "POT", 2)]),
    "returns as accounts write them": (
        SALES.replace("-6", "(6)").replace("-1", "1-"),
        IMPLICIT,
        [(9, "POT", 2)],
    ),
    "returns with no header": (SALES.partition("\n")[2], IMPLICIT, [(9, "POT", 2)]),
    "returns with no value": (SALES.replace("9,POT,-1\n", ""), {"value": []}, [(9, "POT", 1)]),
    "the same with no header": ("7,MUG,6\n7,MUG,-6\n9,POT,2 kg\n", {"value": []}, [(9, "POT", 1)]),
    "guests": (INVOICES, {"order": "InvoiceNo"}, [(17850, "x", 1), (None, "x", 1), (None, "y", 1)]),
    "guests left out": (INVOICES, {}, [(17850, "x", 1)]),
    "only guests": ("order,sku\n1,x\n2,x\n", {"order": 0}, [(None, "x", 1), (None, "x", 1)]),
    "clicks": ("user_id,item_id,clicked\na,x,1\na,y,0\n", IMPLICIT, [("a", "x", 1)]),
    "yes or no": ("user,item,bought\na,x,Yes\na,y,no\n", {}, [("a", "x", 1)]),
    "dislikes": (
        OPINIONS,
        {"events": {"like": 1, "dislike": -1}},
        [("a", "x", 1), ("a", "y", -1), ("b", "y", 1)],
    ),
    "a type with no weight": (
        FUNNEL,
        {"event": "event", "events": {"transaction": 8}},
        [(2, 5, 8)],
    ),
    "an id is no value": (FUNNEL, {"event": False}, [(1, 5, 1), (2, 5, 1)]),
    "unrated": (BOOKS, {"unrated": 0}, [(1, "x", None), (1, "y", 8), (2, "x", 6), (2, "z", 4)]),
    "no time": (WEEKDAYS, {"time": False}, [("a", "x", 4)]),
    "email": (
        "Name,Email,Created at,Lineitem quantity,Lineitem sku,Source\n"
        "#1,a@b.c,2025-01-31,2,x,web\n",
        IMPLICIT,
        [("a@b.c", "x", 2)],
    ),
    "zeros and ones": (
        "user,x,y\na,1,0\nb,0,1\n",
        {"layout": "wide"},
        [("a", "x", 1), ("b", "y", 1)],
    ),
    "lists": (
        LISTS,
        {"layout": "lists", "user": 0},
        [(0, 11, 1), (0, 12, 1), (0, 13, 1), (1, 12, 1)],
    ),
    "a total below lists": ("a,1\nTotal,1\n,\n", {"layout": "lists", "user": 0}, [("a", 1, 1)]),
    "baskets": (
        'sep=,\nred wine,"a,b"\n\nmilk\n',
        {"layout": "baskets"},
        [(0, "a,b", 1), (0, "red wine", 1), (1, "milk", 1)],
    ),
    "where on codes": (
        "user,item,shop\na,x,007\nb,x,7\nc,x,9007199254740992\nd,x,9007199254740993\n",
        {"where": {"shop": [7, 2**53 + 1]}},
        [("b", "x", 1), ("d", "x", 1)],
    ),
    "where": (
        "user,item,Country,price\na,x,France,3\nb,x,Peru,3\nc,y,Spain,4\nd,y,Spain,9\n",
        {"where": {"Country": ["France", "Spain"], "price": "<=5"}},
        [("a", "x", 1), ("c", "y", 1)],
    ),
}
ASKED = {
    "text that is no number": (TWICE + "b,x,nan\n", {}, 'export.csv, line 3, column "2"'),
    "two columns as ratings": ("a,x\n", {"kind": "ratings"}, "no column of values"),
    "two columns that fit": ("user,customer_id,item\na,b,x\n", {}, '"user", "customer_id".*user='),
    "another encoding": (TWICE.encode("utf-16"), {}, "not UTF-8.*encoding="),
    "a matrix": ("0.2 0.3 0.4\n0.5 0.6 0.7\n", {}, 'layout="wide"'),
    "quantity": (SALES, {}, 'kind="implicit"'),
    "rt": ("site,mirror,rt\na,x,0.2\n", {}, 'kind="qos"'),
    "an empty count": ("user,item,qty\na,x,1\nb,x,\n", IMPLICIT, 'line 3.*missing=""'),
    "a lone yes or no": ("user,item,label\na,x,1\nb,x,0\n", {}, 'value="label"'),
    "the same as implicit": ("user,item,ok,day\na,x,y,1\nb,x,n,1\n", IMPLICIT, 'value="ok"'),
    "likes": (OPINIONS, {}, '"like", "dislike".*events='),
    "likes as ratings": (OPINIONS.replace("opinion", "rating"), {}, "events="),
    "likes with no header": (OPINIONS.partition("\n")[2], {}, "events="),
    "a funnel": (FUNNEL, {}, '"view", "transaction".*events='),
    "a misspelled type": (OPINIONS, {"events": {"like": 1, "dislke": -1}}, "dislke"),
    "a weekday": (WEEKDAYS, {}, "--no-time"),
    "a source is no user": ("Name,Lineitem sku,Source\n#1,x,web\n", {}, "holds the user"),
    "an order is no user": ("order_id,sku,quantity\n1,x,2\n", IMPLICIT, 'order="order_id"'),
    "lists": (LISTS, {}, 'layout="lists".*layout="baskets"'),
    "lists of one length": ("0 11 12 13\n1 12 14 15\n", {}, 'layout="lists"'),
    "short baskets": ("1 2\n3 4 5\n6 7\n", {}, 'layout="baskets"'),
    "lists after a tab": ("a\t1 2\nb\t2 3\n", {"layout": "lists", "user": 0}, 'separator=" "'),
    "lists in two ways": (
        "a,1,2\na,3\nb 2 3\n",
        {"layout": "lists", "user": 0},
        "line 3.*separator=",
    ),
    "a line break in a basket": ('a,"b\nc"\n', {"layout": "baskets"}, "line 1: a quoted cell"),
    "a time among ratings": ("a,x,4\nb,x,1700000000\nc,x,3\n", {}, "line 2"),
    "one word above baskets": ("Baskets\ntea,jam\negg\n", {"layout": "baskets"}, "line 1.*header="),
    "a customer 0": ("customer,sku\n7,x\n0,x\n0,y\n", {}, 'line 3.*every guest.*guest="0"'),
    "a user 0 who placed most orders": (GUESTS, {"order": "order"}, "every guest"),
    "a very busy anonymous user": ("a,x\n" + "Anonymous,y\n" * 30, {}, 'guest="anonymous"'),
    "nothing left": (SALES, {"where": {"sku": "CUP"}, **IMPLICIT}, "5 left out by where="),
}


@pytest.mark.parametrize("case", READ)
def test_what_is_read(fitted, case):
    text, options, expected = READ[case]
    assert totals(fitted(text, **options).data) == expected


@pytest.mark.parametrize("case", ASKED)
def test_what_is_asked(fitted, case):
    text, options, question = ASKED[case]
    with pytest.raises(kh.KinhashError, match=question):
        fitted(text, **options)


def test_what_was_seen_is_not_recommended(fitted):
    assert fitted(BOOKS, unrated=0).recommend(1).ids == ["z"]
    model = fitted(OPINIONS, events={"like": 1, "dislike": -1})
    assert model.recommend("a", include_seen=True).ids == ["x"]


def test_a_customer_is_found_as_the_export_spells_them(fitted):
    model = fitted(INVOICES, order="InvoiceNo")
    assert all(user in model.data.users for user in ("17850.0", 17850.0, "17850", 17850))


def test_lists_have_an_order_and_no_dates(fitted):
    events = fitted("a 13 11 12\n", layout="lists", user=0).data
    assert (events.time, events.steps.tolist()) == (None, [1, 2, 0])
    assert not fitted("a 13 11 12\n", layout="baskets", user=0).data.has_order


def test_matrices_of_time_slices_have_the_same_users(fitted):
    for number in (1, 2, 10):
        Path(f"slice{number}.txt").write_text(f"{number} 0.5\n0.25 {number}\n")
    events = fitted(None, "slice*.txt", layout="wide").data
    assert totals(events) == [(0, 0, 10), (0, 1, 0.5), (1, 0, 0.25), (1, 1, 10)]
    assert (events.time, events.steps.max()) == (None, 2)


def test_a_wide_pandas_frame_reads_as_a_polars_one():
    cells = {"user_id": [7, 5], "p1": [1.0, 2.0], "p2": [np.nan, 3.0]}
    frames = pl.DataFrame(cells), pd.DataFrame(cells), pd.DataFrame(cells, index=[4, 2])
    for frame in frames:
        assert totals(kh.read(frame, layout="wide")) == [(5, "p1", 2), (5, "p2", 3), (7, "p1", 1)]


def test_lists_come_from_memory_too():
    for source in (
        [["a", 3, 1], ["b", 1, None, np.nan]],
        pl.DataFrame({"who": ["a", "b"], "saw": [[3, 1], [1]]}),
    ):
        frame = kh.read(source, layout="lists", user=0).to_frame()
        assert frame.rows() == [("a", 3), ("a", 1), ("b", 1)]


def test_fit_prints_roles_and_causes(capsys):
    Path("log.csv").write_text(
        "household_id,basket_id,product_id,quantity,transaction_timestamp,store\n"
        "1,1,x,2,2025-01-01,n\n1,2,x,-1,2025-01-02,n\n,3,x,1,2025-01-02,n\n2,4,y,0,2025-01-03,n\n"
    )
    assert main(["fit", "log.csv", "--kind", "implicit", "-o", "m", "--method", "popularity"]) == 0
    notes = capsys.readouterr().err
    for words in ("user: household_id", "time: transaction_timestamp", "over: basket_id, store"):
        assert words in notes
    assert re.search(r"1 with no user.*--order basket_id.*1 with a 0.*\nReturns: 1", notes)


def test_later_rows_mean_what_the_first_did(fitted):
    model = fitted(OPINIONS, events={"like": 1, "dislike": -1})
    model.update([{"user": "b", "item": "x", "opinion": "dislike"}])
    assert ("b", "x", -1) in totals(model.data)
    model = fitted("InvoiceNo,customer,sku,qty\n1,7,MUG,6\n1,7,JAR,1\n", order=0, **IMPLICIT)
    Path("later.csv").write_text("InvoiceNo,customer,sku,qty\nC2,7,MUG,-2\n3,,JAR,1\n")
    model.update("later.csv").update([(7, "JAR", -1)])
    assert totals(model.data) == [(7, "MUG", 4), (None, "JAR", 1)]


def test_later_lines_without_a_user_are_not_the_first_ones_users():
    first = kh.read([["x", "y"]], layout="baskets")
    later = read_like([["z"], ["z"]], first.schema, layout="baskets")
    assert (len(first.extended(later).users), later.users.guests.all()) == (3, True)


# Made-up rows in each product's layout, with the pairs that they mean.
PRODUCTS = {
    "Shopify": (
        "Name,Email,Financial Status,Paid at,Accepts Marketing,Total,Created at,Lineitem quantity,"
        "Lineitem name,Lineitem price,Lineitem sku,Billing Name,Id,Source\n"
        '#1001,a@x.org,paid,2025-01-31 09:31:00 -0500,yes,31.00,2025-01-31 09:30:00 -0500,2,'
        '"Mug, red",9.50,MUG,A,51,web\n'
        "#1001,a@x.org,,,,,2025-01-31 09:30:00 -0500,1,Jar,12.00,JAR,,,\n"
        "#1002,b@x.org,refunded,,no,12.00,2025-02-01 10:00:00 -0500,1,Jar,12.00,JAR,B,52,pos\n"
        "#1002,b@x.org,,,,,2025-02-01 10:00:00 -0500,1,Pot,5.00,POT,,,\n"
        "#1003,c@x.org,paid,,no,5.00,2025-02-02 10:00:00 -0500,1,Pot,5.00,POT,C,53,pos\n",
        [("a@x.org", "JAR", 1), ("a@x.org", "MUG", 2), ("c@x.org", "POT", 1)],
    ),
    "WooCommerce": (
        "Order Number,Order Status,Order Date,Customer User ID,Email (Billing),SKU,Item #,"
        "Item Name,Quantity (- Refund),Item Cost\n"
        "71,Completed,2025-01-31 09:30,4,a@x.org,MUG,1,Mug,2,9.5\n"
        "72,Cancelled,2025-02-01 09:30,5,b@x.org,JAR,1,Jar,1,12\n"
        "73,Processing,2025-02-02 09:30,0,c@x.org,JAR,1,Jar,1,12\n"
        "74,Completed,2025-02-03 09:30,0,d@x.org,JAR,1,Jar,3,12\n",
        [(4, "MUG", 2), (None, "JAR", 1), (None, "JAR", 3)],
    ),
    "Google Analytics 4": (
        "event_date,event_timestamp,event_name,user_id,user_pseudo_id,item_id,item_name,price,"
        "quantity\n"
        "20250131,1738333800000000,page_view,,1001.5501,,,,\n"
        "20250131,1738333801000000,view_item,,1001.5501,MUG,Mug,9.5,\n"
        "20250131,1738333802000000,purchase,,1001.5501,MUG,Mug,9.5,2\n"
        "20250131,1738333803000000,add_to_cart,c7,1002.7700,JAR,Jar,12,1\n",
        [("1001.5501", "MUG", 9), ("1002.7700", "JAR", 3)],
    ),
    "Amazon Personalize": (
        "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE\n"
        "1,x,1738333800,click,\n1,x,1738333900,watch,0.8\n2,y,1738334000,click,\n",
        [(1, "x", 2), (2, "y", 1)],
    ),
}  # fmt: skip


@pytest.mark.parametrize("product", PRODUCTS)
def test_following_each_questions_first_advice_reads_a_products_export(product, capsys):
    text, expected = PRODUCTS[product]
    Path("export.csv").write_text(text)
    command = ["fit", "export.csv", "-o", "model", "--method", "popularity"]
    while main(command):
        first = re.split(r"; or |; if it is", capsys.readouterr().err)[0]
        print(first)
        command += shlex.split(" ".join(re.findall(r"\((--.*?)\)(?=[ ,;]|$)", first, re.M)))
        assert len(command) < 30
    events = kh.load("model").data
    assert (totals(events), np.isfinite(events.time).all()) == (expected, True)


def fit_counts(capsys, *arguments):
    assert main(["fit", *map(str, arguments), "-o", "m", "--method", "popularity", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    return [
        facts["events"] - facts["duplicates"],
        facts["users"],
        facts["returns"],
        facts["guests"],
    ]


def test_online_retail_as_it_comes(real_data, capsys):
    path = real_data / "online-retail/online-retail.csv.gz"
    who = pl.coalesce("CustomerID", "guest " + pl.col("InvoiceNo"))
    count, pair = pl.col("Quantity").cast(int), ["who", "StockCode"]
    lines = pl.read_csv(path, infer_schema=False).with_columns(count, who=who)
    lines = lines.unique([*pair, "InvoiceNo", "InvoiceDate", "Quantity"], maintain_order=True)
    lines = lines.sort("InvoiceDate", count < 0, maintain_order=True)
    # A purchase is left if the running total never again falls to where it stood before it.
    lines = lines.sort(pair, maintain_order=True).with_columns(total=count.cum_sum())
    returned = lines.filter((count < 0).any().over(pair))
    lowest = pl.col("total").cum_min(reverse=True).over(pair)
    left = pl.concat(
        [lines.join(returned, pair, "anti"), returned.filter(lowest > pl.col("total") - count)]
    )
    guests = left.filter(pl.col("CustomerID").is_null())["who"].n_unique()
    expected = [len(left), left["who"].n_unique(), (lines["Quantity"] < 0).sum(), guests]
    assert fit_counts(capsys, path, "--kind", "implicit", "--order", "InvoiceNo") == expected


@pytest.mark.slow
def test_a_grocers_receipts_as_they_come(real_data, capsys):
    path = real_data / "complete-journey/transactions.parquet"
    lines = pl.read_parquet(path).filter(pl.col("quantity") > 0)
    found = fit_counts(capsys, path, "--kind", "implicit", "--items", path.with_stem("products"))
    lines = lines.unique(["household_id", "product_id", "quantity", "transaction_timestamp"])
    assert found == [len(lines), lines["household_id"].n_unique(), 0, 0]


def test_a_market_as_it_comes(real_data, capsys):
    lines = pl.read_csv(path := real_data / "xmarket/de.txt.gz", separator=" ").unique()
    assert fit_counts(capsys, path) == [len(lines), lines["userId"].n_unique(), 0, 0]


@pytest.mark.parametrize(
    ("name", "options"),
    [("amazon/beauty.txt", "lists --user 0"), ("sessions/bms-webview-2.txt.gz", "baskets")],
)
def test_lists_as_they_come(real_data, capsys, name, options):
    lines = pl.read_csv(real_data / name, has_header=False).to_series().str.strip_chars()
    items = lines.str.split(" ").list.len() - ("--user" in options)
    found = fit_counts(capsys, real_data / name, "--layout", *options.split())
    assert found == [items.sum(), len(lines), 0, 0]


@pytest.mark.parametrize("header", ["author,item", "profile,product", "source,provider"])
def test_a_header_of_loose_words_is_never_an_event(header, tmp_path):
    (path := tmp_path / "likes.csv").write_text(f"{header}\nann,tent\nbob,stove\n")
    assert len(kh.read(path, user=0, item=1)) == 2

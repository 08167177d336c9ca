import io

import pandas as pd
import polars as pl
import pytest

import kinhash as kh
from kinhash.data.readers.side_tables import (
    read_attributes,
    read_id_lines,
    read_ids,
    read_item_map,
    read_pairs,
)
from kinhash.data.writing import spreadsheet_csv

ITEMS = """item,genres,price,available
dune,scifi|drama,9.5,yes
heat,crime|drama,,no
up,,1200.25,
"""


def contents(table):
    cells = {
        (table.ids.values[row], column.name.lower(), column.labels[label])
        for column in table.columns
        for row, label in zip(column.row, column.label, strict=True)
    }
    return cells, dict(zip(table.ids, table.available.tolist(), strict=True))


def test_attributes_are_categories_tags_numbers_and_availability():
    table = read_attributes(io.StringIO(ITEMS))
    genres, price = table.columns
    assert (genres.labels, genres.numbers) == (("crime", "drama", "scifi"), None)
    assert sorted(price.numbers) == [9.5, 1200.25]
    assert contents(table)[1] == {"dune": True, "heat": False, "up": True}


@pytest.mark.parametrize(
    "source",
    [
        "\ufeffOur range\r\n\r\n" + ITEMS.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        ITEMS.replace("|", " | ").replace("yes", "TRUE").replace("no", "0"),
        ITEMS.replace("9.5", "$9.50").replace(",,no", ",n/a,no").replace("1200.25", '"$1,200.25"'),
        ITEMS.replace("item", "thing").replace("available\n", "Available\n=====,,,\n"),
        ITEMS + "dune,scifi|drama,9.5,yes\n",
        ",Price,Genres,Item ID,available\n0,9.5,scifi|drama,dune,y\n1,,crime|drama,heat,n\n"
        "2,1200.25,,up,y\n",
        pd.read_csv(io.StringIO(ITEMS)).set_index("item"),
        pl.read_csv(io.StringIO(ITEMS)).with_columns(pl.col("genres").str.split("|")),
        pd.read_csv(io.StringIO(ITEMS)).assign(genres=[["scifi", "drama"], {"crime", "drama"}, []]),
    ],
    ids=range(9),
)
def test_attributes_as_people_save_them(source):
    found = read_attributes(io.StringIO(source) if isinstance(source, str) else source)
    assert contents(found) == contents(read_attributes(io.StringIO(ITEMS)))


def test_commas_part_tags_but_not_names():
    rows = [(1, "a, b", "Smith, Inc."), (2, "b,c", "Jones, Inc."), (3, "a,c", "Brown")]
    tags, firm = read_attributes(rows).columns
    assert (tags.labels, len(firm.labels)) == (("a", "b", "c"), 3)


@pytest.mark.parametrize("mark", ["|", ";", ", "])
def test_numbered_tags_are_tags_even_where_most_cells_hold_one(mark):
    (tags,) = read_attributes([(1, "7"), (2, "8"), (3, f"7{mark}8")]).columns
    assert (tags.labels, tags.numbers) == (("7", "8"), None)


def test_dates_are_numbers_and_codes_are_not():
    released, code = read_attributes([(1, "02.01.1970", "007"), (2, "1970-01-03", "7")]).columns
    assert (sorted(released.numbers), code.labels) == ([86400, 172800], ("007", "7"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ITEMS + "dune,crime,1,yes\n", 'line 5.*"dune"'),
        (ITEMS + "x,,,maybe\n", "neither yes"),
        ('// our range\n{"item": "dune", "price": 3}\n', "JSON lines"),
    ],
)
def test_doubtful_attributes_are_refused(text, message):
    with pytest.raises(kh.KinhashError, match=message):
        read_attributes(io.StringIO(text))


@pytest.mark.parametrize(
    "text",
    [
        "dune\nBlade Runner\n007\n",
        "\ufeffItem ID\r\n\r\n dune \r\nBlade Runner\r\n007\r\ndune",
        "Our whole range\n\nsku\ndune\nBlade Runner\n007\n",
        "item,\ndune,\nBlade Runner,\n007,\n",
        "sku;price\ndune;1,5\nBlade Runner;2\n007;3\n",
        'sep=,\nitem\n"dune"\n"Blade Runner"\n"007"\n',
    ],
)
def test_lists_of_ids(text):
    assert list(read_ids(io.StringIO(text))) == ["007", "dune", "Blade Runner"]


@pytest.mark.parametrize(
    "ids",
    [
        ["alice", "7", "8"],
        ["Toy Story", "Blade Runner"],
        ["Good, Bad", "Up"],
        ["Blade Runner", "dune", "book", "heat"],
        ["book", "movie", "pen"],
        ["a|b", "c"],
    ],
)
def test_no_id_of_a_list_is_lost_or_split(ids):
    assert sorted(read_ids(io.StringIO("\n".join(ids)))) == sorted(read_ids(ids)) == sorted(ids)


@pytest.mark.parametrize(
    "text",
    [
        "A-1,7\nA-2,7\n",
        "Catalogue ID;Local ID\n7;A-1\n7;A-2\n;A-3\n",
        "note,local,catalogue\nx,A-1,7\ny,A-2,7\n",
    ],
)
def test_item_maps(text):
    assert read_item_map(io.StringIO(text)) == {"A-1": 7, "A-2": 7}


def test_a_local_id_maps_to_one_item():
    with pytest.raises(kh.KinhashError, match=r'line 2.*"a" maps to two'):
        read_item_map(io.StringIO("a,x\na,y\n"))
    with pytest.raises(kh.KinhashError, match="gives no item an id"):
        read_item_map(io.StringIO("local,catalogue\na,\n"))


@pytest.mark.parametrize("text", ["b,2\na,1\nb,2\n", "x;Item;User\n;2;b\n0,5;1;a\n;2;b\n"])
def test_pairs_keep_their_order_and_repeats(text):
    users, items = read_pairs(io.StringIO(text))
    assert (users.to_list(), items.to_list()) == (["b", "a", "b"], [2, 1, 2])


def test_a_csv_for_people_holds_no_formula():
    frame = pl.DataFrame({"=id": ["=1+1", " @x", "-2+3", "-5", "a"], "score": -1.5})
    cells = [line.partition(",")[0] for line in spreadsheet_csv(frame).decode().splitlines()]
    assert cells == ["'=id", "'=1+1", "' @x", "'-2+3", "-5", "a"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("auth0|a1\n", ["auth0|a1"]),
        ("eu|77\r\neu|78\r\n\r\n", ["eu|77", "eu|78"]),
        ('\ufeffDoe, Jane\n"Roe, Rich"\n', ["Doe, Jane", "Roe, Rich"]),
        ("customer\n 7 \n", ["7", "customer"]),
        ("erased_at;user_id\n2025-01-01;ann\n", ["ann"]),
        ("ann,\r\nbob,\r\n", ["ann", "bob"]),
        ("", []),
    ],
)
def test_a_list_of_people_is_read_without_guessing(tmp_path, text, ids):
    (tmp_path / "list").write_bytes(text.encode())
    assert read_id_lines(tmp_path / "list").texts == ids


def test_a_list_of_people_with_unnamed_columns_is_a_question(tmp_path):
    (tmp_path / "list").write_text("ann,asked by mail\nbob,asked by phone\n")
    with pytest.raises(kh.KinhashError, match="several columns"):
        read_id_lines(tmp_path / "list")
    (tmp_path / "list").write_text('"a,1"\n"b;2"\n')
    assert read_id_lines(tmp_path / "list").texts == ["a,1", "b;2"]


def test_a_catalogue_is_not_cut_at_a_mark_within_its_ids(tmp_path):
    (tmp_path / "list").write_text("eu|77\neu|78\n")
    with pytest.raises(kh.KinhashError, match="no column of ids"):
        read_ids(tmp_path / "list")
    (tmp_path / "list").write_text("id\neu|77\neu|78\n")
    assert read_ids(tmp_path / "list").texts == ["eu|77", "eu|78"]


def test_a_word_among_numbers_leaves_the_others_numbers():
    prices = [f"{item}.50" for item in range(12)] + ["on request"]
    table = read_attributes({"item": range(13), "price": prices})
    model = kh.SparsityLSH().fit([(0, item) for item in range(13)], items=table)
    assert sorted(model.recommend(where={"price": "<2"}).ids) == [0, 1]
    assert model.recommend(where={"price": "on request"}).attributes == {"price": ["on request"]}
    clean = read_attributes({"item": range(12), "price": prices[:12]})
    found, expected = (one.features(clean.ids)[0].toarray() for one in (table, clean))
    assert found.tolist() == expected.tolist()


def test_a_label_has_one_spelling_of_its_accents():
    (shelf,) = read_attributes([(1, "caf\u00e9"), (2, "cafe\u0301")]).columns
    assert (shelf.labels, shelf.label.tolist()) == (("caf\u00e9",), [0, 0])


@pytest.mark.parametrize(
    "text",
    [
        "category,code\ntea,A1\ntea,A2\npots,A3\n",
        "Description,StockCode\nAssam,A1\nSencha,A2\nJug,A3\n",
        "Product Name,SKU\nAssam,A1\nSencha,A2\nJug,A3\n",
        "ref,category\nA1,tea\nA2,tea\nA3,pots\n",
        ",sku,aisle\n0,A1,tea\n1,A2,tea\n2,A3,pots\n",
        "name,artist\nA1,ann\nA2,bob\nA3,cy\n",
        "ref,ean\nA1,11\nA2,12\nA3,13\n",
        "A1,tea\nA2,tea\nA3,pots\n",
    ],
)
def test_a_catalogue_and_an_attribute_table_find_the_same_column_of_ids(text):
    assert read_ids(io.StringIO(text)).texts == ["A1", "A2", "A3"]
    assert read_attributes(io.StringIO(text)).ids.texts == ["A1", "A2", "A3"]


@pytest.mark.parametrize("read", [read_ids, read_attributes])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("category,ref\ntea,A1\ntea,A2\npots,A3\n", '"tea" repeats'),
        ("Details,Values\nsku,aisle\nA1,tea\nA2,pots\n", "line 2.*a second header"),
    ],
)
def test_categories_and_headings_are_not_taken_for_ids(read, text, cause):
    with pytest.raises(kh.KinhashError, match=cause):
        read(io.StringIO(text))

import gzip
import io
from collections import namedtuple
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinhash as kh
from kinhash.data import limits, synthetic
from kinhash.data.interactions import Schema
from kinhash.data.readers.events import read_like, understand
from kinhash.data.readers.summary import summarise

CLEAN = "user,item,rating\nalice,dune,4.5\nbob,heat,3\nZoë,dune,2\n"
ROWS = [("alice", "dune", 4.5), ("bob", "heat", 3.0), ("Zoë", "dune", 2.0)]
IDS = st.sampled_from([7, "7", "7.0", "007", "a", -1, 2**64])
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="ratings.csv"):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return save


def rows(source, **options):
    return kh.read(source, **options).to_frame().rows()


SPELLINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "the same with no header": BODY.replace(",", ";").replace(".", ","),
    "double colons": BODY.replace(",", "::"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": BODY.replace(",", " "),
    "spaces and decimal commas": BODY.replace(",", " ").replace(".", ","),
    "aligned": "  user  item  rating\n alice  dune  4.5\n   bob  heat  3\n   Zoë  dune  2\n",
    "quoted between spaces": '"user" "item" "rating"\n"alice" "dune" 4.5\nbob heat "3"\nZoë dune 2',
    "no header": BODY,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR twice": "rating,item,user\n4.5,dune,alice\n3,heat,bob\n2,dune,Zoë\n".replace(
        "\n", "\r\r\n"
    ),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Ratings, spring 2025\n\n" + CLEAN,
    "padded title": "Ratings,,\nExported:,2025-01-31,\n,,\n" + CLEAN,
    "title as wide as the table": "Export, January 5, 2025\n" + CLEAN,
    "title and no header": "Our ratings\n" + BODY,
    "comment": "# written by a script, do not edit\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "quoted": 'user,item,rating\n"alice","dune","4,5"\n"bob", "heat" ,"3"\n"Zoë","dune","2"\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing tabs": BODY.replace("\n", "\t\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "saved index": ",user,item,rating\n0,alice,dune,4.5\n1,bob,heat,3\n2,Zoë,dune,2\n",
    "reordered": "note,Rating,ITEM,User\n,4.5,dune,alice\nx y,3,heat,bob\n,2,dune,Zoë\n",
    "two files joined": CLEAN.replace("bob", "user,item,rating\nbob"),
    "total": CLEAN + "Total,,9.5\n",
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_clean_result(saved, spelling):
    assert rows(saved(SPELLINGS[spelling])) == ROWS


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,rating",
        "User-ID,ISBN,Book-Rating",
        "customer_id,parent_asin,overall",
        "user_id:token,item_id:token,rating:float",
        "site,service,score",
        "uid,sku,stars",
        "user,item,enjoyment",
    ],
)
def test_headers_are_recognised_by_name(saved, header):
    lines = [header, *BODY.splitlines()]
    assert rows(saved("\n".join(lines))) == ROWS
    assert rows(saved("\n".join(",".join(line.split(",")[::-1]) for line in lines))) == ROWS


def test_two_columns_that_fit_are_listed_with_the_option(saved):
    path = saved("user,customer_id,item\na,b,x\n")
    with pytest.raises(kh.KinhashError, match=r'"user", "customer_id".*user="user"'):
        kh.read(path)
    assert rows(path, user="Customer ID") == rows(path, user=1) == [("b", "x")]


def test_numbers_under_unknown_names_are_neither_taken_nor_dropped_in_silence(saved):
    path = saved("user,item,price,age\na,x,3,40\n")
    with pytest.raises(kh.KinhashError, match='"price", "age"'):
        kh.read(path)
    assert rows(path, kind="implicit") == [("a", "x")]
    assert rows(path, value="age") == [("a", "x", 40)]


def test_ids_come_back_as_written(saved):
    ids = ["007", "7", "NA", "null", "12345678901234567890", "Zoë"]
    data = kh.read(saved("user,item\n" + "".join(f"{one},1\n" for one in ids)))
    assert data.to_frame().rows() == [(one, 1) for one in ids]


@pytest.mark.parametrize("odd", ["007", "+7", "7.5", "7e0", "-7", "-07", "-0", "9" * 20])
def test_one_odd_id_far_down_a_column_of_numbers_stays_apart(saved, odd):
    data = kh.read(saved("user,item,rating\n" + "7,1,3\n" * 30_000 + f"{odd},1,3\n"))
    assert list(data.users) == ["7", odd]


def test_whole_numbers_saved_as_floats_are_ids(saved, tmp_path):
    np.savetxt(tmp_path / "numpy.txt", [[10, 2, 4.5], [9, 3, 1]])
    expected = [(10, 2, 4.5), (9, 3, 1)]
    assert rows(tmp_path / "numpy.txt") == rows(saved("10.0,2,4.5\n9.0,3,1\n")) == expected


@pytest.mark.parametrize(
    "expected",
    [
        [("client", "book", 5), ("bob", "pen", 3)],
        [("a", "x"), ("customer", "book"), ("c", "z")],
        [("ns::a", "x"), ("ns::b", "y")],
        [("a|1", "x;y", 1), ("b|2", "z", 2)],
        [("Ann Lee", "Blade Runner"), ("Bo Chen", "Toy Story")],
        [("#1", "x", 1), ("#2", "y", 2)],
        [("alice", 1), ("7", 2), ("8", 3)],
    ],
)
@pytest.mark.parametrize("separator", [",", "\t"])
def test_with_no_header_no_row_is_lost_and_no_id_is_split(saved, expected, separator):
    assert rows(saved("\n".join(separator.join(map(str, row)) for row in expected))) == expected


@pytest.mark.parametrize(
    ("text", "options", "count"),
    [
        ("ann,x,good\nann,y,4\n", {"missing": "good"}, 1),
        ("who,what\nann,x\n", {"user": "who", "item": "what"}, 1),
        ("Filter:,all\nuser,thing\nann,x\n", {}, 1),
        ("Shop,North\n\ncustomer,book\nann,x\n", {}, 1),
        ("client,7,4\nclient,8,3\n", {}, 2),
        ("a,x\nb,x\nc,x\nd,x\nuser,item\ne,x\n", {}, 6),
    ],
)
def test_rows_are_passed_over_only_on_evidence(saved, text, options, count):
    assert len(kh.read(saved(text), **options)) == count


def test_quotes_in_ids_survive(saved):
    path = saved('user,item\na,5" disk\nb,"x, ""y""\nz"\n')
    assert rows(path) == [("a", '5" disk'), ("b", 'x, "y"\nz')]


def test_a_model_from_a_csv_answers_numbers_and_text_alike(tmp_path):
    synthetic.ratings(60, 40).to_frame().write_csv(tmp_path / "r.csv")
    model = kh.SparsityLSH(bits=2).fit(tmp_path / "r.csv")
    top = model.recommend("7")
    assert top.ids == model.recommend(7).ids
    assert not top.fallback


@pytest.mark.parametrize(
    ("options", "combined"),
    [({}, 4), ({"kind": "implicit"}, 6), ({"kind": "qos", "better": "lower"}, 3)],
)
def test_repeats_are_combined_by_kind_and_reported(saved, options, combined):
    reading = understand(saved("a,x,2\nb,x,1\na,x,4\n"), options)
    assert reading.data.pairs.values[:, 0].tolist() == [combined, 1]
    assert summarise(reading)["repeats"] == 1


def test_the_latest_rating_wins_by_time_and_a_timed_event_counts_once(saved):
    path = saved("a,x,2,2025-02-01\na,x,4,2025-01-01\na,x,2,2025-02-01\n")
    assert kh.read(path).pairs.values.tolist() == [[2]]
    assert kh.read(path, kind="implicit").pairs.values.tolist() == [[6]]


def test_an_empty_value_is_skipped_and_counted(saved):
    reading = understand(saved("user,item,rating\na,x,1\nb,y,\nc,z\n"), {})
    assert (sum(reading.dropped.values()), list(reading.data.users)) == (2, ["a"])


@pytest.mark.parametrize("cell", ["nan", "inf", "-Infinity", "n/a", "4 stars", "1e400"])
def test_text_that_is_no_number_names_file_line_and_column(saved, cell):
    path = saved(f"user,item,rating\na,x,1\nb,y,{cell}\n")
    with pytest.raises(kh.KinhashError, match=r'ratings.csv, line 3, column "rating".*missing='):
        kh.read(path)
    assert rows(path, missing=cell) == [("a", "x", 1)]


def test_lines_are_counted_past_titles_blanks_and_line_breaks_in_cells(saved):
    with pytest.raises(kh.KinhashError, match="line 7,"):
        kh.read(saved('Title\n\nuser,item,rating\n"a\nb",x,1\n\nc,y,oops\n'))


def test_only_the_user_says_what_stands_for_missing(saved):
    path = saved("a,x,-1\nb,x,0\nc,x,99\n")
    assert kh.read(path).values.ravel().tolist() == [-1, 0, 99]
    assert rows(path, missing=[-1, "99.0"]) == [("b", "x", 0)]
    calls = kh.read(path, kind="qos", better="lower")
    assert (len(calls), np.isnan(calls.pairs.values[0, 0])) == (3, True)


def test_a_column_of_true_and_false_is_not_read_as_all_true(saved):
    path = saved("user,item,liked\na,x,TRUE\nb,x,false\n")
    assert rows(path) == [("a", "x")]


def test_two_columns_are_implicit(saved):
    path = saved("alice,dune\nbob,heat\n")
    assert (kh.read(path).schema.kind, len(kh.read(path))) == ("implicit", 2)
    with pytest.raises(kh.KinhashError, match="no column of values"):
        kh.read(path, kind="ratings")


def test_qos_needs_each_direction(saved):
    path = saved("site,mirror,rt,tp\na,x,0.2,30\na,y,0.3,\n")
    data = kh.read(path, kind="qos", value=["rt", "tp"], better={"rt": "lower", "tp": "higher"})
    assert data.schema == Schema("qos", ("rt", "tp"), ("lower", "higher"))
    assert data.to_frame().rows()[1] == ("a", "y", 0.3, None)
    with pytest.raises(kh.KinhashError, match='"tp" better'):
        kh.read(path, kind="qos", value=["rt", "tp"], better={"rt": "lower"})
    with pytest.raises(kh.KinhashError, match='kind="qos"'):
        kh.read(path, value="rt", better="lower")


@pytest.mark.parametrize(("cell", "mark"), [("", ""), (" Timeout", "timeout"), ("0.0", 0)])
def test_failed_calls_are_read_by_their_mark(saved, cell, mark):
    path = saved(f"site,mirror,rt\na,x,{cell}\na,y,0.3\na,z,n/a\n")
    data = kh.read(path, kind="qos", better="lower", failed=mark, missing="n/a")
    assert data.to_frame().rows() == [("a", "x", -1), ("a", "y", 0.3)]
    with pytest.raises(kh.KinhashError, match='kind="qos"'):
        kh.read(path, failed=mark, kind="ratings")


def test_empty_measurements_are_not_dropped_in_silence():
    rows = {"site": ["a", "a", "a"], "mirror": ["x", "y", "z"], "rt": [0.3, None, float("nan")]}
    with pytest.warns(UserWarning, match='failed=""'):
        assert len(kh.read(rows, kind="qos", better="lower")) == 1
    assert kh.read(rows, kind="qos", better="lower", failed="").values.T.tolist() == [[0.3, -1, -1]]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("filler", [0, 20_000])
def test_another_encoding_is_named_and_never_garbled(saved, encoding, filler):
    path = saved(("user,item\n" + "a,x\n" * filler + "Zoë,x\n").encode(encoding))
    with pytest.raises(kh.KinhashError, match=r"not UTF-8.*encoding="):
        kh.read(path)
    assert "Zoë" in kh.read(path, encoding=encoding).users


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.234,5", "2,5"], [1234.5, 2.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1\u00a0234,5", "\u22121"], [1234.5, -1]),
        (["1,234,567", "1,234"], [1234567, 1234]),
    ],
)
def test_a_column_settles_its_decimal_mark(saved, cells, numbers):
    path = saved("".join(f"a;x;{cell}\n" for cell in cells))
    assert kh.read(path).values.ravel().tolist() == numbers


@pytest.mark.parametrize(("cell", "as_decimal"), [("1,234", ","), ("1.234", ".")])
def test_a_doubtful_number_is_not_guessed(saved, cell, as_decimal):
    path = saved(f"a;x;{cell}\nb;x;5\n")
    with pytest.raises(kh.KinhashError, match=r"line 1.*decimal="):
        kh.read(path)
    assert kh.read(path, decimal=as_decimal).values[0, 0] == 1.234


@pytest.mark.parametrize(
    "cell",
    [
        "2025-01-31 14:30:00",
        "2025-01-31T14:30:00.000Z",
        "2025-01-31T16:30:00+02:00",
        "2025-01-31 09:30 -0500",
        "2025/1/31 14:30",
        "31/01/2025 14:30",
        "1/31/25 2:30 PM",
        "31.01.2025 14:30:00",
        "31-Jan-2025 14:30",
        "January 31, 2025 2:30 pm",
        "Fri, 31 Jan 2025 14:30:00 GMT",
        "1738333800",
        "1738333800000",
        "1738333800000000000",
        "45688.6041666667",
    ],
)
def test_spellings_of_a_time(saved, cell):
    data = kh.read(saved(f"user\titem\tdate\na\tx\t{cell}\nb\tx\t\n"))
    assert data.time[0] == pytest.approx(1738333800, abs=1e-3)
    assert np.isnan(data.time[1])


def test_a_doubtful_date_is_not_guessed(saved):
    path = saved("user,item,time\na,x,01/02/2025\n")
    with pytest.raises(kh.KinhashError, match=r"line 2.*day or the month.*time_format="):
        kh.read(path)
    assert rows(path, time_format="%d/%m/%Y")[0][2] == datetime(2025, 2, 1)
    assert rows(saved("a,x,01/02/2025\nb,x,01/13/2025\n"))[0][2] == datetime(2025, 1, 2)
    assert rows(saved("user,item,day\na,x,20250201\n"))[0][2] == datetime(2025, 2, 1)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "no rows"),
        ("user,item,rating\n", "no rows"),
        ("user,item,rating\na,x,\n", "no rows that are events: 1 with no value"),
        ("alice\nbob\n", "one column"),
        ("user,item,rating\na,x,4,5\nb,y,3,5\n", "line 2 has more than the table's 3 cells"),
        ("user,item,rating\n" + "a,x,4\n" * 300 + "b,y,3,5\n", "line 302 has more"),
        ('user,item\na,x\nb,"y\nc,z\n', "line 3: a quoted cell"),
        ("user,item\na,x\n,y\n", 'line 3, column "user": the id is missing'),
        ("user,item\na,1.23457E+19\n", "rounded by a spreadsheet"),
        ("user,item,time\na,x,soon\n", 'line 2, column "time"'),
        ("user,item,time\na,x,45000\n", "spreadsheet's day numbers"),
        # One odd cell must not change what the others mean.
        ("user,item,time\na,x,20260415\nb,x,0\n", "line 3.* read as dates"),
        ("user,item,time\na,x,20260415\nb,x,20260431\n", "line 3.* read as dates"),
        ("user,item,date\na,x,45000\nb,x,0\n", "line 3.* spreadsheet's day numbers"),
        ("user,item,time\na,x,01.04.2026\nb,x,04.13.2026\n", "line 3.* not a known time"),
        ("user\titem\trating\na\tx\t1.234\nb\tx\t2,5\n", "line 2.* decimals or thousands"),
        ("user,item,rating\na,x,1e30\n", "past the limit"),
        ("user,item\na," + "x" * 5000, "longer than the limit"),
        ("user,thing,rating\na,x,1\n", "cannot tell which column"),
        ("who,what,rating\na,x,1\n", "cannot tell which column"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 and then nothing", "damaged Parquet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_bad_files_are_refused_with_the_cause(saved, contents, message):
    with pytest.raises(kh.KinhashError, match=message):
        kh.read(saved(contents))


def test_rows_without_an_id_are_skipped_on_request(saved):
    reading = understand(saved("user,item\na,x\n,y\n"), {"missing": ""})
    assert (len(reading.data), sum(reading.dropped.values())) == (1, 1)


def test_sizes_past_the_limits_are_refused(saved, monkeypatch):
    with pytest.raises(kh.KinhashError, match="200 times its size"):
        kh.read(saved(gzip.compress(b"a,x\n" * 10_000_000, 1)))
    with pytest.raises(kh.KinhashError, match="line past the limit"):
        kh.read(saved(b"x" * 2 * limits.LINE_BYTES))
    with pytest.raises(kh.KinhashError, match="columns, past the limit"):
        kh.read(saved("1," * 150_000), layout="wide")
    pl.DataFrame({"user": [1] * 10**6, "item": 1}).write_parquet(path := saved("", "dense.parquet"))
    monkeypatch.setattr(limits, "_memory", lambda: 10**7)
    with pytest.raises(kh.KinhashError, match=r"GB of memory.*partitioned"):
        kh.read(path)
    with pytest.raises(kh.KinhashError, match="GB of memory"):
        kh.read(saved("1," * 50_000 + "\n" * 50_000), layout="wide")


COLUMNS = dict(zip(["user", "item", "rating"], map(list, zip(*ROWS, strict=True)), strict=True))
Rating = namedtuple("Rating", "rating item user")
IN_MEMORY = {
    "polars": pl.DataFrame(COLUMNS),
    "lazy": pl.LazyFrame(COLUMNS),
    "categories": pd.DataFrame(COLUMNS).astype({"user": "category"}),
    "pandas": pd.DataFrame(COLUMNS),
    "pandas index": pd.DataFrame(COLUMNS).set_index(["user", "item"]),
    "pandas unnamed": pd.DataFrame(ROWS),
    "arrow": pa.table(COLUMNS),
    "columns": COLUMNS,
    "tuples": ROWS,
    "named tuples": [Rating(*row[::-1]) for row in ROWS],
    "dicts": pl.DataFrame(COLUMNS).to_dicts(),
    "array": np.array(ROWS, dtype=object),
}


@pytest.mark.parametrize("source", IN_MEMORY)
def test_frames_and_rows(source):
    assert rows(IN_MEMORY[source]) == ROWS


def test_an_empty_frame_adds_no_events():
    assert len(read_like(pd.DataFrame(COLUMNS)[:0], Schema("ratings"))) == 0


def test_later_rows_are_read_as_the_first_were(tmp_path):
    frame = pl.DataFrame({"b": ["x"], "a": ["u"], "rating": [5], "d": [date(1970, 1, 2)]})
    first = kh.read(frame, user="a", item="b", value=[], time="d")
    kh.SparsityLSH().fit(first).save(tmp_path / "model")
    more = read_like(frame, kh.load(tmp_path / "model").data.schema)
    assert more.to_frame().rows() == [("u", "x", datetime(1970, 1, 2))]


@given(
    st.sampled_from([Schema("implicit"), Schema("ratings"), Schema("qos", better=("lower",))]),
    st.lists(st.tuples(IDS, IDS, st.sampled_from([-2, 0, 1, 2.5])), min_size=1, max_size=4),
)
def test_a_few_tuples_read_as_a_table_of_them_does(schema, tuples):
    quick, slow = (read_like(rows, schema) for rows in (tuples, list(map(list, tuples))))
    assert quick.log().to_frame().equals(slow.log().to_frame())
    assert (quick.users, quick.items) == (slow.users, slow.items)


def test_open_files():
    assert rows(io.StringIO(CLEAN)) == rows(io.BytesIO(CLEAN.encode())) == ROWS


def test_a_frame_keeps_the_types_of_its_ids_and_its_zone():
    times = pd.to_datetime(["2025-01-31 16:30+02:00"] * 3)
    frame = pd.DataFrame({"uid": [7, "7", "a"], "sku": ["1", "2", "3"], "at": times})
    data = kh.read(frame.assign(stars=[1, 2, np.nan]))
    assert (list(data.users), list(data.items)) == ([7], ["1", "2"])
    assert data.time[0] == datetime(2025, 1, 31, 14, 30, tzinfo=UTC).timestamp()
    assert kh.read([("a", "x", date(1970, 1, 2))]).time.tolist() == [86400]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (ROWS, {"values": "x"}, "no option values=; try value"),
        (ROWS, {"kind": "stars"}, "ratings or implicit or qos"),
        (ROWS, {"kind": "qos", "better": "less"}, '"lower" or "higher"'),
        (COLUMNS, {"user": "who"}, 'no column "who"'),
        (COLUMNS, {"user": "item", "item": "item"}, "two roles"),
        ([("a", "x", np.inf)], {}, "row 1"),
        ([("a", "x"), ("b",)], {}, "row 2 has 1 entries"),
        ({"user": [1.5], "item": [1]}, {}, "not an id"),
        ({"user": [True], "item": [1]}, {}, "not an id"),
        (None, {}, "cannot read a NoneType"),
        ("absent.csv", {}, "cannot read absent.csv"),
        ("absent-*.csv", {}, "no file matches"),
    ],
)
def test_bad_calls_are_refused_with_the_cause(source, options, message):
    with pytest.raises(kh.KinhashError, match=message):
        kh.read(source, **options)


def test_a_glob_or_folder_is_one_table(tmp_path):
    frame = pl.DataFrame(COLUMNS)
    frame[:1].write_parquet(tmp_path / "a.parquet")
    frame[1:].select("rating", "item", "user").write_parquet(tmp_path / "b.parquet")
    (tmp_path / "_temporary").mkdir()
    frame.write_parquet(tmp_path / "_temporary/a.parquet")
    assert rows(tmp_path / "*.parquet") == rows(tmp_path) == ROWS
    frame.with_columns(rating=np.inf).write_parquet(tmp_path / "c.parquet")
    with pytest.raises(kh.KinhashError, match=r"c.parquet, row 1"):
        kh.read(tmp_path)
    frame.drop("rating").write_parquet(tmp_path / "c.parquet")
    with pytest.raises(kh.KinhashError, match="read them apart"):
        kh.read(tmp_path)


def test_folders_name_a_column(tmp_path):
    pd.DataFrame(COLUMNS).to_parquet(tmp_path / "set", partition_cols=["user"])
    assert sorted(rows(tmp_path / "set")) == sorted(ROWS)


@pytest.mark.parametrize("include_key", [False, True])
def test_a_partitions_number_is_no_rating(tmp_path, include_key):
    clicks = pl.LazyFrame(COLUMNS).select("user", "item", bucket=pl.col("user").hash() % 2)
    clicks.sink_parquet(pl.PartitionBy(tmp_path, key="bucket", include_key=include_key))
    assert sorted(rows(tmp_path)) == sorted(row[:2] for row in ROWS)


def test_an_extra_column_stays_in_step_with_the_events(saved):
    path = saved("user,item,rating,country\na,x,1,DE\nb,x,,FR\nc,x,2,NA\n")
    assert understand(path, {}, keep="Country").extra.to_list() == ["DE", "NA"]


def test_more_rows_take_their_meaning_from_the_schema():
    schema = Schema("qos", ("rt", "tp"), ("lower", "higher"))
    for source in ([("a", "x", 0.2, 9)], [{"tp": 9, "rt": 0.2, "user": "a", "item": "x"}]):
        more = read_like(source, schema)
        assert (more.schema, more.values.tolist()) == (schema, [[0.2, 9]])
    assert len(read_like([], schema)) == 0
    assert read_like([("a", "x", 3)], Schema("implicit")).values.tolist() == [[3]]
    with pytest.raises(kh.KinhashError, match="no column of values"):
        read_like([("a", "x")], Schema("ratings"))


@pytest.mark.parametrize("make", [synthetic.ratings, synthetic.implicit])
@pytest.mark.parametrize("text_ids", [False, True])
def test_events_survive_a_frame_and_a_file(tmp_path, make, text_ids):
    data = make(times=True, text_ids=text_ids)
    data.to_frame().write_csv(tmp_path / "events.csv")
    again = kh.read(tmp_path / "events.csv")
    assert (again.schema, again.users, again.items) == (data.schema, data.users, data.items)
    assert again.to_frame().equals(data.to_frame())


def test_values_are_named_as_the_caller_spelled_them(saved):
    path = saved("Site,Mirror,TP,RT (s)\na,x,30,0.2\n")
    data = kh.read(path, kind="qos", better={"rt": "lower", "tp": "higher"})
    assert (data.schema.names, data.values.tolist()) == (("rt", "tp"), [[0.2, 30]])


def test_a_file_with_tabs_may_quote_part_of_a_cell(saved):
    data = kh.read(saved('user\titem\na\t"Heroes" (live)\nb\tLow\n'))
    assert list(data.items) == ["Low", '"Heroes" (live)']


def test_an_id_keeps_its_accents_as_written_and_is_one_id_in_either_form(saved):
    composed, decomposed = "Zo\u00eb", "Zoe\u0308"
    assert rows([(decomposed, "x")]) == [(decomposed, "x")]
    for source in ([(decomposed, "x"), (composed, "y")], saved(f"{decomposed},x\n{composed},y\n")):
        assert rows(source) == [(composed, "x"), (composed, "y")]


def test_pandas_own_gaps_in_rows_are_empty_cells():
    tuples = [("a", "x", 4, pd.NaT), ("b", "x", pd.NA, pd.Timestamp(0))]
    assert rows(tuples) == [("a", "x", 4, None)]
    with pytest.raises(kh.KinhashError, match="the id is missing"):
        read_like([("a", pd.NA)], Schema("implicit"))


def test_where_takes_ranges_and_dates(saved):
    path = saved("user;item;price;date\na;x;1,5;2025-01-01\nb;x;3;2025-02-01\nc;x;9;2025-03-01\n")
    for where in ({"price": ">1.5 <9"}, {"date": ">=2025-01-15, <2025-03-01"}):
        assert list(kh.read(path, kind="implicit", where=where).users) == ["b"]


def test_one_users_cell_does_not_decide_how_a_shared_matrix_is_read(saved):
    text, wide = "user;mug;jar\na;1.234;\nb;;2\nc;1,5;1,5\n", {"layout": "wide"}
    assert understand(saved(text), wide).data.values.max() == 1234
    with pytest.raises(kh.KinhashError, match="decimal="):
        understand(saved(text), wide, shared=True)
    assert understand(saved(text + "d;;2,5\n"), wide, shared=True).data.values.max() == 1234


def test_two_spellings_of_one_user_do_not_settle_a_shared_column(saved):
    text = "user;item;rating\na;x;1.234\n7;x;1,5\n"
    with pytest.raises(kh.KinhashError, match="decimal="):
        understand(saved(text + "7.0;y;2,5\n"), {}, shared=True)
    assert understand(saved(text + "8;y;2,5\n"), {}, shared=True).data.values.max() == 1234


def test_one_users_type_does_not_decide_whether_shared_rows_are_weighed(saved):
    first = saved("user,item,what\na,x,view\nb,y,purchase\n")
    like = kh.read(first, events={"view": 1, "purchase": 8}).schema

    def weight(header, more):
        path = saved(f"{header}\nc,x,purchase\n{more}")
        return understand(path, {}, like=like, shared=True).data.values[0, 0]

    assert weight("customer,sku,what", "") == weight("customer,sku,what", "z,y,view\n") == 8
    with pytest.raises(kh.KinhashError, match="holds the types"):
        weight("user,item,other", "z,y,view\n")


def test_stray_quotes_do_not_make_one_shared_id_of_other_users_rows(saved):
    with pytest.raises(kh.KinhashError, match=r"line 2.*id of several lines"):
        understand(saved('user,item\nz,"best\na,x\nc,disc 12"\nd,w\n'), {}, shared=True)


def test_lists_may_mix_their_line_ends(saved):
    data = kh.read(saved("a,x,y\rb,y,w\r\nc,w,x\nd,x,y\r"), layout="lists", user=0)
    assert (list(data.users), list(data.items)) == (list("abcd"), list("wxy"))


@pytest.mark.parametrize(("other", "value"), [(2, 2), ("2,5", 2.5)])
@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_number_keeps_its_value_beside_cells_of_another_type(other, value, options):
    data = kh.read([("a", "x", 1.234), ("b", "y", other)], **options)
    assert data.values[:, 0].tolist() == [1.234, value]


def test_a_shared_matrix_needs_its_users_ids(saved):
    path, wide = saved("mug,jar,pen\n5,,\n,4,\n"), {"layout": "wide"}
    assert list(understand(path, wide).data.users) == [0, 1]
    with pytest.raises(kh.KinhashError, match="no ids for its rows"):
        understand(path, wide, shared=True)
    named = understand(path, wide | {"user_ids": ["a", "b"]}, shared=True)
    assert list(named.data.users) == ["a", "b"]


@pytest.mark.parametrize("last", ["", "e,p,x\n"])
def test_one_users_items_do_not_decide_where_a_shared_lists_title_ends(saved, last):
    options, rest = {"layout": "lists", "user": 0, "header": True}, "c,x,y\nd,x,y\n" + last
    with pytest.raises(kh.KinhashError, match="delete the title"):
        understand(saved("export\na,p,q\nb,r,s\n\n" + rest), options, shared=True)
    assert "c" in understand(saved("export\n\n" + rest), options, shared=True).data.users


def test_one_users_cells_do_not_decide_which_shared_rows_where_keeps(saved):
    path = saved("user;item;price\na;x;1,200\nb;x;2,5\n")
    options = {"kind": "implicit", "where": {"price": "<2"}}
    assert list(understand(path, options).data.users) == ["a"]
    with pytest.raises(kh.KinhashError, match="decimal="):
        understand(path, options, shared=True)


@pytest.mark.parametrize(
    "text",
    [
        "Baskets, May 2025\nBranch:,North\n,\n1,2\n2\n",
        "Our baskets\n1,2\n2\n",
        "Our baskets\n1 2\n2\n",
        "item\n1,2\n2\n",
    ],
)
def test_a_title_above_baskets_is_a_question(saved, text):
    with pytest.raises(kh.KinhashError, match=r"line 1 could be a title.*header="):
        kh.read(saved(text), layout="baskets")
    assert rows(saved(text), layout="baskets", header=True) == [(0, 1), (0, 2), (1, 2)]
    assert len(rows(saved(text), layout="baskets", header=False)) > 3

"""The same cells give the same events in every container, whatever one user's cells hold."""

import csv
import gzip
import io
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing, suppress
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kinhash as kh
from kinhash.data import limits
from kinhash.data.readers.events import understand

HEADER = ["user", "item", "rating", "time", "comment"]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return io.StringIO(text.getvalue())


def joined(rows, separator, cell):
    """As a script writes it, which at most keeps line breaks and the separator out of cells."""
    safe = [[cell(" ".join(str(c).replace(separator, " ").splitlines())) for c in r] for r in rows]
    return io.StringIO("".join(separator.join(row) + "\n" for row in safe))


def workbook(*sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "strings_to_formulas": False}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return io.BytesIO(file.getvalue())


def frame(rows):
    return pl.DataFrame(rows, HEADER, orient="row", strict=False, infer_schema_length=None)


def parquet(rows, folder):
    frame(rows).write_parquet(folder / "table.parquet")
    return folder / "table.parquet"


def parts(rows, folder):
    for number, some in ((9, rows[:1]), (10, rows[1:])):
        (folder / f"part-{number}.csv").write_text(
            delimited([HEADER, *some]).getvalue(), newline=""
        )
    return folder


def database(rows, folder):
    with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
        shop.execute(f"create table t ({', '.join(f'{name} text' for name in HEADER)})")
        shop.executemany("insert into t values (?, ?, ?, ?, ?)", rows)
    return f"sqlite://{folder}/shop.db"


CONTAINERS = {
    "csv": lambda rows, _: delimited([HEADER, *rows]),
    "quoted tsv": lambda rows, _: delimited([HEADER, *rows], delimiter="\t", quoting=csv.QUOTE_ALL),
    "gzip": lambda rows, _: io.BytesIO(gzip.compress(delimited([HEADER, *rows]).read().encode())),
    "parts": parts,
    "parquet": parquet,
    "workbook": lambda rows, _: workbook([HEADER, *rows]),
    "json lines": lambda rows, _: io.StringIO(
        "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in rows)
    ),
    "pandas": lambda rows, _: pd.DataFrame(rows, columns=HEADER),
    "polars": lambda rows, _: frame(rows),
    "arrow": lambda rows, _: frame(rows).to_arrow(),
    "dicts": lambda rows, _: [dict(zip(HEADER, row, strict=True)) for row in rows],
    "database": database,
}
CARELESS = {
    "bare tsv": lambda rows, _: joined([HEADER, *rows], "\t", str),
    "backslashes": lambda rows, _: joined([HEADER, *rows], "\t", json.dumps),
    "no header": lambda rows, _: delimited([row[:4] for row in rows], delimiter=";"),
}


def events(container, rows, folders):
    source = (CONTAINERS | CARELESS)[container](rows, folders.mktemp("table"))
    options = {"query": "select * from t"} if container == "database" else {}
    found = understand(source, options, shared=True).data.to_frame()
    return found.with_columns(pl.col("user", "item").cast(str)).rows()


IDS = st.sampled_from([7, 12, "007", "7.0", "NA", "null", "Zoë", "1" * 20, 'a "b", c', "=1+1"])
ROWS = st.tuples(
    IDS,
    IDS,
    st.integers(-8, 40).map(lambda quarters: quarters / 4),
    st.sampled_from(["2025-01-31 14:30:00", "2024-12-01", "2025-02-01T00:00:01+02:00"]),
    st.sampled_from(["", "fine", "two\nlines"]),
)


@settings(max_examples=8)
@given(st.lists(ROWS, min_size=1, max_size=6))
def test_every_container_gives_the_same_events(tmp_path_factory, rows):
    found = {name: events(name, rows, tmp_path_factory) for name in CONTAINERS}
    assert [row[2] for row in found["csv"]] == [row[2] for row in rows]
    assert found == dict.fromkeys(CONTAINERS, found["csv"])


OTHERS = [
    [("u5", "x", 4.5, "2025-01-31 10:00:00", "ok"), ("7", "007", 1.0, "2025-02-01 10:00:00", "")],
    [(5, 10, 1.234, 1738333800, "ok"), (7, 11, 3, 1738333900, "")],
    [("5.0", 10, "1,234", "01/02/2025", "ok"), ("7.0", 11, "3", "02/01/2025", "")],
]
ODD = st.sampled_from(
    [
        *['"', 'say \\"hi\\"', '"open', 'shut"', '"a" b', "\\", "a\tb", "a;b;c;d;e", "a\nb", "\r"],
        *["", " ", "7.5", "1e3", "x", "0,5", "0.5", "1.234,5", "31/01/2025", "01/31/2025", "Total"],
        *["user", "rating", "20250131", 45000, 1.7e9, 1.7e18, 2.5, -1, True, 2**53 + 1, "\ufdd07"],
    ]
) | st.text('"\\\t;,|. 0a\n', max_size=5)  # fmt: skip
CHANGES = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 4), ODD), min_size=1, max_size=3)


@pytest.mark.parametrize("container", [*CONTAINERS, *CARELESS])
@settings(max_examples=12)
@given(st.sampled_from(OTHERS), CHANGES)
@example(OTHERS[0], [(0, 4, 'say "hi"')])
@example(OTHERS[0], [(0, 4, '"open'), (1, 4, 'shut"')])
@example(OTHERS[2], [(0, 2, "0,5"), (0, 3, "31/01/2025")])
def test_one_users_cells_change_no_other_users_rows(tmp_path_factory, container, others, changes):
    own = [[99, *others[0][1:]], [99, *others[0][1:]]]
    for row, column, cell in changes:
        own[row][column] = cell
    own[1][0] = own[0][0]
    try:
        expected = events("csv", others, tmp_path_factory)
    except kh.KinhashError:
        expected = "a refusal, since their dates and numbers could be read in two ways"
    with suppress(kh.KinhashError):
        found = events(container, [own[0], *others, own[1]], tmp_path_factory)
        assert [row for row in found if row[0] in ("u5", "5", "7")] == expected


def test_a_quoted_tsv_with_one_escaped_quote_is_read():
    text = '"user"\t"item"\t"comment"\n"u5"\t"x"\t"fine"\n"u6"\t"y"\t"say \\"hi\\""\n'
    assert kh.read(io.StringIO(text)).to_frame().rows() == [("u5", "x"), ("u6", "y")]


def test_decimal_ids_are_whole_numbers():
    ids = [Decimal("7.0000000000"), Decimal("0E-10")]
    for source in (pa.table({"user": ids, "item": [1, 2]}), list(zip(ids, [1, 2], strict=True))):
        assert kh.read(source).users.texts == ["0", "7"]


def test_two_users_settle_a_shared_files_dates():
    rows = [("a", "x", "01/02/2025"), ("b", "x", "31/01/2025"), ("c", "x", "30/01/2025")]
    assert understand(rows, {}, shared=True).data.to_frame()["time"][0].month == 2


def test_a_workbook_may_have_titles_and_several_sheets():
    rows = [[], ["Our sales"], [], ["user", "item", "rating"], ["a", "x", 4.5], ["b", "x", "soon"]]
    with pytest.raises(kh.KinhashError, match=r'"Sheet1", "Sheet3".*sheet='):
        kh.read(workbook(rows, [], [["item", "price"]]))
    with pytest.raises(kh.KinhashError, match='row 6, column "rating"'):
        kh.read(workbook([["item", "price"]], rows), sheet="Sheet2")
    assert len(kh.read(workbook([["Read me"]], rows[:-1]))) == 1
    with pytest.raises(kh.KinhashError, match="rounded by a spreadsheet"):
        kh.read(workbook([["user", "item"], [12345678901234567890, "x"]]))


def test_a_workbooks_text_may_group_thousands_and_its_numbers_do_not():
    def rating(cell, **options):
        book = workbook([[], [None, "user", "item", "rating"], [None, "a", "x", cell]])
        return kh.read(book, **options).values.item()

    assert (rating(1.234), rating("1.200", decimal=",")) == (1.234, 1200)
    with pytest.raises(kh.KinhashError, match=r"row 3.*decimals or thousands"):
        rating("1.200")


def test_a_workbooks_first_basket_is_no_title():
    book = workbook([["milk"], ["milk", "jam"], ["tea", "jam"]])
    assert len(kh.read(book, layout="baskets")) == 5


def rewritten(book, change):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(book) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, 1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as part:
                part.writelines(change(old.read(name)) if "sheet1" in name else [old.read(name)])
    return file.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory as Linux does")
def test_small_files_that_unpack_to_huge_ones_are_refused_under_a_cap_on_memory(tmp_path):
    book, megabyte = workbook([["user", "item"], ["a", "x"]]), b" " * 2**20
    files = {
        "far.xlsx": rewritten(book, lambda sheet: [sheet.replace(b'"B2"', b'"XFD1048576"')]),
        "long.xlsx": rewritten(
            book, lambda sheet: [megabyte] * (1 + limits.WORKBOOK_BYTES // 2**20)
        ),
        "long.csv.gz": gzip.compress(b"a,x\n" * 2**20) * 2000,
        "wide.jsonl": "".join(f'{{"{n % 1000}": 1}}\n' for n in range(80_000)).encode(),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    program = """if True:
        import resource, sys
        import kinhash as kh
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        for name in sys.argv[1:]:
            try:
                kh.read(name)
            except kh.KinhashError as error:
                print(error)
    """
    run = [sys.executable, "-c", program, *files]
    answers = subprocess.run(run, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    causes = ["cells, which is past", "MB, which is past", "times its size", "GB of memory"]
    assert all(cause in line for cause, line in zip(causes, answers.splitlines(), strict=True))

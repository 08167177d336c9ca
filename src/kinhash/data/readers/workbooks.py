"""A sheet of an Excel workbook as a `Table`."""

import io
import re
import zipfile
import zlib
from dataclasses import replace

import fastexcel
import polars as pl

from kinhash.data import limits
from kinhash.data.readers.cells import DOUBTFUL_NUMBER
from kinhash.data.readers.delimited import text_table, trimmed
from kinhash.data.readers.sniffing import FIRST_ROWS, shape_of
from kinhash.data.readers.table import POLARS_ERRORS, WORKBOOK, Dialect, Table, listed, option
from kinhash.errors import KinhashError

_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, fastexcel.FastExcelError


def read_workbook(name: str, raw: bytes, dialect: Dialect) -> Table:
    """The one sheet that holds anything, or the one that the caller named."""
    try:
        if raw.startswith(b"PK"):
            _check_size(name, raw)
        sheets = pl.read_excel(
            raw,
            sheet_id=0,
            has_header=False,
            infer_schema_length=0,  # Inference would take an id such as "NA" for an empty cell.
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
            read_options={"skip_rows": 0},
        )
    except (*_DAMAGE, *POLARS_ERRORS, ValueError) as error:
        raise KinhashError(f"{name} is a damaged or locked workbook; save it again") from error
    frames = {title: trimmed(frame) for title, frame in sheets.items() if frame.height}
    if not frames:
        return Table(name)
    # A sheet of one column holds notes, unless it is the only one.
    tables = [title for title, frame in frames.items() if frame.width > 1] or list(frames)
    if (title := dialect.sheet or (tables[0] if len(tables) == 1 else None)) not in frames:
        advice = f"pick one with {option('sheet', max(frames, key=lambda t: frames[t].height))}"
        raise KinhashError(f"{name} has the sheets {listed(frames)}; {advice}")
    frame = frames[title]
    if dialect.has_lists:
        return Table(name, frame.get_columns(), None, lambda at: f"{name}, row {at + 1}", WORKBOOK)
    top = frame.head(FIRST_ROWS).fill_null("").rows()
    shape = shape_of(list(map(list, top)), WORKBOOK, dialect)
    first = shape.start + shape.header
    table = text_table(name, frame[first:], shape, lambda at: f"{name}, row {first + at + 1}")
    return replace(table, points_may_group=_has_doubtful_text(raw, title, frame))


def _has_doubtful_text(raw: bytes, title: str, frame: pl.DataFrame) -> bool:
    """Whether the likes of 1.200 were typed as text, and so may mean 1200, unlike a number."""
    doubtful = frame.select(pl.all().str.contains(DOUBTFUL_NUMBER).fill_null(False)).to_numpy()
    if not doubtful.any():
        return False
    # Read as truth values, numbers are true or false and text is null.
    book = fastexcel.read_excel(raw)
    sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    return bool(sheet.select(pl.all().is_null()).to_numpy()[doubtful].any())


def _check_size(name: str, raw: bytes) -> None:
    """The reader unpacks each sheet, and lays out every cell up to its furthest one."""
    advice = "is past the limit for a workbook; save it as CSV"
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise KinhashError(f"{name} is a zip archive, and no Excel workbook; unpack it first")
        if (size := sum(part.file_size for part in archive.infolist())) > limits.WORKBOOK_BYTES:
            raise KinhashError(f"{name} unpacks to {size >> 20:,} MB, which {advice}")
        limits.check_memory(name, 4 * size)
        cells = 0
        for part in archive.infolist():
            with archive.open(part) as file:
                text = file.read(part.file_size)  # A part that lied about its size fails its CRC.
            letters = set(re.findall(rb"""r=["']([A-Z]+)\d""", text))
            rows = map(int, set(re.findall(rb"""r=["'][A-Z]*(\d{1,12})""", text)))
            cells += max(map(_column_number, letters), default=0) * max(rows, default=0)
    if cells > limits.WORKBOOK_CELLS:
        raise KinhashError(f"{name} spans {cells:,} cells, which {advice}")
    limits.check_rows(name, cells, columns=4)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[:8][::-1]))

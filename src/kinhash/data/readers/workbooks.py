"""A sheet of an Excel workbook as a `Table`."""

from __future__ import annotations

import io
import re
import zipfile
import zlib

import fastexcel
import polars as pl

from kinhash.data import limits
from kinhash.data.readers.delimited import text_table, trimmed
from kinhash.data.readers.sniffing import FIRST_ROWS, shape_of
from kinhash.data.readers.table import POLARS_ERRORS, Dialect, Table, listed, option
from kinhash.errors import KinhashError

_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, fastexcel.FastExcelError


def read_workbook(name: str, raw: bytes, given: Dialect) -> Table:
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
        return Table(name, [], None, str)
    # A sheet of one column holds notes, unless it is the only one.
    tables = [title for title, frame in frames.items() if frame.width > 1] or list(frames)
    if (title := given.sheet or (tables[0] if len(tables) == 1 else None)) not in frames:
        advice = f"pick one with {option('sheet', max(frames, key=lambda t: frames[t].height))}"
        raise KinhashError(f"{name} has the sheets {listed(frames)}; {advice}")
    frame = frames[title]
    shape = shape_of(list(map(list, frame.head(FIRST_ROWS).fill_null("").rows())), "", given)
    first = shape.start + shape.header
    return text_table(name, frame[first:], shape, lambda row: f"{name}, row {first + row + 1}")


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

"""The one reader of tables, whatever they are stored in."""

from __future__ import annotations

import glob
import gzip
import io
import mmap
import os
import zlib
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from kinhash.data import limits
from kinhash.data.readers import database
from kinhash.data.readers.delimited import POLARS_ERRORS, read_delimited
from kinhash.data.readers.frames import from_memory, from_polars
from kinhash.data.readers.names import NAMES, plain
from kinhash.data.readers.shortcuts import Raw
from kinhash.data.readers.sniffing import Expected
from kinhash.data.readers.table import Format, Table, option
from kinhash.errors import KinhashError

_PARQUET, _GZIP = b"PAR1", b"\x1f\x8b"
_UNREAD = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"SQLite format 3": f"a database; give it as sqlite://PATH with {option('query')}",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"BZh91AY&SY": "compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
}
_CHUNK = 1 << 24


def open_table(source: Any, given: Format, expected: Expected) -> Table:
    """A file, a folder or glob of files, an open file, a query, a frame or rows."""
    if given.separator is not None and (not given.separator or set(given.separator) & set('"\r\n')):
        raise KinhashError(f'{option("separator")} is the text between cells, such as ";"')
    if given.query is not None or database.is_address(source):
        frame = database.run_query(source, given.query)
        return from_polars(database.public_name(source), frame)
    if isinstance(source, str | os.PathLike):
        tables = [_from_file(path, given, expected) for path in files_of(source)]
        return _stacked(str(source), tables)
    if isinstance(source, io.IOBase):
        contents = source.read()
        if isinstance(contents, str):
            contents, given = contents.encode(), replace(given, encoding="utf-8")
        return _from_bytes(str(getattr(source, "name", "the file")), contents, given, expected)
    return from_memory(source, row_labels=expected.matrix)


def files_of(source: str | os.PathLike[str]) -> list[Path]:
    """The file, the Parquet files under the folder, or what the pattern matches, in order."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib raises on an unknown user)
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        found = [
            file
            for file in sorted(path.rglob("*.parquet"))
            # Writers keep their unfinished files under such names.
            if file.is_file() and not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
        if not found:
            raise KinhashError(f"{path} is a folder with no Parquet files; name a file in it")
        return found
    if os.path.exists(path) or not glob.has_magic(str(path)):  # noqa: PTH110
        return [path]
    found = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not (found := [match for match in found if match.is_file()]):
        raise KinhashError(f"no file matches {path}")
    return found


def _from_file(path: Path, given: Format, expected: Expected) -> Table:
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(_PARQUET) and file.seekable():
                return _with_folder_columns(_from_parquet(str(path), path), path, expected)
            size = os.fstat(file.fileno()).st_size
            limits.check_memory(str(path), 2 * size)
            raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise KinhashError(f"cannot read {path}: {reason}") from error
    return _from_bytes(str(path), raw, given, expected)


def _from_bytes(name: str, raw: Raw, given: Format, expected: Expected) -> Table:
    if raw[:2] == _GZIP:
        raw = _unzipped(name, raw)
    if raw[:4] == _PARQUET:
        return _from_parquet(name, raw[:])
    for start, what in _UNREAD.items():
        if raw[: len(start)] == start:
            raise KinhashError(f"{name} is {what}")
    if raw[:64].lstrip(b"[ \r\n").startswith(b'{"'):
        raise KinhashError(f"{name} is JSON; read it into a frame first, or save it as CSV")
    return read_delimited(name, raw, given, expected)


def _unzipped(name: str, raw: Raw) -> bytes:
    packed, whole = io.BytesIO(raw), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed) as file:
            while whole.write(file.read(_CHUNK)):
                if whole.tell() > max(_CHUNK, limits.GZIP_RATIO * packed.tell()):
                    raise KinhashError(
                        f"{name} unpacks to over {limits.GZIP_RATIO} times its size, which is "
                        "the limit; if it is a real table, unpack it first"
                    )
                limits.check_memory(name, 2 * whole.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise KinhashError(f"{name} is a damaged gzip file ({error}); copy it again") from error
    return whole.getvalue()


def _from_parquet(name: str, source: Path | bytes) -> Table:
    try:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        limits.check_rows(name, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return from_polars(name, scan.collect())
    except (*POLARS_ERRORS, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise KinhashError(f"{name} is a damaged Parquet file ({reason}); copy it again") from error


def _with_folder_columns(table: Table, path: Path, expected: Expected) -> Table:
    """A partitioned data set keeps some columns in its folders' names, as in `country=DE/`."""
    present = set(map(plain, table.header or ()))
    lacking = [sure for sure, loose in NAMES.values() if not present & (sure | loose)]
    useful = set(map(plain, expected.names)).union(*lacking) - present
    for folder in path.parent.parts:
        name, equals, cell = map(unquote, folder.partition("="))
        if equals and table.header and plain(name) in useful:
            column = pl.repeat(cell, len(table), eager=True)
            table = replace(table, columns=[*table.columns, column], header=(*table.header, name))
    return table


def _stacked(name: str, tables: list[Table]) -> Table:
    """Several files as one table, with their columns matched by name."""
    tables = [table for table in tables if len(table)] or tables[:1]
    first = tables[0]
    if len(tables) == 1:
        return first
    frames = []
    for table in tables:
        same_names = set(table.header or ()) == set(first.header or ())
        if len(table.columns) != len(first.columns) or not same_names:
            raise KinhashError(
                f"{table.name} has the columns {table.listed()}, and {first.name} has "
                f"{first.listed()}; read them apart"
            )
        order: Any = range(len(first.columns))
        if table.header != first.header:
            order = map(table.find, first.header or ())
        frames.append(pl.DataFrame({str(to): table.columns[at] for to, at in enumerate(order)}))
    try:
        columns = pl.concat(frames, how="vertical_relaxed").get_columns()
    except pl.exceptions.PolarsError as error:
        raise KinhashError(
            f"the files of {name} differ in their columns' types: {error}"
        ) from error
    starts = [0, *accumulate(map(len, tables))]
    places = [table.place for table in tables]

    def place(row: int) -> str:
        file = bisect_right(starts, row) - 1
        return places[file](row - starts[file])

    return replace(first, name=name, columns=columns, place=place)

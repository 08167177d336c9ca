"""The one reader of tables, whatever they are stored in."""

import glob
import gzip
import io
import mmap
import os
import re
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
from kinhash.data.readers.delimited import Raw, as_utf8, for_polars, read_delimited
from kinhash.data.readers.frames import as_table, from_memory, from_ragged_rows, is_row
from kinhash.data.readers.names import NAMES, plain
from kinhash.data.readers.table import POLARS_ERRORS, Dialect, Table, as_text, option
from kinhash.errors import KinhashError

# A folder is read as its files of the first of these kinds that it has.
_PARTS = (r"\.parquet$", r"\.(csv|tsv|jsonl|ndjson|xlsx)(\.gz)?$", r"\.(txt|dat|json)(\.gz)?$")
_UNREAD = {
    b"SQLite format 3": f"a database; give it as sqlite://PATH with {option('query')}",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"BZh91AY&SY": "compressed with bzip2; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
}
_CHUNK = 1 << 24


def open_table(source: Any, dialect: Dialect) -> Table:
    """A file, a folder or glob of files, an open file, a query, a frame or rows."""
    tables = open_tables(source, dialect)
    filled = [table for table in tables if len(table)] or tables[:1]
    return filled[0] if len(filled) == 1 else _stacked(str(source), filled)


def open_tables(source: Any, dialect: Dialect) -> list[Table]:
    """`open_table`, with each file apart."""
    if dialect.separator == "" or set(dialect.separator or "") & set('"\r\n'):
        raise KinhashError(f'{option("separator")} is the text between cells, such as ";"')
    if dialect.query is not None or database.is_address(source):
        frame = database.run_query(source, dialect.query)
        return [as_table(database.public_name(source), frame.columns, frame)]
    if isinstance(source, str | os.PathLike):
        return [_from_file(path, dialect) for path in files_of(source)]
    if isinstance(source, io.IOBase):
        if isinstance(contents := source.read(), str):
            contents, dialect = contents.encode(), replace(dialect, encoding=None)
        return [_from_bytes(str(getattr(source, "name", "the file")), contents, dialect)]
    if dialect.has_lists and isinstance(source, list | tuple) and all(map(is_row, source)):
        return [from_ragged_rows(source)]
    return [from_memory(source, row_labels=dialect.layout == "wide")]


def files_of(source: str | os.PathLike[str]) -> list[Path]:
    """The file, the parts under the folder, or what the pattern matches, in natural order."""
    path = os.path.expanduser(source)  # noqa: PTH111 (pathlib raises on an unknown user)
    folder = os.path.isdir(path)  # noqa: PTH112 (pathlib raises on a name that is too long)
    if not folder and (os.path.exists(path) or not glob.has_magic(path)):  # noqa: PTH110
        return [Path(path)]
    found = glob.glob(f"{glob.escape(path)}/**" if folder else path, recursive=True)  # noqa: PTH207
    if folder:  # Writers keep their unfinished files under names that start with "_" or "~".
        found = [name for name in found if not re.search(r"[/\\][_~]", name[len(path) - 1 :])]
        kinds = ([name for name in found if re.search(kind, name.lower())] for kind in _PARTS)
        found = next(filter(None, kinds), [])
    found.sort(key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))
    if not (files := [file for file in map(Path, found) if file.is_file()]):
        raise KinhashError(f"no file matches {path}; name a table, or a folder of its parts")
    return files


def _from_file(path: Path, dialect: Dialect) -> Table:
    try:
        with path.open("rb") as file:
            limits.check_memory(str(path), 2 * (size := path.stat().st_size))
            raw = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else file.read()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise KinhashError(f"cannot read {path}: {reason}") from error
    table = _from_bytes(str(path), raw, dialect)
    # A partitioned data set keeps some columns in its folders' names, as in `country=DE/`.
    lacking = [tiers[0] for tiers in NAMES.values() if not any(map(table.named, tiers))]
    useful = set(map(plain, dialect.names)).union(*lacking) - set(map(plain, table.header or ()))
    for name, equals, cell in (map(unquote, folder.partition("=")) for folder in path.parent.parts):
        if equals and table.header and plain(name) in useful:
            column = pl.repeat(cell, len(table), eager=True)
            table = replace(table, columns=[*table.columns, column], header=(*table.header, name))
    return table


def _from_bytes(name: str, raw: Raw, dialect: Dialect) -> Table:
    if raw[:16].startswith(b"\x1f\x8b"):
        raw = _unzipped(name, raw)
    for start, what in _UNREAD.items():
        if raw[:16].startswith(start):
            raise KinhashError(f"{name} is {what}")
    if raw[:16].startswith(b"PAR1"):
        scan = pl.scan_parquet(for_polars(name, raw), glob=False, hive_partitioning=False)
        return _collected(name, "Parquet file", scan)
    if raw[:16].startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from kinhash.data.readers.workbooks import read_workbook

        return read_workbook(name, raw[:], dialect)
    raw = as_utf8(name, raw, dialect.encoding)
    if re.match(rb'\s*\[\s*\{\s*"', raw):
        raise KinhashError(f"{name} is one JSON list; write it as JSON lines, with one row a line")
    if re.match(rb'\s*((//|#|```).*\s++)*+\{\s*"', raw):  # Below a comment it is still no CSV.
        scan = pl.scan_ndjson(raw[:], infer_schema_length=None)
        return _collected(name, "file of JSON lines", scan)
    return read_delimited(name, raw, dialect)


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
                limits.check_memory(name, 4 * whole.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise KinhashError(f"{name} is a damaged gzip file ({error}); copy it again") from error
    return whole.getvalue()


def _collected(name: str, container: str, scan: pl.LazyFrame) -> Table:
    try:
        limits.check_rows(name, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        frame = scan.collect()
    except (*POLARS_ERRORS, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise KinhashError(f"{name} is a damaged {container} ({reason}); write it again") from error
    return as_table(name, frame.columns, frame)


def _stacked(name: str, tables: list[Table]) -> Table:
    """Several files as one table, with their columns matched by name."""
    first = tables[0]
    for at, table in enumerate(tables):
        other_names = set(table.header or ()) ^ set(first.header or ())
        if other_names or len(table.columns) != len(first.columns):
            raise KinhashError(
                f"{table.name} has the columns {table.listed()}, and {first.name} has "
                f"{first.listed()}; read them apart"
            )
        if table.header != first.header:
            tables[at] = table.select(map(table.find, first.header or ()))
    # Text holds any cell as it is, where a common type could round an id or move a time.
    columns = [
        pl.concat(parts if len({part.dtype for part in parts}) == 1 else map(as_text, parts))
        for parts in zip(*(table.columns for table in tables), strict=True)
    ]
    starts, places = [0, *accumulate(map(len, tables))], [table.place for table in tables]

    def place(row: int) -> str:
        file = bisect_right(starts, row) - 1
        return places[file](row - starts[file])

    doubt = any(table.points_may_group for table in tables)
    return replace(first, name=name, columns=columns, place=place, points_may_group=doubt)

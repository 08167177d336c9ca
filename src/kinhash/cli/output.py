"""Results on standard output, notes and progress on standard error. Users' text stays text."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from kinhash.errors import KinhashError

if TYPE_CHECKING:
    import polars as pl

    from kinhash.data.ids import Ids

Rows = Iterable[Mapping[str, Any]]

# Characters that would move the cursor, recolour the terminal or reverse the text after them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with each control character spelled out."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: object = "") -> None:
    """Print words that are part of the result."""
    _print(str(text), sys.stdout)


def note(text: object) -> None:
    """Print words that are not part of the result."""
    _print(str(text), sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    text = "\n".join(map(printable, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def show_table(rows: Rows, title: str = "") -> None:
    """Print rows under their keys. No cell is cut or wrapped, so an id can be copied."""
    from rich.cells import cell_len

    rows = list(rows)
    columns = []
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        cells = [printable(key), *map(_shown, values)]
        gaps = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        width, right = max(gaps), not any(isinstance(value, str | bool | list) for value in values)
        pads = (" " * (width - used) for used in gaps)
        columns.append([p + c if right else c + p for c, p in zip(cells, pads, strict=True)])
    lines = [title] * bool(title) + [
        "  ".join(line).rstrip() for line in zip(*columns, strict=True)
    ]
    if lines:
        say("\n".join(lines))


def show_fields(fields: Mapping[str, Any]) -> None:
    """Print one name and its value a line."""
    width = max(map(len, fields), default=0)
    say("\n".join(f"{printable(k):{width}}  {_shown(v)}".rstrip() for k, v in fields.items()))


def _shown(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return "|".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if value == 0 or 0.1 <= abs(value) < 1e9:
            return f"{value:.3f}" if abs(value) < 1000 else f"{value:.0f}"
        return f"{value:#.3g}"
    return printable(str(value))


def note_categories(categories: Mapping[str, list[str]], items: Ids) -> None:
    """Say how many items have no category, or refuse if none has one."""
    bare = len(items) - sum(item in items for ids in categories.values() for item in ids)
    if bare == len(items):
        raise KinhashError("--category gives no item a category; check that column and the ids")
    if bare:
        note(f"{bare:,} of {len(items):,} items have no category (--category), and share one.")


def show_json(value: object) -> None:
    """Print a value as JSON. A number that is not finite becomes null."""
    print(json.dumps(_plain(value), allow_nan=False, default=str), flush=True)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_frame(frame: pl.DataFrame, as_json: bool, path: Path | None) -> None:
    """Write many rows to a file if one is named, or else print them."""
    if path is not None:
        from kinhash.data.writing import write_table

        write_table(frame, path)
        note(f"Wrote {len(frame):,} rows to {path}.")
    elif as_json:
        sys.stdout.flush()
        sys.stdout.buffer.write(frame.write_json().encode() + b"\n")
    else:
        show_table(frame.iter_rows(named=True))


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar, on a terminal only. Yields `advance(steps=1, description=None, total=None)`."""
    if not sys.stderr.isatty():
        yield lambda steps=1, description=None, total=None: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bars:
        task = bars.add_task(printable(description), total=total)

        def advance(
            steps: int = 1, description: str | None = None, total: int | None = None
        ) -> None:
            text = description and printable(description)
            bars.update(task, advance=steps, description=text, total=total)

        yield advance
